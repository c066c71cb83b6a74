"""The SBF automaton of Tarlton, Mello and Yazidi (2024), as published.

A unit is active when its period divides the step t, and the automaton acts with probability
P = the summed weight of the active units. Drawing one unit by weight and acting if it is active has
exactly that probability. So a step is one look-up in the running totals, however many units there
are or steps were skipped, and only feedback visits every unit.
"""

from typing import Any, Literal

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.learner import RANDOM, SHARE, SavedFields
from rtclock.models.periodic.learner import (
    ACTION_FIELDS,
    MAX_STEPS,
    PeriodicLearner,
    answer,
    may_act,
)
from rtclock.primitives.block import Block, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import header, view
from rtclock.primitives.random import random_state, uniform

MAX_UNITS = 100_000
_LONGEST_SHARE = 0.9  # of the criterion, so that no unit has the answer by itself


def draw_periods(count: int, criterion: int, seed: int = 0) -> NDArray[np.int64]:
    """The paper's units: period 0, and `count - 1` periods drawn from 1 to 0.9 x `criterion`.

    They are distinct wherever that range has room.
    """
    count = check_integer("count", count, 2, MAX_UNITS)
    longest = int(_LONGEST_SHARE * check_integer("criterion", criterion, 2, MAX_STEPS))
    random = np.random.default_rng(check_integer("seed", seed))
    return np.append(0, np.sort(1 + random.choice(longest, count - 1, replace=count > longest + 1)))


LANES = 16
_I32 = ir.IntType(32)
_VECTOR = ir.VectorType(_I32, LANES)


@intrinsic
def count_at_most(_: Any, values: Any, start: Any, limit: Any) -> Any:
    """How many of the int32 `values[start : start + LANES]`, which must exist, are <= `limit`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.gep(context.make_array(values)(context, builder, args[0]).data, [args[1]])
        loaded = builder.load(builder.bitcast(first, _VECTOR.as_pointer()), align=4)
        limits = builder.insert_element(_VECTOR(None), args[2], _I32(0))
        limits = builder.shuffle_vector(limits, limits, _VECTOR(None))
        bits = builder.bitcast(builder.icmp_signed("<=", loaded, limits), ir.IntType(LANES))
        return builder.zext(builder.ctpop(bits), ir.IntType(64))

    if values == types.Array(types.int32, 1, "C"):
        return types.int64(values, types.int64, types.int32), generate
    return None


AUTOMATON = layout(
    **ACTION_FIELDS,
    proportional=np.bool_,
    reward_rate=np.float64,
    punishment_rate=np.float64,
    periods=array(np.float64),
    frequencies=array(np.float64),  # 1 / period, and 0 for the unit that is never active
    weights=array(np.float64),
    receives=array(np.float64),  # Workspace: 1 for the units that gain weight, else 0.
    # The weight before each unit, in units of 1 / WHOLE. Then LANES of padding, which hold WHOLE.
    totals=array(np.int32),
    guide=array(np.int32),  # For `draw >> guide_shift`, a unit at or shortly before the one drawn.
    guide_shift=np.uint64,
    random=array(np.uint64),
)
WHOLE = 2**30
UNITS_PER_CELL = 4  # of the guide, at most, on average
NEGLIGIBLE = 1e-150  # Weights below this become zero, long before they turn subnormal.


@helper
def _is_active(step: float, period: float, frequency: float) -> bool:
    """`step % period == 0` without a division; exact below 2**51 steps."""
    return np.rint(step * frequency) * period == step


@helper
def _drawn_unit(s: Record, draw: np.int32) -> np.uint64:
    """The last unit whose total is at most `draw`. Counting, unlike bisection, never branches."""
    unit, passed = np.int64(view(s.guide)[np.uint64(draw) >> s.guide_shift]), LANES
    while passed == LANES:
        passed = count_at_most(view(s.totals), unit + 1, draw)
        unit += passed
    return np.uint64(unit)  # Unsigned, to spare the check for a negative index.


@kernel
def automaton_add_up(block: Bytes) -> None:
    """Bring the totals and the guide up to date with the weights."""
    s = header(block, AUTOMATON)
    weights, totals, guide = view(s.weights), view(s.totals), view(s.guide)
    for i in range(weights.size):
        totals[i] = np.int32(weights[i] * WHOLE)
    total = np.int32(0)
    for i in range(weights.size):
        totals[i], total = total, np.int32(total + totals[i])
    # Every few units mark the cell after their own, and unmarked cells repeat the one before.
    guide[:] = 0
    shift = s.guide_shift
    for mark in range(weights.size // UNITS_PER_CELL):
        i = mark * UNITS_PER_CELL
        guide[(np.uint64(np.uint32(totals[i])) >> shift) + np.uint64(1)] = i
    unit = guide[0]
    for cell in range(guide.size):
        unit = guide[cell] = max(unit, guide[cell])


@kernel
def automaton_step(block: Bytes, elapsed: int) -> bool:
    """Advance by `elapsed` steps, and say whether to act on the last."""
    s = header(block, AUTOMATON)
    s.now += elapsed
    unit = _drawn_unit(s, np.int32(uniform(view(s.random)) * WHOLE))
    if _is_active(float(s.now), view(s.periods)[unit], view(s.frequencies)[unit]) and may_act(s):
        s.last_action = s.now
        return True
    return False


@vector_helper
def _move_weight(s: Record, step: float, rewarded: bool) -> None:
    """Move a share of the weight to the active units after a reward, and from them otherwise."""
    periods, frequencies, weights = view(s.periods), view(s.frequencies), view(s.weights)
    receives, if_active = view(s.receives), 1.0 if rewarded else 0.0
    for i in range(weights.size):
        receives[i] = if_active if _is_active(step, periods[i], frequencies[i]) else 1.0 - if_active
    giving = receiving = receivers = 0.0
    for i in range(weights.size):
        receiving += weights[i] * receives[i]
        giving += weights[i] * (1.0 - receives[i])
        receivers += receives[i]
    if receivers == 0:
        return
    rate = s.reward_rate if rewarded else s.punishment_rate
    kept, growth, share = 1.0 - rate, 1.0, rate * giving / receivers
    if s.proportional and receiving > 0:
        growth, share = 1.0 + rate * giving / receiving, 0.0
    for i in range(weights.size):
        weight = weights[i] * (growth if receives[i] > 0 else kept) + share * receives[i]
        weights[i] = weight if weight > NEGLIGIBLE else 0.0


@kernel
def automaton_feedback(block: Bytes, rewarded: bool, steps_ago: int) -> bool:
    """Learn from the action of `steps_ago` steps ago. False if it awaits no outcome."""
    s = header(block, AUTOMATON)
    step = answer(s, steps_ago)
    if step and not s.frozen:
        _move_weight(s, float(step), rewarded)
        automaton_add_up(block)
    return step > 0


Rule = Literal["uniform", "proportional"]
_RANDOM_STREAM = 51
_ROUNDING = 1e-6  # in the sum of the weights; the guide has room for thirty times as much
# A unit stands in for one whose period is this near: a share of that period, or of the longest.
_NEAR, _NEAR_OF_LONGEST = 0.1, 0.01
_MOST_MISPLACED = 0.1  # of the weight


def _check_periods(periods: ArrayLike) -> NDArray[np.float64]:
    wanted = f"periods must be a list of 1 to {MAX_UNITS:,} whole numbers from 0 to {MAX_STEPS:,}"
    try:
        steps = np.asarray(periods, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}: {error}.") from error
    if steps.ndim != 1 or not 1 <= steps.size <= MAX_UNITS:
        raise InputError(f"{wanted}; its shape is {steps.shape}.")
    if (bad := steps[steps != np.clip(np.rint(steps), 0, MAX_STEPS)]).size:
        raise InputError(f"{wanted}, not {bad[0]:g}.")
    return steps


class SbfAutomaton(PeriodicLearner):
    """On/off oscillators vote on each step, by weight, on whether to act (Tarlton et al., 2024).

    A unit is active when its period divides the step; period 0 never is. A reward moves the share
    `reward_rate` (alpha) of the inactive units' weight to the active ones, and an unrewarded action
    moves `punishment_rate` (beta) of the active units' weight to the rest. `rule` says whether the
    receivers share it equally or by their weights. Actions are at least `min_gap` steps apart.

    There may be 100,000 `periods`; `draw_periods` in this module draws the paper's. Weights start
    equal. `carry_over` gives each saved weight to the unit of the same period in time or, failing
    that, the next longer. It raises InputError if over a tenth of the weight has no unit near.
    """

    KIND = "SBF automaton"
    _step, _feedback = staticmethod(automaton_step), staticmethod(automaton_feedback)

    def __init__(
        self,
        periods: ArrayLike,
        seed: int = 0,
        *,
        reward_rate: float = 0.1,
        punishment_rate: float = 0.1,
        rule: Rule = "uniform",
        min_gap: int = 1,
    ) -> None:
        steps = _check_periods(periods)
        if rule not in ("uniform", "proportional"):
            raise InputError(f"rule must be 'uniform' or 'proportional', not {rule!r}.")
        scalars = {
            "reward_rate": check_number("reward_rate", reward_rate, 0, 1),
            "punishment_rate": check_number("punishment_rate", punishment_rate, 0, 1),
            "min_gap": check_integer("min_gap", min_gap, 1, MAX_STEPS),
        }
        guide_bits = (steps.size // UNITS_PER_CELL).bit_length()
        block = Block(
            AUTOMATON,
            **scalars,
            proportional=rule == "proportional",
            periods=steps,
            frequencies=(steps > 0) / np.maximum(steps, 1),
            weights=np.full(steps.size, 1 / steps.size),
            receives=steps.size,
            totals=np.full(steps.size + LANES, WHOLE),
            guide=2**guide_bits + 2,  # A total of WHOLE marks the last of these.
            guide_shift=WHOLE.bit_length() - 1 - guide_bits,
            random=random_state(seed, _RANDOM_STREAM),
        )
        automaton_add_up(block.bytes)
        periods = steps.astype(np.int64).tolist()
        super().__init__(block, {"periods": periods, "seed": int(seed), "rule": rule, **scalars})

    def saved_fields(self) -> SavedFields:
        weights = SHARE._replace(high=1 + _ROUNDING)
        return {**super().saved_fields(), "weights": weights, "random": RANDOM}

    def after_loading(self) -> None:
        super().after_loading()
        if abs((total := self.weights.sum()) - 1) > _ROUNDING:
            raise InputError(f"the saved weights add up to {total:g}, not 1.")
        self._set_weights(self.weights)

    def _set_weights(self, weights: NDArray[np.float64]) -> None:
        self.block["weights"] = np.where(weights > NEGLIGIBLE, weights, 0)
        automaton_add_up(self.block.bytes)

    def _take_knowledge(self, saved: Self, step_ratio: float) -> None:
        """Each saved unit's weight goes to the units of its period in time, or the next longer.

        Longer, because an action just after a reward collects it, and one just before does not.
        """
        weights = saved.weights
        if step_ratio == 1 and np.array_equal(saved.periods, self.periods):
            self._set_weights(weights)
            return
        if weights.min() == weights.max():  # It has learned nothing.
            return
        own, kind, alike = np.unique(self.periods, return_inverse=True, return_counts=True)
        wanted = np.maximum(np.rint(saved.periods * step_ratio), saved.periods > 0)
        heirs = np.minimum(np.searchsorted(own, wanted), own.size - 1)
        near = np.maximum(_NEAR * wanted, max(1, step_ratio, _NEAR_OF_LONGEST * own[-1]))
        shorter = np.maximum(heirs - 1, 0)
        heirs = np.where((own[heirs] - wanted > near) & (own[shorter] > 0), shorter, heirs)
        misplaced = (np.abs(own[heirs] - wanted) > near) | ((own[heirs] == 0) != (wanted == 0))
        if (lost := weights[misplaced].sum()) > _MOST_MISPLACED:
            raise InputError(
                f"{lost:.0%} of the saved automaton's weight is on periods that this one lacks, "
                f"such as {wanted[np.argmax(weights * misplaced)]:.0f} steps: give it such units."
            )
        # What all saved units had alike is no knowledge, and keeps new units in the running.
        common = 0.0 if step_ratio == 1 else weights.min()
        inherited = np.bincount(heirs, weights - common, own.size) / alike
        self._set_weights(inherited[kind] + common * weights.size / kind.size)

    @property
    def periods(self) -> NDArray[np.int64]:
        """Each unit's, in steps."""
        return self.block["periods"].astype(np.int64)

    @property
    def weights(self) -> NDArray[np.float64]:
        """A copy of the units' weights, which sum to 1."""
        return self.block["weights"].copy()

    @property
    def probability(self) -> float:
        """The summed weight of the units that are active now: the chance of acting."""
        periods = self.periods
        return float(self.weights[(periods > 0) & (self.now % np.maximum(periods, 1) == 0)].sum())
