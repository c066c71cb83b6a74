"""Fit a time model to a recording. This is the only place where the estimator meets a clock."""

import dataclasses
import math
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.perception.calibration.channels import (
    CalibrationError,
    Timeline,
    check_ranges,
    check_times,
    paper_channels,
    robust_channels,
    too_still,
)
from rtclock.perception.calibration.clue_fit import Fit, Progress, fit_clues, observe, usual_clues
from rtclock.perception.model import MAX_INTERVAL_S, Method, Search, Settings, TimeModel
from rtclock.perception.timer.clues import MAX_SAMPLES, Prior, prior_density, tau_grid
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.scans import Recording

_PAPER_SAMPLES = 9
_MIN_SAMPLES = 5
_MATCHABLE_GAP_S = 2.0  # Scans further apart than this share too little.
_MIN_CHANGING_S = 4.0
_MIN_GAIN = 0.95  # The greatest share of a constant guess's error that a model may have.

_PROBE = Search(reach_m=1.5, turn_rad=0.8)
_PROBE_S, _MIN_PROBES, _MAX_PROBES = 0.25, 100, 500
_POOR_PERCENT, _FAST_PERCENT, _SHARP_PERCENT = 20, 97, 99
_MARGIN = 1.3
_MIN_REACH_M, _MIN_TURN_RAD = 0.5, 0.8
_MATCHES_PER_S, _MAX_MATCHES, _MIN_WINDOWS = 16, 8000, 160
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.06, 1.07  # As shares of max_interval_s.
_UNRELATED = 96
_GOLDEN = 0.618  # Steps of this share of the recording never land near each other.
_OBSERVING_SHARE = 0.8  # Of the work.


def calibrate(
    recording: Recording,
    max_interval_s: float = 7.5,
    *,
    method: Method = "motion",
    prior: Prior = "uniform",
    samples: int | None = None,
    progress: Progress | None = None,
) -> TimeModel:
    """Learn how fast this robot's scans change, for timing intervals up to `max_interval_s`.

    `method` is "motion", which joins scan matching with the OU likelihood, or "paper".
    `prior` is "uniform", "log-uniform", or a function from an array of durations to their density.
    `samples` is how many evenly spaced scans of an interval an estimate rests on.
    `progress` is called with the share done.

    The recording needs 20 scans over 1.5 times `max_interval_s` (from 5 s), with change in 4 s of
    them, or `CalibrationError` says what it lacks. `max_interval_s` may be up to 600. The beams may
    have any order and field of view, and stamps may come in bursts, run backwards or have holes.
    Beams that end on the robot, up to 2 m away, are found and ignored.
    """
    if not isinstance(recording, Recording):
        raise InputError("calibrate() needs a Recording: read_recording(path) makes one.")
    samples, max_interval_s = check_settings(max_interval_s, method, samples), float(max_interval_s)
    taus_s = tau_grid(max_interval_s, method)
    density = prior_density(prior, taus_s, max_interval_s)
    report = progress or (lambda share: None)

    timeline = Timeline(recording.times_s)
    check_times(recording, timeline, max_interval_s)
    check_ranges(recording, method)
    choose_channels = paper_channels if method == "paper" else robust_channels
    try:
        arrays = choose_channels(recording, timeline)._asdict()
    except InputError:  # No OU process fits: the beams in use never change.
        raise too_still(0.0) from None
    farthest_m, ou, period_s = arrays.pop("farthest_m"), arrays.pop("ou"), timeline.period_s
    settings = Settings(method, max_interval_s, samples, farthest_m, ou, scan_period_s=period_s)
    model = TimeModel(settings, recording.angles_rad.copy(), taus_s=taus_s, prior=density, **arrays)
    if method != "paper":
        model = _add_clues(model, recording, timeline, report)
    report(1.0)
    return model


def check_settings(max_interval_s: float, method: Method, samples: int | None) -> int:
    """Refuse impossible settings, and return the number of samples."""
    if method not in get_args(Method):
        raise InputError(f"method must be {' or '.join(get_args(Method))}, not {method!r}.")
    check_number("max_interval_s", max_interval_s, 0, MAX_INTERVAL_S, above=True)
    if samples is None:
        needed = max(_MIN_SAMPLES, math.ceil(max_interval_s / _MATCHABLE_GAP_S) + 1)
        samples = _PAPER_SAMPLES if method == "paper" else min(needed, MAX_SAMPLES)
    return check_integer("samples", samples, 2, MAX_SAMPLES)


def _add_clues(
    model: TimeModel, recording: Recording, timeline: Timeline, report: Progress
) -> TimeModel:
    """Fit the clues to what the timer sees in windows of known length."""
    rng = np.random.default_rng(0)
    model = _with(model, search=_PROBE, clues=usual_clues())
    search = _choose_search(model, recording, timeline, rng)
    model = _with(model, search=search)
    matches = min(_MATCHES_PER_S * timeline.duration_s, _MAX_MATCHES)
    count = max(int(matches / max(model.samples - 1, _MIN_SAMPLES - 1)), _MIN_WINDOWS)
    shares = np.geomspace(_SHORTEST_WINDOW, _LONGEST_WINDOW, count)
    windows = timeline.windows(shares * model.max_interval_s, rng, model.samples - 1)
    seen = observe(model, recording, timeline, windows, lambda s: report(_OBSERVING_SHARE * s))
    fit = fit_clues(seen, _unrelated_scenes(model, recording, rng), search.reach_m)
    _check_fit(fit)
    return _with(model, clues=fit.clues)


def _check_fit(fit: Fit) -> None:
    if fit.changing_s < _MIN_CHANGING_S:
        raise too_still(fit.changing_s)
    if not fit.error < _MIN_GAIN * fit.guess_error:
        raise CalibrationError(
            f"The scans change, but no more over long intervals than over short ones (error "
            f"{fit.error:.2f}; a constant guess has {fit.guess_error:.2f}). Record the robot "
            "moving among walls or furniture, and check that scans are in order and in metres."
        )


def _with(model: TimeModel, **settings: Any) -> TimeModel:
    return dataclasses.replace(model, settings=replace(model.settings, **settings))


def _choose_search(
    model: TimeModel, recording: Recording, timeline: Timeline, rng: np.random.Generator
) -> Search:
    """Find the robot's top speeds from scans close in time, and cover a whole gap at those."""
    count = int(np.clip(timeline.duration_s, _MIN_PROBES, _MAX_PROBES))  # One a second.
    windows = timeline.windows(np.full(count, _PROBE_S), rng)
    seen = observe(_with(model, samples=2), recording, timeline, windows, lambda share: None)
    moves, gap_s = seen.scenes["moves"][:, 0], model.max_interval_s / (model.samples - 1)
    good = moves["quality"] >= np.percentile(moves["quality"], _POOR_PERCENT)
    speeds_m_s = (np.hypot(moves["x_m"], moves["y_m"]) / seen.lengths_s)[good]
    turns_rad_s = (np.abs(moves["turn_rad"]) / seen.lengths_s)[good]
    reach_m = _MARGIN * gap_s * np.percentile(speeds_m_s, _FAST_PERCENT)
    turn_rad = _MARGIN * gap_s * np.percentile(turns_rad_s, _SHARP_PERCENT)
    return Search(float(max(reach_m, _MIN_REACH_M)), float(np.clip(turn_rad, _MIN_TURN_RAD, np.pi)))


def _unrelated_scenes(
    model: TimeModel, recording: Recording, rng: np.random.Generator
) -> NDArray[Any]:
    timer, scenes = IntervalTimer(_with(model, clues=usual_clues(ou_only=True))), []
    for phase in rng.random(_UNRELATED):
        far_apart = (phase + _GOLDEN * np.arange(model.samples)) % 1
        timer.measure(recording.ranges_m[(far_apart * len(recording)).astype(int)])
        scenes.append(timer.scratch["scene"].copy())
    return np.array(scenes)
