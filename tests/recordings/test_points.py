import math
import re
import warnings

import numpy as np
import pytest

from rtclock import InputError, Recording, read_recording
from tests.recordings.checks import assert_same
from tests.recordings.writers import FAILING, points

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path, spinning):
    def read(header, row, rows=slice(None), **settings):
        path = tmp_path / "points.txt"
        lines = [header, *(row(*point) for point in list(points(spinning))[rows])]
        path.write_text("\n".join(lines), encoding="utf-8")
        return read_recording(path, **settings)

    return read


def clock(time_s):
    minutes, seconds = divmod(time_s % 86400, 60)
    return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"


STAMPED = {
    "header": ("time,angle,distance", lambda t, a, d: f"{t},{a},{d}"),
    "any order": ("Range (m)\tTheta (deg)\tT", lambda t, a, d: f"{d / 1000}\t{a}\t{t}"),
    "centimetres": ("millis angle dist_cm", lambda t, a, d: f"{t * 1000:.0f}  {a} {d / 10}"),
    "nanoseconds": ("", lambda t, a, d: f"{1_700_000_000_000_000_000 + round(t * 1e9)},{a},{d}"),
    "radians": ("t|angle|range", lambda t, a, d: f"{t}|{-math.radians(a)}|{d / 1000}"),
    "midnight": ("", lambda t, a, d: f"{clock(t + 86399)}, {15 * (d > 0)}, {a}, {d}"),
    "dates": ("stamp,angle,mm", lambda t, a, d: f"2024-03-01T{clock(t + 7)}Z,{a},{d}"),
    "title": (
        "Run 12, 2024\n\nTIME;ANGLE;DISTANCE",
        lambda t, a, d: f"{t};{a};{d};\n".replace(".", ","),
    ),
    "thousands": ("time,angle,distance", lambda t, a, d: f'{t},{a},"{d:,}"'),
    "no-break spaces": ("", lambda t, a, d: f"{t};{a};{d:,}".replace(",", "\xa0")),
    "units in cells": ("", lambda t, a, d: f"{t},{a}°,{d / 10} cm"),
    "a lost stamp": ("t,angle,mm", lambda t, a, d: f"{'n/a' if 0.95 < t < 1.05 else t},{a},{d}"),
    "labels": ("", lambda t, a, d: f"t={t}, angle={a}, distance={d}"),
}
UNSTAMPED = {
    "header": ("Angle,Distance", lambda t, a, d: f"{a:.0f},{d}"),
    "flag": ("", lambda t, a, d: f"{a == 0}\t{15 * (d > 0)}\t{a}\t{d}"),
    "numbered turns": ("", lambda t, a, d: f"{t * 10:.0f},{a},{d}"),
    "whole seconds": ("time,angle,distance", lambda t, a, d: f"{int(t)},{a},{d}"),
    "whole seconds of a clock": ("time,angle,mm", lambda t, a, d: f"{clock(int(t))},{a},{d}"),
    "slamtec": (
        "Ultra simple LIDAR data grabber\nVersion: 1.11.0\nhealth status : 0",
        lambda t, a, d: f"{'S' if a == 352 else ' '}  theta: {a:.2f} Dist: {d:08.2f} Q: 47 ",
    ),
}


@pytest.mark.parametrize("layout", STAMPED.values(), ids=STAMPED)
def test_stamped_layouts(read, spinning, layout):
    assert_same(read(*layout), spinning)


@pytest.mark.parametrize("layout", UNSTAMPED.values(), ids=UNSTAMPED)
def test_unstamped_layouts_ask_for_the_rate(read, spinning, layout):
    with pytest.raises(InputError, match="--scan-hz"):
        read(*layout)
    assert_same(read(*layout, scan_hz=10), spinning)


@pytest.mark.parametrize(
    ("row", "option", "settings"),
    [
        (
            lambda t, a, d: f"{t},{a},{d * 7 % 900},{d}",
            "--columns",
            {"columns": "time,angle,-,distance"},
        ),
        (lambda t, a, d: f"{t},{a},{d / 10}", "--units", {"units": "cm"}),
        (lambda t, a, d: f"{t * 1000:.0f};{a:.0f};{d:,.0f}", "--decimal", {"decimal": "point"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, spinning, row, option, settings):
    with pytest.raises(InputError, match=option):
        read("", row)
    assert_same(read("", row, **settings), spinning)


@pytest.mark.parametrize(
    "settings",
    [{"columns": "a,b"}, {"columns": "-,-,-,angle,distance"}, {"units": "ft"}, {"decimal": "x"}],
)
def test_bad_settings_are_refused(read, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        read(*STAMPED["header"], **settings)


def test_a_quality_is_not_taken_for_a_missing_distance(read):
    with pytest.raises(InputError, match="--columns"):
        read("", lambda t, a, d: f"{t},{d % 16:.0f},{a}")


def test_partial_turns_are_dropped(read, spinning):
    with pytest.warns(UserWarning, match=re.escape("dropped 2 partial turns (420 points)")):
        found = read(*STAMPED["header"], rows=slice(100, -200))
    np.testing.assert_allclose(found.ranges_m, spinning.ranges_m[1:-1], rtol=1e-6)


def test_a_stray_angle_or_a_step_back_starts_no_turn(read, spinning):
    moved = {(0.5, 100): 300, (1.0, 200): 190}
    found = read("time,angle,distance", lambda t, a, d: f"{t},{moved.get((round(t, 1), a), a)},{d}")
    assert len(found) == len(spinning)
    assert np.argwhere(np.isnan(found.ranges_m)).tolist() == [[5, 260], [10, 160]]


def test_a_narrow_view_is_not_cut_in_the_middle(read, spinning):
    found = read("t,angle,mm", lambda t, a, d: f"{t},{a - 135},{d}" if a <= 270 else "")
    assert np.isnan(found.ranges_m[:, 136:225]).all()
    np.testing.assert_allclose(
        found.ranges_m[:, :136], spinning.ranges_m[:, np.arange(-135, 1)], 1e-6
    )


def test_a_bin_takes_its_nearest_point(read, spinning):
    found = read(*STAMPED["header"], beams=120)
    nearest = np.roll(spinning.ranges_m, 1, axis=1).reshape(-1, 120, 3).min(2)
    assert_same(found, Recording(spinning.times_s, nearest, spinning.angles_rad[::3]))


def test_mounting_keeps_a_live_sensors_angles(read, spinning):
    found = read(*STAMPED["header"], yaw_rad=math.pi / 2, upside_down=True)
    turned = spinning.ranges_m[:, 90 - np.arange(360)]
    assert_same(found, Recording(spinning.times_s, turned, spinning.angles_rad))


@pytest.mark.parametrize(("unit", "units"), [("rad", None), ("deg", "mm")])
def test_a_wild_first_angle_invents_no_scan(unit, units):
    with pytest.warns(UserWarning, match="outside its sweep: dropped 1 point"):
        found = read_recording(FAILING / f"wild-first-angle-{unit}.csv", scan_hz=5, units=units)
    assert np.isfinite(found.ranges_m).sum(1).tolist() == [90] * 5


@pytest.mark.parametrize("wild", [[-300], [460], [700, 20], [300, 20, 200]])
def test_a_few_wild_angles_anywhere_cost_only_themselves(read, spinning, wild):
    moved = {(1.0, 100 + place): angle for place, angle in enumerate(wild)}
    warnings.filterwarnings("ignore", ".*outside its sweep")
    found = read("time,angle,distance", lambda t, a, d: f"{t},{moved.get((round(t, 1), a), a)},{d}")
    assert (len(found), np.isnan(found.ranges_m).sum()) == (len(spinning), len(wild))


def test_a_hall_in_centimetres_is_not_taken_for_a_cupboard():
    path = FAILING / "hall-in-centimetres.csv"
    with pytest.raises(InputError, match="--units"):
        read_recording(path, scan_hz=5)
    assert read_recording(path, scan_hz=5, units="cm").ranges_m[0, 0] == 12


@pytest.mark.parametrize(
    "centimetres",
    [lambda a: round(600 + 9.37 * a, 1), lambda a: 60 if a < 90 else 11 * int(a)],
    ids=["in tenths", "beside a wall"],
)
def test_nor_is_a_hall_of_forty_metres(read, centimetres):
    def row(t, a, d):
        return f"{t},{a},{centimetres(a)}"

    with pytest.raises(InputError, match=r"39 m in cm.*--units"):
        read("time,angle,distance", row)
    assert read("time,angle,distance", row, units="cm").ranges_m.max() > 39


def test_a_room_that_could_be_a_hall_is_not_read_silently(read):
    with pytest.warns(UserWarning, match=r"--units.*read as mm"):
        found = read("time,angle,distance", lambda t, a, d: f"{t},{a},{600 + 9 * a:.0f}")
    assert found.ranges_m.max() == pytest.approx(3.831)


def test_a_code_for_no_return_does_not_settle_the_unit(read):
    with pytest.raises(InputError, match="--units"):
        read("", lambda t, a, d: f"{t},{a},{d / 10 if a % 5 else 8183}")


def test_quarters_are_millimetres_even_in_a_small_room(read):
    found = read("", lambda t, a, d: f"{t},{a},{500 + d % 400 / 4}")
    assert 0.5 <= found.ranges_m.min() < found.ranges_m.max() < 0.6


def test_times_of_day_are_seconds_however_slow_the_scans(read, spinning):
    found = read("time,angle,mm", lambda t, a, d: f"{clock(3600 + round(300 * t))},{a},{d}")
    np.testing.assert_allclose(found.times_s, 300 * spinning.times_s, atol=1e-6)


def test_slow_scans_in_unix_time_are_not_read_silently(read, spinning):
    def row(t, a, d):
        return f"{1_700_000_000 + round(200 * t)},{a},{d}"

    with pytest.warns(UserWarning, match=r"20 s apart: then set scan_hz \(--scan-hz\) to 0.05"):
        read("time,angle,mm", row)
    found = read("time,angle,mm", row, scan_hz=0.05)
    np.testing.assert_allclose(found.times_s, 200 * spinning.times_s, atol=1e-6)
