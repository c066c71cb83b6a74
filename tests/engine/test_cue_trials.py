"""The cue agent in an engine. Its task is to act from 1 to 1.5 s after a cue."""

import time
from contextlib import ExitStack

import numpy as np
import pytest

import rtclock
from firmware_bridge import RigEmulator, RigLink
from rtclock import Engine
from rtclock.events import Channel, Event
from rtclock.primitives.ring import RingReader
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.paced import PacedHarness, run_slot
from tests.runtime.fakes import wait_until

TICK_S, TRIAL_TICKS, TRIALS = 0.05, 60, 80


def new_engine(model=None, **settings):
    return Engine(model, **{"tick_s": TICK_S, "learners": ["cue"]} | settings)


def pays(wait_s):
    return wait_s is not None and 1.0 <= wait_s <= 1.5


def trial(engine, delay_ticks=0, numbered=False, cue=None, rewards=pays):
    """Returns how long it waited, or None."""
    cue, acted = cue or (lambda on: engine.push_cue(0, on)), None
    for tick in range(TRIAL_TICKS + delay_ticks):
        cue(tick < TRIAL_TICKS - 1)
        if (output := engine.step()).cue_action:
            acted = tick
        if acted is not None and tick == acted + delay_ticks:
            number = output.cue_action_number if numbered else None
            engine.push_reward(rewards(acted * TICK_S), answers=number)
    return None if acted is None else acted * TICK_S


def share_paid(waits_s):
    return np.mean([pays(each) for each in waits_s[-20:]])


@pytest.fixture
def trained():
    engine = new_engine()
    assert share_paid([trial(engine) for _ in range(TRIALS)]) >= 0.9
    return engine


@pytest.mark.parametrize("numbered", [False, True])
def test_it_learns_from_late_rewards(numbered):
    engine = new_engine()
    assert share_paid([trial(engine, 30, numbered) for _ in range(TRIALS)]) >= 0.9
    assert engine.snapshot().unclaimed_rewards == 0


def act(engine):
    engine.push_cue(0, False)
    engine.push_cue(0, True)
    return next(out for out in (engine.step() for _ in range(TRIAL_TICKS)) if out.cue_action)


def test_a_reward_goes_only_to_the_action_that_it_names_and_only_once(trained):
    number, before = act(trained).cue_action_number, trained.snapshot()
    for answers, credited, unclaimed in ((number - 1, 0, 1), (number, 1, 1), (number, 1, 2)):
        trained.push_reward(answers=answers)
        trained.step()
        now = trained.snapshot()
        assert now.rewarded_cue_trials - before.rewarded_cue_trials == credited
        assert now.unclaimed_rewards == unclaimed


def test_no_trial_starts_while_a_reward_may_still_come(trained):
    act(trained)
    trained.push_cue(0, False)
    trained.push_cue(0, True)
    assert not any(trained.step().cue_action for _ in range(TRIAL_TICKS))
    assert trained.snapshot().skipped_cue_trials == 1


def test_it_learns_from_a_zone():
    engine = new_engine(zones={"door": rtclock.Zone(cue=0)})
    waits_s = [trial(engine, cue=lambda on: engine.observe("door", on)) for _ in range(TRIALS)]
    assert share_paid(waits_s) >= 0.9


@rtclock.control_law(state={"tick": 0, "paid": 0})
def teacher(robot):
    tick = robot.state.tick % TRIAL_TICKS
    robot.state.tick += 1
    robot.push_cue(0, tick < TRIAL_TICKS - 1)
    if robot.now.cue_action:
        right = 1.0 <= tick * TICK_S <= 1.5
        robot.push_reward(1.0 if right else 0.0, robot.now.cue_action_number)
        robot.state.paid += right


def test_it_learns_from_a_law():
    simulation = rtclock.Simulation(rtclock.SimulatedRobot(beams=36), teacher, new_engine())
    simulation.run(3 * (TRIALS - 20))
    paid = simulation.run(3 * 20).state["paid"]
    assert paid[-1] - paid[0] >= 18
    assert simulation.snapshot().rewarded_cue_trials == paid[-1]


def test_a_state_holds_what_it_learned_and_a_frozen_engine_keeps_to_it(trained, tmp_path):
    trained.step()
    trained.save(tmp_path / "robot.state")
    engine = new_engine(frozen=True)
    engine.resume(tmp_path / "robot.state")
    assert engine.snapshot().cue_trials == trained.snapshot().cue_trials
    assert all(pays(trial(engine, rewards=lambda _: 0.0)) for _ in range(20))
    assert engine.cue_agent.windows == trained.cue_agent.windows


@pytest.mark.parametrize("speed", [0.5, 2.0])
def test_on_felt_time_the_wait_follows_the_worlds_pace(trained, sim_model, speed):
    waits_s = {}
    for clock in ("wall", "felt"):
        engine = new_engine(sim_model, cue_agent=trained.cue_agent, cue_clock=clock, frozen=True)
        robot, waits = rtclock.SimulatedRobot(seed=2, speed=speed), []
        for tick in range(1200):
            if tick % 2:
                engine.push_scan(robot.scan())
            engine.push_cue(0, tick >= 200 and tick % 100 < 99)
            if engine.step().cue_action:
                waits.append(tick % 100 * TICK_S)
        waits_s[clock] = np.median(waits)
    assert pays(waits_s["wall"])
    assert waits_s["felt"] * speed == pytest.approx(waits_s["wall"], rel=0.3)


@pytest.mark.parametrize(("share", "scan_ticks"), [(0.01, 1), (0.05, 1), (0.05, 2)])
def test_it_learns_from_a_start_cue_that_is_misread_beside_one_that_flickers(share, scan_ticks):
    engine, rng, paid = new_engine(), np.random.default_rng(0), np.zeros(400)
    for index in range(paid.size):
        for tick in range(TRIAL_TICKS + 2 * rng.integers(10)):
            if tick % scan_ticks == 0:
                engine.push_cue(0, (tick < 20) != (rng.random() < share))
                engine.push_cue(1, rng.random() < 0.5)
            if engine.step().cue_action:
                paid[index] = pays(tick * TICK_S)
                engine.push_reward(paid[index])
    assert paid[-100:].mean() >= 0.9


class Linked:
    """A loop whose slots the test runs, and which waits while the link's own threads work."""

    def __init__(self, link):
        self.engine, self.link, self.wait_s = new_engine(), link, None
        self.engine.lend(self, None, None, needs_scans=False, silence=False)
        self.harness = PacedHarness(self.engine, LoopSettings(task="cue"), None, link, None)
        self.harness.skip_the_past()
        self.out, self.events = self.engine.block["out"], RingReader(link.events)

    def tick(self):
        now_ns = self.harness.pacing["deadline_ns"] = time.monotonic_ns()
        run_slot(self.harness.block, now_ns, time.monotonic_ns)

    def hear(self, kind):
        wait_until(lambda: {kind, Event.LOST} & set(self.events.drain()[1]["kind"].tolist()), 10)

    def trial(self, cue):
        cue(0, True)
        self.hear(Event.CUE)
        for tick in range(TRIAL_TICKS):
            self.wait_s = tick * TICK_S
            self.tick()
            if self.out["cue_action"]:
                self.hear(Event.REWARD)
                break
        else:
            self.wait_s = None
        cue(0, False)
        self.hear(Event.CUE)
        self.tick()
        return self.wait_s


class Judge:
    """What an emulated rig's cue actions are wired to."""

    task, counts = Channel.CUE, {}

    def __init__(self, reward):
        self.respond = lambda output: reward()

    def advance(self, device, now_ms):
        return np.inf


@pytest.fixture(params=["callbacks", "rig"])
def wired(request, tmp_path):
    """A link, the function that sets its cues, and a list whose last loop it rewards."""
    loops = []

    def reward(*_):
        return float(pays(loops[-1].wait_s))

    with ExitStack() as stack:
        if request.param == "callbacks":
            link = stack.enter_context(rtclock.CallbackLink(on_cue_action=reward))
            yield link, link.cue, loops
        else:
            rig = RigEmulator(tmp_path / "rig")
            rig._apparatus = [Judge(reward)]
            stack.enter_context(rig)
            yield stack.enter_context(RigLink(tmp_path / "rig")), rig.cue, loops


def test_it_learns_over_a_link(wired):
    link, cue, loops = wired
    loops.append(loop := Linked(link))
    assert share_paid([loop.trial(cue) for _ in range(TRIALS)]) >= 0.8
    assert loop.out["rewarded_cue_trials"] >= 16


def test_a_links_first_report_of_a_cue_that_is_on_starts_no_trial(wired):
    link, cue, _ = wired
    cue(0, True)
    wait_until(lambda: Event.CUE in link.events.read(0, 99)[2]["kind"])
    loop = Linked(link)
    wait_until(lambda: loop.tick() or loop.out["cues"], 10)
    for _ in range(loop.engine.settings.slots(loop.engine.settings.cue_trial_s) + 2):
        loop.tick()
    assert loop.out["cue_trials"] == loop.out["actions"] == loop.out["skipped_cue_trials"] == 0
