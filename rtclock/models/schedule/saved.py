"""What a schedule's file holds, and what each value may be."""

from rtclock.errors import InputError
from rtclock.models.learner import Bounds
from rtclock.models.schedule.spectrum import LONGEST_PERIOD_S, SHORTEST_PERIOD_S
from rtclock.models.schedule.state import BINS, DAY_S, MAX_TIME_S, OVERLAYS, RHYTHMS, STAYS
from rtclock.primitives.block import Block


def _all(bounds: Bounds, names: str) -> dict[str, Bounds]:
    return dict.fromkeys(names.split(), bounds)


_TIME = Bounds(-MAX_TIME_S, MAX_TIME_S)
_AMOUNT = Bounds(0, 1e15)
_UNIT = Bounds(0, 1)
_WEIGHT = Bounds(0, 2)
_SCORE = Bounds(-1e6, 1e6)
_PERIOD = Bounds(0, 1.001 * LONGEST_PERIOD_S)

_RHYTHM = {
    **_all(_AMOUNT, "seen seen_open openings opening_hazard closing_hazard born"),
    **_all(_AMOUNT, "lead watched unshaped skips waits repeats refresh"),
    **_all(_UNIT, "drift prior proven sureness strength chance"),
    **_all(_WEIGHT, "belief weight"),
    **_all(Bounds(-BINS, BINS), "offsets peak"),
    "profile": Bounds(1e-3, 1 - 1e-3),
    "scores": _SCORE,
    "period_s": _PERIOD,
    "origin_s": _TIME,
    "baseline": Bounds(1, 1e9),
}
_CALENDAR = {
    **_all(_AMOUNT, "today_seen today_open week_seen week_open recent_seen recent_open days looks"),
    **_all(_UNIT, "table mean daily_strength weekly_strength"),
    "day": Bounds(-MAX_TIME_S / DAY_S - 1, MAX_TIME_S / DAY_S),
    "products": Bounds(-1e15, 1e15),
}
SAVED = {
    **_all(_UNIT, "frozen started is_open was_open start_counts length_counts"),
    **_all(_TIME, "start_s last_s overlay_origin_s"),
    **_all(_AMOUNT, "stays length_s vague_s last_gap_s usual_gap_s even_gaps alternations"),
    **_all(_AMOUNT, "close_pairs close_changes seen_s seen_open_s overlay_span_s"),
    **_all(_AMOUNT, "age_ends age_exposure_s age_hazard_hz"),
    **_all(_AMOUNT, "usual_gain surprise calm_stays unsearched_stays search_debt"),
    **_all(_WEIGHT, "pace_belief background_weight"),
    **_all(_SCORE, "background_scores dwelling background_dwelling"),
    **_all(_SCORE, "age_lead age_gain overlay_shift overlay_slope"),
    "stays_since_whole_search": _AMOUNT,
    "gap_s": Bounds(-2 * MAX_TIME_S, 2 * MAX_TIME_S),
    "pace_hz": Bounds(1e-7, 10),
    "overlays": Bounds(0, OVERLAYS),
    "overlay_period_s": _PERIOD,
    "overlay_strength": _UNIT,
    **{f"calendar.{name}": bounds for name, bounds in _CALENDAR.items()},
    **{f"rhythm_{k}.{name}": bounds for k in range(RHYTHMS) for name, bounds in _RHYTHM.items()},
}


def check_loaded(block: Block) -> None:
    rhythms = [block.children[f"rhythm_{k}"] for k in range(RHYTHMS)]
    used = [rhythm for rhythm in rhythms if rhythm["period_s"]]
    periods_s = [rhythm["period_s"] for rhythm in used]
    periods_s += block["overlay_period_s"][: block["overlays"]].tolist()
    for name, wrong in {
        "period_s": any(period_s < 0.999 * SHORTEST_PERIOD_S for period_s in periods_s),
        "born": any(rhythm["born"] > block["stays"] - 2 for rhythm in used),
        "weight": any(rhythm["weight"] for rhythm in rhythms if not rhythm["period_s"]),
        "overlay_span_s": block["overlays"] and block["overlay_span_s"] < 1e-3,
        "start_s": block["start_s"][block["stays"] % STAYS] > block["last_s"],
    }.items():
        if wrong:
            raise InputError(f"the saved field '{name}' does not fit the others.")
