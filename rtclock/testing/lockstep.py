"""A real slot and its reference, given the same inputs on a fake clock and compared at each tick.

No worker runs. Whoever drives it plays the estimator and the felt clock, and may be late.
"""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from rtclock.engine.control_law import ControlLaw
from rtclock.engine.engine import Engine
from rtclock.engine.estimator import REQUEST_TIMERS, Estimator
from rtclock.engine.parts.zones import SIGHTING
from rtclock.engine.state import OUTPUTS, REPORT, EngineEvent, Fault, News, Outcome, unknown_report
from rtclock.events import EVENT, Command, Event
from rtclock.feed import SECTOR_BEAMS, ScanFeed
from rtclock.perception.model import TimeModel
from rtclock.perception.zones import ZoneState
from rtclock.primitives.block import Block
from rtclock.primitives.ring import Ring, RingReader
from rtclock.reference import learning, slot, tick
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.paced import Mail, PacedHarness, post_mail, run_slot
from rtclock.testing.twins import CueTwin, PeriodicTwin, TimingTwin

_KINDS: dict[str, IntEnum] = {**Event.__members__, **EngineEvent.__members__}
_ROOM = 24  # Few enough events that a ring which is never acknowledged soon fills.


class RingLink:
    wake_fd, reports_outcomes = -1, False

    def __init__(self) -> None:
        self.events, self.commands = Ring(_ROOM, EVENT), Ring(64, EVENT)

    def health(self) -> str:
        return "ok"


class Lockstep:
    def __init__(
        self,
        engine: Engine,
        angles_rad: np.ndarray,
        law: ControlLaw | None = None,
        task: Any = None,
        silence_punishes: bool = True,
    ) -> None:
        s, model = engine.settings, engine.model
        self.engine, self.feed, self.link = engine, ScanFeed(angles_rad, sectors=True), RingLink()
        engine.lend(self, angles_rad, law, silence=silence_punishes)
        self.harness = PacedHarness(engine, LoopSettings(task=task), self.feed, self.link, law)
        self.period_ns = self.harness.pacing["deadline_ns"] = self.harness.pacing["period_ns"]
        periodic = engine.automaton if "automaton" in s.learners else engine.period_learner
        acts = {"period", "automaton"} & set(s.learners)
        self.twins = {
            "agent": TimingTwin(engine.agent) if "agent" in s.learners else None,
            "periodic": PeriodicTwin(periodic) if acts else None,
            "cue_agent": CueTwin(engine.cue_agent) if "cue" in s.learners else None,
        }
        self.model = tick.Engine(
            s,
            angles_rad.tolist(),
            model.max_interval_s if model else None,
            tick.Law(law.function, law.state, law.params) if law else None,
            silence_punishes=silence_punishes,
            **self.twins,
        )
        self.slot = slot.Slot(self.model, task)
        self.unanswered: list[tuple[int, int]] = []  # Requests for estimates: (timer, slot).
        background = engine.background.block.children
        self._reports = _ring_over(background["reports"], REPORT)
        self._sightings = RingReader(_ring_over(background["sightings"], SIGHTING))
        self._commands = RingReader(self.link.commands)
        self._requests = RingReader(self.harness.estimator.requests)
        self._next_model: Estimator | None = None
        self._rings = {
            "user": engine.events,
            "estimator": engine.estimates,
            "link": self.link.events,
        }

    def send(self, sender: str, *fields: Any) -> None:
        """The fields are an event's, with its kind by name. A link may have no room for it."""
        event = learning.Event(*fields)
        ring, waiting = self._rings[sender], self.slot.events[sender]
        item = (_KINDS[event.kind], *event[1:])[: len(ring.dtype.names or ())]
        taken = ring.write(0, item, lossless=True)
        assert taken == (len(waiting) < ring.capacity), f"the {sender}'s ring is wrongly full"
        waiting.extend([event] * taken)

    def scan(self, ranges_m: np.ndarray) -> None:
        self.feed.write(0, ranges_m)
        self.slot.scan_m = ranges_m.tolist()

    def sector(self, first: int, ranges_m: np.ndarray) -> None:
        assert self.feed.sectors
        self.feed.sectors.write(0, (first, ranges_m.size, np.resize(ranges_m, SECTOR_BEAMS)))
        self.slot.sectors.append((first, ranges_m.tolist()))

    def disconnect(self, disconnected: bool) -> None:
        self.feed.disconnected[0] = self.slot.disconnected = disconnected

    def report_pace(self, pace: float) -> None:
        report = unknown_report()
        report["pace"] = self.slot.pace = pace
        self._reports.write(0, report)

    def set_model(self, model: TimeModel) -> None:
        """It is swapped in after the next tick."""
        self._next_model = Estimator(self.engine.new_timers(model), self.engine.estimates)
        self.harness.switch_on_timers()
        self.harness.block["mail_ring"] = self._next_model.requests.block.address
        post_mail(self.harness.block.bytes, Mail.SWAP_TIMERS.value, self._next_model.timers.bytes)

    def tick(self, late_periods: float = 0.0) -> None:
        now_ns = round((self.model.out.slot + 1 + late_periods) * self.period_ns)
        run_slot(self.harness.block, now_ns, lambda: now_ns)
        expected = self.slot.serve(now_ns)
        sent = [(Command(kind).name, *rest) for kind, *rest in self._commands.drain()[1].tolist()]
        self._compare_outputs()
        self._same("the link's commands", sent, expected)
        self._compare_requests()
        self._compare_sightings()
        for sender, ring in self._rings.items():
            waiting = ring.written - ring.block["acknowledged"]
            self._same(f"the {sender}'s waiting events", waiting, len(self.slot.events[sender]))
        if estimator := self._next_model:
            assert estimator.timers.model
            self.harness.estimator, self._next_model = estimator, None
            self._requests = RingReader(estimator.requests)
            longest_s = estimator.timers.model.max_interval_s
            self.slot.events["model"].append(learning.Event("NEW_MODEL", value=longest_s))

    def compare_learners(self) -> None:
        for twin in filter(None, self.twins.values()):
            twin.assert_alike()

    def _same(self, what: str, real: Any, expected: Any) -> None:
        assert real == expected or _close(real, expected), (
            f"at slot {self.model.out.slot}, {what}: {real}, but the reference has {expected}"
        )

    def _compare_outputs(self) -> None:
        e, (entry,) = self.model, self.harness.news.drain()[1]
        real = dict(zip(OUTPUTS.names or (), entry["out"].item(), strict=True))
        real |= {
            "news": _names(News, real["news"]) - {"BLOCKED"},
            "faults": _names(Fault, real["faults"]),
            "outcome": Outcome(real["outcome"]).name,
            "commands": real["commands"].tolist(),
        }
        for name in ("cues", "requests"):
            real[name] = {bit for bit in range(9) if real[name] >> bit & 1}
        for name, expected in vars(e.out).items():
            self._same(name, real[name], expected)
        for row, timer in zip(real["intervals"].tolist(), e.timers[1:], strict=False):
            self._same("an interval", row, timer.reading)
        for state, since_s, zone in zip(
            real["zone_states"], real["zone_since_s"], e.zones, strict=False
        ):
            self._same("a zone", (ZoneState(state).name, since_s), (zone.state, zone.since_s))
        if e.law:
            state = [*vars(e.law.state).values()]
            self._same("the law's state", real["named_state"][: len(state)].tolist(), state)

    def _compare_requests(self) -> None:
        timer, now, real = self.harness.estimator.timers.timer, self.model.out.slot, []
        if timer and self._requests.wait(0):
            for stamp, memory in zip(*self._requests.drain(), strict=True):
                block = timer.block.over(memory)
                latest_m = block["kept_m"][-1].tolist() if block["scans"] else []
                real.append((*divmod(stamp, REQUEST_TIMERS), block["scans"], latest_m))
        expected = []
        for index in sorted(self.model.out.requests):
            scans, beams = self.model.timers[index].scans, timer.block["beams"] if timer else []
            expected.append((now, index, len(scans), [scans[-1][b] for b in beams if scans]))
            self.unanswered.append((index, now))
        self._same("the requests (slot, timer, scans, latest scan)", real, expected)

    def _compare_sightings(self) -> None:
        rows = self._sightings.drain()[1].tolist() if self._sightings.wait(0) else []
        real = [(zone, ZoneState(state).name, *times_s) for zone, state, *times_s, _ in rows]
        zones, now = enumerate(self.model.zones), self.model.out.slot
        self._same("the sightings", real, [(i, *z.sighting) for i, z in zones if z.asked == now])


def _ring_over(block: Block, dtype: np.dtype) -> Ring:
    ring = Ring(block["stamps"].size - 1, dtype)
    ring.block = block
    return ring


def _names(kind: Iterable[IntEnum], bits: int) -> set[str]:
    return {each.name for each in kind if bits & each} if bits else set()


def _close(a: Any, b: Any) -> bool:
    """Ranges are float32 in the product."""
    if isinstance(a, float):
        return (math.isnan(a) and math.isnan(b)) or math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6)
    if isinstance(a, Sequence) and not isinstance(a, str):
        return len(a) == len(b) and all(map(_close, a, b))
    return a == b
