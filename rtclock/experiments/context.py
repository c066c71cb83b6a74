"""The same intervals in a slower and a faster world: how perceived time and choices shift.

The model is calibrated, and the agent trained and then frozen, at normal speed.
"""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from rtclock.errors import InputError
from rtclock.experiments.claims import Claim, Verdict, all_hold, gap, listed
from rtclock.experiments.experiment import Count, Figure, Findings, spread
from rtclock.experiments.psychometrics import Curve, choices, draw_curve, fit_curve
from rtclock.experiments.senses import perceive
from rtclock.experiments.training import TrainingSettings, play, train
from rtclock.perception.model import TimeModel
from rtclock.trial_table import Table, stack, table, where

_TEST_SEED = 2**42  # Added to the run's, so that the tests are in a world that training was not.


class Settings(TrainingSettings, frozen=True):
    episodes: int = 200
    speeds: tuple[Annotated[float, Meta(gt=0, le=100)], ...] = (0.5, 1.0, 2.0)
    trials: Count = 15  # of each interval, at each speed, for each seed

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.speeds)) < 2:
            raise InputError("speeds must hold at least two different speeds to compare.")
        tests = self.trials * len(set(self.speeds)) * self.seeds
        self.senses.check_intervals(self.intervals_s, tests * len(self.intervals_s))

    @property
    def intervals_s(self) -> tuple[float, ...]:
        return self.task.intervals_s + self.task.probes_s


def _one_seed(settings: Settings, model: TimeModel, seed: int) -> list[Table]:
    """The test trials at each speed, slowest first."""
    agent = train(settings, model, seed).agent
    agent.frozen = True
    intervals_s = np.repeat(settings.intervals_s, settings.trials)
    trials = table(interval_s=np.random.default_rng(seed).permutation(intervals_s), probe=True)
    tests = []
    for speed in sorted(set(settings.speeds)):
        felt = perceive(settings.senses, model, trials["interval_s"], _TEST_SEED + seed, speed)
        tests.append(table(speed=speed, **play(agent, settings.task, trials | felt, seed)))
    return tests


def _by_speed(tests: Iterable[Table]) -> Table:
    return stack(
        table(
            speed=trials["speed"][0],
            perceived_over_true=np.median(trials["perceived_s"] / trials["interval_s"]),
            share_long=np.mean(trials["action"] == "long"),
        )
        for trials in tests
    )


def _claims(speeds: Table, by_seed: list[Table]) -> list[Claim]:
    def rises(name: str) -> Verdict:
        steps = np.diff([each[name] for each in by_seed]).T
        return all_hold(*(gap(step).above_zero for step in steps))

    at_speeds = f"At speeds {listed(speeds['speed'], 'g')}"
    felt = listed(speeds["perceived_over_true"], ".2f")
    return [
        Claim(
            "Lourenço et al., introduction",
            "An interval feels longer when the world moves faster",
            f"{at_speeds}, it feels {felt} times its true length",
            rises("perceived_over_true"),
        ),
        Claim(
            "rtclock",
            "Choices follow: in a faster world, more intervals are called long",
            f"{at_speeds}, the share of long answers is {listed(speeds['share_long'], '.0%')}",
            rises("share_long"),
        ),
    ]


def _draw(tests: list[Table], curves: list[Curve], figure: Figure) -> None:
    figure.set_size_inches(10.5, 5)
    felt, chosen = figure.subplots(1, 2)
    for trials, curve in zip(tests, curves, strict=True):
        label = f"world at {trials['speed'][0]:g}x speed"
        true_s = np.unique(trials["interval_s"])
        groups = [where(trials, interval_s=each)["perceived_s"] for each in true_s]
        low, median, high = np.array([np.percentile(group, [25, 50, 75]) for group in groups]).T
        felt.plot(true_s, median, "o-", label=label)
        felt.fill_between(true_s, low, high, alpha=0.2)
        draw_curve(chosen, curve, label)
    felt.plot(true_s, true_s, "k:", label="truth")
    felt.set(xlabel="True interval (s)", ylabel="Perceived (s)", title="Median and quartiles")
    chosen.set_title("Choices of an agent trained at normal speed")
    felt.legend()
    chosen.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15))


def run(settings: Settings) -> Findings:
    by_seed = spread(partial(_one_seed, settings, settings.model()), settings.each_seed)
    tests = [stack(at_one_speed) for at_one_speed in zip(*by_seed, strict=True)]
    curves = [fit_curve(choices(trials)) for trials in tests]
    speeds = _by_speed(tests) | table(midpoint_s=[curve.midpoint_s for curve in curves])
    measures = {
        f"{name}_at_{speed:g}x": value
        for name in ("perceived_over_true", "share_long")
        for speed, value in zip(speeds["speed"], speeds[name], strict=True)
    }
    tables = {"trials": stack(tests), "speeds": speeds}
    claims = _claims(speeds, [_by_speed(each) for each in by_seed])
    return Findings(claims, measures, tables, {"shift": partial(_draw, tests, curves)})
