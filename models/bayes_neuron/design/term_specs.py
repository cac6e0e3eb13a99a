"""Terms as the user states them, before they are fitted to data."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from bayes_neuron.design.expressions import CALENDAR_LEVELS, Expression, quote_name


class TermKind(StrEnum):
    LINEAR = "linear"
    SMOOTH = "smooth"
    GROUP = "group"
    OFFSET = "offset"
    MEANS = "means"  # the inputs' means within the levels of a group term


class Operand(NamedTuple):
    expression: Expression
    is_categorical: bool = False  # stated by C(), or implied by month() and weekday()

    @classmethod
    def from_name(cls, name: str) -> "Operand":
        return cls(Expression.from_name(name))

    def format_formula(self) -> str:
        if self.is_categorical and self.expression.operation not in CALENDAR_LEVELS:
            return f"C({self.expression.format_arithmetic()})"
        return self.expression.format_formula()


@dataclass(frozen=True)
class TermSpec:
    """Two specifications are equal if they differ only in the order of their operands."""

    kind: TermKind
    operands: tuple[Operand, ...] = field(compare=False)
    by: tuple[Operand, ...] = field(default=(), compare=False)  # the grouping columns, or the `by` of a smooth
    basis_size: int | None = field(default=None, compare=False)
    _key: tuple[frozenset[Operand], ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_key", (frozenset(self.operands), frozenset(self.by)))

    @classmethod
    def create_main_effect(cls, name: str) -> "TermSpec":
        return cls(TermKind.LINEAR, (Operand.from_name(name),))

    @classmethod
    def create_group(cls, name: str) -> "TermSpec":
        return cls(TermKind.GROUP, (), (Operand.from_name(name),))

    @classmethod
    def create_means(cls, name: str) -> "TermSpec":
        return cls(TermKind.MEANS, (), (Operand.from_name(name),))

    @classmethod
    def create_curve(cls, name: str) -> "TermSpec":
        return cls(TermKind.SMOOTH, (Operand.from_name(name),))

    @property
    def is_grouping(self) -> bool:
        """Whether `by` names grouping columns."""
        return self.kind in (TermKind.GROUP, TermKind.MEANS)

    @property
    def variable_names(self) -> list[str]:
        return [name for operand in self.operands + self.by for name in operand.expression.variable_names]

    def format_formula(self) -> str:
        operands = [operand.format_formula() for operand in self.operands]
        by = ":".join(operand.format_formula() for operand in self.by)
        if self.kind is TermKind.GROUP:
            return f"(0 + {operands[0]} | {by})" if operands else f"(1 | {by})"
        if self.kind is TermKind.MEANS:
            return f"means({by})"
        if self.kind is TermKind.SMOOTH:
            keywords = [f"by={by}"] * bool(by) + [f"k={self.basis_size}"] * bool(self.basis_size)
            return f"s({', '.join(operands + keywords)})"
        if self.kind is TermKind.OFFSET:
            return f"offset({self.operands[0].expression.format_arithmetic()})"
        return ":".join(operands) or "1"


INTERCEPT = TermSpec(TermKind.LINEAR, ())


def format_formula(target: str, specs: list[TermSpec]) -> str:
    """Return a formula for `specs`, without the slopes that its splines imply."""
    implied = {
        TermSpec(TermKind.LINEAR, spec.operands)
        for spec in specs
        if spec.kind is TermKind.SMOOTH and len(spec.operands) == 1
    }
    terms = [
        spec.format_formula()
        for spec in specs
        if spec not in implied and not any(operand.expression.is_lower_poly_column for operand in spec.operands)
    ]
    return f"{quote_name(target)} ~ {' + '.join(terms) or '1'}"
