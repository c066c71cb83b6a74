"""Tarlton's fixed-interval grid, with PeriodLearner and a tick counter beside the SBF automaton."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from rtclock.errors import InputError, check_number
from rtclock.experiments.claims import Claim, either, gap, listed
from rtclock.experiments.experiment import (
    BaseSettings,
    Figure,
    Findings,
    Positive,
    Positives,
    Seeds,
    Share,
    spread,
)
from rtclock.experiments.fixed_interval_targets import Run, TickCounter, check_targets, play
from rtclock.models.period_learner.learner import PeriodLearner
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.models.sbf_automaton import Rule, SbfAutomaton, draw_periods
from rtclock.primitives.block import Block
from rtclock.scans import Floats
from rtclock.trial_table import FIXED_INTERVAL_COLUMNS, Table, stack, table, trial_table, where

_PAPER = "Tarlton et al. 2024, uniform rule"
_RULES: tuple[Rule, ...] = ("uniform", "proportional")
_OURS, _COUNTER = "PeriodLearner", "tick counter"
_TARGET_RUNS_PER_SEED = 3
_FEW_UNITS = 5
_HISTORY_POINTS, _NAMED_UNITS, _DRAWN_UNITS = 500, 5, 100
_COLOURS = {"uniform": "C0", "proportional": "C1", _OURS: "C2", _COUNTER: "0.3"}
_MAX_STEPS, _MAX_TRIALS = 1e11, 2e7  # in all: some minutes, and a few GB
_Units = Annotated[int, Meta(ge=2, le=15_000)]


class Settings(BaseSettings, frozen=True):
    seeds: Seeds = 20
    task: FixedIntervalTask = FixedIntervalTask(period_s=1.0, hold_s=0.0)
    step_s: Positive = 0.001
    period_multiples: Positives = (1.0, 6.0, 10.0)  # of task.period_s: the criteria
    oscillators: Annotated[tuple[_Units, ...], Meta(min_length=1)] = (100, 600, 900)
    intervals: Annotated[int, Meta(ge=2)] = 500
    reward_rate: Share = 0.1
    punishment_rate: Share = 0.1
    other_punishment_rate: Share = 0.01  # The paper gives no rate, so its claims are tried at two.
    targets: bool = True  # Also score PeriodLearner under jitter, omissions and changes.

    def __post_init__(self) -> None:
        check_number("The criterion in steps", self.criteria[0], 2)
        trials = self.seeds * self.intervals * (2 * len(self.oscillators) + 2)
        if trials * sum(self.criteria) > _MAX_STEPS or trials * len(self.criteria) > _MAX_TRIALS:
            raise InputError(
                f"That is over {_MAX_STEPS:.0e} steps or {_MAX_TRIALS:.0e} trials: take fewer "
                "seeds or intervals, or a longer step_s."
            )

    @property
    def criteria(self) -> list[int]:
        """In whole steps."""
        return sorted({round(m * self.task.period_s / self.step_s) for m in self.period_multiples})

    def world(self, criterion: int, seed: int) -> Block:
        hold = self.task.hold_steps(self.step_s)
        return replace(self.task, period_s=criterion, hold_s=hold).build(1, seed)

    def automaton(self, rule: Rule, count: int, criterion: int, seed: int) -> SbfAutomaton:
        return SbfAutomaton(
            draw_periods(count, criterion, seed),
            seed,
            rule=rule,
            reward_rate=self.reward_rate,
            punishment_rate=self.punishment_rate,
        )


class _Cell(NamedTuple):
    """One learner on one criterion: its row of the grid, and each seed's run."""

    row: Table
    runs: list[Run]


def _run_cell(settings: Settings, job: tuple[str, int, int]) -> _Cell:
    name, count, criterion = job
    runs, shapes = [], []
    for seed in settings.each_seed:
        learner: SbfAutomaton | PeriodLearner | TickCounter
        if name in _RULES:
            learner = settings.automaton(name, count, criterion, seed)
        else:
            learner = PeriodLearner(2 * settings.criteria[-1]) if name == _OURS else TickCounter()
        runs.append(play(learner, settings.world(criterion, seed), settings.intervals))
        if isinstance(learner, SbfAutomaton):
            periods, weights = learner.periods[1:], learner.weights
            aligned = np.gcd(periods, criterion) / periods
            top_share = np.sort(weights)[-_FEW_UNITS:].sum()
            shapes.append((top_share, aligned @ weights[1:] / aligned.sum() * count))
    top_share, aligned_gain = np.mean(shapes or [(math.nan, math.nan)], axis=0)
    recalls, actions = [run.recall for run in runs], [run.actions for run in runs]
    row = table(
        learner=name,
        oscillators=count or math.nan,
        criterion=criterion,
        recall=np.mean(recalls),
        recall_sd=np.std(recalls),
        actions=np.mean(actions),
        actions_sd=np.std(actions),
        steady_actions=np.mean([run[settings.intervals // 2 :].actions for run in runs]),
        top_share=top_share,  # of the final weight, held by the heaviest few units
        aligned_gain=aligned_gain,  # in the share of a unit's firings that meet a reward, by weight
    )
    return _Cell(row, runs)


def _trials(settings: Settings, cells: list[_Cell]) -> Iterator[Table]:
    for row, runs in cells:
        for seed, run in zip(settings.each_seed, runs, strict=True):
            steps, actions, offered, collected = run.rows.T
            yield trial_table(
                FIXED_INTERVAL_COLUMNS,
                **{name: row[name] for name in ("learner", "oscillators", "criterion")},
                seed=seed,
                offered=offered,
                trial=np.arange(1, settings.intervals + 1),
                time_s=np.cumsum(steps) * settings.step_s,
                actions=actions,
                reward=collected,
            )


def _paper_claims(cells: list[_Cell]) -> list[Claim]:
    """Verdicts are on the uniform rule, which is the paper's."""
    rules = [where(stack(cell.row for cell in cells), learner=rule) for rule in _RULES]

    def by_rule(told: list[str]) -> str:
        return "; ".join(f"{rule} rule: {each}" for rule, each in zip(_RULES, told, strict=True))

    def level(text: str, column: str, style: str, test: np.ufunc, bound: float) -> Claim:
        values = [rows[column] for rows in rules]
        told = [f"{each.min():{style}} to {each.max():{style}}" for each in values]
        return Claim(_PAPER, text, by_rule(told), test(values[0].mean(), bound))

    def by_seed(column: str, over: str, place: float) -> Floats:
        """A seed's part in an SD is its distance from the mean, as in Levene's test."""
        chosen = [runs for row, runs in cells if row["learner"] == _RULES[0] and row[over] == place]
        name = column.removesuffix("_sd")
        values = np.array([[getattr(run, name) for run in runs] for runs in chosen])
        spreads = abs(values - values.mean(axis=1, keepdims=True))
        return (values if name == column else spreads).mean(axis=0)

    def trend(text: str, column: str, style: str, test: np.ufunc, over: str) -> Claim:
        places = np.unique(rules[0][over])
        means = [[rows[column][rows[over] == x].mean() for x in places] for rows in rules]
        told = by_rule([listed(each, style) for each in means])
        varies = len(set(means[0])) > 1  # Not with one place, nor for the SD of one seed.
        first, last = (by_seed(column, over, place) for place in places[[0, -1]])
        change = gap(last - first if test is np.greater else first - last)
        told = f"With {over} {places.astype(int).tolist()}, {told}; the claimed gap is {change}"
        return Claim(_PAPER, text, told, change.above_zero if varies else None)

    less, more = np.less, np.greater
    aligned = "Weight moves to periods that divide multiples of the criterion (1 is no change)"
    return [
        level("The automaton collects few rewards (under half)", "recall", ".1%", less, 0.5),
        trend("More oscillators collect fewer rewards", "recall", ".1%", less, "oscillators"),
        trend("More oscillators take fewer actions", "actions", ".2f", less, "oscillators"),
        trend("The action rate's SD grows with criterion", "actions_sd", ".2f", more, "criterion"),
        level(f"A few ({_FEW_UNITS}) units take most of the weight", "top_share", ".0%", more, 0.5),
        level(aligned, "aligned_gain", ".1f", more, 1),
    ]


def _our_claims(grid: Table, prime: Table) -> list[Claim]:
    def told(name: str) -> str:
        rows = where(grid, learner=name)
        recall, steady, whole = (rows[c].mean() for c in ("recall", "steady_actions", "actions"))
        return f"{name}: {recall:.1%} at {steady:.2f} actions ({whole:.1f} with the search)"

    ours = where(grid, learner=_OURS)
    at_prime = dict(zip(prime["learner"], prime["recall"], strict=True))
    return [
        Claim(
            "rtclock",
            "On the grid PeriodLearner collects 99% at up to 1.2 actions an interval, once settled",
            f"{told(_OURS)}; {told(_COUNTER)}",
            (ours["recall"] >= 0.99).all() and (ours["steady_actions"] <= 1.2).all(),
        ),
        Claim(
            "rtclock",
            f"PeriodLearner collects 99% at the prime criterion {prime['criterion'][0]:,} too",
            "; ".join(f"{name}: {recall:.1%}" for name, recall in at_prime.items()),
            at_prime[_OURS] >= 0.99,
        ),
    ]


def _next_prime(number: int) -> int:
    while any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def _draw_grid(grid: Table, figure: Figure) -> None:
    criteria = np.unique(grid["criterion"])
    figure.set_size_inches(1.5 + 3 * criteria.size, 6)
    panels = figure.subplots(2, criteria.size, sharex=True, sharey="row", squeeze=False)
    for (top, bottom), criterion in zip(panels.T, criteria, strict=True):
        for name, colour in _COLOURS.items():
            rows = where(grid, criterion=criterion, learner=name)
            sizes, recall, sd = rows["oscillators"], 100 * rows["recall"], 100 * rows["recall_sd"]
            if name in _RULES:
                bars = {"color": colour, "marker": "o", "capsize": 3}
                top.errorbar(sizes, recall, sd, label=f"automaton, {name} rule", **bars)
                bottom.errorbar(sizes, rows["actions"], rows["actions_sd"], **bars)
                bottom.set(xticks=sizes, xlabel="Oscillators in the automaton")
            else:
                style = {"color": colour, "linestyle": "-" if name == _OURS else ":"}
                top.axhline(recall[0], label=name, **style)
                bottom.axhline(rows["steady_actions"][0], **style)
        top.set_title(f"Criterion {criterion:,} steps")
    panels[0, 0].set(ylabel="Rewards collected (%)", ylim=(0, 105))
    panels[1, 0].set(ylabel="Actions an interval", ylim=(0, None))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    title = "Mean and SD over runs. The flat lines' actions leave out their first search."
    figure.suptitle(title, size="medium")


def _draw_weights(settings: Settings, figure: Figure) -> None:
    """Plays the first run with the most oscillators and the shortest criterion again."""
    figure.set_size_inches(10, 4.2)
    criterion, stride = settings.criteria[0], math.ceil(settings.intervals / _HISTORY_POINTS)
    intervals = np.arange(0, settings.intervals + 1, stride)
    for axes, rule in zip(figure.subplots(1, len(_RULES)), _RULES, strict=True):
        learner = settings.automaton(rule, max(settings.oscillators), criterion, settings.seed)
        world, history = settings.world(criterion, settings.seed), [learner.weights]
        for _ in intervals[1:]:
            play(learner, world, stride)
            history.append(learner.weights)
        periods, weights = learner.periods, np.array(history)
        once_heavy = np.argsort(-weights.max(axis=0))[:_DRAWN_UNITS]
        axes.plot(intervals, weights[:, once_heavy], color="0.8", linewidth=0.5)
        for unit in np.argsort(-weights[-1])[:_NAMED_UNITS]:
            axes.plot(intervals, weights[:, unit], label=f"period {periods[unit]}")
        title = f"{rule.capitalize()} rule: {periods.size} units, criterion {criterion:,}"
        axes.set(title=title, xlabel="Interval", ylabel="Weight", ylim=(0, 1.3 * weights.max()))
        axes.legend(loc="upper left", ncols=3)


def _draw_targets(scores: Table, figure: Figure) -> None:
    figure.set_size_inches(10, 4.5)
    names = list(dict.fromkeys(scores["condition"].tolist()))
    left, right = figure.subplots(1, 2, sharey=True)
    for shift, learner in ((-0.2, _OURS), (0.2, _COUNTER)):
        runs = [where(scores, condition=name, learner=learner) for name in names]
        places, style = np.arange(len(names)) + shift, {"height": 0.4, "color": _COLOURS[learner]}
        recall = [100 * each["recall"].mean() for each in runs]
        actions = [np.median(each["actions"]) for each in runs]
        left.bar_label(left.barh(places, recall, label=learner, **style), fmt=" %.1f", size="small")
        right.bar_label(right.barh(places, actions, **style), fmt=" %.3g", size="small")
    left.set(yticks=range(len(names)), yticklabels=names, xlabel="Rewards collected (%, mean)")
    left.set(xlim=(0, 112))
    left.invert_yaxis()
    right.set(xscale="log", xlim=(0.3, None), xlabel="Actions an interval (median)")
    figure.legend(loc="outside lower center", ncols=2)
    figure.suptitle(
        "The second half of each run. The plain counter is never told the hold.\n"
        "The gain is in PeriodLearner's rules: a counter that follows them acts identically.",
        size="medium",
    )


def run(settings: Settings) -> Findings:
    sizes, criteria = sorted(set(settings.oscillators)), settings.criteria
    jobs = [*product(_RULES, sizes, criteria), *product((_OURS, _COUNTER), [0], criteria)]
    at_prime = [(name, sizes[-1], _next_prime(criteria[0])) for name in (*_RULES, _OURS)]
    done = spread(partial(_run_cell, settings), jobs + at_prime)
    cells, prime = done[: len(jobs)], stack(cell.row for cell in done[len(jobs) :])
    grid = stack(cell.row for cell in cells)
    other = replace(settings, punishment_rate=settings.other_punishment_rate)
    others = spread(partial(_run_cell, other), product(_RULES, sizes, criteria))
    rates = [f"punishment_rate {each.punishment_rate:g}" for each in (settings, other)]
    pairs = zip(_paper_claims(cells), _paper_claims(others), strict=True)
    claims = [either("punishment_rate", dict(zip(rates, each, strict=True))) for each in pairs]
    claims += _our_claims(grid, prime)
    measures = {
        **{f"{rule}_recall": where(grid, learner=rule)["recall"].mean() for rule in _RULES},
        "period_learner_recall": where(grid, learner=_OURS)["recall"].mean(),
        "period_learner_actions": where(grid, learner=_OURS)["steady_actions"].mean(),
    }
    tables = {"trials": stack(_trials(settings, cells)), "grid": grid}
    figures = {"grid": partial(_draw_grid, grid), "weights": partial(_draw_weights, settings)}
    if settings.targets:
        seeds = range(settings.seed, settings.seed + _TARGET_RUNS_PER_SEED * settings.seeds)
        promises, tables["targets"] = check_targets(seeds)
        claims += promises
        figures["targets"] = partial(_draw_targets, tables["targets"])
    return Findings(claims, measures, tables, figures)
