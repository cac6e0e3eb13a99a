"""The classic neuron: one set of weights, found by batch gradient descent."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError, validate_choice, validate_integer, validate_positive
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.model.posterior import convert_to_floats, create_posterior

MAX_LOSS = 1e200
# Outputs with a smaller slope are saturated: they stop changing before the weights have converged.
MIN_OUTPUT_SLOPE = 1e-12


@dataclass(frozen=True)
class TrainingResult:
    path: Array  # (updates + 1, weights), the start first
    losses: Array  # the objective at each point of the path
    stopped_by: Literal["tolerance", "cap"]

    @property
    def weights(self) -> Array:
        return self.path[-1]

    @property
    def updates(self) -> int:
        return len(self.path) - 1


def train(
    X: ArrayLike,
    t: ArrayLike,
    loss: Literal["cross-entropy", "squared"] = "cross-entropy",
    *,
    alpha: float = 0.0,
    rate: float = 0.01,
    start: ArrayLike | None = None,
    tolerance: float = 1e-6,
    max_updates: int = 100_000,
) -> TrainingResult:
    """Minimise a loss plus the weight decay ½α w·w by gradient descent.

    Parameters
    ----------
    X, t
        As in `neuron_model`.
    loss
        The cross-entropy, or ½Σ(t − y)², which gives the delta rule.
    alpha
        The weight decay.
    rate
        The learning rate.
    start
        The initial weights; zero by default.
    tolerance
        Stop when the norm of the elementwise relative change in the errors t − y is at most this.
    max_updates
        Stop after this many updates.
    """
    validate_choice("loss", loss, ("cross-entropy", "squared"))
    validate_positive("rate", rate)
    validate_integer("max_updates", max_updates, 1)
    for name, value in (("alpha", alpha), ("tolerance", tolerance)):
        if value != 0:
            validate_positive(name, value)
    posterior = create_posterior(X, t, 1.0)
    inputs = posterior.data.design
    function = EnergyFunction.from_posterior(posterior._replace(precisions=alpha * posterior.precisions))
    weights = np.zeros(inputs.shape[1]) if start is None else convert_to_floats("start", start).flatten()
    if len(weights) != inputs.shape[1]:
        raise InputError(f"`start=` must hold one weight for each of the {inputs.shape[1]} columns of X.")

    path: list[Array] = []
    losses = []
    previous_errors = None
    for iteration in range(max_updates + 1):
        outputs = compute_sigmoid(inputs @ weights)
        errors = posterior.data.labels - outputs
        if loss == "squared":
            value = (errors @ errors + alpha * weights @ weights) / 2
            gradient = alpha * weights - (errors * outputs * (1 - outputs)) @ inputs
        else:
            value, gradient = function.evaluate(weights)
        if not value < MAX_LOSS:
            raise InputError(
                f"Gradient descent diverged at iteration {iteration} (loss={value:g}, rate={rate:g}). Decrease `rate=`."
            )
        path.append(weights)
        losses.append(value)
        if previous_errors is not None:
            changes = errors - previous_errors
            np.divide(changes, previous_errors, out=changes, where=previous_errors != 0)
            if np.linalg.norm(changes) <= tolerance and (outputs * (1 - outputs)).max(initial=0) > MIN_OUTPUT_SLOPE:
                return TrainingResult(np.array(path), np.array(losses), "tolerance")
        weights = weights - rate * gradient
        previous_errors = errors
    return TrainingResult(np.array(path), np.array(losses), "cap")
