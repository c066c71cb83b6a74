"""A spinning range sensor on the driving robot: each beam is cast from the pose at its moment."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.feed import publish_sectors
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, long_kernel
from rtclock.primitives.libc import monotonic_ns, sleep_until
from rtclock.primitives.memory import bytes_at, copy_bytes, header, load_acquire, view
from rtclock.primitives.random import normal, uniform
from rtclock.primitives.ring import ring_write
from rtclock.scans import Floats
from rtclock.simulation import driving
from rtclock.simulation.driving import CONTACT, REACH, SHARE, SPEED, STEERED, STEP_S, TURN

SIMULATOR = layout(
    scan_hz=np.float64,
    sweep=np.float64,  # the share of a turn that its beams span
    max_range_m=np.float64,
    noise_m=np.float64,
    dropout=np.float64,
    angles_rad=array(np.float64),  # In the order of measurement,
    clockwise=np.bool_,  # which is then the reverse of the scan's.
    # Any thread may set these three. They count from the next advance.
    speed=np.float64,
    speed_m_s=np.float64,  # NaN on autopilot
    turn_rad_s=np.float64,
    # The sensor's clock: whole turns, the share of the next that has passed, and its beams so far.
    scans=np.int64,
    phase=np.float64,
    measured=np.int64,
    turn_m=array(np.float32),
    rays=array(np.float64, ndim=2),
    # The world's clock reads `origin + (scans + phase) * steps_per_scan` steps.
    origin=np.float64,
    steps_per_scan=np.float64,
    steps=np.int64,  # The bodies are `share` of the way from step `steps - 1` to step `steps`.
    share=np.float64,
    walls=array(np.float64, ndim=2),
    doors=array(np.float64, ndim=2),
    bodies=array(np.float64, ndim=2),
    motion_random=array(np.uint64),
    sensor_random=array(np.uint64),
    door_random=array(np.uint64),
)
_NOISE_DOUBLES_M = 5.0  # Noise grows with range, and is twice `noise_m` here.
_ROUNDING_TURNS = 1e-7  # Pieces that add up to a turn, but for this, complete it.


@helper
def _take_controls(s: Record) -> None:
    steps_per_scan = s.speed / s.scan_hz / STEP_S
    s.origin += (s.scans + s.phase) * (s.steps_per_scan - steps_per_scan)
    s.steps_per_scan = steps_per_scan
    robot, speed_m_s, turn_rad_s = view(s.bodies)[0], s.speed_m_s, s.turn_rad_s
    if math.isnan(speed_m_s):
        return
    if not robot[STEERED]:
        robot[STEERED], robot[CONTACT] = 1.0, math.inf
    elif robot[SPEED] == speed_m_s and robot[TURN] == turn_rad_s:
        return
    robot[SPEED], robot[TURN] = speed_m_s, turn_rad_s
    body: Any = np.int64(0)  # A literal 0 would compile each helper a second time.
    driving.move_body(view(s.bodies), body, s.share, view(s.walls))


@helper
def _measure(s: Record, phase: float) -> None:
    """Move the world on to a later `phase` of this turn, and measure the beams on the way."""
    angles, rays, random = view(s.angles_rad), view(s.rays), view(s.sensor_random)
    start, gap = s.origin + s.scans * s.steps_per_scan, s.sweep * s.steps_per_scan / angles.size
    finish = s.origin + (s.scans + phase) * s.steps_per_scan
    end, last = s.measured, min(angles.size, math.ceil(phase * angles.size / s.sweep))
    while True:
        first = end
        while end < last and start + end * gap <= s.steps:
            rays[SHARE, end] = start + end * gap - (s.steps - 1)
            end += 1
        if end > first:
            driving.cast_rays(view(s.bodies), view(s.walls), angles, rays, first, end)
        if end == last and s.steps >= finish:
            break
        s.steps += 1
        driving.move_doors(view(s.doors), view(s.walls), s.steps * STEP_S, view(s.door_random))
        driving.step_bodies(view(s.bodies), view(s.walls), view(s.motion_random))
    for ray in range(s.measured, last):
        reach, beam = rays[REACH, ray], angles.size - 1 - ray if s.clockwise else ray
        if reach <= s.max_range_m:
            reach += s.noise_m * (1.0 + reach / _NOISE_DOUBLES_M) * normal(random)
            reach = math.inf if uniform(random) < s.dropout or reach <= 0.0 else reach
        view(s.turn_m)[beam] = reach if reach <= s.max_range_m else math.inf
    s.phase, s.measured, s.share = phase, last, min(1.0, finish - (s.steps - 1))


@helper
def steer_robot(block: Bytes, speed_m_s: float, turn_rad_s: float) -> None:
    """End the autopilot, and hold these finite rates from this moment on."""
    s = header(block, SIMULATOR)
    s.speed_m_s, s.turn_rad_s = speed_m_s, turn_rad_s


@helper
def advance_robot(
    block: Bytes, duration_s: float, end_ns: int, scans_ring: int, sectors_ring: int
) -> int:
    """Let `duration_s` pass on the sensor's clock. Returns how many turns that completed.

    The rings are the addresses of a ScanFeed and of its sectors, or 0. What is published there is
    stamped so that this call ends at `end_ns`.
    """
    s = header(block, SIMULATOR)
    _take_controls(s)
    turns_left, scans_before = duration_s * s.scan_hz, s.scans
    while turns_left > _ROUNDING_TURNS:
        phase = 1.0 if s.phase + turns_left > 1.0 - _ROUNDING_TURNS else s.phase + turns_left
        turns_left -= phase - s.phase
        stamp_ns = end_ns - math.trunc(max(0.0, turns_left) / s.scan_hz * 1e9 + 0.5)
        first = s.measured
        _measure(s, phase)
        if sectors_ring:
            sectors, turn_m = bytes_at(sectors_ring, 0), view(s.turn_m)
            lowest = turn_m.size - s.measured if s.clockwise else first
            publish_sectors(sectors, stamp_ns, turn_m, lowest, s.measured - first)
        if phase == 1.0:
            s.scans, s.phase, s.measured = s.scans + 1, 0.0, 0
            if scans_ring:
                ring_write(bytes_at(scans_ring, 0), stamp_ns, view(s.turn_m))
    return s.scans - scans_before


@long_kernel
def simulate(
    block: Bytes,
    ranges_m: NDArray[np.float32],
    duration_s: float,
    end_ns: int,
    scans_ring: int,
    sectors_ring: int,
) -> int:
    """Complete a turn for each row of `ranges_m`, and then do as `advance_robot`."""
    s = header(block, SIMULATOR)
    for scan in range(len(ranges_m)):
        rest_of_turn_s = (1.0 - s.phase + _ROUNDING_TURNS / 2) / s.scan_hz
        advance_robot(block, rest_of_turn_s, end_ns, scans_ring, sectors_ring)
        copy_bytes(ranges_m[scan], view(s.turn_m))
    return advance_robot(block, duration_s, end_ns, scans_ring, sectors_ring)


@kernel
def cast_exactly(block: Bytes, angles: Floats, rays: Floats) -> None:
    """Fill in the REACH of `rays`, given their SHARE."""
    first: Any = np.int64(0)
    s = header(block, SIMULATOR)
    driving.cast_rays(view(s.bodies), view(s.walls), angles, rays, first, angles.size)


PLAYER = layout(stop=np.int64, scans_ring=np.int64, sectors_ring=np.int64)
MOST_BEHIND_NS = 1_000_000_000  # Later than this, as after a suspend, playing does not catch up.
_PACKET_S, _BATCH_S = 0.004, 0.025


@helper
def piece_ns(phase: float, scan_hz: float, wants_sectors: int) -> int:
    """A piece ends early with its turn, so that a whole scan never waits."""
    return math.ceil(min((1.0 - phase) / scan_hz, _PACKET_S if wants_sectors else _BATCH_S) * 1e9)


@helper
def played_s(planned_ns: int, elapsed_ns: int) -> float:
    return (planned_ns if elapsed_ns - planned_ns > MOST_BEHIND_NS else elapsed_ns) / 1e9


@long_kernel
def play(player: Bytes, robot: Bytes, wants_sectors: NDArray[np.int64]) -> None:
    """Until another thread sets `stop`."""
    p, s = header(player, PLAYER), header(robot, SIMULATOR)
    now_ns = monotonic_ns()
    while not load_acquire(p, "stop"):
        before_ns, planned_ns = now_ns, piece_ns(s.phase, s.scan_hz, wants_sectors[0])
        sleep_until(before_ns + planned_ns)
        now_ns = monotonic_ns()
        duration_s = played_s(planned_ns, now_ns - before_ns)
        advance_robot(robot, duration_s, now_ns, p.scans_ring, p.sectors_ring)
