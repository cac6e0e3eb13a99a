"""A term owns a block of columns and a Gaussian prior whose precision is fixed or learned."""

import itertools
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.factors import Factor


def multiply_rowwise(left: Array, right: Array) -> Array:
    """Return every column of `left` times every column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


@dataclass(frozen=True)
class Term:
    kind: ClassVar[str]
    has_learned_sd: ClassVar[bool]
    classes: ClassVar[dict[str, type["Term"]]] = {}

    name: str
    factors: tuple[Factor, ...]

    def __init_subclass__(cls) -> None:
        Term.classes[cls.kind] = cls

    @cached_property
    def variable_names(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.expression.variable_names))

    @cached_property
    def column_names(self) -> list[str]:
        return [" × ".join(names) for names in itertools.product(*(factor.column_names for factor in self.factors))]

    def build_columns(self, inputs: Inputs) -> Array:
        return reduce(multiply_rowwise, (factor.build_columns(inputs) for factor in self.factors))

    def to_record(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.name, "factors": [factor.to_record() for factor in self.factors]}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(record["name"], tuple(map(Factor.from_record, record["factors"])))
