import cloudpickle
import numpy as np
import pymc as pm
import pytest

import bayes_neuron as bn
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.model.posterior import create_posterior
from support import simulate_arrays

TEN_POINTS = (*bn.ten_points(), 0.01)
QUIET = {"quiet": True, "compute_convergence_checks": False, "random_seed": 3, "cores": 1}


@pytest.fixture(scope="module")
def model():
    return bn.neuron_model(*TEN_POINTS)


@pytest.mark.parametrize("mode", [None, "FAST_COMPILE"], ids=["numba", "python"])
def test_untuned_step_is_the_textbook_method(model, mode):
    epsilon = 0.25
    function = EnergyFunction.from_posterior(create_posterior(*TEN_POINTS))
    rng = np.random.default_rng(0)
    step = bn.Langevin(model=model, step_size=epsilon, n_steps=1, adapt=False, compile_kwargs={"mode": mode})
    assert bool(step._density._addresses) == (mode is None)
    step.setup_chain(np.random.default_rng(0), tune=100, draws=100)
    w = np.array([-10.0, 1, 1])
    point = {"w": w}
    rejected_count = 0
    for _ in range(200):
        rng.random()  # the jitter, which this step does not use
        momentum = rng.standard_normal(3)
        energy, gradient = function.evaluate(w)
        proposal = w + epsilon * (momentum - epsilon * gradient / 2)
        new_energy, new_gradient = function.evaluate(proposal)
        new_momentum = momentum - epsilon * (gradient + new_gradient) / 2
        if rng.random() < np.exp(energy + momentum @ momentum / 2 - new_energy - new_momentum @ new_momentum / 2):
            w = proposal
        else:
            rejected_count += 1
        point = step.step(point)[0]
        np.testing.assert_allclose(point["w"], w, rtol=1e-7)
    assert 0 < rejected_count < 200


def test_seed_gives_the_same_draws_with_any_cores_and_a_reused_step(model):
    step = bn.Langevin(model=model)
    one, again, two = (
        pm.sample(50, tune=100, chains=3, step=step, model=model, **QUIET | {"cores": cores}).posterior["w"]
        for cores in (1, 1, 2)
    )
    assert one.equals(again) and one.equals(two)
    assert not np.array_equal(one[0], one[1])


@pytest.mark.parametrize("draw_count", [37, 150])
def test_sampling_state_resumes_a_chain_in_a_copy(model, draw_count):
    step = bn.Langevin(model=model)
    copy = cloudpickle.loads(cloudpickle.dumps(step))
    step.setup_chain(np.random.default_rng(0), tune=100, draws=100)
    point = model.initial_point()
    for _ in range(draw_count):
        point = step.step(point)[0]
    copy.sampling_state = step.sampling_state
    points = [point, point]
    for _ in range(200):
        points = [each.step(start)[0] for each, start in zip((step, copy), points, strict=True)]
        np.testing.assert_allclose(points[0]["w"], points[1]["w"], atol=1e-9)


def test_chains_start_apart_unless_the_start_is_given(model):
    step = bn.Langevin(model=model, step_size=1e-9)

    def get_first_draws(start):
        draws = []
        for chain in range(4):
            step.setup_chain(np.random.default_rng(chain), tune=100, draws=0)
            draws.append(step.step({"w": start})[0]["w"])
        return np.ptp(draws, axis=0)

    assert get_first_draws(np.zeros(3)).min() > 0.01
    assert get_first_draws(np.ones(3)).max() < 1e-6


def test_statistics_describe_the_draws_and_tuning_stops(model):
    idata = pm.sample(400, tune=200, chains=1, step=bn.Langevin(model=model), model=model, **QUIET)
    statistics = idata.sample_stats
    w = idata.posterior["w"].to_numpy()[0]
    assert {"lp", "energy", "acceptance_rate", "moved", "step_size", "n_steps", "diverging", "divergences"} <= set(
        statistics.data_vars
    )
    assert np.array_equal(np.diff(w, axis=0).any(axis=1), statistics["moved"][0, 1:])
    assert statistics["lp"][0, -1] == pytest.approx(model.compile_logp()({"w": w[-1]}))
    assert np.ptp(statistics["n_steps"].to_numpy()) == 0


def test_cheap_model_repeats_the_transition_within_a_draw(model):
    idata = pm.sample(chains=4, step=bn.Langevin(model=model), model=model, **QUIET)
    single = pm.sample(chains=4, step=bn.Langevin(model=model, n_steps=3), model=model, **QUIET)
    assert (single.sample_stats["n_steps"] == 3).all()
    assert idata.sample_stats["moved"].mean() > 0.97 > single.sample_stats["moved"].mean()


@pytest.mark.parametrize(("options", "step_count"), [({}, 1), ({"target_accept": 0.95}, 2)])
def test_costly_gaussian_posterior_takes_one_step_unless_the_target_is_raised(options, step_count):
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), observed=np.linspace(-1, 1, 3000))
        idata = pm.sample(200, chains=1, step=bn.Langevin(**options), **QUIET)
    assert (idata.sample_stats["n_steps"] == step_count).all()


def test_set_data_takes_effect_at_the_next_draw():
    with pm.Model():
        pm.Normal("x", pm.Data("mean", 0.0), 1)
        step = bn.Langevin(step_size=1.0, n_steps=3, adapt=False)
        point = {"x": np.array(0.0)}
        for _ in range(100):
            point = step.step(point)[0]
        pm.set_data({"mean": 30.0})
        assert step.step(point)[1][0]["energy"] > 100


def test_non_finite_proposals_are_rejected_and_counted():
    with pm.Model():
        x = pm.Normal("x", initval=1.0)
        pm.Potential("boundary", pm.math.log(x))
        idata = pm.sample(300, tune=0, chains=1, step=bn.Langevin(step_size=1.5, adapt=False), **QUIET)
    assert (idata.posterior["x"] > 0).all()
    assert idata.sample_stats["divergences"][0, -1] == idata.sample_stats["diverging"].sum() > 0


def test_many_badly_scaled_variables_mix():
    scales = np.geomspace(0.01, 100, 400)
    with pm.Model():
        pm.Normal("x", sigma=scales)
        x = pm.sample(300, tune=400, chains=1, step=bn.Langevin(), **QUIET).posterior["x"][0].to_numpy()
    assert (np.diff(x, axis=0).std(axis=0) > scales / 2).all()


def test_step_runs_with_builtin_steps_with_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    with pm.Model():
        ours = pm.Normal("ours")
        pm.Normal("by_nuts", ours)
        pm.Poisson("by_metropolis", 3)
        idata = pm.sample(30, tune=30, chains=1, step=bn.Langevin([ours]), cores=1, compute_convergence_checks=False)
    assert all(len(np.unique(draws)) > 1 for draws in idata.posterior.data_vars.values())
    assert "Accept" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options", [{"adapt": False}, {"step_size": -1}, {"n_steps": 0}, {"friction": -1}, {"target_accept": 1}]
)
def test_invalid_options_are_refused(model, options):
    with pytest.raises(bn.InputError):
        bn.Langevin(model=model, **options)


def test_discrete_variables_are_refused():
    with pm.Model(), pytest.raises(bn.InputError, match="continuous"):
        bn.Langevin([pm.Poisson("k", 3)])


@pytest.mark.parametrize("shape", [(40, 3), (4, 9)])
def test_lp_is_the_log_density_of_the_pymc_model(shape):
    X, t = simulate_arrays(*shape, np.random.default_rng(0))
    idata = bn.sample(X, t, 0.3, draws=5, seed=1)
    expected = bn.neuron_model(X, t, 0.3).compile_logp()({"w": idata.posterior["w"][2, 3].to_numpy()})
    assert idata.sample_stats["lp"][2, 3] == pytest.approx(expected)
