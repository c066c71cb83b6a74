import math

import numpy as np
import pytest

from rtclock.recordings.text import Dialect, Table


def test_blanks_separate_and_empty_rows_and_ends_vanish():
    table = Table(b"  1 \t 2  x \n\n \t\n3", Dialect())
    assert [table.row(row) for row in range(len(table))] == [["1", "2", "x"], ["3"]]
    table = Table(b'1,,2,,\n,,,\n,"4,5"', Dialect(b","))
    assert [table.row(row) for row in range(len(table))] == [["1", "", "2"], ["", "4,5"]]


@pytest.mark.parametrize("decimal", [b".", b","])
def test_numbers_as_people_write_them(decimal):
    numbers = {"1,234": 1234, "-1 234'567.5": -1234567.5, " .5 ": 0.5, "1E-3": 0.001}
    numbers |= dict.fromkeys(["0,234", "1,2345", "1234,567", "1.2.3", "12:30", "n/a"], math.nan)
    text = "\n".join([*numbers, "-Inf"]).encode()
    if decimal == b",":
        text = text.translate(bytes.maketrans(b".,", b",."))
    found = Table(text, Dialect(b";", decimal)).column(0)
    np.testing.assert_array_equal(found, [*numbers.values(), -math.inf])


def test_nan_is_a_range_but_a_word_or_a_missing_cell_is_not():
    table = Table(b"1 nan\n1 x\n1", Dialect())
    whole, values = table.runs(np.ones(3, bool), 0, np.full(3, 2))
    assert whole.tolist() == [True, False, False]
    np.testing.assert_array_equal(values, [1, math.nan])
