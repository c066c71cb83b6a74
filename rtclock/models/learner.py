"""What all learners share: they can be frozen, saved, copied, and loaded through a check.

Sizes, settings and workspace are never loaded: the constructor rebuilds them. So a file cannot
make a kernel index outside its arrays, and a new field of that kind leaves old files readable.
"""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from rtclock.errors import InputError
from rtclock.primitives.block import Block
from rtclock.storage import Arrays, FilePath, Migration, load_archive, save_archive


class Bounds(NamedTuple):
    """What a saved field may hold. By default, any finite number."""

    low: float = -sys.float_info.max
    high: float = sys.float_info.max
    nan: bool = False


SavedFields = Mapping[str, Bounds]
FINITE = Bounds()
FLAG: Bounds = Bounds(0, 1)
SHARE: Bounds = Bounds(0, 1)
COUNT = Bounds(0, 2**62)
RANDOM = Bounds(0, 2**64 - 1)


def read_knowledge(block: Block, saved: SavedFields) -> dict[str, NDArray[Any]]:
    fields = block.fields()
    return {name: fields[name].copy() for name in saved}


def write_knowledge(block: Block, saved: SavedFields, arrays: Arrays) -> None:
    """Take every saved field from `arrays`, or change nothing. Other arrays are passed over."""
    fields = block.fields()
    for name, (low, high, nan) in saved.items():
        found, own = arrays.get(name), fields[name]
        if found is None or (found.shape, found.dtype) != (own.shape, own.dtype):
            raise InputError(f"the saved field '{name}' is missing or does not fit.")
        allowed = (found >= np.float64(low)) & (found <= np.float64(high)) | (nan & np.isnan(found))
        if not allowed.all():
            raise InputError(f"the saved field '{name}' cannot hold {found[~allowed].flat[0]}.")
    for name in saved:
        fields[name][...] = arrays[name]


class Learner:
    """A subclass keeps all its state in `block`, whose layout has a field `frozen=np.bool_`.

    `settings` are its constructor's arguments, as JSON can hold them.
    """

    KIND: ClassVar[str]  # What files and messages call it, such as "timing agent".
    MIGRATIONS: ClassVar[tuple[Migration, ...]] = ()

    def __init__(self, block: Block, settings: Mapping[str, Any]) -> None:
        self.block = block
        self.settings = dict(settings)

    def saved_fields(self) -> SavedFields:
        """The fields of `block` that a file holds, and what each may be."""
        return dict.fromkeys(self.block.fields(), FINITE)

    def after_loading(self) -> None:
        """Rebuild what follows from the saved fields. Raise InputError if they disagree."""

    @property
    def frozen(self) -> bool:
        """While true, it acts on what it knows and learns nothing."""
        return bool(self.block["frozen"])

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self.block["frozen"] = bool(value)

    def save(self, path: FilePath) -> None:
        """Write its settings and knowledge, so that a loaded copy carries on identically."""
        knowledge = read_knowledge(self.block, self.saved_fields())
        save_archive(path, self.KIND, len(self.MIGRATIONS) + 1, self.settings, knowledge)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """A new learner, from a file that `save` wrote."""
        settings, knowledge = load_archive(path, cls.KIND, cls.MIGRATIONS)
        try:
            return cls.from_knowledge(settings, knowledge)
        except (TypeError, InputError) as error:
            raise InputError(f"{path} does not hold a usable {cls.KIND}: {error}") from error

    @classmethod
    def from_knowledge(cls, settings: Mapping[str, Any], knowledge: Arrays) -> Self:
        learner = cls(**settings)
        write_knowledge(learner.block, learner.saved_fields(), knowledge)
        learner.after_loading()
        return learner

    @classmethod
    def _twin(cls, settings: Mapping[str, Any], fields: Arrays) -> Self:
        learner = cls(**settings)
        learner.block.restore(fields)
        return learner

    def __reduce__(self) -> tuple[Any, ...]:
        # A plain copy would part a block from its children, which are views of its bytes.
        return self._twin, (self.settings, self.block.export())
