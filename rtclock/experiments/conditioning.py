"""Classical conditioning: the TD error of the microstimulus model (Ludvig, Sutton and Kehoe 2008).

A cue is followed by a reward, and each starts its own microstimuli. Time runs on between trials.
"""

import copy
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.experiments.claims import Claim, all_hold, gap, listed
from rtclock.experiments.experiment import (
    BaseSettings,
    Figure,
    Findings,
    Positive,
    Seeds,
    Share,
    spread,
)
from rtclock.models.agents.microstimuli import MICROSTIMULI, Microstimuli, fade, read_out
from rtclock.models.agents.td_kernel import ANY_ACTION, DIVERGED, TD, td_step
from rtclock.models.agents.td_learner import PROBLEMS, TDLearner
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import long_kernel
from rtclock.primitives.memory import header, view
from rtclock.scans import Floats
from rtclock.trial_table import Table, stack, table

Integers = NDArray[np.int64]

SOURCE = "Ludvig et al. 2008"
_CUE, _REWARD = 0, 1
_OMITTED = -1
_WINDOW_DELAYS = 3  # Errors are kept for this many cue-to-reward delays after the cue.
_PAUSE_SPREAD = 0.2  # Pauses vary by this share either way, so that nothing predicts the cue.
_SMALL = 0.25  # An error counts as small below this share of the response to the cue.
_MAX_STEPS = 10**9
_MAX_KEPT_ERRORS = 10**8


class Settings(BaseSettings, frozen=True):
    seeds: Seeds = 5
    trials: int = 1000
    step_s: Positive = 0.05
    reward_s: float = 1.0  # after the cue
    early_reward_s: float = 0.5
    pause_s: float = 25.0  # from one cue to the next, on average
    reward_probabilities: tuple[Share, ...] = (0.25, 0.5, 0.75)  # each run beside certain reward
    microstimuli: int = 50
    width: float = 0.08
    decay: float = 0.985
    learning_rate: float = 0.01
    discount: float = 0.98
    trace_decay: float = 0.95

    def __post_init__(self) -> None:
        check_number("reward_s", self.reward_s, 2 * self.step_s)
        latest_s = self.reward_s - self.step_s
        check_number("early_reward_s", self.early_reward_s, self.step_s, latest_s)
        shortest_s = (_WINDOW_DELAYS * self.reward_s + 2 * self.step_s) / (1 - _PAUSE_SPREAD)
        check_number("pause_s", self.pause_s, shortest_s, _MAX_STEPS * self.step_s)
        kept = self.seeds * len(self.probabilities) * self.window
        most = min(_MAX_STEPS // self.steps(self.pause_s), _MAX_KEPT_ERRORS // kept)
        check_integer("trials", self.trials, 1, most)
        self.build()

    @property
    def probabilities(self) -> list[float]:
        return sorted({*self.reward_probabilities, 1.0})

    @property
    def window(self) -> int:
        return _WINDOW_DELAYS * self.steps(self.reward_s)

    def steps(self, seconds: float) -> int:
        return round(seconds / self.step_s)

    def build(self) -> tuple[Microstimuli, TDLearner]:
        stimuli = Microstimuli(2, self.microstimuli, self.width, self.decay)
        return stimuli, TDLearner(
            stimuli.size,
            learning_rate=self.learning_rate,
            discount=self.discount,
            trace_decay=self.trace_decay,
            exploration=0.0,
        )


@long_kernel
def _condition(
    stimuli: Bytes, learner: Bytes, lengths: Integers, reward_steps: Integers, errors: Floats
) -> None:
    """Each trial has its cue at step 0. `errors` gets the TD errors of its first steps."""
    s, t = header(stimuli, MICROSTIMULI), header(learner, TD)
    one, only_state, allowed = np.int64(1), np.int64(0), np.int64(ANY_ACTION)
    for trial in range(lengths.size):
        for step in range(lengths[trial]):
            fade(s, one)
            rewarded = step == reward_steps[trial]
            if step == 0 or rewarded:
                view(s.heights)[_REWARD if rewarded else _CUE] = 1.0
            read_out(s)
            td_step(t, 1.0 * rewarded, only_state, view(s.features)[: s.size], one, allowed)
            if step < errors.shape[1]:
                errors[trial, step] = t.td_error


@dataclass(frozen=True)
class _Run:
    """TD errors, a column per step from the cue: of each trial, then of three probe trials."""

    rewarded: NDArray[np.bool_]
    errors: Floats
    omission: Floats
    early: Floats
    on_time: Floats


def _train(settings: Settings, job: tuple[float, int]) -> _Run:
    probability, seed = job
    rng = np.random.default_rng(seed)
    model = settings.build()

    def play(stimuli: Microstimuli, learner: TDLearner, reward_steps: Integers) -> Floats:
        pauses = rng.uniform(1 - _PAUSE_SPREAD, 1 + _PAUSE_SPREAD, reward_steps.size)
        lengths = (pauses * settings.steps(settings.pause_s)).astype(np.int64)
        errors = np.zeros((reward_steps.size, settings.window))
        _condition(stimuli.block.bytes, learner.block.bytes, lengths, reward_steps, errors)
        return errors

    rewarded = rng.random(settings.trials) < probability
    errors = play(*model, np.where(rewarded, settings.steps(settings.reward_s), _OMITTED))
    if not np.isfinite(errors).all():
        raise InputError(PROBLEMS[DIVERGED])
    due = (_OMITTED, settings.steps(settings.early_reward_s), settings.steps(settings.reward_s))
    probes = [play(*copy.deepcopy(model), np.array([step]))[0] for step in due]
    return _Run(rewarded, errors, *probes)


def _settled_errors(settings: Settings, run: _Run) -> tuple[float, float]:
    """At the cue and at a reward: means over the last fifth of training."""
    late, at = slice(settings.trials * 4 // 5, None), settings.steps(settings.reward_s)
    errors, rewarded = run.errors[late], run.rewarded[late]
    return errors[:, 0].mean(), errors[rewarded, at].mean() if rewarded.any() else math.nan


def _claims(
    settings: Settings, m: dict[str, float], certain: list[_Run], partly: Table, settled: Floats
) -> list[Claim]:
    """`settled` is (probabilities, seeds, 2), from `_settled_errors`."""
    at, early_at = settings.steps(settings.reward_s), settings.steps(settings.early_reward_s)
    cue, first = m["cue_error"], np.mean([run.errors[0, at] for run in certain])
    moved = gap([min(run.errors[0, at], run.errors[-1, 0]) - run.errors[-1, at] for run in certain])
    dip = gap([-run.omission.min() for run in certain])
    surprise = gap([run.early[early_at] - run.on_time[at] for run in certain])
    told = {name: listed(column, ".2f") for name, column in partly.items()}
    at_cue, at_reward = settled[..., 0], settled[np.isfinite(partly["at_reward"]), :, 1]
    steps = [gap(each) for each in (*np.diff(at_cue, axis=0), *-np.diff(at_reward, axis=0))]
    return [
        Claim(
            SOURCE,
            "With training, the TD error moves from the reward to the cue",
            f"At the reward it goes from {first:.2f} to {m['reward_error']:.2f} in "
            f"{settings.trials:,} trials; at the cue it reaches {cue:.2f}",
            moved.above_zero,
        ),
        Claim(
            SOURCE,
            "An omitted reward gives a shallow dip, not a large negative error",
            f"The dip reaches {m['omission_dip']:.3f}, {m['omission_dip_s']:.2f} s after the cue, "
            f"against {cue:.2f} at the cue",
            all_hold(dip.above_zero, dip.mean < _SMALL * cue),
        ),
        Claim(
            SOURCE,
            "An early reward is a surprise, and no large dip follows at the usual time",
            f"{m['early_error']:+.2f} at the early reward, which is {surprise} against one on "
            f"time; the lowest error after it is {m['early_dip']:+.3f}",
            all_hold(surprise.above_zero, -m["early_dip"] < _SMALL * cue),
        ),
        Claim(
            SOURCE,
            "A likelier reward gives a larger error at the cue, and a smaller one when it comes",
            f"Probabilities {told['probability']}: {told['at_cue']} at the cue, and "
            f"{told['at_reward']} at the reward",
            all_hold(*(each.above_zero for each in steps)) if len(at_reward) > 1 else None,
        ),
    ]


def _draw_acquisition(settings: Settings, errors: Floats, figure: Figure) -> None:
    figure.set_size_inches(10, 4)
    within, across = figure.subplots(1, 2, sharey=True)
    times_s = np.arange(settings.window) * settings.step_s
    for trial in sorted({1, math.ceil(settings.trials / 10), settings.trials}):
        within.plot(times_s, errors[trial - 1], ".-", label=f"trial {trial:,}")
    within.set(xlabel="Time since the cue (s)", ylabel="TD error", title="Within a trial")
    trials = np.arange(1, settings.trials + 1)
    across.plot(trials, errors[:, 0], "C3", label="at the cue")
    across.plot(trials, errors[:, settings.steps(settings.reward_s)], "C4", label="at the reward")
    across.set(xlabel="Trial", title="Over training")
    within.legend()
    across.legend()


def _draw_surprises(settings: Settings, probes: Table, partly: Table, figure: Figure) -> None:
    figure.set_size_inches(11, 3.8)
    omitted, early, graded = figure.subplots(1, 3)
    early.sharey(omitted)
    for axes, name in ((omitted, "omitted"), (early, "early")):
        axes.axhline(0, color="0.8", linewidth=1)
        axes.axvline(settings.reward_s, color="0.6", linestyle=":", label="usual reward time")
        axes.plot(probes["time_s"], probes["on_time"], color="0.6", label="reward on time")
        axes.plot(probes["time_s"], probes[name], label=f"reward {name}")
        axes.set(xlabel="Time since the cue (s)", ylabel="TD error", title=f"Reward {name}")
        axes.legend()
    graded.plot(partly["probability"], partly["at_cue"], "C3o-", label="at the cue")
    graded.plot(partly["probability"], partly["at_reward"], "C4o-", label="at a reward")
    graded.set(xlabel="Reward probability", ylabel="TD error", title="Partial reward")
    graded.legend()


def run(settings: Settings) -> Findings:
    jobs = [(chance, seed) for chance in settings.probabilities for seed in settings.each_seed]
    done = dict(zip(jobs, spread(partial(_train, settings), jobs), strict=True))
    runs = {p: [done[p, seed] for seed in settings.each_seed] for p in settings.probabilities}
    at, early_at = settings.steps(settings.reward_s), settings.steps(settings.early_reward_s)
    errors = np.mean([each.errors for each in runs[1.0]], axis=0)
    probes = table(
        time_s=np.arange(settings.window) * settings.step_s,
        on_time=np.mean([each.on_time for each in runs[1.0]], axis=0),
        omitted=np.mean([each.omission for each in runs[1.0]], axis=0),
        early=np.mean([each.early for each in runs[1.0]], axis=0),
    )
    settled = np.array([[_settled_errors(settings, each) for each in runs[p]] for p in runs])
    at_cue, at_reward = settled.mean(axis=1).T
    partly = table(probability=list(runs), at_cue=at_cue, at_reward=at_reward)
    measures = {
        "cue_error": errors[-1, 0],
        "reward_error": errors[-1, at],
        "omission_dip": probes["omitted"].min(),
        "omission_dip_s": probes["time_s"][probes["omitted"].argmin()],
        "early_error": probes["early"][early_at],
        "early_dip": probes["early"][early_at:].min(),
    }
    trials = stack(
        table(
            reward_probability=probability,
            seed=seed,
            trial=np.arange(1, settings.trials + 1),
            reward=each.rewarded,
            cue_error=each.errors[:, 0],
            reward_error=each.errors[:, at],
        )
        for (probability, seed), each in done.items()
    )
    claims = _claims(settings, measures, runs[1.0], partly, settled)
    figures = {
        "acquisition": partial(_draw_acquisition, settings, errors),
        "surprises": partial(_draw_surprises, settings, probes, partly),
    }
    tables = {"trials": trials, "probes": probes, "partial": partly}
    return Findings(claims, measures, tables, figures)
