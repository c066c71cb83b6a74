"""How long an interval felt, from its scans alone."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtclock.models.ou.likelihood import OULikelihood
from rtclock.perception.follower import Perceiver
from rtclock.perception.matching.match import matcher_block
from rtclock.perception.matching.outline import MAX_CHANNELS
from rtclock.perception.model import Clues, Search, TimeModel, check_model
from rtclock.perception.timer.clues import FEATURE_COUNT, GAIT, GAIT_SIZE, Clue, named
from rtclock.perception.timer.estimate import MAX_MOVERS, SCRATCH, TAIL, estimate_at, timer_estimate
from rtclock.perception.timer.kernel import TIMER, timer_start, timer_update, timer_weigh_ou
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point
from rtclock.scans import Floats, Scan

_MIN_KEPT = 32
_KEPT_PER_GAP = 4  # At least half as many are left after the store is thinned.
# Real ranges are no OU process, so the default looks for the peak far beyond plausible durations.
OU_CLUE_DECAYS = np.geomspace(1e-3, 30, 32)


def timer_block(model: TimeModel) -> Block:
    settings, paper = model.settings, model.method == "paper"
    ou_taus_s = model.taus_s if paper else OU_CLUE_DECAYS / model.decay_per_s
    channels = model.ou_means.size
    ou = OULikelihood(channels, model.decay_per_s, model.noise, ou_taus_s, model.samples)
    with np.errstate(divide="ignore"):
        log_prior = np.log(model.prior)
    clues = settings.clues or Clues(gait=[0.0] * GAIT_SIZE, weights=[[[]]], ceilings=[])
    below = np.cumsum(model.prior * model.taus_s)
    prior_low_s, prior_high_s = model.taus_s[np.searchsorted(below / below[-1], [TAIL, 1 - TAIL])]
    return Block(
        TIMER,
        stride=1,
        samples=model.samples,
        paper=paper,
        beams=model.beams,
        kept_m=(max(_MIN_KEPT, _KEPT_PER_GAP * (model.samples - 1)) + 1, model.beams.size),
        squash_m=settings.ou.squash_m,
        farthest_m=settings.farthest_m,
        ou_step=settings.ou.step,
        ou_means=model.ou_means,
        ou_scales=model.ou_scales,
        ou_sample=channels,
        ou_log_likelihood=ou_taus_s.size,
        ou=ou.block,
        taus_s=model.taus_s,
        log_prior=log_prior,
        max_interval_s=model.max_interval_s,
        prior_low_s=prior_low_s,
        prior_high_s=prior_high_s,
        ou_first=np.log(OU_CLUE_DECAYS[0]),
        ou_spacing=np.log(OU_CLUE_DECAYS[1] / OU_CLUE_DECAYS[0]),
        ou_only=clues.ou_only,
        quiet_ou_peak=clues.quiet_ou_peak,
        least_spread=clues.least_spread,
        ceilings=np.array(clues.ceilings),
        gait=named(clues.gait, GAIT),
        weights=np.array(clues.weights),
    )


def scratch_block(model: TimeModel) -> Block:
    """Room for one estimate at a time, of any timer of this model."""
    settings = model.settings
    # The paper's method matches nothing, and may have more beams than a matcher takes.
    search, channels = settings.search or Search(1.0, 1.0), slice(MAX_CHANNELS)
    return Block(
        SCRATCH,
        entry=entry_point(estimate_at),
        clue=Clue.NONE,
        feature_values=FEATURE_COUNT,
        background_m=model.beams.size,
        times_open=model.beams.size,
        movers=(2, MAX_MOVERS, 2),
        posterior=model.taus_s.size,
        matcher=matcher_block(
            model.angles_rad[model.beams[channels]],
            search.reach_m,
            search.turn_rad,
            model.nearest_m[channels],
            settings.farthest_m,
        ),
    )


class Estimate(NamedTuple):
    """A perceived duration: the posterior's median, and its central 90% from `low` to `high`.

    It is not `informative`, and at least as wide as the prior, if there were under two scans,
    nothing moved, matching failed over nearly half the interval, or the interval seems longer
    than 1.1 to 1.3 times the model's longest. With `method="paper"`, `seconds` is the mode, and
    any two scans count as informative.
    """

    seconds: float
    low: float
    high: float
    informative: bool


class IntervalTimer(Perceiver):
    """Times one interval after another in fixed memory. It is given no clock and counts no scans.

    Call `start`, then `update` with scans that are evenly spaced in time, both ends included.
    """

    def __init__(self, model: TimeModel) -> None:
        super().__init__(model)
        self.model = check_model("IntervalTimer", model)
        self.block = timer_block(model)
        self.scratch = scratch_block(model)

    @property
    def taus_s(self) -> Floats:
        """The durations that `posterior` refers to."""
        return self.model.taus_s.copy()

    @property
    def posterior(self) -> Floats:
        """The probability of each of `taus_s`, given the scans so far. It sums to 1."""
        with self._lock:
            self.estimate()
            return self.scratch["posterior"].copy()

    @property
    def clue(self) -> str:
        """What the latest estimate rested on: "motion", "movers", "ou" or "none"."""
        with self._lock:
            return Clue(self.scratch["clue"]).name.lower()

    cue = clue  # Its name in released programs.

    def start(self) -> None:
        """Begin a new interval. Its first scan is the next one given."""
        with self._lock:
            timer_start(self.block.bytes)

    def update(self, ranges_m: ArrayLike | Scan) -> None:
        """Add a scan: a `Scan`, or its ranges in metres."""
        ranges = self.model.geometry.ranges_of(ranges_m)
        with self._lock:
            timer_update(self.block.bytes, ranges)

    def estimate(self) -> Estimate:
        """The length of the interval so far, which may then go on."""
        with self._lock:
            timer_weigh_ou(self.block.bytes)
            return Estimate(*timer_estimate(self.block.bytes, self.scratch.bytes))

    def measure(self, scans: Iterable[ArrayLike | Scan]) -> Estimate:
        """Time a whole interval: `start`, `update` with each scan, and `estimate`."""
        with self._lock:
            self.start()
            for scan in scans:
                self.update(scan)
            return self.estimate()
