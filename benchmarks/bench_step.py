"""`Engine.step()` from Python beside the same tick in vectorised NumPy.

Both run the OU likelihood (the paper's estimator), the agent and a 900-unit automaton at 1 kHz, on
the same scans, tones and rewards. Pushing those is part of the time.
"""

from collections.abc import Container
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import rtclock
from benchmarks.harness import Result, interleave
from rtclock.reference import interval_timer
from rtclock.reference.microstimuli import microstimuli
from rtclock.reference.td import INTERVAL, LONG, SHORT, START, TONE, WAIT, Agent, QLearning

SCANS, STEPS_PER_SCAN, STEPS_PER_DECISION, CRITERION = 600, 100, 375, 3000
INTERVAL_SCANS, PAUSE_SCANS, BOUNDARY_S = (8, 23, 11, 30, 15, 19), 5, 1.7


class Out(NamedTuple):
    action: int | None
    act_now: bool
    estimate: Any = None
    act_number: int = 1


class NumpyEngine:
    def __init__(self, twin: rtclock.Engine, forced_acts: Container[int] | None = None) -> None:
        self.model, settings = twin.model, twin.agent.settings
        shape = [settings[name] for name in ("microstimuli", "width", "decay")]
        rule = ("learning_rate", "first_rate", "discount", "trace_decay", "patience", "normalised")
        self.random, self.forced_acts = np.random.default_rng(0), forced_acts
        learner = QLearning(
            twin.agent.weights, self.random.random, **{n: settings[n] for n in rule}
        )
        self.agent = Agent(
            learner, lambda ages: microstimuli(ages, *shape, unit_norm=True, ramps=True, bias=0.6)
        )
        self.room = twin.timers.timer.block["kept_m"].shape[0] - 1
        self.periods, self.weights = twin.automaton.periods, twin.automaton.weights
        self.due, self.min_gap = self.periods.copy(), twin.automaton.settings["min_gap"]
        self.now = self.first_tone = 0
        self.last_act, self.tone, self.scan, self.seconds = -self.min_gap, False, None, None
        self.scans: list[Any] = []
        self.quiet = Out(None, False)

    def push_scan(self, scan: Any) -> None:
        self.scan = scan
        if self.first_tone:
            self.scans.append(scan)

    def push_tone(self) -> None:
        self.tone = True

    def push_reward(self, value: float, answers: int | None = None) -> None:
        if answers is None:
            self.agent.learner.end(value)
        elif (receives := self.active if value else ~self.active).any():
            given = 0.1 * self.weights * ~receives
            self.weights += receives * (given.sum() / receives.sum()) - given

    def step(self) -> Out:
        self.now += 1
        action = self._step_trial() if self.tone or self.first_tone or self.seconds else None
        (active,) = (self.due == self.now).nonzero()
        self.due[active] += self.periods[active]
        acts = self.random.random() < self.weights[active].sum()
        if self.forced_acts is not None:
            acts = self.now in self.forced_acts
        if acts := acts and self.now - self.last_act >= self.min_gap:
            self.last_act, self.active = self.now, self.due - self.periods == self.now
        return Out(action, acts) if acts or action else self.quiet

    def _step_trial(self) -> int | None:
        if self.seconds:
            steps, self.seconds = self.seconds * 1000 / STEPS_PER_DECISION, None
            return self.agent.step(0.0, TONE, steps, allowed=(SHORT, LONG))
        if self.tone and self.first_tone:
            self.seconds, self.first_tone = self._estimate(), 0
        elif self.tone:
            self.first_tone, self.scans = self.now, [self.scan]
            self.agent.start((START,))
            self.agent.step(0.0, TONE, allowed=(WAIT,))
        elif (self.now - self.first_tone) % STEPS_PER_DECISION == 0:
            self.agent.step(0.0, INTERVAL, allowed=(WAIT,))
        self.tone = False
        return None

    def _estimate(self) -> float:
        model = self.model
        numbers = interval_timer.sample_numbers(len(self.scans), model.samples, self.room)
        ranges_m = np.array([self.scans[number] for number in numbers])[:, model.beams]
        y = interval_timer.paper_channels(ranges_m, model.ou_means, model.ou_scales)
        inverses, log_determinants = _factors(model, len(y))
        cost = inverses @ (y @ y.T).ravel() + y.shape[1] * log_determinants
        return float(model.taus_s[(cost - 2 * np.log(model.prior + 1e-300)).argmin()])


@cache
def _factors(model: rtclock.TimeModel, samples: int) -> tuple[np.ndarray, np.ndarray]:
    lags = np.abs(np.subtract.outer(*2 * [np.linspace(0, 1, samples)]))
    covariances = np.exp(-model.decay_per_s * np.multiply.outer(model.taus_s, lags))
    covariances += model.noise**2 * np.eye(samples)
    return np.linalg.inv(covariances).reshape(-1, samples**2), np.linalg.slogdet(covariances)[1]


def play(engine: Any, scans: np.ndarray) -> tuple[list[int], set[int]]:
    """The answers, and the steps at which it acted."""
    answers: list[int] = []
    acts, next_tone, tones, step = set(), PAUSE_SCANS, 0, engine.step
    for index, scan in enumerate(scans):
        engine.push_scan(scan)
        if index == next_tone:
            engine.push_tone()
            interval = INTERVAL_SCANS[tones // 2 % len(INTERVAL_SCANS)]
            next_tone, tones = index + (PAUSE_SCANS if tones % 2 else interval), tones + 1
        for now in range(index * STEPS_PER_SCAN + 1, (index + 1) * STEPS_PER_SCAN + 1):
            out = step()
            if out.act_now:
                acts.add(now)
                engine.push_reward(float(now % CRITERION == 0), answers=out.act_number)
            if out.action:
                answers.append(out.action)
                engine.push_reward(float((out.action == LONG) == (interval / 10 > BOUNDARY_S)))
    return answers, acts


def run() -> list[Result]:
    robot = rtclock.SimulatedRobot()
    model = rtclock.calibrate(robot.record(90), method="paper")
    scans = robot.record(SCANS / robot.scan_hz).ranges_m
    build = partial(rtclock.Engine, model, learners=["agent", "automaton"], intervals=0)

    answers, acts = play(ours := build(), scans)
    theirs = NumpyEngine(build(), acts)
    assert play(theirs, scans) == (answers, acts)
    np.testing.assert_allclose(ours.automaton.weights, theirs.weights, rtol=1e-6)
    np.testing.assert_allclose(ours.agent.weights, theirs.agent.learner.weights, atol=1e-9)

    rounds = 9
    engines = [build() for _ in range(rounds + 1)]
    peers = [NumpyEngine(each) for each in engines]
    jobs = {"ours": lambda: play(engines.pop(), scans), "numpy": lambda: play(peers.pop(), scans)}
    ours_ns, numpy_ns = (
        1e9 / SCANS / STEPS_PER_SCAN * s for s in interleave(jobs, rounds).values()
    )
    work = "Whole `step()` from Python"
    return [Result(work, "vectorised NumPy", list(ours_ns), list(numpy_ns), "ns", 10, 30)]
