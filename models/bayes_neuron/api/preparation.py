"""The arguments of `fit` as a specification with its training data, before any sampling."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import pyarrow

from bayes_neuron.analysis import data_checks
from bayes_neuron.analysis.estimation import build_posterior
from bayes_neuron.analysis.model_building import build_model
from bayes_neuron.analysis.specification import Alpha, validate_alpha
from bayes_neuron.common.errors import InputError, reject_unknown_arguments
from bayes_neuron.common.messages import Message, logger, select_warnings
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.options import DesignOptions
from bayes_neuron.design.training_set import read_training_set
from bayes_neuron.inference.workers import limit_blas_threads
from bayes_neuron.logistic.evidence import ALPHA_RANGE, maximize_evidence
from bayes_neuron.model.posterior import Posterior
from bayes_neuron.model.priors import Prior
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.training_data import TrainingData
from bayes_neuron.model.weight_map import WeightMap
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.reading import Source

_DESIGN_DEFAULTS = {field.name: field.default for field in fields(DesignOptions)}
_READ_ARGUMENTS = [field.name for field in fields(ReadOptions)]


@dataclass(frozen=True)
class PreparedModel:
    spec: ModelSpec
    training: TrainingData
    posterior: Posterior
    weight_map: WeightMap
    messages: list[Message]
    arguments: dict[str, Any]  # those that prepare this model again


def _choose_alpha_by_evidence(spec: ModelSpec, training: TrainingData) -> tuple[ModelSpec, Message]:
    if spec.sd_names:
        raise InputError(
            '`alpha="evidence"` needs a model without group or smooth terms. Use `alpha="learn"`, or `groups=[]`.'
        )
    posterior, weight_map = build_posterior(replace(spec, priors={}), training)
    has_alpha = weight_map.term_indices < len(spec.linear_terms)
    has_alpha[0] = spec.scaling is Scaling.RAW
    best = maximize_evidence(posterior, has_alpha)
    text = f"The evidence chose α = {best.alpha:.3g}."
    if best.at_edge:
        meaning = "the inputs tell little about the outcome" if best.alpha > 1 else "the data favour huge weights"
        text += f" That is the end of the range searched ({ALPHA_RANGE[0]:g} to {ALPHA_RANGE[1]:g}): {meaning}."
    return replace(spec, alpha=best.alpha), Message("evidence_alpha", text)


def _record_arguments(
    options: DesignOptions, read_options: ReadOptions, spec: ModelSpec, alpha: Alpha
) -> dict[str, Any]:
    arguments = {
        name: value for name, value in vars(options).items() if value is not None and value != _DESIGN_DEFAULTS[name]
    }
    arguments |= {name: value for name, value in asdict(read_options).items() if value is not None}
    for name in ("target", "counts", "trials", "event"):
        if name in arguments:
            arguments[name] = str(getattr(spec.outcome, name))
    for name in ("inputs", "exclude", "categories", "groups", "na_values"):
        if name in arguments:
            arguments[name] = list(map(str, arguments[name]))
    if options.reference:
        arguments["reference"] = {str(name): str(level) for name, level in options.reference.items()}
    if spec.priors:
        arguments["priors"] = {name: asdict(prior) for name, prior in spec.priors.items()}
    if alpha is not None:
        arguments["alpha"] = alpha if isinstance(alpha, str) else float(alpha)
    return arguments


def prepare_model(
    source: Source,
    alpha: Alpha = None,
    priors: Mapping[str, Prior] | None = None,
    cores: int | None = None,
    **arguments: Any,
) -> PreparedModel:
    """`arguments` are the fields of DesignOptions and ReadOptions."""
    reject_unknown_arguments(arguments, [*_DESIGN_DEFAULTS, *_READ_ARGUMENTS])
    validate_alpha(alpha)
    read_options = ReadOptions.from_arguments(**{name: arguments.pop(name, None) for name in _READ_ARGUMENTS})
    options = DesignOptions(**arguments)
    if options.flexible and alpha == "evidence":
        raise InputError('`alpha="evidence"` needs a model without smooth terms. Remove it or `flexible=True`.')
    training_set = read_training_set(source, options, read_options)
    pyarrow.default_memory_pool().release_unused()  # the text cells, which take more memory than the model
    for warning in select_warnings(training_set.messages):
        logger.warning(warning)
    with limit_blas_threads():
        spec, training, model_messages = build_model(training_set, options, alpha, priors)
        training = replace(training, cores=cores)
        training_set = training.training_set
        observations = training.observations
        messages = training_set.messages + training_set.describe_excluded_columns() + model_messages
        if alpha == "evidence":
            spec, message = _choose_alpha_by_evidence(spec, training)
            messages.append(message)
        posterior, weight_map = build_posterior(spec, training)
        messages += data_checks.describe_imputation(spec, observations, training_set.missing_counts)
        messages += data_checks.check_redundant_columns(spec, observations, training.specs)
        messages += data_checks.check_separation(spec, observations, posterior, weight_map)
    intercept_names = {term.grouping_names for term in spec.group_terms if not term.factors}
    if any(term.factors and term.grouping_names in intercept_names for term in spec.group_terms):
        messages.append(
            Message(
                "independent_slopes",
                "Varying slopes are independent of the varying intercepts, at the centre of their input.",
            )
        )
    return PreparedModel(
        spec, training, posterior, weight_map, messages, _record_arguments(options, read_options, spec, alpha)
    )
