"""The streaming likelihood of Lourenco et al. (2020), equations 4 and 6, over a grid of intervals.

Left to the vectoriser, it could not take interleaved rows, and each call would first check whether
separate rows overlap, which on short rows costs more than the loop.

With n samples, K[i, j] = a^|i - j| + v [i = j], where a = exp(-lambda tau / (n - 1)) and
v = sigma^2. Since n is not known in advance, Kalman filters run at fixed nodes of u = 1 - a, and
the read-out interpolates their quadratic forms y' K^-1 y (see models/ou_nodes.py). The determinant
needs no data and has a closed form.

With predicted variance p, and b = a v / (p + v), a filter's errors e in all channels obey

    e' = d + u y + b e,    where d = y' - y.

Written as e = g w + h y, with scalars g and h, that leaves w' = beta w + d. The one product w.d
then carries w.w and w.y forward, and they give e.e: two multiplications per filter and channel,
and no difference of large numbers when the samples barely change.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import header, view

ROWS = 4
LANES = 4

_I64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSE = ("contract",)
_FLOATS = types.float64[::1]


def _splat(builder: Any, value: Any) -> Any:
    vector = _VECTOR(None)
    for lane in range(LANES):
        vector = builder.insert_element(vector, value, _I64(lane))
    return vector


def _total(builder: Any, vector: Any) -> Any:
    a, b, c, d = (builder.extract_element(vector, _I64(lane)) for lane in range(LANES))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


@intrinsic
def dot_and_smooth(_: Any, w: Any, d: Any, beta: Any, dots: Any, first: Any) -> Any:
    """For ROWS rows j from `first` on: dots[j] = w[j].d, then w[j] = beta[j] w[j] + d.

    The size of d is a multiple of LANES. Each ROWS rows of w are stored interleaved, LANES values
    at a time, so that the loop reads one run of memory. Nothing is checked.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        w, d, beta, dots = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in range(4)
        )
        length = builder.udiv(d.nitems, _I64(LANES))
        w_start, d_start = (builder.bitcast(each.data, _VECTOR.as_pointer()) for each in (w, d))
        indices = [builder.add(args[4], _I64(row)) for row in range(ROWS)]
        group = builder.gep(w_start, [builder.mul(args[4], length)])
        betas = [_splat(builder, builder.load(builder.gep(beta.data, [j]))) for j in indices]
        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in indices]
        with cgutils.for_range(builder, length) as loop:
            new = builder.load(builder.gep(d_start, [loop.index]), align=8)
            column = builder.gep(group, [builder.mul(loop.index, _I64(ROWS))])
            places = [builder.gep(column, [_I64(row)]) for row in range(ROWS)]
            olds = [builder.load(place, align=8) for place in places]
            for place, old, factor, total in zip(places, olds, betas, sums, strict=True):
                product = builder.fmul(old, new, flags=_FUSE)
                builder.store(builder.fadd(builder.load(total), product, flags=_FUSE), total)
                # Fusing this one as well measured slower on AMD Zen 3.
                builder.store(builder.fadd(builder.fmul(old, factor), new), place, align=8)
        for j, total in zip(indices, sums, strict=True):
            builder.store(_total(builder, builder.load(total)), builder.gep(dots.data, [j]))

    return types.void(types.float64[:, ::1], _FLOATS, _FLOATS, _FLOATS, types.int64), generate


Floats = NDArray[np.float64]

OU = layout(
    samples=np.int64,
    max_samples=np.int64,
    noise_variance=np.float64,
    decays=array(np.float64),  # lambda tau, for each interval
    nodes=array(np.float64),  # A multiple of ROWS of them.
    weights=array(np.float64, ndim=2),  # (panels, nodes)
    edges=array(np.float64),  # The u at which each panel but the first takes over.
    filters=array(np.float64, ndim=2),  # (FILTER_SCALARS, nodes)
    previous=array(np.float64),
    change=array(np.float64),  # d, padded with zeros to a multiple of LANES
    smoothed=array(np.float64, ndim=2),  # w: (nodes, padded channels), see dot_and_smooth
)
FILTER_SCALARS = 8
_GAIN, _G, _H, _BETA, _WD, _WW, _WY, _QUADRATIC = range(FILTER_SCALARS)

OK, WRONG_SIZE, NOT_FINITE, FULL, TOO_FEW = range(5)
MAX_NORM = 1e50  # Leaves room to square it, and to divide that by _TINY.
_MAX_SQUARES = MAX_NORM**2
# Added to a filter's input it changes no result, but the state cannot decay into subnormals.
_TINY = 1e-100
_LOG_TWO_PI = math.log(2.0 * math.pi)


@kernel
def ou_reset(block: Bytes) -> None:
    header(block, OU).samples = 0


@kernel
def ou_update(block: Bytes, y: Floats) -> int:
    """Take one sample of every channel. Unless it returns OK, nothing has changed."""
    s = header(block, OU)
    if y.size != view(s.previous).size:
        return WRONG_SIZE
    if s.samples >= s.max_samples:
        return FULL
    yy = _squares(y)
    if not yy <= _MAX_SQUARES:
        return NOT_FINITE
    dd, dy = _difference(y, view(s.previous), view(s.change))
    f, v = view(s.filters), s.noise_variance
    if s.samples == 0:
        for j in range(f.shape[1]):  # With beta at 0, the next sample wipes w, w.w and w.y.
            f[_G, j], f[_H, j], f[_BETA, j] = 0.0, 1.0, 0.0
            f[_GAIN, j], f[_QUADRATIC, j] = 1.0 / (1.0 + v), yy / (1.0 + v)
    else:
        w, d, beta, wd = view(s.smoothed), view(s.change), f[_BETA], f[_WD]
        for j in range(0, len(w), ROWS):  # Turning back each time starts on rows still in cache.
            dot_and_smooth(w, d, beta, wd, j if s.samples % 2 else len(w) - ROWS - j)
        _advance(f, view(s.nodes), v, dd, dy, yy)
    s.samples += 1
    return OK


@vector_helper
def _squares(y: Floats) -> float:
    total = 0.0
    for c in range(y.size):
        total += y[c] * y[c]
    return total


@vector_helper
def _difference(y: Floats, previous: Floats, d: Floats) -> tuple[float, float]:
    """Set d to y - previous, and previous to y. Returns d.d and d.y."""
    dd = dy = 0.0
    for c in range(y.size):
        now = y[c]
        change = floored_difference(now, previous[c])
        d[c], previous[c] = change, now
        dd += change * change
        dy += change * now
    return dd, dy


@helper
def floored_difference(a: float, b: float) -> float:
    """Kept apart from loops whose sums may be reordered, where _TINY could vanish into `a`."""
    return a - b + _TINY


@vector_helper
def _advance(f: Floats, nodes: Floats, v: float, dd: float, dy: float, yy: float) -> None:
    """Step each filter's scalars, and add e.e / (p + v) to its quadratic form."""
    for j in range(nodes.size):
        u, gain, beta, wd = nodes[j], f[_GAIN, j], f[_BETA, j], f[_WD, j]
        a = 1.0 - u
        b = a * (1.0 - gain)
        g, h = a * gain + b * f[_G, j], u + b * f[_H, j]
        p = u * (2.0 - u) + a * a * v * gain
        ww = beta * (beta * f[_WW, j] + 2.0 * wd) + dd
        wy = beta * (f[_WY, j] + wd) + dy
        precision = 1.0 / (p + v)
        f[_QUADRATIC, j] += precision * (g * g * ww + 2.0 * g * h * wy + h * h * yy)
        f[_GAIN, j], f[_BETA, j] = p * precision, v * g / (p + v * g)
        f[_G, j], f[_H, j], f[_WW, j], f[_WY, j] = g, h, ww, wy


@kernel
def ou_log_likelihood(block: Bytes, out: Floats) -> int:
    """Write log p(samples | tau) for each tau. Under two samples that is flat: zeros, TOO_FEW."""
    s = header(block, OU)
    decays, n, v, channels = view(s.decays), s.samples, s.noise_variance, view(s.previous).size
    if out.size != decays.size:
        return WRONG_SIZE
    for i in range(out.size):
        out[i] = -math.expm1(-decays[i] / (n - 1)) if n >= 2 else 0.0
    if n < 2:
        return TOO_FEW
    for i in range(out.size):
        u = out[i]
        constant = _log_determinant(u, v, n) + n * _LOG_TWO_PI
        out[i] = -0.5 * (_quadratic_form(s, u) + channels * constant)
    return OK


@vector_helper
def _quadratic_form(s: Record, u: float) -> float:
    """Barycentric interpolation between the filters."""
    edges, panel = view(s.edges), 0
    while panel < edges.size and u > edges[panel]:
        panel += 1
    nodes, weights, quadratics = view(s.nodes), view(s.weights)[panel], view(s.filters)[_QUADRATIC]
    above = below = 0.0
    for j in range(nodes.size):
        term = weights[j] / floored_difference(u, nodes[j])
        above += term * quadratics[j]
        below += term
    return above / below


@helper
def _log_determinant(u: float, v: float, n: int) -> float:
    """log det K, which is the sum of log(p + v) over the samples.

    The determinants for successive n obey a linear recurrence of order two. Its roots are `gap`
    apart, and the larger is p + v once p has settled.
    """
    q = u * (2.0 - u)
    gap = math.sqrt((q + v * u * u) * (q + v * (2.0 - u) ** 2))
    p = 0.5 * (q * (1.0 - v) + gap)
    settled = -math.expm1(n * math.log1p(-min(1.0, gap / (p + v))))
    return n * math.log(p + v) + math.log(1.0 + (1.0 - p) / gap * settled)
