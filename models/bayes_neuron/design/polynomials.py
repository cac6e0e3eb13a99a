"""The coefficients of scale() and poly(), which are fitted to the training rows as in R."""

from dataclasses import replace

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.design.expressions import POLY, SCALE, Expression, Inputs
from bayes_neuron.design.term_specs import Operand, TermSpec
from bayes_neuron.design.variables import compute_mean_and_sd


def _fit_expression(expression: Expression, inputs: Inputs, counts: Array | None) -> Expression:
    if expression.is_variable:
        return expression
    operands = tuple(
        _fit_expression(operand, inputs, counts) if isinstance(operand, Expression) else operand
        for operand in expression.operands
    )
    expression = replace(expression, operands=operands)
    if expression.operation not in (SCALE, POLY):
        return expression
    values = operands[0].evaluate(inputs)
    is_defined = np.isfinite(values)
    values = values[is_defined]
    counts = np.ones(len(values)) if counts is None else counts[is_defined]
    degree = 1 if expression.operation == SCALE else expression.operands[2]
    if len(np.unique(values)) <= degree:
        raise InputError(
            f"{expression.format_formula()} needs more than {degree} distinct values of {operands[0].label}. "
            "Decrease the degree, or remove the term from `formula=`."
        )
    mean, sd = compute_mean_and_sd(values, counts)
    powers = np.vander((values - mean) / sd, degree + 1, increasing=True)
    triangle = np.linalg.qr(powers * np.sqrt(counts)[:, None], mode="r")
    # The last column of the inverse gives the polynomial of unit norm that is orthogonal to all lower ones.
    coefficients = np.linalg.inv(triangle)[:, -1] * np.sign(triangle[-1, -1]) / sd ** np.arange(degree + 1)
    if expression.operation == SCALE:
        coefficients *= np.sqrt(counts.sum() - 1)
    return replace(expression, polynomial=(mean, *coefficients[::-1].tolist()))


def fit_polynomials(spec: TermSpec, inputs: Inputs, counts: Array | None) -> TermSpec:
    def fit_operand(operand: Operand) -> Operand:
        return operand._replace(expression=_fit_expression(operand.expression, inputs, counts))

    return replace(spec, operands=tuple(map(fit_operand, spec.operands)), by=tuple(map(fit_operand, spec.by)))
