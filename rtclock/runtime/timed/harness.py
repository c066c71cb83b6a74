"""Wires an engine to its rings, so that compiled code can serve its slots on any clock."""

import sys

import numpy as np

from rtclock.engine.engine import Engine
from rtclock.engine.inputs import MAX_WAITING_EVENTS
from rtclock.engine.law.control_law import ControlLaw
from rtclock.engine.state import INPUT_EVENT, LAW_COMMANDS
from rtclock.engine.tick import tick
from rtclock.feed import ScanFeed
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point
from rtclock.primitives.ring import Ring, RingReader
from rtclock.runtime.interfaces import Link
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.commands import COMMANDS
from rtclock.runtime.timed.estimator import Estimator
from rtclock.runtime.timed.pacing import BUCKETS, PACING
from rtclock.runtime.timed.slot import JOURNAL, LOOP, Sleeper, serve_slot

_JOURNAL_S = 6.0  # How long a reader of the journal may stall without loss,
_MAX_JOURNAL_BYTES = 24 * 2**20  # as far as this allows.
_SPIN_SHARE = 0.08  # of a period; with the wake-up and the step, that stays under 12% of a core
_MAX_SPIN_NS = 500_000


class Harness:
    """The engine must have been lent to it."""

    def __init__(
        self,
        engine: Engine,
        settings: LoopSettings,
        feed: ScanFeed | None,
        link: Link | None,
        law: ControlLaw | None,
    ) -> None:
        self.engine, self.settings, self.feed, self.link, self.law = (
            engine,
            settings,
            feed,
            link,
            law,
        )
        self.compiled_law = law.compile(engine.settings.zones) if law else None
        self.user_events = Ring(MAX_WAITING_EVENTS, INPUT_EVENT)
        self.results = Ring(MAX_WAITING_EVENTS, INPUT_EVENT)
        self.estimator = Estimator(engine.timers, self.results)
        ticks = min(engine.settings.slots(_JOURNAL_S), _MAX_JOURNAL_BYTES // JOURNAL.itemsize)
        self.journal = Ring(ticks, JOURNAL)
        self.sectors = feed.sectors if feed and law else None
        rings = [self.user_events, self.results, *([link.events] if link else [])]
        self.block: Block = Block(
            LOOP,
            engine_size=engine.block.bytes.size,
            tick=entry_point(tick),
            serve=entry_point(serve_slot),
            feed_ring=feed.block.address if feed else 0,
            sector_ring=self.sectors.block.address if self.sectors else 0,
            disconnected=feed.disconnected.ctypes.data if feed else 0,
            background=engine.background.block.address,
            reports_seen=engine.background.block.children["reports"]["written"],
            event_rings=np.array([ring.block.address for ring in rings]),
            events_seen=len(rings),
            request_ring=self.estimator.requests.block.address,
            journal_ring=self.journal.block.address,
            wake_fds=np.full(len(Sleeper), -1),
            wake_bytes=np.frombuffer((1).to_bytes(8, sys.byteorder), np.uint8),
            commands=self._commands(),
            pacing=self._pacing(),
        )
        self.pacing, call = self.block.children["pacing"], self.block["call"]
        call["engine"] = engine.block.address
        call["law"] = self.compiled_law.address if self.compiled_law else 0
        call["timers"], call["timers_size"] = engine.timers.address, engine.timers.bytes.size
        self.block["wake_fds"][Sleeper.LINK] = link.wake_fd if link else -1
        self.news = RingReader(self.journal)

    def _pacing(self) -> Block:
        engine, duration_s = self.engine.settings, self.settings.duration_s
        period_ns = round(engine.tick_s * 1e9)
        return Block(
            PACING,
            period_ns=period_ns,
            slot_limit=2**62 if duration_s is None else engine.slots(duration_s),
            spin_ns=min(int(_SPIN_SHARE * period_ns), _MAX_SPIN_NS) if self.settings.spin else 0,
            lateness_counts=BUCKETS,
            step_counts=BUCKETS,
        )

    def _commands(self) -> Block:
        task, engine = self.settings.task, self.engine.settings
        return Block(
            COMMANDS,
            ring=self.link.commands.block.address if self.link else 0,
            drives=bool(task or self.law),
            drives_trials=task in ("discrimination", "both"),
            drives_acts=task in ("fixed-interval", "both"),
            drives_cues=task == "cue",
            own_trials=engine.discrimination is not None,
            own_rewards=engine.fixed_interval is not None,
            sent=LAW_COMMANDS,
        )

    def skip_the_past(self) -> None:
        """A scan or a tone from before the start would be taken for a fresh one."""
        self.block["scans_seen"] = self.feed.written if self.feed else 0
        self.block["sectors_seen"] = self.sectors.written if self.sectors else 0
        if self.link:
            events = self.link.events
            self.block["events_seen"][-1] = events.block["acknowledged"] = events.written
