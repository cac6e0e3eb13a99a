"""The posterior mode, and the Gaussian approximation around it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.langevin.preconditioners import AffinePreconditioner
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.model.posterior import create_posterior, validate_inputs

MAX_NEWTON_ITERATIONS = 200
MAX_STEP_HALVINGS = 60
# Keeps duplicated columns solvable where the prior is lost in rounding.
RELATIVE_DAMPING = 1e-13


def find_mode(function: EnergyFunction, tolerance: float = 1e-12) -> tuple[Array, Array]:
    """Return the minimum of the energy and the curvature there, by Newton's method with step halving."""
    weights = np.zeros(len(function.precisions))
    energy, gradient = function.evaluate(weights)
    for _ in range(MAX_NEWTON_ITERATIONS):
        curvature = function.compute_curvature(weights)
        step = np.linalg.solve(curvature + np.diag(RELATIVE_DAMPING * curvature.diagonal()), gradient)
        if gradient @ step < tolerance + 1e-14 * energy:
            return weights - step, curvature
        for _ in range(MAX_STEP_HALVINGS):
            trial_energy, gradient = function.evaluate(weights - step)
            if trial_energy <= energy:
                break
            step /= 2
        weights = weights - step
        energy = trial_energy
    return weights, curvature


@dataclass(frozen=True)
class LaplaceApproximation:
    """The Gaussian approximation N(mode, covariance) to a posterior."""

    preconditioner: AffinePreconditioner
    log_evidence: float

    @classmethod
    def from_energy(cls, function: EnergyFunction) -> "LaplaceApproximation":
        preconditioner = AffinePreconditioner.from_curvature(*find_mode(function), function.precisions)
        log_volume = np.linalg.slogdet(preconditioner.matrix)[1] + 0.5 * np.log(function.precisions).sum()
        return cls(preconditioner, float(log_volume - function.evaluate(preconditioner.center)[0]))

    @property
    def mode(self) -> Array:
        return self.preconditioner.center

    @property
    def covariance(self) -> Array:
        return self.preconditioner.matrix @ self.preconditioner.matrix.T

    def predict(self, X: ArrayLike) -> Array:
        """Return MacKay's moderated output σ(κa), with κ = (1 + πs²/8)^−½ and s² the variance of the activation a.

        Parameters
        ----------
        X
            The inputs (rows, weights).
        """
        inputs = validate_inputs(X, len(self.mode))
        variances = ((inputs @ self.preconditioner.matrix) ** 2).sum(axis=1)
        return compute_sigmoid(inputs @ self.mode / np.sqrt(1 + np.pi * variances / 8))


def laplace(
    X: ArrayLike, t: ArrayLike, alpha: ArrayLike = 1.0, *, counts: ArrayLike | None = None
) -> LaplaceApproximation:
    """Return the Laplace approximation: `mode`, `covariance`, `log_evidence` and `predict`.

    Parameters
    ----------
    X, t, alpha, counts
        As in `neuron_model`.
    """
    return LaplaceApproximation.from_energy(EnergyFunction.from_posterior(create_posterior(X, t, alpha, counts)))
