import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from numpy.lib.recfunctions import repack_fields
from rosbags.highlevel import AnyReader

import rtclock
from examples.wall_follower import follow_wall
from firmware_bridge import Lidar, LidarEmulator
from rtclock import Engine, InputError, Loop
from rtclock.cli.main import main
from rtclock.events import Channel, Event
from rtclock.runtime.log import format, messages
from rtclock.runtime.log.batch import Batch, Changes
from rtclock.runtime.log.history import read_history
from rtclock.runtime.log.picture import draw_run
from rtclock.runtime.log.rewrite import rewrite_log
from rtclock.runtime.sources import SimulatorSource
from rtclock.runtime.timed.paced import JOURNAL, run_slot
from rtclock.runtime.topics import OWN
from rtclock.trial_table import CUE_COLUMNS, DISCRIMINATION_COLUMNS
from tests.runtime.fakes import FakeLink, wait_until
from tests.runtime.logs import (
    altered,
    at_a_door,
    door_engine,
    doorkeeper,
    messages_of,
    recording,
    write_log,
)

TASKS = {
    "discrimination": rtclock.DiscriminationTask((0.4, 0.8), boundary_s=0.6, pause_s=0.05),
    "fixed_interval": rtclock.FixedIntervalTask(0.7),
    "miss_budget": 1.0,
}


@rtclock.control_law(state={"slots": 0})
def law(robot):
    robot.state.slots += robot.now.elapsed
    robot.commands[0] = np.sin(robot.state.slots)


def test_a_replay_is_identical_through_misses_and_a_new_model(tmp_path):
    """It calibrates on the way, and misses slots while Python holds its thread up."""
    path = tmp_path / "run.mcap"
    with SimulatorSource() as source, Loop(Engine(**TASKS), source, soft=True, record=path) as loop:
        while loop.timing().missed < 5:
            sum(range(1_000_000))
        wait_until(lambda: loop.snapshot().episodes, 180)
    result = rtclock.replay(path)
    assert (result.identical, result.matched) == (True, loop.timing().ticks)


@pytest.fixture(scope="module")
def recorded(sim_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "run.mcap"
    with recording(path, engine=Engine(sim_model, **TASKS)) as simulation:
        simulation.record(2)
        late_ns = simulation.harness.pacing["deadline_ns"] + 5_000_000
        run_slot(simulation.harness.block, late_ns, lambda: late_ns)
        simulation.record(3)
    return path, simulation


def test_a_replay_names_the_first_tick_that_differs(recorded, tmp_path):
    spoiled = []

    def change(message):
        batch = format.unpack(message, Batch)
        if batch.first >= 700:
            ticks, outs = batch.read_eventful(JOURNAL["out"])
            outs["td_error"][-1] += 1e-9
            batch.eventful_outs, batch.checksums.engine = Changes.of(outs), 0
            spoiled.append(batch.first + int(ticks[-1]))
        return messages.encode_blob(format.pack(batch))

    other = altered(messages_of(recorded[0]), tmp_path / "other.mcap", format.TICKS, change)
    result = rtclock.replay(other)
    assert (result.identical, result.first_difference) == (False, spoiled[0])
    assert "td_error" in result.difference


def test_a_replay_notices_other_scans(recorded, tmp_path):
    def change(message):
        ranges_m = messages.decode(format.SCAN, message).ranges
        return messages.encode_scan(0, 0.1, [0.0, 6.0], ranges_m * np.float32(1.1))

    other = altered(messages_of(recorded[0]), tmp_path / "other.mcap", format.SCAN, change)
    result = rtclock.replay(other)
    assert "estimate" in result.difference


def test_rosbags_reads_a_log_and_it_is_a_source(recorded):
    path, loop = recorded
    with AnyReader([path]) as reader:
        found = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    with path.open("rb") as file:
        topics = {
            each.topic for _, each, _ in make_reader(file, validate_crcs=True).iter_messages()
        }
    assert topics == set(found) >= {OWN + name for name in ("event", "answer", "td_error")}
    assert found["/rtclock/estimate"].data[0] > 0
    scans = rtclock.read_recording(path)
    assert len(scans) >= loop.snapshot().scans
    np.testing.assert_array_equal(scans.ranges_m[-1], found["/scan"].ranges)
    loop.engine.model.check_geometry(scans.angles_rad)


def test_a_cut_off_log_replays_and_can_be_rewritten_for_other_tools(recorded, tmp_path):
    cut, whole = tmp_path / "cut.mcap", tmp_path / "whole.mcap"
    cut.write_bytes(recorded[0].read_bytes()[:-20_000])
    with pytest.warns(UserWarning, match="cut off"):
        result, count = rtclock.replay(cut), rewrite_log(cut, whole)
    assert (result.identical, result.cut_off, result.difference) == (False, True, None)
    assert result.matched > 0
    assert rtclock.replay(whole) == result
    with AnyReader([whole]) as reader:
        assert sum(1 for _ in reader.messages()) == count


def test_the_tables_and_the_picture_show_the_run(recorded):
    history, now = read_history(recorded[0]), recorded[1].snapshot()
    trials = history.discrimination_trials()
    assert tuple(trials) == DISCRIMINATION_COLUMNS
    assert np.nansum(trials["correct"]) == now.correct
    assert (trials["outcome"] == "learned").sum() == now.episodes
    assert history.fixed_interval_trials()["reward"].sum() == now.rewarded_acts
    assert history.timing["missed"].sum() == 5
    panels = {axes.get_ylabel(): axes for axes in draw_run(history, "run").axes}
    assert "commands" not in panels
    drawn = panels["interval (s)"].lines[-1].get_ydata()
    np.testing.assert_array_equal(drawn, trials["interval_s"])


def test_a_new_model_after_a_rigs_event_replays(sim_model, tmp_path):
    link, path = FakeLink(), tmp_path / "run.mcap"
    with Loop(Engine(sim_model, intervals=0), link=link, record=path) as loop:
        link.send(Event.REWARD, Channel.FIXED_INTERVAL, 99, 1.0)
        wait_until(lambda: loop.snapshot().unclaimed_rewards)
        loop.set_model(sim_model)
        ticks = loop.timing().ticks
        wait_until(lambda: loop.timing().ticks > ticks + 2)
    assert rtclock.replay(path).identical


def test_a_log_is_not_overwritten_unasked(recorded):
    with pytest.raises(InputError, match="exists already"):
        Loop(Engine(), record=recorded[0])


def test_a_law_is_named_again_at_replay(tmp_path):
    path = tmp_path / "run.mcap"
    with Loop(Engine(miss_budget=1.0), law=law, record=path, duration_s=0.1) as loop:
        loop.wait()
    assert rtclock.replay(path, law).identical
    assert "commands" in rtclock.replay(path, lambda robot: None).difference
    with pytest.raises(InputError, match="'law'"):
        rtclock.replay(path)


def test_a_law_on_an_ld06s_sectors_replays_in_a_second_loop_too(tmp_path):
    engine = door_engine(tick_s=0.001, miss_budget=1.0)
    with LidarEmulator("ld06", tmp_path / "port"), Lidar("ld06", str(tmp_path / "port")) as lidar:
        for name in ("first.mcap", "second.mcap"):
            with Loop(engine, lidar, law=doorkeeper, record=tmp_path / name) as loop:
                for sway in (0.02, 0.03):
                    loop.set(sway=sway)
                    scans = loop.snapshot().scans + 3
                    wait_until(lambda scans=scans: loop.snapshot().scans > scans)
                wait_until(lambda: loop.snapshot().commands[1])
            result = rtclock.replay(tmp_path / name, doorkeeper)
            assert (result.identical, result.matched) == (True, loop.timing().ticks)


@pytest.fixture(scope="module")
def door_run(tmp_path_factory):
    path, robot = tmp_path_factory.mktemp("log") / "door.mcap", at_a_door()
    model = rtclock.load_model(Path(__file__).parents[1] / "formats/version_1/model.npz")
    with recording(path, robot, doorkeeper, door_engine(model)) as simulation:
        simulation.record(30)
        simulation.set(sway=0.0)
        simulation.record(45)
    return path, simulation.snapshot()


def test_a_law_zones_and_the_cue_agent_replay(door_run):
    assert rtclock.replay(door_run[0], doorkeeper).identical


def test_viewers_see_the_law_the_motion_and_the_zones(door_run):
    path, now = door_run
    with AnyReader([path]) as reader:
        found = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    assert found["/rtclock/state/openings"].data == now.state["openings"] > 10
    assert found["/rtclock/params/sway"].data == 0
    assert found["/rtclock/commands"].data.tolist() == list(now.commands)
    assert found["/rtclock/odom"].pose.pose.position.x == pytest.approx(now.motion.x_m, abs=0.05)
    assert found["/rtclock/zones/door/forecast"].data[-1] == pytest.approx(6, abs=0.2)
    assert found["/rtclock/zones/door/state"].data == now.zones["door"].state.name.lower()
    assert "/rtclock/cues" in found
    (step,), odom = found["/tf"].transforms, found["/rtclock/odom"]
    assert step.child_frame_id == odom.child_frame_id == found["/scan"].header.frame_id
    assert (step.header, step.transform.rotation) == (odom.header, odom.pose.pose.orientation)


def test_a_log_keeps_where_its_sensor_sits_and_which_beams_were_not_measured(tmp_path):
    with recording(path := tmp_path / "run.mcap", engine=Engine(learners=[])) as simulation:
        feed = simulation.harness.feed
        feed.offset_m[:] = 0.25, -0.5
        feed.write(time.monotonic_ns(), np.r_[np.nan, np.ones(359)])
        simulation.record(1)
    scans = rtclock.read_recording(path)
    assert scans.offset_m == (0.25, -0.5)
    assert np.isnan(scans.ranges_m[0, 0])


def test_a_log_and_its_picture_say_why_the_law_stood(tmp_path):
    def creep(robot):
        robot.commands[0] = 1.0 * (robot.clearance(0.3) > 0.6)

    with recording(path := tmp_path / "run.mcap", at_a_door(360, 60), creep, door_engine()) as run:
        run.record(6)
    said = [messages.decode(m.topic, m.data).data for m in messages_of(path) if "block" in m.topic]
    assert {"nothing", "obstacle: an obstacle is in its lane"} <= set(said)
    commands = draw_run(read_history(path), "run").axes[0]
    assert "blocked by an obstacle" in commands.get_legend_handles_labels()[1]


def test_scans_are_stamped_at_their_first_ray(door_run):
    time_ns, _, data = [m for m in messages_of(door_run[0]) if m.topic == format.SCAN][-1]
    scan = messages.decode(format.SCAN, data)
    assert (scan.scan_time, scan.time_increment) == pytest.approx((0.1, 0.1 / 90), rel=1e-4)
    began_ns = scan.header.stamp.sec * 10**9 + scan.header.stamp.nanosec
    assert time_ns - began_ns == pytest.approx(1e8, rel=1e-4)


def test_cue_trials_and_zones_are_in_the_tables_and_the_picture(door_run, capsys):
    history, now = read_history(door_run[0]), door_run[1]
    trials = history.cue_trials()
    assert len(trials["trial"]) == now.cue_trials > 5
    assert trials["reward"].sum() == now.rewarded_cue_trials > 0
    assert (trials["waited_s"][trials["reward"] > 0] < 2.2).all()  # The door was still open.
    assert set(trials["cues"]) == {"0"}
    times_s, states = history.zones["door"][2:].T
    assert np.diff(times_s[states == rtclock.ZoneState.OPEN]) == pytest.approx(6, abs=0.15)
    panels = {axes.get_ylabel().strip(): axes for axes in draw_run(history, "run").axes}
    assert {"commands", "parameters", "door", "cue to action (s)"} <= set(panels)
    assert "interval (s)" not in panels
    forecast, happened = (line.get_ydata()[-40:] for line in panels["door opens in (s)"].lines)
    assert np.nanmedian(abs(forecast - happened)) < 0.3
    with pytest.raises(SystemExit):
        main(["trials", str(door_run[0])])
    assert capsys.readouterr().out.startswith(",".join(CUE_COLUMNS))


@pytest.mark.parametrize("steering", [None, follow_wall], ids=["no law", "a law"])
def test_a_log_grows_about_as_fast_as_its_scans(sim_model, tmp_path, steering):
    path = tmp_path / "run.mcap"
    with recording(path, law=steering, engine=Engine(sim_model, **TASKS)) as simulation:
        simulation.record(1)
        before = path.stat().st_size
        simulation.record(6)
        assert path.stat().st_size - before <= 1.25 * 60 * 360 * 4
    result = rtclock.replay(path, steering)
    assert (result.identical, result.matched) == (True, 7000)


def test_what_is_logged_has_no_padding_for_stray_memory_to_fill():
    assert repack_fields(JOURNAL, recurse=True).itemsize == JOURNAL.itemsize


def test_a_log_that_lacks_ticks_is_never_identical(door_run, tmp_path):
    whole = messages_of(door_run[0])
    batches = [index for index, each in enumerate(whole) if each.topic == format.TICKS]
    for gone in (batches[0], batches[9], batches[-1], len(whole) - 1):
        lacking = write_log(tmp_path / "run.mcap", whole[:gone] + whole[gone + 1 :])
        result = rtclock.replay(lacking, doorkeeper)
        assert (result.identical, result.difference) == (False, None)
        assert result.matched + result.unchecked == 7500


def test_a_killed_run_says_what_it_is_and_a_service_carries_on(tmp_path, capsys):
    path = tmp_path / "run.mcap"
    program = "from rtclock import *\nwith Loop(Engine(), record='run.mcap') as loop: loop.wait()"
    root = {"PYTHONPATH": str(Path(rtclock.__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | root
    ) as run:
        try:
            first = wait_until(lambda: path.exists() and path.stat().st_size)
            wait_until(lambda: path.stat().st_size > first)
            with (
                pytest.raises(InputError, match="another run"),
                Loop(Engine(), record=path, append=True),
            ):
                pass
        finally:
            run.send_signal(signal.SIGKILL)
    with pytest.warns(UserWarning, match="cut off"), pytest.raises(SystemExit, match="1"):
        main(["replay", str(path)])
    assert capsys.readouterr().out.startswith("cut off: ")
    with Loop(Engine(), record=path, append=True, duration_s=0.05) as loop:
        loop.wait()
    assert rtclock.replay(path, alone=True).identical
    with pytest.warns(UserWarning, match="cut off"):
        result = rtclock.replay(path)
    assert (result.runs, result.cut_off, result.difference) == (2, True, None)
