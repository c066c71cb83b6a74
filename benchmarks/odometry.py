"""True poses, and how far an odometer strays from them. A track has rows of (x, y, heading).

`python -m benchmarks.odometry` prints the errors that docs/perception.md gives.
"""

import bz2
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import DATA
from rtclock.perception.odometer.odometer import Odometer
from rtclock.recordings.reader import read_recording
from rtclock.scans import Floats, Recording
from rtclock.simulation.robot import SimulatedRobot

SPAN_S = 2.0
_FAILURE_M, _FAILURE_SHARE, _FAILURE_RAD = 0.15, 0.15, np.radians(10)


class Drive(NamedTuple):
    recording: Recording
    track: Floats


class Errors(NamedTuple):
    """Over every stretch of SPAN_S."""

    median_m: float
    failures: float  # The share that is out by 15 cm plus 15% of the distance, or by 10 degrees.


def carmen_drive(path: Path) -> Drive:
    """With the laser's pose by the wheels, which follows the ranges of each FLASER line."""
    with bz2.open(path, "rt") as file:
        lines = [line.split() for line in file if line.startswith("FLASER")]
    track = np.array([cells[2 + int(cells[1]) :][:3] for cells in lines], float)
    return Drive(read_recording(path), track)


def wheeled_drives() -> dict[str, Drive]:
    """Those of the recordings in driving/ that have wheel poses."""
    archives = {path.stem: np.load(path) for path in sorted((DATA / "driving").glob("*.npz"))}
    return {
        name: Drive(
            Recording(each["times_s"], each["ranges_m"], each["angles_rad"]), each["wheels"]
        )
        for name, each in archives.items()
        if "wheels" in each
    }


def simulated_drive(robot: SimulatedRobot, duration_s: float) -> Drive:
    count = round(duration_s * robot.scan_hz)
    scans, poses = zip(*((robot.scan(), robot.pose) for _ in range(count)), strict=True)
    times_s = np.arange(count) / robot.scan_hz
    return Drive(Recording(times_s, scans, robot.angles_rad), np.array(poses))


def odometer_track(recording: Recording) -> Floats:
    odometer, poses = Odometer(recording.angles_rad), []
    for ranges_m in recording.ranges_m:
        odometer.update(ranges_m)
        poses.append(odometer.pose)
    return np.array(poses)


def moves(track: Floats, scans: int) -> tuple[np.ndarray, Floats]:
    """From each pose to the one `scans` later: the shift as x + iy in its frame, and the turn."""
    places, headings = track[:, 0] + 1j * track[:, 1], track[:, 2]
    shifts = (places[scans:] - places[:-scans]) * np.exp(-1j * headings[:-scans])
    return shifts, headings[scans:] - headings[:-scans]


def errors(track: Floats, drive: Drive) -> Errors:
    scans = round(SPAN_S * (len(track) - 1) / np.ptp(drive.recording.times_s))
    (shifts, turns), (true_shifts, true_turns) = moves(track, scans), moves(drive.track, scans)
    miss_m, miss_rad = abs(shifts - true_shifts), abs(np.angle(np.exp(1j * (turns - true_turns))))
    good = (miss_m <= _FAILURE_M + _FAILURE_SHARE * abs(true_shifts)) & (miss_rad <= _FAILURE_RAD)
    return Errors(float(np.median(miss_m)), float(1 - good.mean()))


SIMULATED = {
    "The defaults": {},
    "A clockwise sensor": {"clockwise": True},
    "25 people": {"people": 25},
    "5 scans a second": {"scan_hz": 5},
    "1.5 m/s": {"robot_speed_m_s": 1.5},
    "180 degrees of view": {"field_of_view_rad": np.pi},
    "3 cm of noise": {"noise_m": 0.03},
    "70% no return": {"dropout": 0.7},
    "Nothing seen past 3 m": {"max_range_m": 3},
}


def main() -> None:
    logs = {name: DATA / "recordings" / f"{name}.clf.bz2" for name in ("intel", "fr079")}
    real = {name: carmen_drive(path) for name, path in logs.items() if path.exists()}
    for name, drive in (real | wheeled_drives()).items():
        median_m, failures = errors(odometer_track(drive.recording), drive)
        print(f"| {name} | {100 * median_m:.1f} cm | {failures:.1%} |")
    for name, settings in SIMULATED.items():
        rows = []
        for seed in range(10):
            drive = simulated_drive(SimulatedRobot(seed, **settings), 60)
            track = odometer_track(drive.recording)
            drift_rad = track[-1, 2] - (drive.track[-1, 2] - drive.track[0, 2])
            rows.append((*errors(track, drive), abs(np.angle(np.exp(1j * drift_rad), deg=True))))
        median_m, failures, drift_deg = np.mean(rows, axis=0)
        print(f"| {name} | {100 * median_m:.1f} cm | {failures:.1%} | {drift_deg:.1f} degrees |")


if __name__ == "__main__":
    main()
