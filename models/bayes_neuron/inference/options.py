"""The sampler's options, validated once for every interface."""

import secrets
from dataclasses import dataclass

from bayes_neuron.common.arrays import count_usable_cores
from bayes_neuron.common.errors import InputError, validate_choice, validate_integer

SAMPLERS = ("langevin", "langevin-pymc", "nuts", "nutpie")
DEFAULT_DRAW_COUNT = 1000


def resolve_seed(seed: int | None) -> int:
    """Return the given seed, or a random one that can be recorded."""
    if seed is None:
        return secrets.randbits(31)
    validate_integer("seed", seed, 0)
    if seed >= 2**63:
        raise InputError(f"`seed=` must be below 2**63, not {seed}.")
    return int(seed)


@dataclass(frozen=True)
class SamplerOptions:
    seed: int
    sampler: str = "langevin"
    draws: int | None = None  # None samples until the verdict passes
    chains: int = 4
    cores: int | None = None
    tune: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        validate_choice("sampler", self.sampler, SAMPLERS)
        validate_integer("chains", self.chains, 1)
        for name, minimum in (("draws", 1), ("cores", 1), ("tune", 0)):
            if getattr(self, name) is not None:
                validate_integer(name, getattr(self, name), minimum)

    @property
    def worker_count(self) -> int:
        return min(self.cores or count_usable_cores(), self.chains)
