"""Makes a model while the loop runs, and adopts it only if it proves itself on unseen scans."""

import threading
from collections import deque

import numpy as np

from rtclock.feed import ScanFeed, Source
from rtclock.perception.calibration.calibrate import CalibrationError, calibrate
from rtclock.perception.calibration.evaluation import beats_guess
from rtclock.primitives.ring import RingReader
from rtclock.runtime.services import Warnings, log
from rtclock.runtime.timed.realtime import release_compiler_code
from rtclock.runtime.timed.thread import TimedThread
from rtclock.scans import Recording

_FIT_SHARE = 0.7
# In units of the longest interval: 45 s, 15 s and 300 s by default.
_FIRST_TRY, _RETRY, _WINDOW = 6, 2, 40
_LISTEN_S = 0.5


class _CancelledError(Exception):
    pass


class Calibrator(threading.Thread):
    """It ends when it has adopted a model, or soon after the loop does."""

    def __init__(
        self,
        thread: TimedThread,
        feed: ScanFeed,
        source: Source | None,
        max_interval_s: float,
        warn: Warnings,
    ) -> None:
        super().__init__(name="rtclock: calibration")
        self._timed, self._feed, self._source, self._warn = thread, feed, source, warn
        self._max_interval_s = max_interval_s
        self.cancelled = False

    def run(self) -> None:
        try:
            known = self._source.calibration_scans() if self._source else None
            if known is not None and len(known):
                log.info("calibrating its sense of time in the background")
                within = known.times_s - known.times_s[0] <= _WINDOW * self._max_interval_s
                if self._adopt(known[: int(within.sum())]):
                    return
            log.info(
                "listening for %.0f s before calibrating: move the robot about",
                _FIRST_TRY * self._max_interval_s,
            )
            self._listen()
        except _CancelledError:
            pass

    def _listen(self) -> None:
        reader = RingReader(self._feed)
        heard: deque[tuple[float, np.ndarray]] = deque()
        next_try_s = None
        while not (self._timed.finished.wait(_LISTEN_S) or self.cancelled):
            stamps_ns, ranges_m = reader.drain()
            heard.extend(zip((stamps_ns / 1e9).tolist(), ranges_m, strict=True))
            if not heard:
                continue
            now_s = heard[-1][0]
            next_try_s = next_try_s or heard[0][0] + _FIRST_TRY * self._max_interval_s
            while now_s - heard[0][0] > _WINDOW * self._max_interval_s:
                heard.popleft()
            if now_s >= next_try_s:
                times_s, scans = zip(*heard, strict=True)
                if self._adopt(Recording(times_s, scans, self._feed.angles_rad)):
                    return
                next_try_s = now_s + _RETRY * self._max_interval_s

    def _adopt(self, scans: Recording) -> bool:
        cut = int(_FIT_SHARE * len(scans))
        try:
            model = calibrate(scans[:cut], self._max_interval_s, progress=self._check_running)
        except CalibrationError as error:
            self._warn("calibration", f"no model yet, still listening: {error}")
            return False
        if not beats_guess(model, scans[cut:]):
            reason = "on scans it had not seen, it did no better than a constant guess"
            self._warn("calibration", f"no model yet, still listening: {reason}")
            return False
        timers = self._timed.engine.new_timers(model)
        self._check_running(1.0)
        if self._timed.swap_timers(timers):
            log.info("calibrated on %d scans; the new model is in use", cut)
        if self._timed.hard:
            release_compiler_code()  # Calibration has loaded more kernels.
        return True

    def _check_running(self, _share: float) -> None:
        if self._timed.finished.is_set() or self.cancelled:
            raise _CancelledError
