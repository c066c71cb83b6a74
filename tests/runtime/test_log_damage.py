"""Logs that were damaged or made by hand, with every checksum right."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest

import rtclock
from rtclock import InputError
from rtclock.engine.state import EngineEvent
from rtclock.events import Event
from rtclock.runtime.log import format
from rtclock.runtime.log.history import read_history
from rtclock.runtime.log.keyframe import keyframe_of, restore_keyframe
from rtclock.runtime.log.messages import encode_blob
from tests.runtime.logs import (
    altered,
    at_a_door,
    door_engine,
    doorkeeper,
    messages_of,
    recording,
    write_log,
)

pytestmark = [pytest.mark.bounds, pytest.mark.filterwarnings("ignore")]
WILD = {"i": (10**9, 2**63 - 1, -(2**63)), "f": (np.nan, -1e300, 1e15)}
SETTINGS = {
    "learners": ["agent", "cue", "automaton"],
    "discrimination": rtclock.DiscriminationTask((0.4, 0.8), boundary_s=0.6, pause_s=0.05),
    "fixed_interval": rtclock.FixedIntervalTask(0.7),
    "cue_clock": "felt",
    "intervals": 1,
}


@pytest.fixture(scope="module")
def run(sim_model, tmp_path_factory):
    path, engine = tmp_path_factory.mktemp("log") / "run.mcap", door_engine(sim_model, **SETTINGS)
    with recording(path, at_a_door(360), doorkeeper, engine) as simulation:
        simulation.record(1)
        simulation.start_interval()
        simulation.push_cue(0)
        simulation.record(0.5)
    return messages_of(path), engine


def test_no_value_in_a_keyframe_crashes_or_hangs_the_tick(run, sim_model):
    memory = np.concatenate([run[1].block.bytes, run[1].timers.bytes])
    whole = keyframe_of(run[1], memory, run[1].timers.timer.block)
    engine, scan = door_engine(sim_model, **SETTINGS), at_a_door(360).record(1).ranges_m[0]
    engine.push_scan(scan)
    engine.step()
    taken = refused = 0
    # The learners' fields pass the checks of their own files, which have their own tests.
    for name in (name for name in whole if not re.search("agent|learner\\.|automaton", name)):
        for wild in WILD.get(whole[name].dtype.kind, ()):
            try:
                restore_keyframe(
                    engine,
                    whole | {name: np.full(whole[name].shape, wild).astype(whole[name].dtype)},
                )
            except InputError:
                refused += 1
                continue
            taken += 1
            engine.read_interval()
            engine.push_reward()
            for _ in range(4):
                engine.push_scan(scan)
                with suppress(ValueError):  # An Output cannot name an outcome that does not exist.
                    engine.step(30)
    assert taken > 100
    assert refused > 30


def test_no_event_crashes_or_hangs_the_tick(sim_model):
    engine, scan = door_engine(sim_model, **SETTINGS), at_a_door(360).record(1).ranges_m[0]
    rng = random.Random(0)
    for _ in range(1500):
        engine.push_scan(scan)
        kind = rng.choice([*Event, *EngineEvent, EngineEvent.ESTIMATE])
        channel = rng.choice([0, 0, 0, 1, 3, -1, 2**31 - 1])
        number = rng.choice([0, engine.block.children["trial"]["phase_slot"], *WILD["i"]])
        values = [rng.choice([1.0, np.inf, *WILD["f"]]) for _ in range(3)]
        engine.estimates.write(0, (kind, channel, number, *values, 1))
        engine.step(10)
    assert engine.snapshot().time_s == pytest.approx(150)


def test_a_keyframe_with_a_wild_index_is_damage(run, tmp_path):
    def change(message):
        settings, arrays = format.unpack_keyframe(message)
        arrays["agent.action"] = np.array(10**9)
        return encode_blob(format.pack_keyframe(settings, arrays))

    log = altered(run[0], tmp_path / "run.mcap", format.KEYFRAME, change)
    result = rtclock.replay(log, doorkeeper)
    assert (result.damaged, result.matched, result.unchecked) == (1, 0, 150)


def spoil(value, rng):
    if isinstance(value, list):
        index = rng.randrange(len(value))
        return [spoil(each, rng) if at == index else each for at, each in enumerate(value)]
    if isinstance(value, bytes) and value:
        at = rng.randrange(len(value))
        return value[:at] + rng.randbytes(rng.choice([0, 1, 1, 1])) + value[at + 1 :]
    return rng.choice([-1, 0, 7, 2**16, 2**49, None])


def test_no_batch_or_order_of_messages_crashes_a_reader(run, tmp_path):
    rng, noticed = random.Random(0), 0
    for _ in range(24):
        messages = list(run[0])
        index = rng.choice([i for i, each in enumerate(messages) if each.topic == format.TICKS])
        fields = spoil(format.unpack(messages[index].data, list), rng)
        messages[index] = messages[index]._replace(data=encode_blob(format.pack(fields)))
        if rng.random() < 0.3:
            messages.insert(rng.randrange(1, len(messages)), rng.choice(messages))
        log = write_log(tmp_path / "run.mcap", messages)
        noticed += not rtclock.replay(log, doorkeeper).identical
        read_history(log).cue_trials()
    assert noticed > 8


@pytest.mark.parametrize("key", ["engine", "law", "first_tick"])
def test_a_header_that_does_not_fit_is_refused(run, tmp_path, key):
    def change(message):
        settings, arrays = format.unpack_archive(message, "header")
        return encode_blob(format.pack_archive(settings | {key: {"tick_s": "x"}}, arrays))

    with pytest.raises(InputError, match="damaged"):
        rtclock.replay(altered(run[0], tmp_path / "run.mcap", format.HEADER, change), doorkeeper)
