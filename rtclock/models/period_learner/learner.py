"""The learner that finds a reward's period by acting, and then acts about once a period."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.learner import FLAG, SHARE, Bounds, SavedFields
from rtclock.models.period_learner.kernel import (
    FIRST_HOLD_GROWTH,
    FIRST_MISS_RATE,
    LOWEST_MISS_RATE,
    PERIOD_LEARNER,
    period_feedback,
    period_step,
)
from rtclock.models.periodic.learner import MAX_STEPS, STEP, PeriodicLearner
from rtclock.primitives.block import Block

_UNLIMITED = 2**62
_TRUSTED_HOLD = 0.9  # The rest is a margin for actions that come a little late.
_LONGEST = 4 * MAX_STEPS
_SAVED = {
    **dict.fromkeys(("resuming", "window_acted", "trial_open"), FLAG),
    **dict.fromkeys(("last_reward", "search_began", "onset", "next_search", "audit_step"), STEP),
    **dict.fromkeys(("trial_first", "trial_last", "skipped_to", "paid_for", "last_interval"), STEP),
    **dict.fromkeys(("search_actions", "hits", "misses", "alternations", "windows"), STEP),
    **dict.fromkeys(("period", "spacing", "search_reach"), Bounds(0, _LONGEST)),
    **dict.fromkeys(("variance", "first_variance"), Bounds(0, float(_LONGEST) ** 2)),
    **dict.fromkeys(("opens", "closes"), Bounds(-_LONGEST, _LONGEST)),
    **dict.fromkeys(("miss_rate", "usual_miss_rate"), Bounds(LOWEST_MISS_RATE, 1)),
    **dict.fromkeys(("reset_step", "trial_awaited"), Bounds(-STEP.high, STEP.high)),
    "hold": Bounds(1, _LONGEST),
    "hold_growth": Bounds(0, FIRST_HOLD_GROWTH),
    "audit_divisor": Bounds(0, 7),
    "evidence": Bounds(0, 100),
    "weights": SHARE,
}
_LONGEST_WAIT = 16  # spacings, between two actions of a search


def _add_search_fields(settings: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    arrays["resuming"] = np.array(False)
    arrays["search_began"] = arrays["search_reach"] = np.array(0, np.int64)


class PeriodLearner(PeriodicLearner):
    """Phasic oscillators that learn a reward's period, up to `max_period`. Times are in steps.

    `hold` is how long a reward waits to be collected, if that is known. Actions are at least
    `min_gap` apart, and their outcomes may come `max_delay` late. After `search_budget` actions in
    a row without a reward, a search slows to a tenth of its rate until the next reward.

    Giving `hold` makes the search that many times cheaper. A budget of `max_period / min_gap` is
    enough to find any period. Its rules:

    1. Search. Act once per hold, or per `min_gap`, until two intervals between rewards are whole
       numbers of one period, within 15%. Rewards for consecutive actions count as one. A reward for
       the very first action marks no time, since it may have been waiting. If the hold proves to be
       over a fifth of an interval, measure again with actions a tenth of an interval apart.
    2. Reset. Each reward resets oscillators with periods of 4, 8, 16 and so on, and moves their
       remembered phases, and the spread, toward what was seen.
    3. Window. Act once per hold from 3 SD early to 6 SD late, and more widely after misses and for
       the first six rewards. If the window closes empty, carry on as if the reward came on time.
    4. Change. Search again when a cumulative log-likelihood ratio, of a 75% miss rate against the
       usual one, passes 8, or when the spread swells far past its first value.
    5. Audit. After every tenth reward try half the period, and less often a third, a fifth, a
       seventh or an earlier start, which no miss would reveal. When only every second window pays,
       twice running, try two thirds. No audit falls within a given hold of the last reward.
    6. Unknown hold. Widen the spacing of actions at each hit, up to 1 SD; cut it by 40% at a miss.

    Keep `min_gap` below the hold, and below a quarter of the period: near a third, a rare run loses
    up to 30% of the rewards. A hold shorter than the gap must be given, and still loses some.
    Jitter with no hold costs about 0.05 actions per step of the period, or 0.08 with omissions and
    an unknown hold. A rare string of omissions costs a new search. A change to exactly a third of
    the period waits about 80 intervals for an audit. If every step pays, `period` stays None.

    `carry_over` takes the period, spread, hold and miss rate, unless the period would be under a
    step. The learner then searches as a new one does until one interval bears the period out, so a
    changed period costs nothing extra. Frozen, it trusts the period from the first reward.
    """

    KIND = "period learner"
    MIGRATIONS = (_add_search_fields,)
    _step, _feedback = staticmethod(period_step), staticmethod(period_feedback)

    def __init__(
        self,
        max_period: float = 20_000,
        hold: float | None = None,
        *,
        min_gap: int = 1,
        max_delay: int = 0,
        search_budget: int | None = None,
    ) -> None:
        max_period = math.ceil(check_number("max_period", max_period, 1, MAX_STEPS))
        scalars = {
            "max_period": max_period,
            "min_gap": check_integer("min_gap", min_gap, 1, MAX_STEPS),
            "max_delay": check_integer("max_delay", max_delay, 0, MAX_STEPS),
        }
        if hold is not None:
            hold = max(1, int(check_number("hold", hold, 0, MAX_STEPS, above=True)))
        if search_budget is not None:
            search_budget = check_integer("search_budget", search_budget, 1)
        # Periods 4, 8, 16... The slowest must not come round again within an interval.
        longest = max(max_period, scalars["min_gap"])
        frequencies = 0.5 ** np.arange(longest.bit_length() + 3, 1, -1)
        block = Block(
            PERIOD_LEARNER,
            **scalars,
            search_budget=search_budget or _UNLIMITED,
            given_hold=hold or 0,
            one_try=hold is not None and hold < min_gap,
            hold=math.ceil(_TRUSTED_HOLD * min(hold or 1, max_period)),
            frequencies=frequencies,
            weights=frequencies.size,
            miss_rate=FIRST_MISS_RATE,
            usual_miss_rate=FIRST_MISS_RATE,
        )
        super().__init__(block, {**scalars, "hold": hold, "search_budget": search_budget})

    def saved_fields(self) -> SavedFields:
        return {**super().saved_fields(), **_SAVED}

    def after_loading(self) -> None:
        super().after_loading()
        self._check_past("last_reward", "search_began", "onset", "trial_first", "trial_last")
        s, period = self.block, self.block["period"]
        tracking = period > 0 and not s["resuming"]
        longest_wait = _LONGEST_WAIT * max(s["hold"], s["min_gap"], s["search_reach"])
        for name, wrong in {
            "period": period < 1 and (period > 0 or s["resuming"]),
            "audit_divisor": s["audit_step"] > 0 and s["audit_divisor"] <= 1,
            "next_search": not period and s["next_search"] > self.now + longest_wait,
            "reset_step": s["reset_step"] > self.now + period + s["min_gap"] and tracking,
            "opens": tracking and not s["opens"] < s["closes"],
        }.items():
            if wrong:
                raise InputError(f"the saved field '{name}' does not fit the others.")
        if period:
            self._remember_phases()

    def _remember_phases(self) -> None:
        self.block["weights"] = self.block["period"] * self.block["frequencies"] % 1

    def _take_knowledge(self, saved: Self, step_ratio: float) -> None:
        """It searches as a new learner does, until one interval bears the saved period out."""
        if saved.period is None:
            return
        if not 1 <= (period := saved.period * step_ratio) <= MAX_STEPS:
            raise InputError(
                f"The saved period would last {period:.3g} steps, and must last from 1 to "
                f"{MAX_STEPS:,}: use a rate nearer to the one that it was learned at."
            )
        own, known = self.block, saved.block
        own["resuming"], own["period"] = True, period
        for name in ("variance", "first_variance"):
            own[name] = min(known[name] * step_ratio**2, period**2)
        for name in ("windows", "miss_rate", "usual_miss_rate"):
            own[name] = known[name]
        own["paid_for"] = min(math.ceil(known["paid_for"] * step_ratio), period)
        # In other steps its errors will differ, so it goes through probation again.
        own["hits"] = known["hits"] if step_ratio == 1 else 0
        if not own["given_hold"]:
            own["hold"] = max(1, min(known["hold"] * step_ratio, period))
            own["hold_growth"] = known["hold_growth"] or FIRST_HOLD_GROWTH
        self._remember_phases()

    @property
    def period(self) -> float | None:
        """The learned period in steps, or None while it knows none."""
        return self.block["period"] or None

    @property
    def spread(self) -> float:
        """The standard deviation of its errors in predicting a reward, in steps."""
        return math.sqrt(self.block["variance"])

    @property
    def periods(self) -> NDArray[np.float64]:
        """Of the oscillators, slowest first."""
        return 1 / self.block["frequencies"]

    @property
    def phases(self) -> NDArray[np.float64]:
        """The oscillators' phases now, in cycles."""
        return (self.now - self.block["reset_step"]) * self.block["frequencies"] % 1

    @property
    def weights(self) -> NDArray[np.float64]:
        """The phases at which it expects a reward, in cycles."""
        return self.block["weights"].copy()
