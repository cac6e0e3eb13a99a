"""Any native target, seen through a preconditioner."""

from typing import Any, NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import jit_callback, jit_vectorized_call
from bayes_neuron.langevin.native_target import NativeTarget, view_as_vector
from bayes_neuron.langevin.preconditioners import AffinePreconditioner, Preconditioner


class PreconditionedTarget(NamedTuple):
    """x = center + scale * (z + (inputs @ z) @ outputs), which covers the dense and the low-rank map."""

    inner: NativeTarget
    center: Array
    scale: Array
    inputs: Array  # (rank, dimension); empty if `outputs` is a whole matrix that replaces the identity
    outputs: Array
    position: Array
    gradient: Array
    coefficients: Array

    @classmethod
    def create(cls, inner: NativeTarget, preconditioner: Preconditioner) -> "PreconditionedTarget":
        dimension = len(preconditioner.center)
        if isinstance(preconditioner, AffinePreconditioner):
            arrays = [np.ones(dimension), np.zeros((0, dimension)), preconditioner.matrix.T]
        else:
            axes = preconditioner.axes.T
            arrays = [preconditioner.scale, axes * (preconditioner.axis_scales[:, None] - 1), axes]
        workspace = [allocate_aligned((dimension,)) for _ in range(3)]
        return cls(inner, *map(np.ascontiguousarray, [preconditioner.center, *arrays]), *workspace)

    def create_native_target(self) -> NativeTarget:
        return NativeTarget.create(_evaluate_target, self)


@jit_vectorized_call
def _multiply(matrix: Array, vector: Array, out: Array) -> None:
    for i in range(len(matrix)):
        total = 0.0
        for j in range(matrix.shape[1]):
            total += matrix[i, j] * vector[j]
        out[i] = total


@jit_vectorized_call
def _add_transposed_product(matrix: Array, vector: Array, out: Array) -> None:
    for i in range(len(matrix)):
        factor = vector[i]
        for j in range(matrix.shape[1]):
            out[j] += matrix[i, j] * factor


@jit_callback
def _evaluate_target(pointer: Any, position_pointer: Any, gradient_pointer: Any, error_bound: Any, mode: int) -> float:
    target = pointer[0]
    dimension = len(target.center)
    whitened = view_as_vector(position_pointer, dimension)
    whitened_gradient = view_as_vector(gradient_pointer, dimension)
    is_dense = len(target.inputs) < len(target.outputs)
    for j in range(dimension):
        target.position[j] = 0.0 if is_dense else whitened[j]
    _multiply(target.inputs, whitened, target.coefficients)
    _add_transposed_product(target.outputs, whitened if is_dense else target.coefficients, target.position)
    for j in range(dimension):
        target.position[j] = target.center[j] + target.scale[j] * target.position[j]
    energy = target.inner.evaluate(target.position, target.gradient, mode)
    for j in range(dimension):
        target.gradient[j] *= target.scale[j]
        whitened_gradient[j] = target.gradient[j]
    _multiply(target.outputs, target.gradient, whitened_gradient if is_dense else target.coefficients)
    _add_transposed_product(target.inputs, target.coefficients, whitened_gradient)
    return energy
