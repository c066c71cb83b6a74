"""From starting `rtclock run --model` to its first tick, with the cache warm."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Result
from rtclock.runtime.latency import simulator_model

ROUNDS = 9
BASELINE = "import numba, scipy.optimize"


def seconds_to_first_line(*arguments: str) -> float:
    """`run` says that it is running once it has ticked. Neither side's exit is timed."""
    start_s = time.perf_counter()
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.stderr
        assert any(line.startswith(b"running") for line in process.stderr)
        seconds = time.perf_counter() - start_s
        process.kill()
    return seconds


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        simulator_model().save(model := Path(folder) / "model.npz")
        ours = ("-m", "rtclock", "run", "--source", "sim", "--model", str(model))
        theirs = ("-c", f"{BASELINE}, sys; print('running', file=sys.stderr)")
        rounds = [
            [seconds_to_first_line(*each) for each in (ours, theirs)] for _ in range(ROUNDS + 1)
        ]
    ours_s, theirs_s = zip(*rounds[1:], strict=True)
    work = "Start of `run --model` to its first tick"
    return [Result(work, f"`{BASELINE}`", ours_s, theirs_s, "s", 1 / 3, 1 / 1.5)]
