"""Columns for candidate curves and pairs, and their score statistics on a fit's residuals."""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.term_specs import Operand
from bayes_neuron.design.variables import CategoricalVariable, Variable

MAX_PAIRED_LEVEL_COUNT = 12


def can_interact(variable: Variable) -> bool:
    if isinstance(variable, CategoricalVariable):
        return not variable.accepts_new_levels and len(variable.levels) <= MAX_PAIRED_LEVEL_COUNT
    return not variable.is_date


def build_basis_columns(fitter: FactorFitter, name: str, values: Array, size: int, decay: float) -> Array:
    """Return a variable's centred basis at `values`; zero where it is missing."""
    factor = fitter.fit_basis(Operand.from_name(name), size, decay, is_curve=False)
    return np.nan_to_num(factor.build_columns(fitter.inputs._replace(values=values[:, None], indices={name: 0})))


class ScoreTester(NamedTuple):
    """The part of a candidate's columns that the model's own columns cannot absorb."""

    design: Array
    variances: Array  # each row's count times p(1 − p)
    covariance: Array  # of the model's weights

    @classmethod
    def create(cls, design: Array, variances: Array, prior_precisions: Array) -> "ScoreTester":
        curvature = (design.T * variances) @ design
        curvature += np.diag(prior_precisions + 1e-10 * curvature.diagonal() + 1e-12)
        return cls(design, variances, np.linalg.inv(curvature))

    def remove_model_part(self, columns: Array) -> Array:
        return columns - self.design @ (self.covariance @ (self.design.T @ (columns * self.variances[:, None])))

    def compute_information(self, columns: Array) -> Array:
        weighted = columns * self.variances[:, None]
        cross = self.design.T @ weighted
        return columns.T @ weighted - cross.T @ self.covariance @ cross


def compute_evidence_gain(scores: Array, information: Array, sds: Array) -> float:
    """Return the log Bayes factor of a block with N(0, sd²) weights, under the quadratic model, at the best sd."""
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    inflation = 1 + sds[:, None] ** 2 * np.maximum(eigenvalues, 0)
    gains = 0.5 * (sds[:, None] ** 2 * (scores @ eigenvectors) ** 2 / inflation - np.log(inflation)).sum(axis=1)
    return float(gains.max())
