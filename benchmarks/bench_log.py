"""What a log costs to write and to read, and that reading grows no faster than the log."""

import tempfile
import time
from functools import partial
from pathlib import Path

import rtclock
from benchmarks.harness import Result, interleave
from rtclock.runtime.latency.measure import simulator_model
from rtclock.runtime.log.history import read_history

FAST_TICK_S, SHORT_S, LONGER = 5e-5, 2.0, 10  # A fast rate makes a long log soon.
ROUNDS = 3


def record(path: Path | None, tick_s: float, duration_s: float) -> float:
    """The share of a core that the whole process took."""
    tasks = rtclock.DiscriminationTask(), rtclock.FixedIntervalTask()
    engine = rtclock.Engine(
        simulator_model(), tick_s=tick_s, discrimination=tasks[0], fixed_interval=tasks[1]
    )
    settings = {"record": path, "overwrite": True, "duration_s": duration_s, "spin": False}
    with rtclock.SimulatorSource() as source, rtclock.Loop(engine, source, **settings) as loop:
        start_s = time.process_time()
        loop.wait()
        return (time.process_time() - start_s) / duration_s


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder) / "short.mcap", Path(folder) / "long.mcap"
        shares = [
            [100 * record(path, 0.001, SHORT_S) for path in (short, None)] for _ in range(ROUNDS)
        ]
        logged, plain = zip(*shares, strict=True)
        results = [
            Result("Whole process at 1 kHz with a log, spinning off", "no log", logged, plain, "%")
        ]
        record(short, FAST_TICK_S, SHORT_S)
        record(long, FAST_TICK_S, LONGER * SHORT_S)
        replays = [rtclock.replay(path) for path in (short, long)]
        assert all(each.identical for each in replays)
        for work, read in (
            ("Replay", rtclock.replay),
            ("Reading for `trials` and `plot`", read_history),
        ):
            seconds = interleave({path.name: partial(read, path) for path in (short, long)}, ROUNDS)
            short_ns, long_ns = (
                list(1e9 * each / replay.matched)
                for each, replay in zip(seconds.values(), replays, strict=True)
            )
            work += f", per tick of {replays[1].matched:,}"
            results.append(Result(work, "a log a tenth as long", long_ns, short_ns, "ns"))
    return results
