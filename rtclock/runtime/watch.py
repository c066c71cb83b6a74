"""Tells the user why outputs went safe, and what is wrong with the sensor or the link."""

import math

import numpy as np

from rtclock.engine.output import CUE_OVERFLOW, faults_in
from rtclock.engine.parts.lane import explain
from rtclock.engine.state import Blocked, Fault
from rtclock.feed import Source
from rtclock.primitives.ring import RingReader
from rtclock.runtime.services import Warnings
from rtclock.runtime.timed.thread import TimedThread

POLL_S = 0.1
_FIRST_SCAN_S = 5.0
_STALL_S, _STANDING_S = 2.0, 3.0
_RATES_HZ, _JUDGED_S = (10_000, 5000, 2000, 1000, 500, 200, 100, 50, 20, 10), 1.0
_BUDGET_SHARE = 0.25  # A rate is named only if it would have used this little of the miss budget.
_ODD_PACE, _ODD_PACE_S = 1.5, 20.0


class Watch:
    def __init__(self, thread: TimedThread, source: Source | None, warn: Warnings) -> None:
        self._thread, self._source, self._warn = thread, source, warn
        self._journal = RingReader(thread.journal)
        self._before = thread.engine.block["out"].copy()
        self._faults, self._unclaimed = 0, int(self._before["unclaimed_rewards"])
        self._link_health, self._overflowed = "ok", False
        self._idle_looks = self._dropped_estimates = 0
        self._odd_pace_since_s: float | None = None
        self._standing_since_s: float | None = None
        self.law_failure: str | None = None

    def look(self) -> None:
        _, entries = self._journal.drain()
        if len(entries):
            self._idle_looks = 0
            if entries["out"]["cue_overflows"][-1] and not self._overflowed:
                self._overflowed = True
                self._warn("cues", CUE_OVERFLOW)
            self._report_pace(entries["out"][-1])
            self._report_standing(entries["out"][-1])
            self._report_faults(entries["out"])
            if self._unclaimed < (unclaimed := entries["out"]["unclaimed_rewards"][-1]):
                self._unclaimed = unclaimed
                self._warn("reward", "a reward came when no action awaited one, and was not used")
        elif self._thread.running and not self._thread.paused:
            # Counted in looks, because a suspended process finds its clock far on when it wakes.
            self._idle_looks += 1
            if self._idle_looks * POLL_S > _STALL_S + self._thread.engine.settings.tick_s:
                self._thread.give_up()
        dropped = self._thread.estimator.block["dropped"]
        if dropped > self._dropped_estimates:
            self._warn("estimates", "intervals are read faster than they can be estimated")
        self._dropped_estimates = dropped
        if (link := self._thread.link) and (health := link.health()) != self._link_health:
            self._link_health = health
            if health != "ok":
                self._warn("link", f"link: {health}")

    def _report_pace(self, out: np.void) -> None:
        if not abs(math.log(out["pace"])) > math.log(_ODD_PACE):
            self._odd_pace_since_s = None
        elif self._odd_pace_since_s is None:
            self._odd_pace_since_s = out["time_s"]
        elif out["time_s"] - self._odd_pace_since_s > _ODD_PACE_S:
            self._odd_pace_since_s = math.inf  # Once, until the pace has been usual again.
            self._warn(
                "pace",
                f"felt time has run at {out['pace']:.2f} of real time for {_ODD_PACE_S:g} s. "
                "Unless the world's speed has changed, the model is another robot's: recalibrate",
            )

    def _report_standing(self, out: np.void) -> None:
        """Only for the causes that will not go away by themselves."""
        if out["blocked"] not in (Blocked.ITSELF, Blocked.UNSEEN):
            self._standing_since_s = None
        elif self._standing_since_s is None:
            self._standing_since_s = out["time_s"]
        elif out["time_s"] - self._standing_since_s > _STANDING_S:
            self._standing_since_s = math.inf  # Once, until it has been free again.
            cause = explain(Blocked(out["blocked"]), self._thread.engine.block)
            self._warn("standing", f"the robot stands: {cause}")

    def _report_faults(self, outs: np.ndarray) -> None:
        starting = outs["time_s"] < self._before["time_s"] + _FIRST_SCAN_S
        starting &= outs["scans"] == self._before["scans"]
        faults = np.where(starting, outs["faults"] & ~Fault.STALE_SCANS, outs["faults"])
        for fault in faults_in(int(np.bitwise_or.reduce(faults)) & ~self._faults):
            if not (fault == Fault.STALE_SCANS and self._source and self._source.finished):
                self._warn(fault.name, f"outputs are held safe: {self._cause(fault)}")
        self._faults = int(faults[-1])

    def _cause(self, fault: Fault) -> str:
        thread = self._thread
        if fault == Fault.LAW and thread.compiled_law:
            self.law_failure = thread.compiled_law.explain_failure(thread.engine.block)
            return self.law_failure
        if fault == Fault.STALE_SCANS:
            health = self._source.health() if self._source else "ok"
            return "scans are stale" + ("" if health == "ok" else f" ({health})")
        if fault == Fault.BLIND_SCANS:
            return "the scans have no returns. Check the sensor's window and its power"
        if fault == Fault.FROZEN_SCANS:
            return "the scans have not changed for 1 s, though the law commands motion"
        missed, by_step = thread.pacing["missed"], thread.pacing["missed_by_long_step"]
        return (
            f"deadlines were missed past the budget of {thread.engine.settings.miss_budget:.0%} "
            f"({missed - by_step:,} by a late wake-up, {by_step:,} by a long step so far). "
            f"{self._remedy()}"
        )

    def _remedy(self) -> str:
        """A pause costs a loop only what it lasts beyond a period."""
        journal, s = self._thread.journal, self._thread.engine.settings
        entries = journal.read(max(0, journal.written - s.slots(_JUDGED_S)), journal.capacity)[2]
        ages_s = (entries["began_ns"][-1] - entries["began_ns"]) / 1e9
        pauses_s = entries["lateness_ns"][ages_s < _JUDGED_S] / 1e9
        for rate_hz in _RATES_HZ:
            lost_s = np.maximum(0, pauses_s - 1 / rate_hz).sum()
            if rate_hz * s.tick_s < 1 and lost_s <= _BUDGET_SHARE * s.miss_budget * _JUDGED_S:
                return f"This machine holds {rate_hz} Hz: --rate {rate_hz}, or tick_s={1 / rate_hz}"
        return "The program was paused for too long for any rate: see `rtclock doctor`"
