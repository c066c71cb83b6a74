"""Text recordings as blocks of whole lines, and a block as a table of cells."""

import bz2
import gzip
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.recordings.reading import Reading
from rtclock.scans import Floats

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_BLOCK_BYTES = 2**19
_MAX_LINE_BYTES = 2**22
_SAMPLE_BYTES = 2**15
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_SEPARATORS = b"\t;,| "  # In order of preference.
_DECIMALS = {"point": b".", ".": b".", "comma": b",", ",": b","}
_TITLE_SHARE = 0.05  # Of a sample's digits: a title's date must not decide the separator.
_QUOTED = re.compile(rb'"([^"\n]*)"')
_HIDDEN = b"\x1f"  # Stands for a separator between quotes.
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_GROUPED = re.compile(rb"\s*[-+]?(?!0+\D)\d{1,3}([,' ]\d{3})+(\.\d*)?\s*")
_WORD = np.finfo(np.float64).min  # The value of a cell that is no number, since NaN is one.


def _pieces(reading: Reading) -> Iterator[bytes]:
    """The file's bytes, unpacked as far as they can be."""
    size = reading.path.stat().st_size
    with reading.path.open("rb") as raw:
        start = raw.peek()
        file = next((op(raw) for magic, op in _UNPACKERS.items() if start.startswith(magic)), raw)
        try:
            while piece := file.read1(_BLOCK_BYTES):
                reading.progress(raw.tell() / size)
                yield piece
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if file is raw:
                raise
            reading.warn(f"is cut off or damaged ({error}): dropped all that follows")


def _plain(lines: bytearray) -> bytes:
    """With no-break spaces and wide digits in their ASCII forms."""
    return unicodedata.normalize("NFKC", lines.decode("utf-8-sig", "replace")).encode()


def read_blocks(reading: Reading) -> Iterator[bytes]:
    """Runs of lines. Only the last may lack its newline."""
    pending = bytearray()
    for piece in _pieces(reading):
        pending += piece.replace(b"\r", b"\n")  # Empty lines mean nothing in any format.
        if len(pending) >= _BLOCK_BYTES and (end := pending.rfind(b"\n") + 1):
            yield _plain(pending[:end])
            del pending[:end]
        if len(pending) > _MAX_LINE_BYTES:
            raise reading.error(f"is no recording: it has a line of over {_MAX_LINE_BYTES:,} bytes")
    yield _plain(pending)


def sample_of(block: bytes) -> bytes:
    """The first lines: enough to tell a file's layout from."""
    return block[: block.find(b"\n", _SAMPLE_BYTES) + 1 or None]


class Dialect(NamedTuple):
    separator: bytes = b" "
    decimal: bytes = b"."


def _number(cell: bytes) -> float:
    try:
        return float(cell.translate(None, b",' ") if _GROUPED.fullmatch(cell) else cell)
    except ValueError:
        return _WORD


def _numbers(cells: NDArray[np.object_]) -> Floats:
    try:
        return cells.astype(np.float64)
    except ValueError:  # Some are words, or have their thousands grouped.
        known = {cell: _number(cell) for cell in set(cells)}
        return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))


def _count_digits(text: bytes) -> int:
    return len(text) - len(text.translate(None, b"0123456789"))


class Table:
    """The cells of some lines, which become numbers only when they are asked for.

    A space as the separator means any run of blanks. Empty rows are left out, and so are empty
    cells at a row's end.
    """

    def __init__(self, text: bytes, dialect: Dialect) -> None:
        self.separator = separator = dialect.separator
        self._marks = _SWAP_MARKS if dialect.decimal == b"," else None
        text = _QUOTED.sub(lambda quoted: quoted[1].replace(separator, _HIDDEN), text)
        if separator == b" ":
            text = text.replace(b"\t", b" ")
            while b"  " in text:
                text = text.replace(b"  ", b" ")
        blanks = b" \t" + separator
        lines = [kept for line in text.split(b"\n") if (kept := line.rstrip(blanks).lstrip(b" "))]
        self.widths = np.array([line.count(separator) for line in lines], np.int64) + 1
        self._firsts = np.cumsum(self.widths) - self.widths
        # A last, empty cell stands for every cell that a row lacks.
        text = b"\n".join([*lines, b""]).replace(separator, b"\n").replace(_HIDDEN, separator)
        self._cells = np.fromiter(text.translate(self._marks).split(b"\n"), object)

    def __len__(self) -> int:
        return len(self.widths)

    def cells(self, index: int | Indices) -> NDArray[np.object_]:
        """The bytes of a cell of each row."""
        return self._cells[np.where((index >= 0) & (index < self.widths), self._firsts + index, -1)]

    def column(self, index: int | Indices) -> Floats:
        """A cell of each row; NaN where it is missing or no number."""
        values = _numbers(self.cells(index))
        return np.where(values == _WORD, np.nan, values)

    def row(self, row: int) -> list[str]:
        cells = self._cells[self._firsts[row] :][: self.widths[row]]
        return [cell.translate(self._marks).strip().decode(errors="replace") for cell in cells]

    def _read(self, start: int, counts: Indices, order: Indices | None) -> tuple[Floats, Indices]:
        """`counts` cells of each row, end to end, and how many of each row's are numbers."""
        rows = np.repeat(np.arange(len(self)), counts)
        places = np.arange(rows.size) - (np.cumsum(counts) - counts)[rows]
        places = start + places if order is None else order[places]
        values = _numbers(self._cells[self._firsts[rows] + places])
        return values, counts - np.bincount(rows[values == _WORD], minlength=len(self))

    def count_numbers(self, rows: Mask | bool = True) -> Indices:
        """In each row; 0 in those that are not among `rows`."""
        return self._read(0, self.widths * rows, None)[1]

    def runs(
        self, rows: Mask, start: int, counts: Indices, order: Indices | None = None
    ) -> tuple[Mask, Floats]:
        """Which of `rows` have `counts` numbers from the cell `start` on, and those, end to end.

        With `order`, they are the cells at those places instead, which all of `rows` must have.
        """
        counts = np.where(rows & (start + counts <= self.widths), np.maximum(counts, 0), 0)
        values, numbers = self._read(start, counts, order)
        whole = (counts > 0) & (numbers == counts)
        return whole, values[np.repeat(whole, counts)]

    def misread(self) -> tuple[float, Floats]:
        """The share of the digits that lie in cells which are not numbers, and all the values."""
        values = _numbers(self._cells[:-1])
        in_words = _count_digits(b"".join(self._cells[:-1][values == _WORD]))
        return in_words / max(1, _count_digits(b"".join(self._cells))), values


def find_dialect(sample: bytes, reading: Reading) -> Dialect:
    """The separator and decimal mark under which most of the sample is numbers."""
    decimals = [b".", b","]
    if reading.decimal is not None:
        if reading.decimal not in _DECIMALS:
            raise reading.error(
                f"cannot have the decimal mark {reading.decimal!r}: say point or comma"
            )
        decimals = [_DECIMALS[reading.decimal]]
    lines = len(sample.split(b"\n")) - sample.count(b"\n\n")
    separators = [bytes([s]) for s in _SEPARATORS if 2 * sample.count(s) >= lines] or [b" "]
    trials = [[Table(sample, Dialect(s, mark)).misread() for mark in decimals] for s in separators]
    misread = np.array([[share for share, _ in pair] for pair in trials])
    best = int(np.argmax(misread.min(1) <= misread.min() + _TITLE_SHARE))
    (share, values), (other_share, others) = trials[best][0], trials[best][-1]
    differ = not np.array_equal(values, others, equal_nan=True)
    if separators[best] != b"," and share == other_share and differ:
        raise reading.error(
            "has numbers such as 1.234 or 1,234 that may be thousands or fractions: "
            "set decimal (--decimal) to point or comma"
        )
    return Dialect(separators[best], decimals[misread[best].argmin()])
