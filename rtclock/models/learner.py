"""What all learners share: they can be frozen, saved, loaded, copied and pickled."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from rtclock.errors import InputError
from rtclock.primitives.block import Block
from rtclock.storage import Arrays, FilePath, load_archive, save_archive


class Learner:
    """A subclass keeps all its state in `block`, whose layout has a field `frozen=np.bool_`.

    `settings` are its constructor's arguments, as JSON can hold them.
    """

    KIND: ClassVar[str]  # What files and messages call it, such as "timing agent".
    VERSION: ClassVar[int] = 1

    def __init__(self, block: Block, settings: Mapping[str, Any]) -> None:
        self.block = block
        self.settings = dict(settings)

    @property
    def frozen(self) -> bool:
        """While true, it acts on what it knows and learns nothing."""
        return bool(self.block["frozen"])

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self.block["frozen"] = bool(value)

    def save(self, path: FilePath) -> None:
        """Write the settings and the whole state, so that a loaded copy carries on identically."""
        save_archive(path, self.KIND, self.VERSION, self.settings, self.block.export())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """A new learner, from a file that `save` wrote."""
        settings, arrays = load_archive(path, cls.KIND, cls.VERSION)
        try:
            return cls._rebuild(settings, arrays)
        except (TypeError, InputError) as error:
            raise InputError(f"{path} does not hold a usable {cls.KIND}: {error}") from error

    @classmethod
    def _rebuild(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        learner = cls(**settings)
        learner.block.restore(arrays)
        return learner

    def __reduce__(self) -> tuple[Any, ...]:
        # A plain copy would part a block from its children, which are views of its bytes.
        return self._rebuild, (self.settings, self.block.export())
