"""Fit a time model to a recording. This is the only place where the estimator meets a clock."""

import dataclasses
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from rtclock.errors import InputError
from rtclock.kernels.cues import QUALITY, TURN, X, Y
from rtclock.models.scans import Recording
from rtclock.perception.channels import paper_channels, robust_channels
from rtclock.perception.model import Method, Search, Settings, TimeModel
from rtclock.perception.timeline import Timeline
from rtclock.perception.timer import IntervalTimer


class CalibrationError(InputError):
    """The recording cannot support a model. The message says what it lacks."""


def calibrate(
    recording: Recording,
    max_interval_s: float = 7.5,
    *,
    method: Method = "motion",
    prior: str = "uniform",
    samples: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> TimeModel:
    timeline = Timeline(recording.times_s)
    if timeline.duration_s < 2 * max_interval_s:
        raise CalibrationError("The recording is too short.")
    ch = (paper_channels if method == "paper" else robust_channels)(recording, timeline)
    taus = np.geomspace(max_interval_s / 100, max_interval_s * 1.2, 256)
    settings = Settings(method, max_interval_s, samples or 5, ch.farthest_m, ch.ou)
    model = TimeModel(
        settings,
        recording.angles_rad,
        ch.beams,
        ch.nearest_m,
        ch.ou_means,
        ch.ou_scales,
        taus,
        np.ones(256),
    )
    if method == "paper":
        return model
    rng = np.random.default_rng(0)

    def moves(search: Search, length_s: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        timer = IntervalTimer(dataclasses.replace(model, settings=replace(settings, search=search)))
        first, last = timeline.windows(np.full(count, length_s), rng)
        rows = []
        for a, b in zip(first, last, strict=True):
            timer.start()
            timer.update(recording.ranges_m[a])
            timer.update(recording.ranges_m[b])
            timer.estimate()
            rows.append(timer.scratch["moves"][0].copy())
        return np.array(rows), timeline.times_s[last] - timeline.times_s[first]

    rows, lengths = moves(Search(1.5, 0.8), 0.4, 200)
    speeds, rates = np.hypot(rows[:, X], rows[:, Y]) / lengths, abs(rows[:, TURN]) / lengths
    gap_s = max_interval_s / (settings.samples - 1)
    search = Search(
        float(max(1.3 * gap_s * np.percentile(speeds, 95), 0.5)),
        float(np.clip(1.2 * gap_s * np.percentile(rates, 98), 0.8, np.pi)),
    )
    speed, rate = float(np.median(speeds)) + 1e-3, float(max(np.percentile(rates, 98), 0.5))
    cues = dict(
        speed=speed,
        turn_rate=rate,
        spread=0.1,
        good_quality=0.7 * float(np.median(rows[:, QUALITY])),
    )
    return dataclasses.replace(model, settings=replace(settings, search=search, cues=cues))
