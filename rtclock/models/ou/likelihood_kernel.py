"""The streaming likelihood of Lourenco et al. (2020), equations 4 and 6, over a grid of intervals.

With n samples, K[i, j] = a^|i - j| + v [i = j], where a = exp(-lambda tau / (n - 1)) and
v = sigma^2. Since n is not known in advance, Kalman filters run at fixed nodes of u = 1 - a, and
the read-out interpolates their quadratic forms y' K^-1 y (see filters.py and nodes.py). The
determinant needs no data and has a closed form.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.models.ou import filters
from rtclock.models.ou.filters import BATCH
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import header, view

Floats = NDArray[np.float64]

OU = layout(
    samples=np.int64,
    waiting=np.int64,  # The samples of the batch, which the filters have yet to take.
    max_samples=np.int64,
    noise_variance=np.float64,
    decays=array(np.float64),  # lambda tau, for each interval
    nodes=array(np.float64),  # As many as the groups have lanes.
    weights=array(np.float64, ndim=2),  # (panels, nodes)
    edges=array(np.float64),  # The u at which each panel but the first takes over.
    quadratics=array(np.float64),  # At each node, as of the latest read-out.
    filters=array(np.float64, ndim=3),  # (groups, FILTER_ROWS, lanes)
    smoothed=array(np.float64, ndim=3),  # w: (groups, channels, lanes)
    previous=array(np.float64),
    change=array(np.float64, ndim=2),  # d: (BATCH, channels padded to a multiple of lanes)
    products=array(np.float64),
)

OK, WRONG_SIZE, NOT_FINITE, FULL, TOO_FEW = range(5)
MAX_NORM = 1e50  # Leaves room to square it, and to divide that by _TINY.
_MAX_SQUARES = MAX_NORM**2
# Added to a filter's input it changes no result, but the state cannot decay into subnormals.
_TINY = 1e-100
_LOG_TWO_PI = math.log(2.0 * math.pi)


@kernel
def ou_reset(block: Bytes) -> None:
    s = header(block, OU)
    s.samples = s.waiting = 0


@helper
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
    _take(s, y, yy)
    return OK


@kernel
def ou_extend(block: Bytes, rows: Floats) -> int:
    """Take a sample from each row, up to the first that is refused."""
    for t in range(len(rows)):
        status = ou_update(block, rows[t])
        if status != OK:
            return status
    return OK


@helper
def _take(s: Record, y: Floats, yy: float) -> None:
    f, products, v, k = view(s.filters), view(s.products), s.noise_variance, s.waiting
    dd, dy = _difference(y, view(s.previous), view(s.change)[k])
    s.samples += 1
    if s.samples == 1:
        lanes = f.shape[2]
        for j in range(view(s.nodes).size):  # With beta at 0, the next sample wipes w, w.w and w.y.
            one = f[j // lanes, :, j % lanes]
            one[filters.NODE], one[filters.GAIN] = view(s.nodes)[j], 1.0 / (1.0 + v)
            one[filters.G], one[filters.H], one[filters.NEXT_BETA] = 0.0, 1.0, 0.0
            one[filters.QUADRATIC] = yy / (1.0 + v)
        return
    products[k * BATCH + k], products[filters.DY + k], products[filters.YY + k] = dd, dy, yy
    for group in range(len(f)):
        filters.plan_sample(f[group], k, v)
    s.waiting += 1
    if s.waiting == BATCH:
        _finish_batch(s)


@helper
def _finish_batch(s: Record) -> None:
    f, w, d, products = view(s.filters), view(s.smoothed), view(s.change), view(s.products)
    for k in range(s.waiting, BATCH):  # Fill a short batch with samples that do nothing.
        products[k * BATCH + k] = products[filters.DY + k] = 0.0
        for c in range(d.shape[1]):
            d[k, c] = 0.0
        for group in range(len(f)):
            for row in range(filters.BETAS + k, filters.FILTER_ROWS, BATCH):
                for lane in range(f.shape[2]):
                    f[group, row, lane] = row == filters.BETAS + k
    filters.multiply_changes(f[0], d, products)
    for group in range(len(f)):
        filters.run_batch(f[group], w[group], d, products)
    s.waiting = 0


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
    if s.waiting:
        _finish_batch(s)
    f = view(s.filters)
    for j in range(view(s.nodes).size):
        view(s.quadratics)[j] = f[j // f.shape[2], filters.QUADRATIC, j % f.shape[2]]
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
    nodes, weights, quadratics = view(s.nodes), view(s.weights)[panel], view(s.quadratics)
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
