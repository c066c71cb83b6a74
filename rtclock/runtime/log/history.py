"""What happened in a log: its eventful ticks, sampled values, timing, and tables of its trials."""

import array
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rtclock.engine.output import ZoneStatus
from rtclock.engine.state import MAX_CUES, MAX_ZONES, NO_ACTION, News, Outcome
from rtclock.models.agents.timing_agent import Action
from rtclock.primitives.block import layout
from rtclock.recordings.mcap import Message
from rtclock.runtime.log.batch import eventful, timing_of
from rtclock.runtime.log.format import End
from rtclock.runtime.log.messages import decode
from rtclock.runtime.log.reader import DAMAGE, Header, RunLog, Ticks, Version1Ticks
from rtclock.runtime.topics import OWN
from rtclock.storage import FilePath
from rtclock.trial_table import (
    CUE_COLUMNS,
    DISCRIMINATION_COLUMNS,
    FIXED_INTERVAL_COLUMNS,
    Table,
    table,
    trial_table,
)

_FLOATS = "time_s wall_s interval_s seconds low high td_error reward cue_reward"
_SMALL = "news faults blocked informative action outcome was_correct cues cue_action"
_COUNTS = ("offered", "acts", "rewarded_acts", "skipped_cue_trials")  # from the log's start
# The outputs that are kept. A log of another build may lack some, which are then 0.
_OUT = layout(
    **dict.fromkeys(_FLOATS.split(), np.float64),
    **dict.fromkeys(_COUNTS, np.int64),
    **dict.fromkeys(_SMALL.split(), np.int32),
    zone_states=np.dtype((np.int8, (MAX_ZONES,))),
    zone_since_s=np.dtype((np.float64, (MAX_ZONES,))),
)
_SERIES = ("odom", "commands", "state/", "params/", "zones/", "felt_time", "pace")
_MAX_OFFERS_A_TICK = 10_000


@dataclass(frozen=True)
class History:
    """Times are the loop's. Runs that were appended follow one another without their pauses."""

    outs: np.ndarray  # The outputs of each run's first tick, and of those with news or an offer.
    timing: Table  # A row per batch of ticks: time_s, missed, lateness_us and step_us (maxima).
    series: dict[str, np.ndarray]  # By topic: rows of a time and the message's numbers.
    zones: dict[str, np.ndarray]  # By name: rows of a time and the ZoneState from then on.
    restarts_s: list[float]
    start_cues: int  # A bit for each.

    def having(self, news: News) -> np.ndarray:
        return self.outs[self.outs["news"] & news != 0]

    def discrimination_trials(self) -> Table:
        ends = self.having(News.TRIAL_END)
        rewarded = ~np.isnan(ends["reward"])
        actions = [
            "" if each == NO_ACTION else Action(each).name.lower() for each in ends["action"]
        ]
        return trial_table(
            DISCRIMINATION_COLUMNS,
            trial=np.arange(1, len(ends) + 1),
            time_s=ends["time_s"],
            interval_s=ends["interval_s"],
            perceived_s=ends["seconds"],
            low_s=ends["low"],
            high_s=ends["high"],
            informative=ends["informative"],
            action=np.array(actions, str),
            correct=np.where(rewarded, ends["was_correct"], np.nan),
            reward=ends["reward"],
            td_error=np.where(ends["outcome"] == Outcome.LEARNED, ends["td_error"], np.nan),
            outcome=np.array([Outcome(each).name.lower() for each in ends["outcome"]], str),
        )

    def fixed_interval_trials(self) -> Table:
        """A trial ends when its reward is collected, or else when the next one is offered."""
        rows: list[tuple[float, int, int]] = []
        acts = rewards = 0
        for out in self.outs[["time_s", "offered", "acts", "rewarded_acts"]].tolist():
            time_s, offered, all_acts, all_rewards = out
            for _ in range(min(offered - len(rows) - 1, _MAX_OFFERS_A_TICK)):
                rows.append((time_s, all_acts - acts, 0))
                acts = all_acts
            if all_rewards > rewards:
                rows.append((time_s, all_acts - acts, all_rewards - rewards))
                acts, rewards = all_acts, all_rewards
        times_s, actions, reward = np.array(rows).reshape(-1, 3).T
        columns = {"time_s": times_s, "actions": actions, "reward": reward}
        trials = np.arange(1, len(rows) + 1)
        return trial_table(FIXED_INTERVAL_COLUMNS, trial=trials, **columns)

    def cue_trials(self) -> Table:
        """Those that the cue agent finished, and so learned from."""
        rows = list(self._cue_trials())
        columns = dict(zip(CUE_COLUMNS[1:], zip(*rows, strict=True), strict=False))
        columns = columns or dict.fromkeys(CUE_COLUMNS[1:], ())
        return trial_table(CUE_COLUMNS, trial=np.arange(1, len(rows) + 1), **columns)

    def _cue_trials(self) -> Iterator[tuple[float, str, int, float, float]]:
        fields = ["time_s", "news", "cues", "cue_action", "cue_reward", "skipped_cue_trials"]
        began_s = waited_s = np.nan
        before = seen = action = skipped = 0
        for time_s, news, cues, acted, reward, all_skipped in self.outs[fields].tolist():
            # A cue that went on and off within the tick shows only as news.
            starts = news & News.CUES and (cues == before or cues & ~before & self.start_cues)
            if news & News.CUE_OUTCOME:
                names = " ".join(str(cue) for cue in range(MAX_CUES) if seen >> cue & 1)
                yield time_s, names, action, waited_s, reward
            if news & News.CUE_OUTCOME or (all_skipped > skipped and not starts):
                began_s, waited_s, seen, action = np.nan, np.nan, 0, 0
            if starts and not action:
                began_s, seen = time_s, 0
            if not action:
                seen |= cues
            if acted:
                action, waited_s = acted, time_s - began_s
            before, skipped = cues, all_skipped


def _sampled(message: Message, wall_s: float) -> tuple[str, list[float]]:
    """A series and its numbers, if the message is of one. Forecasts become seconds from now."""
    topic, name = message.topic, message.topic.removeprefix(OWN)
    if not name.startswith(_SERIES) or message.kind.endswith("String"):
        return topic, []
    found = decode(topic, message.data, message.kind)
    if name == "odom":
        return topic, [found.twist.twist.linear.x, found.twist.twist.angular.z]
    if message.kind.endswith("Zone"):  # of format 2
        return f"{topic}/forecast", [found.probability, found.opens_in_s, found.low_s, found.high_s]
    if name.startswith("zones/"):
        zone = ZoneStatus._make([None, *found.data])
        times_s = zone.opens_s, zone.low_s, zone.high_s
        return topic, [zone.probability, *(each - wall_s for each in times_s)]
    return topic, np.ravel(found.data).tolist()


class _Gatherer:
    def __init__(self) -> None:
        self._outs, self._timing = bytearray(), array.array("d")
        self._series: dict[str, array.array] = defaultdict(partial(array.array, "d"))
        self._widths: dict[str, int] = {}
        self._zones: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._restarts_s: list[float] = []
        self._run: str | None = None
        self._latest = np.zeros((), _OUT)
        self._start_cues = self._next_tick = self.lacking = 0

    def begin_part(self, header: Header) -> None:
        self._layout, run = header.tick_layout["out"], header.run
        if run.run == self._run:
            return
        self._zone_names = [str(name) for name in run.engine.get("zones", ())][:MAX_ZONES]
        self._start_cues = sum({1 << cue % MAX_CUES for cue in run.engine.get("start_cues", [])})
        self._offsets = {name: self._latest[name] - header.out[name] for name in _COUNTS[:3]}
        self._offsets["time_s"] = 0.0
        if self._run is not None:
            self._restarts_s.append(end_s := float(self._latest["time_s"]))
            self._offsets["time_s"] = end_s - header.out["time_s"]
        self._run, self._next_tick, self._is_fresh = run.run, run.first_tick, True

    def reach(self, tick: int) -> None:
        self.lacking, self._next_tick = self.lacking + max(0, tick - self._next_tick), tick

    def add_version_1(self, ticks: Version1Ticks) -> None:
        outs = ticks.entries["out"]
        if self._is_fresh:  # Its header does not say how many there had been.
            self._offsets |= {name: -outs[name][0] for name in _COUNTS[:3]}
        self._add(ticks.first, len(outs), outs[eventful(outs)], timing_of(ticks.entries))

    def add(self, ticks: Ticks) -> None:
        batch = ticks.batch
        timing = batch.missed, batch.max_lateness_ns, batch.max_step_ns
        self._add(batch.first, batch.count, batch.read_eventful(self._layout)[1], timing)
        end_s, wall_s = float(self._latest["time_s"]), float(self._latest["wall_s"])
        for message in ticks.messages:
            age_s = (ticks.time_ns - message.log_time) / 1e9
            topic, numbers = _sampled(message, wall_s - age_s)
            if numbers and self._widths.setdefault(topic, len(numbers)) == len(numbers):
                self._series[topic].extend([end_s - age_s, *numbers])

    def _add(self, first: int, count: int, logged: np.ndarray, timing: tuple[int, ...]) -> None:
        outs = np.zeros(len(logged), _OUT)
        for name in set(_OUT.names or ()) & set(logged.dtype.names or ()):
            outs[name] = logged[name] + self._offsets.get(name, 0)
        known = np.isin(outs["action"], [NO_ACTION, *Action]) & np.isin(outs["outcome"], [*Outcome])
        if not (known & (np.abs(outs["time_s"]) < 2**50)).all():
            raise ValueError("a tick cannot have had its outputs")
        self.reach(first)
        self._next_tick += count
        wanted = outs["news"] != 0
        wanted |= np.diff(outs["offered"], prepend=self._latest["offered"]) != 0
        wanted[0] |= self._is_fresh
        self._outs += outs[wanted].tobytes()
        self._add_zones(outs)
        self._latest, self._is_fresh = outs[-1], False
        self._timing.extend([outs["time_s"][-1], *timing])

    def _add_zones(self, outs: np.ndarray) -> None:
        for index, name in enumerate(self._zone_names):
            changes = self._zones[name]
            for out in outs:
                if not changes or changes[-1][1] != out["zone_states"][index]:
                    # A change is known only once it has settled, and is dated from its beginning.
                    since_s, earliest_s = out["time_s"], max(self._restarts_s, default=0)
                    if changes:
                        since_s -= max(0, out["wall_s"] - out["zone_since_s"][index])
                        since_s = max(since_s, changes[-1][0], earliest_s)
                    changes.append((since_s, out["zone_states"][index]))

    def history(self) -> History:
        times_s, missed, lateness_ns, step_ns = np.array(self._timing).reshape(-1, 4).T
        return History(
            np.frombuffer(self._outs, _OUT),
            table(
                time_s=times_s, missed=missed, lateness_us=lateness_ns / 1e3, step_us=step_ns / 1e3
            ),
            {k: np.array(v).reshape(-1, 1 + self._widths[k]) for k, v in self._series.items()},
            {name: np.array(changes) for name, changes in self._zones.items()},
            self._restarts_s,
            self._start_cues,
        )


def read_history(path: FilePath) -> History:
    log, gatherer = RunLog(path), _Gatherer()
    for item in log:
        try:
            if isinstance(item, Header):
                gatherer.begin_part(item)
            elif isinstance(item, Ticks):
                gatherer.add(item)
            elif isinstance(item, Version1Ticks):
                gatherer.add_version_1(item)
            elif isinstance(item, End):
                gatherer.reach(item.ticks)
        except (*DAMAGE, AttributeError) as error:
            log.note_damage(f"{path} is damaged ({error})")
    if lacking := gatherer.lacking:
        warnings.warn(f"{path} lacks {lacking:,} ticks, and any trials in them", stacklevel=1)
    return gatherer.history()
