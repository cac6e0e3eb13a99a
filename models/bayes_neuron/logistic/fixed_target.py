"""A posterior with a fixed prior, in whitened coordinates, as a target for the compiled loop."""

from typing import Any, NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import jit_callback, jit_vectorized, log_compilation
from bayes_neuron.langevin.native_target import EXACT_ENERGY, FORCE, NativeTarget, view_as_vector
from bayes_neuron.langevin.preconditioners import AffinePreconditioner
from bayes_neuron.logistic.energy import (
    MAX_BLOCK_WIDTH,
    EnergyFunction,
    change_coordinates,
)
from bayes_neuron.logistic.force_reduction import reduce_force
from bayes_neuron.logistic.kernel import (
    RowBlocks,
    add_single_precision_gradient,
    compute_loss,
    compute_single_precision_loss,
)
from bayes_neuron.logistic.quadratic_force import NO_QUADRATIC_FORCE, QuadraticForce, add_quadratic_gradient
from bayes_neuron.logistic.single_precision import (
    NO_ROUNDING_BOUND,
    RoundingBound,
    build_force_rows,
    build_rounding_bound,
    convert_to_single_precision,
    evaluate_rounding_bound,
)
from bayes_neuron.logistic.taylor_surrogate import NO_SURROGATE, TaylorSurrogate, evaluate_surrogate


class KernelWorkspace(NamedTuple):
    """One thread's temporary arrays."""

    weights: Array
    gradient: Array
    activations: Array
    single_weights: Array
    single_activations: Array

    @classmethod
    def allocate(cls, weight_count: int) -> "KernelWorkspace":
        return cls(
            allocate_aligned((weight_count,)),
            allocate_aligned((weight_count,)),
            allocate_aligned((MAX_BLOCK_WIDTH,)),
            allocate_aligned((weight_count,), np.float32),
            allocate_aligned((MAX_BLOCK_WIDTH,), np.float32),
        )


class FixedPriorTarget(NamedTuple):
    rows: RowBlocks  # over z; all rows, or those that the surrogate does not replace
    single_rows: RowBlocks  # the same in float32; no blocks where that precision would not suffice
    rounding_bound: RoundingBound  # of the loss over `single_rows`
    force_rows: RowBlocks  # those of `single_rows` that the quadratic does not replace
    quadratic: QuadraticForce
    precisions: Array  # of the prior, over shift + z
    shift: Array
    surrogate: TaylorSurrogate
    original: EnergyFunction  # every row, over the weights
    preconditioner: AffinePreconditioner
    workspace: KernelWorkspace

    @classmethod
    def create(
        cls,
        function: EnergyFunction,
        preconditioner: AffinePreconditioner,
        expansion: tuple[EnergyFunction, TaylorSurrogate] | None = None,
    ) -> "FixedPriorTarget":
        exact_function, surrogate = expansion or (function, NO_SURROGATE)
        center, matrix, inverse = preconditioner
        rows = change_coordinates(exact_function.rows, center, matrix)
        single_rows = build_force_rows(rows)
        allows_single_energy = expansion is None and len(single_rows.design) > 0
        return cls(
            rows=rows,
            single_rows=single_rows,
            rounding_bound=build_rounding_bound(rows) if allows_single_energy else NO_ROUNDING_BOUND,
            force_rows=single_rows,
            quadratic=NO_QUADRATIC_FORCE,
            precisions=function.precisions @ matrix**2,
            shift=inverse @ center,
            surrogate=surrogate,
            original=function,
            preconditioner=preconditioner,
            workspace=KernelWorkspace.allocate(len(center)),
        )

    def reduce_force(self, draws: Array, step_count: int) -> "FixedPriorTarget":
        """Return a target whose force reads fewer rows, where that pays for typical `draws` of z."""
        if self.uses_surrogate or not len(self.single_rows.design):
            return self
        reduction = reduce_force(
            EnergyFunction(self.rows, self.precisions), draws, step_count, self.has_approximate_energy
        )
        if reduction is None:
            return self
        return self._replace(force_rows=convert_to_single_precision(reduction[0]), quadratic=reduction[1])

    @property
    def uses_surrogate(self) -> bool:
        return len(self.surrogate.linear) > 0

    @property
    def has_approximate_energy(self) -> bool:
        return self.uses_surrogate or len(self.rounding_bound.slopes) > 0

    def estimate_costs(self) -> tuple[int, int]:
        """Return the approximate multiplications per step, and the further ones per draw."""
        force_rows = self.force_rows if len(self.single_rows.design) else self.rows
        step_cost = force_rows.design.size + self.quadratic.curvature.size + self.surrogate.cubic.size
        return step_cost, self.rows.design.size + self.original.rows.design.size // 10

    def copy_for_thread(self) -> "FixedPriorTarget":
        return self._replace(workspace=KernelWorkspace.allocate(len(self.shift)))

    def create_native_target(self) -> NativeTarget:
        return NativeTarget.create(_evaluate_target, self)


@jit_vectorized
def _compute_exact_energy(target: FixedPriorTarget, position: Array) -> float:
    weights = target.workspace.weights
    energy = 0.0
    for i in range(len(position)):
        weights[i] = target.preconditioner.center[i]
        for j in range(len(position)):
            weights[i] += target.preconditioner.matrix[i, j] * position[j]
        energy += 0.5 * target.original.precisions[i] * weights[i] ** 2
    return energy + compute_loss(target.original.rows, weights, weights[:0], target.workspace.activations)


@jit_vectorized
def _evaluate_prior(target: FixedPriorTarget, position: Array, gradient: Array) -> float:
    """Return the prior's energy, and write its gradient and the position in float32."""
    energy = 0.0
    for j in range(len(position)):
        target.workspace.single_weights[j] = position[j]
        gradient[j] = target.precisions[j] * (target.shift[j] + position[j])
        energy += 0.5 * gradient[j] * (target.shift[j] + position[j])
    return energy


@jit_vectorized
def _add_force(target: FixedPriorTarget, position: Array, gradient: Array) -> None:
    workspace = target.workspace
    add_single_precision_gradient(target.force_rows, workspace.single_weights, gradient, workspace.single_activations)
    if len(target.quadratic.information):
        add_quadratic_gradient(target.quadratic, position, gradient)


@jit_callback
def _evaluate_target(pointer: Any, position_pointer: Any, gradient_pointer: Any, error_bound: Any, mode: int) -> float:
    # Each branch reads `pointer[0]` anew. One read at the start would copy every branch's fields at every call.
    position = view_as_vector(position_pointer, len(pointer[0].shift))
    gradient = view_as_vector(gradient_pointer, len(position))
    if mode == EXACT_ENERGY:
        return _compute_exact_energy(pointer[0], position)

    energy = _evaluate_prior(pointer[0], position, gradient)
    has_single_energy = len(pointer[0].rounding_bound.slopes) > 0
    needs_force = has_single_energy or len(pointer[0].quadratic.information) > 0
    needs_force |= mode == FORCE and len(pointer[0].single_rows.design) > 0
    if needs_force:
        _add_force(pointer[0], position, gradient)
    if has_single_energy and mode != FORCE:
        target = pointer[0]
        workspace = target.workspace
        energy += compute_single_precision_loss(
            target.single_rows, workspace.single_weights, workspace.single_activations
        )
        error_bound[0] = evaluate_rounding_bound(target.rounding_bound, position)
    elif mode != FORCE or not needs_force:
        loss_gradient = gradient[:0] if needs_force else gradient
        energy += compute_loss(pointer[0].rows, position, loss_gradient, pointer[0].workspace.activations)
    if len(pointer[0].surrogate.linear):
        surrogate_energy, error_bound[0] = evaluate_surrogate(pointer[0].surrogate, position, gradient)
        energy += surrogate_energy
    return energy


log_compilation(_evaluate_target, "Compiling the sampler: about ten seconds, on the first run only.")
