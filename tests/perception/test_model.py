import numpy as np
import pytest

from rtclock import InputError, IntervalTimer, TimeModel, load_model
from tests.perception.scenes import drive, model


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
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(damage):
    settings, arrays = model().to_archive()
    damage(settings, arrays)
    with pytest.raises(InputError, match="damaged"):
        TimeModel.from_archive(settings, arrays)


def test_the_same_numbers_in_another_shape_are_another_geometry():
    model().check_geometry(model().angles_rad.copy())
    with pytest.raises(InputError, match="shape"):
        model().check_geometry(model().angles_rad.reshape(2, -1))


def test_geometry_is_compared_by_bearing():
    model().check_geometry((model().angles_rad - 2 * np.pi).astype(np.float32))
    with pytest.raises(InputError, match=r"360 beams from 0.0 .* 180 beams from 0.0 to 358.0"):
        model().check_geometry(model().angles_rad[::2])
