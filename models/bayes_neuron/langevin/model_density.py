"""The log density of some variables of a PyMC model, as a native target.

PyTensor's numba function is called by address. With any other back end, the loop calls back into Python.
"""

import ctypes
import math
from typing import Any

import numpy as np
from numba import typeof, types

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import jit_allocating_callback, jit_intrinsic
from bayes_neuron.langevin.native_target import EVALUATE_PROTOTYPE, NativeTarget, view_as_vector

# Each array takes about 100 bytes of a native target's storage.
MAX_NATIVE_ARGUMENT_COUNT = 50
CALL_MICROSECONDS = 0.6
ROW_MICROSECONDS = 0.025
CALLBACK_MICROSECONDS = 50.0
_OUTPUT_TYPES = (types.Array(types.float64, 0, "A"), types.Array(types.float64, 1, "A"))


@jit_intrinsic
def _call_jit_function(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a compiled function in numba's own calling convention. If it raises, the caller returns NaN."""
    return_type = types.Tuple(_OUTPUT_TYPES)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = context.call_conv.get_function_type(return_type, list(arguments))
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        status, result = context.call_conv.call_function(builder, function, return_type, list(arguments), unpacked)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_value(builder, context.get_constant(types.float64, math.nan))
        return result

    return return_type(address, arguments), generate_code


@jit_allocating_callback
def _evaluate_jit_function(
    pointer: Any, position_pointer: Any, gradient_pointer: Any, error_bound: Any, mode: int
) -> float:
    address, arguments = pointer[0]
    position = arguments[0]
    for j in range(len(position)):
        position[j] = position_pointer[j]
    log_density, gradient = _call_jit_function(address, arguments)
    output = view_as_vector(gradient_pointer, len(position))
    for j in range(len(position)):
        output[j] = -gradient[j]
    return -log_density.item()


class ModelDensity:
    def __init__(
        self, model: Any, variables: list[Any], point: dict[str, Array], compile_kwargs: dict[str, Any]
    ) -> None:
        self._value_and_gradient = model.logp_dlogp_function(
            variables, ravel_inputs=True, initial_point=point, **compile_kwargs
        )
        self._function = self._value_and_gradient._pytensor_function
        self.is_conditional = len(variables) < len(model.value_vars)
        self.dtype = np.dtype(self._value_and_gradient.dtype)
        self.layout: list[tuple[str, slice, tuple[int, ...]]] = []
        self.dimension = 0
        for variable in variables:
            shape = point[variable.name].shape
            self.layout.append((variable.name, slice(self.dimension, self.dimension + math.prod(shape)), shape))
            self.dimension += math.prod(shape)
        self._reset_native_state()
        # The first call compiles. Made here, it is not repeated in each chain's process.
        self._valid_position = self.flatten_point(point)
        self.evaluate(self._valid_position)
        self.get_native_target()
        self.gradient_microseconds = self._estimate_gradient_microseconds()

    def _reset_native_state(self) -> None:
        self._native_target: NativeTarget | None = None
        self._references: Any = None  # what the native target's addresses point to
        self._shared_values: list[Any] = []
        self._addresses: dict[tuple[Any, ...], int] = {}
        self._storage = self._function.input_storage[1:]
        self._error: BaseException | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Addresses are valid in one process only."""
        native_names = ("_native_target", "_references", "_shared_values", "_addresses", "_storage", "_error")
        return {name: value for name, value in vars(self).items() if name not in native_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_native_state()

    def flatten_point(self, point: dict[str, Array]) -> Array:
        return np.concatenate([point[name] for name, _, _ in self.layout], axis=None, dtype=float)

    def split_positions(self, positions: Array) -> list[dict[str, Array]]:
        """Return each row of `positions` as values by variable."""
        values = positions.astype(self.dtype)
        arrays = [(name, values[:, columns].reshape(len(values), *shape)) for name, columns, shape in self.layout]
        return [{name: array[row, ...] for name, array in arrays} for row in range(len(values))]

    def condition_on(self, point: dict[str, Array]) -> None:
        self._value_and_gradient.set_extra_values(point)

    def evaluate(self, position: Array) -> tuple[float, Array]:
        """Return the energy and its gradient."""
        log_density, gradient = self._function(position.astype(self.dtype))
        return -float(log_density), -np.asarray(gradient, float)

    def _estimate_gradient_microseconds(self) -> float:
        """Estimate a gradient's time from the longest array axis. A measured time would make seeded draws differ."""
        if not isinstance(self._references, tuple):
            return CALLBACK_MICROSECONDS
        constants = [
            variable.data
            for node in self._function.maker.fgraph.apply_nodes
            for variable in node.inputs
            if hasattr(variable, "data")
        ]
        lengths = [length for array in constants + self._shared_values for length in np.shape(array)]
        return CALL_MICROSECONDS + ROW_MICROSECONDS * max(self.dimension, 0, *lengths)

    def has_same_data(self) -> bool:
        """Return whether no shared variable has been set since the native target was created."""
        for container, value in zip(self._storage, self._shared_values, strict=False):
            if container.storage[0] is not value:
                return False
        return True

    def get_native_target(self) -> NativeTarget:
        if self._native_target is None or not self.has_same_data():
            self._shared_values = [container.storage[0] for container in self._storage]
            arguments = (np.zeros(self.dimension), *self._shared_values)
            if address := self._find_jit_address(arguments):
                self._references = (address, arguments)
                create_target = self._native_target.replace_data if self._native_target else NativeTarget.create
                self._native_target = create_target(_evaluate_jit_function, self._references)
            elif self._native_target is None or isinstance(self._references, tuple):
                self._references = EVALUATE_PROTOTYPE(self._evaluate_in_python)
                callback_address = ctypes.cast(self._references, ctypes.c_void_p).value or 0
                self._native_target = NativeTarget(callback_address, np.zeros(1, np.uint8), allocate_aligned((1,)))
        return self._native_target

    def _find_jit_address(self, arguments: tuple[Any, ...]) -> int:
        """Return the address of PyTensor's numba function for these arguments, or zero if it cannot be called."""
        dispatcher: Any = getattr(self._function.vm, "jit_fn", None)
        are_arrays = all(type(argument) is np.ndarray for argument in arguments)
        if not hasattr(dispatcher, "overloads") or not are_arrays or len(arguments) > MAX_NATIVE_ARGUMENT_COUNT:
            return 0
        key = tuple((argument.dtype, argument.ndim, argument.flags.num) for argument in arguments)
        if key not in self._addresses and self.dtype == np.float64:
            dispatcher(self._valid_position, *arguments[1:])  # compiles for these types
            # The function takes *args, which numba passes exactly as it would separate arguments.
            for result in dispatcher.overloads.values():
                outputs = tuple(getattr(output, "copy", dict)(layout="A") for output in result.signature.return_type)
                if list(result.signature.args[0]) == list(map(typeof, arguments)) and outputs == _OUTPUT_TYPES:
                    self._addresses[key] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        return self._addresses.get(key, 0)

    def _evaluate_in_python(self, _: int, position_address: int, gradient_address: int, *__: int) -> float:
        if self._error is not None:
            return math.nan
        try:
            vector_type = ctypes.c_double * self.dimension
            energy, gradient = self.evaluate(np.frombuffer(vector_type.from_address(position_address)))
            np.frombuffer(vector_type.from_address(gradient_address))[:] = gradient
            return energy
        except BaseException as error:  # it cannot cross the compiled loop, so `raise_callback_error` raises it
            self._error = error
            return math.nan

    def raise_callback_error(self) -> None:
        error = self._error
        self._error = None
        if error is not None:
            raise error
