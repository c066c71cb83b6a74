"""Score a model on scans that it has not seen."""

import numpy as np

from rtclock.models.scans import Recording
from rtclock.perception.model import TimeModel
from rtclock.perception.timeline import Timeline
from rtclock.perception.timer import IntervalTimer


def beats_guess(model: TimeModel, unseen_recording: Recording) -> bool:
    timeline, timer = Timeline(unseen_recording.times_s), IntervalTimer(model)
    if timeline.duration_s < 1.5 * model.max_interval_s:
        return False
    lengths = np.resize(np.arange(1, 9) / 8 * model.max_interval_s, 96)
    first, last, truth = timeline.windows(lengths, np.random.default_rng(0))
    seconds = []
    for a, b in zip(first, last, strict=True):
        timer.start()
        for scan in unseen_recording.ranges_m[a : b + 1]:
            timer.update(scan)
        seconds.append(timer.estimate().seconds)
    guess = np.abs(np.log(np.median(truth) / truth)).mean()
    return bool(np.abs(np.log(seconds / truth)).mean() < 0.8 * guess)
