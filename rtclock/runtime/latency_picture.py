"""Latency distributions, drawn so that their tails show."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rtclock.runtime.timing import Distribution

_SHORTEST_US = 0.01


def draw_tails(distributions: Mapping[str, Distribution], period_s: float, title: str) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for label, each in distributions.items():
        used = each.counts > 0
        at_least = np.cumsum(each.counts[used][::-1])[::-1] / each.counts.sum()
        values_us = np.clip(each.tops_us[used], _SHORTEST_US, max(each.max_us, _SHORTEST_US))
        axes.step(values_us, at_least, where="pre", label=label)
    axes.axvline(period_s * 1e6, color="k", linestyle=":", label="period")
    axes.set(xscale="log", yscale="log", xlabel="microseconds", ylabel="share at least this long")
    axes.set_title(title, fontsize="medium", parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
