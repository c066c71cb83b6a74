"""Per-trial tables, with the same columns whether the trials were live or simulated."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Table = dict[str, NDArray[Any]]  # Columns of one length. NaN and "" mean "does not apply".

DISCRIMINATION_COLUMNS = (
    "trial",  # from 1
    "time_s",  # of the trial's end, from the start of the run
    "interval_s",  # between the tones, by the clock
    "perceived_s",
    "low_s",  # With high_s, the 90% interval of the perceived duration.
    "high_s",
    "informative",
    "action",  # The last one, by name, such as "short".
    "correct",
    "reward",
    "td_error",  # at the reward
    "outcome",  # "learned", "probe", or why the trial was dropped
)
FIXED_INTERVAL_COLUMNS = (
    "trial",  # from 1: one for each reward on offer or, where offers are unseen, each one collected
    "time_s",  # of the trial's end, from the start of the run
    "actions",  # taken during the trial
    "reward",  # collected during the trial
)
CUE_COLUMNS = (
    "trial",  # from 1
    "time_s",  # of the trial's end, from the start of the run
    "cues",  # those that were on during it, such as "0 2"
    "action",  # from 1, or 0 if the agent only waited
    "waited_s",  # from the start cue to the action, by the clock
    "reward",
)

_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")


def table(**columns: ArrayLike) -> Table:
    """Columns in the order given. A single value is repeated down its column."""
    arrays = np.broadcast_arrays(*(np.atleast_1d(column) for column in columns.values()))
    return dict(zip(columns, arrays, strict=True))


def trial_table(names: Sequence[str], /, **columns: ArrayLike) -> Table:
    """A table with the columns `names`, blank where not given. Others, such as a seed, go first."""
    labels = {name: column for name, column in columns.items() if name not in names}
    return table(**labels, **{name: columns.get(name, math.nan) for name in names})


def stack(tables: Iterable[Table]) -> Table:
    """Tables with the same columns, one below another."""
    parts = list(tables)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def where(whole: Table, rows: Any = True, /, **equal: Any) -> Table:
    """The `rows`, given as a mask, in which each named column has the given value."""
    for name, value in equal.items():
        rows = rows & (whole[name] == value)
    return {name: column[rows] for name, column in whole.items()}


def _cells(column: NDArray[Any]) -> list[Any]:
    if column.dtype.kind == "f":
        return ["" if math.isnan(value) else f"{value:.10g}" for value in column.tolist()]
    if column.dtype.kind in "biu":
        return list(column.astype(np.int64).tolist())
    # A spreadsheet would run text that begins like a formula.
    return [f"'{t}" if t.startswith(_FORMULA_MARKS) else t for t in map(str, column.tolist())]


def write_csv(file: IO[str], columns: Mapping[str, NDArray[Any]]) -> None:
    """A header, then a line per row. Truth values are 0 and 1, and NaN is an empty cell."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
