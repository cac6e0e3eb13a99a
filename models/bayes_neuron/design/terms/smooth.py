"""Penalised curves s(x) and s(x, by=g), and surfaces s(x, z)."""

from dataclasses import dataclass, replace
from typing import Self

from bayes_neuron.common.errors import InputError
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.variables import is_two_valued

CURVE_BASIS_SIZE = 12
SURFACE_BASIS_SIZE = 3
# Coefficient sds fall as frequency**−decay: 1 is a random walk, and 2 is a cubic smoothing spline.
CURVE_DECAY = 1.5
SURFACE_DECAY = 1.0
MAX_COLUMN_COUNT = 2000


@dataclass(frozen=True)
class SmoothTerm(Term):
    """A curve is a slope, which is a linear term, plus this term's penalised departure from it."""

    kind = TermKind.SMOOTH
    has_learned_sd = True

    @classmethod
    def list_implied_specs(cls, spec: TermSpec) -> list[TermSpec]:
        specs = [TermSpec(TermKind.LINEAR, (operand,)) for operand in spec.operands + spec.by]
        if spec.by:
            specs += [TermSpec(TermKind.LINEAR, spec.operands + spec.by), replace(spec, by=())]
        return specs

    @classmethod
    def fit_term(cls, spec: TermSpec, fitter: FactorFitter) -> Self:
        name = spec.format_formula().replace("`", "")
        if len(spec.operands) == 2:
            size = spec.basis_size or SURFACE_BASIS_SIZE
            factors = [fitter.fit_basis(operand, size, SURFACE_DECAY, False) for operand in spec.operands]
        else:
            (operand,) = spec.operands
            if fitter.is_categorical(operand) or is_two_valued(fitter.get_present_values(operand.expression)[0]):
                raise InputError(
                    f"{name} needs a number with at least three values. Use {operand.expression.label} alone."
                )
            if spec.by and not (
                fitter.is_categorical(spec.by[0]) or is_two_valued(fitter.get_present_values(spec.by[0].expression)[0])
            ):
                raise InputError(f"In {name}, by must be a category. Wrap it in C(), or use s(x, z) for two numbers.")
            factors = [fitter.fit_basis(operand, spec.basis_size or CURVE_BASIS_SIZE, CURVE_DECAY, True)]
            factors += [fitter.fit_basis(by, 1, 0.0, False) for by in spec.by]
        term = cls(name, tuple(factors))
        if len(term.column_names) > MAX_COLUMN_COUNT:
            raise InputError(f"{name} has more than {MAX_COLUMN_COUNT:,} columns. Decrease k, or merge levels.")
        return term
