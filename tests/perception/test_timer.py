from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtclock
from rtclock import InputError, IntervalTimer
from rtclock.scans import Scan
from rtclock.testing.rooms import drive, model
from tests.perception.scenes import Trials, altered, parked


def test_it_times_an_unseen_drive_with_honest_intervals():
    trials = Trials(model(), drive(2))
    assert trials.error < 0.15
    assert trials.coverage >= 0.85
    assert trials.informative.all()
    assert np.median(trials.high / trials.low) < 1.8


def test_the_number_of_scans_does_not_matter():
    every, fifth = (Trials(model(), drive(2), (2, 4, 6), 24, every) for every in (1, 5))
    assert np.median(fifth.seconds / every.seconds) == pytest.approx(1, abs=0.02)


def test_time_runs_fast_when_the_world_does():
    usual, fast = (Trials(model(), drive(2, speed=speed), [2], 30) for speed in (1, 2))
    assert np.median(fast.seconds) / np.median(usual.seconds) == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("scan_hz", [5.5, 10])
def test_short_intervals_between_the_scans_of_a_spinning_sensor(scan_hz):
    timer, rng = IntervalTimer(model(scan_hz=scan_hz)), np.random.default_rng(0)
    ranges_m, errors = drive(2, scan_hz=scan_hz).ranges_m, []
    for start_s, length_s in zip(rng.uniform(0, 55, 90), [0.6, 1.5, 3] * 30, strict=True):
        scans = ranges_m[int(start_s * scan_hz) : int((start_s + length_s) * scan_hz) + 1]
        errors.append(abs(np.log(timer.measure(scans).seconds / length_s)))
    assert np.reshape(errors, (30, 3)).mean(axis=0).max() < 0.2


@pytest.mark.parametrize("sensor", [{}, {"dropout": 0.6}, {"noise_m": 0.03}, {"max_range_m": 3}])
def test_a_still_scene_is_not_informative(sensor):
    trials = Trials(model(), parked(**sensor))
    assert not trials.informative.any()
    assert (trials.high / trials.low).min() > 10


@pytest.mark.parametrize("noise_m", [0, 0.01])
@pytest.mark.parametrize("place", ["round room", "bare corridor", "bare wall"])
def test_a_place_where_many_poses_fit_is_no_evidence_of_motion(place, noise_m):
    sines = np.sin(model().angles_rad) + 1e-9
    ranges_m = {
        "round room": sines * 0 + 2,
        "bare corridor": 1 / abs(sines),
        "bare wall": 1 / sines,
    }[place]
    ranges_m = np.where((ranges_m > 0) & (ranges_m < 12), ranges_m, np.inf)
    noise = np.random.default_rng(0).normal(0, noise_m, (600, 360))
    assert not Trials(model(), altered(drive(), ranges_m=ranges_m + noise)).informative.any()


@pytest.mark.parametrize("length_s", [15, 30, 55])
def test_an_interval_far_past_the_longest_is_not_informative(length_s):
    trials = Trials(model(), drive(2), [length_s], 15)
    assert not trials.informative.any()
    assert (trials.high / trials.low).min() > 10


@pytest.mark.parametrize("length_s", [15, 38])
@pytest.mark.parametrize("scans", ["all", "five"])
def test_chance_matches_do_not_disguise_a_long_interval(length_s, scans):
    every = 1 if scans == "all" else length_s * 10 // 4
    assert not Trials(model(), drive(duration_s=160), [length_s], 60, every).informative.any()


def test_an_uneven_robots_long_intervals_are_not_informative(data):
    recording = rtclock.read_recording(data / "sequences" / "mines-exp1.npz")
    half = len(recording) // 2
    trials = Trials(rtclock.calibrate(recording[:half]), recording[half:], [15], 100)
    assert trials.informative.mean() < 0.1


def test_a_still_sensor_times_a_moving_scene():
    scene = parked(3, duration_s=240, people=12)
    fitted = rtclock.calibrate(scene[:1200])
    trials = Trials(fitted, scene[1200:], count=112)
    assert trials.error < 0.35  # A constant guess has 0.5.
    assert trials.coverage > 0.8
    assert trials.informative.mean() > 0.6
    assert Trials(fitted, scene[1200:], [15], 100).informative.mean() < 0.06
    assert Trials(fitted, scene[1200:], [24], 100, every=60).informative.mean() < 0.12


def test_a_stop_widens_the_interval():
    timer, ranges_m = IntervalTimer(model()), drive(2).ranges_m
    widths, covered = [], []
    for first in range(0, 500, 25):
        steady = timer.measure(ranges_m[first : first + 41])
        stopping = timer.measure(ranges_m[first + np.minimum(np.arange(41), 15)])
        widths.append((stopping.high / stopping.low) / (steady.high / steady.low))
        covered.append(stopping.low <= 4 <= stopping.high)
    assert np.median(widths) > 1.2
    assert np.mean(covered) >= 0.8


def stopping_and_starting(scans):
    """The number of the scan seen at each step: 1 to 5 s of going, then 0.5 to 2.5 s of none."""
    lengths = np.random.default_rng(0).integers([10, 5], [50, 25], (scans, 2)).ravel()
    return np.repeat(np.resize([1, 0], lengths.size), lengths)[:scans].cumsum() - 1


def test_a_steady_real_robots_model_covers_stops_and_starts(data):
    recording = rtclock.read_recording(data / "recordings" / "turtlebot3-rostopic.csv")
    seen, unseen = recording[: len(recording) // 2], recording[len(recording) // 2 :]
    halting = altered(unseen, ranges_m=unseen.ranges_m[stopping_and_starting(len(unseen))])
    assert Trials(rtclock.calibrate(seen), halting, count=112).coverage > 0.8


def test_a_model_of_steady_motion_covers_stops_and_starts():
    room_m = parked().ranges_m[0]

    def turning(steps):
        return altered(drive(), ranges_m=[np.roll(room_m, 2 * step) for step in steps])

    fitted = rtclock.calibrate(turning(range(600)))
    assert Trials(fitted, turning(stopping_and_starting(600)), count=112).coverage > 0.8


@pytest.mark.parametrize("method", ["motion", "paper"])
def test_the_ou_clue_times_what_is_no_room(method):
    times_s = np.arange(1200) / 10
    ranges_m = 4 + 0.3 * rtclock.sample_ou(times_s, 120, decay_per_s=0.65, noise=0.1)
    recording = altered(drive(beams=120), times_s=times_s, ranges_m=ranges_m)
    fitted = rtclock.calibrate(recording[:600], method=method)
    trials = Trials(fitted, recording[600:])
    assert fitted.decay_per_s == pytest.approx(0.65, rel=0.15)
    assert trials.error < 0.15
    assert trials.coverage > 0.7
    assert method == "paper" or Trials(fitted, recording[600:], [15]).informative.mean() < 0.03


@pytest.mark.parametrize("method", ["motion", "paper"])
def test_under_two_scans_the_estimate_is_the_prior(method):
    timer = IntervalTimer(model(method))
    before = timer.estimate()
    timer.measure(drive().ranges_m[:20])
    assert timer.measure(drive().ranges_m[:1]) == before
    assert before == pytest.approx((3.9, 0.45, 7.8, False), rel=0.15)
    assert timer.posterior.sum() == pytest.approx(1)
    assert timer.posterior.shape == timer.taus_s.shape


def test_reading_an_estimate_does_not_disturb_the_interval():
    timer, ranges_m = IntervalTimer(model()), drive(2).ranges_m[:45]
    expected = timer.measure(ranges_m)
    timer.start()
    for scan in ranges_m:
        timer.update(scan.tolist())
        latest = timer.estimate()
    assert latest == expected


def test_three_threads_get_one_answer():
    timer = IntervalTimer(model())
    expected = timer.measure(drive(2).ranges_m[:45])
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda _: {timer.estimate() for _ in range(300)}, range(3))
    assert set().union(*answers) == {expected}


def test_angles_changed_in_place_are_noticed():
    timer, scan = IntervalTimer(model()), Scan(drive().ranges_m[0], drive().angles_rad.copy(), 0, 0)
    timer.update(scan)
    scan.angles_rad[:] /= 2
    with pytest.raises(InputError, match="calibrate a model for this sensor"):
        timer.update(scan)


def test_bad_scans_are_refused_and_change_nothing():
    timer, scans = IntervalTimer(model()), drive(2)
    expected = timer.measure(
        Scan(ranges_m, scans.angles_rad, 0, 0) for ranges_m in scans.ranges_m[:9]
    )
    for bad, message in [
        (np.ones(180), "360 beams.*180"),
        (scans.ranges_m[:2], r"\(2, 360\)"),
        ("scan", "array of ranges"),
        (Scan(scans.ranges_m[0], scans.angles_rad / 2, 0, 0), "359.0 degrees.*179.5 degrees"),
    ]:
        with pytest.raises(InputError, match=message):
            timer.update(bad)
    assert timer.estimate() == expected
    with pytest.raises(InputError, match="load_model"):
        IntervalTimer("model.npz")
