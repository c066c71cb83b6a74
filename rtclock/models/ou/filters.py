"""The likelihood's Kalman filters in vector instructions, a filter to a lane.

With predicted variance p, and b = a v / (p + v), a filter's errors e in all channels obey

    e' = d + u y + b e,    where d = y' - y.

Written as e = g w + h y, with scalars g and h, that leaves w' = beta w + d. The one product w.d
then carries w.w and w.y forward, and they give e.e: two multiplications per filter and channel,
and no difference of large numbers when the samples barely change.

Reading and writing w costs more than that arithmetic, so one pass over w serves a batch of samples.
Each w.d then follows from the w before the batch, and the products of the batch's d in pairs.
Numba's vectoriser cannot keep a batch in registers, so this is written in LLVM's terms. No index is
checked. A block's groups are NARROW or WIDE, and any processor runs both, so a copy works anywhere.
"""

from collections.abc import Callable
from functools import cache, reduce
from itertools import combinations
from operator import mul
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

NARROW, WIDE = 4, 8  # Lanes.
BATCH = 6  # The most whose sums and factors fit in 16 registers.
_HALF = BATCH // 2

# The rows of a group of filters. Then come, for each sample of the batch, its beta and the shares
# of w.w, w.y and y.y in the quadratic form.
NODE, GAIN, G, H, NEXT_BETA, WW, WY, QUADRATIC, BETAS = range(9)
_WW_SHARES, _WY_SHARES, _YY_SHARES, FILTER_ROWS = (BETAS + BATCH * n for n in range(1, 5))
# A batch's products: d[i].d[k] is at k * BATCH + i for i <= k, and then come each d.y and y.y.
DY, YY, PRODUCTS = (BATCH * (BATCH + n) for n in range(3))

_I64, _DOUBLE = ir.IntType(64), ir.DoubleType()


@cache
def fastest_lanes() -> int:
    """Without AVX-512, a WIDE batch would not fit in the registers."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return WIDE if "+avx512f" in features else NARROW


def _operator(name: str) -> Callable[["_Lanes", Any], "_Lanes"]:
    def apply(left: "_Lanes", right: Any) -> "_Lanes":
        kind = left.value.type
        other = right.value if isinstance(right, _Lanes) else kind([right] * kind.count)
        result = getattr(left.builder, name)(left.value, other, flags=("contract",))
        return _Lanes(left.builder, result)

    return apply


class _Lanes:
    """A vector, whose arithmetic writes the instructions for it."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("fadd", "fsub", "fmul", "fdiv"))


def _everywhere(builder: Any, kind: Any, value: Any) -> _Lanes:
    first = builder.insert_element(kind(None), value, _I64(0))
    picks = ir.VectorType(ir.IntType(32), kind.count)(None)
    return _Lanes(builder, builder.shuffle_vector(first, first, picks))


class _Vectors:
    """The memory at a pointer, indexed by vectors of one kind."""

    def __init__(self, builder: Any, kind: Any, pointer: Any) -> None:
        self.builder, self.start = builder, builder.bitcast(pointer, kind.as_pointer())

    def _at(self, index: Any) -> Any:
        return self.builder.gep(self.start, [_I64(index) if isinstance(index, int) else index])

    def __getitem__(self, index: Any) -> _Lanes:
        return _Lanes(self.builder, self.builder.load(self._at(index), align=8))

    def __setitem__(self, index: Any, lanes: _Lanes) -> None:
        self.builder.store(lanes.value, self._at(index), align=8)


def _zeros(builder: Any, kind: Any, count: int) -> list[_Vectors]:
    places = (cgutils.alloca_once_value(builder, kind(None)) for _ in range(count))
    return [_Vectors(builder, kind, place) for place in places]


def _sum(builder: Any, vector: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}f64"
    kind = ir.FunctionType(_DOUBLE, [_DOUBLE, vector.type])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [_DOUBLE(-0.0), vector], fastmath=("reassoc",))


def _rows(builder: Any, d: Any) -> list[Any]:
    width = builder.extract_value(d.shape, 1)
    return [builder.gep(d.data, [builder.mul(width, _I64(k))]) for k in range(BATCH)]


def _for_either_width(write: Callable[..., None]) -> Callable[..., None]:
    """Call `write(builder, kind, *arguments)` for both. The first argument, a group, chooses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = [
            context.make_array(each)(context, builder, value) if hasattr(each, "ndim") else value
            for each, value in zip(signature.args, args, strict=True)
        ]
        is_wide = builder.icmp_signed("==", builder.extract_value(values[0].shape, 1), _I64(WIDE))
        with builder.if_else(is_wide) as branches:
            for branch, lanes in zip(branches, (WIDE, NARROW), strict=True):
                with branch:
                    write(builder, ir.VectorType(_DOUBLE, lanes), *values)

    return generate


@intrinsic
def plan_sample(_: Any, group: Any, k: Any, variance: Any) -> Any:
    """Step the scalars that need no data, and note what sample k of the batch will need."""

    @_for_either_width
    def generate(builder: Any, kind: Any, group: Any, k: Any, variance: Any) -> None:
        f = _Vectors(builder, kind, group.data)
        v, one = _everywhere(builder, kind, variance), _everywhere(builder, kind, _DOUBLE(1))
        u, gain = f[NODE], f[GAIN]
        a = one - u
        b = a * (one - gain)
        g, h = a * gain + b * f[G], u + b * f[H]
        p = u * (one + a) + a * a * v * gain
        precision = one / (p + v)
        plan = _Vectors(builder, kind, builder.gep(f.start, [k]))
        plan[BETAS], plan[_WW_SHARES] = f[NEXT_BETA], precision * g * g
        plan[_WY_SHARES], plan[_YY_SHARES] = precision * g * h * 2.0, precision * h * h
        f[GAIN], f[G], f[H], f[NEXT_BETA] = p * precision, g, h, v * g / (p + v * g)

    return types.void(group, types.int64, types.float64), generate


@intrinsic
def multiply_changes(_: Any, group: Any, d: Any, products: Any) -> Any:
    """Store d[i].d[k] for i < k. The rows' length is a multiple of the group's lanes."""

    @_for_either_width
    def generate(builder: Any, kind: Any, _: Any, d: Any, products: Any) -> None:
        rows = [_Vectors(builder, kind, row) for row in _rows(builder, d)]
        pairs = list(combinations(range(BATCH), 2))
        vectors = builder.udiv(d.nitems, _I64(BATCH * kind.count))
        for some in pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]:  # As registers allow.
            sums = dict(zip(some, _zeros(builder, kind, len(some)), strict=True))
            with cgutils.for_range(builder, vectors) as loop:
                for (i, k), total in sums.items():
                    total[0] += rows[i][loop.index] * rows[k][loop.index]
            for (i, k), total in sums.items():
                place = builder.gep(products.data, [_I64(k * BATCH + i)])
                builder.store(_sum(builder, total[0].value), place)

    return types.void(group, d, products), generate


@intrinsic
def run_batch(_: Any, group: Any, w: Any, d: Any, products: Any) -> Any:
    """Take a group's w, (channels, lanes), through a batch, and add to its quadratic forms."""

    @_for_either_width
    def generate(builder: Any, kind: Any, group: Any, smoothed: Any, d: Any, products: Any) -> None:
        f, w = _Vectors(builder, kind, group.data), _Vectors(builder, kind, smoothed.data)

        def read(start: Any, index: Any) -> _Lanes:
            return _everywhere(builder, kind, builder.load(builder.gep(start, [index])))

        def product(index: int) -> _Lanes:
            return read(products.data, _I64(index))

        betas, sums = [f[BETAS + k] for k in range(BATCH)], _zeros(builder, kind, BATCH)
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
