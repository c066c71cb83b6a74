import numba
import numpy as np
import pytest
from numba.extending import register_jitable

from rtclock.primitives.pipeline import HelperCompiler, KernelCompiler

lean = register_jitable(pipeline_class=HelperCompiler, no_cfunc_wrapper=True, boundscheck=True)


@lean
def extremes(values, count):
    low = high = values[0]
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@lean
def spread(values, count):
    found = extremes(values, count)
    return found[1] - found[0]


def test_kernels_can_link_nested_lean_helpers_and_hear_their_errors():
    values = np.array([3.0, -1.0, 8.0])
    first, second = (numba.njit(lambda values, count: spread(values, count)) for _ in range(2))
    assert (first(values, 2), second(values, 3)) == (4.0, 9.0)
    with pytest.raises(IndexError):
        first(values, 4)


def shuffle(record, table, flags, first, stop):
    for i in range(first, stop):
        record.row[i] = record.row[i - 1] * table[i % 2, -1 - i] - table[np.uint8(1), i]
        flags[i] += record.grid[i % 2, -1]
    for i in range(stop, first, -2):
        table[0, i] += i
    return record.row.size + record.grid.shape[1]


@pytest.mark.parametrize(("first", "stop"), [(0, 3), (-3, 2), (2, 2), (3, 1)])
def test_the_short_lowering_indexes_and_counts_as_numba_does(first, stop):
    found = []
    for compiled in SHUFFLES:
        records = np.zeros(1, np.dtype([("grid", "i2", (2, 3)), ("row", "f4", 5)], align=True))
        records["row"], records["grid"] = np.arange(5), np.arange(6).reshape(2, 3)
        table, flags = np.arange(8.0).reshape(2, 4), np.zeros(4, np.uint8)
        size = compiled(records[0], table, flags, first, stop)
        found.append((size, records.tobytes(), table.tolist(), flags.tolist()))
    assert found[0] == found[1]


SHUFFLES = numba.njit(shuffle), numba.njit(pipeline_class=KernelCompiler)(shuffle)
