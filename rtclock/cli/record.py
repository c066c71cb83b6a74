"""`rtclock record`: save a source's scans, and say when they are enough to calibrate on."""

import math
import shlex
import shutil
import tempfile
import time
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

import rtclock
from rtclock.cli.output import JsonOption, check_output, print_json, progress, say, show
from rtclock.cli.sources import (
    POLL_S,
    SIMULATOR,
    SourceArgument,
    SourceOptions,
    files_of,
    is_live,
    load_scans,
    open_source,
    with_source_options,
)
from rtclock.errors import DeviceError, InputError, check_number

if TYPE_CHECKING:
    from rtclock.feed import Source
    from rtclock.recordings.collector import ScanCollector
    from rtclock.scans import Recording

_REVIEW_EVERY_S = 10.0
_REVIEW_EVERY_SHARE = 0.05  # Of the time so far, so that saving costs no more than the job grows.
_SHORTEST_JUDGED_S = 30.0
_LONGEST_JUDGED_S = 600.0
_FITTED_SHARE = 0.6
_SPARE_BYTES = 2**14  # For an archive's headers, and the disk's rounding to blocks.
_SPARE_S = 2.0  # The scans that may still come while a recording stops.


class Verdict(NamedTuple):
    enough: bool
    reason: str


_TOO_SHORT = Verdict(
    False, f"Too short to judge: that takes {_SHORTEST_JUDGED_S:g} s of motion or more."
)


@with_source_options
def record(
    source: SourceArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write.")],
    options: SourceOptions,
    duration: Annotated[
        float | None, typer.Option(help="Seconds to record. Without it: until Ctrl-C.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an older recording.")] = False,
    json: JsonOption = False,
) -> None:
    """Save scans, showing when there is enough motion to calibrate."""
    if duration is not None:
        check_number("--duration", duration, 0, above=True)
    _check_output(output, source, force)
    if is_live(source) or (source == SIMULATOR and duration is None):
        from rtclock.runtime.signals import stop_signals

        stops: list[int] = []  # Gathered, so that no signal can interrupt a save.
        gathering = stop_signals(lambda number, _: stops.append(number))
        with open_source(source, options, drives=False) as opened, gathering:
            say(f"Recording {source}: drive the robot as it usually moves. Ctrl-C stops and saves.")
            recording, verdict = _record_live(opened, output, duration, stops)
    else:
        recording, verdict = load_scans(source, options, duration), None
        rtclock.save_recording(output, recording, force=force)
    if verdict is None:
        with progress("Checking the motion"):
            verdict = judge_motion(recording)

    scans, beams = recording.ranges_m.shape
    duration_s = float(recording.times_s.max() - recording.times_s.min())
    if json:
        result = {"path": str(output), "scans": scans, "beams": beams, "duration_s": duration_s}
        print_json(result | {"enough_motion": verdict.enough, "reason": verdict.reason})
        return
    show(f"Saved {scans:,} scans of {beams} beams, {duration_s:.1f} s, to {output}.")
    print(verdict.reason)
    if verdict.enough:
        show(f"Next: rtclock calibrate {shlex.quote(str(output))} -o model.npz")


def _check_output(output: Path, source: str, force: bool) -> None:
    """Before recording, since a drive cannot be repeated as easily as a command."""
    from rtclock.storage import RECORDING

    check_output(output, RECORDING, files_of(source), force)
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a file: give -o a name such as scans.npz.")
    if output.exists() and not force:
        raise InputError(f"{output} exists: choose another name, or add --force to replace it.")
    if _free_bytes(output) < 2 * _SPARE_BYTES:
        raise InputError(f"The disk of {output} is full: make room, or choose another folder.")
    if output.suffix.lower() != ".npz":
        say(f"warning: {output} will be an .npz archive, whatever its name.")


def _free_bytes(output: Path) -> float:
    try:
        usage = shutil.disk_usage(output.resolve().parent)
    except OSError:
        return math.inf
    return usage.free if usage.total else math.inf  # Some file systems do not say.


def judge_motion(recording: "Recording") -> Verdict:
    """Whether a model fitted to the earlier scans beats a constant guess on the later ones."""
    if recording.times_s.max() - recording.times_s.min() < _SHORTEST_JUDGED_S - 1:
        return _TOO_SHORT
    from rtclock.perception.calibration.evaluation import beats_guess

    split = round(_FITTED_SHARE * len(recording))
    try:
        if beats_guess(rtclock.calibrate(recording[:split]), recording[split:]):
            return Verdict(True, "There is enough motion to calibrate.")
    except rtclock.CalibrationError as error:
        return Verdict(False, f"Not enough motion to calibrate yet. {error}")
    return Verdict(False, "Not enough motion to calibrate yet: a model would not beat a guess.")


class _Reviewer:
    """Saves the scans so far, against a power cut, and judges them, while more are collected."""

    def __init__(self, output: Path, workers: ThreadPoolExecutor) -> None:
        self.verdict = _TOO_SHORT
        self._output, self._workers = output, workers
        self._due_s, self._saved_scans = _REVIEW_EVERY_S, 0
        self._saving: Future[None] | None = None
        self._judging: Future[Verdict] | None = None

    def poll(self, collector: "ScanCollector") -> None:
        if self._judging and self._judging.done():
            self.verdict, self._judging = self._judging.result(), None
            say(f"{collector.duration_s:.0f} s, {len(collector):,} scans. {self.verdict.reason}")
        if collector.duration_s < self._due_s or (self._saving and not self._saving.done()):
            return
        if self._saving and (error := self._saving.exception()):
            say(f"Could not save to {self._output} ({error}). Recording goes on in memory.")
        recording, now_s = collector.recording(), collector.duration_s
        self._due_s = now_s + max(_REVIEW_EVERY_S, _REVIEW_EVERY_SHARE * now_s)
        save = rtclock.save_recording
        self._saving = self._workers.submit(save, self._output, recording, force=True)
        self._saved_scans = len(recording)
        if not (self.verdict.enough or self._judging):
            recent = recording[int(recording.times_s.searchsorted(now_s - _LONGEST_JUDGED_S)) :]
            self._judging = self._workers.submit(judge_motion, recent)

    def has_room(self, collector: "ScanCollector", beams: int) -> bool:
        """Whether a last save would still fit later. It needs room beside the one before it."""
        from rtclock.recordings.npz import saved_bytes

        if self._saving and not self._saving.done():
            return True  # Its partial file is counted as used, and was allowed for.
        scans, now_s = len(collector), collector.duration_s
        size = saved_bytes(scans, beams)
        needed = size + _SPARE_BYTES + size * _SPARE_S / max(now_s, _SPARE_S)
        if now_s >= self._due_s:
            needed += size - saved_bytes(self._saved_scans, beams)
        return not scans or needed <= _free_bytes(self._output)

    def finish_saving(self) -> None:
        if self._saving:
            self._saving.exception()


def _save_or_rescue(output: Path, recording: "Recording") -> None:
    """Another program may have filled the disk meanwhile, or the disk may be gone."""
    try:
        rtclock.save_recording(output, recording, force=True)
    except (OSError, InputError) as error:
        rescue = Path(tempfile.mkdtemp(prefix="rtclock-")) / output.name
        rtclock.save_recording(rescue, recording)
        raise DeviceError(
            f"Could not save to {output} ({error}). All {len(recording):,} scans are in "
            f"{rescue} instead: move that file to a safe place."
        ) from error


def _record_live(
    source: "Source", output: Path, duration_s: float | None, stops: list[int]
) -> tuple["Recording", Verdict | None]:
    """The saved scans, and a verdict unless there is time to make a new one."""
    from rtclock.recordings.collector import ScanCollector
    from rtclock.recordings.npz import most_saved_scans

    collector, health, start_s = ScanCollector(source.feed), "ok", time.monotonic()
    most_scans = most_saved_scans(source.feed.angles_rad.size)
    with ThreadPoolExecutor(2) as workers:
        reviewer = _Reviewer(output, workers)
        try:
            while not (stops or source.finished):
                time.sleep(POLL_S)
                collector.collect()
                if duration_s is not None and time.monotonic() - start_s >= duration_s:
                    break
                if len(collector) >= most_scans:
                    say("The recording has reached the largest size that a file may have.")
                    break
                if not reviewer.has_room(collector, source.feed.angles_rad.size):
                    say(f"Stopping with every scan so far: the disk of {output} is nearly full.")
                    break
                reviewer.poll(collector)
                if health != (health := source.health()):
                    say(f"Sensor: {health}")
        finally:
            collector.collect()
            reviewer.finish_saving()
            recording = collector.recording()[:most_scans]
            if len(recording):
                _save_or_rescue(output, recording)
    if not len(recording):
        raise DeviceError(f"No scan came (sensor: {source.health()}), so nothing was saved.")
    if collector.dropped:
        warnings.warn(
            f"{collector.dropped:,} scans were lost while this machine stalled.", stacklevel=1
        )
    return recording, reviewer.verdict if stops or reviewer.verdict.enough else None
