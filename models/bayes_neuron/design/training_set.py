"""A table and the user's choices as variables, observations and term specifications."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_count, format_list
from bayes_neuron.common.messages import Message, create_warning
from bayes_neuron.design.clusters import ClusterCandidate
from bayes_neuron.design.column_types import TypedColumn
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.input_selection import InputSelector
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.options import DesignOptions
from bayes_neuron.design.outcome import Outcome, OutcomeCounts
from bayes_neuron.design.polynomials import fit_polynomials
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.variables import (
    CategoricalVariable,
    NumericVariable,
    Variable,
    compute_mean_and_sd,
    is_two_valued,
    order_levels,
)
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.reading import Source, read_table
from bayes_neuron.tables.table import Table
from bayes_neuron.tables.text import normalize_text

# Losing more than this share of the rows is a warning; short rows beyond it are refused.
MAX_LOST_SHARE = 0.1
# Smaller relative differences are rounding, which scaling would turn into an input.
MIN_RELATIVE_RANGE = 1e-14
_TOTAL_LABEL = re.compile(r"(?i)\b(total|sum|gesamt|(over)?all\b)")


@dataclass(frozen=True)
class TrainingSet:
    outcome: Outcome
    variables: list[Variable]
    specs: list[TermSpec]
    observations: Observations
    references: dict[str, object]  # for categories that a formula derives
    cluster_candidates: dict[str, ClusterCandidate]  # the columns that are no group term, with a code per observation
    rows_read: int
    rows_used: int
    excluded_columns: dict[str, str]  # name -> reason
    missing_counts: dict[str, int]
    messages: list[Message]
    path: Path | None
    read_options: ReadOptions
    chooses_groups: bool  # whether the user left the group terms to the fit

    @property
    def inputs(self) -> Inputs:
        indices = {variable.name: index for index, variable in enumerate(self.variables)}
        return Inputs(self.observations.values, indices)

    def add_group(self, candidate: ClusterCandidate, keeps_slope: bool) -> "TrainingSet":
        """Return the set with a group term for a cluster candidate, beside its slope or in place of it."""
        name = candidate.name
        candidates = {key: item for key, item in self.cluster_candidates.items() if key != name}
        group_specs = [candidate.group_spec, replace(candidate.group_spec, kind=TermKind.MEANS)]
        if keeps_slope or candidate.members:
            return replace(self, specs=self.specs + group_specs, cluster_candidates=candidates)
        codes = np.where(candidate.codes < 0, np.nan, candidate.codes)
        column = TypedColumn(name, codes, list(map(normalize_text, candidate.levels.tolist())))
        variable, values = _fit_variable(column, self.observations.counts, None, True)
        kept = [index for index, item in enumerate(self.variables) if item.name != name]
        all_values = np.asfortranarray(np.column_stack([self.observations.values[:, kept], values]))
        missing_count = len(np.unique(self.observations.positions[candidate.codes < 0]))
        return replace(
            self,
            variables=[*(self.variables[index] for index in kept), variable],
            specs=[spec for spec in self.specs if name not in spec.variable_names] + group_specs,
            observations=self.observations._replace(values=all_values),
            cluster_candidates=candidates,
            excluded_columns={key: reason for key, reason in self.excluded_columns.items() if key != name},
            missing_counts=self.missing_counts | ({name: missing_count} if missing_count else {}),
        )

    def describe_excluded_columns(self) -> list[Message]:
        described = format_list((f"{name} ({reason})" for name, reason in self.excluded_columns.items()), 20)
        return [Message("columns_excluded", f"Columns left out: {described}.")] if described else []


def read_training_set(source: Source, options: DesignOptions, read_options: ReadOptions) -> TrainingSet:
    formula = None
    target = options.target
    if options.formula is not None:
        from bayes_neuron.design.formula import parse_formula

        formula = parse_formula(options.formula)
        target = formula.target
    table = read_table(source, [target], read_options)
    if options.target is not None and table.resolve_name(options.target) != table.resolve_name(target):
        raise InputError(f"`target=` is {options.target!r}, but `formula=` has the outcome {target!r}. Give only one.")
    table, messages = _drop_empty_and_short_rows(table)
    outcome = Outcome.from_table(table, target, options.event, options.counts, options.trials)
    counts = outcome.count_cases(table)
    has_outcome = counts.totals > 0
    for position in _find_totals_row(table, counts, has_outcome):
        has_outcome[position] = False
        messages.append(Message("totals_row", f"Row {table.frame.index[position]} holds the totals, and was left out."))
    case_counts = counts.totals[has_outcome] if outcome.counts or outcome.trials else None
    selector = InputSelector(table.select_rows(has_outcome), outcome, case_counts, options)
    specs = list(dict.fromkeys(map(selector.normalize_spec, selector.select_specs(formula))))
    columns = {name: selector.get_column(name) for spec in specs for name in spec.variable_names}

    is_missing = {name: mask for name, column in columns.items() if (mask := np.isnan(column.values)).any()}
    missing_counts = {name: int(mask.sum()) for name, mask in (counts.is_missing | is_missing).items() if mask.any()}
    is_used = np.ones(has_outcome.sum(), bool)
    if options.missing == "drop":
        for mask in is_missing.values():
            is_used &= ~mask
    positions = np.flatnonzero(has_outcome)[is_used]
    lost_count = int(np.isnan(counts.totals).sum() + (~is_used).sum())
    dropped_counts = {name: n for name, n in missing_counts.items() if options.missing == "drop" or name not in columns}
    messages += _describe_lost_rows(len(table.frame), lost_count, dropped_counts)
    _require_both_outcomes(outcome, counts, positions, messages)

    references = {
        table.resolve_name(name) if table.has_column(name) else str(name): level
        for name, level in (options.reference or {}).items()
    }
    excluded_columns = selector.excluded_columns
    variables: list[Variable] = []
    values = np.empty((len(positions), len(columns)), order="F")
    weights = None if case_counts is None else case_counts[is_used]
    weighted_names = {name for spec in specs if spec.kind is not TermKind.OFFSET for name in spec.variable_names}
    for name, column in columns.items():
        used_column = column if is_used.all() else replace(column, values=column.values[is_used])
        present = used_column.present_values
        is_constant = not len(present) or np.ptp(present) <= MIN_RELATIVE_RANGE * np.abs(present).max()
        if is_constant and (name in weighted_names or not len(present)):
            if formula is not None and not selector.has_default_specs:
                raise InputError(f"{name} is constant in the rows used. Remove it from `formula=`.")
            excluded_columns[name] = "constant in the rows used"
            continue
        reference = references.pop(name, None) if column.levels else None
        variable, values[:, len(variables)] = _fit_variable(
            used_column, weights, reference, name in selector.group_only_names
        )
        variables.append(variable)
        if name not in selector.group_only_names:
            messages += column.messages
    used_names = {variable.name for variable in variables}
    specs = [spec for spec in specs if used_names.issuperset(spec.variable_names)]
    excluded_columns = {name: reason for name, reason in excluded_columns.items() if name not in used_names}

    observations = Observations.from_counts(values[:, : len(variables)], counts, table.frame.index, positions)
    rows_with_outcome = np.cumsum(has_outcome)[observations.positions] - 1
    candidates = selector.find_unmodelled_clusters(specs)
    training = TrainingSet(
        outcome=outcome,
        variables=variables,
        specs=specs,
        observations=observations,
        references=references,
        cluster_candidates={
            name: item._replace(codes=item.codes[rows_with_outcome]) for name, item in candidates.items()
        },
        rows_read=len(table.frame),
        rows_used=len(positions),
        excluded_columns=excluded_columns,
        missing_counts=missing_counts,
        messages=messages + selector.messages,
        path=table.path,
        read_options=read_options,
        chooses_groups=options.groups is None and not options.raw,
    )
    if not variables and formula is None:
        causes = [*messages, *training.describe_excluded_columns()]
        raise InputError(" ".join(["No column is left to predict from.", *causes, "Name the inputs with `inputs=`."]))
    inputs = training.inputs
    training = replace(training, specs=[fit_polynomials(spec, inputs, observations.counts) for spec in specs])
    _validate_expressions(training)
    return training


def _drop_empty_and_short_rows(table: Table) -> tuple[Table, list[Message]]:
    """A short row's values may have shifted to other columns, so it is never used."""
    is_dropped = table.find_empty_rows()
    if not table.short_rows:
        return table.select_rows(~is_dropped), []
    is_short = table.frame.index.isin(list(table.short_rows))
    descriptions = format_list((f"Row {number} {text}" for number, text in table.short_rows.items()), 3)
    remedy = "Write a delimiter for every empty cell."
    if is_short.sum() > max(3, MAX_LOST_SHARE * len(is_short)):
        raise InputError(f"{descriptions}, so values may be in the wrong columns. {remedy}")
    text = f"{descriptions}. Such rows were left out, since their values may be in the wrong columns. {remedy}"
    is_footer = is_short[np.argmax(is_short) :] | is_dropped[np.argmax(is_short) :]
    is_only_footer = is_footer.all() and (table.frame[is_short].notna().sum(axis=1) == 1).all()
    message = Message("short_rows", text) if is_only_footer else create_warning("short_rows", text)
    return table.select_rows(~is_dropped & ~is_short), [message]


def _find_totals_row(table: Table, counts: OutcomeCounts, has_outcome: Array) -> list[int]:
    """Return the position of the last row if it is labelled as a total and sums the counts above it."""
    rows = np.flatnonzero(has_outcome)
    if len(rows) > 2 and all(2 * part[rows[-1]] == part[rows].sum() for part in (counts.events, counts.others)):
        return [rows[-1]] if any(_TOTAL_LABEL.search(str(cell)) for cell in table.frame.iloc[rows[-1]]) else []
    return []


def _describe_lost_rows(row_count: int, lost_count: int, missing_counts: dict[str, int]) -> list[Message]:
    if not lost_count:
        return []
    columns_by_missing_count = sorted(missing_counts, key=missing_counts.__getitem__, reverse=True)
    text = (
        f"{lost_count:,} of {row_count:,} rows ({100 * lost_count / row_count:.3g}%) are incomplete and were left out. "
        f"Missing values: {format_list(f'{name} {missing_counts[name]:,}' for name in columns_by_missing_count)}."
    )
    if lost_count > MAX_LOST_SHARE * row_count:
        return [create_warning("rows_dropped", f"{text} Most are missing in {columns_by_missing_count[0]}.")]
    return [Message("rows_dropped", text)]


def _require_both_outcomes(outcome: Outcome, counts: OutcomeCounts, positions: Array, messages: list[Message]) -> None:
    event_count = counts.events[positions].sum()
    other_count = counts.others[positions].sum()
    if not (event_count and other_count):
        start = (
            f"The usable rows hold {event_count:,.0f} cases of {outcome} and {other_count:,.0f} others; both must "
            "occur."
        )
        raise InputError(" ".join([start, *messages, "Add rows, or name incomplete columns in `exclude=`."]))


def _fit_variable(
    column: TypedColumn, counts: Array | None, reference: object, is_group: bool
) -> tuple[Variable, Array]:
    """Return the variable and its values."""
    present = column.present_values
    if counts is not None:
        counts = counts[~np.isnan(column.values)]
    if column.levels is None:
        mean, sd = compute_mean_and_sd(present, counts)
        bounds = float(present.min()), float(present.max())
        variable = NumericVariable(column.name, mean, sd, *bounds, is_two_valued(present), **column.attributes)  # type: ignore[arg-type]
        return variable, column.values
    sizes = np.bincount(present.astype(int), counts, len(column.levels))
    order = order_levels(column.name, sizes, column.levels, reference, column.is_ordered)
    indices = np.full(len(column.levels) + 1, np.nan)
    indices[order] = range(len(order))
    levels = [column.levels[code] for code in order]
    shares = [] if is_group else (sizes[order] / sizes.sum()).tolist()
    values = indices[np.nan_to_num(column.values, nan=-1).astype(int)]
    return CategoricalVariable(column.name, levels, shares, is_group, is_group and len(present) < len(values)), values


def _validate_expressions(training: TrainingSet) -> None:
    inputs = training.inputs
    operands = {operand for spec in training.specs for operand in spec.operands + spec.by}
    derived_categories = {operand.expression.label for operand in operands if operand.is_categorical}
    if unknown := set(training.references) - derived_categories:
        raise InputError(f"`reference=` names {format_list(unknown)}, which is not a category of the model.")
    for expression in (operand.expression for operand in operands if not operand.expression.is_variable):
        arguments = inputs.values[:, [inputs.indices[name] for name in expression.variable_names]]
        is_undefined = ~(np.abs(expression.evaluate(inputs)) < 1e100) & ~np.isnan(arguments).any(axis=1)
        if is_undefined.any():
            row = int(is_undefined.argmax())
            values = "".join(
                f", where {name} is {x:g}" for name, x in zip(expression.variable_names, arguments[row], strict=True)
            )
            raise InputError(
                f"{expression.label} is undefined in row {training.observations.index[row]}{values} "
                f"({format_count(int(is_undefined.sum()), 'row')} in all). Correct the values or change `formula=`; "
                "log1p accepts zero."
            )
