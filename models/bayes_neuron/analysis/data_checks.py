"""Checks of the training rows: separation, redundant columns, and imputation."""

import math

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import format_count, format_list
from bayes_neuron.common.messages import Message, create_warning
from bayes_neuron.design.expressions import CONSTANT, Expression
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.term_specs import Operand, TermKind, TermSpec, format_formula
from bayes_neuron.design.variables import CategoricalVariable, NumericVariable, Variable, is_grouping_only
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.laplace import find_mode
from bayes_neuron.model.posterior import FIXED, Posterior
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.weight_map import WeightMap

MAX_NAMED_COUNT = 5
MAX_SAMPLE_ROW_COUNT = 2000
MAX_COLLINEARITY_COLUMNS = 400
MAX_FUNCTION_VARIABLES = 40
# A column is a function of others if the residual is below this share of its sd, which allows for rounding.
EXACT_TOLERANCE = 1e-6
FUNCTION_TOLERANCE = 2e-3
MIN_FUNCTION_VALUES = 6
_PRIOR_DECIDES = "so the prior, not the data, sets the size of"


def check_separation(
    spec: ModelSpec, observations: Observations, posterior: Posterior, weight_map: WeightMap
) -> list[Message]:
    is_event = observations.labels == 1
    term_names = {term.name for term in spec.linear_terms}
    messages = [
        message
        for index, variable in enumerate(spec.variables)
        if variable.name in term_names
        and (message := _check_single_separation(variable, observations.values[:, index], is_event))
    ]
    if len(messages) > MAX_NAMED_COUNT:
        text = f"{len(messages) - MAX_NAMED_COUNT:,} more columns separate the outcomes in the same way."
        return [*messages[:MAX_NAMED_COUNT], Message("partial_separation", text)]
    if any(message.code != "partial_separation" for message in messages):
        return messages
    linear_count = (weight_map.term_indices < len(spec.linear_terms)).sum()
    return messages + _check_joint_separation(spec, posterior, np.arange(len(posterior.precisions)) < linear_count)


def _check_single_separation(variable: Variable, values: Array, is_event: Array) -> Message | None:
    is_present = ~np.isnan(values)
    event_values = values[is_event & is_present]
    other_values = values[~is_event & is_present]
    if not len(event_values) or not len(other_values):
        return None
    if isinstance(variable, CategoricalVariable):
        counts = [
            np.bincount(part.astype(int), minlength=len(variable.levels)) for part in (event_values, other_values)
        ]
        pure_levels = [repr(variable.levels[level]) for level in np.flatnonzero(np.minimum(*counts) == 0)]
        if not pure_levels:
            return None
        is_complete = len(pure_levels) == len(variable.levels)
        is_binary = len(variable.levels) == 2
        # Among many levels, a label may be a person's name.
        levels = format_list(pure_levels, 5) if len(variable.levels) <= 20 else f"{len(pure_levels):,} levels"
        detail = f"only one outcome occurs at {levels}"
    else:
        overlap, cutoff, side = min(
            (other_values.max() - event_values.min(), other_values.max(), "above"),
            (event_values.max() - other_values.min(), other_values.min(), "below"),
        )
        if overlap > 0:
            return None
        is_complete = overlap < 0
        is_binary = variable.is_binary
        detail = f"no outcome is on the wrong side of {variable.format_value(cutoff)}, with the event {side} it"
    name = variable.name
    if is_complete and is_binary:
        text = (
            f"{name} merely repeats the outcome, {_PRIOR_DECIDES} its weight. If it is not known beforehand, exclude "
            "it."
        )
        return Message("outcome_copy", text)
    if is_complete:
        text = (
            f"{name} separates the outcomes completely, {_PRIOR_DECIDES} its weight. Check that it is known beforehand."
        )
        return Message("separation", text)
    return Message(
        "partial_separation", f"{name} separates the outcomes in part ({detail}), {_PRIOR_DECIDES} that weight."
    )


def _check_joint_separation(spec: ModelSpec, posterior: Posterior, is_linear: Array) -> list[Message]:
    is_fixed = (posterior.column_sd_indices == FIXED) & is_linear
    row_count = len(posterior.data.labels)
    column_count = int(is_fixed.sum())
    if column_count < 2:
        return []
    if column_count >= row_count:
        if posterior.data.counts is not None:
            return []
        text = f"With {column_count:,} weights for {row_count:,} rows the inputs can separate any outcomes, "
        return [Message("more_weights_than_rows", f"{text}{_PRIOR_DECIDES} the weights.")]
    # If a sample cannot be separated, neither can the table. That spares most tall tables the full search.
    strides = [row_count // (50 * column_count), 1] if row_count > 200 * column_count else [1]
    for stride in strides:
        data = ModelData(posterior.data.design[::stride][:, is_fixed], posterior.data.labels[::stride])
        precisions = 1e-10 * (data.design**2).mean(axis=0) + 1e-300
        weights = find_mode(EnergyFunction.from_posterior(Posterior(data, precisions)), tolerance=1e-3)[0]
        if ((2 * data.labels - 1) * (data.design @ weights)).min() <= 0:
            return []
    names = format_list((term.name for term in spec.linear_terms), MAX_NAMED_COUNT)
    return [
        Message(
            "joint_separation", f"Together, {names} separate the outcomes completely, {_PRIOR_DECIDES} their weights."
        )
    ]


def _sample_complete_rows(values: Array) -> Array:
    values = values[:: 1 + len(values) // (5 * MAX_SAMPLE_ROW_COUNT)]
    return values[~np.isnan(values).any(axis=1)]


def check_redundant_columns(spec: ModelSpec, observations: Observations, specs: list[TermSpec]) -> list[Message]:
    values = _sample_complete_rows(observations.values)
    return _check_linear_combinations(spec, values) + _check_functions(spec, values[:MAX_SAMPLE_ROW_COUNT], specs)


def _standardize_columns(columns: Array) -> Array:
    centered = columns - columns.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    return centered / np.where(norms > 0, norms, 1)


def _check_linear_combinations(spec: ModelSpec, values: Array) -> list[Message]:
    terms = [term for term in spec.linear_terms if not term.is_missing_indicator]
    owners = np.repeat([term.name for term in terms], [len(term.column_names) for term in terms])
    if len(owners) < 2 or len(values) < 10:
        return []
    inputs = spec.create_inputs(values)
    # The powers of a year are collinear to many digits, unless they are made orthogonal.
    blocks = [
        (term.build_standardized_columns if len(term.column_names) == 1 else term.build_columns)(inputs)
        for term in terms
    ]
    columns = _standardize_columns(np.hstack(blocks))
    dependencies: dict[str, dict[str, None]] = {}
    if len(owners) > min(MAX_COLLINEARITY_COLUMNS, len(values) - 5):
        # With so many columns only copies can be told from coincidence.
        signatures = np.abs(np.random.default_rng(0).standard_normal(len(values)) @ columns).round(10)
        _, first_indices, inverse = np.unique(signatures, return_index=True, return_inverse=True)
        for index in np.flatnonzero((first_indices[inverse] != np.arange(len(owners))) & (signatures > 0)).tolist():
            dependencies[owners[index]] = {owners[first_indices[inverse[index]]]: None}
    elif np.linalg.eigvalsh(columns.T @ columns)[0] < EXACT_TOLERANCE:
        basis = np.zeros((len(values), 0))
        independent: list[int] = []
        for index, column in enumerate(columns.T):
            residual = column - basis @ (basis.T @ column)
            if np.linalg.norm(residual) > EXACT_TOLERANCE:
                basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
                independent.append(index)
            elif column.any():
                is_used = np.abs(np.linalg.lstsq(columns[:, independent], column)[0]) > 1e-4
                dependencies.setdefault(owners[index], {}).update(dict.fromkeys(owners[independent][is_used]))
    descriptions = [
        f"{name} is {'a copy or rescaling' if len(sources) == 1 else 'an exact linear combination'} of "
        f"{format_list(sources, 5)}"
        for name, all_sources in dependencies.items()
        if " × " not in name and (sources := [source for source in all_sources if source != name])
    ]
    if not descriptions:
        return []
    text = f"{format_list(descriptions, 5)}. The data cannot tell their weights apart; leave one out with `exclude=`."
    return [Message("collinearity", text)]


def _list_functions(name: str, mean: float) -> list[TermSpec]:
    variable = Expression.from_name(name)
    centered = Expression("-", (variable, Expression(CONSTANT, (float(f"{mean:.4g}"),))))
    powers = [(variable, 2.0), (variable, 3.0), (variable, 4.0), (centered, 2.0)]
    expressions = [Expression("**", (base, Expression(CONSTANT, (power,)))) for base, power in powers]
    expressions += [Expression(function, (variable,)) for function in ("log", "log1p", "sqrt")]
    return [TermSpec(TermKind.LINEAR, (Operand(expression),)) for expression in expressions]


def _check_functions(spec: ModelSpec, values: Array, specs: list[TermSpec]) -> list[Message]:
    """Find inputs that are a power, a logarithm or a product of other inputs."""
    names = [
        variable.name
        for variable in spec.variables[:MAX_FUNCTION_VARIABLES]
        if isinstance(variable, NumericVariable) and TermSpec.create_main_effect(variable.name) in specs
    ]
    if len(names) < 2 or len(values) < 20:
        return []
    inputs = spec.create_inputs(values)
    targets = _standardize_columns(np.column_stack(list(map(inputs.get_values, names))))
    is_linear = np.abs(targets.T @ targets) > 1 - FUNCTION_TOLERANCE**2
    candidates: list[tuple[TermSpec, list[int]]] = []
    for index, name in enumerate(names):
        if len(np.unique(inputs.get_values(name))) >= MIN_FUNCTION_VALUES:
            candidates += [(item, [index]) for item in _list_functions(name, inputs.get_values(name).mean())]
        for other in range(index):
            operands = Operand.from_name(names[other]), Operand.from_name(name)
            candidates.append((TermSpec(TermKind.LINEAR, operands), [other, index]))
    with np.errstate(all="ignore"):
        blocks = [math.prod(operand.expression.evaluate(inputs) for operand in item.operands) for item, _ in candidates]
        columns = _standardize_columns(np.column_stack(blocks))
        matches = np.argwhere(np.abs(targets.T @ columns) > 1 - FUNCTION_TOLERANCE**2 / 2)
    replacements: dict[str, TermSpec] = {}
    # Of two columns that are functions of each other, the later is taken as the derived one.
    for target, candidate in matches[::-1]:
        replacement, sources = candidates[candidate]
        if not is_linear[target, sources].any() and not any(names[source] in replacements for source in sources):
            replacements[names[target]] = replacement
    if not replacements:
        return []
    by_spec = {TermSpec.create_main_effect(name): replacement for name, replacement in replacements.items()}
    formula = format_formula(spec.outcome.target, list(dict.fromkeys(by_spec.get(item, item) for item in specs)))
    text = (
        f"{format_list(f'{name} is {item.format_formula()}' for name, item in replacements.items())}. Curves and "
        f'effects change one column at a time, so they are misleading here. Use `formula="{formula}"`.'
    )
    return [create_warning("derived_columns", text)]


def describe_imputation(spec: ModelSpec, observations: Observations, missing_counts: dict[str, int]) -> list[Message]:
    names = [term.variable_names[0] for term in spec.linear_terms if term.is_missing_indicator]
    names.sort(key=lambda name: -missing_counts[name])
    grouping_names = [name for name in names if is_grouping_only(spec.get_variable(name))]
    messages = []
    if input_names := [name for name in names if name not in grouping_names]:
        is_incomplete = np.isnan(observations.values[:, [spec.variable_indices[name] for name in input_names]])
        row_count = len(np.unique(observations.positions[is_incomplete.any(axis=1)]))
        counts = format_list(f"{name} {missing_counts[name]:,}" for name in input_names)
        text = (
            f"Missing inputs in {format_count(row_count, 'row')} were imputed from the other inputs: {counts}. "
            '`missing="drop"` leaves such rows out.'
        )
        messages.append(Message("imputation", text))
    for name in grouping_names:
        text = (
            f"{name} is missing in {format_count(missing_counts[name], 'row')}, whose group is unknown: each averages "
            'over the groups. `missing="drop"` leaves such rows out.'
        )
        messages.append(Message("missing_group_labels", text))
    return messages
