"""A block is all the state of one component in one run of bytes: a header, then its arrays.

    COUNTER = layout(total=np.int64, weights=array(np.float64, ndim=2), child=BLOCK)
    block = Block(COUNTER, total=3, weights=(4, 8), child=other_block)   # in Python
    counter = header(block_bytes, COUNTER); weights = view(counter.weights)   # in a kernel

So a kernel takes one argument however much state it has, and since offsets are relative, a plain
copy of the bytes is a snapshot.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rtclock.errors import InputError

Bytes = NDArray[np.uint8]
Record = Any  # A header as compiled code sees it: fields are attributes.

_ALIGNMENT = 64  # A cache line, and the widest vector.


def layout(**fields: DTypeLike) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def array(dtype: DTypeLike, ndim: int = 1) -> np.dtype:
    """A field for an array whose shape is chosen at allocation. Its name carries the type."""
    return layout(offset=np.int64, **{np.dtype(dtype).name: np.dtype((np.int64, (ndim,)))})


BLOCK = array(np.uint8)


def rebuilt(dtype: DTypeLike) -> np.dtype:
    """Marks a setting or workspace, which no log holds: replay builds its own."""
    return np.dtype(dtype, metadata={"rebuilt": True})


def bounded(dtype: DTypeLike, low: float = 0, high: float = 2**50) -> np.dtype:
    """Marks state that could choose an address or the length of a loop. Replay checks it."""
    return np.dtype(dtype, metadata={"bounds": (low, high)})


def aligned_size(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def aligned_bytes(size: int) -> Bytes:
    spare = np.full(size + _ALIGNMENT, 0, np.uint8)  # Unlike zeros, full touches every page.
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size]


class Block:
    """Allocates a block and gives Python its fields by name.

    An array field takes a shape (zero-filled), an array (copied) or a Block. A Block moves in:
    its `bytes` become a view of its parent's, so never keep `bytes` or a field's view for long.
    """

    def __init__(self, fields: np.dtype, /, **values: Any) -> None:
        self.layout = fields
        self.children = {name: v for name, v in values.items() if isinstance(v, Block)}
        self._spans: dict[str, tuple[int, tuple[int, ...], np.dtype]] = {}
        head = np.zeros((), fields)
        size = aligned_size(fields.itemsize)
        for name, (kind, position, *_) in (fields.fields or {}).items():
            if kind.names and kind.names[0] == "offset":
                value = values.pop(name)
                contents = value.bytes if isinstance(value, Block) else value
                if isinstance(contents, np.ndarray):
                    values[name] = contents
                shape = tuple(np.atleast_1d(getattr(contents, "shape", 0) or contents).tolist())
                dtype = np.dtype(kind.names[1])
                self._spans[name] = (size, shape, dtype)
                head[name] = (size - position, shape)
                size += aligned_size(int(np.prod(shape)) * dtype.itemsize)
        self.bytes: Bytes = aligned_bytes(size)
        self._head[()] = head
        for name, value in values.items():
            self[name] = value
        self._bind(self.bytes)

    @property
    def address(self) -> int:
        return self.bytes.ctypes.data

    @property
    def _head(self) -> NDArray[Any]:
        return np.ndarray((), self.layout, self.bytes.data)

    def _bind(self, memory: Bytes) -> None:
        self.bytes = memory
        for name, child in self.children.items():
            child._bind(self[name])

    def over(self, memory: Bytes) -> "Block":
        """The same fields, read from a copy of this block's bytes. Its offsets are not trusted."""
        twin = copy.copy(self)
        twin.bytes = memory[: self.bytes.size]
        twin.children = {name: child.over(twin[name]) for name, child in self.children.items()}
        return twin

    def field(self, name: str) -> NDArray[Any]:
        """A live view of any field."""
        if name in self._spans:
            offset, shape, dtype = self._spans[name]
            return np.ndarray(shape, dtype, self.bytes.data, offset)
        return self._head[name]

    def __getitem__(self, name: str) -> Any:
        """A live view of an array field, or the value of a scalar one."""
        field = self.field(name)
        return field if field.ndim or field.dtype.names else field.item()

    def __setitem__(self, name: str, value: Any) -> None:
        self.field(name)[...] = value

    def _leaves(self, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
        for name in self.layout.names or ():
            if name in self.children:
                yield from self.children[name]._leaves(f"{prefix}{name}.")
            else:
                yield prefix + name, self.field(name)

    def fields(self) -> dict[str, NDArray[Any]]:
        """Live views of all fields. A child's are named like `stimuli.heights`."""
        return dict(self._leaves())

    def export(self) -> dict[str, NDArray[Any]]:
        """Copies of all fields by name. Files hold less: see models/learner.py."""
        return {name: value.copy() for name, value in self._leaves()}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Take every field from `export`'s result, or change nothing."""
        leaves = dict(self._leaves())
        for name, value in leaves.items():
            found = saved.get(name)
            if found is None or (found.shape, found.dtype) != (value.shape, value.dtype):
                raise InputError(f"The saved field '{name}' is missing or does not fit.")
        for name, value in leaves.items():
            value[...] = saved[name]
