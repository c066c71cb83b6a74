"""Reads a table of times and states, as doors, machines and smart homes export them."""

import csv
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rtclock.errors import InputError
from rtclock.models.schedule.times import Times, to_seconds

_MOST_BYTES = 200_000_000
_STATES = {
    **dict.fromkeys(["1", "1.0", "1,0", "on", "open", "opened", "true", "yes", "unlocked"], 1.0),
    **dict.fromkeys(["0", "0.0", "0,0", "off", "closed", "close", "shut", "false", "no"], 0.0),
    "locked": 0.0,
}
_UNSEEN = ["", "unknown", "unavailable", "n/a", "na", "nan", "null", "none", "-"]
_STATE_HEADS = r"(^|[\W_])(state|status|value|open)$"
_NAME_HEADS = r"entity|name|door|device|sensor|machine|item|room|topic|(^|[\W_])id$"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d|\d[ -][A-Za-z]{3}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[APap][Mm])?"
_OFFSET = r"(?<=\d) ?(?:[+-]\d\d:?\d\d)$"
_SERIAL_DAYS = 36_526, 55_153  # The years 2000 to 2050, as a spreadsheet counts days.
_UNIX_S = 1e9  # Larger numbers are Unix time, in seconds or in a power of 1,000 of them.


class StateTable(NamedTuple):
    times_s: Times  # In order. Unix time; or, with `offset_s`, the time as it was written.
    states: Times  # 1, 0, or NaN for unknown
    offset_s: float | None  # The last row's, if the rows' own offsets stand in for a time zone.


def _read_rows(path: Path) -> Any:
    """The rows of the usual width, by line number, under the row that stands just above them."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES // 10**6} MB: give its latest rows.")
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    if "\0" in "".join(lines[:3]):
        raise InputError(f"{path} is not text in UTF-8: save it as CSV UTF-8.")
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in lines[:200]))
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from error
    width = max((len(row) for row in rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    table = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=str)
    table = table.apply(lambda column: column.str.strip())
    table = table[(table != "").sum(axis=1) > 1] if width else table
    timed = table.apply(lambda column: column.str.match(r"[-\d.]|.*\d:\d\d")).any(axis=1)
    if width < 2 or timed.sum() < 2:
        raise InputError(
            f"{path} needs a column of times and one of states, with two rows or more."
        )
    above, table = table.loc[: timed.idxmax() - 1], table.loc[timed.idxmax() :]
    heads = list(above.iloc[-1]) if len(above) else [""] * width
    table = table[(table != heads).any(axis=1)]  # Where files were joined, the header comes again.
    once = Counter(head.lower() for head in heads)
    table.columns = [
        h.lower() if h and once[h.lower()] == 1 else str(k + 1) for k, h in enumerate(heads)
    ]
    return table.loc[:, (table != "").any()]


def _choose(table: Any, given: str | None, found: list[str], option: str) -> str:
    if given and given.lower() in table:
        return given.lower()
    if len(found) == 1 and not given:
        return found[0]
    problem = (
        f"There is no column {given!r}"
        if given
        else f"It cannot tell which column has the {option}"
    )
    raise InputError(f"{problem}: give --{option} with one of {', '.join(found or table.columns)}.")


def _mostly(column: Any, pattern: str) -> bool:
    return column.head(500).str.match(pattern).mean() > 0.5


def _refuse(column: Any, wrong: Any, problem: str) -> None:
    if wrong.any():
        line = column.index[np.argmax(wrong)]
        raise InputError(f"Line {line} has {column[line]!r:.60}, {problem}.")


def _day_comes_first(texts: Any) -> bool:
    parts = texts.str.extract(r"^(\d\d?)([-/.])(\d\d?)\2").dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if not len(parts) or (second > 12).any():
        return False
    if (first > 12).any() or (parts[1] == ".").all():
        return True
    raise InputError(f"{texts.iloc[0]!r} could be either: add --day-first or --month-first.")


def _read_times(
    texts: Any, timezone: str | None, day_first: bool | None
) -> tuple[Times, Times | None]:
    """Unix times; and, if the rows have offsets and no zone is given, the times as written."""
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    if numbers.notna().mean() > 0.5:
        _refuse(texts, ~np.isfinite(numbers), "which is not a time")
        if numbers.between(*_SERIAL_DAYS).all():
            _refuse(texts, numbers > 0, "which may be a spreadsheet's day: format it as a date")
        thousands = max(0, np.log10(numbers.abs().max() / _UNIX_S + 1e-9) // 3)
        return numbers.to_numpy(float) / 1000**thousands, None
    day_first = _day_comes_first(texts) if day_first is None else day_first

    def parse(some: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dates = pd.to_datetime(some, format="ISO8601", utc=True, errors="coerce")
            if dates.isna().any():
                dates = pd.to_datetime(
                    some, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
                )
        _refuse(texts, dates.isna(), "which is not a date and time")
        return dates.dt.tz_localize(None).to_numpy()

    dates, offset = parse(texts), texts.str.contains(rf":.*{_OFFSET}").to_numpy()
    absolute = offset | texts.str.contains(r"(?i)(?:\dz|utc|gmt)$").to_numpy()
    # Newest first is read from the end, so that the hour which comes twice is told by its order.
    step = -1 if dates[0] > dates[-1] else 1
    local_s = to_seconds("time", dates[::step], timezone or "local")[::step]
    times_s = np.where(absolute, to_seconds("time", dates, None), local_s)
    if timezone or not offset.all():
        return times_s, None
    return times_s, to_seconds("time", parse(texts.str.replace(_OFFSET, "", regex=True)), None)


def read_state_table(
    path: Path,
    timezone: str | None = None,
    *,
    time: str | None = None,
    state: str | None = None,
    name: str | None = None,
    open_word: str | None = None,
    day_first: bool | None = None,
) -> StateTable:
    """`time` and `state` are columns, and `name` picks one thing's rows. Any is found if plain."""
    table = _read_rows(path)
    dates = [head for head in table if _mostly(table[head], rf"(\w+,? )?({_DATE})")]
    clocks = [head for head in table if _mostly(table[head], rf"{_CLOCK}$")]
    numbers = [head for head in table if re.search(r"time|^(t|ts|1)$|epoch|unix|second", head)]
    time = _choose(table, time, dates[:1] or numbers[:1], "time")
    if clocks and time in dates and not _mostly(table[time], r".*\d:\d\d"):
        table[time] += " " + table.pop(clocks[0])
    words = {head: table[head].str.lower() for head in table if head != time}
    known = [*_STATES, *([open_word.lower()] if open_word else [])]
    found = [h for h, w in words.items() if 2 * w.isin(known).sum() >= (~w.isin(_UNSEEN)).sum() > 0]
    headed = [head for head in words if re.search(_STATE_HEADS, head)]
    state = _choose(table, state, [h for h in found if h in headed] or found or headed, "state")
    others = {h: w for h, w in words.items() if h != state and 1 < w.nunique() <= len(w) / 2}
    for head, names in others.items():
        if name and (names == name.lower()).any():
            table = table[names == name.lower()]
            break
        if not name and (re.search(_NAME_HEADS, head) or (head.isdigit() and names.nunique() < 9)):
            raise InputError(
                f"{path} is about several things: give --name with one of "
                f"{', '.join(sorted(set(table[head]))[:20])}."
            )
    else:
        if name and not any((each == name.lower()).all() for each in words.values()):
            raise InputError(f"No row of {path} is about {name!r}.")
    said = table[state].str.lower()
    states = (said == open_word.lower()).astype(float) if open_word else said.map(_STATES)
    unseen = said.isin(_UNSEEN)
    _refuse(
        table[state], states.isna() & ~unseen, "which is no state: give --open with the open one"
    )
    if not (states[~unseen] == 1).any() and open_word:
        raise InputError(f"The column {state} never says {open_word!r}.")
    times_s, written_s = _read_times(table[time], timezone, day_first)
    rows = np.arange(len(times_s))[:: -1 if times_s[0] > times_s[-1] else 1]
    rows = rows[np.argsort(times_s[rows], kind="stable")]
    offset_s = None if written_s is None else float((written_s - times_s)[rows[-1]].round())
    times_s = times_s if written_s is None else written_s
    return StateTable(times_s[rows], states.where(~unseen).to_numpy(float)[rows], offset_s)
