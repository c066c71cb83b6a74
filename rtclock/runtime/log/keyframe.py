"""The engine's state in a log: whole, for replay to start from, or as checksums to compare.

The tick does not check its indices, so nothing is taken on trust. Sizes, offsets, settings and
workspace come from an engine that replay builds itself. Learners pass the checks of a saved file,
and whatever else could choose an address or the length of a loop has bounds in its layout.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rtclock.engine.engine import Engine
from rtclock.engine.parts.zones import ZONE
from rtclock.errors import InputError
from rtclock.primitives.block import Block, Bytes, bounded
from rtclock.storage import Arrays

_LAW_PARAMETERS = "law.parameters"
_LAW_STATE = "out.named_state"
_TIMER_STATE = {
    "scans": bounded(np.int64),
    "stride": bounded(np.int64, 1),
    "kept_m": np.dtype(np.float32),
}

Field = tuple[str, np.dtype, np.ndarray]  # Its name, how its layout marks it, and a live view.


def _flatten(name: str, kind: np.dtype, value: np.ndarray) -> Iterator[Field]:
    if "rebuilt" in (kind.metadata or ()):
        return
    if name == "zones.zones":
        value = value.reshape(-1).view(ZONE)
    for field in value.dtype.names or ():
        yield from _flatten(f"{name}.{field}", value.dtype[field], value[field])
    if not value.dtype.names:
        yield name, kind, value


def _fields(block: Block, prefix: str = "") -> Iterator[Field]:
    """All that the layouts do not mark as rebuilt."""
    for name in block.layout.names or ():
        if name in block.children and not block.layout[name].metadata:
            yield from _fields(block.children[name], f"{prefix}{name}.")
        else:
            yield from _flatten(prefix + name, block.layout[name], block.field(name))


def _state(engine: Engine, memory: Bytes) -> dict[str, np.ndarray]:
    state = {name: value for name, _, value in _fields(engine.block.over(memory))}
    for name, learner in engine.memory.in_use.items():
        fields = learner.block.over(memory[learner.block.address - engine.block.address :]).fields()
        state |= {f"{name}.{field}": fields[field] for field in learner.saved_fields()}
    return state


def digest_of(engine: Engine, memory: Bytes) -> dict[str, int]:
    """`memory` begins with the engine's bytes, or a copy of them."""
    sums: dict[str, int] = defaultdict(int)
    for name, value in _state(engine, memory).items():
        if name not in (_LAW_PARAMETERS, _LAW_STATE):  # An edited law may have others.
            part = name.partition(".")[0]
            sums[part] = zlib.crc32(value.tobytes(), sums[part])
    return dict(sums)


def keyframe_of(engine: Engine, memory: Bytes, timer: Block | None) -> dict[str, np.ndarray]:
    """`memory` is a copy of the engine's bytes and then its timers', each laid out as `timer`."""
    state = {name: np.array(v, v.dtype.str) for name, v in _state(engine, memory).items()}
    if timer:
        rows = memory[engine.block.bytes.size :].reshape(-1, timer.bytes.size)
        for name in _TIMER_STATE:
            state[f"timer.{name}"] = np.array([timer.over(row).field(name) for row in rows])
    return state


def _check(name: str, found: np.ndarray | None, own: np.ndarray, kind: np.dtype | None) -> None:
    if found is None or (found.shape, found.dtype) != (own.shape, own.dtype):
        raise InputError(f"its field {name} is missing or does not fit")
    if kind is not None and kind.metadata:
        low, high = kind.metadata["bounds"]
        if not ((low <= found) & (found <= high)).all():
            raise InputError(f"its field {name} is out of bounds")


def _check_agreement(engine: Engine, saved: Arrays) -> None:
    slot, now_s = saved["out.slot"], saved["out.slot"] * engine.settings.tick_s
    cue_now_s = saved["out.felt_s"] if engine.settings.cue_clock == "felt" else now_s
    agree = saved["acts.slots"].max(initial=0) <= saved["acts.learner_slot"] <= slot
    agree &= saved["trial.phase_slot"] <= slot and saved["cues.stepped_s"] <= cue_now_s
    if engine.model:
        room = saved["timer.kept_m"].shape[1] - 1
        agree &= (saved["timer.scans"] <= room * saved["timer.stride"]).all()
    if not agree:
        raise InputError("its fields contradict one another")


def restore_keyframe(engine: Engine, saved: Arrays) -> None:
    """The engine must have the keyframe's model. If this raises InputError, it is unchanged."""
    timer = engine.timers.timer.block if engine.timers.timer else None
    memory = np.concatenate([engine.block.bytes, engine.timers.bytes])
    kinds = {name: kind for name, kind, _ in _fields(engine.block)}
    kinds |= {f"timer.{name}": kind for name, kind in _TIMER_STATE.items()}
    for name, own in keyframe_of(engine, memory, timer).items():
        _check(name, saved.get(name), own, kinds.get(name))
    _check_agreement(engine, saved)
    twins = []  # All are checked before any is taken.
    for name, learner in engine.memory.in_use.items():
        knowledge = {field: saved[f"{name}.{field}"] for field in learner.saved_fields()}
        twins.append((learner, learner.from_knowledge(learner.settings, knowledge)))
    for learner, twin in twins:
        learner.block.restore(twin.block.export())
    for name, _, value in _fields(engine.block):
        value[...] = saved[name]
    if timer:
        for index, row in enumerate(engine.timers.timers):
            for name in _TIMER_STATE:
                timer.over(row)[name] = saved[f"timer.{name}"][index]
