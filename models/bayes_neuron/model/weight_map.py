"""The affine map from sampled weights, which have independent zero-mean priors, to reported weights."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.errors import InputError
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.factors import Factor, FactorKey, NumericFactor
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.model.level_means import LevelMeans
from bayes_neuron.model.posterior import FIXED, Posterior
from bayes_neuron.model.priors import BIAS_PRECISION
from bayes_neuron.model.spec import ModelSpec

MAX_DENSE_SIZE = 400
NO_TERM = np.iinfo(np.int32).max


@dataclass(frozen=True)
class WeightMap:
    """reported = shift + matrix @ sampled."""

    matrix: sparse.csr_array
    shift: Array
    precisions: Array
    sd_indices: Array
    term_indices: Array  # the dense term of each sampled weight; −1 for the bias, NO_TERM for a widening
    level_means: tuple[LevelMeans, ...] = ()  # their weights follow the sampled ones

    @cached_property
    def _operator(self) -> Array | sparse.csr_array:
        return self.matrix.toarray() if self.matrix.shape[1] <= MAX_DENSE_SIZE else self.matrix

    def widen_prior(self, directions: Array) -> "WeightMap":
        """Add a standard normal weight along each column of `directions`, which covers the first sampled weights."""
        count = directions.shape[1]
        added = sparse.csr_array(self.matrix[:, : len(directions)] @ directions)
        return replace(
            self,
            matrix=sparse.hstack([self.matrix, added], format="csr"),
            precisions=np.append(self.precisions, np.ones(count)),
            sd_indices=np.append(self.sd_indices, np.full(count, FIXED)),
            term_indices=np.append(self.term_indices, np.full(count, NO_TERM)),
        )

    def create_posterior(self, data: ModelData) -> Posterior:
        """Return the posterior over the sampled weights, for data in reported columns."""
        design = np.ascontiguousarray(data.design @ self._operator)
        offset = data.offset
        if self.shift.any():
            offset = data.design @ self.shift + (0 if offset is None else offset)
        if not np.isfinite(design.sum()):
            raise InputError('A term of `formula=` is undefined at imputed values. Set `missing="drop"`.')
        posterior = Posterior(data._replace(design=design, offset=offset), self.precisions, self.sd_indices)
        for level_means in self.level_means:
            posterior = level_means.append_columns(posterior)
        return posterior

    def convert_weights(self, sampled: Array, in_place: bool = False) -> Array:
        """Return the reported weights for sampled weights (..., columns)."""
        flat = sampled.reshape(-1, sampled.shape[-1])[:, : len(self.precisions)]
        reuses_memory = in_place and self.matrix.shape[0] == sampled.shape[-1]
        reported = flat if reuses_memory else np.empty((len(flat), len(self.shift)))
        for draws in iter_chunk_slices(len(flat), flat.shape[1], 1_000_000):
            reported[draws] = flat[draws] @ self._operator.T + self.shift
        return reported.reshape(*sampled.shape[:-1], -1)

    def compute_prior_variances(self, sds: Array) -> Array:
        """Return the prior variance of each reported weight, given the learned sds."""
        return self.matrix.power(2) @ (np.append(sds, 1.0)[self.sd_indices] ** 2 / self.precisions)


def _expand_term(
    term: LinearTerm, rows_by_key: dict[frozenset[FactorKey], tuple[LinearTerm, int]]
) -> list[tuple[Array, Array]]:
    """Write a term's standardized columns in reported columns. Return pairs of row indices and coefficients."""
    bias_row = np.zeros(1, int)
    origins = {factor.key: factor.origin for factor in term.factors if isinstance(factor, NumericFactor)}
    blocks = []
    for parts in itertools.product(*(factor.list_standardized_parts() for factor in term.factors)):
        coefficients = reduce(np.kron, (matrix for _, matrix in parts))
        keys = [key for key, _ in parts if key is not None]
        if not keys:
            blocks.append((bias_row, coefficients))
            continue
        margin, start = rows_by_key[frozenset(keys)]
        blocks.append((start + _match_column_order(margin.factors, keys), coefficients))
        # A main effect is never centred, though the interaction's factor may be.
        if len(keys) == 1 and origins.get(keys[0]):
            blocks.append((bias_row, -origins[keys[0]] * coefficients))
    if term.center:
        blocks.append((bias_row, np.array([[-term.center]])))
    return blocks


def _match_column_order(margin_factors: tuple[Factor, ...], keys: list[FactorKey]) -> Array:
    sizes = [len(factor.column_names) for factor in margin_factors]
    if len(sizes) == 1:
        return np.arange(sizes[0])
    margin_keys = [factor.key for factor in margin_factors]
    return np.arange(np.prod(sizes)).reshape(sizes).transpose(list(map(margin_keys.index, keys))).ravel()


def _build_standardization(spec: ModelSpec) -> tuple[sparse.csr_array, Array]:
    """Return the matrix, and the index of the dense term that owns each sampled weight (−1 for the bias)."""
    rows_by_key = {term.key: (term, spec.column_starts[index]) for index, term in enumerate(spec.linear_terms)}
    rows = [np.zeros(1, int)]
    columns = [np.zeros(1, int)]
    values = [np.ones(1)]
    term_indices = [-1]
    for index, term in enumerate(spec.dense_terms):
        if isinstance(term, LinearTerm):
            blocks = _expand_term(term, rows_by_key)
        else:
            blocks = [(spec.column_starts[index] + np.arange(len(term.column_names)), np.eye(len(term.column_names)))]
        for row_indices, coefficients in blocks:
            block_rows, block_columns = np.nonzero(coefficients)
            rows.append(row_indices[block_rows])
            columns.append(len(term_indices) + block_columns)
            values.append(coefficients[block_rows, block_columns])
        term_indices += [index] * blocks[0][1].shape[1]
    shape = (spec.column_starts[-1], len(term_indices))
    matrix = sparse.coo_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))), shape)
    return matrix.tocsr(), np.array(term_indices)


def build_weight_map(spec: ModelSpec) -> WeightMap:
    matrix, term_indices = _build_standardization(spec)
    is_linear = term_indices < len(spec.linear_terms)
    precisions = np.where(is_linear, spec.alpha, 1.0)
    if spec.scaling is not Scaling.RAW:
        precisions[0] = BIAS_PRECISION
    smooth_indices = term_indices - len(spec.linear_terms)
    is_smooth = ~is_linear & (smooth_indices < len(spec.smooth_terms))
    sd_indices = np.where(is_smooth, smooth_indices + spec.learns_alpha, FIXED)
    prior_rows = matrix[[spec.weight_names.index(name) for name in spec.priors]] if spec.priors else matrix[:0]
    if spec.learns_alpha:
        is_learned = is_linear & ~np.isin(term_indices, [-1, *term_indices[prior_rows.indices]])
        if not is_learned.any():
            raise InputError('`alpha="learn"` needs a linear term without a prior of its own. Remove it or `priors=`.')
        precisions[is_learned] = 1.0
        sd_indices[is_learned] = 0
    if not spec.priors:
        return WeightMap(matrix, np.zeros(matrix.shape[0]), precisions, sd_indices, term_indices)

    # The named weights Au get their own priors, and everything else keeps its default prior given them. With
    # D the default covariance and C = ADAᵀ, that is u = DAᵀC⁻¹m + (I + DAᵀC⁻¹(S^½ L⁻¹ − I)A)v for LLᵀ = C, v ~ N(0, D).
    weighted_rows = prior_rows.toarray() / precisions
    covariance = prior_rows @ weighted_rows.T
    gain = np.linalg.solve(covariance, weighted_rows).T
    sds = np.array([prior.sd for prior in spec.priors.values()])
    rescaling = sds[:, None] * np.linalg.inv(np.linalg.cholesky(covariance)) - np.eye(len(sds))
    shift = matrix @ (gain @ [prior.mean for prior in spec.priors.values()])
    matrix = matrix + matrix @ sparse.csr_array(gain @ rescaling) @ prior_rows
    return WeightMap(matrix, shift, precisions, sd_indices, term_indices)
