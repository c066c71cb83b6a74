"""The likelihood of an interval's length, from samples of Ornstein-Uhlenbeck channels."""

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.ou.likelihood_kernel import (
    FILTER_SCALARS,
    FULL,
    LANES,
    MAX_NORM,
    OU,
    WRONG_SIZE,
    Floats,
    ou_log_likelihood,
    ou_reset,
    ou_update,
)
from rtclock.models.ou.nodes import choose_nodes
from rtclock.primitives.block import Block, Bytes
from rtclock.primitives.jit import compiled

MAX_CHANNELS = 2**20
MAX_TAUS = 2**20
MAX_SAMPLES = 10**9
MAX_NOISE = 1e9
MIN_DECAY, MAX_DECAY = 1e-15, 1e15  # Of decay_per_s * tau.

_FLOAT64 = np.dtype(np.float64)
_PACKED = (_FLOAT64.itemsize,)


def real_array(name: str, values: object) -> Floats:
    """`values` as contiguous float64, copied only if they are not that already."""
    try:
        return np.asarray(values).astype(_FLOAT64, "C", "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None


def _bind_update(block: Bytes, y: Floats) -> int:
    """On first use, link to `ou_update` past Numba's dispatch, which would repeat our checks."""
    global _update
    _update = compiled(ou_update, "(uint8[::1], float64[::1])")
    return _update(block, y)


_update = _bind_update


class OULikelihood:
    """log p(samples | tau) for each interval tau of a grid, one sample at a time, in fixed memory.

    The channels are independent and have zero mean. Their covariance at a lag of t seconds is
    exp(-decay_per_s * |t|), plus noise**2 at lag zero. The first sample is at the start of the
    interval, the latest at its end, and the rest are evenly spaced between them.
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
        padded = self.channels + -self.channels % LANES
        self.block = Block(
            OU,
            max_samples=self.max_samples,
            noise_variance=self.noise**2,
            decays=decays,
            nodes=nodes,
            weights=weights,
            edges=edges,
            filters=(FILTER_SCALARS, nodes.size),
            previous=self.channels,
            change=padded,
            smoothed=(nodes.size, padded),
        )

    @property
    def samples(self) -> int:
        """How many samples the interval has so far."""
        return self.block["samples"]

    def update(self, y: ArrayLike) -> None:
        """Add the next sample: one value for each channel."""
        if not (type(y) is ndarray and y.dtype is _FLOAT64 and y.strides == _PACKED):
            y = real_array("A sample", y)
            if y.ndim != 1:
                raise self._refusal(WRONG_SIZE, y)
        if status := _update(self.block.bytes, y):
            raise self._refusal(status, y)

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
                f"The interval already has max_samples = {self.max_samples:,} samples: "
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
