import logging
import os
import pty
import subprocess
import sys
import termios
import threading
import time

import numpy as np
import pytest

import rtclock
from rtclock import Engine, Fault, InputError, Loop, Outcome, RtclockError
from rtclock.events import Channel, Command, Event
from rtclock.feed import ScanFeed
from rtclock.runtime import watch
from rtclock.runtime.services import Warnings
from rtclock.runtime.sources import SimulatorSource
from rtclock.runtime.timed import thread as timed_thread
from rtclock.runtime.timed.paced import run_slot
from tests.runtime.fakes import FakeLink, wait_until

# A loaded test machine misses deadlines and delays scans, which is not what is tested here.
PATIENT = {"miss_budget": 1.0, "hole_s": 5.0, "answer_wait_s": 30.0}


def next_output(loop, wanted):
    return wait_until(lambda: next(filter(wanted, loop.news()), None))


def wait_for_scans(loop, count):
    wanted = loop.snapshot().scans + count
    wait_until(lambda: loop.snapshot().scans >= wanted)


@pytest.fixture
def tick(monkeypatch):
    """A soft loop ticks once as it starts, and then only when this is called, on a fake clock."""
    loops, lock = [], threading.Lock()

    def tick(count=1, late_s=0.0):
        for _ in range(count):
            with lock:
                now_ns = loops[-1].children["pacing"]["deadline_ns"] + round(late_s * 1e9)
                run_slot(loops[-1], now_ns, lambda now_ns=now_ns: now_ns)

    def idle(block):
        loops.append(block)
        tick()
        wait_until(lambda: block["stop"])

    monkeypatch.setattr(timed_thread, "run_soft_loop", idle)
    monkeypatch.setattr(watch, "_STALL_S", 600)
    return tick


@pytest.mark.parametrize("soft", [False, True])
def test_a_trial_goes_through_the_loop(sim_model, soft):
    engine = Engine(sim_model, **PATIENT)
    with SimulatorSource() as source, Loop(engine, source, soft=soft) as loop:
        wait_for_scans(loop, 1)
        loop.push_tone()
        wait_for_scans(loop, 6)
        loop.push_tone()
        answer = next_output(loop, lambda output: output.action is not None)
        loop.push_reward(1.0)
        next_output(loop, lambda output: output.outcome == Outcome.LEARNED)
        now = loop.snapshot()
    assert (now.estimate, now.action, now.correct) == (answer.estimate, answer.action, 1)
    assert now.estimate.seconds > 0
    assert loop.timing().realtime.hard_timed != soft
    assert engine.snapshot().episodes == 1


def test_every_slot_is_ticked_or_counted_as_missed():
    with Loop(Engine(), duration_s=0.2) as loop:
        assert loop.wait(30)
    timing = loop.timing()
    assert timing.ticks + timing.missed == timing.lateness.counts.sum() == 200
    assert timing.step.counts.sum() == timing.ticks


def test_scans_can_be_pushed_and_the_model_replaced(sim_model):
    with Loop(Engine(sim_model)) as loop:
        loop.set_model(sim_model)
        loop.push_scan(rtclock.SimulatedRobot().scan())
        assert wait_until(lambda: loop.snapshot().scans) == 1


def lane_law(robot):
    robot.commands[0] = robot.clearance() / 10


@pytest.mark.parametrize("through_a_source", [False, True])
def test_a_lane_begins_at_the_bodys_front_wherever_a_scan_says_the_sensor_is(
    sim_model, tick, through_a_source
):
    angles_rad, source = sim_model.angles_rad, rtclock.PushedSource() if through_a_source else None
    wall_m = 2 / np.maximum(np.cos(angles_rad), 0.4)
    scan = rtclock.Scan(wall_m, angles_rad, 0, 0, offset_m=(0.25, 0))
    body = rtclock.Body(0.5, 0.5, 0.4)
    with Loop(Engine(sim_model), source, law=lane_law, body=body, soft=True) as loop:
        (source.push if source else loop.push_scan)(scan)
        tick()
        assert 10 * loop.snapshot().commands[0] == pytest.approx(2 + 0.25 - 0.5, abs=0.02)


def test_an_engine_in_a_loop_is_not_for_anyone_else():
    engine = Engine()
    with Loop(engine):
        for call in (engine.step, engine.push_tone, Loop(engine).__enter__):
            with pytest.raises(RtclockError, match="A Loop is running"):
                call()
    engine.step()


def test_a_model_of_another_sensor_is_refused(sim_model):
    source = SimulatorSource(rtclock.SimulatedRobot(beams=100))
    with pytest.raises(InputError, match="100"), Loop(Engine(sim_model), source):
        pass


def test_without_a_model_it_calibrates_as_it_runs():
    with SimulatorSource() as source, Loop(Engine(), source) as loop:
        assert loop.timing().ticks > 0
        wait_until(lambda: loop.engine.model)


def test_a_robot_on_the_workbench_adopts_no_model(caplog):
    still = SimulatorSource(rtclock.SimulatedRobot(robot_speed_m_s=0, people=0))
    with still, Loop(Engine(), still) as loop:
        wait_until(lambda: "no model yet" in caplog.text)
        assert loop.engine.model is None


def test_a_live_sensor_is_listened_to_first(sim_model):
    class Live:
        feed, finished = ScanFeed(sim_model.angles_rad), False

        def calibration_scans(self):
            return None

        def health(self):
            return "ok"

    robot = rtclock.SimulatedRobot()
    with Loop(Engine(), Live()) as loop:

        def play_on():
            for _ in range(200):
                scan = robot.scan()
                Live.feed.write(round(robot.time_s * 1e9), scan)
            time.sleep(0.6)  # For the listener, though it may miss some.
            return loop.engine.model

        wait_until(play_on, 180)
    assert robot.time_s >= 45


def steady_law(robot):
    robot.commands[0] = 0.8


def test_nothing_under_way_carries_over_into_a_second_loop(sim_model, tmp_path):
    engine, link = Engine(sim_model, **PATIENT), FakeLink()
    engine.push_tone()
    with Loop(engine, law=steady_law, state=tmp_path / "state") as loop:
        assert loop.snapshot().faults == (Fault.STALE_SCANS,)
        loop.push_scan(rtclock.SimulatedRobot().scan())
        wait_until(lambda: loop.snapshot().commands[0])
    with Loop(engine, link=link, state=tmp_path / "state") as loop:
        loop.push_tone()
        next_output(loop, lambda output: output.outcome == Outcome.HOLE)
        assert loop.snapshot().faults == (Fault.STALE_SCANS,)
    assert set(link.received()["kind"]) == {Command.SAFE}
    with pytest.raises(RtclockError, match="has ended"):
        loop.push_tone()


def test_a_reading_is_never_the_one_before(sim_model, tick):
    robot = rtclock.SimulatedRobot()
    with Loop(Engine(sim_model, tick_s=0.1, hole_s=600), soft=True) as loop:
        loop.start_interval()
        for _ in range(4):
            loop.push_scan(robot.scan())
            tick()
        loop.read_interval()
        wait_until(lambda: tick() or loop.snapshot().intervals[0])
        loop.read_interval()
        assert loop.snapshot().intervals[0] is None


def test_no_act_is_made_while_outputs_are_held_safe(tick):
    engine = Engine(fixed_interval=rtclock.FixedIntervalTask(0.1))
    with Loop(engine, rtclock.PushedSource(), soft=True) as loop:
        tick(250)
    assert (loop.snapshot().acts, loop.snapshot().offered) == (0, 2)


def test_nothing_is_driven_until_a_task_is_named():
    link = FakeLink()
    with Loop(Engine(fixed_interval=rtclock.FixedIntervalTask()), link=link) as loop:
        wait_until(lambda: loop.snapshot().acts > 1)
    assert set(link.received()["kind"]) == {Command.SAFE}


def test_with_a_link_only_a_reported_outcome_teaches(tick):
    link, engine = FakeLink(), Engine(min_gap_s=0.02, reward_wait_s=0.02, **PATIENT)
    with Loop(engine, link=link, task="fixed-interval", soft=True) as loop:
        wait_until(lambda: tick(10) or loop.snapshot().acts > 3)
        assert not any(each.act_now is False for each in loop.news())  # No outcome was made up.
        sent = link.received()
        number = sent["number"][sent["kind"] == Command.ACTION][-1]
        for _ in range(2):
            link.send(Event.REWARD, Channel.FIXED_INTERVAL, number, 1.0)
        tick()
        assert (loop.snapshot().rewarded_acts, loop.snapshot().unclaimed_rewards) == (1, 1)
    assert Command.ALIVE in sent["kind"]
    assert link.received()["kind"][-1] == Command.SAFE


def test_a_lost_event_ends_the_trial_without_a_lesson(sim_model):
    link, engine = FakeLink(), Engine(sim_model, **PATIENT)
    before = engine.agent.weights.copy()
    link.send(Event.TONE)  # From before the start, so it is passed over.
    with SimulatorSource() as source, Loop(engine, source, link, task="discrimination") as loop:
        assert loop.snapshot().estimate is None
        wait_for_scans(loop, 1)
        link.send(Event.TONE)
        wait_for_scans(loop, 6)
        link.send(Event.TONE)
        next_output(loop, lambda output: output.action is not None)
        link.send(Event.LOST)
        next_output(loop, lambda output: output.outcome == Outcome.INTERRUPTED)
    assert (engine.agent.weights == before).all()


def test_the_host_can_drive_a_rigs_tones_and_rewards(sim_model):
    task = rtclock.DiscriminationTask(intervals_s=(0.5, 0.7), boundary_s=0.6, pause_s=0.01)
    link, engine = FakeLink(), Engine(sim_model, discrimination=task, **PATIENT)
    with SimulatorSource() as source, Loop(engine, source, link, task="discrimination") as loop:
        wait_until(lambda: loop.snapshot().correct)
    kinds = [kind for kind in link.received()["kind"] if kind <= Command.REWARD]
    end = kinds.index(Command.REWARD)
    assert kinds[end - 3 : end] == [Command.TONE, Command.TONE, Command.ACTION]


@rtclock.control_law(state={"ticks": 0}, params={"index": 0, "divisor": 1})
def counting_law(robot):
    robot.state.ticks += 1
    robot.commands[1] = 5.0
    if robot.state.ticks == 50:
        robot.commands[0] = (
            robot.commands[int(robot.params.index)] / robot.params.divisor * 1e308 * 9
        )


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"index": 9}, "IndexError"),
        ({"divisor": 0}, "ZeroDivision"),
        ({"index": 1}, "not a finite"),
    ],
)
def test_a_law_that_fails_makes_outputs_safe_and_is_explained(params, cause):
    link = FakeLink()
    with Loop(Engine(**PATIENT), link=link, law=counting_law.with_params(**params)) as loop:
        assert cause in wait_until(lambda: loop.failure)
        assert loop.snapshot().state == {"ticks": 49}
        assert loop.snapshot().faults == (Fault.LAW,)
        assert not any(loop.snapshot().commands)
    sent = [each for each in link.received().tolist() if each[0] != Command.ALIVE]
    assert sent[0] == (Command.OUTPUT, 1, 0, 1.0)
    assert set(sent[sent.index((Command.SAFE, 0, 0, 0.0)) :]) == {(Command.SAFE, 0, 0, 0.0)}


def test_a_law_runs_only_while_scans_are_fresh(sim_model, caplog, tick):
    def nearest(robot):
        robot.commands[0] = robot.scan_m.min() / 4

    source = SimulatorSource()
    with Loop(Engine(sim_model), source, law=nearest, soft=True) as loop:
        assert loop.snapshot().faults == (Fault.STALE_SCANS,)
        source.feed.write(0, np.full(360, 2.0))
        tick()
        assert loop.snapshot().commands[0] == 0.5
        tick(1000)
        assert loop.snapshot().commands[0] == 0
        wait_until(lambda: "scans are stale" in caplog.text)


@pytest.mark.parametrize(("pause_s", "remedy"), [(0.004, "--rate 200,"), (0.7, "for any rate")])
def test_missed_deadlines_name_a_rate_that_would_hold(tick, caplog, pause_s, remedy):
    with Loop(Engine(learners=[]), soft=True):
        tick(200, late_s=pause_s)
    assert remedy in caplog.text


def misspelt(robot):
    robot.commands[0] = robot.now.secnds


def allocating(robot):
    robot.commands[0] = np.zeros(3)[0]


@pytest.mark.parametrize(
    ("law", "cause"),
    [(misspelt, "secnds"), (allocating, "create arrays"), (lambda x, y: 0, "one argument")],
)
def test_a_law_that_does_not_compile_is_reported_before_the_start(law, cause):
    with pytest.raises(InputError, match=cause):
        Loop(Engine(), law=law)


def test_if_the_timed_thread_dies_outputs_go_safe_and_the_cause_is_raised(monkeypatch):
    def die(*_):
        raise MemoryError("simulated")

    monkeypatch.setattr(timed_thread, "run_soft_loop", die)
    link = FakeLink()
    with pytest.raises(RtclockError, match="simulated"), Loop(Engine(), link=link, soft=True):
        pass
    assert link.received()["kind"].tolist() == [Command.SAFE]


def test_a_warning_that_nobody_reads_does_not_hold_up_the_exit():
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)
    program = "from rtclock.runtime.services import Warnings; Warnings()('disk', 'it is full')"
    subprocess.run([sys.executable, "-c", program], stderr=theirs, check=True, timeout=60)
    os.close(ours), os.close(theirs)
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr


def test_warnings_do_not_flood(caplog):
    now_s = [0.0]
    warn = Warnings(lambda: now_s[0])
    with caplog.at_level(logging.WARNING):
        for now_s[0] in np.arange(0, 31, 0.1):
            warn("disk", "full")
    assert caplog.messages == ["full", "full (299 more like it since the last)"]


COUNT_ALLOCATIONS = """
import sys, numba, numpy as np, rtclock
from numba.core.runtime import rtsys
from rtclock.runtime.sources import SimulatorSource

@numba.cfunc("int64(int64)")
def allocate(address):
    return np.ones(address % 7 + 1).cumsum().size

def allocations(law):
    task = rtclock.DiscriminationTask(intervals_s=(0.4, 0.5), boundary_s=0.45, pause_s=0.01)
    tasks = {"discrimination": task, "fixed_interval": rtclock.FixedIntervalTask(0.5)}
    engine = rtclock.Engine(rtclock.load_model(sys.argv[1]), miss_budget=1.0, **tasks)
    with SimulatorSource() as source, rtclock.Loop(engine, source, law=law) as loop:
        before = rtsys.get_allocation_stats().alloc
        while not (loop.snapshot().episodes and loop.snapshot().rewarded_acts):
            loop.wait(0.05)
        return rtsys.get_allocation_stats().alloc - before

law = rtclock.ControlLaw(lambda robot: None)
clean = allocations(law)
law.compile().address = allocate.address  # An allocation is smuggled into the tick.
print(clean, allocations(law))
"""


def test_the_loop_allocates_nothing_and_this_check_can_fail(sim_model_file):
    command = [sys.executable, "-c", COUNT_ALLOCATIONS, sim_model_file]
    printed = subprocess.check_output(
        command, env=os.environ | {"NUMBA_NRT_STATS": "1"}, timeout=300
    )
    clean, smuggled = map(int, printed.split())
    assert clean == 0
    assert smuggled > 100
