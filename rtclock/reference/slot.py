"""One slot of a loop: what the tick takes from those who wait, and what goes out over the link."""

import math
from collections import deque
from collections.abc import Sequence

from rtclock.reference.learning import ACTS, CUES, TRIALS, Event
from rtclock.reference.sight import Sector
from rtclock.reference.tick import Engine

Command = tuple[str, int, int, float]  # kind, channel, number, value


class Slot:
    """Set the attributes that hold its inputs, and `serve` it. Slot n is due at n periods."""

    def __init__(self, engine: Engine, task: str | None) -> None:
        self.engine, self.task = engine, task
        self.scan_m: Sequence[float] | None = None
        self.sectors: list[Sector] = []
        self.disconnected, self.pace = False, math.nan
        # In the order in which they are served.
        self.events: dict[str, deque[Event]] = {
            sender: deque() for sender in ("model", "estimator", "user", "link")
        }
        self._heartbeat_ns = -math.inf

    def serve(self, now_ns: int) -> list[Command]:
        e = self.engine
        elapsed = now_ns // round(e.s.tick_s * 1e9) - e.out.slot
        events: list[Event] = []
        for waiting in self.events.values():
            while waiting and len(events) < 8:
                events.append(waiting.popleft())
        before, sectors = e.out.commands, self.sectors[-288:] if e.law else []
        e.tick(elapsed, self.scan_m, sectors, self.disconnected, self.pace, events)
        self.scan_m, self.sectors = None, []
        return self._commands(now_ns, before)

    def _commands(self, now_ns: int, before: list[float]) -> list[Command]:
        out, task = self.engine.out, self.task
        commands: list[Command] = []
        if beats := bool(task or self.engine.law) and now_ns - self._heartbeat_ns >= 100_000_000:
            self._heartbeat_ns = now_ns
            commands.append(("ALIVE", 0, 0, 0))
        if out.faults:
            return [*commands, ("SAFE", 0, 0, 0)] if beats or "FAULT" in out.news else []
        if "ANSWER" in out.news and task in ("discrimination", "both"):
            commands.append(("ACTION", TRIALS, out.action_number, out.action))
        if out.act_now and task in ("fixed-interval", "both"):
            commands.append(("ACTION", ACTS, out.act_number, 0))
        if out.cue_action and task == "cue":
            commands.append(("ACTION", CUES, out.cue_action_number, out.cue_action))
        for channel, value in enumerate(out.commands):
            if value != before[channel] or (beats and value):
                commands.append(("OUTPUT", channel, 0, value))
        return commands
