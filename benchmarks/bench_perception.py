"""How calibration's cost grows, and what a running clock costs beside timing every scan."""

import numpy as np

from benchmarks.harness import Result, interleave
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.simulation.robot import SimulatedRobot

SCAN_HZ = 10
ROUNDS = 3


def _calibration() -> Result:
    """The cost must grow no faster than the recording."""
    long = SimulatedRobot(scan_hz=SCAN_HZ).record(100 * 60)
    short = long[: 10 * 60 * SCAN_HZ]
    jobs = {"long": lambda: calibrate(long), "short": lambda: calibrate(short)}
    seconds = interleave(jobs, ROUNDS)
    ours, tenfold = seconds["long"].tolist(), (10 * seconds["short"]).tolist()
    return Result("Calibrate on 100 min", "10 x 10 min", ours, tenfold, "s", must=1)


def _clock(beams: int) -> Result:
    model = calibrate(SimulatedRobot(1, beams).record(60))
    clock, timer = FeltClock(model), IntervalTimer(model)
    intervals = SimulatedRobot(2, beams).record(60).ranges_m.reshape(-1, 3 * SCAN_HZ, beams)

    def run_clock() -> None:
        before = clock.seconds
        for scans in intervals:
            for ranges_m in scans:
                clock.update(ranges_m)
        assert abs(np.log((clock.seconds - before) / 60)) < 0.15, "it must be right as well"

    def run_timer() -> None:
        for scans in intervals:
            timer.start()
            for ranges_m in scans:
                timer.update(ranges_m)
                timer.estimate()

    seconds = interleave({"clock": run_clock, "timer": run_timer}, ROUNDS)
    ours, theirs = ((1e6 * each / intervals[..., 0].size).tolist() for each in seconds.values())
    work = f"`FeltClock`, a scan of {beams:,} beams"
    return Result(work, "`IntervalTimer`, read at every scan", ours, theirs, "us", must=2)


def run() -> list[Result]:
    return [_calibration(), _clock(360), _clock(4096)]
