"""What a schedule's file holds, what each value may be, and how older files are read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError
from rtclock.models.learner import Bounds
from rtclock.models.schedule.history import DAILY_TERMS, WEEKLY_TERMS
from rtclock.models.schedule.state import DAY_S, MAX_TIME_S, SCHEDULE, SLOTS, STAYS, TERMS, WATCHES
from rtclock.primitives.block import Block

SAVED = {
    name: bounds
    for names, bounds in {
        "frozen is_open joined held": Bounds(0, 1),
        "start_s end_s last_s": Bounds(-MAX_TIME_S, MAX_TIME_S),
        "stays settled doubted": Bounds(0, STAYS),
        "vague_s usual_gap_s unevenness pairs pairs_changed days hours timezone": Bounds(0, 1e12),
        "today tallies": Bounds(0, 1e6),
        "watch": Bounds(-MAX_TIME_S, MAX_TIME_S),
        "products": Bounds(-1e15, 1e15),
    }.items()
    for name in names.split()
}


def check_loaded(block: Block) -> None:
    stays = block["stays"]
    start_s, end_s, joined = (block[name][:stays] for name in ("start_s", "end_s", "joined"))
    for name, wrong in {
        "settled": not 0 <= max(stays - 1, 0) - block["settled"] <= STAYS,
        "doubted": block["doubted"] > stays,
        "end_s": (end_s < start_s).any(),
        "last_s": stays and block["last_s"] != end_s[-1],
        "joined": block["joined"][0] or (joined[1:] & (start_s[1:] != end_s[:-1])).any(),
    }.items():
        if wrong:
            raise InputError(f"the saved field '{name}' does not fit the others.")


def from_version_1(settings: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    """Keep the stays and the calendar, from which the periods are found again."""
    old, blank = dict(arrays), np.zeros((), SCHEDULE)
    arrays.clear()
    arrays.update({name: blank[name].copy() for name in SAVED})
    last = int(old["stays"])
    kept = np.arange(max(0, last + 2 - STAYS), last + 1 if old["started"] else 0) % STAYS
    start_s, joined = old["start_s"][kept], (old["gap_s"][kept] == 0) & (kept != kept[:1])
    end_s = np.where(np.roll(joined, -1), np.roll(start_s, -1), start_s + old["length_s"][kept])
    end_s[-1:] = old["last_s"]
    stays = {"start_s": start_s, "end_s": end_s, "joined": joined}
    for name, values in (stays | {n: old[n][kept] for n in ("is_open", "vague_s")}).items():
        arrays[name][: kept.size] = values
    for name, value in {
        **{name: old[name] for name in ("frozen", "last_s", "usual_gap_s")},
        "days": old["calendar.days"],
        "watch": old["last_s"] * WATCHES // DAY_S,
        "hours": 24 * old["calendar.days"],
        "stays": kept.size,
        "settled": max(kept.size - 1, 0),
        "pairs": old["close_pairs"],
        "pairs_changed": old["close_changes"],
    }.items():
        arrays[name][...] = value
    for row, name in enumerate(("seen", "open")):
        arrays["tallies"][:7, row] = old[f"calendar.week_{name}"].reshape(7, SLOTS)
        arrays["tallies"][old["calendar.day"] % 7, row] += old[f"calendar.today_{name}"]
        arrays["tallies"][7:, row] = old[f"calendar.recent_{name}"]
    # The terms are new, so those of the day and of the week start with what the old ones explained.
    products, variance = arrays["products"], old["calendar.products"][-1, -1]
    products[TERMS, TERMS] = variance
    for terms, name in (range(DAILY_TERMS), "daily"), (range(DAILY_TERMS, WEEKLY_TERMS), "weekly"):
        explained = variance * old[f"calendar.{name}_strength"] / len(terms)
        products[terms, terms] = products[TERMS, terms] = products[terms, TERMS] = explained
