"""Addresses of cached kernels, so that one compiled caller can serve many of them."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

from rtclock.primitives.jit import kernel


@cache
def _compiled(function: Callable[[int], int]) -> Any:
    dispatcher: Any = kernel(function)
    dispatcher.targetoptions["no_cfunc_wrapper"] = False
    dispatcher.compile((types.int64,))
    return types.CompileResultWAP(dispatcher.overloads[types.int64,])


def entry_point(function: Callable[[int], int]) -> int:
    """Compile `int64 (int64)` for `call_address`. If it raises, its caller gets 0."""
    return _compiled(function).address
