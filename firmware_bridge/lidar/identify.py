"""Which sensor is on a port, or sent some bytes."""

import os
import threading
from contextlib import suppress

from firmware_bridge.lidar.decoding import Decoder
from firmware_bridge.lidar.dialogue import SAMPLE_BYTES, Line, Timeouts
from firmware_bridge.lidar.models import FORMATS, MODELS
from firmware_bridge.ports import SETTING_ERRORS, open_port

_LEAST_PACKETS = 2
_LEAST_SHARE = 0.5  # Of the bytes, in good packets.
_RATE_TOLERANCE = 0.3
_QUOTED_BYTES = 24


def matching_decoders(data: bytes) -> list[Decoder]:
    """A decoder for each format that explains most of the bytes, having read them."""
    matches = []
    for name in FORMATS:
        decoder = Decoder(name)
        decoder.block["lost"] = True  # The bytes may start anywhere.
        decoder.feed(data)
        counted = decoder.counters
        understood = counted.bytes - counted.skipped_bytes - decoder.block["end"]
        if counted.packets >= _LEAST_PACKETS and understood > _LEAST_SHARE * counted.bytes:
            matches.append(decoder)
    return matches


def identify(data: bytes, baud: int | None = None) -> str | None:
    """The model that sent these bytes. Those that share a format differ in baud or sample rate."""
    for decoder in matching_decoders(data) if data else []:
        names = [name for name, model in MODELS.items() if decoder.name in model.formats]
        for name in names:
            rate = MODELS[name].samples_per_s or 0
            if abs(rate * decoder.block["sample_s"] - 1) < _RATE_TOLERANCE:
                return name
        return min(names, key=lambda name: baud not in MODELS[name].bauds)
    return None


def describe_bytes(data: bytes, model: str, baud: int | None = None) -> str:
    """A sentence on bytes that gave no scans of `model`."""
    other = identify(data, baud)
    if other is not None and MODELS[other].formats != MODELS[model].formats:
        return f"The data look like {MODELS[other].title} packets: try the model {other}."
    if other is not None:
        return "The packets are good, but make no whole turn."
    return (
        f"The bytes are noise to this model, and begin {data[:_QUOTED_BYTES]!r}: suspect another "
        "device, a wrong baud rate or a loose wire."
    )


def probe(port: str | os.PathLike[str], timeouts: Timeouts | None = None) -> str | None:
    """The model on this port, or None. It listens first, then sends each maker's requests.

    An LD19 cannot be told from an LD06, and is read the same way.
    """
    bauds = list(dict.fromkeys(model.bauds[0] for model in MODELS.values()))
    with open_port(port, bauds[0]) as opened:
        line = Line(opened, timeouts or Timeouts(), threading.Event())
        for baud in bauds:
            line.set_baud(baud)
            with suppress(*SETTING_ERRORS):
                opened.reset_input_buffer()  # What came at the last rate.
            line.unread.clear()
            for _ in line.listen(line.timeouts.reply_s):
                if len(line.unread) >= SAMPLE_BYTES:
                    break
            if found := identify(bytes(line.unread), baud):
                return found
        # Some YDLIDARs answer an RPLIDAR's requests, so they are asked first.
        for name in sorted(MODELS, key=lambda name: not name.startswith("ydlidar")):
            model = MODELS[name]
            driver = model.driver(model.formats[0], model.bauds)
            for baud in model.bauds:
                if line.set_baud(baud) and driver.answers(line):
                    return name
    return None
