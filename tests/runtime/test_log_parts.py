import errno
import shutil

import numpy as np
import pytest

import rtclock
from rtclock import Engine, InputError, RtclockError
from rtclock.recordings.mcap import earlier_parts, part_path, read_label
from rtclock.runtime.log import rotation
from rtclock.runtime.log.history import read_history
from rtclock.runtime.log.rewrite import rewrite_log
from rtclock.runtime.log.writer import PartWriter
from tests.runtime.logs import recording

TASKS = {
    "discrimination": rtclock.DiscriminationTask((0.4, 0.8), boundary_s=0.6, pause_s=0.05),
    "fixed_interval": rtclock.FixedIntervalTask(0.7),
    "tick_s": 0.01,
}


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def record(path, duration_s, **settings):
    engine = Engine(tick_s=0.05, learners=[], motion=False)
    with recording(path, rtclock.SimulatedRobot(0, 1440), engine=engine, **settings) as simulation:
        simulation.record(duration_s)
    return simulation


@pytest.fixture(scope="module")
def in_parts(sim_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "run.mcap"
    with recording(path, engine=Engine(sim_model, **TASKS), record_mb=1) as simulation:
        simulation.record(35)
    assert len(earlier_parts(path)) >= 2
    return path, simulation.snapshot()


def test_the_named_log_is_all_its_parts(in_parts, tmp_path):
    path, now = in_parts
    rewrite_log(path, tmp_path / "one.mcap")
    for log in (path, tmp_path / "one.mcap"):
        result, history = rtclock.replay(log), read_history(log)
        assert (result.identical, result.matched, result.runs) == (True, 3500, 1)
        assert (history.discrimination_trials()["outcome"] == "learned").sum() == now.episodes
        assert history.fixed_interval_trials()["reward"].sum() == now.rewarded_acts
        assert len(rtclock.read_recording(log)) == now.scans


def test_each_part_stands_alone(in_parts):
    path, now = in_parts
    results = [rtclock.replay(part, alone=True) for part in (*earlier_parts(path), path)]
    assert all(each.identical for each in results)
    ends = np.cumsum([each.matched for each in results]).tolist()
    assert [each.first_tick for each in results] == [0, *ends[:-1]]
    trials = read_history(earlier_parts(path)[1]).fixed_interval_trials()
    assert 0 < len(trials["trial"]) < now.offered / 2
    assert trials["reward"].max() == 1


def test_a_missing_part_is_noticed(in_parts, tmp_path):
    path = shutil.copytree(in_parts[0].parent, tmp_path / "copy") / "run.mcap"
    earlier_parts(path)[1].unlink()
    result = rtclock.replay(path)
    assert (result.identical, result.missing_parts, result.difference) == (False, 1, None)
    assert result.matched + result.unchecked == 3500


def test_restarts_stay_within_the_budget_and_delete_only_their_own_parts(in_parts, tmp_path):
    path = tmp_path / "run.mcap"
    record(path, 8, record_mb=1, append=True)
    first = earlier_parts(path)[0]
    others = [
        shutil.copy(first, first.with_name("900000.mcap")),
        shutil.copy(first, tmp_path / "kept.mcap"),
        shutil.copy(earlier_parts(in_parts[0])[0], tmp_path / "another.mcap"),
    ]
    others_bytes = sum(each.stat().st_size for each in others)
    for _ in range(2):
        record(path, 14, record_mb=1, append=True)
        assert 0.5e6 < size_of(tmp_path) - others_bytes <= 1e6
    assert not first.exists()
    assert all(each.exists() for each in others)
    result = rtclock.replay(path)
    assert (result.identical, result.runs, result.first_tick > 0) == (True, 2, True)
    history = read_history(path)
    assert history.restarts_s == pytest.approx([14])
    assert history.timing["time_s"][-1] == pytest.approx(28)


def test_a_new_log_leaves_the_parts_of_one_that_was_moved_away(in_parts, tmp_path):
    path = shutil.copytree(in_parts[0].parent, tmp_path / "copy") / "run.mcap"
    theirs = {part: part.read_bytes() for part in earlier_parts(path)}
    path.rename(tmp_path / "moved.mcap")
    record(path, 28, record_mb=1)
    assert rtclock.replay(path).runs == 1
    record(path, 0.5, overwrite=True)
    assert {part: part.read_bytes() for part in path.parent.glob("*/*")} == theirs


def test_a_file_where_the_next_part_would_go_is_kept(tmp_path):
    path = tmp_path / "run.mcap"
    record(path, 0.5)
    (theirs := part_path(path, read_label(path).part)).parent.mkdir()
    theirs.write_text("someone's notes")
    record(path, 0.5, append=True)
    assert theirs.read_text() == "someone's notes"


@pytest.mark.parametrize("taken", ["the log", "its oldest part"])
def test_a_file_that_takes_the_place_of_ours_during_a_run_is_kept(tmp_path, monkeypatch, taken):
    path, engine = tmp_path / "run.mcap", Engine(tick_s=0.05, learners=[], motion=False)
    with recording(path, rtclock.SimulatedRobot(0, 1440), engine=engine, record_mb=1) as simulation:
        while len(earlier_parts(path)) < 3:
            simulation.record(0.5)
        theirs = path if taken == "the log" else earlier_parts(path)[0]
        theirs.unlink()
        theirs.write_text("someone's notes")
        if taken == "its oldest part":  # Room is needed before the folder is next listed.
            small_disk(monkeypatch, tmp_path, 1_000_000 + size_of(tmp_path) - 50_000)
        simulation.record(5)
    assert theirs.read_text() == "someone's notes"


def test_a_log_that_has_no_parts_of_its_own_is_not_appended_to(in_parts, tmp_path):
    rewrite_log(in_parts[0], path := tmp_path / "one.mcap")
    before = path.read_bytes()
    with pytest.raises(InputError, match="cannot be appended to"):
        record(path, 0.5, append=True)
    assert path.read_bytes() == before


def small_disk(monkeypatch, folder, total):
    usage = lambda _: (total, size_of(folder), total - size_of(folder))  # noqa: E731
    monkeypatch.setattr(rotation.shutil, "disk_usage", usage)


def test_a_small_disk_keeps_room_for_the_state(tmp_path, monkeypatch):
    small_disk(monkeypatch, tmp_path, 2_100_000)
    (state := tmp_path / "state").write_bytes(bytes(200_000))
    simulation = record(tmp_path / "run.mcap", 20, state=str(state))
    assert 500_000 < size_of(tmp_path) <= 2_100_000 - 1_000_000 - 2 * 200_000 + 5000
    assert not simulation.recorder.dropped_ticks
    assert rtclock.replay(tmp_path / "run.mcap").identical


def test_a_disk_without_room_is_refused_and_nothing_is_left(tmp_path, monkeypatch):
    small_disk(monkeypatch, tmp_path, 900_000)
    with pytest.raises(RtclockError, match="room on its disk"):
        record(tmp_path / "run.mcap", 1)
    assert not list(tmp_path.iterdir())


class FullDisk:
    def __init__(self, file):
        self.file, self.seek, self.truncate = file, file.seek, file.truncate

    def write(self, data):
        self.file.write(data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("trouble", ["full", "slow", "full at the end"])
def test_disk_trouble_is_counted_and_replay_resumes(
    sim_model, tmp_path, monkeypatch, trouble, caplog
):
    path, write = tmp_path / "run.mcap", PartWriter._write
    with recording(path, engine=Engine(sim_model, **TASKS)) as simulation:
        simulation.record(2)
        if trouble == "slow":
            simulation.run(8)
        else:
            monkeypatch.setattr(PartWriter, "_write", lambda w, f, d: write(w, FullDisk(f), d))
            simulation.record(1)
        if trouble != "full at the end":
            monkeypatch.undo()
        simulation.record(3)
    dropped = simulation.recorder.dropped_ticks
    assert f"lacks {dropped:,} ticks" in caplog.text
    if trouble == "full at the end":
        with pytest.warns(UserWarning, match="cut off"):
            result = rtclock.replay(path)
        assert (result.identical, result.cut_off, result.matched) == (False, True, 200)
        return
    result = rtclock.replay(path)
    assert (result.identical, result.difference, result.damaged) == (False, None, 0)
    assert result.matched + result.unchecked == round(100 * simulation.snapshot().time_s)
    assert 0 < dropped <= result.unchecked
    assert result.matched >= 400
