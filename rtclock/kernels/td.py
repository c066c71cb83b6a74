"""Linear Q-learning with eligibility traces and epsilon-greedy choice."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Record, array, layout
from rtclock.primitives.jit import helper, vector_helper
from rtclock.primitives.memory import copy_bytes, view
from rtclock.primitives.random import uniform

TD_FIELDS = {
    "frozen": np.bool_,
    "in_episode": np.bool_,
    "learning_rate": np.float64,
    "first_rate": np.float64,
    "halving_visits": np.float64,
    "discount": np.float64,
    "patience": np.float64,
    "state": np.int64,
    "action": np.int64,
    "explored": np.bool_,
    "td_error": np.float64,
    "q_values": array(np.float64),
    "last_features": array(np.float64),
    "weights": array(np.float64, ndim=3),
    "visits": array(np.float64, ndim=2),
    "weights_before": array(np.float64, ndim=3),
    "visits_before": array(np.float64, ndim=2),
    "random": array(np.uint64),
}
TD = layout(**TD_FIELDS)


@vector_helper
def _evaluate(t: Record, state: int, x: NDArray[np.float64], allowed: int) -> int:
    w, q = view(t.weights), view(t.q_values)
    best = -1
    for a in range(q.size):
        total = 0.0
        for j in range(x.size):
            total += w[state, a, j] * x[j]
        q[a] = total
        if allowed >> a & 1 and (best < 0 or total > q[best]):
            best = a
    return best


@vector_helper
def td_learn(t: Record, error: float) -> None:
    t.td_error = error
    if t.frozen:
        return
    w, x, visits = view(t.weights), view(t.last_features), view(t.visits)
    norm = 0.0
    for j in range(x.size):
        norm += x[j] * x[j]
    rate = max(t.learning_rate, t.first_rate / (1 + visits[t.state, t.action] / t.halving_visits))
    visits[t.state, t.action] += 1
    for j in range(x.size):
        w[t.state, t.action, j] += rate * error / norm * x[j]


@helper
def td_step(t: Record, reward: float, state: int, x: NDArray[np.float64], allowed: int) -> int:
    q = view(t.q_values)
    if t.in_episode:
        expected = q[t.action]
        td_learn(t, reward + t.discount * q[_evaluate(t, state, x, allowed)] - expected)
    else:
        t.in_episode, t.td_error = True, 0.0
        copy_bytes(view(t.weights_before), view(t.weights))
        copy_bytes(view(t.visits_before), view(t.visits))
    t.state, t.action = state, _evaluate(t, state, x, allowed)
    copy_bytes(view(t.last_features), x)
    return t.action


@helper
def td_end(t: Record, reward: float) -> None:
    if t.in_episode:
        td_learn(t, reward - view(t.q_values)[t.action])
    t.in_episode = False


@helper
def td_abort(t: Record) -> None:
    if t.in_episode:
        copy_bytes(view(t.weights), view(t.weights_before))
        copy_bytes(view(t.visits), view(t.visits_before))
    t.in_episode = False
