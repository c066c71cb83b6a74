"""The errors that a user can mend. Each message names the cause and the remedy."""

import math
import re
import sys
from contextlib import redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from numbers import Integral, Real

# Control codes but for newline and tab, marks that reorder text, and bytes of undecodable names.
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Text that a terminal shows and does not obey, even if it quotes a file or a device."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class RtclockError(Exception):
    """The base of every error that a user can mend. The command line prints no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(RtclockError, ValueError):
    """A bad argument, setting or file. It is also a ValueError."""


class DeviceError(RtclockError, OSError):
    """A port or device that cannot be used. It is also an OSError."""


class MissingExtraError(RtclockError, ImportError):
    """An optional library is not installed."""


def require_extra(module: str, extra: str) -> None:
    """One that is there may not load: the system's matplotlib is built for an older NumPy."""
    remedy = f'run pip install ".[{extra}]" in the rtclock source folder.'
    if find_spec(module) is None:
        raise MissingExtraError(f"This needs {module}: {remedy}")
    try:
        if module not in sys.modules:
            with redirect_stderr(StringIO()):  # NumPy prints a traceback of its own.
                import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"This needs a newer {module}: {remedy}") from error


def check_number(
    name: str, value: float, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """Return `value` if it is finite and within [low, high], or (low, high] with `above`."""
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if value < low or (above and value == low):
        raise InputError(f"{name} must be {'above' if above else 'at least'} {low:g}, not {value}.")
    if value > high:
        raise InputError(f"{name} must be at most {high:g}, not {value}.")
    return float(value)


def check_integer(name: str, value: int, low: int = 0, high: int = 2**62) -> int:
    if not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not low <= value <= high:
        bound = f"at least {low:,}" if value < low else f"at most {high:,}"
        raise InputError(f"{name} must be {bound}, not {value}.")
    return int(value)
