"""Shows a running loop: as a live panel in a terminal, and as plain lines elsewhere."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from rtclock.cli.output import say
from rtclock.engine.output import ZoneStatus
from rtclock.engine.state import Fault
from rtclock.primitives.ring import RingReader
from rtclock.runtime.loop import Loop

_PLAIN_EVERY_S = 5.0
_COLUMNS, _ROWS = 30, 14  # Braille cells of 2 x 4 dots, which are about square.
_DOT_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_BRAILLE = 0x2800
_OF_SCANS = (Fault.STALE_SCANS, Fault.BLIND_SCANS, Fault.FROZEN_SCANS)


class SayHandler(logging.Handler):
    """Looks `sys.stderr` up for each message, since the live panel replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def findings(loop: Loop) -> dict[str, str]:
    """What the parts in use have perceived and learned."""
    now, learners, rows = loop.snapshot(), loop.settings.learners, {}
    if estimate := now.estimate:
        felt = f"{now.interval_s:.2f} s felt like {estimate.seconds:.2f} s"
        felt += f" ({estimate.low:.2f}-{estimate.high:.2f})" if estimate.informative else ", unsure"
        rows["perceived"] = felt
    if motion := now.motion:
        pace = "not known yet" if math.isnan(now.pace) else f"{now.pace:.2f} of real time"
        if loop.engine.model or loop.settings.perceives_time:
            rows["pace"] = pace if loop.engine.model else "no model yet"
        rows["motion"] = (
            f"{motion.forward_m_s:.2f} m/s, {motion.turn_rad_s:.2f} rad/s, "
            f"quality {motion.quality:.1f}"
        )
    if "agent" in learners or now.skipped:
        rows["trials"] = f"{now.correct} of {now.episodes} correct, {now.skipped} skipped"
    if {"period", "automaton"} & set(learners):
        rows["acts"] = f"{now.rewarded_acts} of {now.acts} rewarded"
    if "cue" in learners:
        rewarded = f"{now.rewarded_cue_trials} of {now.cue_trials} rewarded"
        rows["cues"] = f"{rewarded}, {now.skipped_cue_trials} skipped"
    for name, zone in now.zones.items():
        rows[f"zone {name}"] = f"{zone.state.name.lower()}; {_next_opening(zone, now.wall_s)}"
    if now.state:
        rows["law"] = ", ".join(f"{name} {value:.4g}" for name, value in now.state.items())
    if cause := loop.why_standing():
        rows["stands"] = cause
    return rows


def _next_opening(zone: ZoneStatus, now_s: float) -> str:
    if math.isnan(zone.opens_s):
        return "no schedule known"
    waits = (max(0.0, at_s - now_s) for at_s in (zone.opens_s, zone.low_s, zone.high_s))
    return "next opens in {} ({} to {})".format(*map(_duration, waits))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def status(loop: Loop) -> dict[str, str]:
    now, timing = loop.snapshot(), loop.timing()
    rows = {"time": f"{now.time_s:.0f} s", **findings(loop)}
    if loop.law:
        used = max(2, len(np.trim_zeros(np.array(now.commands), "b")))
        rows["commands"] = " ".join(f"{command:+.2f}" for command in now.commands[:used])
    rows["lateness"] = f"p99 {timing.lateness_us.p99:.1f} us, {timing.missed} missed"
    rows["step"] = f"p99 {timing.step_us.p99:.1f} us"
    if loop.source:
        health = loop.source.health()
        troubles = [fault for fault in now.faults if fault in _OF_SCANS]
        health = _in_words(troubles) if troubles and health == "ok" else health
        rows["sensor"] = f"{health}, {timing.scans} scans"
    if loop.link:
        rows["link"] = loop.link.health()
    if now.faults:
        rows["held safe"] = _in_words(now.faults)
    return rows


def _in_words(faults: Iterable[Fault]) -> str:
    return ", ".join(fault.name.lower().replace("_", " ") for fault in faults)


def draw_scan(ranges_m: np.ndarray, angles_rad: np.ndarray) -> tuple[str, float]:
    """The scan from above, with the front at the top; and the metres from centre to top."""
    seen = np.isfinite(ranges_m) & (ranges_m > 0)
    reach_m = 2.0 ** math.ceil(math.log2(np.quantile(ranges_m[seen], 0.9))) if seen.any() else 1.0
    dots = np.zeros((4 * _ROWS, 2 * _COLUMNS), bool)
    points = ranges_m[seen] * np.exp(1j * angles_rad[seen]) * (2 * _ROWS / reach_m)
    rows, columns = np.floor([2 * _ROWS - points.real, _COLUMNS - points.imag])
    inside = (rows >= 0) & (rows < 4 * _ROWS) & (columns >= 0) & (columns < 2 * _COLUMNS)
    dots[rows[inside].astype(int), columns[inside].astype(int)] = True
    cells = _BRAILLE + np.einsum("aibj,ij->ab", dots.reshape(_ROWS, 4, _COLUMNS, 2), _DOT_BITS)
    cells[_ROWS // 2, _COLUMNS // 2] = ord("^")
    return "\n".join("".join(map(chr, row)) for row in cells.tolist()), reach_m


@contextmanager
def live_view(loop: Loop) -> Iterator[Callable[[], None]]:
    """Yields the function that brings the view up to date."""
    if sys.stderr.isatty():
        with _panel(loop) as refresh:
            yield refresh
        return
    said_s = time.monotonic()

    def say_when_due() -> None:
        nonlocal said_s
        if time.monotonic() - said_s >= _PLAIN_EVERY_S:
            said_s = time.monotonic()
            say("; ".join(f"{name}: {text}" for name, text in status(loop).items()))

    yield say_when_due


@contextmanager
def _panel(loop: Loop) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.panel import Panel
    from rich.table import Table
    from rich.text import Text

    feed = loop.source.feed if loop.source else None
    reader = RingReader(feed) if feed else None
    picture, outlet = Panel("no scan yet"), sys.stderr.buffer

    def refresh() -> None:
        nonlocal picture
        if getattr(outlet, "behind", False):  # Pictures must not queue for a slow terminal.
            return
        if feed and reader and (scan := feed.latest(reader)):
            dots, reach_m = draw_scan(scan.ranges_m, scan.angles_rad)
            picture = Panel(Text(dots, no_wrap=True), title=f"{reach_m:g} m ahead", padding=0)
        facts, both = Table.grid(padding=(0, 1)), Table.grid(padding=(0, 1))
        for name, text in status(loop).items():
            facts.add_row(Text(name, style="bold"), Text(text))
        both.add_row(picture, facts)
        live.update(both, refresh=True)

    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield refresh
