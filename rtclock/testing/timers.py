"""The interval timer, its clues and the felt clock, beside their references after every scan."""

import dataclasses
from typing import Any

import numpy as np
from hypothesis import strategies as st
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.special import expit

from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.matching.outline import BLIND_M
from rtclock.perception.timer.clues import FEATURES, GAIT, MOVE, SCENE, Clue, describe_scenes, named
from rtclock.perception.timer.interval_timer import OU_CLUE_DECAYS, IntervalTimer
from rtclock.reference import felt_clock, ou
from rtclock.reference import interval_timer as reference
from rtclock.testing import rooms
from rtclock.testing.properties import SEEDS, assert_close, for_all
from rtclock.testing.rooms import ODD_RANGES, spoil


def describe(gait: NDArray[Any], moves: Any, steps: float = 0.0) -> tuple[int, Any]:
    scenes, clue, features = np.zeros(1, SCENE), np.zeros(1, int), np.zeros(1, FEATURES)
    scenes["gaps"], scenes["step_gaps"], scenes["steps"] = len(moves), len(moves), steps
    scenes["moves"][0, : len(moves)] = named(np.array(moves, float), MOVE)
    describe_scenes(named(gait, GAIT)[()], scenes, False, clue, features)
    return clue[0], features[0]


def usual_gait() -> NDArray[Any]:
    gait = np.ones(len(GAIT.names or ()))
    named(gait, GAIT)[["good_quality", "still_m"]] = 0.35, 0.03
    return gait


@for_all(st.integers(2, 64), SEEDS)
def the_motion_guess_agrees_with_the_reference(gaps: int, seed: int) -> None:
    rng, gait = np.random.default_rng(seed), usual_gait()
    logs, pivot_m, speed_m_s = rng.uniform(-1, 2, 3), rng.normal(0, 0.3, 2), rng.uniform(0.03, 5)
    gait[:6] = *logs, *pivot_m, speed_m_s  # In the order of a model file.
    shares, poses = rng.dirichlet(np.full(gaps, 20.0)), rng.uniform(0.2, 3, (gaps, 3))
    poses[1:] *= rng.choice([-1, 0, 1], (gaps - 1, 3))
    quality = rng.uniform(0.35, 1, gaps)
    clue, features = describe(gait, np.c_[shares, poses, quality])

    turn_rad_s, norm, power = np.exp(logs)
    seconds = reference.motion_seconds(
        poses, shares, speed_m_s, turn_rad_s, norm, complex(*pivot_m)
    )
    weights = shares * (expit((quality / 0.35 - 1) / 0.13) + 0.01)
    assert clue == Clue.MOTION
    expected = reference.motion_guess(seconds, weights, power)
    assert_close((features["guess"], features["uneven"]), expected, within=1e-6)


@for_all(st.lists(st.integers(-20, 20), min_size=1, max_size=3), st.integers(0, 30))
def the_movers_steps_agree_with_the_reference(strides: list[int], start: int) -> None:
    timer, ranges_m = IntervalTimer(rooms.model()), np.tile(5 + np.arange(360) % 50 / 20, (5, 1))
    for mover, stride in enumerate(strides):
        for sample in range(5):
            first = 45 + 110 * mover + start + stride * (sample - 2)
            ranges_m[sample, first : first + 5] = 2.0 + 0.1 * sample
    timer.measure(ranges_m)
    steps_m = reference.mover_steps_m(ranges_m, timer.model.angles_rad)
    if all(abs(stride) >= 3 for stride in strides):  # Slower ones partly hide their background.
        logs = np.log((steps_m + 0.03) * 4)
        found = timer.scratch["scene"][["steps", "step_mean", "step_deviation"]].item()
        assert_close(found, (steps_m.size / 4, logs.mean(), logs.std()), within=1e-3)
    else:
        assert timer.scratch["scene"]["steps"] <= steps_m.size / 4


def timer_with(method: str, samples: int) -> IntervalTimer:
    model = rooms.model(method, beams=40)
    settings = replace(model.settings, samples=samples)
    return IntervalTimer(dataclasses.replace(model, settings=settings))


def scans_with_gaps(count: int, seed: int, odd_share: float) -> NDArray[Any]:
    rng = np.random.default_rng(seed)
    ranges_m = rooms.drive(beams=40).ranges_m[rng.integers(300) :][:count].copy()
    return spoil(ranges_m, odd_share, rng, ODD_RANGES[:-1])


def sampled(timer: IntervalTimer, ranges_m: NDArray[Any]) -> NDArray[Any]:
    room = len(timer.block["kept_m"]) - 1
    numbers = reference.sample_numbers(len(ranges_m), timer.model.samples, room)
    return ranges_m[numbers][:, timer.model.beams]


intervals = (
    st.integers(2, 12),
    st.integers(2, 140),
    st.integers(0, 99),
    st.sampled_from([0, 0.3, 1]),
)


@for_all(*intervals, examples=8)
def the_papers_estimate_agrees_with_the_reference(
    samples: int, count: int, seed: int, odd: float
) -> None:
    timer, ranges_m = timer_with("paper", samples), scans_with_gaps(count, seed, odd)
    model, some = timer.model, slice(None, None, 32)
    timer.update(ranges_m[0])
    for scans in range(2, count + 1):
        timer.update(ranges_m[scans - 1])
        found, values = timer.estimate(), timer.block["ou_log_likelihood"]
        chosen_m = sampled(timer, ranges_m[:scans])
        y = reference.paper_channels(chosen_m, model.ou_means, model.ou_scales)
        expected = ou.log_likelihood(y, model.decay_per_s, model.noise, model.taus_s[some])
        np.testing.assert_allclose(values[some], expected, rtol=1e-6, atol=1e-6 * y.size)

        posterior = reference.posterior(model.taus_s, model.prior, values)
        np.testing.assert_allclose(timer.posterior, posterior, atol=1e-9)
        low, high = reference.quantiles(model.taus_s, posterior, [0.05, 0.95])
        mode = model.taus_s[values.argmax()]
        assert_close(found, (mode, min(low, mode), max(high, mode), True))


@for_all(*intervals, examples=8)
def the_default_estimate_agrees_with_the_reference(
    samples: int, count: int, seed: int, odd: float
) -> None:
    timer, ranges_m = timer_with("motion", samples), scans_with_gaps(count // 2 + 1, seed, odd)
    model, fitted = timer.model, timer.model.settings
    timer.update(ranges_m[0])
    for scans in range(2, len(ranges_m) + 1):
        timer.update(ranges_m[scans - 1])
        found, chosen_m = timer.estimate(), sampled(timer, ranges_m[:scans])
        valid = (chosen_m > np.float64(BLIND_M)) & (chosen_m < fitted.farthest_m)
        y = reference.robust_channels(
            chosen_m, model.ou_means, model.ou_scales, fitted.ou.squash_m, valid
        )
        expected = ou.log_likelihood(y, 1.0, model.noise, OU_CLUE_DECAYS[::8])
        values = timer.block["ou_log_likelihood"][::8]
        np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-6 * y.size)

        slight, log_likelihood = 1.0, np.zeros(1)
        if timer.clue != "none":
            assert fitted.clues
            features = timer.scratch["features"]
            weights = np.array(fitted.clues.weights[timer.scratch["clue"]])
            centre, log_spread, skew = weights @ features.item()
            slight = features["slight"]
            surplus = max(features["uneven"] - named(fitted.clues.gait, GAIT)["known_uneven"], 0)
            stops = 0.3 * surplus * (timer.clue == "motion")
            log_likelihood = reference.clue_log_likelihood(
                model.taus_s, centre, log_spread, skew, fitted.clues.least_spread, stops
            )
        pause = slight * model.taus_s / (0.4 * model.max_interval_s)
        posterior = reference.posterior(model.taus_s, model.prior, log_likelihood - pause)
        np.testing.assert_allclose(timer.posterior, posterior, atol=1e-9)
        seconds, low, high = reference.quantiles(model.taus_s, posterior, [0.5, 0.05, 0.95])
        assert_close(found.seconds, seconds)
        if found.informative:
            assert_close((found.low, found.high), (low, high))


@for_all(
    st.sampled_from(["motion", "paper"]), st.integers(0, 999), st.floats(0, 1), st.integers(2, 40)
)
def any_ranges_give_a_finite_ordered_estimate(
    method: str, seed: int, odd_share: float, count: int
) -> None:
    rng = np.random.default_rng(seed)
    ranges_m = rng.lognormal(rng.uniform(-3, 5), rng.uniform(0, 2), (count, 360))
    spoil(ranges_m, odd_share, rng)
    seconds, low, high, _ = IntervalTimer(rooms.model(method)).measure(ranges_m)
    assert 0 < low <= seconds <= high < np.inf


@for_all(SEEDS, st.sampled_from([0, 0.3]), st.sampled_from([0.25, 1, 3]), examples=6)
def felt_time_agrees_with_the_reference(seed: int, lost_share: float, speed: float) -> None:
    rng, model = np.random.default_rng(seed), rooms.model()
    clock, timer = FeltClock(model), IntervalTimer(model)

    def time_window(scans: Any) -> tuple[float, float, float] | None:
        if timer.measure(scans).informative:
            return timer.scratch["centre"], timer.scratch["below"], timer.scratch["above"]
        return None

    expected = felt_clock.FeltClock(time_window, model.settings.scan_period_s, 3.0)
    stopping = np.repeat(rng.random(8) < 0.7, 30).cumsum()
    numbers = np.flatnonzero(rng.random(stopping.size) >= lost_share)
    ranges_m = rooms.drive(2, speed=speed).ranges_m[stopping[numbers]]
    for scan_m, elapsed in zip(ranges_m, np.diff(numbers, prepend=-1), strict=True):
        clock.update(scan_m, scans_elapsed=elapsed)
        expected.update(scan_m, elapsed)
        assert_close(clock.seconds, expected.seconds)
        assert_close(clock.seconds_per_scan, expected.seconds_per_scan)


@for_all(st.sampled_from(["motion", "paper"]), SEEDS, st.floats(0, 1), examples=20)
def felt_time_never_goes_back_whatever_the_scans(method: str, seed: int, odd_share: float) -> None:
    rng, clock = np.random.default_rng(seed), FeltClock(rooms.model(method))
    ranges_m = rooms.drive(2).ranges_m[rng.integers(0, 6, 90).cumsum()]
    for scan_m in spoil(ranges_m, odd_share, rng):
        before = clock.seconds
        elapsed = rng.choice([1, 0.01, 2.5, 1e9], p=[0.9, 0.04, 0.04, 0.02])
        clock.update(scan_m, scans_elapsed=elapsed)
        assert before <= clock.seconds < np.inf
