"""Inputs' means within the levels of a group term, which remove confounding by those levels (Mundlak).

They are sampled as further design columns, and then folded into the levels. So a mean stays fixed when an effect
changes its input, and no saved model holds one.
"""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.model.posterior import FIXED, Posterior


class LevelMeans(NamedTuple):
    group_index: int
    means: Array  # (levels, columns): centred, and scaled so that their weights have a standard normal prior
    input_names: list[str]

    def append_columns(self, posterior: Posterior) -> Posterior:
        group = posterior.data.groups[self.group_index]
        design = np.hstack([posterior.data.design, self.means[group.levels] * group.multipliers[:, None]])
        column_count = self.means.shape[1]
        return Posterior(
            posterior.data._replace(design=design),
            np.append(posterior.precisions, np.ones(column_count)),
            np.append(posterior.column_sd_indices, np.full(column_count, FIXED)),
        )

    def compute_variances(self, weights: Array) -> Array:
        """Return the variance over the levels of the means' contribution, for weights (..., columns)."""
        return np.vecdot(weights @ (self.means.T @ self.means), weights) / len(self.means)
