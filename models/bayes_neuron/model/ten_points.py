"""The ten points of MacKay's Information Theory, Inference, and Learning Algorithms, chapter 41."""

import numpy as np

from bayes_neuron.common.arrays import Array

TEN_POINTS_ALPHA = 0.01


def ten_points() -> tuple[Array, Array]:
    """Return X (10, 3), with a first column of ones for the bias, and the labels t. The book sets α = 0.01."""
    inputs = [(2, 3), (3, 2), (3, 6), (5.5, 4.5), (5, 3), (7, 4), (5, 6), (8, 6), (9.5, 5), (9, 7)]
    return np.column_stack([np.ones(10), inputs]), np.repeat([0, 1], 5)
