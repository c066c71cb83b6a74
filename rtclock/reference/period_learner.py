"""The rules of `PeriodLearner`, from its docstring, with a tick counter for its oscillators.

That the two act alike shows that the oscillators are one way to count, and no more.
"""

import math
from dataclasses import dataclass, field

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class _Trial:
    """A window that will count as a miss if it closes and all its actions fail."""

    actions: list[int] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)
    closed: bool = False


@dataclass
class CountingLearner:
    max_period: int
    hold: int | None = None
    min_gap: int = 1
    max_delay: int = 0
    search_budget: int | None = None

    def __post_init__(self) -> None:
        self.now = self.windows = self.paid_for = 0
        self.last_action = -math.inf
        self.trusted_hold: float = math.ceil(0.9 * min(self.hold or 1, self.max_period))
        self.miss_rate = self.usual_miss_rate = 0.2
        self._begin_search()

    def _begin_search(self) -> None:
        self.period = self.evidence = 0.0
        self.last_reward = self.first_action = 0
        self.resuming, self.fine_reach = False, 0
        self.onsets: list[int] = []  # The first action that each reward of this search paid.
        self.unrewarded, self.next_search = 0, 0.0
        self.periods_apart: list[int] = []  # of the latest hits
        self.trial: _Trial | None = None

    @property
    def _reach(self) -> int:
        if self._tracking:
            pause = max(self.period - (self.hold or 0), 0.05 * self.period)
            return max(1, int(min(self.trusted_hold, 0.2 * self.period, pause)))
        return 1 if self.resuming and not self.hold else self.fine_reach or int(self.trusted_hold)

    @property
    def _tracking(self) -> bool:
        return self.period > 0 and not self.resuming

    def carry_over(self, saved: "CountingLearner", step_ratio: float) -> None:
        if not saved.period:
            return
        self.resuming, self.period = True, saved.period * step_ratio
        self.variance: float = min(saved.variance * step_ratio**2, self.period**2)
        self.first_variance: float = min(saved.first_variance * step_ratio**2, self.period**2)
        self.windows, self.miss_rate = saved.windows, saved.miss_rate
        self.usual_miss_rate = saved.usual_miss_rate
        self.paid_for = int(min(math.ceil(saved.paid_for * step_ratio), self.period))
        self.hits: int = saved.hits if step_ratio == 1 else 0
        self.misses = 0
        if not self.hold:
            self.trusted_hold = max(1, min(saved.trusted_hold * step_ratio, self.period))
            self.growth: float = 1.25 if saved.hold else saved.growth

    @property
    def _spacing(self) -> int:
        return max(self._reach, self.min_gap)

    @property
    def _audit(self) -> float:
        """A divisor of the period to try, 1 to open the window early, or 0."""
        if self.periods_apart[-2:] == [2, 2]:
            return 1.5
        if self.hits < (6 if self.variance else 2):
            return 3 if self.hits % 2 else 2
        if self.hits % 20 == 15:
            return (3, 1, 5, 3, 1, 7)[self.hits // 20 % 6]
        return 0 if self.hits % 10 else 2

    @property
    def _window(self) -> tuple[float, float]:
        """When to act, in steps from the expected reward."""
        reach, spacing = self._reach, self._spacing
        room = self.min_gap if self.min_gap <= 0.33 * self.period else 0.7 * self.min_gap
        widest = min(max(0.2 * self.period, room), 0.33 * self.period)
        if self.hold and self.hold < self.min_gap:
            side = math.ceil(self.misses / 2) * (-1) ** (self.misses + 1)
            opens = (reach - 1) / 2 + max(-widest, min(side * reach, widest)) - 0.5
            return opens, opens + reach
        deviations = 3 * math.sqrt(self.variance * (1 + self.misses))
        coarse = spacing if spacing > 1 else 0
        early, late = [deviations], [2 * deviations, coarse]
        if self.hits < 6:
            width = (0.05 * self.period + reach - 1) * math.sqrt(1 + self.misses)
            early += [coarse, width if self.misses or self.variance or reach > 1 else 0]
            late += [width]
        if self._audit == 1 or self.evidence > 4:
            early, late = [*early, spacing], [*late, spacing]
        opens = min(0, reach - 1 - min(max(early), widest)) - 0.5
        return opens, min(max(late), widest) + reach - 0.5

    def step(self, elapsed: int = 1) -> bool:
        self.now += elapsed
        long_skip = elapsed > max(self._spacing, 0.05 * self.period)
        if long_skip and self.trial and not self.trial.closed:
            self.trial = None
        if self._tracking and (overdue := self._offset - self._window[1]) > 0:
            self.origin += self.period * math.ceil(overdue / self.period)
            self.window_acted = False
            if self.trial:
                self.trial.closed = True
                self._settle(self.trial)
        if self.now - self.last_action < self.min_gap:
            return False
        acts = self._track(long_skip) if self._tracking else self._search()
        if acts:
            self.last_action = self.now
        return acts

    @property
    def _offset(self) -> float:
        return self.now - self.origin - self.period

    def _search(self) -> bool:
        if self.now < self.next_search:
            return False
        self.unrewarded += 1
        self.first_action = self.first_action or self.now
        spacing, dither = self._spacing, self.unrewarded * _GOLDEN % 1
        if self.unrewarded >= (self.search_budget or math.inf):
            spacing = int(spacing * 10 * (0.5 + dither))
        elif spacing > self._reach:
            spacing += int((spacing / 8 + 1) * dither)
        self.next_search = self.now + spacing
        return True

    def _track(self, long_skip: bool) -> bool:
        if self.now == self.audit_step:
            return True
        opens, closes = self._window
        too_soon = self.window_acted and self.now - self.last_action < self._spacing
        if too_soon or not opens <= self._offset <= closes:
            return False
        pending = self.trial and self.now - self.trial.actions[-1] <= self.max_delay
        if not (self.window_acted or pending or long_skip):
            self.trial = _Trial()
        if self.trial and not self.trial.closed:
            self.trial.actions.append(self.now)
        self.window_acted = True
        return True

    def _settle(self, trial: _Trial) -> None:
        if trial.closed and trial.failed >= set(trial.actions):
            self.trial = None
            self.misses += 1
            if not self.hold and self.trusted_hold > 1:
                self.trusted_hold, self.growth = max(1, 0.6 * self.trusted_hold), 1.005
            self._weigh_evidence(missed=True)

    def _weigh_evidence(self, missed: bool) -> None:
        self.windows += 1
        self.miss_rate += (missed - self.miss_rate) / min(self.windows + 4, 128)
        self.miss_rate = max(self.miss_rate, 0.01)
        usual = min(self.usual_miss_rate, 0.5)
        odds = 0.75 / usual if missed else 0.25 / (1 - usual)
        self.evidence = max(0, self.evidence + math.log(odds))
        widest_sd = max(0.2 * self.period / 3, self.min_gap / 2)
        swollen = self.variance > max(3 * self.first_variance, widest_sd**2)
        if self.evidence > 8 or swollen:
            self._begin_search()
        if self.evidence == 0:
            self.usual_miss_rate = self.miss_rate

    def feedback(self, rewarded: bool, step: int) -> None:
        """The outcome of the action taken at `step`."""
        if step <= self.last_reward:
            return
        if not rewarded:
            if self.trial:
                self.trial.failed.add(step)
                self._settle(self.trial)
            return
        if not self._tracking:
            self._note_reward(step)
        elif step == self.audit_step:
            self.period, self.hits, self.periods_apart = max(1, self.period / self.divisor), 0, []
        else:
            self._learn(step)
            self.onsets = [step]
        self.last_reward = step
        if self._tracking:
            self._restart(step)

    def _note_reward(self, step: int) -> None:
        self.unrewarded = 0
        reach, can_be_finer = self._reach, self._reach > self.min_gap
        since = step - (self.onsets[-1] if self.onsets else 0)
        if self.last_reward and step - self.last_reward <= reach:
            if can_be_finer and min(since, step - self.first_action) > self.trusted_hold + reach:
                self.fine_reach, self.onsets = max(1, reach // 4), []
        elif self.onsets and can_be_finer and reach > 0.2 * since:
            self.fine_reach, self.onsets = max(1, int(0.1 * since)), []
        elif step != self.first_action or self.last_reward:
            self._note_onset(step)
        self.next_search = min(self.next_search, self.last_action + self._reach)

    def _note_onset(self, step: int) -> None:
        self.onsets.append(step)
        if len(self.onsets) < 2:
            return
        self.paid_for = self.last_reward - self.onsets[-2]
        interval = step - self.onsets[-2]
        if (
            self.resuming
            and abs(interval - self.period) < 3 * math.sqrt(self.variance) + self._spacing
            and interval <= 1.15 * self.max_period + self._spacing
        ):
            self.resuming = False
        elif len(self.onsets) >= 3:
            first, second, third = self.onsets[-3:]
            self._compare(*sorted([second - first, third - second]))

    def _compare(self, short: int, long: int) -> None:
        tolerance = 0.15 * short + self._spacing - 1
        multiple = round(long / short)
        error = long - multiple * short
        if short <= self.max_period + tolerance and abs(error) <= tolerance:
            self.period, self.resuming = (short + long) / (multiple + 1), False
            self.variance = self.first_variance = error**2 / 2
            self.hits, self.misses, self.periods_apart = 0, 0, []
            if not self.hold:
                self.trusted_hold, self.growth = 1, 1.25

    def _learn(self, step: int) -> None:
        since = step - (self._reach - 1) / 2 - self.origin
        error = since - self.period * round(since / self.period)
        periods = max(1, round((step - self.last_reward) / self.period))
        self.periods_apart = [*self.periods_apart[-1:], periods]
        self.hits, self.misses = self.hits + 1, 0
        self.period = max(1, self.period + error / periods / min(self.hits + 2, 32))
        self.variance += (error**2 - self.variance) / min(self.hits + 1, 16)
        self.variance *= self.variance >= 1e-6
        if self.hits <= 6:
            self.first_variance = self.variance
        if not self.hold:
            grown = self.trusted_hold * self.growth
            self.trusted_hold = max(1, min(grown, math.sqrt(self.variance)))
        self._weigh_evidence(missed=False)

    def _restart(self, step: int) -> None:
        self.origin: float = step - (self._reach - 1) / 2
        self.window_acted, self.trial = False, None
        self.audit_step, self.divisor = 0, self._audit
        if self.divisor > 1:
            audit_step = step + int(self.period / self.divisor + 0.5)
            latest = self.origin + self.period + self._window[0] + 0.5
            paid_until = step + max(self.paid_for, (self.hold or 0) - 1)
            if paid_until < audit_step and audit_step + self.min_gap <= latest:
                self.audit_step = audit_step
