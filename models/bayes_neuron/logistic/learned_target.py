"""A posterior with learned sds, in the coordinates of its transport, as a target for the compiled loop."""

from typing import Any, NamedTuple

from bayes_neuron.common.compilation import jit_callback, log_compilation
from bayes_neuron.langevin.native_target import FORCE, NativeTarget, view_as_vector
from bayes_neuron.logistic.fixed_target import KernelWorkspace
from bayes_neuron.logistic.kernel import RowBlocks, add_single_precision_gradient, compute_loss
from bayes_neuron.logistic.quadratic_force import QuadraticForce, add_quadratic_gradient
from bayes_neuron.logistic.transport import (
    Transport,
    TransportWorkspace,
    compute_prior_energy,
    map_to_weights,
    pull_back_gradient,
)

# A gather and a scatter take about as long as this many vectorised multiplications.
LEVEL_ACCESS_COST = 20


class LearnedPriorTarget(NamedTuple):
    rows: RowBlocks
    force_rows: RowBlocks
    quadratic: QuadraticForce
    transport: Transport
    workspace: KernelWorkspace
    transport_workspace: TransportWorkspace
    is_energy_quadratic: int  # during warm-up; 0 or 1, since numba cannot load a tuple with a bool through a pointer

    @classmethod
    def create(
        cls, rows: RowBlocks, force_rows: RowBlocks, quadratic: QuadraticForce, transport: Transport
    ) -> "LearnedPriorTarget":
        workspace = KernelWorkspace.allocate(len(transport.curvatures))
        return cls(rows, force_rows, quadratic, transport, workspace, TransportWorkspace.allocate(transport), 1)

    def estimate_costs(self) -> tuple[int, int]:
        """Return the approximate multiplications per step, and the further ones per draw."""
        row_cost = self.rows.design.size + LEVEL_ACCESS_COST * self.rows.level_indices.size
        transport_cost = 4 * self.transport.outer_matrix.values.size + 2 * self.transport.dense_coupling.size
        transport_cost += 100 * len(self.transport.curvatures)
        return transport_cost + (self.quadratic.curvature.size or row_cost), row_cost

    def copy_for_thread(self) -> "LearnedPriorTarget":
        return self._replace(
            workspace=KernelWorkspace.allocate(len(self.transport.curvatures)),
            transport_workspace=TransportWorkspace.allocate(self.transport),
        )

    def create_native_target(self) -> NativeTarget:
        return NativeTarget.create(_evaluate_target, self)


@jit_callback
def _evaluate_target(pointer: Any, position_pointer: Any, gradient_pointer: Any, error_bound: Any, mode: int) -> float:
    """The error bound stays zero, so the mode is FORCE or ENERGY."""
    target = pointer[0]
    needs_energy = mode != FORCE
    dimension = len(target.transport.outer_center) + target.transport.term_starts[-1]
    position = view_as_vector(position_pointer, dimension)
    gradient = view_as_vector(gradient_pointer, dimension)
    weights, loss_gradient, activations, single_weights, single_activations = target.workspace
    map_to_weights(target.transport, target.transport_workspace, position, weights)
    for j in range(len(weights)):
        loss_gradient[j] = 0.0
    energy = 0.0
    if len(target.quadratic.information):
        add_quadratic_gradient(target.quadratic, weights, loss_gradient)
        if needs_energy and target.is_energy_quadratic:
            for j in range(len(weights)):
                energy += 0.5 * weights[j] * (loss_gradient[j] - target.quadratic.information[j])
        elif needs_energy:
            energy = compute_loss(target.rows, weights, loss_gradient[:0], activations)
    elif needs_energy or len(target.force_rows.design) == 0:
        energy = compute_loss(target.rows, weights, loss_gradient, activations)
    else:
        for j in range(len(weights)):
            single_weights[j] = weights[j]
        add_single_precision_gradient(target.force_rows, single_weights, loss_gradient, single_activations)
    if needs_energy:
        energy += compute_prior_energy(target.transport, target.transport_workspace, weights)
    pull_back_gradient(target.transport, target.transport_workspace, position, weights, loss_gradient, gradient)
    return energy


log_compilation(_evaluate_target, "Compiling the sampler for learned sds: about ten seconds, on the first run only.")
