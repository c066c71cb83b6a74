"""The fixed-interval task: a reward comes once a period, and waits `hold` steps to be collected."""

import msgspec
import numpy as np

from rtclock.errors import InputError, check_integer, check_number
from rtclock.primitives.block import Block, Bytes, array, layout
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import header, view
from rtclock.primitives.random import random_state, uniform

FIXED_INTERVAL = layout(
    period=np.float64,
    hold=np.int64,
    jitter=np.float64,
    reward_probability=np.float64,
    probe_probability=np.float64,
    probe_periods=np.int64,
    random=array(np.uint64),
    now=np.int64,
    offered=np.int64,
    collected=np.int64,
    expires=np.int64,  # The first step at which the latest reward is gone.
    # The interval under way
    due=np.float64,  # before jitter, which therefore does not add up
    onset=np.int64,
    pays=np.bool_,
    is_probe=np.bool_,
)
MAX_CATCH_UP = 64  # intervals


@kernel
def interval_advance(block: Bytes, elapsed: int) -> None:
    """Let `elapsed` steps pass. Beyond MAX_CATCH_UP intervals, `offered` grows by its mean."""
    s = header(block, FIXED_INTERVAL)
    s.now += elapsed
    if s.now < s.onset:
        return
    passed_over = np.floor((s.now - s.due) / s.period) - MAX_CATCH_UP
    if passed_over > 0:
        intervals = passed_over / (1 + s.probe_probability * (s.probe_periods - 1))
        s.offered += int(intervals * (1 - s.probe_probability) * s.reward_probability + 0.5)
        s.due += passed_over * s.period
    random = view(s.random)
    while s.now >= s.onset:
        if s.pays:
            s.offered += 1
            s.expires = s.onset + s.hold
        s.is_probe = uniform(random) < s.probe_probability
        s.pays = (uniform(random) < s.reward_probability) & (not s.is_probe)
        s.due += s.period * (s.probe_periods if s.is_probe else 1)
        s.onset = int(s.due + s.period * s.jitter * (2 * uniform(random) - 1) + 0.5)


@kernel
def interval_collect(block: Bytes) -> bool:
    """Act now. Returns whether a reward was waiting."""
    s = header(block, FIXED_INTERVAL)
    if s.now >= s.expires:
        return False
    s.expires = 0
    s.collected += 1
    return True


_RANDOM_STREAM = 52
_MAX_SECONDS = 1e7
_MAX_STEPS = 2**40
_MAX_JITTER = 0.45  # Below a half, rewards keep their order.
_MAX_PROBE_PERIODS = 100


class FixedIntervalTask(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A reward comes at each multiple of `period_s`, and an action within `hold_s` collects it.

    Each comes early or late by up to `jitter` periods, uniformly. A share `probe_probability` of
    intervals are probes, which last `probe_periods` periods and end without a reward.

    `jitter` is at most 0.45. A share `reward_probability` of rewards are not omitted, and each
    replaces any that is still waiting.
    """

    period_s: float = 3.0
    hold_s: float = 0.5  # At least one step, so 0 asks for the exact step.
    reward_probability: float = 1.0
    jitter: float = 0.0
    probe_probability: float = 0.0
    probe_periods: int = 3

    def __post_init__(self) -> None:
        for name, high, above in (
            ("period_s", _MAX_SECONDS, True),
            ("hold_s", _MAX_SECONDS, False),
            ("reward_probability", 1.0, False),
            ("jitter", _MAX_JITTER, False),
            ("probe_probability", 1.0, False),
        ):
            value = check_number(name, getattr(self, name), 0, high, above=above)
            msgspec.structs.force_setattr(self, name, value)
        periods = check_integer("probe_periods", self.probe_periods, 1, _MAX_PROBE_PERIODS)
        msgspec.structs.force_setattr(self, "probe_periods", periods)

    def hold_steps(self, step_s: float) -> int:
        """`hold_s` in whole steps, and at least one."""
        return max(1, round(min(self.hold_s / step_s, _MAX_STEPS)))

    def build(self, step_s: float, seed: int) -> Block:
        """The state that `interval_advance` and `interval_collect` work on."""
        period = self.period_s / check_number("step_s", step_s, 0, above=True)
        if not 1 <= period <= _MAX_STEPS:
            raise InputError(
                f"period_s ({self.period_s:g}) must last from 1 to {_MAX_STEPS:,} steps of "
                f"{step_s:g} s: change the period or the rate."
            )
        return Block(
            FIXED_INTERVAL,
            period=period,
            hold=self.hold_steps(step_s),
            jitter=self.jitter,
            reward_probability=self.reward_probability,
            probe_probability=self.probe_probability,
            probe_periods=self.probe_periods,
            random=random_state(seed, _RANDOM_STREAM),
        )
