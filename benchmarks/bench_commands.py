"""Whole commands, start-up included: warm, from an empty cache, and for a generic CPU."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.harness import Result, interleave

BASELINE = "import numba, scipy.optimize"
WARM = (
    "--help",
    "doctor",
    "calibrate sim -o model.npz",
    "estimate sim --model model.npz --from 1 --to 3",
    "evaluate sim",
    "replay run.mcap",
    "trials run.mcap",
    "plot run.mcap",
)
COLD_BUDGETS_S = {"demo": 60.0, "reproduce all": 120.0}
PERIOD_US = 1000.0


def python(folder: str, *arguments: str, **variables: str) -> bytes:
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, check=True
    ).stdout


def rtclock(folder: str, command: str, **variables: str) -> bytes:
    return python(folder, "-m", "rtclock", *command.split(), **variables)


def warm(folder: str) -> list[Result]:
    rtclock(folder, "run --source sim --duration 10 --record run.mcap")
    jobs = {command: partial(rtclock, folder, command) for command in WARM}
    seconds = interleave({**jobs, BASELINE: partial(python, folder, "-c", BASELINE)}, rounds=3)
    peer_s = list(seconds.pop(BASELINE))
    return [
        Result(f"`rtclock {command.split()[0]}`", f"`{BASELINE}`", list(ours_s), peer_s, "s")
        for command, ours_s in seconds.items()
    ]


def cold(folder: str, command: str) -> Result:
    start_s = time.perf_counter()
    rtclock(folder, command, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))
    seconds, budget_s = time.perf_counter() - start_s, COLD_BUDGETS_S[command]
    return Result(f"`rtclock {command}`, nothing compiled", "budget", [seconds], [budget_s], "s", 1)


def generic_cpu(folder: str) -> Result:
    """Without AVX or FMA, as a stand-in for a small board's narrow vectors."""
    printed = rtclock(folder, "latency --json", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    longest_us = json.loads(printed)["step_us"]["max"]
    work = "Longest step in 10 s, compiled for a generic CPU"
    return Result(work, "the period", [longest_us], [PERIOD_US], "us", 1)


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        return [
            *warm(folder),
            *(cold(folder, each) for each in COLD_BUDGETS_S),
            generic_cpu(folder),
        ]
