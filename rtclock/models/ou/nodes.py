"""Where the likelihood's filters run, and the weights that interpolate between them.

In z = (1 - a) / (1 + a), the quadratic form y' K^-1 y is, apart from the interval's ends, a sum
over frequencies of the data's power times

    (z^2 c + s) / (v c z^2 + z + v s),    s = sin^2(frequency / 2), c = 1 - s.

Whatever the data, its poles are therefore known. Rational interpolation misses a pole p by a
multiple of r(z) / r(p), where r has the nodes as zeros and the interpolant's poles as poles. So
nodes and poles are added where that error is largest (Leja-Bagby points) until it is small.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.models.ou.filters import NARROW, fastest_lanes
from rtclock.models.ou.likelihood_kernel import Floats

Complex = NDArray[np.complex128]

# For the worst data, as a share of max(|log-likelihood|, samples x channels); 1e-7 is promised.
_TOLERANCE = 4e-8
_MOST_AMPLIFICATION = 1e5  # Of the filters' rounding errors, by the interpolation.
_TRIES = 4  # The search is greedy, so another first node may need fewer after it.
_LEAST_CANDIDATES = 32
_CANDIDATES_PER_E_FOLD = 8
_MOST_ODDS = 100.0  # Of s to c. The poles of higher frequencies barely move, or are far away.
_NEGLIGIBLE = 1e-12  # A variance this far below z stands in for 0, whose poles are 0 and infinity.
_LEAST_ROOT = 0.1  # Where two poles meet, their residues grow without bound but cancel.


class _Panel(NamedTuple):
    """One interpolant, for z from the panel before up to `high`."""

    high: float
    nodes: Floats
    weights: Floats


def choose_nodes(
    least_decay: float, most_decay: float, v: float, max_samples: int
) -> tuple[Floats, Floats, Floats]:
    """A block's `nodes`, as (groups, lanes), `weights` and `edges`, between two lambda tau."""
    high = math.tanh(most_decay / 2)
    low = min(math.tanh(least_decay / (max_samples - 1) / 2), high / 2)
    panels = _panels(low, high, v, max_samples)
    z = np.concatenate([panel.nodes for panel in panels])
    lanes = fastest_lanes() if z.size > NARROW else NARROW
    z = np.pad(z, (0, -z.size % lanes), mode="edge")
    weights, start = np.zeros((len(panels), z.size)), 0
    for row, panel in zip(weights, panels, strict=True):
        row[start : start + panel.nodes.size] = panel.weights
        start += panel.nodes.size
    edges = np.array([panel.high for panel in panels[:-1]])
    nodes = 2 * z / (1 + z)  # From z to u = 1 - a.
    return nodes.reshape(-1, lanes), weights / (1 + z), 2 * edges / (1 + edges)


def _panels(low: float, high: float, v: float, max_samples: int) -> list[_Panel]:
    """Usually one. Where the quadratic form spans too many digits, the range is halved."""
    angles = np.linspace(0, np.pi / 2, _candidates(high / low))
    z = low * (high / low) ** np.sin(angles) ** 2
    poles, errors = _poles(z, max(v, _NEGLIGIBLE * low), max_samples)
    # The log-determinant can cancel a quadratic form that is this many times samples x channels.
    cancellation = np.maximum(1.0, -np.log(v + z) / 2)[:, None]
    log_errors = np.log(errors * cancellation / _TOLERANCE)
    with np.errstate(divide="ignore"):
        tries = [_leja_bagby(z, poles, log_errors, some[-1]) for some in np.array_split(z, _TRIES)]
    for nodes, chosen in sorted(tries, key=lambda found: found[0].size):
        panel = _Panel(high, nodes, _barycentric_weights(nodes, chosen))
        if _amplification(panel, np.setdiff1d(z, nodes), v, max_samples) <= _MOST_AMPLIFICATION:
            return [panel]
    middle = math.sqrt(low * high)
    return _panels(low, middle, v, max_samples) + _panels(middle, high, v, max_samples)


def _candidates(ratio: float) -> int:
    return _LEAST_CANDIDATES + round(_CANDIDATES_PER_E_FOLD * math.log(ratio))


def _poles(z: Floats, v: float, max_samples: int) -> tuple[Complex, Floats]:
    """Both poles of many frequencies, and the relative error at each z of leaving one out."""
    least = (4.0 * max_samples) ** -2
    odds = np.geomspace(least, _MOST_ODDS, _candidates(_MOST_ODDS / least))
    s, c = odds / (1 + odds), 1 / (1 + odds)
    root = np.sqrt(1 - 4 * v * v * s * c + 0j)
    poles = np.stack([-2 * v * s / (1 + root), -(1 + root) / (2 * v * c)])
    residues = abs(poles**2 * c + s) / np.maximum(abs(root), _LEAST_ROOT)
    z = z[:, None, None]
    # The second kind of pole also acts on a constant, whose variance stays large as z falls.
    spectrum = v + np.concatenate([z / (z * z * c + s), 1 / (z * c + np.sqrt(s))], axis=1)
    return poles.ravel(), (residues / abs(z - poles) * spectrum).reshape(z.size, -1)


def _leja_bagby(
    z: Floats, poles: Complex, log_errors: Floats, first: float
) -> tuple[Floats, Complex]:
    """Nodes, and one pole fewer, that bring every log error below zero."""
    nodes, chosen = [first], []
    at_z, at_poles = np.log(abs(z - first)), np.log(abs(poles - first))  # log |r|
    while (worst := (log_errors + at_z[:, None]).max(axis=0) - at_poles).max() > 0:
        k = worst.argmax()
        # A complex pole needs its conjugate, for the weights to be real.
        for pole in (poles[k], poles[k].conjugate()) if poles[k].imag else (poles[k],):
            at_z -= np.log(abs(z - pole))
            node = z[(log_errors[:, k] + at_z).argmax()]
            at_z += np.log(abs(z - node))
            at_poles += np.log(abs(poles - node)) - np.log(abs(poles - pole))
            nodes.append(node)
            chosen.append(pole)
    return np.array(nodes), np.array(chosen)


def _barycentric_weights(nodes: Floats, poles: Complex) -> Floats:
    gaps = nodes[:, None] - nodes + np.eye(nodes.size)
    logs = np.log(abs(nodes[:, None] - poles)).sum(axis=1) - np.log(abs(gaps)).sum(axis=1)
    return np.sign(gaps).prod(axis=1) * np.exp(logs - logs.max())


def _amplification(panel: _Panel, z: Floats, v: float, max_samples: int) -> float:
    """How far the terms of the interpolation can exceed their sum."""
    z = z[:, None]
    terms = panel.weights / (z - panel.nodes)
    # The quadratic form at a node over that at z: most for white noise, or for a constant.
    ratios = np.maximum((v + z) / (v + panel.nodes), np.minimum(panel.nodes / z, max_samples))
    with np.errstate(divide="ignore"):
        return float(((abs(terms) * ratios).sum(axis=1) / abs(terms.sum(axis=1))).max())
