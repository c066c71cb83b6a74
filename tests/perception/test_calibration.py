import numpy as np
import pytest

import rtclock
from rtclock import CalibrationError, InputError, IntervalTimer, calibrate
from rtclock.perception.calibration.channels import Timeline
from rtclock.perception.calibration.evaluation import GUESS, beats_guess
from rtclock.testing.rooms import drive, model
from tests.perception.scenes import Trials, altered, parked


def with_body(range_m, noise_m, beams):
    def sensor(ranges_m, angles_rad, rng):
        ranges_m = ranges_m.copy()
        ranges_m[:, 40 : 40 + beams] = rng.normal(range_m, noise_m, (len(ranges_m), beams))
        return ranges_m, angles_rad

    return sensor


SENSORS = {
    "turned": lambda r, a, rng: (r, a + 2.5),
    "upside down": lambda r, a, rng: (r, -a),
    "shuffled beams": lambda r, a, rng: (r[:, (order := rng.permutation(360))], a[order]),
    "facing back": lambda r, a, rng: (r[:, 90:270], a[90:270]),
    "45 beams": lambda r, a, rng: (r[:, ::8], a[::8]),
    "1,440 beams": lambda r, a, rng: (r.repeat(4, axis=1), np.arange(1440) * np.pi / 720),
    "mostly missing": lambda r, a, rng: (np.where(rng.random(r.shape) < 0.75, np.inf, r), a),
    "zero for no return": lambda r, a, rng: (np.where(r > 4, 0, r), a),
    "a code for no return": lambda r, a, rng: (np.minimum(r, 4), a),
    "ten times the size": lambda r, a, rng: (10 * r, a),
    "robot in view": with_body(0.25, 0.005, 90),
    "trailer in view": with_body(1.3, 0.01, 180),
    "noisy robot in view": with_body(0.4, 0.03, 180),
}


@pytest.mark.parametrize("sensor", SENSORS)
def test_any_sensor_calibrates(sensor):
    scans = drive(duration_s=80)
    ranges_m, angles_rad = SENSORS[sensor](
        scans.ranges_m, scans.angles_rad, np.random.default_rng(0)
    )
    scans = altered(scans, ranges_m=ranges_m, angles_rad=angles_rad)
    assert Trials(calibrate(scans[:400]), scans[400:], count=35).error < 0.15


def test_a_still_sensors_walls_are_not_taken_for_the_robot():
    scene = parked(3, duration_s=240, people=12)[:1200]
    assert calibrate(altered(scene, ranges_m=scene.ranges_m / 2)).nearest_m.max() < 1.1


def test_bursts_reversals_and_holes_in_the_stamps_do_no_harm():
    times_s = np.ceil(drive().times_s / 0.7) * 0.7 + 1.7e9
    times_s[::17] -= 1.0
    times_s[200:] += 500
    times_s[400:] -= 3000
    assert Timeline(times_s).duration_s == pytest.approx(60, abs=2)
    assert Trials(calibrate(altered(drive(), times_s=times_s)), drive(2)).error < 0.12


def test_calibration_is_repeatable_and_reports_progress():
    shares = []
    assert calibrate(drive(), progress=shares.append).settings == model().settings
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_a_longer_maximum_takes_more_samples():
    fitted = calibrate(drive(duration_s=80), max_interval_s=20)
    assert fitted.samples == 11
    assert Trials(fitted, drive(2), (5, 12, 19), 12).error < 0.15


def test_the_prior_is_a_setting():
    def before_any_scan(prior):
        return IntervalTimer(calibrate(drive(), method="paper", prior=prior)).estimate()

    assert before_any_scan("log-uniform").seconds == pytest.approx(0.75, rel=0.02)
    window = before_any_scan(lambda taus_s: (taus_s > 2) & (taus_s < 3))
    assert window[:3] == pytest.approx((2.5, 2.05, 2.95), rel=0.02)


UNUSABLE = {
    "too short": lambda: drive()[:50],
    "0 scans": lambda: drive()[:0],
    "do not increase": lambda: altered(drive(), times_s=np.zeros(600)),
    "too seldom": lambda: altered(drive(), times_s=drive().times_s * 1000),
    "No beam has a return": lambda: altered(drive(), ranges_m=np.full((600, 360), np.inf)),
    "are still": parked,
    "still for all but 0 s": lambda: altered(drive(), ranges_m=np.ones((600, 360))),
    "still for all": lambda: altered(  # The one beam that changes is not among the OU channels.
        drive(), ranges_m=np.where(np.arange(360) == 7, drive().ranges_m, np.inf)
    ),
    "radians": lambda: altered(drive(), angles_rad=np.degrees(drive().angles_rad)),
    "millimetres": lambda: altered(drive(), ranges_m=drive().ranges_m * 1000),
    "no more over long intervals": lambda: altered(
        drive(), ranges_m=np.random.default_rng(0).permutation(drive().ranges_m)
    ),
}


@pytest.mark.parametrize("reason", UNUSABLE)
def test_unusable_recordings_are_refused_with_the_reason(reason):
    with pytest.raises(CalibrationError, match=reason):
        calibrate(UNUSABLE[reason]())


@pytest.mark.parametrize(
    "setting",
    [
        {"max_interval_s": 0},
        {"max_interval_s": np.nan},
        {"method": "best"},
        {"samples": 1},
        {"samples": 1000},
        {"prior": "flat"},
        {"prior": np.negative},
    ],
)
def test_impossible_settings_are_refused_by_name(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        calibrate(drive(), **setting)


def test_only_a_model_that_beats_a_guess_on_enough_unseen_scans_passes():
    assert beats_guess(model(), drive(2)[:135])
    assert not beats_guess(model(), drive(2)[:60])
    assert not beats_guess(model(), parked())
    assert not beats_guess(model(), drive(2, speed=0.3))
    assert not beats_guess(model("paper"), drive(2))


def test_evaluation_sets_the_model_beside_the_paper_and_a_guess():
    result = rtclock.evaluate(drive(duration_s=80), trials=64)
    assert list(result.scores) == ["motion", "paper", GUESS]
    assert result.scores["motion"].error < 0.1 < 0.5 < result.scores[GUESS].error
    assert result.scores[GUESS].accuracy == 0.5
    assert "coverage" in str(result)
    with pytest.raises(InputError, match="record for longer"):
        rtclock.evaluate(drive(2)[:80], model=model("paper"))


@pytest.mark.parametrize(
    ("name", "limit"), [("cmu-wean-2", 0.08), ("mines-exp1", 0.35), ("ual", 0.25)]
)
def test_real_robots(data, name, limit):
    recording = rtclock.read_recording(data / "sequences" / f"{name}.npz")
    score = rtclock.evaluate(recording, trials=120).scores["motion"]
    assert score.error < limit
    assert score.coverage > 0.75
