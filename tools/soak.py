"""A long run of a driving law and a zone, with an emulated sensor and rig, load and pulled cables.

    python -m tools.soak [MINUTES [FOLDER]]

The state and the log share a small disk: FOLDER or, for root, a tmpfs that it mounts. An ordinary
user who names none gets a temporary folder, where the log's budget is the only limit.

It fails unless memory stays flat, every loss is reported, the robot stops when it is blind, the log
leaves room for the state, and the log's parts, copied as they come, replay identically.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import rtclock
from firmware_bridge import LidarEmulator
from firmware_bridge.rig.emulator import RigEmulator
from rtclock.recordings.mcap import earlier_parts, part_path
from rtclock.runtime.latency import under_load
from rtclock.runtime.log.history import read_history

RTCLOCK = [sys.executable, "-m", "rtclock"]
LAW = f"{Path(__file__).resolve().parents[1] / 'examples' / 'wall_follower.py'}:follow_wall"
PULL_EVERY_S, PULL_FOR_S = 40.0, 3.0
STOP_WITHIN_S = 1.5
SETTLED_SHARE, SETTLED_S = 0.4, 70.0  # Calibration and the first parts come before both.
MAX_GROWTH_MB, MAX_MEMORY_MB = 3.0, 220.0
DISK_KB, BUDGET_MB = 2800, 1.0
CONFIG = """
# Under this load a virtual machine can be paused a fifth of the time, and nothing would go out.
engine.miss_budget = 0.5
zones.ahead = { from_deg = -15, to_deg = 15, far_m = 2.0 }
"""


@contextmanager
def small_disk(folder: str | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=folder) as place:
        if mounts := not folder and os.geteuid() == 0:
            command = ["mount", "-t", "tmpfs", "-o", f"size={DISK_KB}k", "tmpfs", place]
            if subprocess.run(command).returncode:
                sys.exit("No tmpfs can be mounted here: name a folder after the minutes.")
        try:
            yield Path(place).resolve()
        finally:
            if mounts:
                subprocess.run(["umount", place], check=True)


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def copy_parts(log: Path, copy: Path) -> None:
    for part in earlier_parts(log):
        if not (target := part_path(copy, 0).with_name(part.name)).exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copy(part, target)


def log_mb(log: Path) -> float:
    total = 0
    for file in (*earlier_parts(log), log):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 1e6


def replay(log: Path) -> dict[str, Any]:
    command = [*RTCLOCK, "replay", str(log), "--law", LAW, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def soak(duration_s: float, disk: Path) -> dict[str, Any]:
    log, state, whole = disk / "run.mcap", disk / "state", Path("whole.mcap").resolve()
    is_small = shutil.disk_usage(disk).total <= 2048 * DISK_KB
    Path("run.toml").write_text(CONFIG if is_small else f"record_mb = {BUDGET_MB}{CONFIG}")
    files = ["--config", "run.toml", "--state", str(state), "--record", str(log), "--json"]
    devices = ["--source", "rplidar:lidar", "--link", "rig", "--task", "discrimination"]
    command = [*RTCLOCK, "run", *devices, "--law", LAW, *files, "--duration", str(duration_s)]
    memory_mb, logs_mb, free_mb, driving, drove_blind, pulls = [], [], [], [], False, 0
    with (
        LidarEmulator("rplidar", "lidar") as lidar,
        RigEmulator("rig") as rig,
        under_load("cpu", "disk"),
        Path("said.txt").open("w") as said,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=said) as run,
    ):
        while not log.exists() and run.poll() is None:
            time.sleep(0.1)
        start_s = time.monotonic()
        while run.poll() is None:
            elapsed_s = time.monotonic() - start_s
            if max(SETTLED_SHARE * duration_s, SETTLED_S) < elapsed_s < duration_s - 2:
                memory_mb.append(resident_mb(run.pid))
            if (2 + pulls) * PULL_EVERY_S < elapsed_s < duration_s - PULL_EVERY_S / 2:
                cable = (lidar, rig)[pulls % 2]
                cable.unplug()
                time.sleep(STOP_WITHIN_S)
                drove_blind |= any(rig.summary()["outputs"].values())
                time.sleep(PULL_FOR_S - STOP_WITHIN_S)
                cable.replug()
                pulls += 1
            copy_parts(log, whole)
            logs_mb.append(log_mb(log))
            free_mb.append(shutil.disk_usage(disk).free / 1e6)
            driving.append(any(rig.summary()["outputs"].values()))
            time.sleep(1)
        print(words := Path("said.txt").read_text(), file=sys.stderr)
        assert run.returncode == 0, "the run failed"
        result = json.loads(run.communicate()[0]) | {"pulls": pulls, "rig": rig.summary()}
    copy_parts(log, whole)
    shutil.copy(log, whole)
    history = read_history(whole)
    rtclock.Engine(zones={"ahead": rtclock.Zone()}).resume(state)
    return result | {
        "first_mb": memory_mb[0],
        "most_mb": max(memory_mb),
        "driving_share": sum(driving) / len(driving),
        "drove_blind": drove_blind,
        "zone_changes": len(history.zones["ahead"]) - 1,
        "outcomes": Counter(history.discrimination_trials()["outcome"].tolist()),
        "small_disk": is_small,
        "most_log_mb": max(logs_mb),
        "least_free_mb": min(free_mb),
        "state_mb": state.stat().st_size / 1e6,
        "failed_saves": words.count("could not be saved"),
        "parts": 1 + len(earlier_parts(whole)),
        "replay": replay(whole),
        "replay_of_the_rest": replay(log),
    }


def main(minutes: str = "10", folder: str | None = None) -> None:
    duration_s, home = 60 * float(minutes), Path.cwd()
    if duration_s < 120:
        sys.exit("It takes two minutes to calibrate, pull a cable and fill the disk.")
    subprocess.run([*RTCLOCK, "warm-up"], check=True)  # Compiling would count as memory.
    with small_disk(folder) as disk, tempfile.TemporaryDirectory() as place:
        os.chdir(place)
        result = soak(duration_s, disk)
        os.chdir(home)
    print(json.dumps(result, indent=1))
    sensor_pulls, rig_pulls = (result["pulls"] + 1) // 2, result["pulls"] // 2
    rest = result["replay_of_the_rest"]
    checks = {
        "flat memory": result["most_mb"] - result["first_mb"] <= MAX_GROWTH_MB,
        "little memory": result["most_mb"] <= MAX_MEMORY_MB,
        "every slot counted": result["ticks"] + result["missed"] == round(1000 * duration_s),
        "every tick logged": result["replay"]["matched"] == result["ticks"],
        "identical replay": result["replay"]["identical"],
        "the oldest parts were deleted": rest["first_tick"] > 0,
        "the rest replays": rest["identical"],
        "the log kept its budget": result["small_disk"] or result["most_log_mb"] <= BUDGET_MB,
        "room for the state": result["least_free_mb"] > result["state_mb"],
        "every state saved": not result["failed_saves"],
        "the law drove": result["driving_share"] > 0.5,
        "it stopped at each pull": not result["drove_blind"],
        "the zone changed": result["zone_changes"] > 2,
        "every sensor pull reported": result["sensor"]["reconnects"] == sensor_pulls,
        "every rig pull reported": result["link"]["sessions"] == 1 + rig_pulls,
        "no reward made up": result["correct"] <= result["rig"]["correct"],
        "no reward lost unreported": result["rig"]["correct"] - result["correct"]
        <= result["skipped"],
        "the agent learned": result["correct"] > 0.7 * result["episodes"] > 0,
    }
    for name, passed in checks.items():
        print("ok    " if passed else "FAILED", name)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
