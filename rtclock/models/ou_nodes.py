"""Where the likelihood's filters run, and the weights that interpolate between them."""

import numpy as np

from rtclock.kernels.ou import Floats


def choose_nodes(
    low: float, high: float, variance: float, max_samples: int
) -> tuple[Floats, Floats]:
    """Nodes in z from `low` to `high`, and their barycentric weights."""
    low *= 0.5
    count = int(12 + 4.5 * np.log(high / low))
    nodes = low * (high / low) ** (0.5 - 0.5 * np.cos(np.linspace(0, np.pi, count)))
    gaps = nodes[:, None] - nodes + np.eye(count)
    poles = np.sqrt(nodes[1:] * nodes[:-1])
    logs = np.log(nodes[:, None] + poles).sum(1) - np.log(abs(gaps)).sum(1)
    return nodes, np.sign(gaps).prod(1) * np.exp(logs - logs.max())
