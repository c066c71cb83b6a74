"""The peak procedure on the sinusoidal SBF model: its response on long, unrewarded probes."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from rtclock.errors import check_integer, check_number
from rtclock.experiments.claims import Claim, listed
from rtclock.experiments.experiment import BaseSettings, Figure, Findings, Positives, Seeds, spread
from rtclock.models.periodic.fixed_interval_task import (
    FixedIntervalTask,
    interval_advance,
    interval_collect,
)
from rtclock.models.sbf_sinusoidal import SbfSinusoidal
from rtclock.reference.sbf import sinusoidal_output
from rtclock.scans import Floats
from rtclock.trial_table import Table, stack, table

_SOURCE = "Oprisan and Buhusi"
_PEAK_TOLERANCE = 0.05  # of the criterion
_EXPONENT_TOLERANCE = 0.15
_LONG_RUN_STEPS, _LONG_RUN_CHECKED, _CHECK_EVERY = 10**9, 2048, 32
_DRIFT_TOLERANCE = 1e-5  # of the peak
_MAX_PROBE_STEPS = 1_000_000
_SHOWN_SHARE = 2.0  # of the criterion


class Settings(BaseSettings, frozen=True):
    seeds: Seeds = 20
    task: FixedIntervalTask = FixedIntervalTask(period_s=5.0)
    step_s: float = 0.01
    period_multiples: Positives = (1.0, 2.0, 4.0, 8.0)  # of task.period_s: the criteria
    oscillators: int = 15_000
    low_hz: float = 8.0
    high_hz: float = 13.0
    memory_noise: float = 0.1
    learning_rate: float = 0.05
    trials: Annotated[int, Meta(ge=1, le=10_000)] = 60  # before each probe

    def __post_init__(self) -> None:
        check_number("task.reward_probability", self.task.reward_probability, 0, above=True)
        check_integer("task.probe_periods", self.task.probe_periods, 2)
        self.model(self.seed, self.memory_noise)
        check_number("The criterion in steps", self.criteria_s[0] / self.step_s, 2)
        probe_s = self.task.probe_periods * self.criteria_s[-1]
        check_number("The longest probe in steps", probe_s / self.step_s, high=_MAX_PROBE_STEPS)

    @property
    def criteria_s(self) -> list[float]:
        return sorted({multiple * self.task.period_s for multiple in self.period_multiples})

    def model(self, seed: int, memory_noise: float) -> SbfSinusoidal:
        return SbfSinusoidal(
            self.oscillators,
            self.step_s,
            seed,
            low_hz=self.low_hz,
            high_hz=self.high_hz,
            memory_noise=memory_noise,
            learning_rate=self.learning_rate,
        )


@dataclass(frozen=True)
class _Curve:
    """The mean response of all seeds on a probe, and the Gaussian that fits it."""

    condition: str
    criterion_s: float
    times_s: Floats
    response: Floats  # scaled so that the Gaussian peaks at 1
    peak_s: float
    width_s: float  # the Gaussian's standard deviation
    trials: Table


def _train(settings: Settings, model: SbfSinusoidal, criterion_s: float, seed: int) -> Table:
    world = replace(settings.task, period_s=criterion_s).build(settings.step_s, seed)
    interval_advance(world.bytes, 0)
    rows = []
    for _ in range(settings.trials):
        steps = max(1, world["onset"] - world["now"])
        interval_advance(world.bytes, steps)
        model.reset()
        output, rewarded = model.step(steps), interval_collect(world.bytes)
        if rewarded:
            model.reinforce()
        rows.append((model.time_s, output, rewarded))
    length_s, output, reward = np.transpose(rows)
    trial = np.arange(1, settings.trials + 1)
    return table(seed=seed, trial=trial, length_s=length_s, last_output=output, reward=reward)


def _probe(model: SbfSinusoidal, steps: int) -> Floats:
    """The output swings at the oscillators' rate, so the response is its envelope, squared."""
    from scipy.signal import hilbert

    model.reset()
    return np.abs(hilbert(model.run(steps))) ** 2


def _gaussian(times_s: Floats, height: float, peak_s: float, width_s: float) -> Floats:
    return height * np.exp(-0.5 * ((times_s - peak_s) / width_s) ** 2)


def _fit(times_s: Floats, response: Floats) -> Floats:
    """A Gaussian's height, peak and width, starting from the response's own maximum and area."""
    from scipy.optimize import least_squares

    if not response.any():
        return np.full(3, np.nan)
    height, area = response.max(), response.sum() * times_s[0]
    start = (1.0, times_s[response.argmax()], area / height / np.sqrt(2 * np.pi))
    fit = least_squares(lambda shape: _gaussian(times_s, *shape) - response / height, start)
    return np.abs(fit.x) * (height, 1, 1)


def _curve(settings: Settings, condition: str, noise: float, criteria_s: list[float]) -> _Curve:
    """Train on each criterion in turn, then probe."""
    steps = round(settings.task.probe_periods * criteria_s[-1] / settings.step_s)

    def subject(seed: int) -> tuple[Table, Floats]:
        model = settings.model(seed, noise)
        trials = [_train(settings, model, criterion_s, seed) for criterion_s in criteria_s]
        return trials[-1], _probe(model, steps)

    trials, responses = zip(*spread(subject, settings.each_seed), strict=True)
    times_s = settings.step_s * np.arange(1.0, steps + 1, dtype=np.float64)
    response = np.mean(responses, axis=0)
    height, peak_s, width_s = _fit(times_s, response)
    labelled = table(condition=condition, criterion_s=criteria_s[-1], **stack(trials))
    return _Curve(condition, criteria_s[-1], times_s, response / height, peak_s, width_s, labelled)


def _exponent(curves: list[_Curve]) -> float:
    """Of the power law from criterion to width."""
    if len(curves) < 2:
        return np.nan
    x, y = np.log([(curve.criterion_s, curve.width_s) for curve in curves]).T
    return float(np.cov(x, y)[0, 1] / np.var(x, ddof=1))


def _drift(settings: Settings) -> float:
    """The worst error of the output, as a share of its peak, after a billion steps."""
    model = settings.model(settings.seed, 0.0)
    model.step(_LONG_RUN_STEPS)
    model.reinforce()
    model.reset()
    model.step(_LONG_RUN_STEPS - _LONG_RUN_CHECKED)
    outputs = model.run(_LONG_RUN_CHECKED)[::-_CHECK_EVERY]
    times_s = (_LONG_RUN_STEPS - _CHECK_EVERY * np.arange(outputs.size)) * settings.step_s
    exact = [sinusoidal_output(model.frequencies_hz, model.weights, each) for each in times_s]
    return float(np.abs(outputs - exact).max())


def _peak_claim(text: str, curves: list[_Curve]) -> Claim:
    errors = [abs(curve.peak_s / curve.criterion_s - 1) for curve in curves]
    measured = ", ".join(f"{curve.peak_s:.2f} s for {curve.criterion_s:g} s" for curve in curves)
    return Claim(_SOURCE, text, measured, np.max(errors) < _PEAK_TOLERANCE)


def _width_claim(text: str, curves: list[_Curve], expected: float) -> Claim:
    exponent = _exponent(curves)
    widths = listed((curve.width_s for curve in curves), ".3g")
    holds = None if np.isnan(exponent) else abs(exponent - expected) < _EXPONENT_TOLERANCE
    return Claim(_SOURCE, text, f"SD {widths} s, which grows as criterion^{exponent:.2f}", holds)


def _size_claim(settings: Settings, longest_s: float) -> Claim:
    """Too small a bank makes false peaks, which would spoil the other claims without a word."""
    repeat_s = (settings.oscillators - 1) / (settings.high_hz - settings.low_hz)
    needed_s = (settings.task.probe_periods + 1) * longest_s
    return Claim(
        "rtclock",
        "There are enough oscillators to keep false peaks out of every probe",
        f"Their pattern repeats after {repeat_s:,.0f} s, and {needed_s:,.0f} s are needed",
        repeat_s > needed_s,
    )


def _draw(exact: list[_Curve], noisy: list[_Curve], moved: list[_Curve], figure: Figure) -> None:
    figure.set_size_inches(10, 7)
    plain, wide, overlaid, rescaled = figure.subplots(2, 2).ravel()
    panels = (
        (plain, "Exact memory: one width", exact, False),
        (wide, "Noisy memory: the width grows", noisy, False),
        (overlaid, "Noisy memory, on each criterion's own scale", noisy, True),
        (rescaled, "Noisy memory, before and after the criterion changes", moved, False),
    )
    for axes, title, curves, relative in panels:
        for index, curve in enumerate(curves):
            times = curve.times_s / (curve.criterion_s if relative else 1)
            fitted = _gaussian(curve.times_s, 1, curve.peak_s, curve.width_s)
            axes.plot(times, curve.response, color=f"C{index}", alpha=0.35, linewidth=0.7)
            axes.plot(times, fitted, color=f"C{index}", label=f"{curve.criterion_s:g} s")
        end = _SHOWN_SHARE * (1 if relative else max(curve.criterion_s for curve in curves))
        label = "Time / criterion" if relative else "Time in the probe (s)"
        axes.set(title=title, xlabel=label, ylabel="Response", xlim=(0, end))
        axes.legend(title="Criterion", loc="upper right")
    figure.suptitle("Mean responses (faint) and fitted Gaussians", size="medium")


def run(settings: Settings) -> Findings:
    criteria_s, noise = settings.criteria_s, settings.memory_noise
    exact = [_curve(settings, "exact", 0.0, [each]) for each in criteria_s]
    noisy = [_curve(settings, "noisy", noise, [each]) for each in criteria_s]
    changed = _curve(settings, "changed", noise, [criteria_s[0], 2 * criteria_s[0]])
    stretch = changed.width_s / noisy[0].width_s
    moved = _peak_claim("When the criterion doubles, so do the peak and its width", [changed])
    drift, curves = _drift(settings), [*exact, *noisy, changed]
    claims = [
        _peak_claim("The response peaks at the criterion", exact),
        _width_claim("With exact memory, its width does not depend on the criterion", exact, 0),
        _peak_claim("With memory noise, it still peaks at the criterion", noisy),
        _width_claim("With memory noise, it widens in proportion to the criterion", noisy, 1),
        Claim(
            _SOURCE,
            moved.claim,
            f"{moved.measured}, and {stretch:.2f} times as wide",
            moved.holds and abs(np.log2(stretch) - 1) < 2 * _EXPONENT_TOLERANCE,
        ),
        Claim(
            "rtclock",
            "The phases do not drift over 10^9 steps",
            f"Over the last {_LONG_RUN_CHECKED:,}, reached by a jump, the output is within "
            f"{drift:.1e} of the formula",
            drift < _DRIFT_TOLERANCE,
        ),
        _size_claim(settings, max(curve.criterion_s for curve in curves)),
    ]
    measures = {
        "peak_over_criterion": fmean(each.peak_s / each.criterion_s for each in noisy),
        "width_over_criterion": fmean(each.width_s / each.criterion_s for each in noisy),
        "width_exponent": _exponent(noisy),
    }
    labels = [table(condition=each.condition, criterion_s=each.criterion_s) for each in curves]
    pairs = list(zip(labels, curves, strict=True))
    tables = {
        "trials": stack(each.trials for each in curves),
        "fits": stack(table(**own, peak_s=c.peak_s, width_s=c.width_s) for own, c in pairs),
        "responses": stack(table(**own, time_s=c.times_s, response=c.response) for own, c in pairs),
    }
    draw = partial(_draw, exact, noisy, [noisy[0], changed])
    return Findings(claims, measures, tables, {"responses": draw})
