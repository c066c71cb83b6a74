"""Files as format version 1 wrote them, from the simulator. Never write them again: migrate."""

from pathlib import Path

import numpy as np
import pytest

import rtclock
from rtclock.runtime.log.history import read_history
from rtclock.runtime.log.picture import draw_run
from rtclock.runtime.log.rewrite import rewrite_log

FILES = Path(__file__).parent / "version_1"


def test_a_model_times_saved_scans_as_it_did():
    timer = rtclock.IntervalTimer(rtclock.load_model(FILES / "model.npz"))
    estimate = timer.measure(rtclock.read_recording(FILES / "scans.npz").ranges_m)
    assert estimate == pytest.approx((1.838, 1.563, 2.292, True), rel=0.02)


def test_a_state_resumes_whole():
    engine = rtclock.Engine(tick_s=0.1)
    engine.resume(FILES / "state.npz")
    assert (engine.snapshot().episodes, engine.snapshot().correct) == (60, 56)
    assert engine.period_learner.period == pytest.approx(30.0192827)
    assert engine.agent.weights.sum() == pytest.approx(16.8465469)
    assert engine.model.angles_rad.size == 90


@pytest.mark.parametrize(
    ("kind", "name", "read", "value"),
    [
        (rtclock.TimingAgent, "agent", lambda each: each.weights.sum(), 16.8465469),
        (rtclock.PeriodLearner, "period_learner", lambda each: each.period, 30.0192827),
        (rtclock.SbfAutomaton, "automaton", lambda each: each.weights[3], 0.86232145),
        (rtclock.SbfSinusoidal, "sinusoidal", lambda each: np.abs(each.weights).sum(), 1.27494906),
        (rtclock.TDLearner, "td", lambda each: each.weights.sum(), 0.01),
    ],
)
def test_a_learner_loads(kind, name, read, value):
    assert read(kind.load(FILES / f"{name}.npz")) == pytest.approx(value)


def test_a_log_gives_its_trials_and_scans():
    trials = read_history(FILES / "run.mcap").discrimination_trials()
    assert trials["perceived_s"].tolist() == pytest.approx([2.574990221, 2.740288198])
    assert len(rtclock.read_recording(FILES / "run.mcap")) == 61


def test_a_log_is_rewritten_and_drawn_but_not_replayed(tmp_path):
    rewrite_log(FILES / "run.mcap", tmp_path / "new.mcap")
    history = read_history(tmp_path / "new.mcap")
    assert history.fixed_interval_trials()["reward"].tolist() == [1, 1]
    assert len(draw_run(history, "run").axes) == 5
    assert len(rtclock.read_recording(tmp_path / "new.mcap")) == 61
    with pytest.raises(rtclock.InputError, match=r"is from rtclock .* only that can replay it"):
        rtclock.replay(FILES / "run.mcap")


def test_scans_keep_where_their_sensor_sat_and_how_it_turned():
    recording = rtclock.read_recording(FILES / "mounted_scans.npz")
    assert (recording.offset_m, recording.spin) == ((0.2, -0.1), (0.5, True))
