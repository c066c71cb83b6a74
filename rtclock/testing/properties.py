"""What a check is, and how one is made from a function that must hold for generated arguments."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import hypothesis
import numpy as np
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32)


class Check(NamedTuple):
    """`run(seed, effort)` raises if it fails, and may return what it measured.

    An effort of 1 is the usual number of examples.
    """

    name: str
    run: Callable[[int, float], object]


def scaled(examples: int, effort: float) -> int:
    return math.ceil(examples * effort)


def search_settings(examples: int, **more: Any) -> hypothesis.settings:
    """Only the seed decides what is tried, and an error's notes hold the smallest case."""
    phase = hypothesis.Phase
    return hypothesis.settings(
        max_examples=examples,
        phases=[phase.explicit, phase.generate, phase.shrink],
        deadline=None,  # A first example may wait for the compiler.
        database=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        **more,
    )


def search(test: Callable[..., None], seed: int, examples: int) -> None:
    """Run a `given` test."""
    hypothesis.seed(seed)(search_settings(examples)(test))()


def for_all(
    *strategies: st.SearchStrategy[Any],
    examples: int = 50,
    each: Iterable[Any] = (),
    also: dict[str, Any] | None = None,
    **named: st.SearchStrategy[Any],
) -> Callable[[Callable[..., None]], Check]:
    """Like Hypothesis's `given`, but the seed and the effort are chosen when it is run.

    The first argument takes `each` value in turn, if there are any. `also` is one fixed example.
    """

    def make(function: Callable[..., None]) -> Check:
        def run(seed: int, effort: float) -> None:
            for first in [[st.just(value)] for value in each] or [[]]:
                test = hypothesis.given(*first, *strategies, **named)(function)
                test = hypothesis.example(**also)(test) if also else test
                search(test, seed, scaled(examples, effort))

        return Check(function.__name__, run)

    return make


def assert_close(found: Any, expected: Any, within: float | None = None) -> None:
    """To a millionth, or `within` an absolute distance. NaN is close to nothing."""
    rtol, atol = (1e-6, 1e-12) if within is None else (0.0, within)
    if not np.all(np.abs(np.subtract(found, expected)) <= atol + rtol * np.abs(expected)):
        raise AssertionError(f"{found} is not close to {expected}")
