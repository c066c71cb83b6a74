"""A microstimuli and Q(lambda) step with 2 x 50 features and 4 actions, beside C and NumPy."""

import ctypes
import math
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Result, build_c, interleave
from rtclock.models.agents.microstimuli import MICROSTIMULI, Microstimuli, fade, read_out
from rtclock.models.agents.td_kernel import TD, td_step
from rtclock.models.agents.td_learner import TDLearner
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import header, view

CUES, COUNT, ACTIONS = 2, 50, 4
WIDTH, DECAY, RATE, DISCOUNT, TRACE_DECAY = 0.08, 0.985, 0.01, 0.98, 0.95
STEPS, NUMPY_STEPS, TRIAL_STEPS, REWARD_STEP = 400_000, 5_000, 100, 20

Weights = NDArray[np.float64]
Script = tuple[NDArray[np.int8], NDArray[np.float64], NDArray[np.int64]]


def _script(steps: int) -> Script:
    """Each step's cue or -1, reward and only allowed action. Random ones keep all traces alive."""
    phase = np.arange(steps) % TRIAL_STEPS
    onsets = np.select([phase == 0, phase == REWARD_STEP], [0, 1], -1).astype(np.int8)
    return onsets, (onsets == 1) * 1.0, np.random.default_rng(0).integers(ACTIONS, size=steps)


@kernel
def _play(stimuli: Bytes, learner: Bytes, script: Script) -> None:
    s, t = header(stimuli, MICROSTIMULI), header(learner, TD)
    onsets, rewards, actions = script
    for step in range(onsets.size):
        fade(s, np.int64(1))
        if onsets[step] >= 0:
            view(s.heights)[onsets[step]] = 1.0
        read_out(s)
        x = view(s.features)[: s.size]
        td_step(t, rewards[step], np.int64(0), x, np.int64(1), 1 << actions[step])


def _ours(script: Script) -> Weights:
    stimuli = Microstimuli(CUES, COUNT, WIDTH, DECAY)
    learner = TDLearner(
        stimuli.size,
        ACTIONS,
        learning_rate=RATE,
        discount=DISCOUNT,
        trace_decay=TRACE_DECAY,
        exploration=0.0,
    )
    _play(stimuli.block.bytes, learner.block.bytes, script)
    return learner.weights


def _c(library: ctypes.CDLL, script: Script) -> Weights:
    weights = np.zeros((ACTIONS, CUES * COUNT))
    library.td_run(
        ctypes.c_int64(script[0].size),
        *(ctypes.c_void_p(each.ctypes.data) for each in script),
        *map(ctypes.c_double, (WIDTH, DECAY, RATE, DISCOUNT, TRACE_DECAY)),
        ctypes.c_void_p(weights.ctypes.data),
    )
    return weights


def _numpy(script: Script) -> Weights:
    weights, traces = np.zeros((2, ACTIONS, CUES * COUNT))
    heights, centres = np.zeros((CUES, 1)), np.arange(1, COUNT + 1) / COUNT
    kept, sharpness, peak = math.exp(DECAY - 1), -0.5 / WIDTH**2, 1 / math.sqrt(2 * math.pi)
    expected = 0.0
    for onset, reward, action in zip(*(each.tolist() for each in script), strict=True):
        heights *= kept
        if onset >= 0:
            heights[onset] = 1.0
        x = (np.exp(sharpness * (heights - centres) ** 2) * (heights * peak)).ravel()
        weights += RATE * (reward + DISCOUNT * (weights @ x)[action] - expected) * traces
        expected = weights[action] @ x
        traces *= DISCOUNT * TRACE_DECAY
        traces[action] += x
    return weights


def run(clock: Callable[[], float] = time.perf_counter) -> list[Result]:
    library, long, short = build_c("td"), _script(STEPS), _script(NUMPY_STEPS)
    np.testing.assert_allclose(_ours(long), _c(library, long), rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(_ours(short), _numpy(short), rtol=1e-8, atol=1e-12)
    jobs = {
        "ours": lambda: _ours(long),
        "c": lambda: _c(library, long),
        "np": lambda: _numpy(short),
    }
    seconds = interleave(jobs, clock=clock)
    ours, c = ((seconds[name] / STEPS * 1e9).tolist() for name in ("ours", "c"))
    numpy = (seconds["np"] / NUMPY_STEPS * 1e9).tolist()
    work = "Microstimuli and TD step, 2 x 50 features, 4 actions"
    return [
        Result(work, "plain C", ours, c, "ns", must=2),
        Result(work, "vectorised NumPy", ours, numpy, "ns", must=30, aim=100),
    ]
