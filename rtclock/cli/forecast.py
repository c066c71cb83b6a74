"""`rtclock forecast`: from a log of times and states to its schedule, with no robot."""

from datetime import datetime, timedelta
from datetime import timezone as fixed_zone
from pathlib import Path
from typing import Annotated, Any

import typer

from rtclock.cli.output import (
    JsonOption,
    check_figure_path,
    print_json,
    save_figure,
    show,
    title_of,
)
from rtclock.errors import InputError, require_extra

_POINTS = 600


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


def _draw(title: str, table: Any, schedule: Any, ahead_s: float, date: Any, changes: bool) -> Any:
    import numpy as np
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure

    now_s = table.times_s[-1]
    opening = schedule.next_opening(now_s)
    ahead_s = max(2 * ahead_s, 1.3 * (opening.time_s - now_s) if opening else 0)
    first = max(0, np.searchsorted(table.times_s, now_s - 3 * ahead_s) - 1)
    past_s, states = table.times_s[first:], table.states[first:]
    if not changes:  # A long gap between samples is left blank.
        gaps_s = np.diff(past_s, append=now_s)
        states = np.where(gaps_s > 3 * np.median(gaps_s), np.nan, states)
    kept = np.r_[True, np.diff(np.nan_to_num(states, nan=-1))[:-1] != 0, True]
    future_s = now_s + np.linspace(0, ahead_s, _POINTS)
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    axes, zone = figure.subplots(), date(now_s).tzinfo
    past, future = ([date(each) for each in some] for some in (past_s[kept], future_s))
    was_open = np.nan_to_num(states[kept])
    axes.fill_between(past, was_open, step="post", color="0.6", lw=0, label="was open")
    axes.plot(future, schedule.probability(future_s), label="chance of open")
    if opening:
        ends = date(opening.low_s), date(min(opening.high_s, future_s[-1]))
        axes.axvspan(*ends, color="C1", alpha=0.25, lw=0, label="next opening, 9 times in 10")
        axes.axvline(date(opening.time_s), color="C1", lw=1)
    axes.axvline(future[0], color="black", lw=1, ls=":", label="last row")
    axes.xaxis.set_major_locator(locator := AutoDateLocator(zone))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))
    axes.set(title=title, ylim=(-0.02, 1.02), xlim=(past[0], future[-1]))
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def forecast(
    log: Annotated[Path, typer.Argument(help="A CSV table of times and states.")],
    timezone: Annotated[
        str | None, _option("Such as Europe/Berlin. Default: the rows', or the machine's.", "NAME")
    ] = None,
    name: Annotated[str | None, _option("Which thing, if the rows are of several.", "TEXT")] = None,
    time: Annotated[str | None, _option("The column of times.", "COLUMN")] = None,
    state: Annotated[str | None, _option("The column of states.", "COLUMN")] = None,
    open_word: Annotated[
        str | None, typer.Option("--open", help="The state to forecast, such as running.")
    ] = None,
    changes: Annotated[
        bool | None,
        typer.Option("--changes/--samples", help="Whether a state holds until the next."),
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="PNG, SVG or PDF; by default LOG.png.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Forecast a door, a machine or a room from its log: periods, the next opening, a picture."""
    require_extra("pandas", "forecast")
    output = output or log.with_suffix(".png")
    check_figure_path(output, [log])
    import numpy as np

    from rtclock.models.schedule.backtest import skill_of, teach
    from rtclock.models.schedule.learner import Schedule
    from rtclock.models.schedule.state import DAY_S
    from rtclock.models.schedule.times import LOCAL, in_words, zone_of
    from rtclock.recordings.state_table import read_state_table

    zone = zone_of(timezone or LOCAL)
    table = read_state_table(
        log, timezone, time=time, state=state, name=name, open_word=open_word, day_first=day_first
    )
    times_s, states, offset_s = table
    if np.unique(times_s[states >= 0]).size < 2:
        raise InputError(f"{log} needs known states at two times or more.")
    if offset_s is not None:
        zone = fixed_zone(timedelta(seconds=offset_s))
    changes = table.lists_changes() if changes is None else changes

    def date(time_s: float) -> datetime:
        return datetime.fromtimestamp(time_s - (offset_s or 0), fixed_zone.utc).astimezone(zone)

    def text(time_s: float) -> str | None:
        return date(round(time_s)).isoformat() if time_s < np.inf else None

    schedule, trial = (Schedule(timezone or LOCAL if offset_s is None else None) for _ in range(2))
    teach(schedule, times_s, states, changes)
    periods_s, opening = schedule.periods, schedule.next_opening(times_s[-1])
    cycle_s = float(np.ptp(times_s)) / max(2, int(np.sum(np.diff(states) > 0)))
    ahead_s = min(periods_s[0], DAY_S) if periods_s else cycle_s
    skill = skill_of(trial, times_s, states, changes, ahead_s)
    save_figure(_draw(title_of(log), table, schedule, ahead_s, date, changes), output)
    times = opening and dict(zip(("time", "low", "high"), map(text, opening), strict=True))
    if json:
        found = {"periods_s": periods_s, "next_opening": times, "open_for_s": schedule.open_for_s}
        checked = {"skill": skill, "skill_ahead_s": ahead_s, "figure": str(output)}
        print_json({"rows": len(states), "changes": changes, **found, **checked})
        return
    kind = "changes" if changes else "samples"
    first, last = (f"{date(time_s):%Y-%m-%d %H:%M:%S}" for time_s in times_s[[0, -1]])
    show(f"read {len(states):,} {kind}, from {first} to {last}")
    show(f"periods: {', '.join(map(in_words, periods_s)) or 'none found'}")
    if times:
        show(f"next opening: {times['time']}")
        show(f"  9 times in 10, from {times['low']} to {times['high'] or 'over 15 days on'}")
    else:
        show("next opening: none is likely within 15 days")
    if np.isfinite(skill):
        show(f"skill on the second half, up to {in_words(ahead_s)} ahead: {skill:.2f}")
        show("  1 is perfect, and 0 is no better than the share of time open")
    show(f"wrote {output}")
