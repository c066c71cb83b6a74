"""Score a model on scans that it has not seen."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.calibration.channels import CalibrationError, Timeline, Windows
from rtclock.perception.calibration.clue_fit import Progress
from rtclock.perception.model import TimeModel
from rtclock.perception.timer.clues import Prior
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.scans import Floats, Recording

GUESS = "constant guess"
_LENGTHS = 8  # As in the mouse task: the lower half are short and the upper half long.
_MAX_TRIALS = 100_000
_MIN_INTERVALS = 1.25  # Unseen scans must last this many times max_interval_s.
_ADOPTION_TRIALS = 64
_CLEARLY_BETTER = 0.8  # Of a constant guess's error.
_MIN_INFORMATIVE = 0.5
_CALIBRATING_SHARE = 0.6  # Of the work.


class Estimates(NamedTuple):
    """The fields of an `Estimate`, for each trial."""

    seconds: Floats
    low: Floats
    high: Floats
    informative: NDArray[np.bool_]


class Score(NamedTuple):
    error: float  # The mean of |ln(estimate / truth)|.
    accuracy: float  # The share on the right side of the boundary between short and long.
    coverage: float  # The share whose truth is inside the 90% interval.
    informative: float


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`estimates` and `scores` go by name: the model's method first, "paper", and GUESS."""

    model: TimeModel
    true_s: Floats
    boundary_s: float
    estimates: dict[str, Estimates]

    @property
    def scores(self) -> dict[str, Score]:
        return {name: self._score(each) for name, each in self.estimates.items()}

    def _score(self, found: Estimates) -> Score:
        true_s, boundary_s = self.true_s, self.boundary_s
        return Score(
            float(np.mean(np.abs(np.log(found.seconds / true_s)))),
            float(np.mean((found.seconds > boundary_s) == (true_s > boundary_s))),
            float(np.mean((found.low <= true_s) & (true_s <= found.high))),
            float(np.mean(found.informative)),
        )

    def __repr__(self) -> str:
        rows = [f"{'':16}" + "".join(f"{field:>13}" for field in Score._fields)]
        for name, score in self.scores.items():
            rows.append(f"{name:16}" + "".join(f"{value:13.2f}" for value in score))
        return "\n".join(rows)


def evaluate(
    recording: Recording,
    max_interval_s: float = 7.5,
    *,
    model: TimeModel | None = None,
    prior: Prior = "uniform",
    samples: int | None = None,
    trials: int = 400,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Time intervals of eight lengths up to `max_interval_s`, beside the paper and a guess.

    Calibrates on the first half of the recording and draws the trials from the second. Given a
    `model`, it uses that model's settings and the whole recording, on which it also fits the paper.
    The result prints as a table. Its `scores` has each method's error, accuracy and coverage.
    """
    if not isinstance(recording, Recording):
        raise InputError("evaluate() needs a Recording: read_recording(path) makes one.")
    trials = check_integer("trials", trials, _LENGTHS, _MAX_TRIALS)
    rng = np.random.default_rng(check_integer("seed", seed))
    report = progress or (lambda share: None)
    seen = unseen = recording
    if model is None:
        seen, unseen = recording[: len(recording) // 2], recording[len(recording) // 2 :]
        try:
            model = calibrate(
                seen,
                max_interval_s,
                prior=prior,
                samples=samples,
                progress=lambda share: report(_CALIBRATING_SHARE * share),
            )
        except CalibrationError as error:
            raise CalibrationError(f"Cannot calibrate on the first half. {error}") from None
    model.check_geometry(recording.angles_rad)
    windows = _draw_trials(model, unseen, trials, rng)
    if windows is None:
        raise InputError(
            f"Trials of up to {model.max_interval_s:g} s need at least "
            f"{_MIN_INTERVALS * model.max_interval_s:.1f} s of evenly spaced scans that the model "
            "has not seen: record for longer."
        )

    def timing(share: float) -> None:
        report(_CALIBRATING_SHARE + (1 - _CALIBRATING_SHARE) * share)

    estimates = {str(model.method): _time(model, unseen, windows, timing)}
    if model.method != "paper":
        paper = calibrate(seen, model.max_interval_s, method="paper", prior=prior, samples=samples)
        estimates["paper"] = _time(paper, unseen, windows)
    return _with_guess(model, windows, estimates)


def beats_guess(model: TimeModel, unseen_recording: Recording) -> bool:
    """Whether the model is clearly better than a constant answer; on too little, it is not."""
    model.check_geometry(unseen_recording.angles_rad)
    windows = _draw_trials(model, unseen_recording, _ADOPTION_TRIALS, np.random.default_rng(0))
    if windows is None:
        return False
    estimates = {str(model.method): _time(model, unseen_recording, windows)}
    score, guess = _with_guess(model, windows, estimates).scores.values()
    return score.error < _CLEARLY_BETTER * guess.error and score.informative >= _MIN_INFORMATIVE


def _draw_trials(
    model: TimeModel, recording: Recording, count: int, rng: np.random.Generator
) -> Windows | None:
    timeline = Timeline(recording.times_s)
    if timeline.duration_s < _MIN_INTERVALS * model.max_interval_s:
        return None
    shares = np.resize(np.arange(1, _LENGTHS + 1) / _LENGTHS, count)
    windows = timeline.windows(shares * model.max_interval_s, rng)
    return windows if 2 * windows.first.size > count else None


def _time(
    model: TimeModel, recording: Recording, windows: Windows, report: Progress = lambda share: None
) -> Estimates:
    timer, found = IntervalTimer(model), []
    for first, last in zip(windows.first, windows.last, strict=True):
        found.append(timer.measure(recording.ranges_m[first : last + 1]))
        report(len(found) / windows.first.size)
    return Estimates(*(np.array(column) for column in zip(*found, strict=True)))


def _with_guess(model: TimeModel, windows: Windows, estimates: dict[str, Estimates]) -> Evaluation:
    true_s = windows.lengths_s
    seconds, low, high = np.percentile(true_s, [50, 5, 95])[:, None] * np.ones(true_s.size)
    guess = Estimates(seconds, low, high, np.zeros(true_s.size, bool))
    boundary_s = model.max_interval_s * (_LENGTHS + 1) / (2 * _LENGTHS)
    return Evaluation(model, true_s, boundary_s, estimates | {GUESS: guess})
