"""Acting a set time after a cue when speeds change: by felt time, the wall clock or distance.

Three cue agents ride one simulated robot, and learn the wait at normal speed. They are then frozen,
and the robot, the people or both change speed. The event follows that change, or keeps its time.
"""

import math
from functools import partial
from itertools import product
from typing import Annotated

import numpy as np
from msgspec import Meta

from rtclock.errors import InputError, check_number
from rtclock.experiments.claims import Claim, all_hold, gap, listed
from rtclock.experiments.experiment import BaseSettings, Count, Figure, Findings, spread
from rtclock.experiments.senses import MAX_SCANS, Senses, fitted_model
from rtclock.models.agents.cue_agent import CueAgent
from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.model import TimeModel
from rtclock.perception.odometer.odometer import Odometer
from rtclock.scans import Floats
from rtclock.simulation.driving import CRUISE
from rtclock.simulation.robot import SimulatedRobot
from rtclock.trial_table import Table, stack, table, where

CLOCKS = {"felt": "felt time", "wall": "the wall clock", "distance": "odometry distance"}
CHANGES = {"both": "the whole world", "robot": "the robot alone", "people": "the people alone"}
EVENTS = {"world": "follows that change", "wall": "keeps its time"}
_STEP_S = 0.05
_LIMIT_WAITS = 2.0  # How long a trial lasts.
_CUE = (True,)  # It stays on: a cue that ended would show the event's pace by its length.
_CALIBRATED_S = 3.0


class Settings(BaseSettings, frozen=True):
    wait_s: float = 5.0
    # An act pays within this share of the wait, either way.
    tolerance: Annotated[float, Meta(gt=0, le=0.9)] = 0.15
    speeds: tuple[Annotated[float, Meta(ge=0.1, le=10)], ...] = (0.5, 2.0)  # beside 1
    episodes: Count = 120  # of training
    trials: Count = 30  # at each speed
    beams: int = 180
    scan_hz: float = 16.0

    def __post_init__(self) -> None:
        if not self.other_speeds:
            raise InputError("speeds must hold a speed other than 1.")
        self.senses.check_intervals((_CALIBRATED_S,), 1)
        check_number("wait_s", self.wait_s, self.all_speeds[-1] / self.scan_hz, above=True)
        tests = len(CHANGES) * self.trials * sum(map(self.scans, self.all_speeds))
        if (self.episodes * self.scans(1) + tests) * self.seeds > MAX_SCANS:
            raise InputError(f"This needs over {MAX_SCANS:,} scans: use fewer trials or seeds.")

    @property
    def senses(self) -> Senses:
        return Senses(channels=self.beams, scan_hz=self.scan_hz)

    @property
    def all_speeds(self) -> list[float]:
        return sorted({1.0, *self.speeds})

    @property
    def other_speeds(self) -> list[float]:
        return sorted(set(self.speeds) - {1.0})

    def scans(self, speed: float) -> int:
        """In a trial, which has room for the later of the two events."""
        return math.ceil(_LIMIT_WAITS * self.wait_s * self.scan_hz / min(speed, 1))


def _live_through(
    robot: SimulatedRobot, clock: FeltClock, odometer: Odometer, scans: int
) -> dict[str, Floats]:
    """How long each of the next scans lasts on each clock. A metre counts as a second."""
    felt_s, driven_m = [clock.seconds], []
    for ranges_m in robot.record(scans / robot.scan_hz).ranges_m:
        clock.update(ranges_m)
        odometer.update(ranges_m)
        felt_s.append(clock.seconds)
        driven_m.append(abs(odometer.motion.x_m))
    wall_s = np.full(scans, 1 / robot.scan_hz)
    return {"felt": np.diff(felt_s), "wall": wall_s, "distance": np.array(driven_m)}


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
    odometer, cruise = Odometer(robot.angles_rad), robot.block["bodies"][:, CRUISE]
    usual, changes = cruise.copy(), [("both", 1.0), *product(CHANGES, settings.other_speeds)]
    phases = [("training", "both", 1.0, settings.episodes)]
    phases += [("frozen", *each, settings.trials) for each in changes]
    for phase, changed, speed, trials in phases:
        robot.speed, cruise[:] = speed if changed == "both" else 1.0, usual
        cruise[0] *= speed if changed == "robot" else 1.0
        cruise[1:] *= speed if changed == "people" else 1.0
        events = list(EVENTS) if speed != 1 else ["world"]
        for trial in range(1, trials + 1):
            scans_s = _live_through(robot, felt, odometer, settings.scans(speed))
            for event, (clock, agent) in product(events, agents.items()):
                agent.frozen = phase == "frozen"
                due_s = settings.wait_s / (speed if event == "world" else 1)
                labels = table(phase=phase, changed=changed, speed=speed, event=event, clock=clock)
                played = _play(settings, agent, scans_s[clock], due_s)
                rows.append(table(seed=seed, **labels, trial=trial, **played))
    return stack(rows)


def _rewarded(settings: Settings, trials: Table, *, usual: bool = False, **wanted: str) -> Floats:
    """The share of frozen trials that paid, at the usual speed or the others: (seeds, speeds)."""
    paid = where(trials, (trials["speed"] == 1) == usual, phase="frozen", **wanted)["reward"]
    return paid.reshape(settings.seeds, -1, settings.trials).mean(axis=2)


def _claim(settings: Settings, trials: Table, changed: str, event: str) -> Claim:
    shares = {c: _rewarded(settings, trials, changed=changed, event=event, clock=c) for c in CLOCKS}
    usual = {clock: _rewarded(settings, trials, usual=True, clock=clock) for clock in CLOCKS}
    leads = [gap((shares["felt"] - shares[rival]).mean(axis=1)) for rival in ("wall", "distance")]
    told = [
        f"{name} {listed(shares[c].mean(axis=0), '.0%')} ({usual[c].mean():.0%})"
        for c, name in CLOCKS.items()
    ]
    learned = min(usual["felt"].min(), usual["wall"].min()) > 0.5
    return Claim(
        "rtclock",
        f"Felt time earns most if the speed of {CHANGES[changed]} changes, and the event "
        + EVENTS[event],
        f"Trials paid at speeds {settings.other_speeds} (and at 1): {'; '.join(told)}",
        all_hold(*(lead.above_zero for lead in leads)) if learned else None,
    )


def _draw(settings: Settings, trials: Table, figure: Figure) -> None:
    figure.set_size_inches(10, 6)
    places = np.arange(len(settings.other_speeds))
    panels = figure.subplots(len(EVENTS), len(CHANGES), sharex=True, sharey=True).flat
    for (event, changed), axes in zip(product(EVENTS, CHANGES), panels, strict=True):
        for index, (clock, name) in enumerate(CLOCKS.items()):
            shares = _rewarded(settings, trials, changed=changed, event=event, clock=clock)
            across = places + 0.28 * (index - 1)
            axes.bar(across, shares.mean(axis=0), 0.26, alpha=0.7, label=f"on {name}")
            axes.plot(across, shares.T, "k.", ms=4)
        axes.set(title=f"Speed of {CHANGES[changed]};\nthe event {EVENTS[event]}")
        axes.set_xticks(places, [f"{speed:g}x" for speed in settings.other_speeds])
    figure.supylabel("Share of trials rewarded (dots: seeds)", size="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def run(settings: Settings) -> Findings:
    model = fitted_model(settings.senses, _CALIBRATED_S, settings.seed)
    trials = stack(spread(partial(_one_seed, settings, model), settings.each_seed))
    together = partial(_rewarded, settings, trials, changed="both")
    claims = [_claim(settings, trials, changed, event) for event in EVENTS for changed in CHANGES]
    measures = {
        f"{clock}_clock_{event}_event": together(event=event, clock=clock).mean()
        for event, clock in product(EVENTS, CLOCKS)
    }
    figures = {"rescaling": partial(_draw, settings, trials)}
    return Findings(claims, measures, {"trials": trials}, figures)
