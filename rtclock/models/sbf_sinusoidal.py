"""The sinusoidal SBF model (Oprisan and Buhusi): output(t) = sum_k weight_k cos(2 pi f_k t).

The frequencies are evenly spaced. With the units laid out as a grid, each one's phase is therefore
its row's phase plus its column's, and cos(r + c) = cos r cos c - sin r sin c. A step rotates one
phasor per row and per column, and reads each weight once.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.learner import FLAG, Bounds, Learner, SavedFields
from rtclock.models.periodic.learner import MAX_STEPS, STEP
from rtclock.primitives.block import Block, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, long_kernel, vector_helper
from rtclock.primitives.memory import header, view

SINUSOIDAL = layout(
    now=np.int64,  # steps since the trial began
    frozen=np.bool_,
    rewards=np.int64,
    weights=array(np.float32, ndim=2),  # Padded with zeros to whole groups of rows.
    # One for each column, then one for each row. A phase is in units of 1 / CYCLE, and wraps.
    phase_steps=array(np.uint64),
    turns=array(np.float64, ndim=2),  # These three hold cosines, then sines.
    phasors=array(np.float64, ndim=2),
    rounded=array(np.float32, ndim=2),
)
CYCLE = 2.0**64
ROW_GROUP = 4  # Rows summed together, to share the loads of the columns' phasors.
EXACT_EVERY = 1024  # steps


@helper
def _set_exactly(s: Record) -> None:
    """From the step count, in whole numbers, so no rounding error outlives EXACT_EVERY steps."""
    phase_steps, phasors = view(s.phase_steps), view(s.phasors)
    for i in range(phase_steps.size):
        angle = np.int64(phase_steps[i] * np.uint64(s.now)) * (2.0 * math.pi / CYCLE)
        phasors[0, i], phasors[1, i] = math.cos(angle), math.sin(angle)


@vector_helper
def _rotate(s: Record) -> None:
    turns, phasors = view(s.turns), view(s.phasors)
    for i in range(phasors.shape[1]):
        cos, sin, turn_cos, turn_sin = phasors[0, i], phasors[1, i], turns[0, i], turns[1, i]
        phasors[0, i] = cos * turn_cos - sin * turn_sin
        phasors[1, i] = sin * turn_cos + cos * turn_sin


@vector_helper
def _weighted_sum(s: Record) -> float:
    phasors, rounded = view(s.phasors), view(s.rounded)
    for part in range(2):
        for i in range(phasors.shape[1]):
            rounded[part, i] = phasors[part, i]
    cos32, sin32 = rounded[0], rounded[1]
    weights = view(s.weights)
    rows, columns = weights.shape
    output = 0.0
    for group in range(rows // ROW_GROUP):
        row = group * ROW_GROUP
        at = columns + row
        c0, c1, c2, c3 = cos32[at], cos32[at + 1], cos32[at + 2], cos32[at + 3]
        s0, s1, s2, s3 = sin32[at], sin32[at + 1], sin32[at + 2], sin32[at + 3]
        w0, w1, w2, w3 = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        cos_cos = sin_sin = np.float32(0.0)
        for j in range(columns):
            cos_cos += (w0[j] * c0 + w1[j] * c1 + w2[j] * c2 + w3[j] * c3) * cos32[j]
            sin_sin += (w0[j] * s0 + w1[j] * s1 + w2[j] * s2 + w3[j] * s3) * sin32[j]
        output += np.float64(cos_cos - sin_sin)
    return output


@kernel
def sinusoidal_step(block: Bytes, elapsed: int) -> float:
    """Advance by `elapsed` steps and return the output."""
    s = header(block, SINUSOIDAL)
    s.now += elapsed
    if elapsed != 1 or s.now % EXACT_EVERY == 1:
        _set_exactly(s)
    else:
        _rotate(s)
    return _weighted_sum(s)


@long_kernel
def sinusoidal_run(block: Bytes, outputs: NDArray[np.float64]) -> None:
    one_step: Any = np.int64(1)  # A plain 1 would compile the step again.
    for i in range(outputs.size):
        outputs[i] = sinusoidal_step(block, one_step)


MAX_OSCILLATORS = 1_000_000
MAX_RUN_STEPS = 100_000_000
_LANES = 8  # float32 values in a vector
_NEGLIGIBLE = 1e-20  # Weights below this become zero, so that no product turns subnormal.
_ROUNDED_ONE = 1.0001


def _grid(count: int) -> tuple[int, int]:
    """Rows and columns. A wide grid has few phasors and yet spends its time in long loops."""
    columns = _LANES * 2 ** max(0, math.ceil(math.log2(2 * math.sqrt(count) / _LANES)))
    return ROW_GROUP * math.ceil(count / columns / ROW_GROUP), columns


class SbfSinusoidal(Learner):
    """`count` cosines, evenly spaced from `low_hz` to `high_hz`, that start each trial in phase.

    `reinforce` remembers their values, and the output is the match of that memory with their
    present values: about 1 at the remembered time, and near 0 far from it. The time remembered is
    the true one times 1 + x, where x is normal with the standard deviation `memory_noise`. Memory
    is the mean over rewards, in which the newest has a share of at least `learning_rate`.

    `count` may be a million. The output repeats every (count - 1) / (high_hz - low_hz) seconds, and
    has a mirror peak the remembered time before each repeat. Weights are single precision. Phases
    are recomputed from the step count every 1,024 steps and after a jump, so they do not drift:
    over 10**9 steps of 1 ms, 32 oscillators stayed within 1.4e-7 of the formula.
    """

    KIND = "sinusoidal SBF model"

    def __init__(
        self,
        count: int = 1000,
        step_s: float = 0.001,
        seed: int = 0,
        *,
        low_hz: float = 8.0,
        high_hz: float = 13.0,
        memory_noise: float = 0.0,
        learning_rate: float = 0.05,
    ) -> None:
        count = check_integer("count", count, 1, MAX_OSCILLATORS)
        step_s = check_number("step_s", step_s, 0, above=True)
        low_hz = check_number("low_hz", low_hz, 0)
        high_hz = check_number("high_hz", high_hz, low_hz, above=True)
        if high_hz * step_s >= 0.5:
            raise InputError(
                f"Steps of {step_s:g} s cannot follow {high_hz:g} Hz: make step_s less than "
                f"{0.5 / high_hz:.3g}, or lower high_hz."
            )
        settings = {
            "count": count,
            "step_s": step_s,
            "seed": check_integer("seed", seed),
            "low_hz": low_hz,
            "high_hz": high_hz,
            "memory_noise": check_number("memory_noise", memory_noise, 0, 1),
            "learning_rate": check_number("learning_rate", learning_rate, 0, 1),
        }
        rows, columns = _grid(count)
        apart_hz = (high_hz - low_hz) / max(count - 1, 1)
        hertz = np.append(
            np.arange(columns) * apart_hz, low_hz + np.arange(rows) * columns * apart_hz
        )
        cycles = hertz * step_s % 1
        block = Block(
            SINUSOIDAL,
            weights=(rows, columns),
            phase_steps=(cycles * CYCLE).astype(np.uint64),
            turns=np.array([np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)]),
            phasors=(2, hertz.size),
            rounded=(2, hertz.size),
        )
        super().__init__(block, settings)

    def saved_fields(self) -> SavedFields:
        largest = _ROUNDED_ONE * 2 / self.settings["count"]
        return {
            "now": STEP,
            "frozen": FLAG,
            "rewards": STEP,
            "weights": Bounds(-largest, largest),
            "phasors": Bounds(-_ROUNDED_ONE, _ROUNDED_ONE),  # for their rounding errors
        }

    def after_loading(self) -> None:
        if self.block["weights"].ravel()[self.settings["count"] :].any():
            raise InputError("the saved weights are of more oscillators than it has.")

    @property
    def frequencies_hz(self) -> NDArray[np.float64]:
        """Each oscillator's, lowest first."""
        return np.linspace(*(self.settings[name] for name in ("low_hz", "high_hz", "count")))

    @property
    def weights(self) -> NDArray[np.float64]:
        """The remembered value of each oscillator, times 2 / count."""
        return self.block["weights"].ravel()[: self.settings["count"]].astype(np.float64)

    @property
    def time_s(self) -> float:
        """Since the trial began."""
        return self.block["now"] * self.settings["step_s"]

    def reset(self) -> None:
        """Begin a trial: every phase returns to zero, and the memory stays."""
        self.block["now"] = 0

    def step(self, elapsed: int = 1) -> float:
        """Advance by `elapsed` steps, and return the output."""
        if type(elapsed) is not int or not 1 <= elapsed <= MAX_STEPS:
            elapsed = check_integer("elapsed", elapsed, 1, MAX_STEPS)
        return sinusoidal_step(self.block.bytes, elapsed)

    def run(self, steps: int) -> NDArray[np.float64]:
        """The outputs of the next `steps` steps."""
        outputs = np.empty(check_integer("steps", steps, 0, MAX_RUN_STEPS))
        sinusoidal_run(self.block.bytes, outputs)
        return outputs

    def reinforce(self) -> None:
        """A reward came now: remember the oscillators' values."""
        if self.frozen:
            return
        self.block["rewards"] += 1
        rewards, count = self.block["rewards"], self.settings["count"]
        noise = np.random.default_rng([self.settings["seed"], rewards]).standard_normal()
        remembered_s = self.time_s * (1 + self.settings["memory_noise"] * noise)
        values = np.cos(2 * np.pi * self.frequencies_hz * remembered_s)
        weights = self.weights
        weights += max(1 / rewards, self.settings["learning_rate"]) * (2 / count * values - weights)
        self.block["weights"].ravel()[:count] = np.where(np.abs(weights) > _NEGLIGIBLE, weights, 0)
