"""A training set and the user's choices as the model that is sampled, with every term that we add to it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from bayes_neuron.analysis.corrections import add_corrections
from bayes_neuron.analysis.group_selection import select_groups
from bayes_neuron.analysis.level_confounding import select_level_means
from bayes_neuron.analysis.pilot import INITIAL_MODERATION, PilotFit, count_completions, select_pilot_rows
from bayes_neuron.analysis.prior_widening import find_prior_directions
from bayes_neuron.analysis.specification import Alpha, build_spec, replace_terms
from bayes_neuron.analysis.term_selection import select_terms
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.limits import validate_design_size
from bayes_neuron.common.messages import Message
from bayes_neuron.design.options import DesignOptions
from bayes_neuron.design.term_specs import TermKind, format_formula
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.model.priors import Prior
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.training_data import TrainingData


def _apply_corrections(training: TrainingData, pilot: PilotFit) -> TrainingData:
    """Linearise incomplete rows at the pilot fit, and give its corrections to the start of a flexible model too."""
    base = training.base_spec
    if base is not None:
        base = replace(base, terms=[*base.dense_terms, *pilot.spec.correction_terms, *base.group_terms])
    moderation = pilot.get_moderation(count_completions(pilot.spec, training.observations))
    return replace(training, moderation=moderation, base_spec=base)


def _add_level_means(training: TrainingData, pilot: PilotFit) -> tuple[TrainingData, list[Message]]:
    """Add the level means that matter. A `means()` without any leaves the formula."""
    if not any(item.kind is TermKind.MEANS for item in training.specs):
        return training, []
    spec = pilot.spec
    data = pilot.data if pilot.observations is training.observations else training.build_model_data(spec)
    level_means = select_level_means(spec, data, pilot.center, training.specs)
    specs = [item for item in training.specs if item.kind is not TermKind.MEANS or item in level_means]
    messages = [
        Message(
            "level_means",
            f"{item.format_formula()} removes confounding by {spec.group_terms[means.group_index].name}: the effects "
            f"of {format_list(means.input_names, 5)} come from comparisons within its levels.",
        )
        for item, means in level_means.items()
    ]
    return replace(training, specs=specs, level_means=tuple(level_means.values())), messages


def _restrict_candidates(training_set: TrainingSet, options: DesignOptions, alpha: Alpha) -> TrainingSet:
    """The evidence needs a model with fixed priors, and a flexible model gives a quantity a curve of its own."""
    candidates = {}
    for name, item in training_set.cluster_candidates.items():
        is_left_to_curves = options.flexible and not (item.may_be_code or item.is_named)
        candidates[name] = item._replace(
            is_automatic=item.is_automatic and alpha != "evidence" and not is_left_to_curves
        )
    return replace(training_set, cluster_candidates=candidates)


def build_model(
    training_set: TrainingSet, options: DesignOptions, alpha: Alpha, priors: Mapping[str, Prior] | None
) -> tuple[ModelSpec, TrainingData, list[Message]]:
    create_spec = partial(
        build_spec, alpha=alpha, priors=priors, is_raw=options.raw, imputes=options.missing == "impute"
    )
    training_set = _restrict_candidates(training_set, options, alpha)
    training_set, spec, messages = select_groups(training_set, create_spec)
    observations = training_set.observations
    validate_design_size(len(observations.labels), spec.column_starts[-1])
    base_spec = spec if options.flexible else None
    specs = training_set.specs
    if base_spec is not None:
        specs, selection_messages = select_terms(base_spec, training_set)
        spec = replace_terms(base_spec, training_set, specs)
        messages += selection_messages
    training = TrainingData(training_set, specs, INITIAL_MODERATION, base_spec=base_spec)
    has_gaps = np.isnan(observations.values).any()
    if has_gaps or any(item.kind is TermKind.MEANS for item in specs):
        pilot = PilotFit(spec, select_pilot_rows(observations))
        if has_gaps:
            pilot = pilot.refit(add_corrections(pilot, training_set, specs))
            training = _apply_corrections(training, pilot)
        training, mean_messages = _add_level_means(training, pilot)
        spec = replace(pilot.spec, formula=format_formula(spec.outcome.target, training.specs))
        messages += mean_messages
    if alpha is None and not options.raw:
        training = replace(training, prior_directions=find_prior_directions(spec, training_set))
    if options.flexible:
        text = f'The flexible model chose `formula="{spec.formula}"`, which can be edited and run again.'
        messages.append(Message("flexible_formula", text))
    return spec, training, messages
