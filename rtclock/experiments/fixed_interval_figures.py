"""The figures of the fixed-interval experiment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.experiments.experiment import Figure
from rtclock.trial_table import Table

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
