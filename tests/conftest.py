import os
import zlib

os.environ["MPLBACKEND"] = "agg"
# The workers fill the cores already, so idle BLAS threads would only compete with them.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pytest
from hypothesis import settings

import bayes_neuron as bn
from support import simulate_clinics, simulate_patients

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="the seed of the statistical tests; any must pass")


@pytest.fixture(scope="session")
def seed(request):
    return request.config.getoption("--seed")


@pytest.fixture
def rng(request, seed):
    return np.random.default_rng([seed, zlib.crc32(request.node.name.encode())])


@pytest.fixture
def table():
    return simulate_patients(200)


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "table.csv"


@pytest.fixture(scope="session")
def fit():
    return bn.fit(simulate_patients(200), "ill", seed=1)


@pytest.fixture(scope="session")
def full_fit():
    """A fit with every kind of term, missing values and an informative prior."""
    formula = "ill ~ s(age) + log(dose) * smoker + city + offset(0.1 * dose) + (1 + age | clinic)"
    priors = {"city: Oslo vs Genève": bn.OddsRatioPrior(0.2, 1.0)}
    return bn.fit(simulate_clinics(), formula=formula, priors=priors, seed=1)
