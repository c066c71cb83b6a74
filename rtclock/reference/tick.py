"""The engine's tick within a loop, from docs/programs.md, drive.md and safety.md.

It leaves out the built-in tasks. Perception is outside it: a timer is the list of the scans that
it was given, and estimates and the pace come in as inputs. Times are in slots.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from rtclock.reference.learning import Acts, CueTrials, Event, Trials
from rtclock.reference.sight import Sector, Sight
from rtclock.reference.zones import Zone

_COUNTS = """slot elapsed actions unclaimed_rewards scans tone informative action_number was_correct
    episodes correct skipped act_now act_number act_reward acts rewarded_acts cue_action felt_s
    cue_action_number cue_reward cue_trials rewarded_cue_trials skipped_cue_trials cue_overflows"""
_UNKNOWNS = "interval_s seconds low high reward"


def scan_period(gaps: Sequence[float]) -> float:
    """The mean gap, with one in which scans were lost counted as several."""
    usual = statistics.median_high(gaps)
    usual = usual if usual >= statistics.fmean(gaps) / 2 else statistics.fmean(gaps)
    runs = (gaps[first:last] for last in range(len(gaps) + 1) for first in range(last + 1))
    lateness = max(len(run) - sum(run) / usual for run in runs)
    return sum(gaps) / sum(max(1, math.floor(gap / usual - lateness + 0.5 + 1e-9)) for gap in gaps)


@dataclass
class Timer:
    scans: list[Sequence[float]] = field(default_factory=list)
    starting: bool = False
    running: bool = False
    holed: bool = False
    started: int = 0
    fed: int = 0
    asked: int | None = None
    veto: str = ""  # Why its latest estimate cannot be informative.
    reading: tuple[float, ...] = (math.nan,) * 4


class Law:
    """The `robot` that a law's own Python function is given."""

    def __init__(self, function: Callable[..., None], state: Any, params: Any) -> None:
        self.function = function
        self.state, self.params = SimpleNamespace(**state), SimpleNamespace(**params)
        self.asks: list[Event] = []

    def run(self, e: "Engine") -> list[float] | None:
        """Its commands, or None if it fails."""
        self.now, self.commands = e.out, e.out.commands.copy()
        self.scan_m = e.sight.scan_m()
        self.nearest, self.clearance = e.sight.nearest, e.sight.clearance
        self.ages_s = [(e.out.slot - when) * e.s.tick_s for when, _ in e.sight.said]
        self.zones = SimpleNamespace()
        for index, (name, z) in enumerate(zip(e.s.zones, e.zones, strict=True)):
            seen = {"open": z.state == "OPEN", "blocked": z.state == "BLOCKED"}
            setattr(self.zones, name, SimpleNamespace(index=index, since_s=z.since_s, **seen))
        before = vars(self.state).copy()
        try:
            self.function(self)
            if all(map(math.isfinite, self.commands)):
                return [min(max(each, -1.0), 1.0) for each in self.commands]
        except (ValueError, IndexError):
            pass
        self.state, self.asks = SimpleNamespace(**before), []
        return None

    def start_interval(self, index: int) -> None:
        self.asks.append(Event("START_INTERVAL", 1 + index))

    def read_interval(self, index: int) -> None:
        self.asks.append(Event("READ_INTERVAL", 1 + index))

    def push_tone(self) -> None:
        self.asks.append(Event("TONE"))

    def push_cue(self, cue: int, on: bool) -> None:
        self.asks.append(Event("CUE", cue, value=on))

    def push_reward(self, value: float, answers: int) -> None:
        self.asks.append(Event("REWARD", 0, answers, value))

    def in_view(self, zone: Any, seen: bool) -> None:
        self.asks.append(Event("ZONE_IN_VIEW", zone.index, value=seen))

    def observe(self, zone: Any, is_open: bool) -> None:
        self.asks.append(Event("ZONE_OBSERVED", zone.index, value=is_open))


class Engine:
    """`s` has an engine's settings. A learner that is off is None, as is the law if there is none.

    `longest_s` is the model's longest interval, or None without a model.
    """

    def __init__(
        self,
        s: Any,
        angles_rad: Sequence[float],
        longest_s: float | None,
        law: Law | None,
        *,
        agent: Any,
        periodic: Any,
        cue_agent: Any,
        silence_punishes: bool,
    ) -> None:
        self.s, self.law, self.longest_s = s, law, longest_s
        self.silence_punishes = silence_punishes
        numbers = dict.fromkeys(_COUNTS.split(), 0) | dict.fromkeys(_UNKNOWNS.split(), math.nan)
        self.out = SimpleNamespace(**numbers, action=-1, outcome="LEARNED", commands=[0.0] * 8)
        self.out.faults, self.out.cues = set(), set()
        self.sight = Sight(angles_rad, s.open_space)
        self.timers = [Timer() for _ in range(1 + s.intervals)]
        self.trials, self.acts = Trials(self, agent), Acts(self, periodic)
        self.cue_trials = CueTrials(self, cue_agent)
        self.zones = [Zone(self, zone) for zone in s.zones.values()]
        self.latest_m: Sequence[float] = []
        self.scanned = -math.inf
        self.gaps: list[float] = []
        self.arrived = 0
        self.period = self.epoch_s = self.missed = self.driven_unchanged = 0.0

    @property
    def has_model(self) -> bool:
        return self.longest_s is not None

    @property
    def hole_limit(self) -> float:
        return max(self.slots(self.s.hole_s), min(3.5 * self.period, 0.9 / self.s.tick_s))

    def slots(self, seconds: float) -> int:
        return math.ceil(seconds / self.s.tick_s - 1e-6)

    def number_action(self) -> int:
        self.out.actions += 1
        return self.out.actions

    def request_estimate(self, timer: int) -> None:
        self.timers[timer].asked = self.out.slot
        self.out.requests.add(timer)
        self.out.news.add("REQUEST")

    def tick(
        self,
        elapsed: int,
        scan_m: Sequence[float] | None,
        sectors: Sequence[Sector],
        disconnected: bool,
        pace: float,
        events: Sequence[Event],
    ) -> None:
        out, faults_before = self.out, self.out.faults.copy()
        out.slot += elapsed
        out.elapsed, out.elapsed_s, out.pace = elapsed, elapsed * self.s.tick_s, pace
        out.time_s, out.news, out.requests = out.slot * self.s.tick_s, set(), set()
        out.wall_s = self.epoch_s + out.time_s
        out.felt_s += out.elapsed_s * (1 if math.isnan(pace) else pace)
        if scan_m is not None:
            self._note_scan(scan_m)
        if disconnected:
            self.scanned = -math.inf
        self.sight.look(out.slot, elapsed, self.hole_limit, scan_m, sectors)
        out.faults = out.faults & {"LAW"} | self._scan_faults() | self._deadline_faults()
        if self.law:
            events, self.law.asks = [*self.law.asks, *events], []
        for event in events:
            self._take(event)
        for zone in self.zones:
            zone.advance(scan_m is not None)
        self.trials.advance()
        for index in range(len(self.timers) * self.has_model):
            self._run_timer(index, scan_m is not None)
        self.acts.advance()
        self.cue_trials.advance()
        if self.law and not out.faults:
            out.commands = self.law.run(self)
            out.faults = set() if out.commands else {"LAW"}
        if out.faults:
            out.commands = [0.0] * 8
        if out.faults != faults_before:
            out.news.add("FAULT")

    def _note_scan(self, scan_m: Sequence[float]) -> None:
        gap = self.out.slot - self.arrived
        if self.arrived and gap <= max(self.slots(self.s.hole_s), 0.9 / self.s.tick_s):
            longest = 8 * self.period if len(self.gaps) >= 8 else math.inf
            self.gaps = [*self.gaps[-31:], min(gap, longest)]
            self.period = scan_period(self.gaps)
        self.latest_m, self.scanned, self.arrived = scan_m, self.out.slot, self.out.slot
        self.out.scans += 1

    def _scan_faults(self) -> set[str]:
        self.driven_unchanged += self.out.elapsed * any(self.out.commands)
        if self.sight.changed:
            self.driven_unchanged = 0
        if self.out.slot - self.scanned > self.hole_limit:
            return {"STALE_SCANS"}
        if self.sight.blind:
            return {"BLIND_SCANS"}
        return {"FROZEN_SCANS"} if self.driven_unchanged >= self.slots(1.0) else set()

    def _deadline_faults(self) -> set[str]:
        """Each tick forgives `miss_budget` of a missed slot. The fault lasts until all are."""
        share = self.s.miss_budget
        budget = share / self.s.tick_s
        self.missed = min(max(self.missed + self.out.elapsed - 1 - share, 0), 2 * budget + 1)
        allowed = 0 if "MISSED_DEADLINES" in self.out.faults else budget
        return {"MISSED_DEADLINES"} if self.missed > allowed else set()

    def _take(self, event: Event) -> None:
        match event.kind:
            case "TONE":
                self.trials.tone(event.number)
            case "REWARD":
                if not any(each.claim(event) for each in (self.trials, self.cue_trials, self.acts)):
                    self.out.unclaimed_rewards += event.value > 0
            case "LOST":
                self.trials.end("INTERRUPTED")
                self.cue_trials.drop()
                self.acts.drop()
            case "CUE":
                self.cue_trials.set_cue(event.channel, event.value > 0.5, event.number == 0)
            case "NEW_MODEL":
                self.longest_s = event.value
                for timer in self.timers:
                    timer.holed = timer.running = timer.running or timer.starting
                    timer.starting, timer.scans = False, []
            case "ESTIMATE" if event.channel == 0:
                self.trials.estimate(event)
            case "START_INTERVAL":
                self.timers[event.channel].starting = True
            case "READ_INTERVAL" | "ESTIMATE":
                self._read_interval(event)
            case "SET_PARAMETER" if self.law:
                setattr(self.law.params, [*vars(self.law.params)][event.channel], event.value)
            case "SET_CLOCK":
                for zone in self.zones:
                    zone.since_s += event.value - self.epoch_s
                self.epoch_s, self.out.wall_s = event.value, event.value + self.out.time_s
            case "ZONE_IN_VIEW":
                self.zones[event.channel].set_in_view(bool(event.value))
            case "ZONE_OBSERVED":
                self.zones[event.channel].observe("OPEN" if event.value else "BLOCKED")

    def _read_interval(self, event: Event) -> None:
        timer = self.timers[event.channel]
        if event.kind == "ESTIMATE":
            if event.number != timer.asked:
                return
            informative = event.informative and not timer.veto
            timer.reading = event.value, event.low, event.high, informative
        elif self.has_model and timer.running and not timer.starting:
            timer.reading = (math.nan,) * 4
            self.request_estimate(event.channel)
        else:
            timer.reading, timer.asked = (0, 0, math.inf, False), None
        self.out.news.add("INTERVAL")

    def _run_timer(self, index: int, has_scan: bool) -> None:
        timer, now, is_read = self.timers[index], self.out.slot, index in self.out.requests
        if timer.starting and not is_read:
            timer.starting, timer.running, timer.holed = False, True, False
            timer.started, timer.fed, timer.scans = now, now, []
            has_scan = now - self.scanned <= math.ceil(1.5 * self.period or self.hole_limit)
        if timer.running:
            timer.holed |= now - timer.fed > self.hole_limit
            if has_scan:
                timer.scans.append(self.latest_m)
                timer.fed = now
        if is_read:
            overlong = (now - timer.started) * self.s.tick_s > 1.5 * (self.longest_s or 0)
            timer.veto = "HOLE" if timer.holed else "UNINFORMATIVE" if overlong else ""
