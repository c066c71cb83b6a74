"""A long run with an emulated sensor and rig, recording, CPU and disk load, and pulled cables.

    python -m tools.soak [MINUTES]

It fails unless memory stays flat, every loss is reported, and the log replays identically.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from firmware_bridge import LidarEmulator
from firmware_bridge.rig.emulator import RigEmulator
from rtclock.runtime.latency.load import under_load
from rtclock.runtime.log.history import read_history

RTCLOCK = [sys.executable, "-m", "rtclock"]
PULL_EVERY_S, PULL_FOR_S = 40.0, 3.0
SETTLED_SHARE = 0.4  # of the run; calibration and the first keyframes come before
MAX_GROWTH_MB = 3.0
# Under this load a virtual machine can be paused a fifth of the time, and nothing would go out.
CONFIG = "engine.miss_budget = 0.5"


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def soak(duration_s: float) -> dict[str, Any]:
    Path("run.toml").write_text(CONFIG)
    files = ["--config", "run.toml", "--state", "state", "--record", "run.mcap", "--json"]
    devices = ["--source", "rplidar:lidar", "--link", "rig", "--task", "discrimination"]
    command = [*RTCLOCK, "run", *devices, *files, "--duration", str(duration_s)]
    memory_mb, pulls = [], 0
    with (
        LidarEmulator("rplidar", "lidar") as lidar,
        RigEmulator("rig") as rig,
        under_load("cpu", "disk"),
        subprocess.Popen(command, stdout=subprocess.PIPE) as run,
    ):
        start_s = time.monotonic()
        while (elapsed_s := time.monotonic() - start_s) < duration_s - PULL_EVERY_S / 2:
            assert run.poll() is None, "the run ended early"
            if elapsed_s > SETTLED_SHARE * duration_s:
                memory_mb.append(resident_mb(run.pid))
            if elapsed_s > (2 + pulls) * PULL_EVERY_S:
                cable = (lidar, rig)[pulls % 2]
                cable.unplug()
                time.sleep(PULL_FOR_S)
                cable.replug()
                pulls += 1
            time.sleep(1)
        result = json.loads(run.communicate()[0])
        assert run.returncode == 0
        result |= {"pulls": pulls, "rig": rig.summary()}
    replay = subprocess.run([*RTCLOCK, "replay", "run.mcap", "--json"], stdout=subprocess.PIPE)
    memory = {"first_mb": memory_mb[0], "most_mb": max(memory_mb)}
    outcomes = Counter(read_history("run.mcap").discrimination_trials()["outcome"].tolist())
    return result | memory | {"outcomes": outcomes} | {"replay": json.loads(replay.stdout)}


def main(minutes: float = 10.0) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        result = soak(60 * minutes)
    print(json.dumps(result, indent=1))
    sensor_pulls, rig_pulls = (result["pulls"] + 1) // 2, result["pulls"] // 2
    checks = {
        "flat memory": result["most_mb"] - result["first_mb"] <= MAX_GROWTH_MB,
        "every slot counted": result["ticks"] + result["missed"] == round(60_000 * minutes),
        "every tick logged": result["replay"]["matched"] == result["ticks"],
        "identical replay": result["replay"]["identical"],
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
    main(*map(float, sys.argv[1:]))
