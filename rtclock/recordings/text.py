"""Text recordings as blocks of whole lines, and a block as a table of cells."""

import bz2
import gzip
import itertools
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from rtclock.recordings.reading import Indices, Mask, Reading
from rtclock.scans import Floats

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
_FEWEST_HALVED = 64  # Lines. Fewer are read cell by cell, if NumPy refuses one of them.
_NARROW_CELLS = 24  # NumPy splits the whole of a line, so for one cell it is slower in wider ones.
_TITLE_SHARE = 0.05  # Of a sample's digits: a title's date must not decide the separator.
_QUOTED = re.compile(rb'"([^"\n]*)"')
_HIDDEN = b"\x1f"  # Stands for a separator between quotes.
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_GROUPED = re.compile(rb"\s*[-+]?(?!0+\D)\d{1,3}([,' ]\d{3})+(\.\d*)?\s*")
WORD = np.finfo(np.float64).min  # The value of a cell that is no number, since NaN is one.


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
        return WORD


def _numbers(cells: list[bytes]) -> Floats:
    known = {cell: _number(cell) for cell in set(cells)}
    return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))


def _count_digits(text: bytes) -> int:
    return len(text) - len(text.translate(None, b"0123456789"))


class Table:
    """Lines, which are split into cells and read only as far as they are asked for.

    A space as the separator means any run of blanks. Empty rows are left out, and so are empty
    cells at a row's end.
    """

    def __init__(self, text: bytes, dialect: Dialect) -> None:
        self.separator = separator = dialect.separator
        self._marks = _SWAP_MARKS if dialect.decimal == b"," else None
        if b'"' in text:
            text = _QUOTED.sub(lambda quoted: quoted[1].replace(separator, _HIDDEN), text)
        if separator == b" ":
            text = text.replace(b"\t", b" ")
            while b"  " in text:
                text = text.replace(b"  ", b" ")
        # A file may have millions of lines, so these loops are left to C.
        lines = map(bytes.rstrip, text.split(b"\n"), itertools.repeat(b" \t" + separator))
        if separator == b" ":
            lines = map(bytes.lstrip, lines, itertools.repeat(b" "))
        self._lines = list(filter(None, lines))

    @cached_property
    def widths(self) -> Indices:
        """The number of cells in each row."""
        counts = map(bytes.count, self._lines, itertools.repeat(self.separator))
        return np.fromiter(counts, np.int64, len(self)) + 1

    def __len__(self) -> int:
        return len(self._lines)

    def _pointed(self, cells: list[bytes]) -> list[bytes]:
        """With their hidden separators back, and with decimal points."""
        text = b"\n".join(cells).replace(_HIDDEN, self.separator).translate(self._marks)
        return text.split(b"\n") if cells else []

    def row(self, row: int) -> list[str]:
        cells = self._lines[row].split(self.separator)
        return [c.replace(_HIDDEN, self.separator).strip().decode(errors="replace") for c in cells]

    def cells(self, index: int | Indices) -> list[bytes]:
        """A cell of each row, which is empty where the row has none."""
        places = np.where(index < self.widths, index, -1).tolist()
        return self._pointed([*map(self._cell, self._lines, places, self.widths.tolist())])

    def _cell(self, line: bytes, place: int, width: int) -> bytes:
        """A line is split only as far as the cell, from its nearer end."""
        if 2 * place > width:
            return line.rsplit(self.separator, width - place)[1]
        return line.split(self.separator, place + 1)[place] if place >= 0 else b""

    def column(self, index: int | Indices) -> Floats:
        """A cell of each row; NaN where it is missing or no number."""
        if isinstance(index, int) and 0 <= index < self.widths.max(initial=0) <= _NARROW_CELLS:
            values = self.numbers([index])[:, 0]
        else:
            values = _numbers(self.cells(index))
        return np.where(values == WORD, np.nan, values)

    def numbers(self, places: Sequence[int], rows: Mask | None = None) -> Floats:
        """The cells at `places` of the chosen rows; WORD where one is missing or no number."""
        lines = self._lines if rows is None else [*itertools.compress(self._lines, rows)]
        return self._numbers_in(lines, places)

    def _numbers_in(self, lines: list[bytes], places: Sequence[int]) -> Floats:
        """NumPy refuses all the lines for one word, so they are halved until that is alone."""
        if not lines:
            return np.empty((0, len(places)))
        pointed = b"\n".join(lines).translate(self._marks).split(b"\n") if self._marks else lines
        try:
            return np.loadtxt(
                pointed,
                comments=None,
                delimiter=self.separator.translate(self._marks).decode(),
                usecols=places,
                ndmin=2,
                encoding="latin1",
            )
        except ValueError:  # Some are words, or have their thousands grouped.
            if len(lines) >= _FEWEST_HALVED:
                halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
                return np.concatenate([self._numbers_in(half, places) for half in halves])
        padding = self.separator * max(places)
        split = ((line + padding).split(self.separator) for line in lines)
        cells = self._pointed([cells[place] for cells in split for place in places])
        return _numbers(cells).reshape(-1, len(places))

    def count_numbers(self, rows: Mask | bool = True) -> Indices:
        """In each row; 0 in those that are not among `rows`."""
        counts = np.zeros_like(self.widths)
        for width in np.unique(self.widths[rows]):
            alike = rows & (self.widths == width)
            counts[alike] = (self.numbers(range(width), alike) != WORD).sum(1)
        return counts

    def runs(
        self, rows: Mask, start: int, counts: Indices, order: Indices | None = None
    ) -> tuple[Mask, Floats]:
        """Which of `rows` have `counts` numbers from the cell `start` on, and those, end to end.

        With `order`, they are the cells at those places instead.
        """
        whole = rows & (counts > 0) & (start + counts <= self.widths)
        counts = counts * whole
        values = np.empty(counts.sum())
        for count in np.unique(counts[whole]):
            alike, places = counts == count, range(start, start + count)
            found = self.numbers(places if order is None else order.tolist(), alike)
            values[np.repeat(alike, counts)] = found.ravel()
            whole[alike] = (found != WORD).all(1)
        return whole, values[np.repeat(whole, counts)]

    def misread(self) -> tuple[float, Floats]:
        """The share of the digits that lie in cells which are not numbers, and all the values."""
        text = self.separator.join(self._lines)
        values = _numbers(cells := self._pointed(text.split(self.separator)))
        in_words = _count_digits(b"".join(itertools.compress(cells, values == WORD)))
        return in_words / max(1, _count_digits(text)), values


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
