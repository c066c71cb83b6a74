"""Turns a loop's ticks and scans into the messages that viewers read, in a log or live."""

import math
import time
from collections.abc import Iterator

import numpy as np

from rtclock.cadence import Cadence
from rtclock.engine.state import INPUT_EVENT, EngineEvent, News, ZoneState
from rtclock.events import Channel, Event
from rtclock.models.agents.timing_agent import Action
from rtclock.runtime.log import messages as m
from rtclock.runtime.log.batch import timing_of
from rtclock.runtime.log.format import SCAN, Outgoing
from rtclock.runtime.timed.paced import PacedHarness

_SAMPLE_S = 0.1
# In samples:
_MOTION_EVERY, _SLOW_EVERY = 2, 5
_REPEAT_EVERY = 50  # What has not changed, for a viewer that comes late.
_NAMES_A_SAMPLE = 4  # A law with more state is sampled more slowly.
_EVENT_NAMES = {kind.value: kind.name.lower() for kind in (*Event, *EngineEvent)}
_SHOWN_AS_TAKEN = (Event.TONE, Event.REWARD, Event.CUE, EngineEvent.JUDGED, EngineEvent.OFFERED)


class Topics:
    def __init__(self, harness: PacedHarness) -> None:
        self.epoch_ns = time.time_ns() - time.monotonic_ns()
        self._law, self._zones = harness.law, list(harness.engine.settings.zones)
        self._params = dict(self._law.params) if self._law else {}
        angles_rad = harness.feed.angles_rad if harness.feed else [0.0]
        self._span_rad = np.unwrap(angles_rad)[[0, -1]].tolist()
        self._cadence = Cadence()  # in nanoseconds
        self._ended_ns = self._began_ns = 0  # the latest scan
        self._sample = -1
        self._sent: dict[str, tuple[int, bytes]] = {}

    def repeat_all(self) -> None:
        self._sent.clear()

    def scans(self, stamps_ns: np.ndarray, scans: np.ndarray) -> list[Outgoing]:
        """A feed stamps a scan at its end. Its first ray is put one scan period before that."""
        ends_ns = (stamps_ns + self.epoch_ns).tolist()
        for end_ns in ends_ns:
            if self._ended_ns:
                self._cadence.note(max(0, end_ns - self._ended_ns))
            self._ended_ns = end_ns
        turn_ns, found = round(self._cadence.period), []
        for end_ns, ranges_m in zip(ends_ns, scans, strict=True):
            self._began_ns = max(self._began_ns + 1000, end_ns - turn_ns)
            data = m.encode_scan(self._began_ns, turn_ns / 1e9, self._span_rad, ranges_m)
            found.append(Outgoing(end_ns, SCAN, data))
        return found

    def ticks(self, entries: np.ndarray) -> list[Outgoing]:
        """`entries` are JOURNAL records."""
        outs, found = entries["out"], []
        samples = (outs["time_s"] / _SAMPLE_S).astype(np.int64)
        sampled = np.diff(samples, prepend=self._sample) != 0
        self._sample = samples[-1]
        busy = sampled | (outs["news"] != 0) | (entries["inputs"]["event_count"] != 0)
        for index in np.flatnonzero(busy):
            entry, sample = entries[index], int(samples[index])
            time_ns = self.epoch_ns + int(entry["began_ns"])
            for topic, *fields in self._happenings(entry):
                found.append(Outgoing(time_ns, topic, m.encode(topic, *fields)))
            if sampled[index] or entry["out"]["news"] & (News.FAULT | News.ZONE):
                for topic, data in self._values(entry, sample, time_ns):
                    before = self._sent.get(topic)
                    if not before or before[1] != data or sample - before[0] >= _REPEAT_EVERY:
                        self._sent[topic] = sample, data
                        found.append(Outgoing(time_ns, topic, data))
        missed, lateness_ns, step_ns = timing_of(entries)
        data = m.encode(m.TIMING, len(entries), missed, lateness_ns / 1e3, step_ns / 1e3)
        return [*found, Outgoing(self.epoch_ns + int(entries["began_ns"][-1]), m.TIMING, data)]

    def _values(self, entry: np.void, sample: int, time_ns: int) -> Iterator[tuple[str, bytes]]:
        out, report = entry["out"], entry["inputs"]["report"]

        def is_due(topic: str, every: int) -> bool:
            return topic not in self._sent or sample - self._sent[topic][0] >= every

        numbers = {m.PARAMS + name: value for name, value in self._params.items()}
        if self._law:
            yield m.COMMANDS, m.encode_commands(out["commands"])
            names = [m.STATE + name for name in self._law.state]
            numbers |= zip(names, out["named_state"].tolist(), strict=False)
        every = dict.fromkeys(numbers, math.ceil(len(numbers) / _NAMES_A_SAMPLE))
        if not math.isnan(out["pace"]):
            numbers |= {m.FELT_TIME: out["felt_s"], m.PACE: out["pace"]}
        for topic, value in numbers.items():
            if is_due(topic, every.get(topic, _SLOW_EVERY)):
                yield topic, m.encode(topic, value)
        if math.isfinite(report["motion"]["turn_variance"]) and is_due(m.ODOMETRY, _MOTION_EVERY):
            yield m.ODOMETRY, m.encode_odometry(time_ns, report["motion"])
        for index, name in enumerate(self._zones):
            if is_due(topic := m.ZONES + name, _SLOW_EVERY) or out["news"] & News.ZONE:
                probability, *times_s, period_s = report["forecasts"][index]
                ahead_s = [each - out["wall_s"] for each in times_s]
                state = ZoneState(out["zone_states"][index]).name.lower()
                yield topic, m.encode(topic, state, probability, *ahead_s, period_s)

    def _happenings(self, entry: np.void) -> Iterator[tuple]:
        """Each is a topic and its fields."""
        inputs, out = entry["inputs"], entry["out"]
        events = inputs["events"][: inputs["event_count"]].reshape(-1).view(INPUT_EVENT)
        for kind, channel, number, value, low, high, informative in events.tolist():
            if kind == EngineEvent.ESTIMATE:
                yield m.ESTIMATE, channel, value, low, high, bool(informative)
            elif kind == EngineEvent.SET_PARAMETER:
                self._params[list(self._params)[channel]] = value
            elif kind not in _SHOWN_AS_TAKEN:
                yield m.EVENT, _EVENT_NAMES.get(kind, "unknown"), channel, number, value
        if not (news := int(out["news"])):
            return
        answer = Action(max(0, out["action"])).name.lower()
        messages: dict[News, tuple] = {
            News.TONE: (m.EVENT, "tone", Channel.DISCRIMINATION, out["tone"], 0.0),
            News.TRIAL_END: (m.EVENT, "trial_end", 1, out["outcome"], out["reward"]),
            News.ACT_OUTCOME: (m.EVENT, "reward", Channel.FIXED_INTERVAL, 0, out["act_reward"]),
            News.CUE_OUTCOME: (m.EVENT, "reward", Channel.CUE, 0, out["cue_reward"]),
            News.FAULT: (m.EVENT, "faults", 0, out["faults"], 0.0),
            News.TD_ERROR: (m.TD_ERROR, out["td_error"]),
            News.ANSWER: (m.ACTION, answer, out["action_number"]),
            News.ACT: (m.ACTION, "act", out["act_number"]),
            News.CUES: (m.CUES, out["cues"]),
            News.CUE_ACTION: (m.ACTION, f"cue {out['cue_action']}", out["cue_action_number"]),
        }
        yield from (message for bit, message in messages.items() if news & bit)
