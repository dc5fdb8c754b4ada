"""Compiles the kernels as they are imported, or loads them from the user's cache."""

import contextlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from filelock import FileLock

from sentiment_search.engines.cache import get_kernel_cache_directory

type Function = Callable[..., Any]

# Kernels allocate nothing, so they need no reference counting, which is slow in inner loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def _compile_once(decorator: Callable[[Function], Any], function: Function) -> Any:
    """Apply a caching numba `decorator` under a file lock. Recompile a corrupt cache entry."""
    config: Any = numba.config
    directory = get_kernel_cache_directory(Path(__file__).parent)
    user_directory, config.CACHE_DIR = config.CACHE_DIR, str(directory)
    try:
        with FileLock(directory / f"{function.__name__}.lock"):
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                return decorator(function)
            for corrupt_file in directory.rglob(f"*.{function.__name__}-*"):
                corrupt_file.unlink()
            return decorator(function)
    finally:
        config.CACHE_DIR = user_directory


def kernel(signature: str) -> Callable[[Function], Any]:
    """Return a decorator that compiles a function with `signature`, for calls from Python."""
    decorator = numba.njit(signature, cache=True, no_cfunc_wrapper=True, **_OPTIONS)
    return lambda function: _compile_once(decorator, function)


def linked(signature: Any) -> Callable[[Function], Any]:
    """Return a decorator that compiles a function once; kernels call it as an external symbol."""

    def export_symbol(function: Function) -> Any:
        decorator = numba.cfunc(signature, cache=True, forceinline=True, **_OPTIONS)
        compiled = _compile_once(decorator, function)
        symbol = f"sentiment_search.{function.__name__}"
        llvmlite.binding.add_symbol(symbol, compiled.address)
        return numba.types.ExternalFunction(symbol, signature)

    return export_symbol


def inlined(function: Function) -> Any:
    """Mark `function` for inlining into the kernels that call it."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **options)(function)
