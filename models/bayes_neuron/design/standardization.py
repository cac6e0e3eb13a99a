"""The columns on which the prior is placed, where a number's own centre and scale do not serve.

Standardizing must not change what the columns span, so a number in an interaction is centred only if the model has
the terms that absorb its centre. Functions of one number, such as its powers, are made orthogonal: independent priors
on nearly collinear columns would shrink the curve that they describe.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Expression
from bayes_neuron.design.factor_fitting import FactorFitter, Scaling
from bayes_neuron.design.factors import Factor, FactorKey, NumericFactor, Standardization
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.design.variables import NumericVariable, is_discrete

# A projection ignores this share of the distinct values at each end, where a long tail would dominate it.
TRIMMED_SHARE = 0.05
# A residual below this share of the column's magnitude is rounding.
MIN_RELATIVE_RESIDUAL = 1e-13
POWERS = (2, 3, 4)
PROBE_ROW_COUNT = 200
MIN_PROBE_VALUE_COUNT = 4
# Stored powers are recognised if they agree to the digits of single precision.
POWER_TOLERANCE = 1e-6
MAX_POWER_CANDIDATES = 200


def _find_power_columns(fitter: FactorFitter) -> dict[str, str]:
    """Return, for each variable that is a multiple of a power of another, the name of that other."""
    variables = [item for item in fitter.variables.values() if isinstance(item, NumericVariable) and not item.is_binary]
    names = [variable.name for variable in variables[:MAX_POWER_CANDIDATES]]
    rows = slice(None, None, 1 + len(fitter.inputs.values) // PROBE_ROW_COUNT)
    if len(names) < 2:
        return {}
    values = np.column_stack([fitter.inputs.get_values(name)[rows] for name in names])
    has_values = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) >= MIN_PROBE_VALUE_COUNT - 1
    is_present = 1.0 * ~np.isnan(values)
    values = np.nan_to_num(values)
    values /= np.maximum(np.abs(values).max(axis=0), 1e-300)
    bases: dict[str, str] = {}
    for power in reversed(POWERS):
        raised = values**power
        # One less the squared cosine of two columns, on the rows that have both, is their squared relative error.
        norms = (raised**2).T @ is_present * (is_present.T @ values**2)
        is_power = (raised.T @ values) ** 2 > (1 - POWER_TOLERANCE**2) * norms
        np.fill_diagonal(is_power, False)
        for base, derived in np.argwhere(is_power & has_values & has_values[:, None]):
            bases.setdefault(names[derived], names[base])
    return bases


def _orthogonalize_factors(name: str, factors: list[NumericFactor], fitter: FactorFitter) -> list[NumericFactor]:
    """Standardize each factor's residual on the earlier ones. The tails of the variable `name` are ignored."""
    columns = np.column_stack([factor.expression.evaluate(fitter.inputs) for factor in factors])
    is_present = ~np.isnan(columns).any(axis=1)
    columns = columns[is_present]
    counts = None if fitter.counts is None else fitter.counts[is_present]
    values = fitter.inputs.get_values(name)[is_present]
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3:
        return factors
    trimmed_count = int(TRIMMED_SHARE * len(distinct))
    is_central = (values >= distinct[trimmed_count]) & (values <= distinct[-1 - trimmed_count])
    roots = np.sqrt(is_central * (1.0 if counts is None else counts))
    # Each basis column is also kept as a combination of a constant and the factors.
    basis: list[Array] = [np.ones(len(columns))]
    combinations: list[Array] = [np.eye(len(factors) + 1)[0]]
    result = []
    for index, (factor, column) in enumerate(zip(factors, columns.T, strict=True)):
        slopes = np.linalg.lstsq(np.column_stack(basis) * roots[:, None], column * roots)[0]
        residuals = column - np.column_stack(basis) @ slopes
        if np.ptp(residuals) > MIN_RELATIVE_RESIDUAL * np.abs(column).max() * len(distinct) ** 0.5:
            center, scale = fitter.fit_scale(residuals, counts)
            projection = slopes @ combinations
            projection[0] += center
            basis.append((residuals - center) / scale)
            combinations.append((np.eye(len(factors) + 1)[index + 1] - projection) / scale)
            earlier = tuple(zip((item.expression for item in factors[:index]), projection[1:].tolist(), strict=False))
            if earlier:
                factor = replace(factor, standardization=Standardization(float(projection[0]), scale, earlier))
        result.append(factor)
    return result


def _find_orthogonal_factors(terms: list[LinearTerm], fitter: FactorFitter) -> dict[FactorKey, NumericFactor]:
    bases = _find_power_columns(fitter)
    families: dict[str, list[NumericFactor]] = defaultdict(list)
    for term in terms:
        factor = term.factors[0]
        if len(term.factors) == 1 and isinstance(factor, NumericFactor) and len(term.variable_names) == 1:
            families[bases.get(term.variable_names[0], term.variable_names[0])].append(factor)
    result: dict[FactorKey, NumericFactor] = {}
    for name, family in families.items():
        if len(family) > 1:
            family.sort(key=lambda item: item.expression != Expression.from_name(name))
            result |= {factor.key: factor for factor in _orthogonalize_factors(name, family, fitter)}
    # A function of several numbers, such as I(year * treated), is made orthogonal to each of them.
    slopes = {factor.expression: factor for family in families.values() for factor in family}
    for term in terms:
        factor = term.factors[0]
        if len(term.factors) == 1 and isinstance(factor, NumericFactor) and len(term.variable_names) > 1:
            margins = [slopes[item] for item in map(Expression.from_name, term.variable_names) if item in slopes]
            name = max(term.variable_names, key=lambda name: not is_discrete(fitter.variables[name]))
            result[factor.key] = _orthogonalize_factors(name, [*margins, factor], fitter)[-1]
    return result


def _is_spanned(factors: Sequence[Factor], term_keys: set[frozenset[FactorKey]]) -> bool:
    """Return whether the product of the standardized factors is a combination of the model's terms."""
    for parts in itertools.product(*(factor.list_standardized_parts() for factor in factors)):
        keys = [key for key, _ in parts if key is not None]
        if len(set(keys)) < len(keys) or (keys and frozenset(keys) not in term_keys):
            return False
    return True


def _standardize_product(term: LinearTerm, fitter: FactorFitter) -> LinearTerm:
    """Standardize a product of numbers as one number."""
    expressions = [factor.expression for factor in term.factors]
    product = reduce(lambda left, right: Expression("*", (left, right)), expressions)
    center, scale = fitter.fit_scale(*fitter.get_present_values(product))
    standardization = Standardization(0.0, scale ** (1 / len(expressions)))
    factors = tuple(replace(factor, standardization=standardization) for factor in term.factors)  # type: ignore[call-arg]
    return replace(term, factors=factors, center=center / scale)


def _standardize_interaction(
    term: LinearTerm,
    orthogonal_factors: dict[FactorKey, NumericFactor],
    term_keys: set[frozenset[FactorKey]],
    fitter: FactorFitter,
) -> LinearTerm:
    factors = list(term.factors)
    numbers = {index: factor for index, factor in enumerate(factors) if isinstance(factor, NumericFactor)}
    for index, factor in numbers.items():
        factors[index] = replace(factor, standardization=Standardization(0.0, math.hypot(factor.center, factor.scale)))
    has_centered_factor = len(numbers) < len(factors)
    for index, factor in sorted(numbers.items(), key=lambda item: item[1].expression.label):
        for candidate in (orthogonal_factors.get(factor.key, factor), factor):
            if _is_spanned([*factors[:index], candidate, *factors[index + 1 :]], term_keys):
                factors[index] = candidate
                has_centered_factor = True
                break
    return replace(term, factors=tuple(factors)) if has_centered_factor else _standardize_product(term, fitter)


def standardize_terms(terms: list[LinearTerm], fitter: FactorFitter) -> list[LinearTerm]:
    # A stated α applies to each column as it is written.
    orthogonal_factors = _find_orthogonal_factors(terms, fitter) if fitter.scaling is Scaling.ROBUST else {}
    term_keys = {term.key for term in terms}
    result = []
    for term in terms:
        if len(term.factors) > 1:
            term = _standardize_interaction(term, orthogonal_factors, term_keys, fitter)
        elif term.factors[0].key in orthogonal_factors:
            term = replace(term, factors=(orthogonal_factors[term.factors[0].key],))
        result.append(term)
    return result
