"""The promise of docs/safety.md, and the ways in which a law once drove at a wall."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import example as with_example
from hypothesis import given, settings
from hypothesis import strategies as st

import rtclock
from rtclock import Fault
from rtclock.feed import ScanFeed
from rtclock.scans import full_circle
from tests.runtime import driving
from tests.runtime.driving import ANGLES_RAD, TICK_S, TROUBLES, Drive, Story, example

LAWS = ("creep", "follow_wall", "head_for")
SERIAL = ("ld06", "rplidar-express", "ydlidar", "lds01", "hokuyo")
SOURCES = {
    "rows": driving.play_rows,
    "pushed": driving.play_pushed,
    "recording": driving.play_recording,
    "simulator": driving.play_simulator,
    **{name: partial(driving.play_serial, name) for name in SERIAL},
}
every_source = pytest.mark.parametrize("source", SOURCES)
spell = st.tuples(
    st.sampled_from(TROUBLES), st.sampled_from([0.1, 0.02, 0.18, 0.24, 0.3, 0.8, 1.5])
)
SLOWING = [("gap", 0.3), ("none", 0.1), ("gap", 0.5), ("none", 0.1)] + [
    ("gap", 0.7),
    ("none", 0.1),
] * 3


def played(source, law, before, after, seed=0):
    story = Story(before, after, seed)
    drive = Drive(example(law), story)
    turn_s = SOURCES[source](story, drive)
    drive.until(story.end_s)
    return story, drive, turn_s


@every_source
@settings(max_examples=25)
@given(
    st.sampled_from(LAWS),
    st.lists(spell, max_size=3),
    st.lists(spell, max_size=6),
    st.integers(0, 9),
)
@with_example(
    "creep", SLOWING, [("gap", 0.7), ("dark", 0.1), ("gap", 0.7), ("nan", 0.1), ("gap", 1)], 0
)
@with_example("creep", [], [("gap", 0.2), ("dark", 0.1), ("gap", 0.3), ("nan", 0.1), ("gap", 1)], 0)
@with_example("creep", [], [("gap", 0.8), ("nan", 0.1)], 0)
@with_example("creep", [], [("lossy", 0.8), ("nan", 0.02), ("restart", 0.1)], 0)
@with_example("creep", [], [("blind", 0.8), ("restart", 0.1), ("nan", 0.1)], 0)
@with_example("creep", SLOWING, [("gap", 0.6), ("nan", 0.1), ("gap", 1.2)], 0)
def test_no_law_drives_at_a_wall_for_longer_than_promised(source, law, before, after, seed):
    story, drive, turn_s = played(source, law, before, [*after, ("none", 0.5)], seed)
    promised_s = 0.9 + turn_s if before else min(6 * turn_s, 0.9 + turn_s)
    driving_s = drive.driving_s(story.wall_s)
    assert drive.driving_s(), "it never set off"
    if "frozen" in story.troubles:
        assert len(driving_s) * TICK_S <= promised_s + drive.starts + TICK_S
    elif "restart" in story.troubles and {"blind", "all nan"} & set(story.troubles):
        # With nothing to recall, a turn that is partly blind looks like an open hall.
        assert len(driving_s) * TICK_S <= promised_s + len(after) * turn_s + TICK_S
    else:
        assert max(driving_s, default=0) <= story.wall_s + promised_s + TICK_S


@every_source
@pytest.mark.parametrize("law", LAWS)
def test_with_nothing_wrong_it_drives_until_the_wall_and_stops_within_two_turns(source, law):
    story, drive, turn_s = played(source, law, [("none", 1.0)], [("none", 1.0)])
    assert len(drive.driving_s(1.0)) * TICK_S >= 0.97
    assert max(drive.driving_s()) <= story.wall_s + 2 * turn_s + TICK_S


@every_source
@pytest.mark.parametrize(
    ("trouble", "within_s"), [("blind", 0.9), ("all nan", 0.9), ("frozen", 1.4)]
)
def test_blind_or_frozen_scans_are_a_fault_from_every_source(source, trouble, within_s):
    _, drive, _ = played(source, "creep", [(trouble, 2.5), ("none", 1.5)], [])
    during = [row[1:] for row in drive.history if 1.0 + within_s < row[0] < 3.4]
    assert during
    assert all(faults and not speed and not turn for speed, turn, faults in during)
    assert drive.driving_s(4.5)


@rtclock.control_law()
def both_ways(robot):
    scan_m, commands = robot.scan_m, robot.commands
    commands[0] = 0.0 if scan_m[:3].min() < 0.7 else 1.0
    commands[1] = 1.0 if scan_m[:3].min() >= 0.7 else 0.0


def scene(range_m=3.0, **beams):
    """`at_5=0.3` is that range at 5 degrees; `to_5` is from 5 degrees right to 5 left."""
    ranges_m = np.full(360, range_m)
    for name, value in beams.items():
        degrees = int(name[3:])
        ranges_m[degrees if name.startswith("at") else np.arange(-degrees, degrees + 1)] = value
    return ranges_m


def started(law=None, angles_rad=ANGLES_RAD, **settings):
    return Drive(law or example("creep"), **settings).start(ScanFeed(angles_rad))


@pytest.mark.parametrize("unknown", [{"at_1": math.nan}, {"to_2": math.nan}, {"to_2": 0.0}])
def test_unknown_beams_on_a_wall_never_read_as_free(unknown):
    drive = started(both_ways).show(scene(0.3, **unknown), 5)
    drive.show(scene(0.3)).show(scene(0.3, **unknown), 10)
    assert drive.driving_s() == drive.driving_s(output=1) == []
    assert drive.show(scene()).outputs[:2] == [1, 1]


def test_a_beam_keeps_its_range_through_one_turn_and_then_reads_as_an_obstacle():
    drive = started(both_ways).show(scene(), 3)
    assert [drive.show(scene(at_1=math.nan)).outputs[:2] for _ in range(2)] == [[1, 1], [0, 0]]


def test_flipped_bits_from_an_ld06_neither_hide_a_wall_nor_stop_the_robot_for_long():
    story = Story([("none", 10)], [("none", 20)])
    drive = Drive(both_ways, story=story)
    driving.play_serial("ld06", story, drive, flip_rate=0.0005)
    assert drive.engine.block["out"]["scans"] > 290
    for output in (0, 1):
        assert max(drive.driving_s(output=output)) < story.wall_s + 0.3
        assert len(drive.driving_s(1.0, output)) * TICK_S > 0.98 * 10


def test_a_noise_free_robot_at_rest_can_still_start():
    robot = rtclock.SimulatedRobot(people=0, noise_m=0, dropout=0)
    simulation = rtclock.Simulation(robot, example("creep").with_params(speed=0))
    simulation.run(5)
    assert simulation.snapshot().faults == ()
    simulation.set(speed=0.3)
    simulation.run(5)
    assert robot.distance_m > 0.3


def test_slow_scans_do_not_stretch_the_limit():
    drive = started().show(scene(), 30).show(scene(), 25, gap_s=3.0)
    last_s = drive.slot * TICK_S
    drive.show(scene(), gap_s=10.0)
    assert 0.3 < max(drive.driving_s()) - last_s < 0.4
    assert drive.history[-1][-1] == Fault.STALE_SCANS


def test_no_run_of_gaps_takes_the_limit_to_a_second():
    drive = started()
    for gap_s in np.geomspace(0.1, 5, 80):
        last_s = drive.slot * TICK_S
        drive.show(scene(), gap_s=round(gap_s, 2))
    assert 0.85 < max(drive.driving_s()) - last_s < 0.95


def test_a_source_that_knows_it_is_disconnected_stops_the_law_at_once():
    with rtclock.PushedSource() as source:
        drive = Drive(example("creep")).start(source.feed).show(scene(), 5, gap_s=0.05)
        assert drive.outputs[0] > 0
    drive.until((drive.slot + 2) * TICK_S)
    assert drive.history[-1][1:] == (0, 0, Fault.STALE_SCANS)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("degrees", [-35, -5, 0, 5, 35])
def test_the_examples_watch_the_robots_whole_width(law, degrees):
    drive = Drive(example(law)).start(ScanFeed(ANGLES_RAD)).show(scene(), 3)
    assert drive.outputs[0] > 0
    assert drive.show(scene(**{f"at_{degrees}": 0.38}), 2).outputs[0] == 0


@pytest.mark.parametrize("code", [math.nan, math.inf, 0.0])
@pytest.mark.parametrize("where", ["at_0", "to_1"])
def test_a_stray_dropout_neither_stalls_nor_fools(code, where):
    drive = started().show(scene(**{where: code}), 10)
    assert len(drive.driving_s()) == len(drive.history)
    drive = started().show(scene(to_2=0.5, **{where: code}), 10)
    assert drive.driving_s() == []


def test_scattered_dropouts_seldom_stall():
    drive, random = started(), np.random.default_rng(0)
    for _ in range(100):
        drive.show(np.where(random.random(360) < 0.1, random.choice([math.nan, math.inf], 360), 3))
    assert len(drive.driving_s()) > 0.97 * len(drive.history)


@pytest.mark.parametrize(
    ("half_deg", "open_space", "drives"), [(9, False, True), (10, False, False), (40, True, True)]
)
def test_under_the_strict_rule_only_a_narrow_run_without_returns_is_free(
    half_deg, open_space, drives
):
    drive = started(open_space=open_space, strict=True).show(
        scene(**{f"to_{half_deg}": math.inf}), 5
    )
    assert (drive.outputs[0] > 0) == drives


def test_one_silent_beam_of_a_coarse_sensor_is_no_stray():
    drive = started(angles_rad=full_circle(12)).show([3.0] * 12, 3)
    assert drive.outputs[0] > 0
    assert drive.show([math.inf] + [3.0] * 11, 2).outputs[0] == 0


def test_what_vanishes_from_close_by_is_still_there():
    drive = started().show(scene(to_5=0.3)).show(scene(to_5=math.inf), 30)
    assert drive.driving_s() == []
    assert drive.show(scene()).outputs[0] > 0
