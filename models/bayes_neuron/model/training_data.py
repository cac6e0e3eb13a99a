"""The training rows of a fit. They stay in memory and are never saved."""

from dataclasses import dataclass, replace

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.design import Moderation
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.term_specs import TermSpec
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.model.level_means import LevelMeans
from bayes_neuron.model.spec import ModelSpec


@dataclass(frozen=True)
class TrainingData:
    training_set: TrainingSet
    specs: list[TermSpec]  # of the fitted model, including any selected curves and pairs
    moderation: Moderation
    level_means: tuple[LevelMeans, ...] = ()
    prior_directions: Array | None = None  # as `WeightMap.widen_prior` takes them
    # With `flexible=True`, the model before terms were selected by looking at the outcome.
    base_spec: ModelSpec | None = None
    cores: int | None = None

    @property
    def observations(self) -> Observations:
        return self.training_set.observations

    def build_model_data(self, spec: ModelSpec, rows: Array | slice = slice(None)) -> ModelData:
        return spec.build_model_data(self.observations.select_rows(rows), self.moderation)

    def replace_observations(self, observations: Observations) -> "TrainingData":
        return replace(self, training_set=replace(self.training_set, observations=observations, cluster_candidates={}))
