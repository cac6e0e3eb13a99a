"""The JSON in a saved model. Its keys are stated here and in each term, so that renaming a field changes no file."""

from typing import Any

import pandas as pd
import xarray as xr

from bayes_neuron.common.messages import Message, Severity, Verdict
from bayes_neuron.design.expressions import Expression
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.imputation import Imputer, Marginal
from bayes_neuron.design.outcome import Outcome
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.variables import CategoricalVariable, NumericVariable, Variable
from bayes_neuron.model.fitted import FitMetadata, FittedModel
from bayes_neuron.model.priors import NormalPrior
from bayes_neuron.model.spec import ModelSpec

type Record = dict[str, Any]

# For each class: the key in the file -> the field.
_KEYS: dict[type, dict[str, str]] = {
    Outcome: {
        "target": "target",
        "event": "event",
        "other_labels": "other_labels",
        "counts": "counts",
        "trials": "trials",
        "categorical": "is_categorical",
    },
    NumericVariable: {
        "name": "name",
        "mean": "mean",
        "sd": "sd",
        "min": "minimum",
        "max": "maximum",
        "binary": "is_binary",
        "symbol": "symbol",
        "decimal": "decimal_mark",
        "missing_codes": "missing_codes",
        "date": "is_date",
        "day_first": "is_day_first",
    },
    CategoricalVariable: {
        "name": "name",
        "levels": "levels",
        "shares": "shares",
        "group": "accepts_new_levels",
        "gaps": "has_gaps",
    },
    Marginal: {"values": "values", "scores": "scores", "shares": "shares", "start": "start"},
    NormalPrior: {"mean": "mean", "sd": "sd"},
    FitMetadata: {
        "base_rate": "base_rate",
        "cases": "case_count",
        "event_log_odds": "event_log_odds",
        "rows_read": "rows_read",
        "rows_used": "rows_used",
        "left_out": "excluded_columns",
        "missing": "missing_counts",
        "source": "source",
        "arguments": "arguments",
        "versions": "versions",
    },
}


def encode_fields(value: object) -> Record:
    return {key: getattr(value, name) for key, name in _KEYS[type(value)].items()}


def _decode_fields[T](value_class: type[T], record: Record) -> T:
    return value_class(**{name: record[key] for key, name in _KEYS[value_class].items()})


def _decode_variable(record: Record) -> Variable:
    if "levels" in record:
        return _decode_fields(CategoricalVariable, record)
    return _decode_fields(NumericVariable, record)


def _encode_imputer(imputer: Imputer) -> Record:
    marginals = [marginal and encode_fields(marginal) for marginal in imputer.marginals]
    return {"marginals": marginals, "mean": imputer.mean, "covariance": imputer.covariance}


def _decode_imputer(record: Record) -> Imputer:
    marginals = [marginal and _decode_fields(Marginal, marginal) for marginal in record["marginals"]]
    return Imputer(marginals, record["mean"], record["covariance"])


def _encode_message(message: Message) -> Record:
    return {"severity": message.severity, "code": message.code, "text": message.text}


def _decode_message(record: Record) -> Message:
    return Message(record["code"], record["text"], Severity(record["severity"]))


def encode_model(model: FittedModel) -> Record:
    spec = model.spec
    return {
        "formula": spec.formula,
        "outcome": encode_fields(spec.outcome),
        "variables": list(map(encode_fields, spec.variables)),
        "terms": [term.to_record() for term in spec.terms],
        "offsets": [expression.to_record() for expression in spec.offsets],
        "imputation": spec.imputer and _encode_imputer(spec.imputer),
        "observed_combinations": spec.observed_combinations,
        "prior": {
            "scaling": spec.scaling,
            "alpha": spec.alpha,
            "alpha_learned": spec.learns_alpha,
            "informative": {name: encode_fields(prior) for name, prior in spec.priors.items()},
        },
        "fit": encode_fields(model.metadata),
        "messages": list(map(_encode_message, model.verdict.problems + model.verdict.notes)),
        "failed_checks": list(map(_encode_message, model.failed_checks)),
        "diagnostics": {name: model.diagnostics[name].tolist() for name in ("r_hat", "ess_bulk", "ess_tail")},
    }


def decode_model(record: Record, idata: xr.DataTree) -> FittedModel:
    outcome = record["outcome"] | {"other_labels": tuple(record["outcome"]["other_labels"])}
    prior = record["prior"]
    spec = ModelSpec(
        formula=record["formula"],
        outcome=_decode_fields(Outcome, outcome),
        variables=list(map(_decode_variable, record["variables"])),
        terms=[Term.classes[term["kind"]].from_record(term) for term in record["terms"]],
        offsets=list(map(Expression.from_record, record["offsets"])),
        imputer=record["imputation"] and _decode_imputer(record["imputation"]),
        observed_combinations=list(map(tuple, record["observed_combinations"])),
        scaling=Scaling(prior["scaling"]),
        alpha=prior["alpha"],
        learns_alpha=prior["alpha_learned"],
        priors={name: _decode_fields(NormalPrior, item) for name, item in prior["informative"].items()},
    )
    messages = list(map(_decode_message, record["messages"]))
    verdict = Verdict(
        [message for message in messages if message.severity is Severity.ERROR],
        [message for message in messages if message.severity is not Severity.ERROR],
    )
    diagnostics = pd.DataFrame(record["diagnostics"], spec.summary_names, dtype=float)
    metadata = _decode_fields(FitMetadata, record["fit"])
    return FittedModel(
        spec, idata, diagnostics, verdict, metadata, tuple(map(_decode_message, record["failed_checks"]))
    )
