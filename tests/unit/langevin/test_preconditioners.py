import numpy as np
import pytest

from bayes_neuron.langevin.preconditioners import LowRankPreconditioner, create_diagonal_preconditioner


@pytest.mark.parametrize("dimension", [10, 400])
def test_refit_whitens_a_gaussian_with_a_few_strong_correlations(dimension, rng):
    axes = np.linalg.qr(rng.standard_normal((dimension, 2)))[0]
    true_map = LowRankPreconditioner(np.ones(dimension), np.geomspace(0.1, 10, dimension), axes, np.array([20, 0.05]))
    z = rng.standard_normal((2000, dimension))
    positions = true_map.unwhiten(z)
    gradients = true_map.unwhiten_gradient(z)
    fitted = create_diagonal_preconditioner(np.zeros(dimension), np.ones(dimension)).refit(positions, gradients)
    assert isinstance(fitted, LowRankPreconditioner) == (dimension == 400)
    np.testing.assert_allclose(fitted.unwhiten(fitted.whiten(positions)), positions, atol=1e-8)
    np.testing.assert_allclose(fitted.unwhiten_gradient(fitted.whiten_gradient(gradients)), gradients, atol=1e-8)
    root = fitted.whiten(true_map.unwhiten(np.eye(dimension))) - fitted.whiten(true_map.center)
    assert np.linalg.cond(root) < 3
