"""Owns what works beside the tick: the odometer, the felt clock and each zone's schedule."""

import time
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.background_kernel import (
    BACKGROUND,
    RECENT_GAPS,
    RHYTHM,
    copy_if_idle,
    serve_background,
    work_now,
)
from rtclock.engine.parts.zones import SIGHTING
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import REPORT, unknown_report
from rtclock.errors import RtclockError
from rtclock.models.schedule.kernel import schedule_serve
from rtclock.models.schedule.learner import Schedule
from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.model import TimeModel
from rtclock.perception.odometer.odometer import Odometer
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point
from rtclock.primitives.ring import Ring

_WAITING_SCANS, _WAITING_SIGHTINGS, _REPORTS = 16, 256, 4
_COPY_TRIES, _COPY_POLL_S = 5000, 0.001


class Background:
    """While a worker serves it, only `copy_schedule` may be called."""

    def __init__(self, settings: EngineSettings) -> None:
        self.schedules = {name: Schedule() for name in settings.zones}
        for schedule in self.schedules.values():
            schedule.frozen = settings.frozen
        self.odometer: Odometer | None = None
        self.clock: FeltClock | None = None
        self._scans: Ring | None = None
        self.block = Block(
            BACKGROUND,
            tick_s=settings.tick_s,
            schedules=np.array([each.block.address for each in self.schedules.values()], np.int64),
            serve_schedule=entry_point(schedule_serve) if self.schedules else 0,
            report=unknown_report(),
            rhythm=Block(RHYTHM, gaps=RECENT_GAPS),
            sightings=Ring(_WAITING_SIGHTINGS, SIGHTING).block,
            reports=Ring(_REPORTS, REPORT).block,
        )

    @property
    def in_use(self) -> bool:
        return bool(self.odometer or self.schedules)

    def follow(self, angles_rad: NDArray[np.float64] | None) -> None:
        """Start the odometer afresh on these beams, or with None stop it and the clock."""
        self._use(None if angles_rad is None else Odometer(angles_rad))
        self.use_clock(None)
        self.block["report"]["motion"] = unknown_report()["motion"]
        self.block.children["rhythm"]["scan_slot"] = 0

    def new_clock(self, model: TimeModel | None) -> FeltClock | None:
        return FeltClock(model) if model and self.odometer else None

    def use_clock(self, clock: FeltClock | None) -> None:
        self.clock = clock
        self.block["clock"] = self.clock.block.address if self.clock else 0
        self.block["report"]["pace"] = np.nan

    def _use(self, odometer: Odometer | None) -> None:
        self.odometer, self._scans = odometer, None
        if odometer:
            scan = np.dtype((np.float32, odometer.block["scan_m"].shape))
            self._scans = Ring(_WAITING_SCANS, scan)
        self.block["odometer"] = odometer.block.address if odometer else 0
        self.block["scans_ring"] = self._scans.block.address if self._scans else 0
        self.block["scans_seen"] = 0

    def work_now(self, engine: Block) -> None:
        work_now(self.block.bytes, self.block.address, entry_point(serve_background), engine.bytes)

    def copy_schedule(self, zone: str) -> Schedule:
        twin, own = Schedule(), self.schedules[zone]
        for _ in range(_COPY_TRIES):
            if copy_if_idle(self.block.bytes, twin.block.bytes, own.block.bytes):
                return twin
            time.sleep(_COPY_POLL_S)
        raise RtclockError(f"The schedule of {zone} is never at rest: this machine is too slow.")

    def export(self) -> tuple[Any, ...]:
        """All its state, without addresses, for `restore`."""
        rhythm = self.block.children["rhythm"].export()
        return self.odometer, self.clock, self.schedules, rhythm, self.block["report"].copy()

    def restore(self, exported: tuple[Any, ...]) -> None:
        odometer, self.clock, schedules, rhythm, self.block["report"] = deepcopy(exported)
        self._use(odometer)
        self.block["clock"] = self.clock.block.address if self.clock else 0
        self.block.children["rhythm"].restore(rhythm)
        for name, schedule in schedules.items():
            self.schedules[name].block.restore(schedule.block.export())
