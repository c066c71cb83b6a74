"""Compiled ticks of both SBF models beside plain C, from 10 to 15,000 oscillators."""

import ctypes
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from benchmarks.harness import Result, build_c, interleave
from rtclock.models.sbf_automaton import (
    SbfAutomaton,
    automaton_feedback,
    automaton_step,
    draw_periods,
)
from rtclock.models.sbf_sinusoidal import SbfSinusoidal
from rtclock.primitives.block import Bytes, aligned_bytes

_NEVER = 2**31 - 1  # A countdown that outlasts the benchmark.
_UNIT_STEPS = 200_000_000  # in one round
_MOST_STEPS = 600_000
_CHECKED_STEPS = 2_000
_NO_TARGET = (math.nan, math.nan)
Clock = Callable[[], float]


def _aligned(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    source = np.asarray(values).astype(dtype)
    target = aligned_bytes(source.nbytes).view(dtype)
    target[:] = source
    return target


def _arguments(*values: Any) -> list[Any]:
    return [v.ctypes if isinstance(v, np.ndarray) else v for v in values]


@numba.njit
def _automaton_run(block: Bytes, now: int, criterion: int, acted: NDArray[np.bool_]) -> None:
    for step in range(acted.size):
        acted[step] = automaton_step(block, 1)
        if acted[step]:
            automaton_feedback(block, (now + step + 1) % criterion == 0, 0)


def _compare(
    work: str,
    peer: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    steps: int,
    target: tuple[float, float],
    clock: Clock,
) -> Result:
    seconds = interleave({"ours": ours, "theirs": theirs}, clock=clock)
    our_ns, their_ns = (list(1e9 / steps * each) for each in seconds.values())
    return Result(work, peer, our_ns, their_ns, "ns", *target)


def _automaton(c: ctypes.CDLL, units: int, criterion: int, clock: Clock) -> Result:
    """On the paper's task, learning included."""
    learner = SbfAutomaton(draw_periods(units, criterion))
    periods = _aligned(np.where(learner.periods, learner.periods, _NEVER), np.int32)
    left, weights = _aligned(periods, np.int32), _aligned(learner.weights, np.float32)
    random, acted = np.ones(1, np.uint64), np.zeros(min(_UNIT_STEPS // units, _MOST_STEPS), bool)

    def ours() -> None:
        _automaton_run(learner.block.bytes, learner.now, criterion, acted)

    def theirs(forced: NDArray[np.bool_] | None = None) -> float:
        numbers = map(ctypes.c_int64, (learner.now - acted.size, acted.size, criterion))
        return c.automaton_run(*_arguments(units, periods, left, weights, random, *numbers, forced))

    # Given our actions, C must reach our weights, and expect about as many actions as we took.
    ours()
    expected = theirs(forced=acted)
    np.testing.assert_allclose(weights, learner.weights, rtol=2e-3, atol=1e-9)
    assert abs(acted.sum() - expected) < 5 * math.sqrt(expected)
    work = f"SBF automaton tick, {units:,} units, criterion {criterion:,}"
    target = (3, 10) if units == 900 else _NO_TARGET
    return _compare(work, "C scan of all units", ours, theirs, acted.size, target, clock)


def _sinusoidal(c: ctypes.CDLL, units: int, clock: Clock) -> Result:
    model = SbfSinusoidal(units)
    model.step(_CHECKED_STEPS // 2)
    model.reinforce()
    model.reset()
    angles = 2 * np.pi * model.frequencies_hz * model.settings["step_s"]
    arrays = (np.cos(angles), np.sin(angles), model.weights, np.ones(units), np.zeros(units))
    state = [_aligned(each, np.float32) for each in arrays]
    outputs = np.empty(min(_UNIT_STEPS // units, _MOST_STEPS))

    def theirs() -> None:
        c.sinusoidal_run(*_arguments(units, *state, ctypes.c_int64(outputs.size), outputs))

    theirs()
    np.testing.assert_allclose(outputs[:_CHECKED_STEPS], model.run(_CHECKED_STEPS), atol=1e-3)
    ours = partial(model.run, outputs.size)
    target = (1, 2) if units == 15_000 else _NO_TARGET
    work = f"Sinusoidal SBF tick, {units:,} units"
    return _compare(work, "C rotation", ours, theirs, outputs.size, target, clock)


def run(clock: Clock = time.perf_counter) -> list[Result]:
    c = build_c("sbf")
    c.automaton_run.restype = ctypes.c_double
    sizes = [(10, 6000), (100, 6000), (900, 1000), (900, 6000), (900, 10_000), (15_000, 100_000)]
    results = [_automaton(c, units, criterion, clock) for units, criterion in sizes]
    return results + [_sinusoidal(c, units, clock) for units in (10, 100, 1000, 15_000)]
