"""Microstimuli: features that tell how long ago each cue came, by bumps along a fading trace.

    h = exp(-(1 - xi) t),    x_j = h exp(-(h - j / m)^2 / (2 beta^2)) / sqrt(2 pi),    j = 1 ... m

(Lourenço et al. 2020, equations 10 to 12). `s` is the MICROSTIMULI header.

A row takes two exponentials, not m. With h m = n + d for the nearest whole n, and k = j - n, the
Gaussian is exp(-u d^2) exp(2 u d)^k exp(-u k^2), where u = 1 / (2 m^2 beta^2): a constant, a
geometric series and a table.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.primitives.block import Block, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header, view

LANES = 8
_ROUNDER = 1.5 * 2**52 + 1023
_TAYLOR_TERMS = 13
_I32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _I32(lane))
    return vector


def _exp(builder: Any, x: Any) -> Any:
    """Of a vector within 700 of 0, good to about 1e-14. Two calls to libm take twice as long."""

    def add_product(total: Any, a: Any, b: Any) -> Any:
        return builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))

    def each(value: float) -> Any:
        return x.type([value] * x.type.count)

    # x = k log(2) + r for a whole k, which this sum leaves in its lowest bits as 2^k's exponent.
    rounded = add_product(each(_ROUNDER), x, each(1 / math.log(2)))
    power = add_product(x, builder.fsub(rounded, each(_ROUNDER)), each(-math.log(2)))
    terms = [each(1 / math.factorial(n)) for n in range(_TAYLOR_TERMS)]
    while len(terms) > 1:  # In pairs (Estrin), so that few products wait for one another.
        pairs = [add_product(a, b, power) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
    bits = ir.VectorType(ir.IntType(64), x.type.count)
    scale = builder.shl(builder.bitcast(rounded, bits), bits([52] * x.type.count))
    return builder.fmul(terms[0], builder.bitcast(scale, x.type))


@intrinsic
def multiply_by_series(_: Any, target: Any, source: Any, count: Any, a: Any, b: Any, c: Any) -> Any:
    """target[i] = source[i] a exp(b + c i), for i up to `count` rounded up to whole LANES.

    Both are contiguous float64 arrays, and must have room for the rounding. Not for a
    `vector_helper`, whose reordered sums would undo the rounding in `_exp`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, start = (context.make_array(target)(context, builder, each).data for each in args[:2])
        size, one = args[2], ir.DoubleType()(1.0)
        both = _exp(builder, _vector(builder, list(args[4:])))
        first, power = (builder.extract_element(both, _I32(lane)) for lane in range(2))
        terms = _vector(builder, [builder.fmul(args[3], first)] * LANES)
        for bit in range(LANES.bit_length() - 1):
            factors = [power if lane >> bit & 1 else one for lane in range(LANES)]
            terms = builder.fmul(terms, _vector(builder, factors))
            power = builder.fmul(power, power)
        stride = _vector(builder, [power] * LANES)
        running = cgutils.alloca_once_value(builder, terms)
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (index, _):
            here, there = (
                builder.bitcast(builder.gep(base, [index]), _VECTOR.as_pointer())
                for base in (start, to)
            )
            terms = builder.load(running)
            builder.store(builder.fmul(builder.load(here, align=8), terms), there, align=8)
            builder.store(builder.fmul(terms, stride), running)

    if target == source == types.Array(types.float64, 1, "C"):
        return types.void(target, source, types.int64, *[types.float64] * 3), generate
    return None


# Compiled callers pass constants as np.int64: a bare literal would compile another copy.
Integer = int | np.int64

SILENT = -1.0  # The height of a cue that has not come.
NEGLIGIBLE = 1e-30  # Decaying values below this become zero, long before they turn subnormal.
_GAUSSIAN_PEAK = 1 / math.sqrt(2 * math.pi)

MICROSTIMULI = layout(
    fade_per_step=np.float64,  # 1 - xi
    kept_per_step=np.float64,  # exp(-(1 - xi))
    sharpness=np.float64,  # u
    unit_norm=np.bool_,
    ramps=np.bool_,
    bias=np.float64,  # If not zero, a constant feature after the cues'.
    count=np.int64,  # m
    size=np.int64,  # of the feature vector
    heights=array(np.float64),
    bell=array(np.float64),  # exp(-u k^2) for |k| <= reach, then LANES zeros
    features=array(np.float64),  # `size` of them, then LANES to spare
)


@helper
def fade(s: Record, steps: Integer) -> None:
    kept = s.kept_per_step if steps == 1 else math.exp(-s.fade_per_step * steps)
    heights = view(s.heights)
    for cue in range(heights.size):
        if heights[cue] > 0.0:
            height = heights[cue] * kept
            heights[cue] = height if height > NEGLIGIBLE else 0.0


@helper
def _reshape(s: Record, row: NDArray[np.float64], h: float) -> None:
    """Scale a row of bare Gaussians, and follow it with its ramps: running sums, from -1 to 1."""
    m, total, squares = s.count, 0.0, 0.0
    for j in range(m):
        total += row[j]
        squares += row[j] * row[j]
    scale = 1 / math.sqrt(squares) if s.unit_norm else h * _GAUSSIAN_PEAK
    below, ramp_scale = 0.0, 1 / (total * math.sqrt(m))
    for j in range(m):
        if s.ramps:
            row[m + j] = (2 * below + row[j] - total) * ramp_scale
        below += row[j]
        row[j] *= scale


@helper
def read_out(s: Record) -> None:
    """Bring `features` up to date with `heights`."""
    heights, bell, features = view(s.heights), view(s.bell), view(s.features)
    m, u, per_cue = s.count, s.sharpness, s.count << s.ramps
    reach, reshaped = (bell.size - LANES) >> 1, s.unit_norm or s.ramps
    for cue in range(heights.size):
        # Rows go in order, since each may spill up to LANES values into the next.
        row, h = features[cue * per_cue :], heights[cue]
        n = int(h * m + 0.5)
        low, high = max(1, n - reach), min(m, n + reach)
        if h < 0.0 or low > 1 or high < m:
            for j in range(per_cue):
                row[j] = 0.0
        if h < 0.0:
            continue
        d = h * m - n
        size = 1.0 if reshaped else h * _GAUSSIAN_PEAK
        first, growth = u * d * (2 * (low - n) - d), 2 * u * d
        table = bell[reach + low - n :]
        multiply_by_series(row[low - 1 :], table, high - low + 1, size, first, growth)
        if reshaped:
            _reshape(s, row, h)
    features[heights.size * per_cue] = s.bias


@kernel
def microstimuli_advance(block: Bytes, steps: int) -> None:
    s = header(block, MICROSTIMULI)
    fade(s, steps)
    read_out(s)


MAX_FEATURES = 1_000_000
_LEAST_WIDTH_IN_SPACINGS = 0.15  # Narrower Gaussians leave gaps in which no feature responds.
_MAX_WIDTH = 1e3


class Microstimuli:
    """`count` features for each of `cues` cues. Give a reward a cue of its own.

    A cue's trace is exp(-(1 - decay) steps) high. Gaussians of SD `width`, centred on the heights
    1 / count ... 1, read it. With `unit_norm` each cue's features keep a length of 1 as the trace
    fades. `ramps` follows them with `count` more that rise as it fades, so that what is learned
    extends to earlier and later times. A `bias` other than 0 is a last, constant feature.

    There may be a million microstimuli, and `width` must be at least 0.15 / `count`.
    """

    def __init__(
        self,
        cues: int = 1,
        count: int = 50,
        width: float = 0.08,
        decay: float = 0.985,
        *,
        unit_norm: bool = False,
        ramps: bool = False,
        bias: float = 0.0,
    ) -> None:
        self.cues = check_integer("cues", cues, 1, MAX_FEATURES)
        self.count = check_integer("count", count, 1, MAX_FEATURES // self.cues)
        width = check_number("width", width, 0, _MAX_WIDTH, above=True)
        if width * count < _LEAST_WIDTH_IN_SPACINGS:
            raise InputError(
                f"A width of {width:g} leaves gaps between {count} microstimuli: use more of "
                f"them, or a width of at least {_LEAST_WIDTH_IN_SPACINGS / count:.3g}."
            )
        fade = 1 - check_number("decay", decay, 0, 1)
        bias = check_number("bias", bias)
        self.size = self.cues * self.count * (2 if ramps else 1) + (bias != 0)
        sharpness = 0.5 / (width * self.count) ** 2
        reach = min(self.count, math.ceil(math.sqrt(-math.log(NEGLIGIBLE) / sharpness)))
        bell = np.exp(-sharpness * np.arange(-reach, reach + 1) ** 2)
        self.block = Block(
            MICROSTIMULI,
            fade_per_step=fade,
            kept_per_step=math.exp(-fade),
            sharpness=sharpness,
            unit_norm=bool(unit_norm),
            ramps=bool(ramps),
            bias=bias,
            count=self.count,
            size=self.size,
            heights=np.full(self.cues, SILENT),
            bell=np.pad(bell, (0, LANES)),
            features=self.size + LANES,
        )

    @property
    def heights(self) -> NDArray[np.float64]:
        """Each cue's trace; 0 before the cue."""
        return np.maximum(self.block["heights"], 0.0)

    @property
    def features(self) -> NDArray[np.float64]:
        """The `size` features now, cue by cue."""
        return self._advance(0)

    def step(self, onsets: Iterable[int] = (), elapsed: int = 1) -> NDArray[np.float64]:
        """Let `elapsed` steps pass, start the cues numbered in `onsets`; return the features."""
        elapsed = check_integer("elapsed", elapsed, 1)
        if not isinstance(onsets, Iterable):
            raise InputError(f"onsets must be a list of cue numbers, such as [0], not {onsets!r}.")
        cues = [self._check_cue(cue) for cue in onsets]
        features = self._advance(elapsed)
        if not cues:
            return features
        self.block["heights"][cues] = 1.0
        return self.features

    def deploy(self, cue: int, age_steps: float = 0.0) -> None:
        """Set a cue's trace as if it had come `age_steps` ago: a perceived duration, for one."""
        cue, age = self._check_cue(cue), check_number("age_steps", age_steps, 0)
        self.block["heights"][cue] = math.exp(-self.block["fade_per_step"] * age)

    def reset(self) -> None:
        """Forget every cue."""
        self.block["heights"] = SILENT

    def _check_cue(self, cue: int) -> int:
        if isinstance(cue, bool | np.bool_):
            raise InputError("Name cues by number, from 0, and not with True or False.")
        return check_integer("a cue's number", cue, 0, self.cues - 1)

    def _advance(self, steps: int) -> NDArray[np.float64]:
        microstimuli_advance(self.block.bytes, steps)
        return self.block["features"][: self.size].copy()
