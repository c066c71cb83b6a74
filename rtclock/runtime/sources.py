"""Sources other than a serial sensor: the simulator, a recording, and scans that are pushed."""

import math
import threading
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from rtclock.errors import InputError, check_integer
from rtclock.events import EVENT, Command
from rtclock.feed import ScanFeed
from rtclock.primitives import libc
from rtclock.primitives.block import Block, Bytes, array, layout
from rtclock.primitives.jit import long_kernel
from rtclock.primitives.libc import POLLIN, monotonic_ns, poll, read_bytes
from rtclock.primitives.memory import header, load_acquire, stack_record, view
from rtclock.primitives.ring import ring_read, ring_written
from rtclock.runtime.guard import BEAT_S, SILENCE_NS
from rtclock.runtime.links import CallbackLink, new_wake_fd
from rtclock.scans import MAX_BEAMS, Beams, Recording, Scan, full_circle
from rtclock.simulation.robot import SimulatedRobot
from rtclock.simulation.sensor import MOST_BEHIND_NS, PLAYER, piece_ns, play, played_s, steer_robot

TWIN_DURATION_S = 120.0
LONGEST_PAUSE_S = 10.0  # A longer jump in a recording's stamps, either way, is skipped.
_TROUBLE_AFTER_S = 1.0


class Clock:
    """The machine's. A source may be given another that has the same methods."""

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def wait(self, stop: threading.Event, duration_s: float) -> bool:
        """Sleep, or return True as soon as `stop` is set."""
        return stop.wait(duration_s)


def playing_times_s(times_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """When each scan is due, from 0: the recording's own stamps, made to run forwards."""
    steps_s = np.diff(times_s)
    jumps = np.abs(steps_s) > LONGEST_PAUSE_S
    if not jumps.all():
        steps_s[jumps] = steps_s[~jumps].mean()
    due_s = np.sort(np.append(0.0, np.cumsum(steps_s)))
    return due_s - due_s[0]


class _PacedSource:
    """While open, a thread writes each scan into `feed` when it is due."""

    def __init__(self, feed: ScanFeed, clock: Clock | None) -> None:
        self.feed = feed
        self.finished = False
        self._health = "ok"
        self._clock = clock or Clock()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        if self._thread:
            raise InputError("This source was opened before: make a new one.")
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._halt()
        self.finished, self.feed.disconnected[0] = True, 1

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
        return self._health

    def _start(self) -> None:
        self._stop.clear()
        self.finished, self._health = False, "ok"
        self._thread = threading.Thread(target=self._run, name="rtclock: source", daemon=True)
        self._thread.start()

    def _halt(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        try:
            self._play()
        except Exception as error:
            self._health, self.finished, self.feed.disconnected[0] = f"failed: {error}", True, 1
            raise

    def _play(self) -> None:
        raise NotImplementedError


_STEERING = layout(stop=np.int64, taken=np.int64, wake_fd=np.int64, bell=array(np.uint8))


@long_kernel
def _steer_until_stopped(block: Bytes, ring: Bytes, robot: Bytes) -> None:
    s, command = header(block, _STEERING), stack_record(EVENT)
    speed_m_s = turn_rad_s = 0.0
    heard_ns = 0
    while not load_acquire(s, "stop"):
        if poll(s.wake_fd, POLLIN, -1, int(BEAT_S * 1000))[0]:
            read_bytes(s.wake_fd, view(s.bell))
        before = speed_m_s, turn_rad_s
        while s.taken < ring_written(ring):
            heard_ns = max(0, ring_read(ring, s.taken, command))  # One that is gone is too old.
            s.taken += 1
            if command.kind == Command.SAFE:
                speed_m_s = turn_rad_s = 0.0
            elif command.kind == Command.OUTPUT and command.channel == 0:
                speed_m_s = command.value
            elif command.kind == Command.OUTPUT and command.channel == 1:
                turn_rad_s = command.value
        if monotonic_ns() - heard_ns > SILENCE_NS:
            speed_m_s = turn_rad_s = 0.0
        if speed_m_s != before[0] or turn_rad_s != before[1]:
            steer_robot(robot, speed_m_s, turn_rad_s)


class _SimulatorLink(CallbackLink):
    """Steers from a compiled thread, which stops the robot even if the loop's own has hung."""

    def __init__(self, robot: SimulatedRobot) -> None:
        super().__init__()
        self._robot, self.wake_fd = robot, new_wake_fd(self)  # The loop wakes only that thread.
        self._steering = Block(_STEERING, stop=1, wake_fd=self.wake_fd, bell=8)

    def open(self) -> Self:
        if self._steering["stop"]:
            memory = self._steering.bytes, self.commands.block.bytes, self._robot.block.bytes
            _steer_until_stopped(*memory)  # Compiles.
            self._steering["stop"], self._steering["taken"] = 0, self.commands.written
            self._thread = threading.Thread(
                None, _steer_until_stopped, "rtclock: link", memory, daemon=True
            )
            self._thread.start()
        return super().open()

    def close(self) -> None:
        if not self._steering["stop"]:
            self._steering["stop"] = 1
            self._thread.join()
            self._robot.drive(0.0, 0.0)
        super().close()


class SimulatorSource(_PacedSource):
    """A SimulatedRobot in real time, as a Loop's source. Open it in a `with` block.

    The robot is on autopilot until `link()` or `robot.drive` is called. A law gets its beams every
    4 ms. On 64-bit Linux neither they nor the link need the GIL.
    """

    def __init__(self, robot: SimulatedRobot | None = None, *, clock: Clock | None = None) -> None:
        self.robot = robot or SimulatedRobot()
        super().__init__(ScanFeed(self.robot.angles_rad, sectors=True, spin=self.robot.spin), clock)
        assert self.feed.sectors
        scans, sectors = self.feed.block.address, self.feed.sectors.block.address
        self._player = Block(PLAYER, scans_ring=scans, sectors_ring=sectors)
        self._compiled = clock is None and libc.AVAILABLE
        self._link: CallbackLink | None = None

    def __enter__(self) -> Self:
        if self._compiled:  # Compile now, so that scans come as soon as it is open.
            play(Block(PLAYER, stop=1).bytes, self.robot.block.bytes, self.feed.wants_sectors)
        else:
            self.robot.advance(0)
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self._player["stop"] = 1
        super().__exit__()
        if self._link:
            self._link.close()

    def link(self) -> CallbackLink:
        """An open link that steers the robot, and closes with this source. The autopilot ends.

        Outputs 0 and 1 are shares of 1 m/s ahead and of 1 rad/s to the left.
        """
        if not self._link:
            self.robot.drive(0.0, 0.0)
            self._link = (
                _SimulatorLink(self.robot)
                if libc.AVAILABLE
                else CallbackLink(lambda outputs: self.robot.drive(*outputs[:2]))
            )
        return self._link.open()

    def calibration_scans(self) -> Recording:
        """From a twin, so that the model has not seen the scans that it will judge."""
        return self.robot.twin(self.robot.seed + 1).record(TWIN_DURATION_S)

    def _play(self) -> None:
        robot, wants_sectors = self.robot, self.feed.wants_sectors
        if self._compiled:
            play(self._player.bytes, robot.block.bytes, wants_sectors)
            return
        now_ns = self._clock.now_ns()
        while True:
            planned_ns = piece_ns(robot.block["phase"], robot.scan_hz, wants_sectors[0])
            left_ns = max(0, now_ns + planned_ns - self._clock.now_ns())
            if self._clock.wait(self._stop, left_ns / 1e9):
                return
            before_ns, now_ns = now_ns, self._clock.now_ns()
            robot.advance(played_s(planned_ns, now_ns - before_ns), self.feed, now_ns)


class RecordingSource(_PacedSource):
    """A Recording as a Loop's source, played at its own pace. Open it in a `with` block.

    It plays from the first scan again when a Loop starts. A jump of more than 10 s in the stamps is
    skipped. `finished` is true once it has played to its end.
    """

    def __init__(self, recording: Recording, *, clock: Clock | None = None) -> None:
        if not isinstance(recording, Recording) or not len(recording):
            raise InputError("RecordingSource needs a Recording with scans: see read_recording.")
        self.recording = recording
        super().__init__(ScanFeed(recording.angles_rad, spin=recording.spin), clock)
        self.feed.offset_m[:] = recording.offset_m

    def begin(self) -> None:
        """If it is open, play from the first scan again."""
        if self._thread and not self._stop.is_set():
            self._halt()
            self._start()

    def calibration_scans(self) -> Recording:
        """The whole recording, so that a loop need not listen first."""
        return self.recording

    def _play(self) -> None:
        dues_ns = np.round(playing_times_s(self.recording.times_s) * 1e9).astype(np.int64).tolist()
        start_ns = self._clock.now_ns()
        for due_ns, ranges_m in zip(dues_ns, self.recording.ranges_m, strict=True):
            now_ns = self._clock.now_ns()
            if now_ns - (start_ns + due_ns) > MOST_BEHIND_NS:
                start_ns = now_ns - due_ns
            if self._clock.wait(self._stop, max(0, start_ns + due_ns - now_ns) / 1e9):
                return
            self.feed.write(self._clock.now_ns(), ranges_m)
        self._health, self.finished = "the recording has ended", True


class PushedSource:
    """A Loop's source for scans from your own driver or callback: call `push` with each.

    Scans are put onto fixed beams. There are `beams` of them, counter-clockwise round the circle
    from the front. For a narrower view, or to match a model, give evenly spaced `angles_rad`.
    """

    def __init__(
        self, beams: int = 360, *, angles_rad: ArrayLike | None = None, clock: Clock | None = None
    ) -> None:
        if angles_rad is None:
            angles_rad = full_circle(check_integer("beams", beams, 1, MAX_BEAMS))
        self._beams = Beams(angles_rad)
        self.feed = ScanFeed(self._beams.angles_rad)
        self.finished = False
        self._clock = clock or Clock()
        self._lock = threading.Lock()  # A ring has one writer at a time.
        self._latest_m: NDArray[np.float32] | None = None
        self._pushed_ns = self._changed_ns = 0
        self._refusal = ""
        # Compile now, rather than in the first callback.
        ScanFeed([0.0]).write(0, Beams([0.0]).scan([1.0], first_rad=0.0, step_rad=1.0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A loop's outputs go safe at once, and later scans are ignored."""
        self.finished, self.feed.disconnected[0] = True, 1

    def push(
        self,
        ranges_m: Scan | ArrayLike,
        angles_rad: ArrayLike | None = None,
        *,
        angle_min_rad: float | None = None,
        angle_increment_rad: float | None = None,
        range_min_m: float = 0.0,
        range_max_m: float = math.inf,
        no_return: float | Sequence[float] = (),
    ) -> None:
        """One whole scan in metres, from any thread.

        Give each range's angle, or `angle_min_rad` and `angle_increment_rad`, or else one range for
        each beam. A beam gets the nearest range that falls in it, and is unknown if none does. NaN
        is unknown too. 0 and inf are no return, and `no_return` names the driver's other codes for
        that. A range below `range_min_m` is an obstacle, and one above `range_max_m` is no return.
        """
        now_ns = self._clock.now_ns()
        if isinstance(ranges_m, Scan):
            self.feed.set_offset(ranges_m.offset_m)
            angles_rad, ranges_m = ranges_m.angles_rad, ranges_m.ranges_m
        try:
            scan_m = self._beams.scan(
                ranges_m,
                angles_rad,
                first_rad=angle_min_rad,
                step_rad=angle_increment_rad,
                min_range_m=range_min_m,
                max_range_m=range_max_m,
                no_return=no_return,
            )
        except InputError as error:
            message = str(error).replace("first_rad", "angle_min_rad")
            self._refusal = message.replace("step_rad", "angle_increment_rad")
            raise InputError(self._refusal) from None
        with self._lock:
            if self.finished:
                return
            now_ns = max(now_ns, self._pushed_ns)
            if self._latest_m is None or scan_m.tobytes() != self._latest_m.tobytes():
                self._changed_ns = now_ns
            self._pushed_ns, self._latest_m, self._refusal = now_ns, scan_m, ""
            self.feed.write(now_ns, scan_m)

    def calibration_scans(self) -> None:
        """None: a loop listens for them."""

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
        if self.finished:
            return "closed"
        if self._refusal:
            return f"the latest scan was refused: {self._refusal}"
        if self._latest_m is None:
            return "no scan has been pushed yet"
        if (self._clock.now_ns() - self._pushed_ns) / 1e9 > _TROUBLE_AFTER_S:
            return "scans have stopped coming"
        if not np.isfinite(self._latest_m).any():
            return "the latest scan has no returns"
        if (self._pushed_ns - self._changed_ns) / 1e9 > _TROUBLE_AFTER_S:
            return "the same scan comes over and over"
        return "ok"
