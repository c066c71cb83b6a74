"""Checks the tick and the loop's slot against their reference, on generated histories."""

import dataclasses
import math
from functools import cache
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from rtclock.engine.control_law import control_law
from rtclock.engine.engine import Engine
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.model import TimeModel
from rtclock.perception.zones import Zone
from rtclock.simulation.robot import SimulatedRobot
from rtclock.testing.lockstep import Lockstep
from rtclock.testing.properties import search_settings

BEAMS = 48
# No beam lies on the edge of a lane or a zone, where rounding would decide.
VIEWS = {
    "round": 0.01 + np.arange(BEAMS) * (math.tau / BEAMS),
    "ahead": 0.01 + np.radians(2.03) * (np.arange(BEAMS) - BEAMS // 2),
}
SETTINGS: dict[str, Any] = {  # Short waits, so that a short history sees their ends.
    "tick_s": 1 / 32,
    "strict": True,  # The usual rule rests on a worker, and has properties of its own.
    "intervals": 2,
    "step_s": 0.125,
    "answer_wait_s": 0.375,
    "min_gap_s": 0.125,
    "reward_wait_s": 0.375,
    "max_period_s": 2.0,
    "cue_step_s": 0.0625,
    "cue_trial_s": 0.75,
    "start_cues": (0, 2),
    "cue_agent": {"situations": 6, "actions": 3},
}


@control_law(
    state=dict.fromkeys(("free_m", "near_m", "sum_m", "age_s", "door", "since_s"), 0),
    params={"speed": 0.5, "ask": 0},
)
def busy_law(robot: Any) -> None:
    """Reads all that it is shown, and does once what `ask` says. The reference runs it too."""
    state, now, door = robot.state, robot.now, robot.zones.door
    state.free_m, state.near_m = robot.clearance(0.53), robot.nearest(-0.3, 0.5)
    state.door, state.since_s = door.open - 2 * door.blocked, door.since_s
    state.sum_m = state.age_s = 0.0
    for beam in range(BEAMS):
        state.sum_m += min(robot.scan_m[beam], 9.0) * (beam + 1)
        state.age_s += min(robot.ages_s[beam], 9.0)
    robot.commands[0] = robot.params.speed if state.free_m > 0.7 else 0.0
    robot.commands[7] += robot.params.speed / 4
    ask, on = robot.params.ask % 16, robot.params.ask >= 16
    robot.params.ask = 0.0
    if ask == 1:
        robot.push_tone()
    elif ask == 2:
        robot.push_cue(0, on)
    elif ask == 3:
        robot.push_reward(1.0, now.actions if on else 0)
    elif ask == 4:
        robot.read_interval(1)
        robot.start_interval(1)
    elif ask == 5:
        robot.in_view(door, on)
        robot.observe(robot.zones.lift, on)
    elif ask == 6:
        robot.push_tone()
        robot.commands[1] = robot.scan_m[BEAMS] if on else math.nan


@cache
def model_for(view: str) -> TimeModel:
    """No estimate is made with it, so one calibration serves every view."""
    if view == "round":
        model = calibrate(SimulatedRobot(seed=1, beams=BEAMS).record(40), max_interval_s=1.0)
    else:
        model = model_for("round")
    return dataclasses.replace(model, angles_rad=VIEWS[view])


def _one(*choices: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(choices)


_FLAG, _SENDER = st.booleans(), _one("user", "link")
_TICKS, _FEW_TICKS = _one(1, 2, 3, 5, 8, 13, 36), _one(1, 0, 2, 4)
_RANGE_M = _one(4.0, 1.5, 0.5, 0.25, math.inf, math.nan, 0.0, -math.inf)
_PATCH = st.tuples(st.integers(-8, 8), _one(1, 2, 3, 7, 14, 15, BEAMS), _RANGE_M)
_REWARD = _one(1.0, 0.0, -0.5)


class TickMachine(RuleBasedStateMachine):
    """A sensor keeps scanning a scene while rules change it, send events and let time pass."""

    @initialize(
        view=_one(*VIEWS),
        learners=_one(
            ("agent", "period", "cue"), ("agent", "automaton", "cue"), ("agent", "cue"), ("period",)
        ),
        task=_one("both", "cue", "discrimination", "fixed-interval", None),
        lacks=st.sets(_one("law", "model", "zones", "silence", "sectors"), max_size=3),
        door=st.fixed_dictionaries(
            {"tones": _FLAG, "cue": _one(None, 0, 1), "active": _one("open", "blocked")}
        ),
        more=st.fixed_dictionaries(
            {
                "open_space": _FLAG,
                "reward_delay_s": _one(0.0, 0.125),
                "cue_clock": _one("wall", "felt"),
            }
        ),
    )
    def start(self, view: str, learners: Any, task: Any, lacks: Any, door: Any, more: Any) -> None:
        zones = {
            "door": Zone(-12, 20, near_m=1.0, far_m=2.0, settle_s=0.1875, **door),
            "lift": Zone(settle_s=0.25, cue=3),
        }
        has_law = not {"law", "zones"} & lacks
        self.view, self.has_sectors = view, "sectors" not in lacks
        engine = Engine(
            None if "model" in lacks else model_for(view),
            learners=learners,
            zones={} if "zones" in lacks else zones,
            **SETTINGS | more,
        )
        law = busy_law if has_law else None
        self.both = Lockstep(engine, VIEWS[view], law, task, "silence" not in lacks)
        self.out = self.both.model.out
        self.scene_m = np.full(BEAMS, 4.0, np.float32)
        self.turn_ticks, self.noisy, self.ticks = 3, True, 0
        self.wait(4)

    @rule(ticks=_TICKS)
    def wait(self, ticks: int) -> None:
        for _ in range(ticks):
            self._sense()
            self.both.tick()

    def _sense(self) -> None:
        self.ticks += 1
        if not self.turn_ticks:
            return
        turn, part = divmod(self.ticks, self.turn_ticks)
        scan_m = self.scene_m * np.float32(1 + self.noisy * (turn % 5) / 512)
        if self.has_sectors and part < 2:
            self.both.sector(40 - 24 * part, np.roll(scan_m, 24 * part - 40)[:24])
        if part == self.turn_ticks - 1:
            self.both.scan(scan_m)

    @rule(patches=st.lists(_PATCH, max_size=3), ticks=_TICKS, lasts=_FLAG)
    def change_scene(self, patches: Any, ticks: int, lasts: bool) -> None:
        before, self.scene_m = self.scene_m, np.full(BEAMS, 4.0, np.float32)
        front = int(np.abs(VIEWS[self.view]).argmin())
        for offset, width, range_m in patches:
            self.scene_m[(front + offset - width // 2 + np.arange(width)) % BEAMS] = range_m
        self.wait(ticks)
        if not (lasts and np.isfinite(self.scene_m).any()):
            self.scene_m = before

    @rule(ranges_m=st.lists(_one(1.5, 4.0, 0.5), min_size=1, max_size=5), ticks=_one(9, 3, 13))
    def move_door(self, ranges_m: list[float], ticks: int) -> None:
        for range_m in ranges_m:
            self.change_scene([(0, 30, range_m)], ticks, True)

    @rule(turn_ticks=_one(3, 1, 7, 12, 30, 0), noisy=_FLAG, ticks=_one(13, 36, 70), lasts=_FLAG)
    def change_sensor(self, turn_ticks: int, noisy: bool, ticks: int, lasts: bool) -> None:
        self.turn_ticks, self.noisy = turn_ticks, noisy
        self.wait(ticks)
        self.turn_ticks, self.noisy = turn_ticks if lasts and 0 < turn_ticks < 12 else 3, True

    @rule(range_m=_RANGE_M, first=st.integers(0, BEAMS - 1), count=_one(1, 4, 30), whole=_FLAG)
    def send_more(self, range_m: float, first: int, count: int, whole: bool) -> None:
        if whole:
            self.both.scan(np.full(BEAMS, range_m, np.float32))
        else:
            self.both.sector(first, np.full(count, range_m, np.float32))

    @rule(ticks=_one(1, 3))
    def disconnect(self, ticks: int) -> None:
        self.both.disconnect(True)
        self.wait(ticks)
        self.both.disconnect(False)

    @rule(periods=_one(0.5, 1, 2, 5.5, 9, 1000), ticks=_one(0, 3, 70))
    def overrun(self, periods: float, ticks: int) -> None:
        self._sense()
        self.both.tick(periods)
        self.wait(ticks)

    @rule(sender=_SENDER, number=_one(0, 1, 2), ticks=_FEW_TICKS)
    def tone(self, sender: str, number: int, ticks: int) -> None:
        self.both.send(sender, "TONE", 0, number)
        self.wait(ticks)

    @rule(
        newest=_FLAG, seconds=_one(0.2, 0.9), informative=_one(True, True, False), ticks=_FEW_TICKS
    )
    def estimate(self, newest: bool, seconds: float, informative: bool, ticks: int) -> None:
        if waiting := self.both.unanswered:
            result = seconds, seconds / 2, seconds * 2, informative
            self.both.send("estimator", "ESTIMATE", *waiting.pop(-newest), *result)
        self.wait(ticks)

    @rule(
        lengths=st.lists(_one(2, 5, 9, 52), min_size=1, max_size=2),
        newest=_FLAG,
        ticks=_FEW_TICKS,
        rewarded=_FLAG,
        back=_one(None, 0, 1),
    )
    def trials(self, lengths: Any, newest: bool, ticks: int, rewarded: bool, back: Any) -> None:
        del self.both.unanswered[:]
        for length in lengths:
            self.tone("link", 1, length)
            self.tone("link", 2, 1)
        self.estimate(newest, 0.4, True, ticks)
        if rewarded:
            self.reward("link", 0, [back], 1.0, 1)

    @rule(
        sender=_SENDER,
        channel=_one(0, 0, 1, 2, 3),
        backs=st.lists(_one(None, 0, 1, 2, -1), min_size=1, max_size=3),
        value=_REWARD,
        ticks=_FEW_TICKS,
    )
    def reward(self, sender: str, channel: int, backs: Any, value: float, ticks: int) -> None:
        """Each is for the action so many before the latest, or has no number."""
        for back in backs:
            number = 0 if back is None else max(self.out.actions - back, 1)
            self.both.send(sender, "REWARD", channel, number, value)
        self.wait(ticks)

    @rule(ticks=_FEW_TICKS)
    def lose_events(self, ticks: int) -> None:
        self.both.send("link", "LOST")
        self.wait(ticks)

    @rule(
        sender=_SENDER,
        changes=st.lists(st.tuples(_one(0, 1, 2, 7), _FLAG, _one(0, 0, 1), _FEW_TICKS), max_size=4),
    )
    def cues(self, sender: str, changes: Any) -> None:
        for cue, on, repeated, ticks in changes:
            self.both.send(sender, "CUE", cue, repeated, float(on))
            self.wait(ticks)

    @rule(
        pulse=_FEW_TICKS,
        then=st.lists(_one("reward", "stray", "loss", "wait", "again"), max_size=3),
    )
    def cue_trial(self, pulse: int, then: list[str]) -> None:
        """Two, since the agent only waits in a situation that is new to it."""
        for _ in range(2):
            self.cues("link", [(0, False, 0, 0), (0, True, 0, pulse), (0, False, 0, 1)])
            for _ in range(10):
                if self.both.model.cue_trials.awaits == "action":
                    self.wait(1)
        for what in then:
            if what == "loss":
                self.lose_events(1)
            elif what == "wait":
                self.wait(13)
            elif what == "again":
                self.cues("link", [(0, True, 0, 0)])
            else:
                self.reward("link", 0, [None if what == "reward" else -1], 1.0, 1)

    @rule(timer=_one(1, 2), calls=st.lists(st.tuples(_FLAG, _FEW_TICKS), min_size=1, max_size=4))
    def intervals(self, timer: int, calls: Any) -> None:
        del self.both.unanswered[:-1]
        for starts, ticks in calls:
            self.both.send("user", "START_INTERVAL" if starts else "READ_INTERVAL", timer)
            self.wait(ticks)
        self.estimate(False, 0.3, True, 1)

    @rule(in_trial=_FLAG)
    def change_model(self, in_trial: bool) -> None:
        if in_trial:
            self.tone("user", 1, 2)
        self.both.set_model(model_for(self.view))
        self.wait(2)
        if in_trial:
            self.tone("user", 2, 1)
            self.estimate(True, 0.2, True, 1)

    @rule(kind=_one("ZONE_OBSERVED", "ZONE_IN_VIEW"), zone=_one(0, 1), on=_FLAG, ticks=_TICKS)
    def tell_zone(self, kind: str, zone: int, on: bool, ticks: int) -> None:
        if self.both.model.zones:
            self.both.send("user", kind, zone, 0, float(on))
        self.wait(ticks)

    @rule(speed=_one(0.5, 0.0, -3.0), ask=_one(0, 1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 6), on=_FLAG)
    def set_parameters(self, speed: float, ask: int, on: bool) -> None:
        self.both.send("user", "SET_PARAMETER", 0, 0, speed)
        self.both.send("user", "SET_PARAMETER", 1, 0, ask + 16.0 * on)
        self.wait(2)

    @rule(epoch_s=_one(100.0, -7.0), pace=_one(0.5, 2.0, math.nan))
    def set_clocks(self, epoch_s: float, pace: float) -> None:
        self.both.send("user", "SET_CLOCK", 0, 0, epoch_s)
        self.both.report_pace(pace)

    @rule(sender=_SENDER, count=_one(7, 9, 30))
    def flood(self, sender: str, count: int) -> None:
        for index in range(count):
            self.both.send(sender, "CUE", 1, 0, float(index % 2))

    @invariant()
    def the_learners_were_told_the_same(self) -> None:
        self.both.compare_learners()


def check_tick(seed: int = 0, examples: int = 100) -> None:
    """Raises AssertionError at a difference, with the shortest history found in its notes."""
    seeded: Any = hypothesis.seed(seed)(lambda: TickMachine())  # It marks what it is given.
    run_state_machine_as_test(seeded, settings=search_settings(examples, stateful_step_count=30))
