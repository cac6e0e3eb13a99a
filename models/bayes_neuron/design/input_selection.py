"""Which columns a model uses, with which types, and in which terms."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.limits import MAX_CATEGORY_LEVELS, MAX_GROUP_LEVELS, validate_design_size
from bayes_neuron.common.messages import Message
from bayes_neuron.design import clusters, column_names, column_types
from bayes_neuron.design.column_types import TypedColumn
from bayes_neuron.design.expressions import DATE_FUNCTIONS, ROW_NAME
from bayes_neuron.design.options import DesignOptions, list_names
from bayes_neuron.design.outcome import Outcome
from bayes_neuron.design.term_specs import Operand, TermKind, TermSpec
from bayes_neuron.tables.dates import is_date_column
from bayes_neuron.tables.table import Table

if TYPE_CHECKING:
    from bayes_neuron.design.formula import Formula

# An integer column with a cluster's name but too few levels for a group term is a category from this many levels.
MIN_CODED_LEVEL_COUNT = 3


class InputSelector:
    """`table` holds only the rows that have an outcome, so that a footer has no influence on a column's type."""

    def __init__(self, table: Table, outcome: Outcome, counts: Array | None, options: DesignOptions) -> None:
        self.excluded_columns: dict[str, str] = {}  # name -> reason
        self.messages: list[Message] = []
        self._table = table
        self._counts = counts
        self._options = options
        self._has_trials = bool(outcome.trials) and not outcome.counts
        self._default_specs: list[TermSpec] | None = None
        self._outcome_names = {outcome.target, outcome.counts, outcome.trials}
        self._categories = set(self._resolve_option("categories"))
        self._columns: dict[str, TypedColumn] = {}
        self._detect_codes = table.options.na_values is None and not options.raw

    def _resolve_option(self, name: str) -> list[str]:
        return self._table.resolve_names(list_names(name, getattr(self._options, name)))

    def _resolve_input(self, name: str) -> str:
        resolved = self._table.resolve_name(name)
        if resolved in self._outcome_names:
            raise InputError(
                f"{resolved} defines the outcome, so it cannot be an input too. Remove it from the inputs."
            )
        return resolved

    def _parse_column(self, name: str) -> TypedColumn:
        if name == ROW_NAME:
            raise InputError(f"The column name {ROW_NAME} is reserved for the rows of the table. Rename the column.")
        if name not in self._columns:
            column = self._table.get_column(name)
            if name not in self._categories and column_types.is_numeric_column(column):
                self._columns[name] = column_types.parse_numeric_column(column, self._detect_codes, self._counts)
            else:
                self._columns[name] = column_types.parse_categorical_column(column, name not in self._categories)
        return self._columns[name]

    def _parse_as_category(self, name: str) -> TypedColumn:
        if name == ROW_NAME:
            labels = self._get_row_labels()
            self._columns[name] = TypedColumn(name, np.arange(len(labels), dtype=float), labels.tolist())
        elif self._columns.get(name) is None or self._columns[name].levels is None:
            self._columns[name] = column_types.parse_categorical_column(self._table.get_column(name), False)
        return self._columns[name]

    def _get_row_labels(self) -> Array:
        """Return the rows' numbers as text. An index of other labels may hold people's names."""
        index = self._table.frame.index
        if index.dtype.kind in "iu" and index.is_unique:
            return index.to_numpy().astype(str)
        return (np.arange(len(index)) + 1).astype(str)

    def _is_date(self, name: str) -> bool:
        return name not in self._categories and is_date_column(self._table.get_column(name))

    def select_specs(self, formula: "Formula | None") -> list[TermSpec]:
        groups = [TermSpec.create_group(self._resolve_input(name)) for name in self._resolve_option("groups")]
        if formula is not None:
            specs = formula.expand_terms(self._resolve_input, self._get_default_specs)
        elif self._options.inputs is not None:
            specs = self._select_named_inputs()
        else:
            specs = self._get_default_specs(set())
        specs = list(dict.fromkeys(specs + groups))
        self._assign_types(specs)
        detected_names = [
            spec.variable_names[0] for spec in self._default_specs or () if spec.is_grouping and spec in specs
        ]
        if detected_names:
            described = format_list(
                f"{name} ({len(self._columns[name].levels or ()):,} levels)" for name in detected_names
            )
            text = (
                f"Rows share levels of {described}, so each is a group term with its own sd. "
                "Choose the group terms with `groups=`, which turns this detection off."
            )
            self.messages.append(Message("groups_detected", text))
        chosen_names = detected_names
        if formula is None and not self._options.raw:
            chosen_names = [spec.variable_names[0] for spec in specs if spec.is_grouping]
        return list(dict.fromkeys(specs + list(map(TermSpec.create_means, chosen_names))))

    def _select_named_inputs(self) -> list[TermSpec]:
        skipped = {*self._resolve_option("exclude"), *self._resolve_option("groups")}
        specs = []
        for name in map(self._resolve_input, self._resolve_option("inputs")):
            if name in skipped:
                continue
            if self._is_date(name):
                raise InputError(f"Column {name!r} holds dates. Use year(), month() or weekday() in `formula=`.")
            column = self._parse_column(name)
            if reason := column_types.explain_constant(column):
                self.excluded_columns[name] = reason
            elif self._detects_groups and len(column.levels or ()) > MAX_CATEGORY_LEVELS:
                specs.append(TermSpec.create_group(name))
            else:
                specs.append(TermSpec.create_main_effect(name))
        return specs

    @property
    def has_default_specs(self) -> bool:
        """Whether the columns were chosen for the user, as by a formula's `.`."""
        return self._default_specs is not None

    @property
    def _detects_groups(self) -> bool:
        return self._options.groups is None and not self._options.raw

    def _get_default_specs(self, grouping_names: set[str]) -> list[TermSpec]:
        if self._default_specs is None:
            skipped = {*self._outcome_names, *self._resolve_option("exclude"), *self._resolve_option("groups")}
            names = [name for name in self._table.names if name not in skipped and name not in grouping_names]
            self._default_specs = self._select_default_specs(names)
        return self._default_specs

    def _select_default_specs(self, names: list[str]) -> list[TermSpec]:
        """Return one term for every column that can be an input."""
        validate_design_size(0, len(names))
        columns = {}
        for name in names:
            if self._is_date(name):
                self.excluded_columns[name] = "dates"
            elif reason := column_types.explain_constant(self._parse_column(name)):
                self.excluded_columns[name] = reason
            else:
                columns[name] = self._parse_column(name)
        groups = self._detect_groups(columns) if self._detects_groups else []
        specs = []
        for name, column in columns.items():
            reason = None if name in self._categories else column_types.explain_identifier(column, self._counts)
            if name in groups:
                specs.append(TermSpec.create_group(name))
            elif reason:
                self.excluded_columns[name] = reason
            elif name not in self._categories and self._is_coded_category(column):
                if reason := column_types.explain_identifier(self._parse_as_category(name), self._counts):
                    self.excluded_columns[name] = reason
                else:
                    specs.append(TermSpec.create_main_effect(name))
            else:
                specs.append(TermSpec.create_main_effect(name))
        return specs

    def _is_coded_category(self, column: TypedColumn) -> bool:
        if column.levels is not None or not column.is_discrete or not column_names.is_cluster_name(column.name):
            return False
        if column_names.is_postal_name(column.name):
            return True
        values = column.present_values
        if column_names.is_identifier_name(column.name):
            return len(np.unique(values)) >= MIN_CODED_LEVEL_COUNT
        # Counts such as a family's size start at zero; codes do not.
        is_few = MIN_CODED_LEVEL_COUNT <= len(np.unique(values)) < clusters.MIN_LEVEL_COUNT
        return is_few and values.min() > 0 and not self._options.raw

    def _detect_groups(self, columns: dict[str, TypedColumn]) -> list[str]:
        candidates = clusters.find_cluster_candidates(columns, self._counts)
        return [
            name
            for name, candidate in candidates.items()
            if name not in self._categories and clusters.is_evident_group(candidate, columns)
        ]

    def _assign_types(self, specs: list[TermSpec]) -> None:
        """Parse each column as its uses require: as a date, a category or a number."""
        dates: set[str] = set()
        numbers: set[str] = set()
        categories: set[str] = set()
        groupings: set[str] = set()
        plain: set[str] = set()
        for spec in specs:
            if spec.is_grouping:
                groupings.update(operand.expression.label for operand in spec.by)
            for operand in spec.operands + (() if spec.is_grouping else spec.by):
                expression = operand.expression
                if expression.is_variable and spec.kind is not TermKind.OFFSET:
                    (categories if operand.is_categorical else plain).add(expression.label)
                    continue
                numbers.update(expression.variable_names)
                for node in expression.iter_nodes():
                    if node.operation in DATE_FUNCTIONS:
                        dates.update(node.variable_names)
        for name in dates:
            self._columns[name] = column_types.parse_date_column(self._table.get_column(name))
        for name in (numbers | plain) - dates:
            if name not in self._columns and self._is_date(name):
                raise InputError(f"Column {name!r} holds dates. Use year(), month() or weekday() in `formula=`.")
            if self._parse_column(name).levels is not None and name in numbers:
                self._columns[name] = column_types.parse_numeric_column(
                    self._table.get_column(name), self._detect_codes, self._counts
                )
        for name in (groupings | categories) - numbers - plain:
            self._parse_as_category(name)
        self.group_only_names = groupings - numbers - plain - categories

    def get_column(self, name: str) -> TypedColumn:
        return self._columns[name]

    def normalize_spec(self, spec: TermSpec) -> TermSpec:
        """Mark every operand that is a category as such, so that `g` and `C(g)` are one term."""

        def normalize_operand(operand: Operand) -> Operand:
            name = operand.expression.label
            if not operand.expression.is_variable or self._columns[name].levels is None:
                return operand
            return Operand(operand.expression, self._table.get_column(name).plain_numbers is not None)

        by = spec.by if spec.is_grouping else tuple(map(normalize_operand, spec.by))
        return replace(spec, operands=tuple(map(normalize_operand, spec.operands)), by=by)

    def find_unmodelled_clusters(self, specs: list[TermSpec]) -> dict[str, clusters.ClusterCandidate]:
        """Return the columns by which rows may cluster, other than the model's categories and groups."""
        used_names = {name for spec in specs for name in spec.variable_names}
        grouping_names = {
            spec.variable_names[0]
            for spec in specs
            if spec.kind is TermKind.GROUP and not spec.operands and len(spec.by) == 1
        }
        columns = {}
        for name in self._table.names[: clusters.MAX_EXAMINED_COLUMN_COUNT]:
            if name in self._outcome_names or name in grouping_names or self._table.names.count(name) > 1:
                continue
            column = self._columns.get(name)
            if column is None:
                numbers = self._table.get_column(name).plain_numbers
                column = TypedColumn(name, numbers.values) if numbers else None
                column = column or column_types.parse_categorical_column(self._table.get_column(name), False)
            if name not in used_names or column.levels is None:
                columns[name] = column
        candidates = clusters.find_cluster_candidates(columns, self._counts)
        automatic_names = set()
        if self._detects_groups:
            automatic_names = {spec.variable_names[0] for spec in set(self._default_specs or ()).intersection(specs)}
        if self._detects_groups and self._options.formula is None and self._options.inputs is None:
            automatic_names.update(self.excluded_columns)
        if self._has_trials and ROW_NAME not in used_names:
            labels = self._get_row_labels()
            candidates[ROW_NAME] = clusters.ClusterCandidate(ROW_NAME, np.arange(len(labels)), labels, 1.0)
            if self._options.formula is None and self._options.groups != [] and not self._options.raw:
                automatic_names.add(ROW_NAME)
        return {
            name: item._replace(is_automatic=name in automatic_names and len(item.levels) <= MAX_GROUP_LEVELS)
            for name, item in candidates.items()
        }
