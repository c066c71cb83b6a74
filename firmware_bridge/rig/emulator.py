"""A rig on a pseudo-terminal: the firmware's own protocol code, wired to an apparatus."""

import math
import os
import random
import time
from collections import Counter
from typing import Any

from firmware_bridge.emulators.terminal import Emulator
from firmware_bridge.rig.firmware import rig_protocol as wire
from firmware_bridge.rig.firmware.rig_settings import ACT_ANSWER_MS, TRIAL_ANSWER_MS
from firmware_bridge.rig.state import CUES
from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents.discrimination_task import DiscriminationTask, draw_trial, judge
from rtclock.models.agents.timing_agent import Action
from rtclock.models.periodic.fixed_interval_task import (
    FixedIntervalTask,
    interval_advance,
    interval_collect,
)

_MILLISECOND_S = 0.001
_RESPONSE_MS = 1000
_ANSWERS = {"short": int(Action.SHORT), "long": int(Action.LONG)}


class Trials:
    """Pause, tone, interval, tone; then an answer or a time-out."""

    task = wire.DISCRIMINATION

    def __init__(self, task: DiscriminationTask, seed: int) -> None:
        self.counts = {"trials": 0, "answered": 0, "correct": 0}
        self._block = task.build(seed)
        self._pause_ms = round(task.pause_s * 1000)
        self._tones = 0  # of this trial, so far
        self._due_ms: int | None = None
        self._trial = draw_trial(self._block.bytes)
        judge(task.build(seed).bytes, *self._trial, 0)  # Compiles now, not during a trial.

    def advance(self, device: wire.Device, now_ms: int) -> float:
        """Do what is due, and return when more will be."""
        if self._due_ms is None or not device.session:
            self._tones, self._due_ms = 0, now_ms + self._pause_ms
        elif now_ms >= self._due_ms:
            self._tones += 1
            if self._tones == 1:
                self._trial = draw_trial(self._block.bytes)
                self.counts["trials"] += 1
                device.tone(1, now_ms)
                self._due_ms = now_ms + round(self._trial[0] * 1000)
            elif self._tones == 2:
                device.tone(2, self._due_ms)  # If this thread is late, the host can tell.
                self._due_ms = now_ms + _RESPONSE_MS
            else:
                self._tones, self._due_ms = 0, now_ms + self._pause_ms
        return self._due_ms if device.session else math.inf

    def respond(self, output: str) -> float | None:
        """The reward for a pulse on this output, or None if it must not be learned from."""
        if self._tones != 2:
            return None
        self._tones, self._due_ms = 0, None
        interval_s, is_probe = self._trial
        correct, reward = judge(self._block.bytes, interval_s, is_probe, _ANSWERS[output])
        self.counts["answered"] += 1
        self.counts["correct"] += correct
        return None if is_probe else reward


class Feeder:
    """A fixed-interval schedule, in steps of a millisecond."""

    task = wire.FIXED_INTERVAL

    def __init__(self, task: FixedIntervalTask, seed: int) -> None:
        self._block = task.build(_MILLISECOND_S, seed)
        self.counts = {"acts": 0, "offered": 0, "collected": 0}
        self._now_ms = 0
        spare = task.build(_MILLISECOND_S, seed).bytes  # to compile now, not during a run
        interval_advance(spare, 1)
        interval_collect(spare)

    def advance(self, device: wire.Device, now_ms: int) -> float:
        if now_ms > self._now_ms:
            interval_advance(self._block.bytes, now_ms - self._now_ms)
            self._now_ms = now_ms
        self.counts["offered"] = self._block["offered"]
        return math.inf

    def respond(self, output: str) -> float | None:
        collected = interval_collect(self._block.bytes)
        self.counts["acts"] += 1
        self.counts["collected"] += collected
        return float(collected)


Task = DiscriminationTask | FixedIntervalTask

_TASKS: dict[str, list[type[Task]]] = {
    "discrimination": [DiscriminationTask],
    "fixed-interval": [FixedIntervalTask],
    "both": [DiscriminationTask, FixedIntervalTask],
}
_OUTPUT_TASKS = {name: task for (task, _), name in wire.ACTION_OUTPUTS.items()}
_LONGEST_WAIT_MS = 10


def damage(line: bytes, rng: random.Random) -> bytes:
    """The line dropped, repeated, cut short, with a bit flipped, or after some noise."""
    at = rng.randrange(len(line))
    flipped = line[:at] + bytes([line[at] ^ 1 << rng.randrange(8)]) + line[at + 1 :]
    return rng.choice([b"", line * 2, line[:at], flipped, rng.randbytes(at) + line])


class _Outputs(wire.Outputs):
    def __init__(self) -> None:
        self.fresh: list[str] = []
        self.levels: dict[int, float] = {}

    def pulse(self, name: str, size: int, now_ms: int) -> bool:
        self.fresh.append(name)
        return True

    def drive(self, channel: int, value: int) -> None:
        self.levels[channel] = value / wire.FULL_SCALE

    def make_safe(self) -> None:
        self.levels.clear()


class RigEmulator(Emulator):
    """While open, a rig that plays `task` is on a pseudo-terminal that is linked from `path`.

    The task is "discrimination", "fixed-interval", "both", or one's specification.
    A share `error_rate` of the lines, each way, are damaged. It runs the firmware's protocol code,
    and stops scheduling trials when the host sends tones or rewards.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        task: str | Task = "discrimination",
        seed: int = 0,
        *,
        error_rate: float = 0.0,
    ) -> None:
        named = _TASKS.get(task, []) if isinstance(task, str) else []
        tasks = [task] if isinstance(task, Task) else [kind() for kind in named]
        if not tasks:
            raise InputError(f"The rig has no task {task!r}. Choose {' or '.join(_TASKS)}.")
        super().__init__(path)
        self.task = tasks[0]
        self._error_rate = check_number("error_rate", error_rate, 0, 1)
        self._rng = random.Random(check_integer("seed", seed))
        self._apparatus: list[Trials | Feeder] = [
            Trials(each, seed) if isinstance(each, DiscriminationTask) else Feeder(each, seed)
            for each in tasks
        ]
        self._cues: dict[int, bool] = {}
        self._outputs = _Outputs()
        self._pulses: Counter[str] = Counter()
        self._led_session: int | None = None  # one in which the host schedules the trials
        self._started_s = time.monotonic()
        self.restart()

    def restart(self) -> None:
        """Reset the board. The task that it is wired to carries on."""
        with self._lock:
            self._device = wire.Device(self._outputs, TRIAL_ANSWER_MS, ACT_ANSWER_MS)
            for which, on in self._cues.items():
                self._device.cue(which, on, self._now_ms())

    def cue(self, which: int, on: bool = True) -> None:
        """Set the level of a cue's pin."""
        with self._lock:
            self._cues[check_integer("which", which, 0, CUES - 1)] = bool(on)
            self._device.cue(which, bool(on), self._now_ms())

    def summary(self) -> dict[str, Any]:
        """The task's counts, the pulses on each output, and the levels now held."""
        with self._lock:
            levels = dict(self._outputs.levels)
            counts = {name: n for each in self._apparatus for name, n in each.counts.items()}
            return {**counts, "pulses": dict(self._pulses), "outputs": levels}

    def _now_ms(self) -> int:
        return int((time.monotonic() - self._started_s) * 1000)

    def _serve(self) -> None:
        while not self._stopping.is_set():
            with self._lock:
                wait_ms = self._step(self._now_ms())
            self._await_input(wait_ms / 1000)

    def _step(self, now_ms: int) -> float:
        """Returns how many milliseconds to wait."""
        self._advance(now_ms)
        for line in self._terminal.read().splitlines(keepends=True):
            self._device.receive(self._carry(line), now_ms)
            while self._outputs.fresh:
                self._respond(self._outputs.fresh.pop(), now_ms)
        wait_ms = self._advance(now_ms)
        for line in self._device.poll(now_ms).splitlines(keepends=True):
            self._terminal.write(self._carry(line))
        return wait_ms

    def _advance(self, now_ms: int) -> float:
        if self._device.session == self._led_session:
            return _LONGEST_WAIT_MS
        due_ms = min(each.advance(self._device, now_ms) for each in self._apparatus)
        return min(max(0, due_ms - now_ms), _LONGEST_WAIT_MS)

    def _respond(self, output: str, now_ms: int) -> None:
        self._pulses[output] += 1
        if output in ("tone", "reward"):
            self._led_session = self._device.session
            return
        task, is_led = _OUTPUT_TASKS[output], self._device.session == self._led_session
        judge = next((each for each in self._apparatus if each.task == task), None)
        reward = judge.respond(output) if judge and not is_led else 0.0
        if reward is None:
            self._device.void_action(now_ms, (task,))
        self._device.answer(round((reward or 0) * wire.FULL_SCALE), now_ms, (task,))

    def _carry(self, line: bytes) -> bytes:
        return damage(line, self._rng) if self._rng.random() < self._error_rate else line
