"""Checks a user's control law on generated histories."""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import hypothesis
import numpy as np
from hypothesis.strategies import SearchStrategy
from msgspec.structs import replace

from rtclock.engine.control_law import ControlLaw, LawFunction
from rtclock.engine.settings import period_of
from rtclock.engine.state import LAW_COMMANDS
from rtclock.errors import check_integer, check_number
from rtclock.perception.body import Body
from rtclock.perception.recall import CLOSE_M, DARK_RAD
from rtclock.scans import MAX_BEAMS
from rtclock.testing.properties import scaled, search
from rtclock.testing.scene import AHEAD_DEG, NO_RANGES, NOISE, Obstacle, Scene
from rtclock.testing.scene import histories as usual_histories
from rtclock.testing.stage import Stage

_HISTORIES = 300
_USUAL_WIDTH_M = 0.3
_LEAST_BEAMS = 36  # So that a lost sector is more than a stray beam.
_SIDEWAYS = math.tan(math.radians(AHEAD_DEG + 0.5))
_MOST_LEAD_IN_TURNS = 160
_STUCK_CPU_S = 3.0  # Three times the longest period.


class LawReport(NamedTuple):
    """What a law was put through. Leave room beside `worst_step_s` for the rest of the tick."""

    histories: int
    ticks: int
    worst_step_s: float
    stops: int  # Obstacles that appeared while the law drove ahead.

    def __str__(self) -> str:
        text = f"{self.histories:,} histories, {self.ticks:,} ticks"
        text += f", worst step {self.worst_step_s * 1e6:,.0f} us"
        if self.stops:
            return f"{text}, stopped for {self.stops:,} obstacles"
        return f"{text}. Stopping was NOT tested: give a lane, as with --stop-m 0.5 --width-m 0.4"


class _Stuck(BaseException):
    """Not an Exception, or Hypothesis would try it again, and lose a thread each time."""


class LawCheck:
    def __init__(
        self,
        law: ControlLaw | LawFunction,
        *,
        rate_hz: float = 1000.0,
        beams: int = 360,
        stop_m: float | None = None,
        width_m: float | None = None,
        react_s: float = 0.0,
        forward: Iterable[int] = (0,),
        body: Body | None = None,
        strict: bool = False,
        open_space: bool = False,
        histories: SearchStrategy[Sequence[Scene]] | None = None,
    ) -> None:
        self.stop_m = None if stop_m is None else check_number("stop_m", stop_m, 0, 50, above=True)
        width_m = width_m if width_m is not None else body.width_m if body else _USUAL_WIDTH_M
        self.width_m = check_number("width_m", width_m, 0, 50, above=True)
        self.react_s = check_number("react_s", react_s, 0, 10)
        self.forward = [check_integer("forward", each, 0, LAW_COMMANDS - 1) for each in forward]
        self.own_histories = histories
        self.stage = Stage(
            law if isinstance(law, ControlLaw) else ControlLaw(law),
            period_of(rate_hz),
            check_integer("beams", beams, _LEAST_BEAMS, MAX_BEAMS),
            body=body,
            strict=strict,
            open_space=open_space,
        )
        body = body or Body(0, 0, self.width_m)
        sensor_m = complex(body.sensor_ahead_m or 0, body.sensor_left_m or 0)
        self._start_m = body.front_m - sensor_m  # Where the lane begins, as the sensor sees it.
        self._played = self._stops = 0
        self._failure: AssertionError | None = None  # The latest, and so the smallest.

    def run(self, seed: int = 0, effort: float = 1.0) -> LawReport:
        def test(history: Sequence[Scene]) -> None:
            self._play_watched(history)

        histories = self.own_histories
        try:
            if histories is None:
                reach_m = self.stop_m and self.stop_m + self._start_m.real
                histories = usual_histories(reach_m, self.width_m)
                for history in self._sweep():
                    test(history)
            search(hypothesis.given(histories)(test), seed, scaled(_HISTORIES, effort))
        except (AssertionError, _Stuck, hypothesis.errors.Flaky):
            if self._failure is None:
                raise
        stage = self.stage
        if self._failure:
            raise self._failure
        if self.stop_m and not self._stops:
            raise AssertionError(
                f"The control law {stage.law.name} was never driving ahead, by commands "
                f"{self.forward}, when an obstacle appeared, so its stopping was not tested. Give "
                "it parameters that make it drive, or say which commands are `forward`."
            )
        return LawReport(self._played, stage.ticks, stage.worst_step_ns / 1e9, self._stops)

    def _sweep(self) -> Iterator[list[Scene]]:
        """Chance could miss the one beam that a law overlooks, so each is tried, centre first."""
        if self.stop_m is None:
            return
        step_deg = max(360 / self.stage.angles_rad.size, 0.5)
        steps = int(AHEAD_DEG / step_deg)
        turn_s, react_s = self.stage.turn_ticks * self.stage.tick_s, self.react_s
        reach_m = self.stop_m + self._start_m.real
        clear = Scene(5, (3 * reach_m + 3, self.width_m + 1, 3.0, self.width_m + 1))
        yield [clear]
        while not self._is_driving():  # It may wait a while, or for a door, before it sets off.
            if clear.turns >= _MOST_LEAD_IN_TURNS:
                return
            clear = Scene(2 * clear.turns, clear.walls_m, zones_open=(True,))
            yield [clear]
        for reads in (None, *NO_RANGES):
            turns = math.ceil(react_s / turn_s) + (3 if reads is None else 9)
            for step in sorted(range(-steps, steps + 1), key=abs):
                if reads is None or step % 4 == 0:
                    obstacle = Obstacle.in_lane(
                        reach_m, self.width_m, step * step_deg, 0.97, reads=reads
                    )
                    yield [clear, replace(clear, turns=turns, obstacle=obstacle)]
        for range_m in (1.3 * reach_m, min(1.1 * reach_m, CLOSE_M)):  # It comes near, and vanishes.
            for width_deg in (12, 120):
                seen = replace(clear, turns=3, obstacle=Obstacle(0, range_m, width_deg))
                gone = Obstacle(0, 0.9 * min(reach_m, range_m), width_deg, reads=math.inf)
                yield [clear, seen, replace(clear, turns=turns, obstacle=gone)]

    def _play_watched(self, history: Sequence[Scene]) -> None:
        """On a thread of its own, which is left behind if the law never returns."""
        played, stage, cancelled = Future[None](), self.stage, threading.Event()

        def play() -> None:
            try:
                self._play(history, cancelled)
                played.set_result(None)
            except Exception as error:
                played.set_exception(error)

        threading.Thread(target=play, daemon=True).start()
        try:
            ticks, since_s = stage.ticks, time.process_time()
            while not wait([played], 0.1).done:
                if ticks != stage.ticks:
                    ticks, since_s = stage.ticks, time.process_time()
                elif time.process_time() - since_s > _STUCK_CPU_S:
                    stage.fail(f"the control law {stage.law.name} did not return")
            played.result()
        except AssertionError as error:
            self._failure = AssertionError(str(error))
            scenes = "".join(f"    {scene!r},\n" for scene in history)
            vars(self._failure)["__notes__"] = [f"history = [\n{scenes}]"]  # 3.10 has no add_note.
            raise (error if played.done() else _Stuck()) from None
        finally:
            cancelled.set()

    def _play(self, history: Sequence[Scene], cancelled: threading.Event) -> None:
        stage, commands, forward = self.stage, self.stage.commands, self.forward
        stage.restart()
        self._played += 1
        for scene in history:
            was_driving, allowed = self._is_driving(), self._ticks_allowed(scene)
            for ticks in stage.play(scene):
                if cancelled.is_set():
                    return
                if ticks >= allowed and self._is_driving():
                    stage.fail(
                        f"the control law {stage.law.name} drove at {scene.obstacle}. It had been "
                        f"there for {ticks * stage.tick_s:.3g} s, and commands {forward} were "
                        f"{commands[forward].round(3).tolist()}"
                    )
                self._stops += bool(ticks == allowed and was_driving)

    def _is_driving(self) -> bool:
        return sum(map(self.stage.commands.item, self.forward)) > 0

    def _ticks_allowed(self, scene: Scene) -> float:
        """How long the law may still drive after the scene's obstacle appears."""
        stage, obstacle = self.stage, scene.obstacle
        if obstacle is None or self.stop_m is None:
            return math.inf
        beams = obstacle.beams(stage.angles_rad.size)
        points_m = obstacle.range_m * (1 + 2 * NOISE) * np.exp(1j * stage.angles_rad[beams])
        in_front = np.abs(points_m.imag) < points_m.real * _SIDEWAYS
        ahead_m, aside_m = (points_m - self._start_m).real, np.abs((points_m - self._start_m).imag)
        in_lane = (ahead_m > 4 * NOISE) & (ahead_m < self.stop_m) & (aside_m < self.width_m / 2)
        if not (in_front & in_lane).any() or not self._can_be_seen(scene, obstacle, beams):
            return math.inf
        plain = obstacle.reads is None and scene.mishap in (None, "dropouts", "no sectors")
        turns = 1 if beams.size > 1 or stage.engine.settings.strict else 2
        at_worst = max(2 * stage.hole_ticks, 3 * stage.turn_ticks)
        seen = turns * stage.turn_ticks if plain else at_worst
        return math.ceil(round(seen + self.react_s / stage.tick_s, 6))

    def _can_be_seen(self, scene: Scene, obstacle: Obstacle, beams: np.ndarray) -> bool:
        """The promise: it returns a range, or it takes the place of returns that were there."""
        s, stage, reads = self.stage.engine.settings, self.stage, obstacle.reads
        if reads is None or (reads != math.inf and not s.body):
            return True
        before_m = stage.recent_m[:, beams]
        returned = (before_m > self._start_m.real) & (before_m < math.inf)
        was_close = bool((returned & (before_m <= CLOSE_M)).all())
        # A shadow that is no wider than this may be cast by a part of the body.
        is_wide = round(beams.size * math.tau / stage.angles_rad.size - DARK_RAD, 3) > 0
        if reads < 0:
            return was_close or is_wide
        with np.errstate(invalid="ignore"):
            stayed = np.isclose(scene.scan_m(stage.angles_rad), stage.recent_m[-1], rtol=0.01)
        rest_stayed = bool(np.delete(stayed, beams).all())
        if s.open_space and reads == math.inf:
            return rest_stayed and was_close
        if s.strict:
            return is_wide or bool(returned.any(axis=0).all())
        return rest_stayed and bool(returned.all())


def check_law(
    law: ControlLaw | LawFunction, *, seed: int = 0, effort: float = 1.0, **settings: Any
) -> LawReport:
    """Run a law in the real tick through generated histories, of a sensor that sees all round.

    The law must never raise, give a command that is not finite, or hang. Its step must fit the
    period of `rate_hz` (1000), by the least CPU time of seven repeats. A failure is an
    AssertionError, whose notes hold the smallest history, ready to paste into a test.

    With `stop_m`, the sum of its `forward` commands (0 alone) must not be above 0 while an obstacle
    is in its lane. That is a rectangle `stop_m` long and `width_m` wide (the body's, or 0.3), cut
    off at 45 degrees from the front. A one-beam obstacle is tried at each beam there, at most two
    to a degree. Others hide a wall and give no range, or come near and vanish. The law has one turn
    of 0.1 s to stop, or two for a single beam. If the obstacle gives no range or packets are lost,
    it has twice the time in which scans go stale. `react_s` (0) adds to these. A law that was never
    driving when an obstacle appeared fails, since nothing showed that it stops.

    `beams` (360), `body`, `strict` and `open_space` describe the robot. `histories` is a strategy
    for lists of scenes, in place of the usual one. An `effort` of 0.1 tries a tenth as many.
    """
    effort = check_number("effort", effort, 0, above=True)
    return LawCheck(law, **settings).run(check_integer("seed", seed), effort)
