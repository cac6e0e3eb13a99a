"""A quadratic that replaces rows in the force. The accept test uses the energy, so the sampler stays exact."""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.compilation import jit_vectorized_call
from bayes_neuron.logistic.kernel import add_weighted_rows


class QuadraticForce(NamedTuple):
    """The loss of the replaced rows as ½wᵀHw − bᵀw."""

    curvature: Array  # H; empty if no row is replaced
    information: Array  # b


NO_QUADRATIC_FORCE = QuadraticForce(np.zeros((0, 0)), np.zeros(0))


@jit_vectorized_call
def add_quadratic_gradient(quadratic: QuadraticForce, weights: Array, gradient: Array) -> None:
    for j in range(len(weights)):
        gradient[j] -= quadratic.information[j]
    add_weighted_rows(quadratic.curvature, weights, gradient)
