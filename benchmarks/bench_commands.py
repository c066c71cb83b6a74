"""Whole commands, start-up included: warm, from an empty cache, and for a generic CPU."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, Result, interleave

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
ROOT = Path(__file__).parents[1]
EVERY_PART = """
source = "sim"
law = "{root}/examples/wall_follower.py:follow_wall"
state = "every.state"
record = "every.mcap"
task = "both"
duration_s = 60
engine.learners = ["agent", "period", "cue"]
zones.ahead = {{ from_deg = -15, to_deg = 15, far_m = 2, cue = 0 }}
"""
OWN_PROCESS = """
import resource, time
import rtclock
from rtclock.runtime.latency import BUSY_LAW

engine = rtclock.Engine(
    learners=["agent", "period", "cue"],
    zones={"ahead": rtclock.Zone(-15, 15, far_m=2.0)},
    discrimination=rtclock.DiscriminationTask(),
    fixed_interval=rtclock.FixedIntervalTask(),
)
with rtclock.SimulatorSource() as source, rtclock.Loop(engine, source, law=BUSY_LAW):
    for _ in range(2):
        time.sleep(60)
        assert engine.model
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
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


def cold_s(folder: str, *command: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    start_s = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start_s


def cold(folder: str) -> list[Result | Figure]:
    warm_up_s = cold_s(folder, sys.executable, "-m", "rtclock", "warm-up")
    import_s = interleave({"import": partial(python, folder, "-c", BASELINE)}, 5)["import"]
    installed = "--old-file=.venv/has-all", f"BIN={Path(sys.executable).parent}"
    demo_s = cold_s(folder, "make", "-C", str(ROOT), "demo", *installed)
    reproduce_s = cold_s(folder, sys.executable, "-m", "rtclock", "reproduce", "all")
    work = "`rtclock warm-up`, nothing compiled"
    return [
        Result(work, f"`{BASELINE}`", [warm_up_s], [np.median(import_s)], "s", 1 / 40, 1 / 25),
        Figure("`make demo`, installed, nothing compiled", [demo_s], "s", must=55),
        Figure("`rtclock reproduce all`, nothing compiled", [reproduce_s], "s", must=120),
    ]


def peak_memory(folder: str) -> Figure:
    """It calibrates as it runs, which is when it needs most."""
    Path(folder, "every.toml").write_text(EVERY_PART.format(root=ROOT))
    command = [sys.executable, "-m", "rtclock", "run", "--config", "every.toml"]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the run failed"
    return Figure("Peak memory of `run` with every part on", [usage.ru_maxrss / 1024], "MB", 220)


def loop_memory(folder: str) -> list[Figure]:
    python(folder, "-m", "rtclock", "latency", "--duration", "0.1")  # Compiles the same law.
    first_mb, second_mb = map(float, python(folder, "-c", OWN_PROCESS).split())
    work = "Peak memory of a `Loop` in your own process, with every part on"
    return [
        Figure(work, [second_mb], "MB", must=240, aim=180),
        Figure("Its growth in the second minute", [second_mb - first_mb], "MB", must=1),
    ]


def generic_cpu(folder: str) -> Figure:
    """Without AVX or FMA, as a stand-in for a small board's narrow vectors."""
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    printed = rtclock(folder, "latency --json --no-reactions", **variables)
    longest_us = json.loads(printed)["step_us"]["max"]
    return Figure("Longest step in 10 s, compiled for a generic CPU", [longest_us], "us", PERIOD_US)


def run() -> list[Result | Figure]:
    with tempfile.TemporaryDirectory() as folder:
        return [
            *warm(folder),
            peak_memory(folder),
            *loop_memory(folder),
            *cold(folder),
            generic_cpu(folder),
        ]
