"""Faults that people report once scans flow."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from firmware_bridge import Timeouts, decoder
from firmware_bridge.lidar.protocols import rplidar
from rtclock import DeviceError, Engine, Loop, Outcome
from rtclock.testing.lidar import stream, table
from tests.firmware_bridge.lidar.support import assert_sees_oval, unhex
from tests.firmware_bridge.waiting import side_by_side, wait_until

STOP, RESET = rplidar.request(rplidar.STOP), rplidar.request(rplidar.RESET)
DESCRIPTOR_BYTES = 7


def rows(points):
    return set(map(tuple, table(points)))


@pytest.mark.parametrize("inserting", [False, True])
def test_slipped_nodes_realign_within_twenty(inserting):
    data, rng = stream("rplidar-standard"), np.random.default_rng(0)
    clean = table(decoder("rplidar-standard").feed(data))
    for node in range(50, 1200, 97):
        for count in range(1, 5):
            for at in DESCRIPTOR_BYTES + 5 * node + np.arange(5):
                rest = rng.bytes(count) + data[at:] if inserting else data[at + count :]
                decoding = decoder("rplidar-standard")
                found = table(decoding.feed(data[:at] + rest))
                np.testing.assert_array_equal(found[node + 20 - len(clean) :], clean[node + 20 :])
                assert decoding.counters.bad_packets >= 1


@pytest.mark.parametrize(
    ("name", "size", "points"),
    [("rplidar-express", 84, 32), ("rplidar-dense", 84, 40), ("rplidar-ultra", 132, 96)],
)
def test_a_flipped_bit_costs_two_capsules_and_a_lost_capsule_no_more(name, size, points):
    data = stream(name)
    clean = table(decoder(name).feed(data))
    expected = np.delete(clean, slice(9 * points, 11 * points), axis=0)
    start = DESCRIPTOR_BYTES + 10 * size
    for bit in range(0, 8 * size, 3):
        damaged = bytearray(data)
        damaged[start + bit // 8] ^= 1 << bit % 8
        np.testing.assert_array_equal(table(decoder(name).feed(damaged)), expected)
    without = data[:start] + data[start + size :]
    np.testing.assert_array_equal(table(decoder(name).feed(without)), expected)


def test_impossible_angles_and_noise_do_not_get_through():
    data = bytearray(stream("rplidar-standard"))
    clean = decoder("rplidar-standard").feed(data)
    at = DESCRIPTOR_BYTES + 5 * 100
    data[at + 1 : at + 3] = (492 * 64 << 1 | 1).to_bytes(2, "little")
    data[at + 500 : at + 500] = np.random.default_rng(0).bytes(50_000)
    found = decoder("rplidar-standard").feed(data)
    assert rows(found) <= rows(clean)
    assert len(found) == len(clean) - 1


def test_a_noisy_line_gives_true_scans(emulate, connect):
    def check(model):
        emulator = emulate(model)
        lidar = connect(model)
        emulator.faults.flip_rate = 0.0002
        if model == "ydlidar-x4":  # An 8-bit check passes one in 256 packets that lose a byte.
            emulator.faults.drop_rate = 0.0002
        while lidar.counters.bad_packets < 2:
            assert_sees_oval(lidar.read(10), least_share=0.5)

    side_by_side(check, ["rplidar", "ld06", "ydlidar-x4", "lds01"])


def test_a_stalled_consumer_gets_the_newest_scan(emulate, connect):
    emulator = emulate("rplidar-a2")
    lidar = connect("rplidar")
    first, asked = lidar.read(10), emulator.requests
    skipped = lidar.counters.skipped_scans
    wait_until(lambda: lidar.counters.scans > first.sequence + 20)
    scan = lidar.latest()
    assert scan.sequence >= first.sequence + 20
    assert lidar.counters.skipped_scans - skipped == scan.sequence - first.sequence - 1
    assert (emulator.requests, lidar.counters.skipped_bytes) == (asked, 0)


@pytest.mark.parametrize(
    ("model", "compiled"), [("ld06", True), ("ld06", False), ("rplidar", True), ("hokuyo", True)]
)
def test_a_pulled_cable_costs_no_cpu_and_scans_resume(emulate, connect, model, compiled):
    emulator = emulate(model, room=lambda angles_rad: np.full(angles_rad.size, 1.0))
    lidar = connect(
        model, Timeouts(stall_s=30), compiled_reader=compiled and sys.platform == "linux"
    )
    lidar.read(10)
    emulator.unplug()
    wait_until(lambda: "has gone" in lidar.health() or "not exist" in lidar.health(), 20)
    assert lidar.state == "disconnected"
    before_s = time.process_time()
    time.sleep(0.6)
    assert time.process_time() - before_s < 0.06
    scans = lidar.counters.scans
    emulator.sensor.room = lambda angles_rad: np.full(angles_rad.size, 3.0)
    emulator.replug()
    wait_until(lambda: lidar.counters.scans > scans)
    resumed_m = lidar.feed.read(scans, 1)[2]
    assert resumed_m[np.isfinite(resumed_m)] == pytest.approx(3.0)
    wait_until(lambda: lidar.health() == "ok" and lidar.counters.reconnects)
    assert lidar.counters.reconnects == 1


def test_the_loop_keeps_ticking_while_the_sensor_starts_or_is_unplugged(emulate, connect):
    emulator = emulate("rplidar", {"start_delay_s": 1000})
    lidar = connect("rplidar", Timeouts(start_s=1000))

    def assert_keeps_ticking():
        before = loop.timing()
        wait_until(lambda: loop.timing().ticks >= before.ticks + 10)
        assert loop.timing().scans == before.scans

    with Loop(Engine(None, tick_s=0.02), source=lidar) as loop:
        assert_keeps_ticking()
        emulator.unplug()
        wait_until(lambda: lidar.state == "disconnected")
        assert_keeps_ticking()
        emulator.faults.start_delay_s = 0
        emulator.replug()
        wait_until(lambda: loop.timing().scans > 1)


def test_an_interval_with_a_pulled_cable_in_it_is_skipped(emulate, connect, sim_model):
    engine, emulator = Engine(sim_model, tick_s=0.02), emulate("ld06")
    lidar, outcomes = connect("ld06"), []

    def run(ticks, scanning=True):
        for _ in range(ticks):
            if scanning:
                engine.push_scan(lidar.read(10))
            outcomes.append(engine.step(elapsed=5).outcome)

    run(2)
    engine.push_tone()
    run(2)
    emulator.unplug()
    wait_until(lambda: lidar.state == "disconnected")
    time.sleep(0.4)  # The hole.
    lidar.latest()
    run(4, scanning=False)
    emulator.replug()
    run(2)
    engine.push_tone()
    run(2)
    assert [outcome for outcome in outcomes if outcome is not None] == [Outcome.HOLE]
    assert (engine.snapshot().skipped, engine.snapshot().episodes) == (1, 0)


def test_silence_is_stale_and_resets_are_bounded(emulate, connect):
    emulator = emulate("rplidar-a2", {"reset_heals": False}, boot_s=0.01)
    lidar = connect("rplidar", Timeouts(stall_s=0.6, retry_s=0.05))
    lidar.read(10)
    emulator.faults.silent, emulator.faults.health_code = True, 0x8001
    wait_until(lambda: "0x8001" in lidar.health())
    lidar.latest()
    assert lidar.state == "stale"
    time.sleep(0.5)
    assert emulator.requests.count(RESET) == 2
    emulator.faults.silent, emulator.faults.health_code = False, 0
    assert_sees_oval(lidar.read(10))


def test_a_blind_sensor_gives_no_scans_and_says_so(emulate, connect):
    emulator = emulate("lds01", {"blind": True}, turn_hz=20)
    lidar = connect("lds01")
    wait_until(lambda: lidar.health().startswith("no returns"))
    assert lidar.counters.dropped_scans >= 5
    with pytest.raises(DeviceError, match=r"no returns|stale"):
        lidar.read(0)
    emulator.faults.blind = False
    assert_sees_oval(lidar.read(10))


@pytest.mark.parametrize(("spoilt", "points"), [([40], 6), ([41], 6), ([40, 41], 0)])
def test_one_good_copy_of_the_sum_is_enough(spoilt, points):
    packet = bytearray(stream("lds01")[:42])
    for index in spoilt:
        packet[index] ^= 1
    assert len(decoder("lds01").feed(packet)) == points


def test_an_exception_stops_the_sensor(emulate, connect):
    def check(case):
        model, last_words = case
        emulator = emulate(model)
        with pytest.raises(ZeroDivisionError), connect(model) as lidar:
            lidar.read(10).sequence / 0
        wait_until(lambda: emulator.requests.endswith(last_words))

    side_by_side(
        check,
        [
            ("rplidar-a1", STOP),
            ("rplidar-a2", STOP + unhex("A5 F0 02 00 00 57")),
            ("rplidar-s2", STOP + unhex("A5 A8 02 00 00 0F")),
            ("ydlidar-x4", unhex("A5 65")),
            ("hokuyo", b"QT\n"),
            ("lds01", b"e"),
        ],
    )


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM])
def test_the_end_of_the_program_stops_a_sensor_left_open(emulate, port, ending):
    emulator = emulate("rplidar-a2")
    program = (
        "import firmware_bridge, select, signal, sys;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "print(firmware_bridge.Lidar('rplidar', sys.argv[1]).read().sequence, flush=True)\n"
        # Python runs no handler during a wait that began just after the signal came.
        "while not select.select([0], [], [], 0.1)[0]: pass"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program, port], **pipes) as child:
        assert child.stdout.readline()
        assert emulator.sensor.motor_setting == 660
        child.send_signal(ending) if ending else child.stdin.close()
        assert child.wait(60) == {None: 0, signal.SIGINT: -2, signal.SIGTERM: 143}[ending]
    wait_until(lambda: not emulator.sensor.streaming and emulator.sensor.motor_setting == 0)
