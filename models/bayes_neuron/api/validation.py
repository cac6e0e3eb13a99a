"""Running the validation checks."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_neuron.analysis.specification import Alpha
from bayes_neuron.api.preparation import prepare_model
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError, validate_integer
from bayes_neuron.common.messages import Message, Verdict, create_error, logger
from bayes_neuron.inference.options import resolve_seed
from bayes_neuron.inference.workers import limit_blas_threads
from bayes_neuron.tables.reading import Source
from bayes_neuron.validation import suite
from bayes_neuron.validation.sequential import FALSE_ALARM_RATE

FIT_COUNT_RANGE = (20, 100_000)


@dataclass(frozen=True, repr=False)
class Validation:
    report_kind = "validation"

    table: pd.DataFrame  # check, case, subject, passed, detail, seconds
    ranks: dict[str, dict[str, Array]]  # by case, then by quantity
    seed: int
    notes: list[Message]
    path: Path | None
    arguments: dict[str, Any]  # those that repeat the run

    @property
    def verdict(self) -> Verdict:
        failures = self.table[~self.table["passed"]].itertuples()
        texts = [f"{row.check} failed on {row.case} ({row.subject}): {row.detail}." for row in failures]
        return Verdict([create_error("check_failed", text) for text in texts], self.notes)

    @property
    def false_alarm_rate(self) -> float:
        return FALSE_ALARM_RATE * len(self.table)

    @property
    def headline(self) -> str:
        return f"{self.table['passed'].sum()} of {len(self.table)} checks passed."

    def __repr__(self) -> str:
        lines = [
            f"{'pass' if row.passed else 'FAIL'}  {row.check}: {row.case}, {row.subject}"
            for row in self.table.itertuples()
        ]
        return "\n".join([*lines, f"{self.headline} Seed {self.seed}."])


def validate(
    table: Source | None = None,
    target: str | None = None,
    *,
    alpha: Alpha = None,
    fits: int | None = None,
    seed: int | None = None,
    **choices: Any,
) -> Validation:
    """Run the standard checks or, given a table, calibrate the sampler on its own inputs and prior.

    Parameters
    ----------
    fits
        The number of simulated data sets for calibration.
    table, target, alpha, seed, **choices
        As in `fit`.
    """
    seed = resolve_seed(seed)
    arguments: dict[str, Any] = {"seed": seed}
    if fits is not None:
        validate_integer("fits", fits, FIT_COUNT_RANGE[0])
        if fits > FIT_COUNT_RANGE[1]:
            raise InputError(f"`fits=` must be at most {FIT_COUNT_RANGE[1]:,}, not {fits:,}.")
        arguments["fits"] = fits
    notes = []
    path = None
    if table is not None:
        prepared = prepare_model(table, alpha, target=target, **choices)
        checks = suite.list_table_checks(prepared.posterior, prepared.spec.sd_names, fits)
        notes = prepared.messages
        path = prepared.training.training_set.path
        arguments = prepared.arguments | arguments
    elif target is None and alpha is None and not choices:
        checks = suite.list_standard_checks(fits or suite.DEFAULT_FIT_COUNT)
    else:
        raise InputError("Give a table and its `target=`. The standard checks take only `fits=` and `seed=`.")
    rows = []
    ranks = {}
    for number, check in enumerate(checks, start=1):
        logger.info("[%d/%d] %s", number, len(checks), check)
        start_time = time.perf_counter()
        with limit_blas_threads():
            result = check.run(seed)
        rows.append(
            (check.kind, check.case, check.subject, result.passed, result.detail, time.perf_counter() - start_time)
        )
        if result.ranks:
            ranks[check.case] = result.ranks
    columns = ["check", "case", "subject", "passed", "detail", "seconds"]
    return Validation(pd.DataFrame(rows, columns=columns), ranks, seed, notes, path, arguments)
