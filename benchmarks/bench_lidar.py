"""Decoding beside lds2d and pyrplidar: from memory, and from an emulator at the sensor's pace."""

import io
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import partial
from importlib.util import find_spec
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import firmware_bridge
from benchmarks.harness import Result, SkippedError, interleave
from firmware_bridge.emulators.lidar import make_sensor

STREAM_S = 3.0
CHUNK_BYTES = 4096
PACED_ROUNDS, PACED_S = 3, 0.5
PEER_TOLERANCE_DEG = 0.05  # Both round angles to 1/64 degree, at more than one step.


class Case(NamedTuple):
    name: str
    emulator: str
    rplidar_mode: int | None
    lds2d_model: str | None
    paced: bool = False


# pyrplidar reads dense ranges byte-swapped, and lds2d rejects the LDS-01's checksum.
CASES = (
    Case("ld06", "ld06", None, "LD06", paced=True),
    Case("ydlidar", "ydlidar-x4", None, "YDLIDAR-X4"),
    Case("rplidar-standard", "rplidar", 0, "RPLIDAR-A1", paced=True),
    Case("rplidar-express", "rplidar", 1, None),
    Case("rplidar-ultra", "rplidar", 2, None),
)


def run() -> list[Result]:
    if not (find_spec("lds2d") and find_spec("pyrplidar")):
        raise SkippedError('lds2d and pyrplidar are needed: pip install ".[bench]"')
    with redirect_stdout(io.StringIO()):  # pyrplidar prints as it goes.
        return [*map(_in_memory, CASES), *(_paced(case) for case in CASES if case.paced)]


def _lds2d_points(case: Case, data: bytes) -> Iterator[Any]:
    import lds2d

    file = io.BytesIO(data)
    transport = SimpleNamespace(read=lambda _: file.read(CHUNK_BYTES), write=len)
    return lds2d.Lidar.open(case.lds2d_model, transport=transport).points()


def _pyrplidar_scan(case: Case, lidar: Any) -> Iterator[Any]:
    mode = case.rplidar_mode
    return (lidar.start_scan_express(mode) if mode else lidar.start_scan())()


def _pyrplidar_points(case: Case, data: bytes) -> Iterator[Any]:
    from pyrplidar import PyRPlidar

    lidar, file = PyRPlidar(), io.BytesIO(data)
    lidar.lidar_serial = SimpleNamespace(receive_data=file.read, send_data=len, close=file.close)
    return _pyrplidar_scan(case, lidar)


def _peers(case: Case, lds2d: Callable[..., Any], pyrplidar: Callable[..., Any]) -> dict[str, Any]:
    peers = {"lds2d": lds2d} if case.lds2d_model else {}
    return peers | ({} if case.rplidar_mode is None else {"pyrplidar": pyrplidar})


def _versus_fastest(work: str, costs: dict[str, Any], unit: str, must: float) -> Result:
    ours = costs.pop("ours")
    peer = min(costs, key=lambda name: np.median(costs[name]))
    return Result(work, peer, ours, costs[peer], unit, must)


def _in_memory(case: Case) -> Result:
    settings = {} if case.rplidar_mode is None else {"best_mode": case.rplidar_mode}
    data = make_sensor(case.emulator, **settings).capture(STREAM_S)
    chunks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
    points = firmware_bridge.decoder(case.name).feed(data)
    peers = _peers(case, _lds2d_points, _pyrplidar_points)
    for peer, read in peers.items():
        fields = ("angle_deg", "dist_mm") if peer == "lds2d" else ("angle", "distance")
        theirs = [[getattr(p, f) for f in fields] for p in islice(read(case, data), len(points))]
        degrees, mm = np.transpose(theirs)
        away_deg = (np.degrees(points.angles_rad) + degrees + 180) % 360 - 180
        assert np.abs(away_deg).max() < PEER_TOLERANCE_DEG, (case.name, peer)
        assert np.allclose(np.where(mm > 0, mm / 1000, np.inf), points.ranges_m), (case.name, peer)

    def consume(read: Callable[..., Iterator[Any]]) -> None:
        deque(islice(read(case, data), len(points)), 0)

    decoder = firmware_bridge.decoder(case.name)
    jobs = {peer: partial(consume, read) for peer, read in peers.items()}
    ours = {"ours": lambda: deque(map(decoder.feed, chunks), 0)}
    seconds = interleave(ours | jobs, clock=time.thread_time)
    costs = {name: each * 1e9 / len(points) for name, each in seconds.items()}
    return _versus_fastest(f"Decode {case.name} from memory", costs, "ns/point", 20)


@contextmanager
def _our_turns(case: Case, port: str) -> Iterator[Iterator[Any]]:
    model, _, mode = case.name.partition("-")
    with firmware_bridge.Lidar(model, port, mode=mode or None) as lidar:
        yield iter(lidar)


@contextmanager
def _lds2d_turns(case: Case, port: str) -> Iterator[Iterator[Any]]:
    import lds2d

    with lds2d.Lidar.open(case.lds2d_model, port) as lidar:
        yield lidar.scans()
        lidar.stop()


@contextmanager
def _pyrplidar_turns(case: Case, port: str) -> Iterator[Iterator[Any]]:
    from pyrplidar import PyRPlidar

    lidar = PyRPlidar()
    lidar.connect(port)
    with closing(lidar.lidar_serial):
        yield (point for point in _pyrplidar_scan(case, lidar) if point.start_flag)
        lidar.stop()


def _cpu_percent(turns: Iterator[Any]) -> float:
    """Of one core, for all this process's threads, over whole turns."""
    next(turns)
    cpu_s, began_s = time.process_time(), time.monotonic()
    while time.monotonic() - began_s < PACED_S:
        next(turns)
    return 100 * (time.process_time() - cpu_s) / (time.monotonic() - began_s)


def _paced(case: Case) -> Result:
    readers = {"ours": _our_turns} | _peers(case, _lds2d_turns, _pyrplidar_turns)
    costs: dict[str, list[float]] = {name: [] for name in readers}
    with tempfile.TemporaryDirectory() as folder:
        port = f"{folder}/port"
        command = [sys.executable, "-m", "rtclock", "emulate", case.emulator, "--port", port]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
            try:
                assert child.stderr is not None
                child.stderr.readline()
                for name in [*readers] * PACED_ROUNDS:
                    with readers[name](case, port) as turns:
                        costs[name].append(_cpu_percent(turns))
                    time.sleep(0.05)  # The peers cannot start while the last bytes still come.
            finally:
                child.terminate()
    return _versus_fastest(f"Read {case.name} from a paced port", costs, "% CPU", 2)
