import copy
import math

import numpy as np
import pytest

import rtclock
from rtclock import DoorMap, InputError, ZoneState
from rtclock.building.judging import TYPED
from rtclock.storage import load_archive, save_archive
from tests.building.scenes import (
    ANGLES,
    BEFORE,
    ENDS,
    LEAF,
    OUTER,
    PERIOD_S,
    WALLS,
    cast,
    is_open,
    patrol,
    scan_at,
    shuttle,
    times,
)

UNSEEN, OPEN, SHUT = ZoneState


def typed(**settings):
    return DoorMap({"lab": ENDS}, **settings)


def states(doors, scans, pose):
    """Every state that the door takes."""
    return {doors.update(scan, pose) or doors["lab"].state for scan in scans}


def watch(doors, pose, opened, from_s=0.0, for_s=3.0, **scene):
    for time_s in times(from_s, from_s + for_s):
        doors.update(scan_at(time_s, pose, opened, **scene), pose)
    return doors["lab"].state


@pytest.fixture(scope="module")
def learned():
    return patrol(DoorMap(), 0, 400)


@pytest.fixture
def doors(learned):
    return copy.deepcopy(learned)


@pytest.mark.parametrize("pose", [BEFORE, (5.4, 2.6, 3), (1, 1, -2), (9, 4, 1), (11.5, 2, 0)])
@pytest.mark.parametrize("opened", [False, True])
def test_a_door_is_judged_from_anywhere_that_shows_it(pose, opened):
    assert watch(typed(), pose, opened) == (OPEN if opened else SHUT)


@pytest.mark.parametrize("opened", [False, True])
def test_a_door_that_is_hidden_glancing_or_behind_the_sensor_is_unseen(opened):
    assert watch(typed(), BEFORE, opened, walls=[*WALLS, (5, 2, 5, 3.2)]) == UNSEEN
    assert watch(typed(), (5.6, 0.3, 0), opened) == UNSEEN
    assert watch(typed(), (4, 2.6, math.pi), opened, angles=np.linspace(-2, 2, 240)) == UNSEEN


def test_beams_may_be_many_and_in_any_order():
    angles = np.random.default_rng(0).permutation(np.linspace(-math.pi, math.pi, 3000))
    assert watch(typed(), BEFORE, False, angles=angles) == SHUT


def test_a_person_in_the_doorway_does_not_shut_it():
    assert watch(typed(), BEFORE, True, walls=[*WALLS, (6, 2.35, 6, 2.85)]) != SHUT


def test_no_return_is_open_only_within_the_sensors_reach():
    def short_sighted(pose, opened):
        scans = [scan_at(time_s, pose, opened) for time_s in times(0, 3)]
        for scan in scans:
            scan.ranges_m[scan.ranges_m > 4] = np.inf
        return states(typed(), scans, pose)

    assert OPEN in short_sighted(BEFORE, True)
    assert short_sighted((1.5, 2.6, 0), False) == {UNSEEN}


def test_a_blind_sensor_opens_no_door():
    blind = [rtclock.Scan(np.full(360, np.inf), ANGLES, t, 0) for t in times(3, 9)]
    watch(doors := typed(), BEFORE, False)
    assert OPEN not in states(doors, blind, BEFORE)
    assert doors["lab"].state == UNSEEN


def test_a_sensor_that_repeats_itself_shows_nothing():
    doors, random = typed(), np.random.default_rng(0)
    scans = [scan_at(time_s, BEFORE, True) for time_s in times(0, 3)]
    for scan in scans:
        scan.ranges_m[:] += random.normal(0, 0.003, 360)
    assert OPEN in states(doors, scans, BEFORE)
    states(doors, [scans[-1]._replace(time_s=time_s) for time_s in times(3, 6)], BEFORE)
    assert (doors["lab"].state, "stuck" in doors.trouble) == (UNSEEN, True)


def test_an_opening_is_learned_even_if_the_robot_is_through_it_at_once():
    doors, ahead = typed(), np.linspace(-1.5, 1.5, 180)
    for cycle in range(16):  # Each time, it is put back 0.3 m before the door.
        for time_s in times(40 * cycle - 20, 40 * cycle + 1, 0.1):
            pose = (5.7 + max(time_s - 40 * cycle, 0), 2.6, 0)
            doors.update(scan_at(time_s, pose, is_open(time_s), angles=ahead), pose)
    assert doors["lab"].schedule.periods[0] == pytest.approx(40, rel=0.01)


@pytest.mark.parametrize(
    "wrong", [None, (math.nan, 0, 0), (4, 1.4, 0.3), (5.2, 2.6, 0.3), (4, 2.6, 2), (8, 2.6, 0.3)]
)
@pytest.mark.parametrize("opened", [False, True])
def test_a_lost_pose_teaches_nothing_and_a_good_one_is_believed_again(wrong, opened):
    watch(doors := typed(), BEFORE, opened, for_s=10)
    seen = states(doors, [scan_at(t, BEFORE, opened) for t in times(10, 70)], wrong)
    assert (SHUT if opened else OPEN) not in seen
    assert doors["lab"].state == UNSEEN
    assert "pose" in doors.trouble
    assert doors["lab"].schedule.block["last_s"] < 10
    assert watch(doors, BEFORE, opened, 70, 4) == (OPEN if opened else SHUT)
    assert doors.trouble is None


def test_a_stuck_pose_teaches_nothing_false_while_the_robot_drives_off():
    watch(doors := typed(), BEFORE, False, for_s=10)
    moving = [scan_at(t, (max(4 - (t - 10) / 2, 1), 2.6, 0.3), False) for t in times(10, 300)]
    assert OPEN not in states(doors, moving, BEFORE)
    assert doors["lab"].schedule.probability(300.0) < 0.5


def test_a_door_typed_where_there_is_no_doorway_is_never_open():
    assert watch(DoorMap({"lab": ((3, 2), (3, 3))}), (1, 2.5, 0), True) == UNSEEN


def test_a_small_error_of_pose_is_trimmed():
    watch(doors := typed(), BEFORE, False, for_s=10)
    scans = [scan_at(t, BEFORE, False) for t in times(10, 14)]
    assert states(doors, scans, (4.4, 2.6, 0.35)) == {SHUT}


def test_a_door_is_found_with_its_ends_and_its_timetable(learned):
    (door,) = learned.values()
    assert (door.name, door.found) == ("door1", True)
    assert np.array(sorted(door.ends, key=lambda end: end[1])) == pytest.approx(
        np.array(ENDS), abs=0.2
    )
    assert door.schedule.periods == pytest.approx([40], rel=0.01)
    assert door.schedule.probability([447.0, 467.0]) == pytest.approx([1, 0], abs=0.1)


def test_a_robot_that_stands_still_finds_a_door_unless_told_not_to():
    assert len(patrol(DoorMap(), 0, 130, lambda _: BEFORE)) == 1
    assert not patrol(DoorMap(find=False), 0, 130, lambda _: BEFORE)


def test_a_typed_door_is_not_found_again():
    assert list(patrol(typed(), 0, 130)) == ["lab"]


def test_a_door_that_is_typed_in_while_it_is_being_found_is_listed_once():
    doors = patrol(DoorMap(), 0, 39)  # It has seen the door shut, and is about to drive through.
    assert not doors
    doors["lab"] = ENDS
    assert list(patrol(doors, 39, 130)) == ["lab"]


def test_a_door_that_was_found_in_two_parts_becomes_one():
    def through_each_part(time_s):
        x_m, _, heading_rad = shuttle(time_s)
        return x_m, 2.1 if time_s // PERIOD_S % 2 else 3.3, heading_rad

    def drive(from_s, to_s, walls):
        for time_s in times(from_s, to_s):
            pose, leaf = through_each_part(time_s), [] if is_open(time_s) else [(6, 1.6, 6, 3.8)]
            doors.update(scan_at(time_s, pose, True, walls + leaf), pose)

    doors, walls = DoorMap(), [*OUTER, (6, 0, 6, 1.6), (6, 3.8, 6, 5)]
    drive(0, 200, [*walls, (6, 2.6, 6, 2.8)])  # A post stands in the doorway.
    doors.rename(list(doors)[1], "lab")
    drive(200, 600, walls)
    assert list(doors) == ["lab"]
    assert math.dist(*doors["lab"].ends) == pytest.approx(2.2, abs=0.2)


def test_glass_and_a_parked_cart_are_no_doors():
    glazed, parked = DoorMap(), DoorMap()
    for time_s in times(0, 300):
        pose = (3.0, 2.6 + 2 * math.sin(time_s / 6), 0.0)
        squarely = np.cos(ANGLES) > math.cos(0.35)
        ranges_m = np.where(squarely, cast(pose, [*WALLS, LEAF]), cast(pose, WALLS))
        glazed.update(rtclock.Scan(ranges_m, ANGLES, time_s, 0), pose)
        parked.update(scan_at(time_s, BEFORE, is_open(time_s), OUTER), BEFORE)
    assert not glazed
    assert not parked


def test_a_map_far_from_the_origin_works_alike():
    doors = DoorMap()
    for time_s in times(0, 130):
        pose = shuttle(time_s)
        doors.update(scan_at(time_s, pose, is_open(time_s)), np.add(pose, (-5e5, 4e6, 0)))
    assert np.mean(doors["door1"].ends, axis=0) == pytest.approx((6 - 5e5, 4e6 + 2.6), abs=0.15)


def test_names_and_timetables_outlive_a_restart(doors, tmp_path):
    doors.rename("door1", "lab")
    doors.timezone = "Asia/Tokyo"
    doors.save(tmp_path / "doors.npz")
    again, ahead_s = DoorMap.load(tmp_path / "doors.npz"), np.arange(400.0, 500)
    assert (again["lab"].ends, again["lab"].state) == (doors["lab"].ends, UNSEEN)
    assert (again.timezone, again["lab"].schedule.timezone) == ("Asia/Tokyo",) * 2
    assert np.array_equal(*(each["lab"].schedule.probability(ahead_s) for each in (doors, again)))
    assert list(patrol(again, 480, 600)) == ["lab"]


def test_a_removed_door_stays_removed(doors):
    del doors["door1"]
    assert not patrol(copy.deepcopy(doors), 400, 600)


def test_a_corrected_door_keeps_its_timetable_unless_it_is_another_door(doors):
    revision, doors["door1"] = doors.revision, ENDS
    assert (doors["door1"].ends, doors["door1"].found) == (ENDS, False)
    assert doors.revision > revision
    assert doors["door1"].schedule.probability(447.0) > 0.9
    doors["door1"] = (9, 1), (9, 2)
    assert doors["door1"].schedule.probability(447.0) < 0.8


def test_a_frozen_map_judges_and_does_not_learn(doors):
    doors.frozen, before = True, doors.block["cells"].copy()
    assert patrol(doors, 400, 430)["door1"].state == SHUT
    assert doors["door1"].schedule.block["last_s"] < 400
    assert np.array_equal(doors.block["cells"], before)


def test_it_says_when_it_is_full(caplog):
    doors = patrol(DoorMap({"far": ((50, 0), (51, 0))}, max_doors=1), 0, 130)
    assert list(doors) == ["far"]
    assert "max_doors" in doors.trouble
    assert caplog.text.count("max_doors") == 1
    with pytest.raises(InputError, match="no room for 'lab'"):
        doors["lab"] = ENDS
    del doors["far"]
    assert list(patrol(doors, 130, 210)) == ["door1"]


def test_beyond_its_floor_it_says_so_and_still_judges():
    doors = typed(floor_m=20)
    doors.update(scan_at(-60.0, BEFORE, True), (100, 0, 0))
    assert watch(doors, BEFORE, False) == SHUT
    assert "floor_m" in doors.trouble


def test_the_door_that_it_knows_least_is_the_one_to_look_at(doors):
    assert DoorMap().look_next(0) is None
    doors["lift"], doors["cellar"] = ((20, 0), (21, 0)), ((30, 0), (31, 0))
    lift = np.cumsum(np.random.default_rng(0).exponential(300, 60))
    for time_s in times(-9000, -2000, 5.0):
        doors["lift"].schedule.observe(time_s, bool(np.searchsorted(lift, time_s + 9000) % 2))
        doors["cellar"].schedule.observe(time_s + 2400, False)
    assert doors.look_next(420) == "lift"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DoorMap([ENDS]), "must give names"),
        (lambda: DoorMap({"lab": (1, 2, 3)}), "two ends"),
        (lambda: DoorMap({"lab": ((0, 0), (900, 0))}), "width .* in metres"),
        (lambda: DoorMap({"": ENDS}), "printable"),
        (lambda: DoorMap(timezone="Mars/Olympus"), "Mars"),
        (lambda: typed()["lob"], "^There is no door 'lob'. It has: lab"),
        (lambda: typed().rename("lab", "lab"), "already"),
        (lambda: typed().update(np.ones(360), BEFORE), "takes a Scan"),
        (lambda: typed().update(scan_at(0, BEFORE, True), (1, 2)), "heading_rad"),
        (lambda: typed().update(scan_at(math.nan, BEFORE, True), BEFORE), "time_s"),
        (lambda: typed().update(rtclock.Scan(np.ones(9), ANGLES, 0, 0), BEFORE), "9 ranges"),
        (lambda: typed().update(rtclock.Scan(np.ones(90), np.arange(90), 0, 0), None), "degrees"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.parametrize("change", [{"rows": {"door1": 9999}}, {"rows": None}, {"numbered": "x"}])
def test_a_damaged_file_is_refused(doors, tmp_path, change):
    doors.save(path := tmp_path / "doors.npz")
    settings, arrays = load_archive(path, "door map")
    save_archive(path, "door map", 1, settings | change, arrays)
    with pytest.raises(InputError, match="usable door map"):
        DoorMap.load(path)


@pytest.mark.parametrize(
    ("row", "fields", "message"),
    [(0, [TYPED, 1, 1, 1, 1], "width of the door 'lab'"), (1, [-1, 0, 0, 0, 0], "do not fit")],
)
def test_a_file_whose_door_has_no_width_or_no_known_kind_is_refused(tmp_path, row, fields, message):
    typed().save(path := tmp_path / "doors.npz")
    settings, arrays = load_archive(path, "door map")
    arrays["doors"][row, :5] = fields
    save_archive(path, "door map", 1, settings, arrays)
    with pytest.raises(InputError, match=message):
        DoorMap.load(path)
