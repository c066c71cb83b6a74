"""Which of an engine's learners is told what, and when, as docs/cue-agent.md says it.

The learners are passed in. `e` is the reference engine, whose `out` has the outputs by name.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple


class Event(NamedTuple):
    kind: str
    channel: int = 0  # Whose reward it is, or which cue, timer, zone or parameter.
    number: int = 0
    value: float = 0.0
    low: float = 0.0
    high: float = 0.0
    informative: bool = False


ANYONE, TRIALS, ACTS, CUES = range(4)


class Trials:
    """`agent` has begin(), wait(steps), answer(perceived_steps), end(reward) and abort()."""

    def __init__(self, e: Any, agent: Any) -> None:
        self.e, self.out, self.agent = e, e.out, agent
        self.awaits, self.since, self.waited_steps = "first tone", 0, 0

    def _await(self, what: str) -> None:
        self.awaits, self.since = what, self.out.slot

    def end(self, outcome: str, reward: float = 0.0) -> None:
        out = self.out
        if self.awaits not in ("first tone", "beginning"):
            if outcome == "LEARNED":
                self.agent.end(reward)
                out.reward, out.was_correct = reward, reward > 0
                out.episodes += 1
                out.correct += reward > 0
                out.news.add("TD_ERROR")
            elif self.agent:
                self.agent.abort()
            out.skipped += outcome not in ("LEARNED", "TIMED_ONLY")
            out.outcome = outcome
            out.news.add("TRIAL_END")
            self.e.timers[0].running = False
        self._await("first tone")

    def _give_up(self) -> None:
        if self.awaits != "reward":
            self.end("INTERRUPTED")
        else:
            self.end("LEARNED" if self.e.silence_punishes else "UNANSWERED")

    def tone(self, number: int) -> None:
        out, under_way = self.out, self.awaits in ("beginning", "second tone")
        if (number or (2 if under_way else 1)) == 1:
            self._give_up()
            self.e.timers[0].starting = True
            self._await("beginning")
        elif self.awaits == "beginning":
            out.skipped += 1
            out.news.add("TONE")
            self._await("first tone")
        elif under_way:
            out.tone, out.interval_s = 2, (out.slot - self.since) * self.e.s.tick_s
            out.news.add("TONE")
            self._await("estimate")
            if self.e.has_model:
                self.e.request_estimate(0)
            else:
                self.end("NO_MODEL")

    def estimate(self, event: Event) -> None:
        out, timer = self.out, self.e.timers[0]
        if (self.awaits, self.since) != ("estimate", event.number):
            return
        out.seconds, out.low, out.high = event.value, event.low, event.high
        out.informative = event.informative and not timer.veto
        out.news.add("ESTIMATE")
        if not out.informative:
            self.end(timer.veto or "UNINFORMATIVE")
        elif not self.agent:
            self.end("TIMED_ONLY")
        elif out.faults:
            self.end("INTERRUPTED")
        else:
            out.action = self.agent.answer(event.value / self.e.s.step_s)
            out.action_number = self.e.number_action()
            out.news |= {"ANSWER", "TD_ERROR"}
            self._await("reward")

    def claim(self, reward: Event) -> bool:
        gone_out = self.awaits == "reward" and self.since < self.out.slot
        named = reward.channel in (ANYONE, TRIALS) and reward.number in (0, self.out.action_number)
        if gone_out and named:
            self.end("LEARNED", reward.value)
        return gone_out and named

    def advance(self) -> None:
        out, s = self.out, self.e.s
        waited = out.slot - self.since
        if self.awaits == "beginning" and "TRIAL_END" not in out.news:
            out.tone, out.action, out.informative, out.was_correct = 1, -1, False, False
            out.interval_s = out.seconds = out.low = out.high = out.reward = math.nan
            out.news.add("TONE")
            self.awaits, self.waited_steps = "second tone", 0
            if self.agent:
                self.agent.begin()
                out.news.add("TD_ERROR")
        elif self.awaits == "second tone" and self.agent:
            if steps := int(waited * s.tick_s / s.step_s) - self.waited_steps:
                self.agent.wait(steps)
                self.waited_steps += steps
                out.news.add("TD_ERROR")
        elif self.awaits in ("estimate", "reward") and waited > self.e.slots(s.answer_wait_s):
            self._give_up()


@dataclass
class Act:
    number: int
    slot: int
    awaits: bool = True


class Acts:
    """`learner` has step(elapsed), which says whether to act, and feedback(rewarded, steps_ago)."""

    def __init__(self, e: Any, learner: Any) -> None:
        self.e, self.out, self.learner = e, e.out, learner
        self.acts: deque[Act] = deque(maxlen=1024)
        self.not_yet_due: deque[Act] = deque(maxlen=1024)
        self.learner_slot = 0

    def _settle(self, act: Act, reward: float) -> None:
        self.learner.feedback(reward > 0, self.learner_slot - act.slot)
        act.awaits, self.out.act_reward = False, reward
        self.out.rewarded_acts += reward > 0
        self.out.news.add("ACT_OUTCOME")

    def claim(self, reward: Event) -> bool:
        latest = self.out.slot - int(self.e.s.reward_delay_s / self.e.s.tick_s)
        if reward.number:
            meant = [act for act in self.acts if act.number == reward.number]
        else:
            meant = [act for act in self.acts if act.slot <= latest]
        if reward.channel in (ANYONE, ACTS) and meant and meant[-1].awaits:
            self._settle(meant[-1], reward.value)
            return True
        return False

    def drop(self) -> None:
        for act in self.acts:
            act.awaits = False

    def advance(self) -> None:
        e, out = self.e, self.out
        if not self.learner:
            return
        if e.silence_punishes and self.not_yet_due:
            oldest = self.not_yet_due[0]
            if oldest.awaits and out.slot - oldest.slot >= e.slots(e.s.reward_wait_s):
                self._settle(oldest, 0.0)
            if not oldest.awaits:
                self.not_yet_due.popleft()
        out.act_now = self.learner.step(out.elapsed) and not out.faults
        self.learner_slot = out.slot
        if out.act_now:
            out.act_number = e.number_action()
            out.acts += 1
            out.news.add("ACT")
            self.acts.append(Act(out.act_number, out.slot))
            self.not_yet_due.append(self.acts[-1])


class CueTrials:
    """`agent` has start(cues), step(cues, steps), end(reward), abort(), `cues` and `overflows`."""

    def __init__(self, e: Any, agent: Any) -> None:
        self.e, self.out, self.agent = e, e.out, agent
        self.awaits = "cue"
        self.came_on: set[int] = set()
        self.shown: set[int] = set()
        self.began_s = self.stepped_s = self.acted_slot = 0
        self.read_at = self.gap = self.doubt = 0.0
        self.gaps, self.steady = {"brief": 0.0, "long": 0.0}, False

    def _start_lag(self, on: bool, rose: bool, now: float) -> float | None:
        """How many steps ago a trial began, or None. A flickering start cue must first last."""
        elapsed, self.read_at = min(max(now - self.read_at, 0), 2.25), now
        if rose and self.gap:
            kind = "brief" if self.gap < 4.5 else "long"
            self.gaps = {k: n + 1 if k == kind else n * 0.98 for k, n in self.gaps.items()}
        self.gap = 0 if on else self.gap + elapsed
        self.doubt, lag = max(self.doubt + (elapsed if on != self.steady else -elapsed), 0), None
        if self.doubt > 4.5:
            self.steady, self.doubt, lag = on, 0, self.doubt - elapsed if on else None
        if min(self.gaps.values()) > 2.5:  # It flickers: it goes off both briefly and for long.
            return lag
        return 0 if rose else None

    def set_cue(self, cue: int, on: bool, just_now: bool) -> None:
        if on != (cue in self.out.cues):
            self.out.cues ^= {cue}
            self.out.news.add("CUES")
            self.came_on |= {cue} if on and just_now else set()

    def drop(self) -> None:
        if self.awaits != "cue":
            self.agent.abort()
            self.out.skipped_cue_trials += 1
        self.awaits, self.came_on = "cue", set()

    def _end(self, reward: float) -> None:
        self.agent.end(reward)
        self.awaits, self.out.cue_reward = "cue", reward
        self.out.cue_overflows = self.agent.overflows
        self.out.cue_trials += 1
        self.out.rewarded_cue_trials += reward > 0
        self.out.news.add("CUE_OUTCOME")

    def claim(self, reward: Event) -> bool:
        named = reward.number in (0, self.out.cue_action_number)
        if mine := self.awaits == "reward" and reward.channel in (ANYONE, CUES) and named:
            self._end(reward.value)
        return mine

    def advance(self) -> None:
        e, out, s, agent = self.e, self.out, self.e.s, self.agent
        came_on, self.came_on, out.cue_action = self.came_on, set(), 0
        if not agent:
            return
        shown = {cue for cue in out.cues | came_on if cue < agent.cues}
        now_s = out.felt_s if s.cue_clock == "felt" else out.time_s
        on = shown & set(s.start_cues)
        lag = self._start_lag(bool(on), bool(on & came_on), now_s / s.cue_step_s)
        starts = lag is not None
        if self.awaits == "reward" and out.slot - self.acted_slot > e.slots(s.answer_wait_s):
            self._end(0.0) if e.silence_punishes else self.drop()
        if self.awaits == "action" and out.faults:
            self.drop()
        if self.awaits == "reward" or out.faults:
            out.skipped_cue_trials += starts
            return
        if self.awaits == "action" and (starts or now_s - self.began_s > s.cue_trial_s):
            self._end(0.0)
        steps = (now_s - self.stepped_s) / s.cue_step_s
        if starts:
            out.cue_action = agent.start(shown)
            self.awaits, self.began_s = "action", now_s
        elif self.awaits == "action" and (shown != self.shown or steps > 0.999):
            out.cue_action = agent.step(shown, steps)
        else:
            return
        self.shown, self.stepped_s = shown, max(now_s - (lag or 0) * s.cue_step_s, 0)
        if out.cue_action:
            self.awaits, self.acted_slot = "reward", out.slot
            out.cue_action_number = e.number_action()
            out.news.add("CUE_ACTION")
