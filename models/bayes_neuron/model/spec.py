"""The model without its rows: variables, terms, response and priors."""

from dataclasses import dataclass, field
from functools import cached_property

from bayes_neuron.common.formatting import deduplicate_names
from bayes_neuron.design.design import Design
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.terms.base import Term
from bayes_neuron.model.priors import NormalPrior

LEARNED_ALPHA_NAME = "weights"


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Design):
    formula: str
    scaling: Scaling
    alpha: float  # of every linear weight whose precision is not learned
    learns_alpha: bool = False
    priors: dict[str, NormalPrior] = field(default_factory=dict)  # by weight name

    @cached_property
    def learned_terms(self) -> list[Term]:
        return [term for term in self.terms if term.has_learned_sd]

    @cached_property
    def sd_names(self) -> list[str]:
        """The names of the learned sds: that of the linear weights if α is learned, then one per learned term."""
        return [LEARNED_ALPHA_NAME] * self.learns_alpha + [term.name for term in self.learned_terms]

    @cached_property
    def summary_names(self) -> list[str]:
        return deduplicate_names([*self.weight_names, *(f"sd({name})" for name in self.sd_names)])
