"""Files as format version 2 wrote them. Never write them again: migrate.

A simulated robot stood at a door that was open for 2 s in every 6, with `doorkeeper` as its law.
"""

from pathlib import Path

import pytest

import rtclock
from rtclock.runtime.log.history import read_history
from rtclock.runtime.log.picture import draw_run
from rtclock.runtime.log.rewrite import rewrite_log
from tests.runtime.logs import at_a_door, door_engine, doorkeeper

FILES = Path(__file__).parent / "version_2"


def test_a_log_gives_its_law_its_zone_its_trials_and_its_scans(tmp_path):
    rewrite_log(FILES / "run.mcap", tmp_path / "new.mcap")
    for path in (FILES / "run.mcap", tmp_path / "new.mcap"):
        history = read_history(path)
        assert history.series["/rtclock/params/sway"][[0, -1], 1].tolist() == [0.01, 0.02]
        assert history.series["/rtclock/state/openings"][-1, 1] == 3
        assert history.zones["door"][2:, 0] == pytest.approx([2.1, 6.1, 8.1, 12.1])
        assert history.cue_trials()["time_s"] == pytest.approx([12.4])
        assert len(rtclock.read_recording(path)) == 140
    assert " door" in [axes.get_ylabel() for axes in draw_run(history, "run").axes]


def test_a_state_keeps_a_schedule_a_cue_agent_and_a_laws_numbers():
    engine = door_engine(cue_agent={"situations": 4})
    engine.resume(FILES / "state.npz")
    assert engine.schedules["door"].probability([1181.0, 1184.0]).round().tolist() == [1, 0]
    simulation = rtclock.Simulation(at_a_door(), doorkeeper, engine)
    before = simulation.snapshot()
    assert (before.state, before.cue_trials) == ({"openings": 30, "was_open": 0}, 29)
    simulation.run(21)
    assert simulation.snapshot().rewarded_cue_trials == before.rewarded_cue_trials + 3


def test_a_log_of_both_built_in_tasks_and_a_four_argument_law_gives_its_trials():
    history = read_history(FILES / "tasks.mcap")
    trials = history.discrimination_trials()
    assert trials["correct"].tolist() == [1, 1, 0, 1, 1, 1, 0, 1]
    assert trials["perceived_s"][:2] == pytest.approx([0.56999433, 0.31920438])
    assert history.fixed_interval_trials()["actions"].tolist() == [12, 11, 12, 4, 4, 3]
    assert len(rtclock.read_recording(FILES / "tasks.mcap")) == 200
    assert len(draw_run(history, "run").axes) >= 5


def test_a_state_learned_on_both_built_in_tasks_resumes_whole():
    engine = rtclock.Engine(tick_s=0.01)
    engine.resume(FILES / "tasks_state.npz")
    assert (engine.snapshot().episodes, engine.snapshot().correct) == (177, 169)
    assert engine.period_learner.period == pytest.approx(300.2051854)
    assert engine.agent.weights.sum() == pytest.approx(16.9104456)


def test_a_state_keeps_a_schedule_with_the_region_that_it_was_learned_on():
    engine = door_engine()
    engine.resume(FILES / "zone_state.npz")
    assert engine.schedules["door"].probability([1121.0, 1124.0]).round().tolist() == [1, 0]
