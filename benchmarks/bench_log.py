"""What a log costs to write and to read, and that reading grows no faster than the log."""

import tempfile
import time
from functools import partial
from pathlib import Path

import rtclock
from benchmarks.harness import Result, interleave
from examples.wall_follower import follow_wall
from firmware_bridge import Lidar, LidarEmulator
from rtclock.feed import Source
from rtclock.runtime.latency import simulator_model
from rtclock.runtime.log.history import read_history

FAST_TICK_S, SHORT_S, LONGER = 5e-5, 2.0, 10  # A fast rate makes a long log soon.
ROUNDS = 3
GROWTH_S = 15.0
MUST, AIM = 1 / 1.25, 1 / 0.6  # The scans' bytes over the log's.


def busy_engine(tick_s: float, **settings: object) -> rtclock.Engine:
    tasks = rtclock.DiscriminationTask(), rtclock.FixedIntervalTask()
    settings |= {"discrimination": tasks[0], "fixed_interval": tasks[1]}
    return rtclock.Engine(simulator_model(), tick_s=tick_s, **settings)


def growth(path: Path, sensor: str, source: Source, law: rtclock.ControlLaw | None) -> Result:
    """With both built-in tasks and a zone, from the loop's first second on."""
    engine = busy_engine(0.001, zones={"ahead": rtclock.Zone(-15, 15, far_m=2)})
    link = source.link() if law and isinstance(source, rtclock.SimulatorSource) else None
    with rtclock.Loop(engine, source, link, law, record=path, overwrite=True) as loop:
        loop.wait(1.0)
        before, scans = path.stat().st_size, source.feed.written
        loop.wait(GROWTH_S)
        grown, scans = path.stat().st_size - before, source.feed.written - scans
    assert rtclock.replay(path, law).identical
    rates = ([size / GROWTH_S / 1e3] for size in (grown, 4 * scans * source.feed.angles_rad.size))
    work = f"Growth of a log at 1 kHz: {sensor}, {'a law on sectors' if law else 'no law'}"
    return Result(work, "its scans' ranges", *rates, "kB/s", MUST, AIM)


def growths(folder: Path) -> list[Result]:
    results, path, port = [], folder / "growth.mcap", str(folder / "port")
    for law in (None, follow_wall):
        with rtclock.SimulatorSource() as source:
            results.append(growth(path, "simulator", source, law))
        for sensor in ("ld06", "lds01"):
            with LidarEmulator(sensor, port), Lidar(sensor, port) as lidar:
                results.append(growth(path, f"emulated {sensor}", lidar, law))
    return results


def record(path: Path | None, tick_s: float, duration_s: float) -> float:
    """The share of a core that the whole process took."""
    engine = busy_engine(tick_s)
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
            *growths(Path(folder)),
            Result("Whole process at 1 kHz with a log, spinning off", "no log", logged, plain, "%"),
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
