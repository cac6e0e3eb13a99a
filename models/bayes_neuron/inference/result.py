"""What a sampler returns."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bayes_neuron.common.arrays import Array


@dataclass(frozen=True)
class SamplingResult:
    """Every array starts with the axes (chain, draw)."""

    weights: Array  # of the design columns
    levels: tuple[Array, ...]  # of each group term
    sds: Array
    statistics: dict[str, Array]
    seconds: float = 0.0

    def concatenate(self, later: "SamplingResult") -> "SamplingResult":
        return replace(
            self,
            weights=np.concatenate([self.weights, later.weights], axis=1),
            levels=tuple(np.concatenate(pair, axis=1) for pair in zip(self.levels, later.levels, strict=True)),
            sds=np.concatenate([self.sds, later.sds], axis=1),
            statistics={
                name: np.concatenate([values, later.statistics[name]], axis=1)
                for name, values in self.statistics.items()
            },
            seconds=self.seconds + later.seconds,
        )

    def stack_weights(self) -> Array:
        """Return whole weight vectors as (draws of all chains, weights)."""
        weights = np.concatenate([self.weights, *self.levels], axis=2)
        return weights.reshape(-1, weights.shape[2])


class Sampler(Protocol):
    """Holds the chains' state between calls."""

    def sample(self, draw_count: int) -> SamplingResult:
        """Warm up on the first call. Later calls continue the chains."""
