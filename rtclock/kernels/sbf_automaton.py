"""The SBF automaton of Tarlton, Mello and Yazidi (2024).

A unit is active when its period divides the step t, and the automaton acts with probability
P = the summed weight of the active units. Drawing one unit by weight and acting if it is active has
exactly that probability. So a step is one search of the running totals, O(log units) however many
steps were skipped, and only feedback visits every unit.
"""

import numpy as np
from numpy.typing import NDArray

from rtclock.kernels.periodic_actions import ACTION_FIELDS, answer, may_act
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import header, view
from rtclock.primitives.random import uniform

AUTOMATON = layout(
    **ACTION_FIELDS,
    proportional=np.bool_,
    reward_rate=np.float64,
    punishment_rate=np.float64,
    periods=array(np.float64),
    frequencies=array(np.float64),  # 1 / period, and 0 for the unit that is never active
    weights=array(np.float64),
    totals=array(np.int64),  # of the weights before each unit, in units of 1 / WHOLE
    random=array(np.uint64),
)
WHOLE = 2.0**53
_NEGLIGIBLE = 1e-150  # Weights below this become zero, long before they turn subnormal.


@helper
def _is_active(step: float, period: float, frequency: float) -> bool:
    """`step % period == 0` without a division; exact below 2**51 steps."""
    return np.rint(step * frequency) * period == step


@helper
def _drawn_unit(totals: NDArray[np.int64], draw: int) -> int:
    """The last unit whose total is at most `draw`, found without unpredictable branches."""
    unit, count = np.uint64(0), np.uint64(totals.size)
    while count > 1:
        half = count >> np.uint64(1)
        unit += half * np.uint64(totals[unit + half] <= draw)
        count -= half
    return unit


@kernel
def automaton_step(block: Bytes, elapsed: int) -> bool:
    """Advance by `elapsed` steps, and say whether to act on the last."""
    s = header(block, AUTOMATON)
    s.now += elapsed
    unit = _drawn_unit(view(s.totals), np.int64(uniform(view(s.random)) * WHOLE))
    if _is_active(float(s.now), view(s.periods)[unit], view(s.frequencies)[unit]) and may_act(s):
        s.last_action = s.now
        return True
    return False


@vector_helper
def _move_weight(s: Record, step: float, rewarded: bool) -> None:
    """Move a share of the weight to the active units after a reward, and from them otherwise."""
    periods, frequencies, weights = view(s.periods), view(s.frequencies), view(s.weights)
    giving = receiving = receivers = 0.0
    for i in range(weights.size):
        receives = _is_active(step, periods[i], frequencies[i]) == rewarded
        weight = weights[i]
        receiving += weight if receives else 0.0
        giving += 0.0 if receives else weight
        receivers += 1.0 if receives else 0.0
    if receivers == 0:
        return
    rate = s.reward_rate if rewarded else s.punishment_rate
    growth, share = 1.0, rate * giving / receivers
    if s.proportional and receiving > 0:
        growth, share = 1.0 + rate * giving / receiving, 0.0
    for i in range(weights.size):
        receives = _is_active(step, periods[i], frequencies[i]) == rewarded
        weight = weights[i] * (growth if receives else 1.0 - rate) + (share if receives else 0.0)
        weights[i] = weight if weight > _NEGLIGIBLE else 0.0


@kernel
def automaton_feedback(block: Bytes, rewarded: bool, steps_ago: int) -> bool:
    """Learn from the action of `steps_ago` steps ago. False if it awaits no outcome."""
    s = header(block, AUTOMATON)
    step = answer(s, steps_ago)
    if step and not s.frozen:
        _move_weight(s, float(step), rewarded)
        weights, totals, total = view(s.weights), view(s.totals), 0
        for i in range(weights.size):
            totals[i] = total
            total += np.int64(weights[i] * WHOLE)
    return step > 0
