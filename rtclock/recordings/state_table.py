"""Reads a table of times and states, as doors, machines and smart homes export them."""

import csv
import re
import unicodedata
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rtclock.errors import InputError
from rtclock.models.schedule.times import Times, to_seconds

_MOST_BYTES = 200_000_000
_STATES = {
    **dict.fromkeys(["1", "on", "open", "opened", "true", "yes", "unlocked"], 1.0),
    **dict.fromkeys(["0", "off", "closed", "close", "shut", "false", "no", "locked"], 0.0),
}
_UNSEEN = ["", "unknown", "unavailable", "n/a", "na", "nan", "null", "none", "-"]
_STATE_HEADS = r"(^|[\W_])(state|status|value|open)$"
_TIME_HEADS = r"time|^(t|ts|1)$|epoch|unix|second"
_NAME_HEADS = r"entity|name|door|device|sensor|machine|asset|item|room|location|topic|(^|[\W_])id$"
_MOST_UNHEADED_NAMES, _MOST_LISTED = 8, 20
_MAY_BE_TIME = r"[-\d.]|.*\d:\d\d"
_RUN_TOGETHER = r"20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?$"  # 20260302090100 is no Unix time.
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d|\d[ -][A-Za-z]{3}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[APap][Mm])?"
_OFFSET = r"(?<=\d) ?(?:[+-]\d\d:?\d\d)$"
_SERIAL_DAYS = 36_526, 55_153  # The years 2000 to 2050, as a spreadsheet counts days.
_UNIX_S = 1e9  # Larger numbers are Unix time, in seconds or in a power of 1,000 of them.
_ALTERNATING, _EVEN = 0.8, 0.7  # Shares of the rows, in a log of changes and in one of samples.
_USUAL_GAP = 0.25  # How far from the median an even gap may be, as a share of it.


class StateTable(NamedTuple):
    times_s: Times  # In order. Unix time; or, with `offset_s`, the time as it was written.
    states: Times  # 1, 0, or NaN for unknown
    offset_s: float | None  # The last row's, if the rows' own offsets stand in for a time zone.

    def lists_changes(self) -> bool:
        """True if each state holds until the next row, and False if the rows are samples."""
        if np.mean(np.diff(self.states[~np.isnan(self.states)]) != 0) > _ALTERNATING:
            return True
        gaps_s = np.diff(np.unique(self.times_s))
        if np.mean(np.abs(gaps_s / np.median(gaps_s) - 1) < _USUAL_GAP) > _EVEN:
            return False
        raise InputError(
            "The rows are unevenly spaced, and repeat their states. Add --changes if each state "
            "holds until the next row, or --samples if a row tells only of its own moment."
        )


def _plain(text: str) -> str:
    """One spelling for letters that look alike, such as an accent typed apart from its letter."""
    return unicodedata.normalize("NFKC", text)


def _read_cells(path: Path) -> Any:
    """Every line's cells, by its number."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES // 10**6} MB: give its latest rows.")
    lines = _plain(path.read_text("utf-8-sig", errors="replace")).splitlines()
    if "\0" in "".join(lines[:3]):
        raise InputError(f"{path} is not text in UTF-8: save it as CSV UTF-8.")
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in lines[:200]))
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from error
    width = max(map(len, rows), default=0) or 1
    cells = pd.DataFrame([row + [""] * (width - len(row)) for row in rows or [[]]], dtype=str)
    cells.index += 1
    return cells.apply(lambda column: column.str.strip())


def _without_remarks(cells: Any) -> Any:
    """A lone cell is a title or a note, unless it is written like the rest of its column.

    Then it is a time with an empty state.
    """
    filled = (cells != "").sum(axis=1)
    kept = filled > 1
    for _, column in cells.items():
        if (lone := (filled == 1) & (column != "")).any():
            forms = column.str.replace(r"\d", "0", regex=True)
            kept |= lone & forms.isin(forms[filled > 1].unique())
    return cells[kept]


def _read_rows(path: Path) -> Any:
    """The rows that have times, by line number, under the row that stands just above them."""
    cells = _without_remarks(_read_cells(path))
    timed = cells.apply(lambda column: column.str.match(_MAY_BE_TIME))
    is_data = timed.any(axis=1)
    if is_data.sum() < 2:
        raise InputError(f"{path} needs columns of times and of states, with two rows or more.")
    if timed[0].mean() > 0.5:  # Then a line such as "Exported,2026-03-02" is not a row.
        is_data &= timed[0] | cells[0].str.lower().isin(_UNSEEN)
    above, table = cells.loc[: is_data.idxmax() - 1], cells.loc[is_data.idxmax() :]
    heads = list(above.iloc[-1]) if len(above) else [""] * cells.shape[1]
    table = table[(table != heads).any(axis=1)]  # Where files were joined, the header comes again.
    heads = [head.lower() for head in heads]
    table.columns = [h if h and heads.count(h) == 1 else str(k + 1) for k, h in enumerate(heads)]
    return table.loc[:, (table != "").any()]


def _choose(table: Any, given: str | None, found: list[str], option: str) -> str:
    if given and given.lower() in table:
        return given.lower()
    if len(found) == 1 and not given:
        return found[0]
    problem = f"There is no column {given!r}" if given else f"The {option} column is unclear"
    raise InputError(f"{problem}: give --{option} with one of {', '.join(found or table.columns)}.")


def _mostly(column: Any, pattern: str) -> bool:
    return column.head(500).str.match(pattern).mean() > 0.5


def _refuse(column: Any, wrong: Any, problem: str) -> None:
    if wrong.any():
        line = column.index[np.argmax(wrong)]
        raise InputError(f"Line {line} has {column[line]!r:.60}, {problem}.")


def _day_comes_first(texts: Any, given: bool | None) -> bool:
    parts = texts.str.extract(r"^(?:[A-Za-z]+,? )?(\d\d?)([-/.])(\d\d?)\2").dropna()
    if parts.empty:
        return False
    first, second = parts[0].astype(int), parts[2].astype(int)
    if given is not None:
        day_first = given
    elif (first > 12).any() or (second > 12).any():
        day_first = bool((first > 12).sum() > (second > 12).sum())
    elif (parts[1] == ".").all():
        day_first = True
    else:
        raise InputError(f"{texts.iloc[0]!r} could be either: add --day-first or --month-first.")
    month, order = (second, "day") if day_first else (first, "month")
    _refuse(texts[parts.index], month > 12, f"but the dates are read with the {order} first")
    return day_first


def _read_times(
    texts: Any, timezone: str | None, day_first: bool | None
) -> tuple[Times, Times | None]:
    """Unix times; and, if the rows have offsets and no zone is given, the times as written."""
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    if numbers.notna().mean() > 0.5 and not _mostly(texts, _RUN_TOGETHER):
        _refuse(texts, ~np.isfinite(numbers), "which is not a time")
        if numbers.between(*_SERIAL_DAYS).all():
            _refuse(texts, numbers > 0, "which may be a spreadsheet's day: format it as a date")
        thousands = max(0, np.log10(numbers.abs().max() / _UNIX_S + 1e-9) // 3)
        return numbers.to_numpy(float) / 1000**thousands, None
    day_first = _day_comes_first(texts, day_first)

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


def _time_column(table: Any, given: str | None) -> str:
    """A column of clock times is joined to it, if it has only dates."""
    dates = [head for head in table if _mostly(table[head], rf"(\w+,? )?({_DATE})")]
    clocks = [head for head in table if _mostly(table[head], rf"{_CLOCK}$")]
    headed = [head for head in table if re.search(_TIME_HEADS, head)]
    time = _choose(table, given, dates[:1] or headed[:1], "time")
    if clocks and time in dates and not _mostly(table[time], r".*\d:\d\d"):
        table[time] += " " + table.pop(clocks[0])
    return time


def _word(text: str) -> str:
    """In lower case, with 1.0, 1,0 and 1e0 all as 1."""
    try:
        return f"{float(text.replace(',', '.')):.15g}"
    except ValueError:
        return _plain(text).lower()


def _words(column: Any) -> Any:
    return column.map({text: _word(text) for text in column.unique()})


def _state_column(table: Any, given: str | None, open_word: str | None) -> str:
    known, found = [*_STATES, _word(open_word or "open")], []
    for head in table:
        words = _words(table[head])
        if 2 * words.isin(known).sum() >= (~words.isin(_UNSEEN)).sum() > 0:
            found.append(head)
    headed = [head for head in table if re.search(_STATE_HEADS, head)]
    return _choose(table, given, [h for h in found if h in headed] or found or headed, "state")


def _rows_about(table: Any, name: str | None, path: Path) -> Any:
    """The line numbers of one thing's rows, from the columns other than time and state."""
    for head in table:
        names = table[head].str.lower()
        count = names.nunique()
        if not (count == 1 or count <= len(names) / 2):
            continue
        if name and (chosen := names == _plain(name).lower()).any():
            return table.index[chosen]
        naming = re.search(_NAME_HEADS, head) or (head.isdigit() and count <= _MOST_UNHEADED_NAMES)
        if naming and count > 1 and not name:
            things = ", ".join(sorted(set(table[head]))[:_MOST_LISTED])
            raise InputError(f"{path} is about several things: give --name with one of {things}.")
    if name:
        raise InputError(f"No row of {path} is about {name!r}.")
    return table.index


def _read_states(column: Any, open_word: str | None) -> Times:
    words = _words(column)
    states = (words == _word(open_word)).astype(float) if open_word else words.map(_STATES)
    unseen = words.isin(_UNSEEN)
    _refuse(column, states.isna() & ~unseen, "which is no state: give --open with the open one")
    if open_word and not (states[~unseen] == 1).any():
        raise InputError(f"The column {column.name} never says {open_word!r}.")
    return states.where(~unseen).to_numpy(float)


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
    time = _time_column(table, time)
    state = _state_column(table.drop(columns=time), state, open_word)
    table = table.loc[_rows_about(table.drop(columns=[time, state]), name, path)]
    times_s, written_s = _read_times(table[time], timezone, day_first)
    states = _read_states(table[state], open_word)
    rows = np.arange(len(times_s))[:: -1 if times_s[0] > times_s[-1] else 1]
    rows = rows[np.argsort(times_s[rows], kind="stable")]
    offset_s = None if written_s is None else float((written_s - times_s)[rows[-1]].round())
    times_s = times_s if written_s is None else written_s
    return StateTable(times_s[rows], states[rows], offset_s)
