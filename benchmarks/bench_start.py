"""The CPU time of starting `rtclock run`, from an empty cache and from a warm one."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Result

BASELINE = "import numba, scipy.optimize"
ROOT = Path(__file__).parents[1]
LAW = f"{ROOT}/examples/wall_follower.py:follow_wall"
RUN = ("-m", "rtclock", "run", "--source", "sim", "--law", LAW, "--duration", "0.01")
WARM_ROUNDS = 5


def cpu_s(cache: str, *arguments: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    quiet = subprocess.DEVNULL
    command = [sys.executable, *arguments]
    process = subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "it failed"
    return usage.ru_utime + usage.ru_stime


def run() -> list[Result]:
    compileall.compile_dir(ROOT / "rtclock", quiet=1)  # As pip does for both sides.
    with tempfile.TemporaryDirectory() as cache:
        rounds = [
            (cpu_s(cache, *RUN), cpu_s(cache, "-c", BASELINE)) for _ in range(1 + WARM_ROUNDS)
        ]
    (first_s, *warm_s), (_, *import_s) = zip(*rounds, strict=True)
    peer, usual_s = f"`{BASELINE}`", sorted(import_s)[WARM_ROUNDS // 2]
    return [
        Result(
            "A first `run` with a law, in CPU time", peer, [first_s], [usual_s], "s", 1 / 28, 1 / 20
        ),
        Result("A later `run` with a law, in CPU time", peer, warm_s, import_s, "s", 1 / 3, 1 / 2),
    ]
