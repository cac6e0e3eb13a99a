import numpy as np
import pytest
from numba import njit
from scipy.special import expit

import bayes_neuron as bn
from bayes_neuron.inference.compiled_backend import create_chains
from bayes_neuron.logistic import kernel
from bayes_neuron.logistic.quadratic_force import NO_QUADRATIC_FORCE
from bayes_neuron.logistic.transport_fitting import convert_from_sds
from bayes_neuron.model.posterior import FIXED, create_posterior
from bayes_neuron.validation import deterministic, problems
from bayes_neuron.validation.subjects import create_tuned_chains
from support import simulate_arrays

TABLE_KINDS = ["plain", "outliers", "rare level", "rare outcome", "collinear", "counts", "offset"]


def create_tall_posterior(kind, shape=(20_000, 4)):
    rng = np.random.default_rng(0)
    X, t = simulate_arrays(*shape, rng)
    if kind == "outliers":
        X[:, 1] = rng.standard_cauchy(len(X))
    if kind == "rare level":
        X[:, 1] = np.arange(len(X)) < 4
        t[:4] = 1
    if kind == "rare outcome":
        t = rng.random(len(X)) < expit(X[:, 1] - 4)
    if kind == "collinear":
        X[:, 2] = X[:, 1] + 1e-6 * X[:, 2]
    posterior = create_posterior(X, t, 0.1, rng.integers(0, 50, len(X)) if kind == "counts" else None)
    return posterior.replace_data(offset=rng.standard_normal(len(X))) if kind == "offset" else posterior


@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_error_bound_holds_inside_its_radius_and_is_infinite_outside(kind, rng):
    target = create_chains(create_tall_posterior(kind), [rng]).target
    native_target = target.create_native_target()
    assert target.uses_surrogate
    directions = np.vstack([np.eye(4), -np.eye(4), rng.standard_normal((60, 4))])
    for direction in directions / np.linalg.norm(directions, axis=1)[:, None]:
        for share in (0.01, 0.4, 0.999, 1.01):
            z = share * target.surrogate.radius * direction
            energy, error_bound = native_target.compute_energy(z, np.empty(4))
            assert abs(energy - target.original.evaluate(target.preconditioner.unwhiten(z))[0]) <= error_bound
            assert np.isinf(error_bound) == (share > 1)


@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_decisions_equal_those_of_the_full_data(kind, rng):
    result = deterministic.check_accept_decisions(create_tall_posterior(kind), rng)
    assert result.passed, result.detail


@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_single_precision_energy_is_within_its_bound(kind, rng):
    target = create_chains(create_tall_posterior(kind, (300, 9)), [rng]).target
    native_target = target.create_native_target()
    assert len(target.rounding_bound.slopes)
    for z in rng.standard_normal((200, 9)) * np.geomspace(1e-3, 3, 200)[:, None]:
        energy, error_bound = native_target.compute_energy(z, np.empty(9))
        assert abs(energy - native_target.compute_exact_energy(z)) < error_bound


def test_single_precision_loss_of_a_row_is_within_its_stated_error():
    magnitudes = np.linspace(0, kernel.MAX_SINGLE_EXPONENT, 1_000_001, dtype=np.float32)
    losses = njit(lambda values: [kernel._compute_single_precision_tail(value) for value in values])(magnitudes)
    relative_errors = np.array(losses) / np.log1p(np.exp(-magnitudes.astype(float))) - 1
    assert (np.abs(relative_errors) < kernel.SINGLE_PRECISION_LOSS_ERROR + 2 * 2.0**-24 * magnitudes).all()


def test_reduced_force_reads_the_rare_rows_and_keeps_the_acceptance_rate(rng):
    chains = create_tuned_chains(problems.RARE_INPUTS, rng)
    target = chains.target
    assert target.force_rows.row_count < target.rows.row_count / 2
    assert np.isin(target.single_rows.offsets[0, :8], target.force_rows.offsets).all()
    assert chains.collect_draws(250)[1]["acceptance_rate"].mean() > 0.8


def test_reduced_force_keeps_the_joint_skew_of_a_rare_outcome(rng):
    X = simulate_arrays(8000, 4, rng)[0]
    target = create_tuned_chains(create_posterior(X, np.arange(8000) < 12, 0.1), rng).target
    assert target.force_rows.row_count < 2000
    # Four sds into the intercept's long tail, where a quadratic alone overstates the slope by over a half.
    z = -4 * target.preconditioner.matrix[0] / np.linalg.norm(target.preconditioner.matrix[0])
    force = np.empty(4)
    target.create_native_target().compute_force(z, force)
    gradient = target.original.evaluate(target.preconditioner.unwhiten(z))[1]
    assert force @ z == pytest.approx(target.preconditioner.whiten_gradient(gradient) @ z, rel=0.2)


@pytest.mark.parametrize("kind", ["outliers", "rare level", "counts", "offset"])
def test_reduced_force_leaves_the_posterior_unchanged(kind, rng):
    chains = create_tuned_chains(create_tall_posterior(kind, (900, 14)), rng)
    assert len(chains.target.quadratic.information)
    reduced_draws = chains.collect_draws(3000)[0]
    chains.target = chains.target._replace(force_rows=chains.target.single_rows, quadratic=NO_QUADRATIC_FORCE)
    assert bn.agreement(reduced_draws, chains.collect_draws(3000)[0]).ok


def test_decision_check_fails_with_nothing_to_check(rng):
    assert not deterministic.check_accept_decisions(problems.TEN_POINTS, rng).passed


def test_tall_table_is_seldom_read():
    assert (
        bn.sample(*simulate_arrays(100_000, 6, np.random.default_rng(0)), seed=1).sample_stats["full_passes"].mean()
        < 0.01
    )


def test_wide_error_bound_falls_back_to_the_rows(rng):
    X = simulate_arrays(1500, 12, np.random.default_rng(0))[0]
    assert not create_chains(create_posterior(X, X[:, 1] > 0, 0.001), [rng]).target.uses_surrogate


def test_transport_inverts_and_has_the_stated_jacobian(rng):
    posterior = problems.GROUPS_AND_SPLINE
    chains = create_chains(posterior, [rng])
    dimension = chains.positions.shape[1]
    positions = rng.standard_normal((3, dimension))
    np.testing.assert_allclose(chains.map_to_positions(*chains.map_to_weights(positions)), positions, atol=1e-7)
    differences = []
    for position in positions:
        weights, sds = chains.map_to_weights(position + 1e-5 * np.vstack([np.eye(dimension), -np.eye(dimension)]))
        outputs = np.hstack([weights, convert_from_sds(sds)])
        precisions = chains.target.transport.curvatures + posterior.compute_weight_precisions(sds.mean(axis=0))
        stated = -0.5 * np.log(precisions[posterior.weight_sd_indices != FIXED]).sum()
        differences.append(np.linalg.slogdet(outputs[:dimension] - outputs[dimension:])[1] - stated)
    assert np.ptp(differences) < 1e-4
