"""Linear Q-learning with eligibility traces (Lourenço et al. 2020, equations 1, 2 and 7 to 9).

    delta = r + gamma max_a Q(s', a) - Q(s, a),    w += delta e,    e = gamma eta e + alpha x

Most steps write only the chosen action's row, because w and e are held as

    w = base + gain traces,    e = scale traces

so that learning changes `gain` alone, and decay `scale` alone. `t` is the TD header.

The loops over a row are written as LLVM vectors. Left to the vectoriser, a short row spends longer
in overlap checks and remainders than in its loop, and the code grows too large to be inlined.
They take contiguous arrays, and check nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from rtclock.models.agents.microstimuli import NEGLIGIBLE, Integer
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import copy_bytes, header, view
from rtclock.primitives.random import uniform

_I64, _DOUBLE = ir.IntType(64), ir.DoubleType()
_LANES = (16, 4, 1)  # Each loop takes what the one before has left.
_FUSE = ("contract",)
_TABLE, _ROW = types.float64[:, :, ::1], types.float64[::1]


def _each_part(
    context: Any, builder: Any, args: Any, lanes: int, done: Any, visit: Callable[..., None]
) -> Any:
    """Call `visit` with pointers to `lanes` of both rows and of x. Returns how far it got."""
    first, second = (context.make_array(_TABLE)(context, builder, each).data for each in args[:2])
    x = context.make_array(_ROW)(context, builder, args[3])
    row = builder.mul(args[2], x.nitems)
    starts = builder.gep(first, [row]), builder.gep(second, [row]), x.data
    end, kind = builder.and_(x.nitems, _I64(-lanes)), ir.VectorType(_DOUBLE, lanes).as_pointer()
    with cgutils.for_range_slice(builder, done, end, _I64(lanes)) as (index, _):
        visit(*(builder.bitcast(builder.gep(start, [index]), kind) for start in starts))
    return end


def _add_product(builder: Any, place: Any, a: Any, b: Any) -> None:
    total = builder.fadd(builder.load(place, align=8), builder.fmul(a, b, flags=_FUSE), flags=_FUSE)
    builder.store(total, place, align=8)


def _lanes(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(picks))(picks))


def _fold(builder: Any, vector: Any, lanes: int) -> Any:
    """Add its halves together until it has only so many lanes."""
    while (count := vector.type.count) > lanes:
        halves = range(count // 2), range(count // 2, count)
        vector = builder.fadd(*(_lanes(builder, vector, list(half)) for half in halves))
    return vector


@intrinsic
def dot_both(_: Any, first: Any, second: Any, row: Any, x: Any) -> Any:
    """The products with x of a row of two tables, whose rows are numbered through both axes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        done, totals = _I64(0), [ir.VectorType(_DOUBLE, _LANES[0])(None)] * 2
        for lanes in _LANES:
            sums = [cgutils.alloca_once_value(builder, _fold(builder, t, lanes)) for t in totals]

            def visit(a: Any, b: Any, x: Any, sums: list[Any] = sums) -> None:
                for total, place in zip(sums, (a, b), strict=True):
                    _add_product(builder, total, *(builder.load(p, align=8) for p in (place, x)))

            done = _each_part(context, builder, args, lanes, done, visit)
            totals = [builder.load(each) for each in sums]
        results = [builder.extract_element(each, _I64(0)) for each in totals]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.float64, 2)(_TABLE, _TABLE, types.int64, _ROW), generate


@intrinsic
def add_to_both(_: Any, first: Any, second: Any, row: Any, x: Any, a: Any, b: Any) -> Any:
    """Add a x to a row of the first table, and b x to that of the second."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        one, done = ir.VectorType(_DOUBLE, 1)(None), _I64(0)
        factors = [builder.insert_element(one, each, _I64(0)) for each in args[4:]]

        def visit(a: Any, b: Any, x: Any) -> None:
            values = builder.load(x, align=8)
            for place, factor in zip((a, b), factors, strict=True):
                spread = _lanes(builder, factor, [0] * values.type.count)
                _add_product(builder, place, spread, values)

        for lanes in _LANES:
            done = _each_part(context, builder, args, lanes, done, visit)

    return types.void(_TABLE, _TABLE, types.int64, _ROW, types.float64, types.float64), generate


@intrinsic
def trailing_zeros(_: Any, mask: Any) -> Any:
    """The number of the lowest set bit, in a mask that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@intrinsic
def always_inline(_: Any) -> Any:
    """Have LLVM inline the helper that calls this. A call passes seven words for each array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("alwaysinline")

    return types.void(), generate


Vector = NDArray[np.float64]

ANY_ACTION = -1  # As a bit mask. Its sign bit stands for the actions from 63 on.
LAST_MASK_BIT = 63
NO_EPISODE, IN_EPISODE, BAD_FEATURES, DIVERGED = -1, -2, -3, -4
LEAST_SCALE = 2.0**-10  # Below it, `base` and `gain traces` would cancel and lose digits.
_LEAST_NORM = 0.01  # Faint features are not boosted without limit.
_USUAL_RATE = 0.01  # A state's usual value is a mean over about 100 visits.

# All that `td_abort` takes back. Each has a twin, NAME_before, from the start of the episode.
_LEARNED: dict[str, DTypeLike] = {
    "base": array(np.float64, ndim=3),  # (states, actions, features)
    "visits": array(np.float64, ndim=2),
    "usual_values": array(np.float64),  # of each state's best action
    "exploration": np.float64,  # epsilon
}
TD_FIELDS: dict[str, DTypeLike] = {
    "frozen": np.bool_,
    "in_episode": np.bool_,
    "printed_order": np.bool_,  # Traces take in a step's features after its update; none are cut.
    "normalised": np.bool_,
    "learning_rate": np.float64,
    "first_rate": np.float64,
    "halving_visits": np.float64,
    "discount": np.float64,
    "trace_decay": np.float64,
    "exploration_decay": np.float64,
    "patience": np.float64,
    "worst_reward": np.float64,  # at the end of an episode
    "gain": np.float64,
    "scale": np.float64,
    "td_error": np.float64,
    "states": np.int64,  # in use. The others have no weights yet, and cost no time.
    "state": np.int64,  # and action: the latest, whose reward is awaited
    "action": np.int64,
    "q_values": array(np.float64),
    "q_per_gain": array(np.float64),
    "traces": array(np.float64, ndim=3),
    "late_features": array(np.float64),
    "random": array(np.uint64),
    **_LEARNED,
    **{f"{name}_before": kind for name, kind in _LEARNED.items()},
}
TD = layout(**TD_FIELDS)


@vector_helper
def _settle(t: Record, scale: float) -> None:
    """Write w into `base` and `scale` times `traces` into `traces`."""
    base, traces, gain = view(t.base), view(t.traces), t.gain
    for i in range(t.states * base.shape[1] * base.shape[2]):
        base.flat[i] += gain * traces.flat[i]
        trace = traces.flat[i] * scale
        traces.flat[i] = trace if abs(trace) > NEGLIGIBLE else 0.0
    t.gain, t.scale = 0.0, 1.0


@helper
def evaluate(t: Record, state: Integer, x: Vector) -> None:
    always_inline()
    base, traces, q, q_per_gain = view(t.base), view(t.traces), view(t.q_values), view(t.q_per_gain)
    for a in range(q.size):
        of_base, of_traces = dot_both(base, traces, state * q.size + a, x)
        q[a], q_per_gain[a] = of_base + t.gain * of_traces, of_traces


@vector_helper
def _squared_length(x: Vector) -> float:
    total = 0.0
    for j in range(x.size):
        total += x[j] * x[j]
    return total


@helper
def _add_to_traces(t: Record, x: Vector) -> None:
    always_inline()
    visits = view(t.visits)
    rate = t.learning_rate
    if t.first_rate > rate:
        rate = max(rate, t.first_rate / (1 + visits[t.state, t.action] / t.halving_visits))
    visits[t.state, t.action] += not t.frozen
    if t.normalised:
        rate /= max(_squared_length(x), _LEAST_NORM)
    step, row = rate / t.scale, t.state * visits.shape[1] + t.action
    add_to_both(view(t.base), view(t.traces), row, x, -step * t.gain, step)


@helper
def _learn(t: Record, error: float) -> float:
    """Returns the change in `gain`."""
    t.td_error = error
    change = error * t.scale if not t.frozen and NEGLIGIBLE < abs(error) < math.inf else 0.0
    t.gain += change
    return change


@helper
def _best(q: Vector, allowed: Integer) -> int:
    """The first of the allowed actions with the highest value."""
    if allowed > 0 and allowed & (allowed - 1) == 0:  # With no choice, nothing need wait for q.
        return min(trailing_zeros(allowed), q.size - 1)
    best, highest, a = 0, -math.inf, -1
    while allowed:  # From one set bit to the next: a test of each bit would often be mispredicted.
        skipped = trailing_zeros(allowed)
        a, allowed = a + skipped + 1, allowed >> skipped >> 1
        if a >= q.size:
            break
        best, highest = a if q[a] > highest else best, max(highest, q[a])
    return best


@helper
def _explore(t: Record, state: Integer, best: int, allowed: Integer) -> int:
    """A random action with probability epsilon, or if even the best has lost most of its value."""
    q, usual, random = view(t.q_values), view(t.usual_values), view(t.random)
    hopeless = False
    if t.patience > 0.0:
        hopeless = q[best] - t.worst_reward < t.patience * (usual[state] - t.worst_reward)
        mean = usual[state] + _USUAL_RATE * (q[best] - usual[state])
        usual[state] = mean if abs(mean) > NEGLIGIBLE else 0.0
    epsilon = t.exploration
    t.exploration = epsilon * t.exploration_decay if epsilon > NEGLIGIBLE else 0.0
    if not (hopeless or (epsilon > 0.0 and uniform(random) < epsilon)):
        return best
    choices: Integer = 0
    for a in range(q.size):
        choices += allowed >> min(a, LAST_MASK_BIT) & 1
    pick: Integer = int(uniform(random) * choices)
    for a in range(q.size):
        pick -= allowed >> min(a, LAST_MASK_BIT) & 1
        if pick < 0:
            return a
    return best


@helper
def td_step(
    t: Record, reward: float, state: Integer, x: Vector, steps: Integer, allowed: Integer
) -> int:
    """Learn from the reward `steps` after the last action, if there was one; choose the next."""
    always_inline()
    q, discount, kept = view(t.q_values), t.discount, t.discount * t.trace_decay
    if steps != 1:
        discount, kept = math.pow(discount, float(steps)), math.pow(kept, float(steps))
    expected, continuing = q[t.action], t.in_episode
    evaluate(t, state, x)
    if continuing:
        change = _learn(t, reward + discount * q[_best(q, allowed)] - expected)
        for a in range(q.size):
            q[a] += change * view(t.q_per_gain)[a]
    else:
        t.in_episode, t.td_error = True, 0.0
        copy_bytes(view(t.base_before), view(t.base)[: t.states])
        copy_bytes(view(t.visits_before), view(t.visits))
        copy_bytes(view(t.usual_values_before), view(t.usual_values))
        t.exploration_before = t.exploration
    best = _best(q, allowed)
    greedy = t.frozen or t.exploration == t.patience == 0.0
    action = best if greedy else _explore(t, state, best, allowed)
    # What follows an exploratory action says nothing of the greedy policy (Watkins).
    t.scale *= kept if action == best or t.printed_order else 0.0
    if t.scale < LEAST_SCALE:
        _settle(t, t.scale)
    if t.printed_order:
        if continuing:
            _add_to_traces(t, view(t.late_features))
        copy_bytes(view(t.late_features), x)
    t.state, t.action = state, action
    if not t.printed_order:
        _add_to_traces(t, x)
    return action


@kernel
def td_end(block: Bytes, reward: float) -> bool:
    """Learn from the last reward of an episode. False if there is no episode."""
    t = header(block, TD)
    if not t.in_episode:
        return False
    _learn(t, reward - view(t.q_values)[t.action])
    if not t.frozen and -math.inf < reward < t.worst_reward:
        t.worst_reward = reward
    _settle(t, 0.0)
    t.in_episode = False
    return True


@kernel
def td_abort(block: Bytes) -> None:
    """Drop the episode under way, if any, and all that was learned during it."""
    t = header(block, TD)
    if t.in_episode:
        _settle(t, 0.0)
        copy_bytes(view(t.base), view(t.base_before)[: t.states])
        copy_bytes(view(t.visits), view(t.visits_before))
        copy_bytes(view(t.usual_values), view(t.usual_values_before))
        t.exploration = t.exploration_before
        t.in_episode = False


@kernel
def td_checked_step(block: Bytes, starting: bool, reward: float, x: Vector, allowed: int) -> int:
    """`td_step` for one state: the action, or a negative status with nothing changed."""
    t = header(block, TD)
    if t.in_episode == starting:
        return IN_EPISODE if starting else NO_EPISODE
    bad = 0
    for j in range(x.size):
        bad += not math.isfinite(x[j])
    if bad:
        return BAD_FEATURES
    if not math.isfinite(t.td_error):
        return DIVERGED
    return td_step(t, reward, np.int64(0), x, np.int64(1), allowed)
