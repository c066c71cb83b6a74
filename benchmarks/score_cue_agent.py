"""`python -m benchmarks.score_cue_agent [FIRST_SEED]`: CueAgent beside its rivals and its parts.

Prints the tables in docs/cue-agent.md, and fails if a target is missed. NeuroGym pins an old NumPy
and needs PyTorch, which these tasks do not use, so install it apart and put `peers` on PYTHONPATH:

    pip install --target peers --no-deps neurogym==2.3.1 'gymnasium==0.29.*' farama-notifications \\
      cloudpickle loguru tqdm tomlkit natsort
    pip install --target peers pydantic-settings
"""

import sys
from collections import defaultdict
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.cue_tasks import LAST, TASKS, TRIALS, Task, play
from rtclock import CueAgent, Microstimuli, TDLearner
from rtclock.models.agents import window_kernel as wk

GYM_TASKS = ("IntervalDiscrimination", "ReadySetGo", "MotorTiming", "OneTwoThreeGo")
# The chance in each step that an added cue flips; the SD of the clock's rate; and the target.
CONDITIONS = ((0.0, 0.0, 0.97), (0.15, 0.0, 0.85), (0.0, 0.1, 0.0))
SEEDS, GYM_SEEDS, RIVAL_SEEDS, TARGET = 20, 5, 2, 0.9
FIRST_SEED = 1000  # The agent's constants were chosen on seeds under 200.


class TabularQ:
    """Q-learning on the trial's cues so far, and how many steps each lasted."""

    RATE, EXPLORATION, FIRST_VALUE = 0.1, 0.02, 0.1

    def __init__(self, cues: int, actions: int, seed: int) -> None:
        self.values: dict[Any, list[float]] = defaultdict(lambda: [self.FIRST_VALUE] * actions)
        self.rng = np.random.default_rng(seed)

    def start(self, observation: NDArray[Any]) -> int:
        self.cues, self.age = (observation > 0.5).tobytes(), 0.0
        self.past = 0
        return self._choose(self.values[0, self.cues, 0])

    def step(self, reward: float, observation: NDArray[Any], elapsed: float = 1.0) -> int:
        cues = (observation > 0.5).tobytes()
        if cues != self.cues:
            self.past = hash((self.past, self.cues, round(self.age)))
        self.cues, self.age = cues, self.age + elapsed if cues == self.cues else 0.0
        row = self.values[self.past, cues, round(self.age)]
        self.end(reward + max(row))
        return self._choose(row)

    def end(self, reward: float) -> None:
        self.row[self.action] += self.RATE * (reward - self.row[self.action])

    def _choose(self, row: list[float]) -> int:
        explores = self.rng.random() < self.EXPLORATION
        self.row = row
        self.action = int(self.rng.integers(len(row))) if explores else row.index(max(row))
        return self.action


class MicrostimulusQ:
    """Q(lambda) on microstimuli of the trial's start, and of each cue's onset and offset."""

    def __init__(self, cues: int, actions: int, seed: int) -> None:
        self.stimuli = Microstimuli(1 + 2 * cues, 20, 0.05, unit_norm=True)
        rule: Any = {
            "learning_rate": 0.1,
            "discount": 1.0,
            "trace_decay": 0.9,
            "exploration": 0.001,
        }
        self.td = TDLearner(self.stimuli.size, actions, normalised=True, seed=seed, **rule)
        self.td.weights = 0.2  # Hope, so that it tries every time.
        self.end = self.td.end

    def start(self, observation: NDArray[Any]) -> int:
        self.stimuli.reset()
        self.cues = [0] * observation.size
        return self.td.start(self._features(observation, [0]))

    def step(self, reward: float, observation: NDArray[Any]) -> int:
        return self.td.step(reward, self._features(observation, []))

    def _features(self, observation: NDArray[Any], onsets: list[int]) -> Any:
        was, self.cues = self.cues, observation.tolist()
        changes = [1 + 2 * cue + on for cue, on in enumerate(self.cues) if on != was[cue]]
        return self.stimuli.step(onsets + changes)


def play_rival(kind: Any, task: Task, seed: int) -> float:
    agent, earned, steps = kind(*task.sizes, seed), np.zeros(TRIALS), task.shown.shape[1]
    for trial, shown in enumerate(task.shown[..., None] >> np.arange(task.sizes[0]) & 1):
        action = agent.start(shown[0])
        for step in range(steps):
            reward = float(task.pays[trial, step, action - 1]) if action else 0.0
            earned[trial] += reward
            if step + 1 == steps or (action and task.ends[trial, step, action - 1]):
                agent.end(reward)
                break
            action = agent.step(reward, shown[step + 1])
    return float(earned[-LAST:].mean() / task.best)


def play_bandit(task: Task) -> float:
    """One act in a trial, at every third step from its start, by upper confidence bounds."""
    pays = task.pays[:, ::3].reshape(TRIALS, -1)
    totals, counts, earned = np.zeros(pays.shape[1]), np.full(pays.shape[1], 1e-9), []
    for row in pays:
        arm = np.argmax(totals / counts + 0.5 / np.sqrt(counts))
        totals[arm], counts[arm] = totals[arm] + row[arm], counts[arm] + 1
        earned.append(row[arm])
    return float(np.mean(earned[-LAST:]) / task.best)


def _no_review(block: Any) -> None:
    block["changes_left"] = 0


def _no_steady_readings(block: Any) -> None:
    block["tried"][1:].reshape(-1, wk.PER_CUE, wk.TRIES)[:, wk.PER_READING :] = wk.NEVER


def _no_values(block: Any) -> None:
    block["values"][..., 0], block["visits"] = 0, 50
    block["values"][:, wk.PASSES, 1] = block["good"]


def score_tasks(first: int) -> bool:
    print("| Task | Early | Late, worst | Q | Bandit | TD | -review | -steady | -values |")
    met, few = True, range(RIVAL_SEEDS)
    for name, make in TASKS.items():
        tasks = [make(np.random.default_rng(first + seed)) for seed in range(SEEDS)]
        ours = np.array([play(CueAgent(*t.sizes, first + s), t) for s, t in enumerate(tasks)])
        others = [
            [play_rival(TabularQ, tasks[s], s) for s in few],
            list(map(play_bandit, tasks[:5])),
        ]
        others += [[play_rival(MicrostimulusQ, tasks[0], first)]]
        others += [
            [play(CueAgent(*t.sizes, first), t, cripple=cripple)[-LAST:].mean() for t in tasks[:5]]
            for cripple in (_no_review, _no_steady_readings, _no_values)
        ]
        final, cells = ours[:, -LAST:].mean(axis=1), " | ".join(f"{np.mean(o):.2f}" for o in others)
        print(
            f"| {name} | {ours[:, 100:200].mean():.2f} | {final.mean():.2f}, {final.min():.2f} |",
            f"{cells} |",
            flush=True,
        )
        met &= final.mean() >= TARGET
    return met


def _environment(task: str, seed: int) -> Any:
    monitor: Any = ModuleType("neurogym.wrappers.monitor")  # The real one imports PyTorch.
    monitor.Monitor = None
    sys.modules.setdefault(monitor.__name__, monitor)
    import neurogym  # type: ignore[import-not-found]

    environment = neurogym.make(f"{task}-v0").unwrapped
    environment.seed(seed)
    return environment


def play_gym(kind: Any, task: str, seed: int, flip: float = 0.0, noise: float = 0.0) -> float:
    """The share of the last trials that were correct. The clock's rate is drawn at each change."""
    environment, rng = _environment(task, seed), np.random.default_rng(seed)
    observation, _ = environment.reset()
    agent, right, extra = kind(observation.size + 1, int(environment.action_space.n), seed), [], 0
    for _ in range(TRIALS):
        action, cues = agent.start(np.append(observation, extra)), None
        while True:
            if observation.tobytes() != cues:
                cues, rate = observation.tobytes(), max(rng.normal(1, noise), 0.0)
            observation, reward, _, _, info = environment.step(action)
            if info["new_trial"]:
                break
            extra ^= rng.random() < flip
            action = agent.step(float(reward), np.append(observation, extra), rate)
        agent.end(reward)
        right.append(info["performance"])
    return float(np.mean(right[-LAST:]))


def score_gym(first: int) -> bool:
    print(
        "| Task | As it is | Beside a flickering cue | With a noisy clock | Q | Q, with flicker |"
    )
    met = True
    for task in GYM_TASKS:
        cells = []
        for flip, noise, target in CONDITIONS:
            ours = [play_gym(CueAgent, task, first + s, flip, noise) for s in range(GYM_SEEDS)]
            cells.append(f"{np.mean(ours):.1%}, {min(ours):.1%}")
            met &= bool(np.mean(ours) >= target)
        for flip, _, _ in CONDITIONS[:2]:
            theirs = [play_gym(TabularQ, task, first + s, flip) for s in range(RIVAL_SEEDS)]
            cells.append(f"{np.mean(theirs):.0%}")
        print(f"| {task} | {' | '.join(cells)} |", flush=True)
    return met


def main() -> None:
    first = int(sys.argv[1]) if sys.argv[1:] else FIRST_SEED
    met = score_tasks(first)
    if find_spec("neurogym") is None:
        sys.exit("NeuroGym is not installed: the head of this file gives the command.")
    sys.exit(not (score_gym(first) and met))


if __name__ == "__main__":
    main()
