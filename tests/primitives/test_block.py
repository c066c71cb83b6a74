import numpy as np
import pytest

from rtclock.errors import InputError
from rtclock.primitives.block import BLOCK, Block, array, layout
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import header, view
from rtclock.primitives.random import normal, random_state

pytestmark = pytest.mark.bounds

INNER = layout(calls=np.int64, draws=array(np.float32, ndim=2), random=array(np.uint64))
OUTER = layout(scale=np.float64, inner=BLOCK)


@kernel
def draw(block):
    outer = header(block, OUTER)
    inner = header(view(outer.inner), INNER)
    inner.calls += 1
    draws = view(inner.draws)
    for column in range(draws.shape[1]):
        draws[1, column] = outer.scale * normal(view(inner.random))


def blocks(columns=4000):
    inner = Block(INNER, draws=(2, columns), random=random_state(1))
    return Block(OUTER, scale=3.0, inner=inner), inner


def test_python_sees_what_a_kernel_writes_to_a_child():
    outer, inner = blocks()
    draw(outer.bytes)
    assert inner["calls"] == 1
    assert not inner["draws"][0].any()
    assert inner["draws"][1].std() == pytest.approx(3.0, rel=0.05)


def test_a_restored_block_carries_on_as_the_original_does():
    (first, _), (second, _) = blocks(), blocks()
    draw(first.bytes)
    second.restore(first.export())
    draw(first.bytes)
    draw(second.bytes)
    assert (first.bytes == second.bytes).all()


def test_fields_of_another_shape_are_refused_and_nothing_changes():
    (first, _), (second, _) = blocks(3), blocks(5)
    draw(first.bytes)
    before = second.bytes.copy()
    with pytest.raises(InputError, match=r"inner\.draws"):
        second.restore(first.export())
    assert (second.bytes == before).all()
