"""Tasks for cue agents, written out as tables so that compiled code can play them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.models.agents.cue_kernel import cue_end, cue_start, cue_step
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import kernel

Floats, Integers = NDArray[np.float64], NDArray[np.int64]
Rng = np.random.Generator
TRIALS, LAST = 1000, 200


class Task(NamedTuple):
    shown: Integers  # (trials, steps): the cues, as bit masks
    pays: Floats  # (trials, steps, actions - 1)
    ends: NDArray[np.bool_]  # (trials, steps, actions - 1): whether that act ends the trial
    best: float  # The mean reward of the best possible policy.

    @property
    def sizes(self) -> tuple[int, int]:
        return max(int(self.shown.max()).bit_length(), 1), self.pays.shape[2] + 1


def during(steps: int, first: Any, last: Any) -> NDArray[np.bool_]:
    """(trials, steps), from `first` to just before `last`, which may differ from trial to trial."""
    now = np.zeros((TRIALS, 1)) + np.arange(steps)
    return (now >= np.reshape(first, (-1, 1))) & (now < np.reshape(last, (-1, 1)))


def _task(cues: list[Any], pays: list[Any], best: float = 1.0, miss: float = 0.0) -> Task:
    paid = np.stack(pays, axis=2)
    shown = sum(on.astype(np.int64) << cue for cue, on in enumerate(cues))
    return Task(np.asarray(shown), np.where(paid, 1.0, miss), np.ones(paid.shape, bool), best)


def wait(rng: Rng, steps: int = 75, lead: int = 0, within: float = 0.1) -> Task:
    """A cue comes on for 12 steps, up to `lead` steps into the trial. Act `steps` after that."""
    on, length = rng.integers(0, lead + 1, TRIALS), 2 * steps + lead
    pays = during(length, on + steps * (1 - within), on + steps * (1 + within))
    return _task([during(length, on, on + 12)], [pays])


def scale(rng: Rng) -> Task:
    """The manual's task: act twice as long after a light as it was on for."""
    shown = rng.integers(10, 30, TRIALS)
    return _task([during(150, 0, shown)], [during(150, 2.7 * shown, 3.3 * shown)])


def reproduce(rng: Rng) -> Task:
    """Two flashes of one step; act as long after the second as that came after the first."""
    first, gap = rng.integers(1, 9, TRIALS), rng.integers(12, 30, TRIALS)
    flashes = [during(100, each, each + 1) for each in (first, first + gap)]
    return _task(flashes, [during(100, first + 1.85 * gap, first + 2.15 * gap)])


def compare(rng: Rng) -> Task:
    """When a third cue comes, say which of two lasted longer."""
    first, gap, second = rng.integers(4, 12, (3, TRIALS))
    end = first + gap + second
    asked = during(45, end + 3, end + 7)
    cues = [during(45, 0, first), during(45, first + gap, end), asked]
    return _task(cues, [asked & (first > second)[:, None], asked & (first <= second)[:, None]])


def told(rng: Rng) -> Task:
    """One of two cues says how long to wait after a third."""
    which, go = rng.integers(0, 2, TRIALS), rng.integers(10, 35, TRIALS)
    cues = [during(90, 2, 8 * (which == each)) for each in (0, 1)] + [during(90, go, go + 2)]
    due = 12 + 14 * which
    return _task(cues, [during(90, go + 0.85 * due, go + 1.15 * due)])


def switch(rng: Rng, short: int = 30, long: int = 90, within: float = 0.15) -> Task:
    """One lever pays early, or else another late. Acts cost 0.02, and only a reward ends it."""
    early, length = rng.random((TRIALS, 1)) < 0.5, long * 4 // 3
    first, second = (during(length, t * (1 - within), t * (1 + within)) for t in (short, long))
    task = _task([during(length, 0, length)], [first & early, second & ~early])
    return task._replace(pays=task.pays - 0.02, ends=task.pays > 0, best=0.97)


def two_times(rng: Rng) -> Task:
    """The reward comes at 125 steps in three trials of four, and else at 50."""
    due = np.where(rng.random(TRIALS) < 0.75, 125, 50)
    return _task(
        [during(200, 0, 12)], [during(200, 0.9 * due, 1.1 * due)], np.mean(due[-LAST:] == 125)
    )


def flickering(task: Task, rng: Rng, flips: float, trials: int = TRIALS) -> Task:
    """With one more cue, which flips at random so many times in each of the first `trials`."""
    flipped = rng.random(task.shown.shape) < flips / task.shown.shape[1]
    flipped[trials:] = False
    return task._replace(shown=task.shown | flipped.cumsum(axis=1) % 2 << task.sizes[0])


def misread(task: Task, rng: Rng, share: float, trials: int = TRIALS) -> Task:
    """Each cue is wrong on this share of the steps of the first `trials`."""
    wrong = sum((rng.random(task.shown.shape) < share) << cue for cue in range(task.sizes[0]))
    return task._replace(shown=task.shown ^ wrong * (np.arange(TRIALS) < trials)[:, None])


def outlying(task: Task, reward: float, trial: int = 300) -> Task:
    task.pays[trial] = reward
    return task


TASKS: dict[str, Callable[[Rng], Task]] = {
    "A fixed wait": wait,
    "...beside a cue that flips once a trial": lambda r: flickering(wait(r), r, 1),
    "...5 times": lambda r: flickering(wait(r), r, 5),
    "...15 times": lambda r: flickering(wait(r), r, 15),
    "...misread on 1% of steps": lambda r: misread(wait(r), r, 0.01),
    "...on 5%": lambda r: misread(wait(r), r, 0.05),
    "...on 5%, and coming at a random time": lambda r: misread(wait(r, lead=60), r, 0.05),
    "The example above": scale,
    "...after a reward of 20": lambda r: outlying(scale(r), 20),
    "...after one of -100": lambda r: outlying(scale(r), -100),
    "...after ten flickering trials": lambda r: misread(scale(r), r, 0.3, trials=10),
    "...misread on 5% of steps": lambda r: misread(scale(r), r, 0.05),
    "The switch task": switch,
    "The better of two times": two_times,
    **{
        f"{name}, beside 5 flips": partial(lambda make, r: flickering(make(r), r, 5), make)
        for name, make in (("Reproduce", reproduce), ("Compare", compare), ("A cued wait", told))
    },
}


@kernel
def _play(block: Bytes, shown: Integers, pays: Floats, ends: Any, earned: Floats) -> None:
    for trial in range(earned.size):
        action, steps = cue_start(block, shown[trial, 0]), shown.shape[1]
        for step in range(steps):
            reward = pays[trial, step, action - 1] if action else 0.0
            earned[trial] += reward
            if step + 1 == steps or (action and ends[trial, step, action - 1]):
                cue_end(block, reward)
                break
            action = cue_step(block, reward, shown[trial, step + 1], 1.0)


def play(
    agent: Any, task: Task, trials: int = TRIALS, cripple: Callable[[Any], None] | None = None
) -> Floats:
    """What a CueAgent earns in each trial, as a share of the best possible mean."""
    earned, stride = np.zeros(trials), 1 if cripple else trials
    for first in range(0, trials, stride):
        some = slice(first, first + stride)
        _play(agent.block.bytes, task.shown[some], task.pays[some], task.ends[some], earned[some])
        if cripple:
            cripple(agent.block)
    return earned / task.best
