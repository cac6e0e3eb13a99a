"""Tables and assertions that several test files share."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom

from bayes_neuron.api.preparation import prepare_model
from bayes_neuron.validation.sequential import compute_mean_p_values

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
FALSE_ALARM_RATE = 1e-6


def simulate_patients(row_count, seed=0):
    """Return a table with a number, a skewed number, a two-valued column and a category."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.normal(50, 12, row_count).round(1),
            "dose": rng.gamma(2, 1.5, row_count).round(2),
            "smoker": rng.choice(["no", "yes"], row_count, p=[0.7, 0.3]),
            "city": rng.choice(["Genève", "Oslo", "Porto"], row_count, p=[0.5, 0.3, 0.2]),
        }
    )
    log_odds = 0.09 * (table.age - 50) - 0.5 * (table.dose - 3) + (table.smoker == "yes") - (table.city == "Oslo")
    return table.assign(ill=np.where(rng.random(row_count) < expit(log_odds), "yes", "no"))


def simulate_clinics():
    """Return patients in 45 clinics, with some ages and cities missing."""
    table = simulate_patients(360)
    table["clinic"] = [f"Dr Secret {row % 45}" for row in table.index]
    return table.assign(age=table.age.mask(table.index % 11 == 5), city=table.city.mask(table.index % 17 == 5))


def simulate_arrays(row_count, column_count, rng):
    X = np.column_stack([np.ones(row_count), rng.standard_normal((row_count, column_count - 1))])
    return X, (rng.random(row_count) < expit(X @ rng.normal(0, column_count**-0.5, column_count))).astype(float)


def prepare(source, target="ill", **options):
    return prepare_model(source, target=None if "formula" in options else target, **options)


def get_codes(messages):
    return [message.code for message in messages]


def assert_means(draws, expected):
    """Draws (chains, draws, quantities) average to `expected` within their Monte Carlo error."""
    p_values = compute_mean_p_values(np.asarray(draws), np.asarray(expected))
    assert p_values.min() * p_values.size > FALSE_ALARM_RATE


def assert_same_means(first, second):
    assert_means(np.asarray(first) - np.asarray(second), 0.0)


def assert_rate_at_least(successes, rate):
    """Independent trials are consistent with a success rate of at least `rate`."""
    assert binom.cdf(np.sum(successes), np.size(successes), rate) > 10 * FALSE_ALARM_RATE, np.mean(successes)
