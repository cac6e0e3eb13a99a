"""How to repeat a fit, and how to describe it in a paper."""

import shlex
from typing import Any

from bayes_neuron.common.formatting import format_count, format_flag, format_list, format_number
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.factors import NumericFactor
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.priors import BIAS_PRECISION
from bayes_neuron.report.page import Page

_LANGEVIN = "Metropolis-adjusted Langevin trajectories (Riou-Durand and Vogrinc, arXiv:2202.13230)"
_SAMPLER_NAMES = {
    "langevin": _LANGEVIN,
    "langevin-pymc": f"{_LANGEVIN} in PyMC",
    "nuts": "PyMC's No-U-Turn sampler",
    "nutpie": "nutpie's No-U-Turn sampler",
}
_SCALING_TEXTS = {
    Scaling.ROBUST: "centred on their medians and scaled by the smaller of their standard deviation and IQR/1.349",
    Scaling.STANDARD: "centred and scaled to unit standard deviation",
}


def _format_python_value(name: str, value: Any) -> str:
    if name != "priors":
        return repr(value)
    return (
        "{"
        + ", ".join(f"{key!r}: bn.NormalPrior({prior['mean']!r}, {prior['sd']!r})" for key, prior in value.items())
        + "}"
    )


def _list_flag_values(name: str, value: Any) -> list[str]:
    if name == "priors":
        return [f"{key}=normal({prior['mean']!r},{prior['sd']!r})" for key, prior in value.items()]
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return [] if value is True else list(map(str, value if isinstance(value, list) else [value]))


def format_command(verb: str, source: str | None, arguments: dict[str, Any]) -> str:
    """Return the command line or, where the table was a DataFrame, the Python call."""
    if source is None and ("target" in arguments or "formula" in arguments):
        return (
            f"bn.{verb}(table, "
            f"{', '.join(f'{name}={_format_python_value(name, value)}' for name, value in arguments.items())})"
        )
    words = ["bayes-neuron", verb, *([source] if source else [])]
    for name, value in arguments.items():
        values = _list_flag_values(name, value)
        if any(text.startswith("-") for text in values):
            words += [f"{format_flag(name)}={text}" for text in values]
        else:
            words += [format_flag(name), *values]
    return shlex.join([*words, "--out", "report"])


def add_command(page: Page, verb: str, model: FittedModel, arguments: dict[str, Any]) -> None:
    command = format_command(verb, model.metadata.source, arguments)
    versions = ", ".join(f"{name} {version}" for name, version in model.metadata.versions.items())
    page.add_heading("How do I repeat it?")
    page.add_block("code", text=command)
    page.add_paragraph(f"The seed was {model.metadata.arguments['seed']}. Versions: {versions}.")
    page.add_results(command=command)


def describe_data(model: FittedModel) -> str:
    metadata = model.metadata
    names = model.spec.column_names
    cases = f", which stand for {metadata.case_count:,} cases" if metadata.case_count != metadata.rows_used else ""
    return (
        f"The model predicts {model.spec.outcome}, which holds for {100 * metadata.base_rate:.3g}% of cases. It uses "
        f"{metadata.rows_used:,} of the {metadata.rows_read:,} rows of {metadata.source or 'the table'}{cases}, and "
        f"{format_count(len(names), 'input')}{': ' if names else ''}{format_list(names, 12)}."
    )


def describe_priors(model: FittedModel) -> str:
    spec = model.spec
    sd = (
        "a learned standard deviation"
        if spec.learns_alpha
        else f"standard deviation {spec.alpha**-0.5:.3g} (precision α = {spec.alpha:.3g})"
    )
    prior = f"independent Normal priors with mean 0 and {sd}"
    if spec.scaling is Scaling.RAW:
        sentences = [f"Inputs were used as given. All weights, the intercept included, had {prior}."]
    else:
        sentences = [
            f"Numeric inputs were {_SCALING_TEXTS[spec.scaling]}; two-valued inputs, and an indicator for each level "
            f"of a category, were centred only. Their weights had {prior}; the intercept's prior had standard "
            f"deviation {BIAS_PRECISION**-0.5:g}."
        ]
    factors = (factor for term in spec.linear_terms for factor in term.factors if isinstance(factor, NumericFactor))
    if any(factor.projected_expressions for factor in factors):
        sentences.append("Functions of one input were made orthogonal before scaling.")
    sentences += [
        f"The weight of {name} had a Normal prior with mean {item.mean:.3g} and standard deviation {item.sd:.3g}."
        for name, item in spec.priors.items()
    ]
    if spec.sd_names:
        sentences.append(f"The standard deviations of {format_list(spec.sd_names)} had Exponential(1) priors.")
    return " ".join(sentences)


def describe_methods(model: FittedModel) -> str:
    posterior = model.idata["posterior"]
    metadata = model.metadata
    diagnostics = model.diagnostics
    sentences = [
        f"We modelled the probability of {model.spec.outcome} by Bayesian logistic regression on "
        f"{format_count(len(model.spec.column_names), 'input')}, using {format_count(metadata.case_count, 'case')}."
    ]
    if any(term.is_missing_indicator for term in model.spec.linear_terms):
        sentences.append(
            "A missing input was replaced by its conditional expectation given the other inputs, with an indicator, "
            "and the row's linear predictor was attenuated for the remaining variance."
        )
    if model.spec.correction_terms:
        sentences.append(
            "In incomplete rows the weights could differ, under a Normal prior proportional to the effect of the "
            "missing input."
        )
    if any(note.code == "level_means" for note in model.verdict.notes):
        sentences.append("The inputs' means within groups were adjusted for (Mundlak's device).")
    if metadata.arguments.get("flexible"):
        sentences.append("Curves and pairs of inputs were selected by score tests.")
    sentences.append(describe_priors(model))
    if metadata.arguments.get("alpha") == "evidence":
        sentences.append("We chose α by maximising the Laplace approximation to the evidence.")
    sentences += [
        f"We ran {format_count(posterior.sizes['chain'], 'chain')} of {posterior.sizes['draw']:,} draws after "
        f"warm-up, by {_SAMPLER_NAMES[posterior.attrs['sampler']]}, with bayes-neuron "
        f"{metadata.versions['bayes-neuron']}.",
        f"The largest rank-normalised R-hat was {diagnostics['r_hat'].max():.3f}, and the smallest bulk and tail "
        f"effective sample sizes were {format_number(diagnostics['ess_bulk'].min())} and "
        f"{format_number(diagnostics['ess_tail'].min())}.",
    ]
    if not model.verdict.ok:
        sentences.append("These checks did not pass.")
    sentences.append(
        "Odds ratios are posterior medians, predictions are posterior means, and intervals are 95% equal-tailed."
    )
    return " ".join(sentences)
