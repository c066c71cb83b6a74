import math

import numpy as np
import pytest

from rtclock.recordings.text import WORD, Dialect, Table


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


@pytest.mark.parametrize("decimal", [b".", b","])
def test_a_word_among_many_rows_costs_only_its_own_cell(decimal):
    lines = [b"%d%s5;%d" % (row, decimal, row) for row in range(1000)]
    lines[0], lines[617] = b"a;b", b"n/a;617"
    expected = np.column_stack([np.arange(1000) + 0.5, np.arange(1000)])
    expected[0] = expected[617, 0] = WORD
    found = Table(b"\n".join(lines), Dialect(b";", decimal)).numbers([0, 1])
    np.testing.assert_array_equal(found, expected)


def test_a_cell_is_the_same_from_either_end_of_its_row():
    table = Table(b"0 1 2 3 4 5 6\n0 1 2 3", Dialect())
    found = [table.column(place).tolist() for place in range(7)]
    np.testing.assert_array_equal(found, [[n, n if n < 4 else math.nan] for n in range(7)])


def test_a_comma_between_cells_is_no_decimal_mark():
    assert Table(b"1,5", Dialect(b",", b",")).column(0).tolist() == [1]
