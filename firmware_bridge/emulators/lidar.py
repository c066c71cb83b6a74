"""Any supported LIDAR, playing a room over a pseudo-terminal at the real pace."""

import os
import time
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from firmware_bridge.emulators import spinning
from firmware_bridge.emulators.hokuyo import Hokuyo
from firmware_bridge.emulators.rplidar import A_MODES, Mode, Rplidar, dense_modes
from firmware_bridge.emulators.sensor import Faults, Floats, Room, Sensor
from firmware_bridge.emulators.terminal import Emulator
from firmware_bridge.lidar.models import FORMATS, look_up
from firmware_bridge.lidar.protocols.ydlidar import TMINI_SH
from rtclock.errors import InputError, check_integer

_A2 = partial(Rplidar, model_byte=0x28, turn_hz=10.0, has_motor_board=True)
_DENSE = partial(Rplidar, turn_hz=10.0, best_mode=1)
_A3_MODES = (Mode("Standard", "standard", 252), *A_MODES[1:2], Mode("Boost", "ultra", 63))

SENSORS: dict[str, Any] = {
    "rplidar": Rplidar,
    "rplidar-a1": Rplidar,
    "rplidar-a2": _A2,
    "rplidar-a3": partial(_A2, model_byte=0x31, baud=256_000, modes=_A3_MODES, max_range_m=25.0),
    "rplidar-c1": partial(_DENSE, model_byte=0x41, baud=460_800, modes=dense_modes(200)),
    "rplidar-s1": partial(_DENSE, model_byte=0x61, baud=256_000, modes=dense_modes(108)),
    "rplidar-s2": partial(_DENSE, model_byte=0x71, baud=1_000_000, modes=dense_modes(31.25)),
    "rplidar-ultra-dense": partial(
        _DENSE, model_byte=0x81, baud=1_000_000, modes=dense_modes(31.25, "ultra-dense")
    ),
    "ld06": spinning.Ld06,
    "ld19": spinning.Ld06,
    "stl27l": partial(spinning.Ld06, baud=921_600, samples_per_s=21_600.0, max_range_m=25.0),
    "ld14p": spinning.Ld14p,
    "ydlidar-x2": spinning.YdlidarX2,
    "ydlidar-x3": partial(spinning.YdlidarX2, turn_hz=8.0),
    "ydlidar-x4": spinning.YdlidarX4,
    "ydlidar-g2": spinning.YdlidarG2,
    "ydlidar-tmini-plus": spinning.YdlidarTmini,
    "ydlidar-tmini-plus-sh": partial(spinning.YdlidarTmini, variant=TMINI_SH, model_code=152),
    "ydlidar-tx8": spinning.YdlidarTx8,
    "lds01": spinning.Lds01,
    "lds02": spinning.Lds02,
    "lds03": spinning.Lds03,
    "hokuyo": Hokuyo,
    "hokuyo-utm30lx": partial(
        Hokuyo,
        product="UTM-30LX",
        turn_hz=40.0,
        max_range_m=60.0,
        no_return_code=1,
        has_intensities=True,
        nearest_mm=23,
        steps=1440,
        first_step=0,
        last_step=1080,
        front_step=540,
    ),
}

# For each wire format, an emulator and settings whose `capture` is in it.
SENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in FORMATS if name in SENSORS},
    "ydlidar": ("ydlidar-x4", {}),
    "rplidar-standard": ("rplidar", {"best_mode": 0}),
    "rplidar-express": ("rplidar", {"best_mode": 1}),
    "rplidar-ultra": ("rplidar", {}),
    "rplidar-dense": ("rplidar-c1", {}),
}

_TICK_S = 0.002
_IDLE_TICK_S = 0.02
_NOISE_M = 0.01
_REQUEST_BYTES_KEPT = 65_536


def simulated_room(
    seed: int, turn_hz: float, max_range_m: float, door_s: float | None = None
) -> Room:
    """What a simulated robot sees as it drives about, with a sensor's noise."""
    from rtclock.simulation.robot import SimulatedRobot, door_scene

    robot = SimulatedRobot(
        seed, beams=1, scan_hz=turn_hz, max_range_m=max_range_m, **door_scene(door_s)
    )
    robot.cast([0.0])  # Compiles now, rather than in the middle of a stream.
    rng = np.random.default_rng(seed)

    def look(angles_rad: Floats) -> Floats:
        robot.scan()
        return robot.cast(angles_rad) + rng.normal(0.0, _NOISE_M, angles_rad.size)

    return look


def make_sensor(
    model: str,
    *,
    seed: int = 0,
    room: Room | None = None,
    faults: Faults | None = None,
    door_s: float | None = None,
    **settings: Any,
) -> Sensor:
    """An emulated sensor without a port. `settings` replace attributes of its class.

    With `door_s`, it stands still before a door of that period.
    """
    build = look_up("LIDAR emulator", model, SENSORS)
    for name in settings:
        if not hasattr(getattr(build, "func", build), name):
            raise InputError(f"The {model} emulator has no setting {name!r}.")
    sensor: Sensor = build(room, faults, **settings)
    sensor.room = room or simulated_room(seed, sensor.turn_hz, sensor.max_range_m, door_s)
    return sensor


class LidarEmulator(Emulator):
    """While open, a LIDAR of this `model` is on a pseudo-terminal that is linked from `path`.

    It keeps the sensor's handshake and pace, and shows the view of a simulated robot, whose room
    `seed` chooses. With `door_s=` the robot stands before a door of that period. With `room=`,
    your own function gives the ranges in metres for an array of angles in radians. `faults=` takes
    a `Faults`. The emulated A3, C1, S1 and S2 have plausible mode tables, not logged ones.
    """

    def __init__(
        self, model: str, path: str | os.PathLike[str], *, seed: int = 0, **settings: Any
    ) -> None:
        super().__init__(path)
        self.model = model
        self._rng = np.random.default_rng(check_integer("seed", seed))
        self.sensor = make_sensor(model, seed=seed, **settings)
        self._requests: deque[int] = deque(maxlen=_REQUEST_BYTES_KEPT)
        self._counts = dict.fromkeys(("bytes_sent", "bytes_unread", "bytes_received"), 0)

    @property
    def faults(self) -> Faults:
        return self.sensor.faults

    @property
    def requests(self) -> bytes:
        """The latest bytes that the host has sent."""
        with self._lock:
            return bytes(self._requests)

    def summary(self) -> dict[str, Any]:
        return {"model": self.model, **self._counts}

    def _serve(self) -> None:
        origin_s = time.monotonic() - self.sensor.time_s
        while not self._stopping.is_set():
            with self._lock:
                self._exchange(time.monotonic() - origin_s)
            if self.faults.burst_s:
                self._stopping.wait(self.faults.burst_s)
            else:
                is_busy = self.sensor.streaming and self._terminal.plugged
                self._await_input(_TICK_S if is_busy else _IDLE_TICK_S)

    def _on_replug(self) -> None:
        self.sensor.power_on()  # The cable also powers it.

    def _exchange(self, time_s: float) -> None:
        understood = not self.faults.strict_baud or self._terminal.baud == self.sensor.baud
        data = self.sensor.advance(time_s)
        if requests := self._terminal.read():
            self._requests.extend(requests)
            self._counts["bytes_received"] += len(requests)
            if understood:
                self.sensor.receive(requests)
                data += self.sensor.advance(time_s)
        if data:
            data = self._damage(data) if understood else self._rng.bytes(len(data))
            sent = self._terminal.write(data)
            self._counts["bytes_sent"] += sent
            self._counts["bytes_unread"] += len(data) - sent

    def _damage(self, data: bytes) -> bytes:
        if not (self.faults.flip_rate or self.faults.drop_rate):
            return data
        flips, drops = self._rng.random((2, len(data)))
        bits = (flips < self.faults.flip_rate) << self._rng.integers(8, size=len(data))
        damaged = np.frombuffer(data, np.uint8) ^ bits.astype(np.uint8)
        return damaged[drops >= self.faults.drop_rate].tobytes()
