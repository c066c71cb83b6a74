import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtclock import FeltClock, InputError, IntervalTimer, TimeModel, load_model
from rtclock.testing.rooms import drive, model
from tests.perception.scenes import BOUNDS_CHECKED

pytestmark = BOUNDS_CHECKED


@pytest.mark.parametrize("method", ["motion", "paper"])
def test_a_saved_model_gives_the_same_timer(method, tmp_path):
    model(method).save(tmp_path / "robot.model")
    loaded = load_model(tmp_path / "robot.model")
    assert loaded.method == method
    assert (IntervalTimer(loaded).block.bytes == IntervalTimer(model(method)).block.bytes).all()
    assert "angles_rad" in np.load(tmp_path / "robot.model", allow_pickle=False)


def test_missing_and_foreign_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="no model at"):
        load_model(tmp_path / "absent.npz")
    np.savez(tmp_path / "scans.npz", times_s=drive().times_s)
    with pytest.raises(InputError, match="not an rtclock time model"):
        load_model(tmp_path / "scans.npz")


@pytest.mark.parametrize(
    "damage",
    [
        lambda settings, arrays: arrays.pop("prior"),
        lambda settings, arrays: arrays.update(beams=arrays["beams"] + 1),
        lambda settings, arrays: arrays.update(ou_means=arrays["ou_means"][1:]),
        lambda settings, arrays: arrays.update(taus_s=arrays["taus_s"] * np.nan),
        lambda settings, arrays: settings.update(samples=10**9),
        lambda settings, arrays: settings.update(cues=None),
        lambda settings, arrays: settings["cues"].update(gait=[1.0]),
        lambda settings, arrays: settings["search"].update(turn_rad=-1.0),
        lambda settings, arrays: arrays.update(beams=arrays["beams"] * 0),
        lambda settings, arrays: arrays.update(nearest_m=arrays["nearest_m"] - 1),
        lambda settings, arrays: arrays.update(prior=arrays["prior"] + 1j),
        lambda settings, arrays: arrays.update(taus_s=np.linspace(0.1, 20, 256)),
        lambda settings, arrays: settings.update(farthest_m=np.nan),
        lambda settings, arrays: settings.update(scan_period_s=0.0),
        lambda settings, arrays: settings["ou"].update(decay_per_s=0.0),
        lambda settings, arrays: settings["ou"].update(squash_m=np.inf),
        lambda settings, arrays: settings["cues"].update(gait=[0.0] * 11),
        lambda settings, arrays: settings["cues"].update(least_spread=np.nan),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(damage):
    settings, arrays = model().to_archive()
    damage(settings, arrays)
    with pytest.raises(InputError, match="damaged"):
        TimeModel.from_archive(settings, arrays)


def places_of_numbers(part):
    """For each field, the containers and keys of its numbers."""
    for key, value in part.items():
        if isinstance(value, dict):
            yield from places_of_numbers(value)
        elif isinstance(value, list | np.ndarray):
            rows = [row for clue in value for row in clue] if np.ndim(value) == 3 else [value]
            yield [(row, i) for row in rows for i in range(len(row))]
        elif isinstance(value, int | float):
            yield [(part, key)]


@settings(max_examples=300)
@given(st.sampled_from(["motion", "motion", "paper"]), st.integers(0, 2**32))
def test_any_edited_model_is_refused_or_gives_finite_times(method, seed):
    rng, (fields, arrays) = np.random.default_rng(seed), model(method, beams=40).to_archive()
    arrays = {name: values.copy() for name, values in arrays.items()}
    places = [*places_of_numbers(fields), *places_of_numbers(arrays)]
    for group in rng.choice(len(places), 2):
        part, key = places[group][rng.integers(len(places[group]))]
        value = rng.choice([0, -1, 1, 40, -800, 1e-8, 1e-300, 1e11, 1e300, np.inf, np.nan])
        with contextlib.suppress(ValueError, OverflowError):  # A whole number cannot be NaN.
            part[key] = type(part[key])(float(value))
    try:
        edited = TimeModel.from_archive(fields, arrays)
    except InputError:
        return
    clock, ranges_m = FeltClock(edited), drive(beams=40).ranges_m[:25]
    for scan_m in ranges_m:
        clock.update(scan_m)
    assert np.isfinite([*IntervalTimer(edited).measure(ranges_m), clock.seconds]).all()


def test_the_same_numbers_in_another_shape_are_another_geometry():
    model().check_geometry(model().angles_rad.copy())
    with pytest.raises(InputError, match="shape"):
        model().check_geometry(model().angles_rad.reshape(2, -1))


def test_geometry_is_compared_by_bearing():
    model().check_geometry((model().angles_rad - 2 * np.pi).astype(np.float32))
    with pytest.raises(InputError, match=r"360 beams from 0.0 .* 180 beams from 0.0 to 358.0"):
        model().check_geometry(model().angles_rad[::2])
