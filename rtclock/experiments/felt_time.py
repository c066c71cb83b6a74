"""Acting a set time after a cue in a slower and a faster world, on felt time and by the wall clock.

Two cue agents ride one simulated robot, and learn the wait at normal speed. They are then frozen,
and the world changes speed. The event either follows the world's pace, or keeps to the wall clock.
"""

import math
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.experiments.experiment import BaseSettings, Claim, Figure, Findings, spread
from rtclock.experiments.senses import MAX_SCANS, Senses, fitted_model
from rtclock.models.agents.cue_agent import CueAgent
from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.model import TimeModel
from rtclock.simulation.robot import SimulatedRobot
from rtclock.trial_table import Table, stack, table

Floats = NDArray[np.float64]

CLOCKS = {"felt": "felt time", "wall": "the wall clock"}
EVENTS = {"world": "follows the world's pace", "wall": "follows the wall clock"}
KEEPS, FAILS = 0.8, 0.2  # Shares of the rewards at normal speed.
_STEP_S = 0.05
_LIMIT_WAITS = 2.0  # How long a trial lasts.
_CUE = (True,)  # It stays on: a cue that ended would show the event's pace by its length.
_CALIBRATED_S = 3.0
_LEAST_SPEED, _MOST_SPEED = 0.1, 10.0


class Settings(BaseSettings, frozen=True):
    seeds: int = 4
    wait_s: float = 5.0
    tolerance: float = 0.15  # An act pays within this share of the wait, either way.
    speeds: tuple[float, ...] = (0.5, 2.0)  # beside 1
    episodes: int = 80  # of training
    trials: int = 30  # at each speed
    beams: int = 180
    scan_hz: float = 16.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("tolerance", self.tolerance, 0, 0.9, above=True)
        check_integer("episodes", self.episodes, 1)
        check_integer("trials", self.trials, 1)
        for each in self.speeds:
            check_number("each of speeds", each, _LEAST_SPEED, _MOST_SPEED)
        if len(self.all_speeds) < 2:
            raise InputError("speeds must hold a speed other than 1.")
        self.senses.check_intervals((_CALIBRATED_S,), 1)
        check_number("wait_s", self.wait_s, self.all_speeds[-1] / self.scan_hz, above=True)
        scans = self.episodes * self.scans(1) + self.trials * sum(map(self.scans, self.all_speeds))
        if scans * self.seeds > MAX_SCANS:
            raise InputError(f"This needs over {MAX_SCANS:,} scans: use fewer trials or seeds.")

    @property
    def senses(self) -> Senses:
        return Senses(channels=self.beams, scan_hz=self.scan_hz)

    @property
    def all_speeds(self) -> list[float]:
        return sorted({1.0, *self.speeds})

    def scans(self, speed: float) -> int:
        """In a trial, which has room for the later of the two events."""
        return math.ceil(_LIMIT_WAITS * self.wait_s * self.scan_hz / min(speed, 1))


def _live_through(robot: SimulatedRobot, clock: FeltClock, scans: int) -> dict[str, Floats]:
    """How long each of the next scans lasts, on each clock."""
    felt_s = [clock.seconds]
    for ranges_m in robot.record(scans / robot.scan_hz).ranges_m:
        clock.update(ranges_m)
        felt_s.append(clock.seconds)
    return {"felt": np.diff(felt_s), "wall": np.full(scans, 1 / robot.scan_hz)}


def _play(settings: Settings, agent: CueAgent, scans_s: Floats, due_s: float) -> Table:
    """One trial. `due_s` and the result are by the wall clock; the agent knows only `scans_s`."""
    action, now_s = agent.start(_CUE), 0.0
    for scan, steps in enumerate((scans_s / _STEP_S).tolist(), 1):
        if action:
            break
        now_s = scan / settings.scan_hz
        action = agent.step(0.0, _CUE, steps)
    paid = bool(action) and abs(now_s / due_s - 1) <= settings.tolerance
    agent.end(paid)
    return table(due_s=due_s, acted_s=now_s if action else math.nan, reward=paid)


def _one_seed(settings: Settings, model: TimeModel, seed: int) -> Table:
    """The clock runs on through each change of speed, so the tests include its catching up."""
    robot, felt = SimulatedRobot(seed, settings.beams, settings.scan_hz), FeltClock(model)
    agents, rows = {clock: CueAgent(1, 2, seed, situations=1) for clock in CLOCKS}, []
    phases = [("training", 1.0, settings.episodes, ["world"])]
    phases += [("frozen", speed, settings.trials, list(EVENTS)) for speed in settings.all_speeds]
    for phase, speed, trials, events in phases:
        robot.speed = speed
        for trial in range(1, trials + 1):
            scans_s = _live_through(robot, felt, settings.scans(speed))
            for event, (clock, agent) in product(events, agents.items()):
                agent.frozen = phase == "frozen"
                due_s = settings.wait_s / (speed if event == "world" else 1)
                labels = table(phase=phase, speed=speed, event=event, clock=clock)
                played = _play(settings, agent, scans_s[clock], due_s)
                rows.append(table(seed=seed, **labels, trial=trial, **played))
    return stack(rows)


def _rows(trials: Table, **wanted: object) -> NDArray[np.bool_]:
    return np.all([trials[name] == value for name, value in wanted.items()], axis=0)


def _rewarded(settings: Settings, trials: Table, event: str, clock: str) -> Floats:
    """The share of frozen trials that paid: (seeds, speeds)."""
    paid = trials["reward"][_rows(trials, phase="frozen", event=event, clock=clock)]
    return paid.reshape(settings.seeds, -1, settings.trials).mean(axis=2)


def _claim(settings: Settings, event: str, clock: str, shares: Floats) -> Claim:
    """It must hold on every seed, at every speed."""
    normal, suits = np.equal(settings.all_speeds, 1), (event == "world") == (clock == "felt")
    usual, changed = shares[:, normal], shares[:, ~normal]
    holds = changed >= KEEPS * usual if suits else changed < FAILS * usual
    share = f"at least {KEEPS:.0%}" if suits else f"under {FAILS:.0%}"
    measured = "; ".join(
        f"{each.mean():.0%} ({each.min():.0%} to {each.max():.0%}) at {speed:g}x"
        for speed, each in zip(settings.all_speeds, shares.T, strict=True)
    )
    return Claim(
        "rtclock",
        f"If the event {EVENTS[event]}, the agent on {CLOCKS[clock]} keeps {share} of its rewards",
        f"Trials rewarded, with the range over seeds: {measured}",
        holds.all() if (usual > 0.5).all() else None,  # Else it had not learned the wait.
    )


def _draw(settings: Settings, trials: Table, figure: Figure) -> None:
    figure.set_size_inches(9.5, 7)
    speeds, places = np.array(settings.all_speeds), np.arange(len(settings.all_speeds))
    columns = figure.subplots(2, len(EVENTS), sharex=True, sharey="row").T
    for event, (times, rewards) in zip(EVENTS, columns, strict=True):
        due_s = settings.wait_s / (speeds if event == "world" else np.ones_like(speeds))
        low_s, height_s = due_s * (1 - settings.tolerance), due_s * 2 * settings.tolerance
        times.bar(places, height_s, 0.8, low_s, color="0.88", label="when an act pays")
        for index, (clock, name) in enumerate(CLOCKS.items()):
            across, color = places + 0.36 * (index - 0.5), f"C{index}"
            rows = _rows(trials, phase="frozen", event=event, clock=clock)
            at = across[np.searchsorted(speeds, trials["speed"][rows])]
            at += 0.24 * (trials["trial"][rows] / settings.trials - 0.5)
            times.plot(at, trials["acted_s"][rows], ".", color=color, ms=3, label=f"on {name}")
            shares = _rewarded(settings, trials, event, clock)
            bars = rewards.bar(across, shares.mean(axis=0), 0.34, color=color, alpha=0.6)
            rewards.bar_label(bars, [f"{each:.0%}" for each in shares.mean(axis=0)], padding=9)
            rewards.plot(across, shares.T, "k.", ms=4)
        times.set(title=f"The event {EVENTS[event]}", ylim=(0, None))
        rewards.set(xlabel="The world's speed", ylim=(-0.03, 1.12))
        rewards.set_xticks(places, [f"{speed:g}x" for speed in speeds])
    columns[0, 0].set(ylabel="Each act, in trial order (s after the cue)")
    columns[0, 1].set(ylabel="Share of trials rewarded (dots: seeds)")
    figure.legend(*times.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def run(settings: Settings) -> Findings:
    model = fitted_model(settings.senses, _CALIBRATED_S, settings.seed)
    trials = stack(spread(partial(_one_seed, settings, model), settings.each_seed))
    shares = {pair: _rewarded(settings, trials, *pair) for pair in product(EVENTS, CLOCKS)}
    changed = np.not_equal(settings.all_speeds, 1)
    return Findings(
        [_claim(settings, *pair, each) for pair, each in shares.items()],
        {f"{c}_clock_{e}_event": each[:, changed].mean() for (e, c), each in shares.items()},
        {"trials": trials},
        {"rescaling": partial(_draw, settings, trials)},
    )
