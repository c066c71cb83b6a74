"""The one table of topics, for logs, the viewer and ROS; and the messages that ticks make.

A message is a dict of its type's fields, with a dict for each that has fields of its own.
"""

import math
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rtclock.engine.control_law import ControlLaw
from rtclock.engine.engine import Engine
from rtclock.engine.output import Motion, Output, Snapshot, ZoneStatus
from rtclock.engine.parts.lane import explain
from rtclock.engine.state import INPUT_EVENT, NO_SCAN, EngineEvent, News
from rtclock.events import Channel, Event
from rtclock.feed import ScanFeed
from rtclock.perception.timer.interval_timer import Estimate
from rtclock.runtime.odometry import Fields, Track, header_of, transform_of
from rtclock.transforms import SENSOR_FRAME, Placement


class Topic(NamedTuple):
    kind: str
    every_s: float | None = None  # In a log: only when changed, and no oftener. None keeps all.
    in_ros: bool = True


OWN = "/rtclock/"
SCAN, TF, TF_STATIC = "/scan", "/tf", "/tf_static"
ODOM_FRAME = "rtclock_odom"  # Not odom: the wheels' frame of that name starts elsewhere.
ROW, NUMBER, WHOLE = (f"std_msgs/{name}" for name in ("Float64MultiArray", "Float64", "Int32"))
TOPICS = {
    SCAN: Topic("sensor_msgs/LaserScan", in_ros=False),
    TF_STATIC: Topic("tf2_msgs/TFMessage", 0.0, in_ros=False),
    TF: Topic("tf2_msgs/TFMessage", 0.2),
    OWN + "odom": Topic("nav_msgs/Odometry", 0.2),
    OWN + "commands": Topic(ROW, 0.0),
    OWN + "blocked": Topic("std_msgs/String", 0.0),
    OWN + "state/*": Topic(NUMBER, 0.0),
    OWN + "params/*": Topic(NUMBER, 0.0),
    OWN + "zones/*/state": Topic("std_msgs/String", 0.0),
    OWN + "zones/*/forecast": Topic(ROW, 0.5),
    OWN + "felt_time": Topic(NUMBER, 0.5),
    OWN + "pace": Topic(NUMBER, 0.5),
    OWN + "estimate": Topic(ROW),
    OWN + "interval*": Topic(ROW),
    OWN + "td_error": Topic(NUMBER),
    OWN + "answer": Topic(WHOLE),
    OWN + "act": Topic(WHOLE),
    OWN + "cue_action": Topic(WHOLE),
    OWN + "cues": Topic("std_msgs/UInt8"),
    OWN + "event": Topic("rtclock_msgs/Event", in_ros=False),
    OWN + "timing": Topic("rtclock_msgs/Timing", in_ros=False),
    OWN + "replay/*": Topic("rtclock_msgs/Blob", in_ros=False),
}
ACTIONS = {OWN + name for name in ("answer", "act", "cue_action")}
SAMPLE_S = 0.1
_CHANGES = News.FAULT | News.ZONE | News.BLOCKED  # Values are sent with these too.
_NO_ESTIMATE = (math.nan, math.nan, math.nan, 0.0)
_EVENT_NAMES = {kind.value: kind.name.lower() for kind in (*Event, *EngineEvent)}
# The tick's news tells of these, once it has taken them.
_TOLD_AS_NEWS = {"tone", "reward", "cue", "judged", "offered", "estimate"}


class Message(NamedTuple):
    time_ns: int  # by the wall clock, or the simulator's
    topic: str
    fields: Fields


@lru_cache(maxsize=1024)
def topic_of(name: str) -> Topic:
    return next(topic for pattern, topic in TOPICS.items() if fnmatchcase(name, pattern))


def _row(labels: Sequence[str], values: Sequence[float]) -> Fields:
    axis = {"label": ",".join(labels), "size": len(values), "stride": len(values)}
    return {"layout": {"dim": [axis]}, "data": [float(value) for value in values]}


def _event(kind: str, channel: int, number: int, value: float = 0.0) -> tuple[str, Fields]:
    """`channel` is a Channel: 2 for an act, 3 for a cue. A trial_end's `number` is its Outcome."""
    return OWN + "event", {"kind": kind, "channel": channel, "number": number, "value": value}


class Messages:
    """Follows a loop's journal. A ROS `source` adds its frames, and any simulated clock."""

    def __init__(
        self,
        engine: Engine,
        law: ControlLaw | None,
        feed: ScanFeed | None,
        source: Any,
        odom_frame: str = ODOM_FRAME,
    ) -> None:
        self._engine, self._settings = engine, engine.settings
        self._law, self._feed, self._source = law, feed, source
        self._odom_frame, self._clock = odom_frame, getattr(source, "clock", None)
        self._state = list(law.state) if law else []
        self._params = dict(law.params) if law else {}
        self._track, self._motion = Track(), b""
        self._sample, self._scan_ns = -1, 0
        self.follow_wall_clock()

    def follow_wall_clock(self) -> None:
        clock = self._clock
        self.epoch_ns: int = clock.epoch_ns if clock else time.time_ns() - time.monotonic_ns()

    def now_ns(self) -> int:
        return self.epoch_ns + (self._clock.now_ns() if self._clock else time.monotonic_ns())

    def topics(self) -> Iterator[tuple[str, Topic]]:
        """The table, with this loop's names in it."""
        timers = [str(index) for index in range(self._settings.intervals)]
        names: dict[str, Any] = {"state/": self._state, "params/": self._params, "interval": timers}
        names["zones/"] = self._settings.zones
        for pattern, topic in TOPICS.items():
            for name in names.get(pattern.removeprefix(OWN).partition("*")[0], [""]):
                yield pattern.replace("*", name), topic

    def mounting(self) -> tuple[Placement, str]:
        """Where the sensor sits, and the frame whose motion the odometry gives."""
        if mounting := getattr(self._source, "mounting", None):
            return mounting, mounting.base or self._source.frame or SENSOR_FRAME
        if self._feed and self._feed.offset_m.any():
            x_m, y_m = self._feed.offset_m.tolist()
            return Placement(x_m, y_m, base="base_link"), "base_link"
        return Placement(), SENSOR_FRAME

    def of(self, entries: np.ndarray) -> Iterator[Message]:
        """`entries` are JOURNAL records. Values are sampled, and what happens is always told."""
        yield from self._odometry(entries)
        outs = entries["out"]
        samples = (outs["time_s"] / SAMPLE_S).astype(np.int64)
        sampled = samples != np.append(self._sample, samples[:-1])
        self._sample = samples[-1]
        for index in np.flatnonzero(sampled | outs["news"] | entries["inputs"]["event_count"]):
            entry = entries[index]
            found = [*self._inputs(entry["inputs"]), *self._news(entry["out"])]
            if sampled[index] or entry["out"]["news"] & _CHANGES:
                found += self._values(entry)
            yield from (Message(self.epoch_ns + int(entry["began_ns"]), *each) for each in found)

    def _odometry(self, entries: np.ndarray) -> Iterator[Message]:
        """A motion comes a tick or more after its scan, and is stamped with the scan's arrival."""
        inputs = entries["inputs"]
        with_scans = np.flatnonzero(inputs["scan_index"][:-1] != NO_SCAN).tolist()
        for last in *with_scans, -1:  # The last tick that can have the scan before's motion.
            record = inputs["report"]["motion"][last]
            if self._motion != (motion := record.tobytes()):
                self._motion = motion
                if self._scan_ns and math.isfinite(record["turn_variance"]):
                    self._track.add(Motion(*record.item()), self._scan_ns / 1e9)
                    yield from self._pose(self.epoch_ns + int(entries["began_ns"][last]))
            if inputs["scan_index"][last] != NO_SCAN:
                self._scan_ns = int(entries["began_ns"][last])

    def _pose(self, time_ns: int) -> Iterator[Message]:
        mounting, frame = self.mounting()
        header = header_of(self.epoch_ns + self._scan_ns, self._odom_frame)
        odometry = self._track.fields(mounting)
        odometry |= {"header": header, "child_frame_id": frame}
        yield Message(time_ns, OWN + "odom", odometry)
        yield Message(time_ns, TF, transform_of(header, frame, odometry["pose"]["pose"]))

    def _values(self, entry: np.void) -> Iterator[tuple[str, Fields]]:
        now = Snapshot.of(entry["out"], entry["inputs"]["report"], self._settings, self._state)
        numbers = {f"state/{name}": value for name, value in now.state.items()}
        numbers |= {f"params/{name}": value for name, value in self._params.items()}
        if self._settings.perceives_time:
            numbers |= {"felt_time": now.felt_s, "pace": now.pace}
        yield from ((OWN + name, {"data": float(value)}) for name, value in numbers.items())
        if self._law:
            yield OWN + "commands", _row(["outputs"], now.commands)
            reason = now.blocked.name.lower(), explain(now.blocked, self._engine.block)
            yield OWN + "blocked", {"data": ": ".join(filter(None, reason))}
        for name, zone in now.zones.items():
            yield f"{OWN}zones/{name}/state", {"data": zone.state.name.lower()}
            yield f"{OWN}zones/{name}/forecast", _row(ZoneStatus._fields[1:], zone[1:])

    def _inputs(self, inputs: np.void) -> Iterator[tuple[str, Fields]]:
        events = inputs["events"][: inputs["event_count"]].reshape(-1).view(INPUT_EVENT)
        for kind, channel, number, value, *_ in events.tolist():
            if kind == EngineEvent.SET_PARAMETER:
                self._params[list(self._params)[channel]] = value
            elif (name := _EVENT_NAMES.get(kind, "unknown")) not in _TOLD_AS_NEWS:
                yield _event(name, channel, number, value)

    def _news(self, out: np.void) -> Iterator[tuple[str, Fields]]:
        if not (news := int(out["news"])):
            return
        if news & (News.ESTIMATE | News.INTERVAL):
            output = Output.of(out, self._settings)
            if news & News.ESTIMATE and output.estimate:
                yield OWN + "estimate", _row(Estimate._fields, output.estimate)
            for index, estimate in enumerate(output.intervals if news & News.INTERVAL else ()):
                yield f"{OWN}interval{index}", _row(Estimate._fields, estimate or _NO_ESTIMATE)
        if out["faults"]:  # No action goes out then.
            news &= ~(News.ANSWER | News.ACT | News.CUE_ACTION)
        messages = {
            News.TONE: _event("tone", Channel.DISCRIMINATION, out["tone"]),
            News.TRIAL_END: _event(
                "trial_end", Channel.DISCRIMINATION, out["outcome"], out["reward"]
            ),
            News.ACT_OUTCOME: _event("reward", Channel.FIXED_INTERVAL, 0, out["act_reward"]),
            News.CUE_OUTCOME: _event("reward", Channel.CUE, 0, out["cue_reward"]),
            News.FAULT: _event("faults", Channel.ANY, out["faults"]),
            News.TD_ERROR: (OWN + "td_error", {"data": float(out["td_error"])}),
            News.ANSWER: (OWN + "answer", {"data": int(out["action"])}),
            News.ACT: (OWN + "act", {"data": int(out["act_number"]) % 2**31}),
            News.CUE_ACTION: (OWN + "cue_action", {"data": int(out["cue_action"])}),
            News.CUES: (OWN + "cues", {"data": int(out["cues"])}),
        }
        yield from (message for bit, message in messages.items() if news & bit)
