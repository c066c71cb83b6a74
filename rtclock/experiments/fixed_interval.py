"""Tarlton's fixed-interval grid, with PeriodLearner and a tick counter beside the SBF automaton."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.experiments.experiment import (
    BaseSettings,
    Claim,
    Figure,
    Findings,
    either,
    gap,
    spread,
)
from rtclock.experiments.fixed_interval_targets import Run, TickCounter, check_targets, play
from rtclock.models.period_learner.learner import PeriodLearner
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.models.sbf_automaton import Rule, SbfAutomaton, draw_periods
from rtclock.primitives.block import Block
from rtclock.trial_table import FIXED_INTERVAL_COLUMNS, Table, stack, table, trial_table

_COLOURS = {"uniform": "C0", "proportional": "C1", "PeriodLearner": "C2", "tick counter": "0.3"}
_NAMED_UNITS, _DRAWN_UNITS = 5, 100


class WeightHistory(NamedTuple):
    rule: str
    criterion: int
    periods: NDArray[np.int64]
    intervals: NDArray[np.int64]
    weights: NDArray[np.float64]  # a row after each of `intervals`


def draw_grid(grid: Table, figure: Figure) -> None:
    criteria = np.unique(grid["criterion"])
    figure.set_size_inches(1.5 + 3 * criteria.size, 6)
    panels = figure.subplots(2, criteria.size, sharex=True, sharey="row", squeeze=False)
    for (top, bottom), criterion in zip(panels.T, criteria, strict=True):
        for name, colour in _COLOURS.items():
            rows = (grid["criterion"] == criterion) & (grid["learner"] == name)
            sizes = grid["oscillators"][rows]
            if np.isnan(sizes).all():
                style = {"color": colour, "linestyle": "-" if name == "PeriodLearner" else ":"}
                top.axhline(100 * grid["recall"][rows][0], label=name, **style)
                bottom.axhline(grid["steady_actions"][rows][0], **style)
                continue
            bars = {"color": colour, "marker": "o", "capsize": 3}
            recall, sd = (100 * grid[column][rows] for column in ("recall", "recall_sd"))
            top.errorbar(sizes, recall, sd, label=f"automaton, {name} rule", **bars)
            bottom.errorbar(sizes, grid["actions"][rows], grid["actions_sd"][rows], **bars)
            bottom.set(xticks=sizes, xlabel="Oscillators in the automaton")
        top.set_title(f"Criterion {criterion:,} steps")
    panels[0, 0].set(ylabel="Rewards collected (%)", ylim=(0, 105))
    panels[1, 0].set(ylabel="Actions an interval", ylim=(0, None))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(
        "Mean and SD over runs. The flat lines' actions leave out their first search.",
        size="medium",
    )


def draw_weights(histories: list[WeightHistory], figure: Figure) -> None:
    figure.set_size_inches(10, 4.2)
    for axes, history in zip(figure.subplots(1, len(histories)), histories, strict=True):
        rule, criterion, periods, intervals, weights = history
        once_heavy = np.argsort(-weights.max(axis=0))[:_DRAWN_UNITS]
        axes.plot(intervals, weights[:, once_heavy], color="0.8", linewidth=0.5)
        for unit in np.argsort(-weights[-1])[:_NAMED_UNITS]:
            axes.plot(intervals, weights[:, unit], label=f"period {periods[unit]}")
        title = f"{rule.capitalize()} rule: {periods.size} units, criterion {criterion:,}"
        axes.set(title=title, xlabel="Interval", ylabel="Weight", ylim=(0, 1.3 * weights.max()))
        axes.legend(loc="upper left", ncols=3)


def draw_targets(scores: Table, figure: Figure) -> None:
    figure.set_size_inches(10, 4.5)
    names = list(dict.fromkeys(scores["condition"].tolist()))
    left, right = figure.subplots(1, 2, sharey=True)
    for shift, learner in ((-0.2, "PeriodLearner"), (0.2, "tick counter")):
        rows = [(scores["condition"] == name) & (scores["learner"] == learner) for name in names]
        places, style = np.arange(len(names)) + shift, {"height": 0.4, "color": _COLOURS[learner]}
        recall = [100 * scores["recall"][each].mean() for each in rows]
        actions = [np.median(scores["actions"][each]) for each in rows]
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


_PAPER = "Tarlton et al. 2024, uniform rule"
_RULES: tuple[Rule, ...] = ("uniform", "proportional")
_OURS, _COUNTER = "PeriodLearner", "tick counter"
_TARGET_RUNS_PER_SEED = 3
_FEW_UNITS = 5
_HISTORY_POINTS = 500
_MAX_UNITS = 15_000
_MAX_STEPS, _MAX_TRIALS = 1e11, 2e7  # in all: some minutes, and a few GB


class Settings(BaseSettings, frozen=True):
    seeds: int = 20
    task: FixedIntervalTask = FixedIntervalTask(period_s=1.0, hold_s=0.0)
    step_s: float = 0.001
    period_multiples: tuple[float, ...] = (1.0, 6.0, 10.0)  # of task.period_s: the criteria
    oscillators: tuple[int, ...] = (100, 600, 900)
    intervals: int = 500
    reward_rate: float = 0.1
    punishment_rate: float = 0.1
    other_punishment_rate: float = 0.01  # The paper gives no rate, so its claims are tried at two.
    targets: bool = True  # Also score PeriodLearner under jitter, omissions and changes.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("intervals", self.intervals, 2)
        check_number("step_s", self.step_s, 0, above=True)
        check_number("reward_rate", self.reward_rate, 0, 1)
        check_number("punishment_rate", self.punishment_rate, 0, 1)
        check_number("other_punishment_rate", self.other_punishment_rate, 0, 1)
        if not (self.period_multiples and self.oscillators):
            raise InputError("period_multiples and oscillators each need at least one value.")
        for count in self.oscillators:
            check_integer("oscillators", count, 2, _MAX_UNITS)
        for multiple in self.period_multiples:
            check_number("period_multiples", multiple, 0, _MAX_STEPS, above=True)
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
        return msgspec.structs.replace(self.task, period_s=criterion, hold_s=hold).build(1, seed)

    def automaton(self, rule: Rule, count: int, criterion: int, seed: int) -> SbfAutomaton:
        return SbfAutomaton(
            draw_periods(count, criterion, seed),
            seed,
            rule=rule,
            reward_rate=self.reward_rate,
            punishment_rate=self.punishment_rate,
        )


@dataclass(frozen=True)
class _Cell:
    """One learner on one criterion, over all seeds. The shares are the automaton's alone."""

    learner: str
    oscillators: int
    criterion: int
    runs: list[Run]
    top_share: float  # of the final weight, held by the heaviest few units
    aligned_gain: float  # in the share of a unit's firings that meet a reward, by weight

    @property
    def recall(self) -> float:
        return float(np.mean([run.recall for run in self.runs]))

    @property
    def actions(self) -> float:
        return float(np.mean([run.actions for run in self.runs]))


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
    return _Cell(name, count, criterion, runs, top_share, aligned_gain)


def _grid_table(cells: list[_Cell]) -> Table:
    return stack(
        table(
            learner=cell.learner,
            oscillators=cell.oscillators or math.nan,
            criterion=cell.criterion,
            recall=cell.recall,
            recall_sd=np.std([run.recall for run in cell.runs]),
            actions=cell.actions,
            actions_sd=np.std([run.actions for run in cell.runs]),
            steady_actions=np.mean([run[len(run.rows) // 2 :].actions for run in cell.runs]),
            top_share=cell.top_share,
            aligned_gain=cell.aligned_gain,
        )
        for cell in cells
    )


def _trials(settings: Settings, cells: list[_Cell]) -> Table:
    return stack(
        trial_table(
            FIXED_INTERVAL_COLUMNS,
            learner=cell.learner,
            oscillators=cell.oscillators or math.nan,
            criterion=cell.criterion,
            seed=seed,
            offered=run.rows[:, 2],
            trial=np.arange(1, settings.intervals + 1),
            time_s=np.cumsum(run.rows[:, 0]) * settings.step_s,
            actions=run.rows[:, 1],
            reward=run.rows[:, 3],
        )
        for cell in cells
        for seed, run in zip(settings.each_seed, cell.runs, strict=True)
    )


def _weight_history(settings: Settings, rule: Rule) -> WeightHistory:
    """Of the first run with the most oscillators and the shortest criterion."""
    criterion, stride = settings.criteria[0], math.ceil(settings.intervals / _HISTORY_POINTS)
    learner = settings.automaton(rule, max(settings.oscillators), criterion, settings.seed)
    world, weights = settings.world(criterion, settings.seed), [learner.weights]
    intervals = np.arange(0, settings.intervals + 1, stride)
    for _ in intervals[1:]:
        play(learner, world, stride)
        weights.append(learner.weights)
    return WeightHistory(rule, criterion, learner.periods, intervals, np.array(weights))


def _paper_claims(grid: Table, cells: list[_Cell]) -> list[Claim]:
    """Verdicts are on the uniform rule, which is the paper's."""
    rules = [grid["learner"] == rule for rule in _RULES]

    def by_rule(told: list[str]) -> str:
        return "; ".join(f"{rule} rule: {each}" for rule, each in zip(_RULES, told, strict=True))

    def level(text: str, column: str, style: str, test: np.ufunc, bound: float) -> Claim:
        values = [grid[column][rows] for rows in rules]
        told = [f"{each.min():{style}} to {each.max():{style}}" for each in values]
        return Claim(_PAPER, text, by_rule(told), test(values[0].mean(), bound))

    def by_seed(column: str, over: str, place: float) -> NDArray[np.float64]:
        """A seed's part in an SD is its distance from the mean, as in Levene's test."""
        chosen = [c for c in cells if c.learner == _RULES[0] and getattr(c, over) == place]
        name = column.removesuffix("_sd")
        values = np.array([[getattr(run, name) for run in cell.runs] for cell in chosen])
        spreads = abs(values - values.mean(axis=1, keepdims=True))
        return (values if name == column else spreads).mean(axis=0)

    def trend(text: str, column: str, style: str, test: np.ufunc, over: str) -> Claim:
        places = np.unique(grid[over][rules[0]])
        means = [[grid[column][rows & (grid[over] == x)].mean() for x in places] for rows in rules]
        told = by_rule([", ".join(f"{mean:{style}}" for mean in each) for each in means])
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


def _our_claims(grid: Table, prime: dict[str, _Cell]) -> list[Claim]:
    def told(name: str) -> str:
        recall, steady, whole = (
            grid[column][grid["learner"] == name].mean()
            for column in ("recall", "steady_actions", "actions")
        )
        return f"{name}: {recall:.1%} at {steady:.2f} actions ({whole:.1f} with the search)"

    ours = grid["learner"] == _OURS
    return [
        Claim(
            "rtclock",
            "On the grid PeriodLearner collects 99% at up to 1.2 actions an interval, once settled",
            f"{told(_OURS)}; {told(_COUNTER)}",
            (grid["recall"][ours] >= 0.99).all() and (grid["steady_actions"][ours] <= 1.2).all(),
        ),
        Claim(
            "rtclock",
            f"PeriodLearner collects 99% at the prime criterion {prime[_OURS].criterion:,} too",
            "; ".join(f"{name}: {cell.recall:.1%}" for name, cell in prime.items()),
            prime[_OURS].recall >= 0.99,
        ),
    ]


def _next_prime(number: int) -> int:
    while any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def run(settings: Settings) -> Findings:
    sizes, criteria = sorted(set(settings.oscillators)), settings.criteria
    jobs = [*product(_RULES, sizes, criteria), *product((_OURS, _COUNTER), [0], criteria)]
    at_prime = [(name, sizes[-1], _next_prime(criteria[0])) for name in (*_RULES, _OURS)]
    done = spread(partial(_run_cell, settings), jobs + at_prime)
    cells, prime = done[: len(jobs)], {cell.learner: cell for cell in done[len(jobs) :]}
    grid = _grid_table(cells)
    histories = [_weight_history(settings, rule) for rule in _RULES]
    ours = grid["learner"] == _OURS
    other = msgspec.structs.replace(settings, punishment_rate=settings.other_punishment_rate)
    others = spread(partial(_run_cell, other), product(_RULES, sizes, criteria))
    rates = [f"punishment_rate {each.punishment_rate:g}" for each in (settings, other)]
    pairs = zip(_paper_claims(grid, cells), _paper_claims(_grid_table(others), others), strict=True)
    claims = [either("punishment_rate", dict(zip(rates, each, strict=True))) for each in pairs]
    claims += _our_claims(grid, prime)
    measures = {
        **{f"{rule}_recall": grid["recall"][grid["learner"] == rule].mean() for rule in _RULES},
        "period_learner_recall": grid["recall"][ours].mean(),
        "period_learner_actions": grid["steady_actions"][ours].mean(),
    }
    tables = {"trials": _trials(settings, cells), "grid": grid}
    figures = {"grid": partial(draw_grid, grid), "weights": partial(draw_weights, histories)}
    if settings.targets:
        seeds = range(settings.seed, settings.seed + _TARGET_RUNS_PER_SEED * settings.seeds)
        promises, tables["targets"] = check_targets(seeds)
        claims += promises
        figures["targets"] = partial(draw_targets, tables["targets"])
    return Findings(claims, measures, tables, figures)
