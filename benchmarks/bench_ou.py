"""The OU likelihood and its fit, called from Python, beside C and celerite2."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.optimize import minimize

from benchmarks.harness import Result, SkippedError, build_c, interleave
from rtclock.models.ou.fit import fit_ou, parameters, starting_points
from rtclock.models.ou.likelihood import OULikelihood
from rtclock.models.ou.likelihood_kernel import Floats
from rtclock.primitives.block import aligned_bytes
from rtclock.simulation.ou_process import sample_ou

Job = Callable[[], Floats]

DECAY_PER_S, NOISE, STEP_S, SAMPLES = 0.65, 0.1, 0.01, 400
TAUS_S = np.geomspace(0.1, 10, 256)
# Channels, taus, decades that the taus span, and noise.
WIDE = [(16, 4096, 2, 0.1), (4096, 256, 2, 0.1)]
WIDE += [(360, 256, 6, 0.1), (360, 256, 2, 0.0), (360, 256, 2, 3.0)]
FITS = [(2000, 360), (2000, 15), (100_000, 1)]  # Samples and channels.
FEW_TAUS_S, FEW_TAUS_CHANNELS = np.geomspace(0.1, 10, 16), (15, 360, 4096)
C_PEER = "one C filter per tau"


def samples(count: int, channels: int, noise: float = NOISE) -> Floats:
    return sample_ou(np.arange(count) * STEP_S, channels, DECAY_PER_S, noise, seed=1)


def aligned(values: Floats) -> Floats:
    """A copy whose rows each start on a cache line, padded with zeros."""
    rows, width = len(values), values.shape[1] + -values.shape[1] % 8
    copy = aligned_bytes(rows * width * 8).view(np.float64).reshape(rows, width)
    copy[:, : values.shape[1]] = values
    return copy


def ours(y: Floats, taus_s: Floats, noise: float) -> Job:
    ou, rows = OULikelihood(y.shape[1], DECAY_PER_S, noise, taus_s), list(y)

    def job() -> Floats:
        ou.reset()
        for row in rows:
            ou.update(row)
        return ou.log_likelihood()

    return job


def ours_at_once(y: Floats, taus_s: Floats, noise: float) -> Job:
    ou = OULikelihood(y.shape[1], DECAY_PER_S, noise, taus_s)

    def job() -> Floats:
        ou.reset()
        ou.extend(y)
        return ou.log_likelihood()

    return job


def in_c_by_sample(library: ctypes.CDLL, y: Floats, taus_s: Floats, noise: float) -> Job:
    """A call for each sample, at the least cost that ctypes allows: no check and no conversion."""
    padded, means = aligned(y), aligned(np.zeros((taus_s.size, y.shape[1])))
    a, p, quadratic, log_det, product = state = np.empty((5, taus_s.size))
    stream = np.array([y.shape[1], padded.shape[1], taus_s.size, 0, 0, means.ctypes.data])
    stream = np.append(stream, [row.ctypes.data for row in state])
    stream.view(np.float64)[4] = noise**2
    update = ctypes.PyDLL(library._name, handle=library._handle).ou_update  # Keeps the GIL.
    update.restype = None
    pointer, *rows = (ctypes.byref(ctypes.c_char.from_buffer(x)) for x in (stream, *padded))

    def job() -> Floats:
        a[:] = np.exp(-DECAY_PER_S * taus_s / (len(y) - 1))
        p[:] = product[:] = 1
        stream[3] = means[:] = quadratic[:] = log_det[:] = 0
        for row in rows:
            update(pointer, row)
        constant = log_det + np.log(product) + len(y) * math.log(2 * math.pi)
        return -0.5 * (quadratic + y.shape[1] * constant)

    return job


def in_c(library: ctypes.CDLL, y: Floats, taus_s: Floats, noise: float) -> Job:
    """The whole interval in one call, with its filters grouped in the way that runs fastest."""
    doubles, long = np.ctypeslib.ndpointer(np.float64), ctypes.c_long
    function = library.ou_log_likelihood
    function.argtypes = [doubles, *[long] * 3, doubles, long, ctypes.c_double, long, *[doubles] * 2]
    padded, decays = aligned(y), DECAY_PER_S * taus_s
    means, out = aligned(np.zeros((taus_s.size, y.shape[1]))), np.empty(taus_s.size)

    def job(together: int) -> Floats:
        function(
            padded, *y.shape, padded.shape[1], decays, out.size, noise**2, together, means, out
        )
        return out

    jobs = {str(together): partial(job, together) for together in (1, 4, 8, taus_s.size)}
    seconds = interleave(jobs, rounds=2)
    return jobs[min(jobs, key=lambda name: seconds[name].min())]


def celerite(y: Floats) -> Callable[[float, float], float]:
    """The log-likelihood, given lambda times the step and sigma squared.

    It calls celerite2's compiled driver directly, with all channels in one solve.
    """
    from celerite2 import driver  # type: ignore[import-untyped]

    count, channels = y.shape
    times, ones, white = np.arange(float(count)), np.ones((count, 1)), np.empty_like(y)
    d, w = np.empty(count), np.empty((count, 1))

    def log_likelihood(x: float, v: float) -> float:
        decay = np.array([x])
        driver.factor(times, decay, np.full(count, 1 + v), ones, ones, d, w)
        driver.solve_lower(times, decay, ones, w, y, white)
        quadratic = np.vecdot(white, white) @ (1 / d)
        return -0.5 * (quadratic + channels * np.log(2 * np.pi * d).sum())

    return log_likelihood


def celerite_fit(y: Floats) -> Floats:
    """With our axes and starting points, and SciPy's default tolerance, which is looser."""
    log_likelihood, change = celerite(y), float(np.mean(np.diff(y, axis=0) ** 2) / 2)

    def objective(point: Floats) -> float:
        return -2 * log_likelihood(*parameters(point, change)) / y.size

    start = min(starting_points(np.vdot(y, y) / y.size, change), key=objective)
    peak = minimize(objective, start, method="L-BFGS-B", bounds=[(-20, 3), (0, 20)])
    x, v = parameters(peak.x, change)
    return np.array([x / STEP_S, math.sqrt(v)])


def check(job: Job, other: Job, size: int) -> None:
    expected = other()
    assert (abs(job() - expected) <= 1e-7 * np.maximum(abs(expected), size)).all()


def race(work: str, peer: str, y: Floats, job: Job, other: Job, **targets: float) -> Result:
    check(job, other, y.size)
    return timed(work, peer, y, job, other, **targets)


def timed(work: str, peer: str, y: Floats, job: Job, other: Job, **targets: float) -> Result:
    seconds = interleave({"ours": job, "theirs": other})
    us = [(seconds[name] * 1e6 / len(y)).tolist() for name in ("ours", "theirs")]
    return Result(work, peer, us[0], us[1], "us/sample", **targets)


def race_filters(library: ctypes.CDLL, y: Floats, taus_s: Floats, **targets: float) -> list[Result]:
    """Each way of calling, beside C with at most our filters, which scores only as many taus."""
    filters = OULikelihood(y.shape[1], DECAY_PER_S, NOISE, taus_s).block["nodes"].size
    theirs_s = np.geomspace(taus_s[0], taus_s[-1], min(filters, taus_s.size))
    whole, by_sample = (job(library, y, theirs_s, NOISE) for job in (in_c, in_c_by_sample))
    np.testing.assert_allclose(by_sample(), whole(), rtol=1e-9)
    extend, update = (job(y, taus_s, NOISE) for job in (ours_at_once, ours))
    for job in extend, update:
        check(job, in_c(library, y, taus_s, NOISE), y.size)
    work, peer = f"OU, {y.shape[1]:,} channels, {taus_s.size} taus", f"{theirs_s.size} filters in C"
    return [
        timed(f"{work}, in one call", f"{peer}, in one call", y, extend, whole, **targets),
        timed(f"{work}, by sample", f"{peer}, by sample", y, update, by_sample, **targets),
        timed(f"{work}, by sample", f"{peer}, in one call", y, update, whole),
    ]


def race_fit(count: int, channels: int) -> Result:
    y = samples(count, channels)
    np.testing.assert_allclose(fit_ou(y, STEP_S), celerite_fit(y), rtol=1e-2)
    seconds = interleave({"ours": partial(fit_ou, y, STEP_S), "theirs": partial(celerite_fit, y)})
    ms = [(seconds[name] * 1e3).tolist() for name in ("ours", "theirs")]
    work = f"Fit of lambda and sigma, {count:,} samples x {channels}"
    targets = {"must": 3.0, "aim": 10.0} if (count, channels) == FITS[0] else {}
    return Result(work, "celerite2 with SciPy", ms[0], ms[1], "ms", **targets)


def run() -> list[Result]:
    if find_spec("celerite2") is None:
        raise SkippedError('celerite2 is not installed: run pip install ".[bench]".')
    library, y = build_c("ou"), samples(SAMPLES, 360)
    job, work = ours(y, TAUS_S, NOISE), "OU updates and read-out, 360 channels, 256 taus"
    solve, decays = celerite(y), DECAY_PER_S * TAUS_S / (SAMPLES - 1)

    def with_celerite() -> Floats:
        return np.array([solve(x, NOISE**2) for x in decays])

    results = [
        *race_filters(library, y, TAUS_S, must=1.2, aim=2),
        race(work, C_PEER, y, job, in_c(library, y, TAUS_S, NOISE), must=4, aim=10),
        race(work, "celerite2", y, job, with_celerite, must=50, aim=150),
    ]
    for channels in FEW_TAUS_CHANNELS:
        results += race_filters(library, samples(SAMPLES, channels), FEW_TAUS_S, must=1)
    for channels, taus, decades, noise in WIDE:
        y, taus_s = samples(SAMPLES, channels, noise), np.logspace(-decades / 2, decades / 2, taus)
        work = f"OU, {channels:,} channels, {taus:,} taus over {decades} decades, sigma {noise:g}"
        peer = in_c(library, y, taus_s, noise)
        results.append(race(work, C_PEER, y, ours(y, taus_s, noise), peer))
    return results + [race_fit(*shape) for shape in FITS]
