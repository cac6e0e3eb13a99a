"""A term owns a block of columns and a Gaussian prior whose precision is fixed or learned."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.factors import Factor
from bayes_neuron.design.term_specs import TermSpec


def multiply_rowwise(left: Array, right: Array) -> Array:
    """Return every column of `left` times every column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


@dataclass(frozen=True)
class Term(ABC):
    kind: ClassVar[str]
    has_learned_sd: ClassVar[bool]
    classes: ClassVar[dict[str, type["Term"]]] = {}

    name: str
    factors: tuple[Factor, ...]

    def __init_subclass__(cls) -> None:
        Term.classes[cls.kind] = cls

    @classmethod
    def list_implied_specs(cls, spec: TermSpec, fitter: FactorFitter) -> list[TermSpec]:
        """Return the lower-order terms that a model with `spec` must also have."""
        return []

    @classmethod
    @abstractmethod
    def fit_terms(cls, spec: TermSpec, fitter: FactorFitter) -> list[Self]: ...

    @cached_property
    def variable_names(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.expression.variable_names))

    @cached_property
    def column_names(self) -> list[str]:
        return [" × ".join(names) for names in itertools.product(*(factor.column_names for factor in self.factors))]

    def build_columns(self, inputs: Inputs) -> Array:
        columns = self.factors[0].build_columns(inputs)
        for factor in self.factors[1:]:
            columns = multiply_rowwise(columns, factor.build_columns(inputs))
        return columns

    def to_record(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.name, "factors": [factor.to_record() for factor in self.factors]}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(record["name"], tuple(map(Factor.from_record, record["factors"])))
