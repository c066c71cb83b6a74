"""Turns a cue agent of format 1 into windows over marks.

That agent kept a tree of situations, each a sequence of cues. In each, weights over microstimuli
chose the action, and a template on a ruler timed it. Rulers carry over by formula. For the choice,
trials like those that it met are made up, and each window gets the tests that best match it there.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.models.agents import window_kernel as wk
from rtclock.models.agents.cue_kernel import PATH, cue_start, cue_step
from rtclock.primitives.block import Block
from rtclock.storage import Arrays

Floats = NDArray[np.float64]
# Counting changes back: the one that each is timed from, and those that end and start its unit.
_RULERS = [(back, 0, 0) for back in (0, 1, 10**6, 2, 3, 4)] + [(0, n, n + 1) for n in range(5)]
_RULERS += [(1, 1, 3), (1, 2, 4), (1, 3, 5), (1, 1, 5), (0, 0, 2)]
_DAMPED = len(_RULERS)  # From here on, the delay grew as the unit to the power 0.6.
_RULERS += [(0, 0, 1), (0, 1, 2), (1, 1, 3), (1, 1, 5)]
_SAMPLES, _OF_OTHERS = 400, 8


def _make_up(old: Arrays, chain: list[int], marks: int) -> tuple[list[int], Floats, Floats]:
    """The marks of the changes along `chain`; then all marks, and the values, in such trials."""
    here, rng = chain[-1], np.random.default_rng(0)
    usual = old["usual_features"][here].reshape(-1, 8)
    lengths = np.tile(np.expm1(old["usual_logs"][chain[:0:-1], 0]), (_SAMPLES, 1))  # Latest first.
    x, logs = np.zeros((_SAMPLES, *usual.shape)), []
    for a in range(min(5, len(chain) - 1)):
        row = a * (a + 1) // 2
        if np.linalg.norm(usual[row + a]) < 0.999:  # The mean of unit vectors that differed.
            lengths[:, a] = np.ceil(lengths[:, a] * np.exp(rng.normal(0, 0.25, _SAMPLES)))
        logs.append(np.log1p(lengths[:, a]))
        for b, other in enumerate([*logs[:a], old["usual_logs"][here, a]]):
            height = 0.5 + 0.5 * (logs[a] - other) / (abs(logs[a] - other) + 0.2)
            bumps = np.exp(-50 * (height[:, None] - np.arange(1, 9) / 8) ** 2)
            x[:, row + b] = bumps / np.linalg.norm(bumps, axis=1, keepdims=True) - usual[row + b]
    weights = old["base"][here, :-1] + old["gain"] * old["traces"][here, :-1]
    values = x.reshape(_SAMPLES, -1) @ weights[:, :-1].T + weights[:, -1]
    times = np.c_[np.zeros(_SAMPLES), lengths[:, ::-1].cumsum(axis=1)]
    at, edges, before = np.full((_SAMPLES, marks), wk.NEVER), [0] * 64, 0
    changes: list[int] = []
    for depth, cues in enumerate(old["cue_masks"][chain].tolist()):
        at[:, 0] = mark = 0
        for cue in (each for each in range(63) if (cues ^ before) >> each & 1):
            mark = 1 + cue * wk.PER_CUE + min(edges[cue], wk.EDGES + edges[cue] % 2)
            at[:, mark], edges[cue] = times[:, depth], edges[cue] + 1
        changes, before = [*changes, mark * (depth > 0)], cues
    return changes, at, values


def _best_test(at: Floats, wanted: NDArray[np.bool_]) -> tuple[list[int], float]:
    """The marks and limit of the test that passes most of the `wanted` trials and fewest others."""
    came = np.flatnonzero((at < wk.NEVER).any(axis=0))[1:].tolist()
    spans = [(0, 0)] + [
        (mark, since) for mark in came for since in {0, (mark - 1) * (mark - 1 in came)}
    ]
    lengths = np.array([at[:, a] - at[:, b] for a, b in spans], np.float32)
    best = _OF_OTHERS - 1.0, [0] * 4, 0.0  # The score, the marks and the limit.
    for (a, b), length in zip(spans, lengths, strict=True):
        order = np.argsort(length - lengths, axis=1)
        ranked = np.take_along_axis(length - lengths, order, axis=1).astype(float)
        gaps = np.diff(ranked)  # Where tests do alike, the widest gap wins.
        gained = np.where(wanted, -1, 1)[order].cumsum(axis=1)[:, :-1]
        scores = (gained - 0.5 / (1 + gaps)) * (gaps > 0)
        other, cut = np.unravel_index(scores.argmax(), scores.shape)
        if scores[other, cut] > best[0]:
            marks = [a, b, *spans[other]] if a else [*spans[other][::-1], 0, 0]
            best = scores[other, cut], marks, ranked[other, cut : cut + 2].mean()
    return best[1:]


def _timing(old: Arrays, window: int, changes: list[int], at: Floats) -> list[Any]:
    """The anchor and the unit's marks; then the base, slope and width."""
    ruler, template = divmod(int(old["windows.best"][window]), 96)
    anchor, end, start = (changes[max(len(changes) - 1 - back, 0)] for back in _RULERS[ruler])
    width, unit = 0.03 * 1.65 ** (template // 16), max(float(np.mean(at[:, end] - at[:, start])), 1)
    power = 0 if end == start else 0.6 if ruler >= _DAMPED else 1
    log_delay = old["windows.origins"][window, ruler] + width * (template % 16 - 8) / 5
    delay = np.exp(log_delay) * unit**power
    base = delay * (1 - power) - (1 if _RULERS[ruler][2] else 10)
    return [anchor, end, start, base, power * delay / unit, width]


def carry_over(old: Arrays, new: Block) -> None:
    chains: list[list[int]] = []
    for here, parent in enumerate(old["parents"][: old["states"]].tolist()):
        chains.append([*(chains[parent] if parent >= 0 else []), here])
    trials = [_make_up(old, chain, new["marks"].size) for chain in chains]
    found = old["windows.tries"].reshape(len(old["parents"]), -1)[: len(chains)] > 0
    for row, (here, kind) in enumerate(np.argwhere(found).tolist(), wk.FIRST):
        window, (changes, at, values) = here * found.shape[1] + kind, trials[here]
        timing = _timing(old, window, changes, at)
        new["parts"][row, : wk.TESTS] = [kind + 1, *timing[:3]]
        new["shapes"][row, : wk.LIMITS] = timing[3:]
        wanted = np.where([True, *found[here]], values, -np.inf).argmax(axis=1) == kind + 1
        chosen = values[wanted] if wanted.any() else values
        new["values"][row, wk.PASSES] = chosen[:, [0, kind + 1]].mean(axis=0)
        for chain, (_, theirs, _) in zip(chains, trials, strict=True):
            apart = here not in chain and chain[-1] not in chains[here]
            if apart and theirs[0, timing[0]] < wk.NEVER:
                at, wanted = np.r_[at, theirs[:_OF_OTHERS]], np.r_[wanted, [False] * _OF_OTHERS]
        for test in range(2):  # A test that would gain little comes back empty.
            if wanted.any() and (~wanted).sum() >= _OF_OTHERS:
                p, limit = _best_test(at, wanted)
                new["parts"][row, wk.TESTS + 4 * test :][:4] = p
                new["shapes"][row, wk.LIMITS + test] = limit
                passes = at[:, p[0]] - at[:, p[1]] - (at[:, p[2]] - at[:, p[3]]) >= limit
                at, wanted = at[passes], wanted[passes]
        path = old["cue_masks"][chains[here]][:PATH]
        new["always_on"] &= np.bitwise_or.reduce(path)
        new["run"][row] = wk.SETTLED_HITS
        new["paths"][row] = np.pad(path, (0, PATH - path.size), constant_values=-1)
        new["visits"][row], new["visits"][row, wk.PASSES], new["rows"] = 3, 20, row + 1
        for name, was in (("tries", "tries"), ("hits", "hits"), ("steps", "found_ages")):
            new[name][row] = old[f"windows.{was}"][window]
    new["ever_on"] = np.bitwise_or.reduce(old["cue_masks"])
    if found.any():
        new["good"], new["goods"], new["floor"] = old["windows.tops"].max(), 1, 0
        new["usual"], new["usuals"] = new["values"].max(), 10
    if old["in_trial"]:  # Go through it again, up to where it was.
        new["frozen"], chain = True, chains[int(old["situation"])] if old["situation"] >= 0 else []
        cue_start(new.bytes, int(old["cue_masks"][chain[0]]) if chain else 0)
        for here, after in zip(chain, chain[1:] + chain[-1:], strict=True):
            cue_step(new.bytes, 0.0, int(old["cue_masks"][after]), float(old["ages"][here]))
    new["frozen"] = old["frozen"]
