"""Perceived against true duration, and the scalar property (Lourenço et al. 2020, figure 3)."""

import math
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from rtclock.errors import InputError
from rtclock.experiments.claims import Claim
from rtclock.experiments.experiment import BaseSettings, Figure, Findings, Positives, spread
from rtclock.experiments.senses import Senses, fitted_model, perceive
from rtclock.trial_table import Table, stack, table, where

SOURCE = "Lourenço et al., figure 3"
MAX_BIAS = 0.05
SCALAR_EXPONENTS = (0.9, 1.1)


class Settings(BaseSettings, frozen=True):
    intervals_s: Positives = (0.375, 0.5625, 0.75, 1.125, 1.5, 2.25, 3.0, 4.5, 6.0)
    trials: Annotated[int, Meta(ge=2)] = 100  # of each interval for each seed, on OU input
    lidar_trials: Annotated[int, Meta(ge=2)] = 25
    ou: Senses = Senses("ou", "paper", channels=30, scan_hz=32.0, samples=9, ou_noise=0.08)
    lidar: Senses = Senses()
    lidar_paper: Senses = Senses(estimator="paper")

    def __post_init__(self) -> None:
        if len(set(self.intervals_s)) < 2:
            raise InputError("intervals_s must hold at least two different intervals.")
        for senses, trials in self.conditions.values():
            senses.check_intervals(self.intervals_s, trials * self.seeds * len(self.intervals_s))

    @property
    def conditions(self) -> dict[str, tuple[Senses, int]]:
        return {
            "ou": (self.ou, self.trials),
            "lidar_paper": (self.lidar_paper, self.lidar_trials),
            "lidar": (self.lidar, self.lidar_trials),
        }


def _trials(settings: Settings, name: str) -> Table:
    senses, repeats = settings.conditions[name]
    model = fitted_model(senses, max(settings.intervals_s), settings.seed)
    periods = np.rint(np.array(settings.intervals_s) * senses.scan_hz)

    def one_seed(seed: int) -> Table:
        intervals_s = np.random.default_rng(seed).permutation(periods.repeat(repeats))
        intervals_s /= senses.scan_hz
        numbers = np.arange(1, intervals_s.size + 1)
        felt = perceive(senses, model, intervals_s, seed)
        return table(condition=name, seed=seed, trial=numbers, interval_s=intervals_s, **felt)

    return stack(spread(one_seed, settings.each_seed))


def _by_interval(name: str, trials: Table) -> Table:
    intervals_s = np.unique(trials["interval_s"])
    groups = [where(trials, interval_s=each)["perceived_s"] for each in intervals_s]
    means_s = np.array([group.mean() for group in groups])
    sds_s = np.array([group.std(ddof=1) for group in groups])
    bias = means_s / intervals_s - 1
    return table(condition=name, interval_s=intervals_s, mean_s=means_s, sd_s=sds_s, bias=bias)


def _exponent(curve: Table) -> float:
    if curve["sd_s"].size < 2 or not (curve["sd_s"] > 0).all():
        return math.nan
    return float(np.polyfit(np.log(curve["interval_s"]), np.log(curve["sd_s"]), 1)[0])


def _claims(label: str, curve: Table) -> list[Claim]:
    worst, exponent = abs(curve["bias"]).argmax(), _exponent(curve)
    shortest_s, longest_s = curve["interval_s"][[0, -1]]
    low, high = SCALAR_EXPONENTS
    return [
        Claim(
            SOURCE,
            f"The mean estimate matches the truth, to {MAX_BIAS:.0%}: {label}",
            f"The worst bias is {curve['bias'][worst]:+.1%}, at {curve['interval_s'][worst]:g} s",
            abs(curve["bias"][worst]) < MAX_BIAS,
        ),
        Claim(
            SOURCE,
            f"The spread grows in proportion, as tau^{low:g} to tau^{high:g}: {label}",
            f"It grows as tau^{exponent:.2f} from {shortest_s:g} to {longest_s:g} s, and is "
            f"{np.mean(curve['sd_s'] / curve['interval_s']):.0%} of the interval on average",
            low <= exponent <= high,
        ),
    ]


def _draw(settings: Settings, curves: dict[str, Table], figure: Figure) -> None:
    figure.set_size_inches(11.5, 7)
    rows = figure.subplots(2, len(curves), sharey="row")
    for (name, curve), means, spreads in zip(curves.items(), *rows, strict=True):
        true_s, mean_s, sd_s = curve["interval_s"], curve["mean_s"], curve["sd_s"]
        means.plot(true_s, true_s, "k:", label="truth")
        means.plot(true_s, mean_s, "o-", label="mean")
        means.fill_between(true_s, mean_s - sd_s, mean_s + sd_s, alpha=0.25, label="± 1 SD")
        means.set(title=settings.conditions[name][0].label, ylabel="Perceived (s)")
        spreads.loglog(true_s, true_s * np.mean(sd_s / true_s), "k:", label="in proportion")
        spreads.loglog(true_s, sd_s, "o", label=rf"measured: $\tau^{{{_exponent(curve):.2f}}}$")
        spreads.set(ylabel="SD of perceived (s)")
        spreads.set_xticks(true_s[::2], [f"{each:g}" for each in true_s[::2]])
        spreads.set_xticks([], minor=True)
        for axes in (means, spreads):
            axes.set(xlabel="True interval (s)")
            axes.legend(loc="upper left")


def run(settings: Settings) -> Findings:
    trials = {name: _trials(settings, name) for name in settings.conditions}
    curves = {name: _by_interval(name, each) for name, each in trials.items()}
    claims, measures = [], {}
    for name, curve in curves.items():
        claims += _claims(settings.conditions[name][0].label, curve)
        measures[f"{name}_worst_bias"] = abs(curve["bias"]).max()
        measures[f"{name}_exponent"] = _exponent(curve)
    tables = {"trials": stack(trials.values()), "intervals": stack(curves.values())}
    return Findings(claims, measures, tables, {"estimates": partial(_draw, settings, curves)})
