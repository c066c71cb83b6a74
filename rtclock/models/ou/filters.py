"""The likelihood's Kalman filters in vector instructions, a filter to a lane.

With predicted variance p, and b = a v / (p + v), a filter's errors e in all channels obey

    e' = d + u y + b e,    where d = y' - y.

Written as e = g w + h y, with scalars g and h, that leaves w' = beta w + d. The one product w.d
then carries w.w and w.y forward, and they give e.e: two multiplications per filter and channel,
and no difference of large numbers when the samples barely change.

Reading and writing w costs more than that arithmetic, so one pass over w serves a batch of samples.
Each w.d then follows from the w before the batch, and the products of the batch's d in pairs.
Numba's vectoriser cannot keep a batch in registers, so this is written in LLVM's terms. No index is
checked.
"""

from collections.abc import Callable
from functools import reduce
from itertools import combinations
from operator import mul
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 4
BATCH = 6  # The most whose sums and factors fit in 16 registers.
_HALF = BATCH // 2

# The rows of a group of filters. Then come, for each sample of the batch, its beta and the shares
# of w.w, w.y and y.y in the quadratic form.
NODE, GAIN, G, H, NEXT_BETA, WW, WY, QUADRATIC, BETAS = range(9)
_WW_SHARES, _WY_SHARES, _YY_SHARES, FILTER_ROWS = (BETAS + BATCH * n for n in range(1, 5))
# A batch's products: d[i].d[k] is at k * BATCH + i for i <= k, and then come each d.y and y.y.
DY, YY, PRODUCTS = (BATCH * (BATCH + n) for n in range(3))

_I64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _operator(name: str) -> Callable[["_Lanes", Any], "_Lanes"]:
    def apply(left: "_Lanes", right: Any) -> "_Lanes":
        other = right.value if isinstance(right, _Lanes) else _VECTOR([right] * LANES)
        result = getattr(left.builder, name)(left.value, other, flags=("contract",))
        return _Lanes(left.builder, result)

    return apply


class _Lanes:
    """A vector, whose arithmetic writes the instructions for it."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("fadd", "fsub", "fmul", "fdiv"))


def _everywhere(builder: Any, value: Any) -> _Lanes:
    first = builder.insert_element(_VECTOR(None), value, _I64(0))
    picks = ir.VectorType(ir.IntType(32), LANES)(None)
    return _Lanes(builder, builder.shuffle_vector(first, first, picks))


class _Vectors:
    """The memory at a pointer, indexed by vectors."""

    def __init__(self, builder: Any, pointer: Any) -> None:
        self.builder, self.start = builder, builder.bitcast(pointer, _VECTOR.as_pointer())

    def _at(self, index: Any) -> Any:
        return self.builder.gep(self.start, [_I64(index) if isinstance(index, int) else index])

    def __getitem__(self, index: Any) -> _Lanes:
        return _Lanes(self.builder, self.builder.load(self._at(index), align=8))

    def __setitem__(self, index: Any, lanes: _Lanes) -> None:
        self.builder.store(lanes.value, self._at(index), align=8)


def _zeros(builder: Any, count: int) -> list[_Vectors]:
    places = (cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(count))
    return [_Vectors(builder, place) for place in places]


def _arrays(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    pairs = zip(signature.args, args, strict=True)
    return [context.make_array(t)(context, builder, x) for t, x in pairs if hasattr(t, "ndim")]


def _rows(builder: Any, d: Any) -> list[Any]:
    width = builder.extract_value(d.shape, 1)
    return [builder.gep(d.data, [builder.mul(width, _I64(k))]) for k in range(BATCH)]


@intrinsic
def plan_sample(_: Any, group: Any, k: Any, variance: Any) -> Any:
    """Step the scalars that need no data, and note what sample k of the batch will need."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        f = _Vectors(builder, _arrays(context, builder, signature, args)[0].data)
        v, one = _everywhere(builder, args[2]), _everywhere(builder, ir.DoubleType()(1))
        u, gain = f[NODE], f[GAIN]
        a = one - u
        b = a * (one - gain)
        g, h = a * gain + b * f[G], u + b * f[H]
        p = u * (one + a) + a * a * v * gain
        precision = one / (p + v)
        plan = _Vectors(builder, builder.gep(f.start, [args[1]]))
        plan[BETAS], plan[_WW_SHARES] = f[NEXT_BETA], precision * g * g
        plan[_WY_SHARES], plan[_YY_SHARES] = precision * g * h * 2.0, precision * h * h
        f[GAIN], f[G], f[H], f[NEXT_BETA] = p * precision, g, h, v * g / (p + v * g)

    return types.void(group, types.int64, types.float64), generate


@intrinsic
def multiply_changes(_: Any, d: Any, products: Any) -> Any:
    """Store d[i].d[k] for i < k. The rows' length is a multiple of LANES."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        d, products = _arrays(context, builder, signature, args)
        rows = [_Vectors(builder, row) for row in _rows(builder, d)]
        pairs = list(combinations(range(BATCH), 2))
        for some in pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]:  # As registers allow.
            sums = dict(zip(some, _zeros(builder, len(some)), strict=True))
            with cgutils.for_range(builder, builder.udiv(d.nitems, _I64(BATCH * LANES))) as loop:
                for (i, k), total in sums.items():
                    total[0] += rows[i][loop.index] * rows[k][loop.index]
            for (i, k), total in sums.items():
                a, b, c, e = (builder.extract_element(total[0].value, _I64(n)) for n in range(4))
                place = builder.gep(products.data, [_I64(k * BATCH + i)])
                builder.store(builder.fadd(builder.fadd(a, c), builder.fadd(b, e)), place)

    return types.void(d, products), generate


@intrinsic
def run_batch(_: Any, group: Any, w: Any, d: Any, products: Any) -> Any:
    """Take a group's w, (channels, LANES), through a batch, and add to its quadratic forms."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        group, smoothed, d, products = _arrays(context, builder, signature, args)
        f, w = _Vectors(builder, group.data), _Vectors(builder, smoothed.data)

        def read(start: Any, index: Any) -> _Lanes:
            return _everywhere(builder, builder.load(builder.gep(start, [index])))

        def product(index: int) -> _Lanes:
            return read(products.data, _I64(index))

        betas, sums = [f[BETAS + k] for k in range(BATCH)], _zeros(builder, BATCH)
        rows, late = _rows(builder, d), reduce(mul, betas[_HALF:])
        with cgutils.for_range(builder, builder.extract_value(smoothed.shape, 0)) as loop:
            old = w[loop.index]
            halves = [old]  # Two short chains of steps overlap better than one long one.
            for k, (row, total) in enumerate(zip(rows, sums, strict=True)):
                change = read(row, loop.index)
                total[0] += old * change
                halves.append(change if k == _HALF else betas[k] * halves.pop() + change)
            w[loop.index] = late * halves[0] + halves[1]
        ww, wy, quadratic = f[WW], f[WY], f[QUADRATIC]
        for k, beta in enumerate(betas):
            wd = sums[k][0]
            for i in range(k):
                wd = betas[i] * wd + product(k * BATCH + i)
            ww = beta * (beta * ww + wd * 2.0) + product(k * BATCH + k)
            wy = beta * (wy + wd) + product(DY + k)
            yy = product(YY + k)
            quadratic += f[_WW_SHARES + k] * ww + f[_WY_SHARES + k] * wy + f[_YY_SHARES + k] * yy
        f[WW], f[WY], f[QUADRATIC] = ww, wy, quadratic

    return types.void(group, w, d, products), generate
