"""A target behind a function pointer, so that the loop is compiled once and each target's code once.

A native target is a NamedTuple of arrays and a function

    evaluate(target_pointer, position_pointer, gradient_pointer, error_bound_pointer, mode) -> energy
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba._dispatcher import compute_fingerprint
from numba.extending import overload

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import INLINE_OPTIONS, jit_entry_point, jit_intrinsic, register_methods

FORCE = 0
ENERGY = 1
EXACT_ENERGY = 2
MAX_TARGET_BYTES = 8192
VECTOR_POINTER = types.CPointer(types.float64)

EVALUATE_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 4, ctypes.c_int64)
_ADDRESSES: dict[tuple[Any, bytes], int] = {}


@jit_intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of arguments. It returns a float64."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = types.ExternalFunctionPointer(types.float64(*arguments), get_pointer=id)
        pointer = builder.inttoptr(values[0], context.get_function_pointer_type(function_type))
        return builder.call(pointer, [builder.extract_value(values[1], index) for index in range(len(arguments))])

    return types.float64(address, arguments), generate_code


@jit_intrinsic
def view_as_vector(typing_context: Any, pointer: Any, length: Any) -> Any:
    """Like numba.carray, which needs reference counting."""
    vector_type = types.float64[::1]

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.make_array(vector_type)(context, builder)
        item_size = context.get_constant(types.intp, 8)
        context.populate_array(
            vector, data=values[0], shape=[values[1]], strides=[item_size], itemsize=item_size, meminfo=None
        )
        return vector._getvalue()

    return vector_type(pointer, types.intp), generate_code


@jit_intrinsic
def _store_value(typing_context: Any, address: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= MAX_TARGET_BYTES
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.void(address, value), generate_code


@jit_entry_point
def _store_target(storage: Array, target: Any) -> None:
    _store_value(storage.ctypes.data, target)


def _call_evaluate(address: int, arguments: tuple[int, ...]) -> float:
    return EVALUATE_PROTOTYPE(address)(*arguments)


@overload(_call_evaluate, jit_options=INLINE_OPTIONS)
def _compile_call_evaluate(address, arguments):  # type: ignore[no-untyped-def]  # numba compares the signatures
    return lambda address, arguments: call_address(address, arguments)


def _get_address(evaluate: Any, target: Any) -> int:
    key = (evaluate, compute_fingerprint(target))  # `typeof` takes longer than a short run of the loop
    if key not in _ADDRESSES:
        signature = (types.CPointer(typeof(target)), VECTOR_POINTER, VECTOR_POINTER, VECTOR_POINTER, types.int64)
        evaluate.compile(signature)
        _ADDRESSES[key] = types.CompileResultWAP(evaluate.overloads[signature]).__wrapper_address__()
    return _ADDRESSES[key]


class NativeTarget(NamedTuple):
    """It holds addresses only: the caller keeps the tuple from which it was created alive."""

    address: int
    storage: Array
    error_bound: Array

    @classmethod
    def create(cls, evaluate: Any, target: Any) -> "NativeTarget":
        storage = allocate_aligned((MAX_TARGET_BYTES,), np.uint8)
        _store_target(storage, target)
        return cls(_get_address(evaluate, target), storage, allocate_aligned((1,)))

    def replace_data(self, evaluate: Any, target: Any) -> "NativeTarget":
        """Like `create`, but reuse this target if the new data have the same types."""
        if _get_address(evaluate, target) != self.address:
            return self.create(evaluate, target)
        _store_target(self.storage, target)
        return self

    def evaluate(self, position: Array, gradient: Array, mode: int) -> float:
        pointers = (self.storage.ctypes.data, position.ctypes.data, gradient.ctypes.data, self.error_bound.ctypes.data)
        return _call_evaluate(self.address, (*pointers, mode))

    def compute_energy(self, position: Array, gradient: Array) -> tuple[float, float]:
        energy = self.evaluate(position, gradient, ENERGY)
        return energy, self.error_bound[0]

    def compute_force(self, position: Array, gradient: Array) -> None:
        self.evaluate(position, gradient, FORCE)

    def compute_exact_energy(self, position: Array) -> float:
        return self.evaluate(position, position, EXACT_ENERGY)  # this mode writes no gradient


register_methods(NativeTarget, "evaluate", "compute_energy", "compute_force", "compute_exact_energy")
