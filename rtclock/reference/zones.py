"""A zone's state, tones, cue and sightings, as docs/zones.md says them. Times are in slots."""

import math
from typing import Any


class Zone:
    """`e` is the reference engine, and `zone` has a zone's settings."""

    def __init__(self, e: Any, zone: Any) -> None:
        self.e, self.zone, self.in_view = e, zone, zone.in_view
        self.state = self.shown = "UNSEEN"
        self.since_s = 0.0
        self.shown_since = self.agreed = 0
        self.told = self.asked = -math.inf
        self.sighting = ("UNSEEN", 0.0, 0.0)  # For its schedule: state, its time, and the present.

    def _tell(self, state: str, slot: int) -> None:
        out = self.e.out
        self.told, self.asked = self.told if state == "UNSEEN" else out.slot, out.slot
        self.sighting = state, out.wall_s - (out.slot - slot) * self.e.s.tick_s, out.wall_s

    def _become(self, state: str, since: int) -> None:
        e, zone = self.e, self.zone
        timed, active = "UNSEEN" not in (self.state, state), state == zone.active.upper()
        self._tell(state, since)
        self.state, self.since_s = state, self.sighting[1]
        e.out.news.add("ZONE")
        if zone.tones:
            e.trials.tone(1 if active else 2) if timed else e.trials.end("INTERRUPTED")
        if zone.cue is not None:
            e.cue_trials.set_cue(zone.cue, active, timed)
            if not timed:
                e.cue_trials.drop()

    def _agree(self) -> None:
        self.agreed = now = self.e.out.slot
        if self.state != "UNSEEN" and now - self.told >= self.e.slots(0.25):
            self._tell(self.state, now)

    def observe(self, state: str) -> None:
        self.shown_since = self.e.out.slot
        if state != self.state:
            self._become(state, self.e.out.slot)
        self._agree()

    def set_in_view(self, in_view: bool) -> None:
        leaves = self.in_view and not in_view and self.shown != "UNSEEN"
        if leaves and (last := self._read()) not in ("UNSEEN", self.state):
            self._tell(last, self.shown_since if last == self.shown else self.e.out.slot)
        self.in_view = in_view

    def _read(self) -> str:
        z = self.zone
        ranges_m = self.e.sight.sector_m(math.radians(z.from_deg), math.radians(z.to_deg))
        needed = z.blocked_share * len(ranges_m)
        if ranges_m and sum(z.near_m < each <= z.far_m for each in ranges_m) >= needed:
            return "BLOCKED"
        return "OPEN" if sum(each <= z.far_m for each in ranges_m) < needed else "UNSEEN"

    def advance(self, has_scan: bool) -> None:
        e, now, shown = self.e, self.e.out.slot, self.shown
        sightless = any(fault.endswith("SCANS") for fault in e.out.faults)
        if sightless or not self.in_view or self.zone.far_m is None:
            shown = "UNSEEN"
        elif has_scan:
            shown = self._read()
        if shown != self.shown:
            self.shown, self.shown_since = shown, now
        settle = e.slots(self.zone.settle_s)
        if shown != self.state and now - self.shown_since >= settle:
            self._become(shown, self.shown_since)
        if shown == self.state:
            self._agree()
        elif self.state != "UNSEEN" and now - self.agreed > 2 * settle:
            self._become("UNSEEN", self.agreed)
        if now - self.asked >= e.slots(0.25):
            self._tell("UNSEEN", now)
