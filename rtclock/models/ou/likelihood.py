"""The likelihood of an interval's length, from samples of Ornstein-Uhlenbeck channels."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import ndarray
from numpy.typing import ArrayLike

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.ou.filters import BATCH, FILTER_ROWS, PRODUCTS
from rtclock.models.ou.likelihood_kernel import (
    FULL,
    MAX_NORM,
    OU,
    WRONG_SIZE,
    Floats,
    ou_extend,
    ou_log_likelihood,
    ou_reset,
    ou_update,
)
from rtclock.models.ou.nodes import choose_nodes
from rtclock.primitives.block import Block, layout
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import bytes_at, record_at

MAX_CHANNELS = 2**20
MAX_TAUS = 2**20
MAX_SAMPLES = 10**9
MAX_NOISE = 1e9
MIN_DECAY, MAX_DECAY = 1e-15, 1e15  # Of decay_per_s * tau.

_FLOAT64 = np.dtype(np.float64)
# The start of NumPy's PyArrayObject, which is part of its stable binary interface.
_ARRAY = layout(
    head=np.dtype((np.uint8, object.__basicsize__)),
    data=np.int64,
    ndim=np.int32,
    shape=np.int64,
    strides=np.int64,
    base=np.int64,
    dtype=np.int64,
    flags=np.int32,
)
_SHAPE = layout(size=np.int64)
_CONTIGUOUS = 1
_OBJECT = types.Object(ndarray)


def real_array(name: str, values: object) -> Floats:
    """`values` as contiguous float64, copied only if they are not that already."""
    try:
        return np.asarray(values).astype(_FLOAT64, "C", "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None


@intrinsic
def _address(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], context.get_value_type(types.int64))

    return types.int64(value), generate


@kernel
def _update_from_objects(block: Any, y: Any, float64: Any) -> int:
    """`ou_update` on two ndarrays. To check and unpack them in Python would take longer than it."""
    state, row = record_at(_address(block), _ARRAY), record_at(_address(y), _ARRAY)
    if row.ndim != 1 or row.dtype != _address(float64) or not row.flags & _CONTIGUOUS:
        return WRONG_SIZE
    values = bytes_at(row.data, 8 * record_at(row.shape, _SHAPE).size).view(np.float64)
    return ou_update(bytes_at(state.data, record_at(state.shape, _SHAPE).size), values)


def _bind_update(*objects: Any) -> int:
    """On first use, link to the kernel past Numba's dispatch."""
    global _update
    _update = _update_from_objects.compile((_OBJECT,) * 3)  # type: ignore[attr-defined]
    return _update(*objects)


_update = _bind_update


class OULikelihood:
    """log p(samples | tau) for each interval tau of a grid, one sample at a time, in fixed memory.

    The channels are independent and have zero mean. Their covariance at a lag of t seconds is
    exp(-decay_per_s * |t|), plus noise**2 at lag zero. The first sample is at the start of the
    interval, the latest at its end, and the rest are evenly spaced between them.

    `taus_s` may come in any order. There may be 2**20 taus and as many channels, and `max_samples`
    may be 10**9. `noise` is at most 1e9, `decay_per_s` times each tau is from 1e-15 to 1e15, and a
    sample is finite with a norm of at most 1e50. Anything else raises InputError and changes
    nothing. The result is within 1e-7 of max(|value|, samples x channels).

    Memory is 8 bytes per channel and filter. There are 4 filters with no noise, about 24 for two
    decades of taus, and up to about 56 for more decades, noise or `max_samples`. Every sixth update
    does most of the work. The first call loads or compiles the kernel. One object is for one thread
    at a time; `copy.deepcopy` and pickle give an independent one.
    """

    def __init__(
        self,
        channels: int,
        decay_per_s: float,
        noise: float,
        taus_s: ArrayLike,
        max_samples: int = 1024,
    ) -> None:
        self.channels = check_integer("channels", channels, 1, MAX_CHANNELS)
        self.decay_per_s = check_number("decay_per_s", decay_per_s, 0, above=True)
        self.noise = check_number("noise", noise, 0, MAX_NOISE)
        self.max_samples = check_integer("max_samples", max_samples, 2, MAX_SAMPLES)
        self.taus_s = _check_taus(taus_s, self.decay_per_s)
        decays = self.decay_per_s * self.taus_s
        nodes, weights, edges = choose_nodes(
            decays.min(), decays.max(), self.noise**2, self.max_samples
        )
        groups, lanes = nodes.shape
        self.block = Block(
            OU,
            max_samples=self.max_samples,
            noise_variance=self.noise**2,
            decays=decays,
            nodes=nodes.ravel(),
            weights=weights,
            edges=edges,
            quadratics=nodes.size,
            filters=(groups, FILTER_ROWS, lanes),
            smoothed=(groups, self.channels, lanes),
            previous=self.channels,
            change=(BATCH, self.channels + -self.channels % lanes),
            products=PRODUCTS,
        )

    @property
    def samples(self) -> int:
        """How many samples the interval has so far."""
        return self.block["samples"]

    def update(self, y: ArrayLike) -> None:
        """Add the next sample: one value for each channel. Contiguous float64 is fastest."""
        if type(y) is ndarray and not _update(self.block.bytes, y, _FLOAT64):
            return
        y = real_array("A sample", y)
        if status := _update(self.block.bytes, y, y.dtype):  # An equal dtype may be another object.
            raise self._refusal(status, y)

    def extend(self, samples: ArrayLike) -> None:
        """Add a sample from each row of (samples, channels): all of them, or on an error none."""
        rows = np.require(real_array("samples", samples), requirements=["A", "W"])
        if rows.ndim != 2 or rows.shape[1] != self.channels:
            raise InputError(
                f"samples must have the shape (samples, {self.channels}), not {rows.shape}."
            )
        before, start = self.block.bytes.copy(), self.samples
        if status := ou_extend(self.block.bytes, rows):
            refused = rows[self.samples - start]
            self.block.bytes[:] = before
            raise self._refusal(status, refused)

    def log_likelihood(self) -> Floats:
        """One value for each of `taus_s`, constants included. More samples may follow."""
        out = np.empty(self.taus_s.size)
        if ou_log_likelihood(self.block.bytes, out):
            raise InputError(
                f"The likelihood needs at least 2 samples and has {self.samples}: "
                "call update() at both ends of the interval."
            )
        return out

    def reset(self) -> None:
        """Begin a new interval."""
        ou_reset(self.block.bytes)

    def _refusal(self, status: int, y: Floats) -> InputError:
        if status == WRONG_SIZE:
            return InputError(
                f"A sample must have one value per channel, the shape ({self.channels},), "
                f"not {y.shape}."
            )
        if status == FULL:
            return InputError(
                f"The interval has no room for more than max_samples = {self.max_samples:,}: "
                "call reset(), or construct with a larger max_samples."
            )
        channel = int(np.argmax(np.abs(y)))  # NaN counts as the largest.
        return InputError(
            f"A sample must be finite, with a norm under {MAX_NORM:g}, but channel {channel} is "
            f"{y[channel]}: fill in missing values and standardise the channels."
        )


def _check_taus(taus_s: ArrayLike, decay_per_s: float) -> Floats:
    taus = real_array("taus_s", taus_s).copy()
    if taus.ndim != 1 or not 1 <= taus.size <= MAX_TAUS:
        raise InputError(
            f"taus_s must be a list of 1 to {MAX_TAUS:,} intervals; its shape is {taus.shape}."
        )
    for tau_s in float(taus.min()), float(taus.max()):
        check_number("Each of taus_s", tau_s, 0, above=True)
        check_number("decay_per_s * taus_s", decay_per_s * tau_s, MIN_DECAY, MAX_DECAY)
    taus.flags.writeable = False
    return taus
