"""A logged run as one picture."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rtclock.engine.state import MAX_CUES, Blocked, News
from rtclock.errors import printable
from rtclock.perception.zones import ZoneState
from rtclock.runtime.log.history import History
from rtclock.runtime.topics import OWN

Panel = Callable[[Axes, History], None]

_RECENT_TRIALS = 20
_PANEL_INCHES = 1.6
_MOST_STATE_PANELS = 6  # Further names share them.
_MOST_ZONES = 16
_BLOCKED = {
    Blocked.OBSTACLE: "an obstacle",
    Blocked.VANISHED: "what vanished",
    Blocked.UNSEEN: "a gap in the view",
    Blocked.ITSELF: "itself",
}


def draw_run(history: History, title: str) -> Figure:
    panels = [*_panels(history), _timing]
    figure = Figure(figsize=(11, 1.2 + _PANEL_INCHES * len(panels)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, draw in zip(column, panels, strict=True):
        draw(axes, history)
        _mark_faults_and_restarts(axes, history)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    notes = ["; outputs were held safe where it is red"] * bool(history.outs["faults"].any())
    notes += ["; a dashed line is a restart"] * bool(history.restarts_s)
    axes.set_xlabel("".join(["time (s)", *notes]))
    figure.align_ylabels()
    return figure


def _panels(history: History) -> Iterator[Panel]:
    """Those that the run has something for."""
    series = history.series
    if OWN + "commands" in series:
        yield _commands
    state = [topic for topic in series if topic.startswith(OWN + "state/")]
    for first in range(min(len(state), _MOST_STATE_PANELS)):
        yield partial(_named, "law's state", state[first::_MOST_STATE_PANELS])
    params = [topic for topic in series if topic.startswith(OWN + "params/")]
    if params:
        yield partial(_named, "parameters", params)
    if OWN + "odom" in series:
        yield _motion
    if OWN + "felt_time" in series and _has_numbers(history, "pace", 1):
        yield _felt_time
    for name in list(history.zones)[:_MOST_ZONES]:
        yield partial(_zone, name)
        if _has_numbers(history, f"zones/{name}/forecast", 2):
            yield partial(_openings, name)
    if history.outs["cues"].any() or history.having(News.CUE_OUTCOME).size:
        yield _cues
    if history.having(News.CUE_OUTCOME).size:
        yield _cue_trials
    if history.having(News.TRIAL_END).size:
        yield _intervals
    if history.having(News.ANSWER).size:
        yield from (_learning, _td_errors)
    if history.fixed_interval_trials()["trial"].size:
        yield _acts


def _has_numbers(history: History, name: str, column: int) -> bool:
    rows = history.series.get(OWN + name)
    return rows is not None and bool(np.isfinite(rows[:, column]).any())


def _label(name: str) -> str:
    """Matplotlib would hide a name that begins with _, and take $ for a formula."""
    return " " + printable(name).replace("$", r"\$")


def _end_s(history: History) -> np.ndarray:
    return history.timing["time_s"][-1:]


def _held(axes: Axes, history: History, rows: np.ndarray, column: int, label: str) -> None:
    """A value that is sent only when it changes."""
    times_s, values = np.append(rows[:, 0], _end_s(history)), rows[:, column]
    axes.step(times_s, np.append(values, values[-1]), where="post", linewidth=1, label=label)


def _shade(axes: Axes, spans_s: np.ndarray, low: float = 0, high: float = 1, **style: Any) -> None:
    """`spans_s` has rows of a start and an end; the heights are shares of the panel."""
    bars = np.column_stack([spans_s[:, 0], spans_s[:, 1] - spans_s[:, 0]]).tolist()
    if bars:
        transform = axes.get_xaxis_transform()
        bounds = axes.dataLim.intervaly.copy()
        axes.broken_barh(bars, (low, high - low), transform=transform, linewidth=0, **style)
        axes.dataLim.intervaly = bounds


def _spans_s(history: History, times_s: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """From each of these times at which something holds, to the next at which it does not."""
    edges = np.diff(holds.astype(int), prepend=0, append=0)
    times_s = np.append(times_s, _end_s(history))
    return np.column_stack([times_s[edges[: times_s.size] == way] for way in (1, -1)])


def _commands(axes: Axes, history: History) -> None:
    rows = history.series[OWN + "commands"]
    for channel in np.flatnonzero(rows[:, 1:].any(axis=0)).tolist() or [0]:
        _held(axes, history, rows, 1 + channel, f"command {channel}")
    outs = history.outs
    for blocked, label in _BLOCKED.items():
        spans_s = _spans_s(history, outs["time_s"], outs["blocked"] == blocked)
        _shade(axes, spans_s, color=f"C{blocked + 3}", alpha=0.25, label=f"blocked by {label}")
    axes.set_ylabel("commands")


def _named(title: str, topics: list[str], axes: Axes, history: History) -> None:
    for topic in topics:
        _held(axes, history, history.series[topic], 1, _label(topic.rpartition("/")[2]))
    axes.set_ylabel(title)


def _motion(axes: Axes, history: History) -> None:
    times_s, forward_m_s, turn_rad_s = history.series[OWN + "odom"].T
    axes.plot(times_s, forward_m_s, linewidth=1, label="ahead (m/s)")
    axes.plot(times_s, turn_rad_s, linewidth=1, label="turning left (rad/s)")
    axes.set_ylabel("motion")


def _felt_time(axes: Axes, history: History) -> None:
    paces, felt_s = history.series[OWN + "pace"], history.series[OWN + "felt_time"]
    felt_s = np.diff(felt_s[felt_s[:, 0] >= paces[np.isfinite(paces[:, 1])][0, 0]], axis=0)
    real_s, felt_s = felt_s[felt_s[:, 1] >= 0].sum(axis=0)  # A restart sets it back.
    label = f"pace: {real_s:.0f} s felt like {felt_s:.0f} s"
    _held(axes, history, paces, 1, label)
    axes.axhline(1, color="0.6", linestyle=":")
    axes.set(ylabel="felt / real time", ylim=(0, 1.1 * axes.get_ylim()[1]))


def _zone(name: str, axes: Axes, history: History) -> None:
    times_s, states = history.zones[name].T
    for state, color in ((ZoneState.OPEN, "#b5dfb0"), (ZoneState.BLOCKED, "0.87")):
        spans_s = _spans_s(history, times_s, states == state)
        _shade(axes, spans_s, color=color, label=f"seen {state.name.lower()}")
    if (rows := history.series.get(f"{OWN}zones/{name}/forecast")) is not None:
        axes.plot(rows[:, 0], rows[:, 1], "k", linewidth=1, label="forecast: chance of open")
    axes.set(ylabel=_label(name), ylim=(-0.05, 1.05))


def _openings(name: str, axes: Axes, history: History) -> None:
    times_s, _, opens_in_s, low_s, high_s = history.series[f"{OWN}zones/{name}/forecast"].T
    changed_s, states = history.zones[name].T
    watched = (states[1:] == ZoneState.OPEN) & (states[:-1] == ZoneState.BLOCKED)
    following = np.searchsorted(changed_s[1:], times_s)  # It is known only across a seen stretch.
    opened_s = np.append(np.where(watched, changed_s[1:], np.nan), [np.nan, np.nan])
    following += np.append(states[1:], 0)[following] == ZoneState.BLOCKED
    waits_s = opened_s[following] - times_s
    axes.fill_between(times_s, low_s, high_s, alpha=0.25, linewidth=0, label="90%")
    axes.plot(times_s, opens_in_s, linewidth=1, label="forecast")
    axes.plot(times_s, waits_s, "k:", linewidth=1.2, label="what happened")
    waits_s = np.append(waits_s, opens_in_s)
    top_s = 1.5 * np.percentile(waits_s[np.isfinite(waits_s)], 95)
    axes.set(ylabel=f"{_label(name)} opens in (s)", ylim=(0, max(top_s, 1)))


def _cues(axes: Axes, history: History) -> None:
    outs = history.outs
    cues = [cue for cue in range(MAX_CUES) if (outs["cues"] >> cue & 1).any()]
    rows = len(cues) + 2
    for row, cue in enumerate(cues):
        spans_s = _spans_s(history, outs["time_s"], outs["cues"] >> cue & 1)
        _shade(axes, spans_s, (row + 0.2) / rows, (row + 0.8) / rows, color="C0")
        axes.vlines(spans_s[:, 0], row - 0.3, row + 0.3, color="C0", linewidth=0.7)
    acted_s, ends = history.having(News.CUE_ACTION)["time_s"], history.having(News.CUE_OUTCOME)
    paid_s = ends["time_s"][ends["cue_reward"] > 0]
    axes.plot(acted_s, np.full(acted_s.size, rows - 2), "|k")
    axes.plot(paid_s, np.full(paid_s.size, rows - 1), ".C2")
    axes.set_yticks(range(rows), [*(f"cue {cue}" for cue in cues), "action", "reward"])
    axes.set_ylim(-0.5, rows - 0.5)


def _cue_trials(axes: Axes, history: History) -> None:
    trials = history.cue_trials()
    times_s, waited_s, paid = trials["time_s"], trials["waited_s"], trials["reward"] > 0
    idle_s = times_s[trials["action"] == 0]
    axes.plot(times_s[paid], waited_s[paid], ".C2", label="rewarded")
    axes.plot(times_s[~paid], waited_s[~paid], "xC3", label="not rewarded")
    if idle_s.size:
        axes.plot(idle_s, np.zeros(idle_s.size), "^", color="0.5", label="no action")
    axes.set_ylabel("cue to action (s)")


def _intervals(axes: Axes, history: History) -> None:
    trials = history.discrimination_trials()
    times_s, learned = trials["time_s"], trials["outcome"] == "learned"
    axes.vlines(times_s, trials["low_s"], trials["high_s"], color="C0", alpha=0.35, label="90%")
    axes.plot(times_s[learned], trials["perceived_s"][learned], ".", label="perceived")
    axes.plot(times_s[~learned], trials["perceived_s"][~learned], "xC3", label="not learned from")
    axes.plot(times_s, trials["interval_s"], "_k", label="by the clock")
    axes.set(ylabel="interval (s)", ylim=(0, None))


def _learning(axes: Axes, history: History) -> None:
    trials = history.discrimination_trials()
    learned = trials["outcome"] == "learned"
    total = np.append(0, np.cumsum(trials["correct"][learned]))
    ends = np.arange(1, total.size)
    starts = np.maximum(0, ends - _RECENT_TRIALS)
    axes.plot(trials["time_s"][learned], (total[ends] - total[starts]) / (ends - starts), ".-")
    axes.axhline(0.5, color="0.6", linestyle=":")
    axes.set(ylabel=f"correct, last {_RECENT_TRIALS}", ylim=(-0.05, 1.05))


def _td_errors(axes: Axes, history: History) -> None:
    for news, label in ((News.ANSWER, "at the second tone"), (News.TRIAL_END, "at the reward")):
        outs = history.having(news)
        outs = outs[outs["news"] & News.TD_ERROR != 0]
        axes.plot(outs["time_s"], outs["td_error"], ".", label=label)
    axes.set_ylabel("TD error")


def _acts(axes: Axes, history: History) -> None:
    trials = history.fixed_interval_trials()
    paid = trials["reward"] > 0
    axes.plot(trials["time_s"][paid], trials["actions"][paid], ".C2", label="rewarded")
    axes.plot(trials["time_s"][~paid], trials["actions"][~paid], "xC3", label="not rewarded")
    axes.set(ylabel="acts per interval", ylim=(0, None))


def _timing(axes: Axes, history: History) -> None:
    timing = history.timing
    times_s, missed = timing["time_s"], timing["missed"] > 0
    axes.plot(times_s, timing["lateness_us"], linewidth=0.7, label="worst lateness")
    axes.plot(times_s, timing["step_us"], linewidth=0.7, label="longest step")
    if missed.any():
        axes.plot(times_s[missed], timing["lateness_us"][missed], "xC3", label="slots missed")
    axes.set_yscale("symlog", linthresh=1)
    axes.set(ylabel="microseconds", ylim=(0, max(10, 1.5 * axes.get_ylim()[1])))


def _mark_faults_and_restarts(axes: Axes, history: History) -> None:
    spans_s = _spans_s(history, history.outs["time_s"], history.outs["faults"] != 0)
    _shade(axes, spans_s, color="C3", alpha=0.12)
    for time_s in history.restarts_s:
        axes.axvline(time_s, color="0.4", linestyle="--", linewidth=0.8)
