"""Calling an interval short or long (Lourenço et al. 2020, figures 4 to 7)."""

import math
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from rtclock.errors import check_integer
from rtclock.experiments.claims import Claim, all_hold, either, gap, listed
from rtclock.experiments.experiment import MAX_SEEDS, Figure, Findings, spread
from rtclock.experiments.learning_speed import (
    WINDOW,
    episodes_to_criterion,
    learning_claims,
    measure_learning,
)
from rtclock.experiments.psychometrics import (
    Curve,
    answers,
    choices,
    draw_curve,
    error_bars,
    fit_curve,
    share_differences,
)
from rtclock.experiments.senses import Senses
from rtclock.experiments.training import Trained, TrainingSettings, play, train, walk_through
from rtclock.models.agents.discrimination_task import DiscriminationTask
from rtclock.models.agents.timing_agent import Action, AgentSettings
from rtclock.scans import Floats
from rtclock.trial_table import Table, stack, table, where

SOURCE = "Lourenço et al."
_NEAR_WEBER = 0.03
_SETTLED_SHARE = 0.75  # The last three quarters of training count as settled.
_EARLY_EPISODES = (0, 20)  # Figure 4 shows these phases, and the end of training.
_FIGURE_4_STEPS = 2
_NEAR_IN_ACCURACY = 0.1
_MOST_LABELS = 16

# Second-hand: accuracies from the modelling code in harvardschoolofmouse/RPE-Modeling, which does
# not give their origin. The task is that of Soares, Atallah and Paton 2016.
MOUSE_TASK = DiscriminationTask((0.6, 1.05, 1.26, 1.74, 1.95, 2.4), boundary_s=1.5)
MOUSE_CHOICES = table(
    interval_s=MOUSE_TASK.intervals_s,
    share_long=(1 - 0.98, 1 - 0.94, 1 - 0.82, 0.71, 0.85, 0.94),
    **dict.fromkeys(("low", "high", "trials"), math.nan),
)


class Settings(TrainingSettings, frozen=True):
    mouse_like: Senses = Senses("ou", "paper", channels=13, scan_hz=33.333, samples=5)
    mouse_like_episodes: Annotated[int, Meta(ge=WINDOW)] = 2000
    # Algorithm 1 as printed goes round the same trials.
    printed_episodes: Annotated[int, Meta(ge=WINDOW, le=10**6)] = 20_000
    # For the learning speed under 15% noise. 0 leaves it out.
    noise_seeds: Annotated[int, Meta(ge=0, le=MAX_SEEDS)] = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("episodes", self.episodes, WINDOW)
        self.on_mouse_task()

    def on_mouse_task(self) -> TrainingSettings:
        episodes = self.mouse_like_episodes
        return TrainingSettings(
            self.seed, self.seeds, episodes, MOUSE_TASK, self.mouse_like, self.agent
        )


def _train_all(settings: TrainingSettings) -> list[Trained]:
    return spread(partial(train, settings, settings.model()), settings.each_seed)


def _settled(runs: list[Trained]) -> Table:
    trials = stack(run.trials for run in runs)
    late = trials["trial"] > (1 - _SETTLED_SHARE) * trials["trial"].max()
    return where(trials, late & (trials["outcome"] != "uninformative"))


def _play_again(settings: Settings, agent: AgentSettings, episodes: int, run: Trained) -> Trained:
    """A new agent on the same perceived intervals, which repeat if there are too few."""
    seed = run.agent.settings["seed"]
    perceived = {name: np.resize(column, episodes) for name, column in run.perceived.items()}
    learner = agent.build(seed)
    return Trained(learner, perceived, play(learner, settings.task, perceived, seed))


def _td_errors(settings: Settings, runs: list[Trained]) -> Table:
    """Figure 4: each seed's TD error at each step of one trial, at three phases of training."""
    task, phases = settings.task, []
    interval_s = min(task.intervals_s, key=lambda s: abs(s / task.step_s - _FIGURE_4_STEPS))
    for episodes in (*_EARLY_EPISODES, settings.episodes):
        agents = (_play_again(settings, settings.agent, episodes, run).agent for run in runs)
        walks = [walk_through(agent, task, interval_s) for agent in agents]
        for seed, walk in zip(settings.each_seed, walks, strict=True):
            steps = {name: walk[name] for name in ("interval_s", "step", "state", "td_error")}
            phases.append(table(after_episodes=episodes, seed=seed, **steps))
    return stack(phases)


def _q_values(settings: Settings, runs: list[Trained]) -> Table:
    """Figure 5: each trained agent's values through the shortest and the longest interval."""
    ends_s = min(settings.task.intervals_s), max(settings.task.intervals_s)
    return stack(
        table(seed=seed, **walk_through(run.agent, settings.task, interval_s))
        for seed, run in zip(settings.each_seed, runs, strict=True)
        for interval_s in ends_s
    )


def _learning_claims(settings: Settings, td: Table, q: Table, m: dict[str, float]) -> list[Claim]:
    errors = td["td_error"].reshape(len(_EARLY_EPISODES) + 1, settings.seeds, -1)
    first, last = errors[[0, -1], :, -2:]
    (cue_first, reward_first), (cue_last, reward_last) = first.mean(axis=0), last.mean(axis=0)
    rise, fall = gap((last - first)[:, 0]), gap((abs(first) - abs(last))[:, 1])
    right = q["greedy_is_correct"].reshape(settings.seeds, -1).all(axis=1)
    return [
        Claim(
            f"{SOURCE}, figure 4",
            "With learning, the TD error rises at the second tone and falls at the reward",
            f"At the tone it goes from {cue_first:+.2f} to {cue_last:+.2f} ({rise}), and at the "
            f"reward from {reward_first:+.2f} to {reward_last:+.2f} (smaller by {fall})",
            all_hold(rise.above_zero, fall.above_zero),
        ),
        Claim(
            f"{SOURCE}, figure 5",
            "The highest Q-values spell out the correct trial, for the shortest and the longest",
            f"They do on {right.sum()} of {right.size} seeds",
            right.all(),
        ),
        Claim(
            f"{SOURCE}, Algorithm 1",
            "The algorithm as printed learns the task (with our values: the paper gives none)",
            f"{m['printed_accuracy']:.0%} correct late in {settings.printed_episodes:,} episodes, "
            f"or {m['reordered_accuracy']:.0%} with traces updated before weights; TimingAgent "
            f"has {m['accuracy']:.0%} in {settings.episodes:,}",
            m["printed_accuracy"] > max(0.5, m["accuracy"] - _NEAR_IN_ACCURACY),
        ),
    ]


def _error_claim(task: DiscriminationTask, wrong_s: Floats) -> Claim:
    source, claim = f"{SOURCE}, figure 6", "Most misclassified are the intervals at the boundary"
    if not wrong_s.size:
        return Claim(source, claim, "There were no wrong answers to count", None)
    distinct_s, counts = np.unique(wrong_s, return_counts=True)
    below = [each for each in task.intervals_s + task.probes_s if each <= task.boundary_s]
    above = [each for each in task.intervals_s + task.probes_s if each > task.boundary_s]
    commonest_s = distinct_s[counts.argmax()]
    measured = (
        f"{wrong_s.size} wrong answers, most often at {commonest_s:g} s; mean {wrong_s.mean():.2f} "
        f"s and median {np.median(wrong_s):.2f} s (the paper: 1.65 and 1.8 s)"
    )
    return Claim(source, claim, measured, commonest_s in (max(below), min(above)))


def _fit_claim(senses: Senses, fit: Curve, mice: Curve) -> Claim:
    """It has no verdict, since the senses were chosen to give this Weber ratio."""
    differences = listed(100 * share_differences(fit, mice), "+.0f")
    return Claim(
        "rtclock",
        f"A fit, not a test: senses chosen to give the mice's Weber ratio ({senses.label})",
        f"{fit.weber_ratio:.3f} against {mice.weber_ratio:.3f}; the shares of long answers "
        f"differ from the mice's by {differences} points",
        None,
    )


def _weber_claim(senses: Senses, ours: Curve, mice: Curve) -> Claim:
    source = f"{SOURCE}, figure 7"
    claim = f"The Weber ratio is the mice's, to {_NEAR_WEBER:g}: {senses.label}"
    if math.isnan(ours.weber_ratio):
        return Claim(source, claim, "Long answers do not rise with the interval", False)
    measured = f"{ours.weber_ratio:.3f}, against {mice.weber_ratio:.3f} (second-hand) for mice"
    return Claim(source, claim, measured, abs(ours.weber_ratio - mice.weber_ratio) <= _NEAR_WEBER)


def _share_correct(trials: Table) -> float:
    return float(trials["correct"].mean()) if trials["correct"].size else math.nan


def _label_steps(axes: Figure, states: NDArray[np.str_]) -> None:
    named = np.flatnonzero(states != "interval")
    axes.set_xticks(named, states[named])
    waits = np.flatnonzero(states == "interval")
    labels = np.arange(1, waits.size + 1) if waits.size <= _MOST_LABELS else [""] * waits.size
    axes.set_xticks(waits, labels, minor=True)


def _draw_learning(learners: dict[str, list[Trained]], figure: Figure) -> None:
    axes = figure.subplots()
    for name, runs in learners.items():
        rows = np.array([each.trials["correct"] for each in runs])
        totals = np.cumsum(np.pad(rows, ((0, 0), (1, 0))), axis=1)
        episodes = np.arange(1, rows.shape[1] + 1)
        since = np.maximum(episodes - WINDOW, 0)
        recent = (totals[:, episodes] - totals[:, since]) / (episodes - since)
        axes.semilogx(episodes, recent.mean(axis=0), label=name)
        axes.fill_between(episodes, recent.min(axis=0), recent.max(axis=0), alpha=0.2)
    axes.set(xlabel="Episode", ylabel=f"Share correct in the last {WINDOW}", ylim=(-0.02, 1.02))
    axes.set_title("Learning: the mean and range over seeds. Longer runs repeat the same trials.")
    figure.legend(loc="outside lower center", ncols=len(learners))


def _draw_td_errors(td: Table, figure: Figure) -> None:
    axes = figure.subplots()
    axes.axhline(0, color="0.8", linewidth=1)
    steps = td["step"].max() + 1
    for episodes in np.unique(td["after_episodes"]):
        errors = where(td, after_episodes=episodes)["td_error"].reshape(-1, steps)
        axes.plot(errors.mean(axis=0), "o-", label=f"after {episodes} episodes")
        axes.fill_between(range(steps), errors.min(axis=0), errors.max(axis=0), alpha=0.2)
    _label_steps(axes, td["state"][:steps])
    axes.set(xlabel="Step", ylabel="TD error: mean and range over seeds")
    axes.set_title(f"The TD error in a correct {td['interval_s'][0]:g} s trial (figure 4)")
    axes.legend()


def _draw_q_values(q: Table, figure: Figure) -> None:
    figure.set_size_inches(7.5, 6)
    seed = q["seed"][0]
    figure.suptitle(f"Q-values after training, seed {seed}; dots mark the choice (figure 5)")
    for axes, interval_s in zip(figure.subplots(2), np.unique(q["interval_s"]), strict=True):
        steps = where(q, q["state"] != "reward", seed=seed, interval_s=interval_s)
        values = np.array([steps[f"q_{action.name.lower()}"] for action in Action])
        for action in Action:
            chosen = (values.argmax(axis=0) == action).tolist()
            axes.plot(values[action], "o-", markevery=chosen, label=action.name.lower())
        _label_steps(axes, steps["state"])
        axes.set(xlabel="Step", ylabel="Q-value", title=f"An interval of {interval_s:g} s")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside center right")


def _draw_errors(task: DiscriminationTask, wrong_s: Floats, figure: Figure) -> None:
    axes = figure.subplots()
    intervals_s = np.unique(task.intervals_s + task.probes_s)
    counts = (wrong_s == intervals_s[:, None]).sum(axis=1)
    axes.bar(intervals_s, counts, 0.7 * np.diff(intervals_s).min())
    axes.axvline(task.boundary_s, color="k", linestyle=":", label="boundary")
    axes.set(xlabel="True interval (s)", ylabel="Wrong answers, all seeds", xticks=intervals_s)
    axes.set_title("Misclassified intervals, once settled (figure 6)")
    axes.legend()


def _draw_psychometric(
    settings: Settings, ours: Curve, fit: Curve, mice: Curve, figure: Figure
) -> None:
    figure.set_size_inches(13, 5)
    own_task, mouse_task, difference = figure.subplots(1, 3)
    for axes, curve, label in (
        (own_task, ours, settings.senses.label),
        (mouse_task, fit, settings.mouse_like.label),
        (mouse_task, mice, "mice (second-hand, no counts)"),
    ):
        draw_curve(axes, curve, f"{label}\nWeber ratio {curve.weber_ratio:.3f}")
    own_task.set_title("The experiment's task (figure 7)")
    mouse_task.set_title("The mice's task, with senses fitted to them")
    for axes, task in ((own_task, settings.task), (mouse_task, MOUSE_TASK)):
        boundary_s = task.boundary_s
        axes.axvline(boundary_s, color="0.5", linestyle=":", label=f"boundary, {boundary_s:g} s")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14))
    points, bars = 100 * share_differences(fit, mice), 100 * error_bars(fit.points)
    difference.axhline(0, color="0.8", linewidth=1)
    difference.errorbar(fit.points["interval_s"], points, bars, fmt="o", ms=4, capsize=3)
    difference.set(xlabel="True interval (s)", ylabel="Long answers: fit less mice (points)")
    difference.set_title("What the fit leaves unexplained")


def run(settings: Settings) -> Findings:
    runs, mouse_runs = _train_all(settings), _train_all(settings.on_mouse_task())
    printed, reordered = (
        spread(partial(_play_again, settings, agent, settings.printed_episodes), runs)
        for agent in (AgentSettings("paper"), AgentSettings("paper", printed_order=False))
    )
    settled = _settled(runs)
    wrong_s = where(answers(settled), correct=False)["interval_s"]
    ours, mouse_like = fit_curve(choices(settled)), fit_curve(choices(_settled(mouse_runs)))
    mice = fit_curve(MOUSE_CHOICES)
    curves = {"agent": ours, "mouse_like": mouse_like, "mice_second_hand": mice}
    td, q = _td_errors(settings, runs), _q_values(settings, runs)
    episodes = [episodes_to_criterion(each.trials["correct"]) for each in runs]
    measures = {
        "accuracy": _share_correct(settled),
        "episodes_to_85_percent": np.median(episodes),
        "midpoint_s": ours.midpoint_s,
        "weber_ratio": ours.weber_ratio,
        "mouse_like_weber_ratio": mouse_like.weber_ratio,
        "printed_accuracy": _share_correct(_settled(printed)),
        "reordered_accuracy": _share_correct(_settled(reordered)),
    }
    by_senses = {
        "these senses": _weber_claim(settings.senses, ours, mice),
        "senses fitted to it": _weber_claim(settings.mouse_like, mouse_like, mice),
    }
    claims = [
        *_learning_claims(settings, td, q, measures),
        either("senses", by_senses),
        _fit_claim(settings.mouse_like, mouse_like, mice),
        _error_claim(settings.task, wrong_s),
    ]
    tables = {
        "trials": stack(each.trials for each in runs),
        "mouse-like-trials": stack(each.trials for each in mouse_runs),
        "td-errors": td,
        "q-values": q,
        "psychometric": stack(table(curve=name, **c.points) for name, c in curves.items()),
    }
    if settings.noise_seeds:
        seeds = range(settings.seed, settings.seed + settings.noise_seeds)
        tables["learning-speed"] = measure_learning(settings.agent, seeds)
        claims += learning_claims(tables["learning-speed"])
    learners = {
        f"TimingAgent, method {settings.agent.method}": runs,
        "Algorithm 1 as printed": printed,
        "Algorithm 1, traces first": reordered,
    }
    drawings = {
        "learning": partial(_draw_learning, learners),
        "td-error": partial(_draw_td_errors, td),
        "q-values": partial(_draw_q_values, q),
        "misclassified": partial(_draw_errors, settings.task, wrong_s),
        "psychometric": partial(_draw_psychometric, settings, ours, mouse_like, mice),
    }
    return Findings(claims, measures, tables, drawings)
