import numpy as np
import pytest

import rtclock
from rtclock import Action, Engine, Fault, InputError, Outcome

pytestmark = pytest.mark.bounds

TICK_S = 0.02


class World:
    """Steps an engine, and gives it each scan when the simulated sensor finishes it."""

    def __init__(self, engine, **robot):
        self.engine, self.robot = engine, rtclock.SimulatedRobot(**robot)
        self.time_s, self.blind = 0.0, False

    def run(self, duration_s):
        outputs = []
        for _ in range(round(duration_s / self.engine.settings.tick_s)):
            self.time_s += self.engine.settings.tick_s
            while self.robot.time_s + 1 / self.robot.scan_hz <= self.time_s + 1e-9:
                scan = self.robot.scan()
                if not self.blind:
                    self.engine.push_scan(scan)
            outputs.append(self.engine.step())
        return outputs

    def trial(self, interval_s):
        """The output that carries the estimate."""
        self.run(0.3)
        self.engine.push_tone()
        self.run(interval_s)
        self.engine.push_tone()
        return self.run(2 * self.engine.settings.tick_s)[-1]


@pytest.fixture
def world(sim_model):
    return World(Engine(sim_model, tick_s=TICK_S, learners=["agent"]))


def learned(engine):
    return engine.agent.weights.copy()


def test_the_agent_learns_from_pushed_tones_and_rewards(world):
    random, correct = np.random.default_rng(0), []
    for interval_s in random.choice([0.6, 1.0, 2.2, 2.8], 90):
        output = world.trial(interval_s)
        if output.action is not None:
            correct.append(output.action == (Action.LONG if interval_s > 1.5 else Action.SHORT))
            world.engine.push_reward(float(correct[-1]))
    world.run(TICK_S)
    assert len(correct) > 80
    assert np.mean(correct[-40:]) > 0.9
    now = world.engine.snapshot()
    assert (now.episodes, now.correct) == (len(correct), sum(correct))


@pytest.mark.parametrize("scan_hz", [5.5, 10.0])
def test_intervals_are_perceived_with_tones_between_scans(scan_hz):
    model = rtclock.calibrate(rtclock.SimulatedRobot(seed=7, scan_hz=scan_hz).record(120))
    world = World(Engine(model, tick_s=TICK_S, learners=[]), seed=8, scan_hz=scan_hz)
    true_s = TICK_S * np.random.default_rng(1).integers(30, 151, 80)
    felt_s = [world.trial(each).estimate.seconds for each in true_s]
    assert np.abs(np.log(felt_s / true_s)).mean() <= 0.2


def test_the_estimate_stays_until_the_next_trial_and_the_action_comes_once(world):
    first = world.trial(1.0)
    later = world.run(0.1)[-1]
    assert first.action in (Action.SHORT, Action.LONG)
    assert (later.estimate, later.action) == (first.estimate, None)
    world.engine.push_tone()
    assert world.run(2 * TICK_S)[-1].estimate is None


def test_silence_after_an_answer_is_no_reward(world):
    before = learned(world.engine)
    world.trial(1.0)
    assert Outcome.LEARNED in [each.outcome for each in world.run(2.1)]
    assert world.engine.snapshot().correct == 0
    assert (learned(world.engine) != before).any()


def test_a_trial_with_a_hole_in_its_scans_is_counted_and_not_learned_from(world):
    before = learned(world.engine)
    world.run(0.5)
    world.engine.push_tone()
    world.run(0.8)
    world.blind = True
    assert Fault.STALE_SCANS in world.run(0.6)[-1].faults
    world.blind = False
    assert world.run(0.8)[-1].faults == ()
    world.engine.push_tone()
    output = world.run(2 * TICK_S)[-1]
    assert (output.outcome, output.action, output.estimate.informative) == (
        Outcome.HOLE,
        None,
        False,
    )
    assert world.engine.snapshot().skipped == 1
    assert (learned(world.engine) == before).all()


def test_a_trial_in_a_still_scene_is_counted_and_not_learned_from(sim_model):
    world = World(Engine(sim_model, tick_s=TICK_S), robot_speed_m_s=0, people=0)
    before = learned(world.engine)
    assert world.trial(2.0).outcome == Outcome.UNINFORMATIVE
    assert world.engine.snapshot().skipped == 1
    assert (learned(world.engine) == before).all()


def test_a_trial_far_past_the_longest_interval_is_not_learned_from_however_it_felt(sim_model):
    world = World(Engine(sim_model, tick_s=TICK_S), speed=0.25)
    output = world.trial(12.0)
    assert output.estimate.seconds < 5
    assert (output.outcome, output.estimate.informative) == (Outcome.UNINFORMATIVE, False)


def test_a_numbered_tone_recovers_from_a_lost_one(world):
    world.run(0.3)
    world.engine.push_tone(2)
    world.run(0.5)
    world.engine.push_tone(1)
    world.run(0.5)
    world.engine.push_tone(1)
    assert world.run(1.0)[0].outcome == Outcome.INTERRUPTED
    world.engine.push_tone(2)
    world.run(2 * TICK_S)
    assert world.engine.snapshot().interval_s == pytest.approx(1.0)


def test_intervals_overlap_and_one_can_follow_another_at_once(world):
    engine = world.engine
    world.run(1.0)
    engine.start_interval(0)
    engine.start_interval(1)
    world.run(1.0)
    engine.read_interval(1)
    engine.start_interval(1)
    first = world.run(2.0)[-1].intervals
    engine.read_interval(0)
    engine.read_interval(1)
    engine.read_interval(2)
    second = world.run(2 * TICK_S)[-1].intervals
    assert first[0] is None
    assert not second[2].informative
    assert first[1].seconds < second[1].seconds < second[0].seconds


def test_a_new_model_keeps_what_the_agent_knows(world, sim_model):
    world.trial(1.0)
    world.engine.push_reward(1.0)
    world.run(0.1)
    before = learned(world.engine)
    world.engine.push_tone()
    world.run(0.5)
    world.engine.set_model(sim_model)
    world.run(0.5)
    world.engine.push_tone()
    assert world.run(2 * TICK_S)[-1].outcome == Outcome.HOLE
    assert (learned(world.engine) == before).all()
    assert world.trial(1.0).action is not None


@pytest.mark.parametrize("delay_s", [0.02, 0.2, 0.5, 0.9])
@pytest.mark.parametrize("numbered", [False, True])
def test_late_rewards_teach_the_period(delay_s, numbered):
    known_s = 0.0 if numbered or delay_s < 0.25 else 0.9 * delay_s
    engine = Engine(tick_s=TICK_S, learners=["period"], reward_delay_s=known_s)
    due, collected, acts = {}, set(), []
    for step in range(1, 15_000):
        if step in due:
            engine.push_reward(1.0, answers=due[step])
        if (output := engine.step()).act_now:
            acts.append(step)
            if step % 200 < 25 and step > 25 and step // 200 not in collected:
                collected.add(step // 200)
                due[step + round(delay_s / TICK_S)] = output.act_number if numbered else None
    assert collected >= set(range(25, 75))
    assert (
        sum(step > 10_000 for step in acts) <= (3 + delay_s / 0.25) * 25
    )  # It acts until it hears.
    assert np.diff(acts).min() * TICK_S >= engine.settings.min_gap_s


def test_silence_after_an_act_is_a_miss_so_a_new_period_is_found():
    engine, paid = Engine(tick_s=TICK_S, learners=["period"]), 0
    for step in range(1, 20_000):
        period = 200 if step < 5000 else 310
        if engine.step().act_now and step % period < 25 and step - paid > 25:
            engine.push_reward(1.0)
            paid = step
    assert engine.period_learner.period == pytest.approx(310, rel=0.02)


@pytest.mark.parametrize("learner", ["period", "automaton"])
def test_both_built_in_tasks_run_at_once(sim_model, learner):
    tasks = {
        "discrimination": rtclock.DiscriminationTask(probe_probability=0.2),
        "fixed_interval": rtclock.FixedIntervalTask(),
    }
    world = World(Engine(sim_model, tick_s=TICK_S, learners=["agent", learner], **tasks))
    outcomes = [each.outcome for each in world.run(120)]
    now = world.engine.snapshot()
    assert now.episodes == outcomes.count(Outcome.LEARNED) > 25
    assert outcomes.count(Outcome.PROBE) > 2
    assert now.offered in (39, 40)
    assert now.rewarded_acts > (35 if learner == "period" else 0)


def test_an_overrun_advances_time_and_holds_outputs_safe_for_a_while():
    engine = Engine(fixed_interval=rtclock.FixedIntervalTask())
    assert engine.step(elapsed=100).faults == ()
    assert engine.step(elapsed=10**9 - 100).faults == (Fault.MISSED_DEADLINES,)
    assert engine.period_learner.now == 10**9
    assert engine.snapshot().acts <= 2
    assert [engine.step() for _ in range(2100)][-1].faults == ()


def test_a_frozen_engine_answers_without_learning(sim_model):
    world = World(Engine(sim_model, tick_s=TICK_S, frozen=True))
    before = learned(world.engine)
    assert world.trial(1.0).action is not None
    world.engine.push_reward(1.0)
    world.run(0.1)
    assert (learned(world.engine) == before).all()


def test_a_trained_agent_is_taken_over():
    agent = rtclock.TimingAgent(seed=3)
    agent.start()
    agent.end(1.0)
    assert (learned(Engine(agent=agent)) == agent.weights).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda engine: engine.push_scan(np.ones(10)), "10 beams"),
        (lambda engine: engine.push_scan(np.ones((2, 360))), "shape"),
        (lambda engine: engine.push_scan("near"), "row of ranges"),
        (lambda engine: engine.push_reward(float("nan")), "finite"),
        (lambda engine: engine.push_tone(3), "at most 2"),
        (lambda engine: engine.start_interval(4), "no interval 4"),
        (lambda engine: engine.step(0), "elapsed"),
        (lambda engine: engine.step(1.5), "whole number"),
        (lambda engine: engine.set_model("model.npz"), "load_model"),
        (lambda engine: Engine(tick=0.1), "no setting 'tick'"),
        (lambda engine: Engine(tick_s=0), "tick_s"),
        (lambda engine: Engine(learners=["period", "automaton"]), "choose one"),
        (lambda engine: Engine(agent={"colour": 1}), "colour"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(sim_model, call, cause):
    engine, twin = Engine(sim_model), Engine(sim_model)
    with pytest.raises(InputError, match=cause):
        call(engine)
    assert engine.step() == twin.step()
    assert (engine.block.bytes == twin.block.bytes).all()


def test_a_cue_agent_that_runs_out_of_room_says_so():
    agent = {"situations": 1, "cues": 8}
    engine = Engine(tick_s=0.05, learners=["cue"], cue_agent=agent)
    engine.cue_agent.block["parts"][:, :2] = 1, 240  # Full, of windows that never fall due.
    engine.cue_agent.block["hits"], engine.cue_agent.block["rows"] = 99, 7

    def play():
        for on in ([True] * 5 + [False] * 5) * 50:
            engine.push_cue(0, on)
            if engine.step().cue_action:
                engine.push_reward(1.0)

    with pytest.warns(RuntimeWarning, match="want of room") as said:
        play()
    assert len(said) == 1
    assert engine.snapshot().cue_overflows > 0


def test_an_answer_from_before_a_loop_is_not_punished_by_it(world):
    before = learned(world.engine)
    assert world.trial(1.0).action is not None
    simulation = rtclock.Simulation(world.robot, engine=world.engine)
    simulation.run(3)
    assert simulation.snapshot().episodes == 0
    world.engine.agent.abort()
    assert (learned(world.engine) == before).all()
