"""All numba options, and the on-disk cache of compiled entry points."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import event
from numba.core.caching import FunctionCache

from bayes_neuron.common.messages import logger

# numba's type stubs omit its private options.
njit: Any = numba.njit
overload_method: Any = extending.overload_method
jit_intrinsic: Any = extending.intrinsic
register_jitable: Any = extending.register_jitable

# `_nrt=False` removes reference counting, so compiled code cannot allocate. It is private: numba has an upper bound.
_BASE_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
# Wrappers for Python and C take longer to compile than most functions, so only entry points have them.
_INTERNAL_OPTIONS: dict[str, Any] = _BASE_OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
INLINE_OPTIONS: Any = _INTERNAL_OPTIONS | {"forceinline": True}
# Sums may be reordered, but no flag assumes finite values: NaN and infinity must reach the accept test.
_VECTOR_FLAGS = {"contract", "reassoc", "nsz"}
_COMPILED_PACKAGES = ("common", "langevin", "logistic")

# These are compiled when numba calls them, and run as plain Python otherwise.
jit_portable = register_jitable(**INLINE_OPTIONS)
jit_portable_sum = register_jitable(**INLINE_OPTIONS, fastmath={"reassoc"})
# These can be called from compiled code only.
jit_vectorized = njit(**INLINE_OPTIONS, fastmath=_VECTOR_FLAGS)
jit_vectorized_call = njit(**_INTERNAL_OPTIONS, fastmath=_VECTOR_FLAGS)  # a large loop, not inlined
jit_ordered = njit(**INLINE_OPTIONS, fastmath={"contract"})  # the result depends on the order of operations


def _compute_source_hash() -> str:
    root = Path(__file__).parents[1]
    paths = sorted(path for package in _COMPILED_PACKAGES for path in (root / package).glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


_SOURCE_HASH = _compute_source_hash()


class _SourceHashCache(FunctionCache):
    """numba's own key ignores changes to callees in other files, and a failed cache write would abort the fit."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), _SOURCE_HASH)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, data)


def _enable_cache(dispatcher: Any) -> Any:
    with suppress(RuntimeError):  # numba found no writable cache directory
        dispatcher._cache = _SourceHashCache(dispatcher.py_func)
    return dispatcher


def jit_entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL."""
    return _enable_cache(njit(**_BASE_OPTIONS, no_cfunc_wrapper=True, nogil=True)(function))


def jit_callback(function: Callable[..., Any]) -> Any:
    """Compile a function that is called through its address."""
    return _enable_cache(njit(**_BASE_OPTIONS, no_cpython_wrapper=True, fastmath=_VECTOR_FLAGS)(function))


def jit_allocating_callback(function: Callable[..., Any]) -> Any:
    """Like `jit_callback`, with the reference counting that a function needs if it receives new arrays."""
    return _enable_cache(njit(no_cpython_wrapper=True)(function))


def register_methods(tuple_class: type, *method_names: str) -> None:
    """Let compiled code call methods of a NamedTuple, as Python does."""

    def register_method(name: str) -> None:
        method = getattr(tuple_class, name)

        @wraps(method)
        def select_implementation(self: Any, *arguments: Any) -> Any:
            return method if self.instance_class is tuple_class else None

        overload_method(types.NamedTuple, name, jit_options=INLINE_OPTIONS)(select_implementation)

    for name in method_names:
        register_method(name)


def log_compilation(dispatcher: Any, text: str) -> None:
    """Log `text` whenever `dispatcher` is compiled instead of loaded from the cache."""

    class CompilationListener(event.Listener):
        def on_start(self, compile_event: event.Event) -> None:
            if compile_event.data["dispatcher"] is dispatcher:
                logger.warning(text)

        def on_end(self, compile_event: event.Event) -> None:
            pass

    event.register("numba:compile", CompilationListener())
