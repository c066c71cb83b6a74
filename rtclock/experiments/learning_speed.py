"""How fast and how well the agent learns, given durations with a known amount of noise."""

import math
from functools import partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from rtclock.experiments.claims import Claim, listed
from rtclock.experiments.experiment import spread
from rtclock.experiments.training import draw_trials, play
from rtclock.models.agents.discrimination_task import DiscriminationTask
from rtclock.models.agents.timing_agent import AgentSettings
from rtclock.scans import Floats
from rtclock.trial_table import Table, stack, table

NOISE = 0.15  # SD of the perceived duration, as a share of the true one
LENGTHS = (4, 8, 16, 32)  # L: intervals last from 1 to L steps
WINDOW, CRITERION = 50, 0.85
EPISODES, SETTLED_FROM = 600, 200  # before the boundary moves, and again after
MEDIAN_EPISODES, MOST_EPISODES, MOST_GAP = 75, 150, 0.02
_NOISE_STREAM = 1


def episodes_to_criterion(correct: NDArray[np.bool_]) -> float:
    """The episode that ends the first WINDOW with CRITERION correct, or inf if none does."""
    totals = np.concatenate([[0], np.cumsum(correct)])
    reached = np.flatnonzero(totals[WINDOW:] - totals[:-WINDOW] >= CRITERION * WINDOW)
    return float(reached[0] + WINDOW) if reached.size else math.inf


def ideal_accuracy(task: DiscriminationTask) -> float:
    """Of an observer who knows the task and the noise, and answers with the likelier class."""
    intervals_s = np.array(task.intervals_s)
    felt_s, width_s = np.linspace(0, 2 * task.longest_s, 20_000, retstep=True)
    z = (felt_s[:, None] / intervals_s - 1) / NOISE
    density = np.exp(-0.5 * z**2) / (NOISE * intervals_s * math.sqrt(math.tau))
    long = intervals_s > task.boundary_s
    best = np.maximum(density[:, long].sum(axis=1), density[:, ~long].sum(axis=1))
    return float(best.sum() * width_s / intervals_s.size)


def _tasks(length: int) -> tuple[DiscriminationTask, DiscriminationTask]:
    """The paper's task in steps, and the same with its boundary at three quarters."""
    intervals_s = tuple(float(steps) for steps in range(1, length + 1))
    first = DiscriminationTask(intervals_s, boundary_s=length // 2 + 0.5, step_s=1.0)
    return first, replace(first, boundary_s=length * 3 // 4 + 0.5)


def _one_seed(settings: AgentSettings, length: int, seed: int) -> Table:
    agent, (task, moved) = settings.build(seed), _tasks(length)
    trials = draw_trials(task, 2 * EPISODES, seed)
    noise = np.random.default_rng([seed, _NOISE_STREAM]).normal(1, NOISE, 2 * EPISODES)
    trials["perceived_s"] = np.maximum(trials["interval_s"] * noise, 0)
    first, second = (
        play(agent, each, {name: column[half] for name, column in trials.items()}, seed)
        for each, half in ((task, slice(EPISODES)), (moved, slice(EPISODES, None)))
    )
    wrong = first["interval_s"][SETTLED_FROM:][~first["correct"][SETTLED_FROM:]]
    return table(
        length=length,
        seed=seed,
        episodes=episodes_to_criterion(first["correct"]),
        accuracy=first["correct"][SETTLED_FROM:].mean(),
        relearning_episodes=episodes_to_criterion(second["correct"]),
        relearned_accuracy=second["correct"][SETTLED_FROM:].mean(),
        errors=wrong.size,
        middle_half_errors=np.sum(abs(wrong - task.boundary_s) < length / 4),
    )


def measure_learning(settings: AgentSettings, seeds: range) -> Table:
    """A row for each of LENGTHS and each seed."""
    return stack(stack(spread(partial(_one_seed, settings, n), seeds)) for n in LENGTHS)


def learning_claims(runs: Table) -> list[Claim]:
    by_length = {name: column.reshape(len(LENGTHS), -1) for name, column in runs.items()}
    ideal, ideal_moved = np.array([[ideal_accuracy(t) for t in _tasks(n)] for n in LENGTHS]).T
    gaps = ideal - by_length["accuracy"].mean(axis=1)
    gaps_moved = ideal_moved - by_length["relearned_accuracy"].mean(axis=1)
    first, again = by_length["episodes"], by_length["relearning_episodes"]
    central = by_length["middle_half_errors"].sum(axis=1) / by_length["errors"].sum(axis=1)
    lengths = f"for L = {', '.join(map(str, LENGTHS))}"

    def spread_of(episodes: Floats) -> str:
        medians, worst = np.median(episodes, axis=1), episodes.max(axis=1)
        return (
            f"Medians {listed(medians, '.0f')} and worst {listed(worst, '.0f')} episodes "
            f"{lengths}, over {episodes.shape[1]} seeds"
        )

    return [
        Claim(
            "Lourenço et al., figure 6",
            "Errors gather at the boundary, whatever the longest interval",
            f"The middle half of the intervals has {listed(central, '.0%')} of them {lengths}",
            (central > CRITERION).all(),
        ),
        Claim(
            "rtclock",
            f"With {NOISE:.0%} noise, {CRITERION:.0%} of {WINDOW} episodes are correct within a "
            f"median of {MEDIAN_EPISODES} episodes, and {MOST_EPISODES} on every seed",
            spread_of(first),
            (np.median(first, axis=1) <= MEDIAN_EPISODES).all() and first.max() <= MOST_EPISODES,
        ),
        Claim(
            "rtclock",
            f"It settles within {100 * MOST_GAP:g} points of the ideal observer",
            f"{listed(100 * gaps, '.1f')} points below {listed(ideal, '.1%')} {lengths}",
            (gaps <= MOST_GAP).all(),
        ),
        Claim(
            "rtclock",
            f"It relearns when the boundary moves after {EPISODES} episodes",
            f"{spread_of(again)}; then {listed(100 * gaps_moved, '.1f')} points below the ideal",
            np.isfinite(again).all() and (gaps_moved <= MOST_GAP).all(),
        ),
    ]
