"""Teaches a schedule from a log, and tests how well it would have forecast that log.

`states` are 1, 0, or NaN for unknown. With `changes`, each holds until the next row.
"""

import numpy as np

from rtclock.models.schedule.learner import Schedule
from rtclock.models.schedule.times import Times

_MOMENTS = 40  # from which the second half is forecast
_POINTS = 6000  # at which a stretch of a log of changes is judged


def teach(schedule: Schedule, times_s: Times, states: Times, changes: bool) -> None:
    """An unknown state ends the one before it, and then nothing is known."""
    first = 0
    for end in [*np.flatnonzero(np.isnan(states)), len(states)]:
        schedule.observe(times_s[first:end], states[first:end], holds=changes)
        if changes and first < end < len(states):
            schedule.observe(times_s[end], states[end - 1])
        first = end + 1


def skill_of(new: Schedule, times_s: Times, states: Times, changes: bool, ahead_s: float) -> float:
    """The Brier skill on the second half, from the rows before each moment. NaN if all is alike."""
    moments_s = np.linspace(times_s[len(times_s) // 2], times_s[-1], _MOMENTS, endpoint=False)
    if changes:  # At each moment, it knows that the latest state still holds.
        rows = np.searchsorted(times_s, moments_s, "right")
        times_s = np.insert(times_s, rows, moments_s)
        states = np.insert(states, rows, states[rows - 1])

    def truth(from_s: float, to_s: float) -> tuple[Times, Times]:
        at_s = times_s[slice(*np.searchsorted(times_s, [from_s, to_s]))]
        at_s = np.linspace(from_s, to_s, _POINTS) if changes else at_s
        was = states[np.searchsorted(times_s, at_s, "right") - 1]
        return at_s[was >= 0], was[was >= 0]

    last, missed, plain = 0, 0.0, 0.0
    for now_s in moments_s:
        end = int(np.searchsorted(times_s, now_s, "right"))
        teach(new, times_s[last:end], states[last:end], changes)
        last, past = end - 1, truth(times_s[0], now_s)[1]
        at_s, was = truth(now_s, min(now_s + ahead_s, times_s[-1]))
        if was.size and past.size:
            missed += np.mean((new.probability(at_s) - was) ** 2)
            plain += np.mean((past.mean() - was) ** 2)
    return 1 - missed / plain if plain else np.nan
