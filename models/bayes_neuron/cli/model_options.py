"""The command line's NAME=VALUE options as arguments of `fit`."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

import bayes_neuron as bn
from bayes_neuron.common.errors import InputError

_NUMBER = r"\s*([-+.\deE]+)\s*"


def _parse_prior(name: str, text: str) -> "bn.NormalPrior | bn.OddsRatioPrior":
    try:
        if match := re.fullmatch(rf"(?i)normal\({_NUMBER},{_NUMBER}\)", text):
            return bn.NormalPrior(*map(float, match.groups()))
        if match := re.fullmatch(rf"{_NUMBER}[:,]{_NUMBER}", text):
            return bn.OddsRatioPrior(*map(float, match.groups()))
        cause = "it has neither form"
    except ValueError as error:
        cause = str(error).replace("=`", "").replace("`", "").rstrip(".")
    raise InputError(f"`priors=` gives {name} {text!r}, but {cause}. Write {name}=1.5:2.7 or {name}=normal(0,0.5).")


def _split_assignments(argument_name: str, texts: list[str], is_last_sign: bool) -> dict[str, str]:
    if invalid_texts := [text for text in texts if "=" not in text]:
        raise InputError(f"`{argument_name}=` takes NAME=VALUE, not {invalid_texts[0]!r}.")
    return dict(text.rsplit("=", 1) if is_last_sign else text.split("=", 1) for text in texts)


def convert_model_options(options: dict[str, Any]) -> dict[str, Any]:
    if "priors" in options:
        texts = _split_assignments("priors", options["priors"], is_last_sign=True)
        options["priors"] = {name: _parse_prior(name, text) for name, text in texts.items()}
    if "reference" in options:
        options["reference"] = _split_assignments("reference", options["reference"], is_last_sign=False)
    return options


def _list_option_keys(table: Path, option_name: str, arguments: dict[str, Any]) -> set[str]:
    """Return the keys that a model accepts in `reference=` or in `priors=`."""
    from bayes_neuron.analysis.specification import get_prior_keys
    from bayes_neuron.api.preparation import prepare_model
    from bayes_neuron.design.factors import CategoricalFactor
    from bayes_neuron.design.variables import CategoricalVariable
    from bayes_neuron.inference.options import SamplerOptions
    from bayes_neuron.tables.text import get_name_key

    sampler_names = {field.name for field in fields(SamplerOptions)}
    spec = prepare_model(table, **{name: arguments[name] for name in arguments if name not in sampler_names}).spec
    if option_name == "priors":
        return set(get_prior_keys(spec))
    factors = (factor for term in spec.terms for factor in term.factors if isinstance(factor, CategoricalFactor))
    names = [variable.name for variable in spec.variables if isinstance(variable, CategoricalVariable)]
    return set(map(get_name_key, names + [factor.expression.label for factor in factors]))


def distribute_options(table: Path, formulas: list[str], options: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the arguments of each model, with only the references and priors that apply to it.

    An entry that applies to no model goes to all, so that `fit` rejects it.
    """
    from bayes_neuron.tables.text import get_name_key

    shared = {name: value for name, value in options.items() if name not in ("reference", "priors")}
    models = [shared | {"formula": formula} for formula in formulas]
    for option_name in filter(options.get, ("reference", "priors")):  # weights' names depend on the references
        key_sets = [_list_option_keys(table, option_name, arguments) for arguments in models]
        known_keys = set().union(*key_sets)
        for arguments, keys in zip(models, key_sets, strict=True):
            entries = options[option_name].items()
            arguments[option_name] = {
                key: value for key, value in entries if get_name_key(key) not in known_keys - keys
            }
    return models
