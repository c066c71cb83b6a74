"""Which sensor is on a port, or sent some bytes."""

import math
import os
import threading
from collections.abc import Sequence
from contextlib import suppress

from firmware_bridge.lidar.decoding import Decoder
from firmware_bridge.lidar.dialogue import SAMPLE_BYTES, Line, Timeouts
from firmware_bridge.lidar.models import FORMATS, MODELS
from firmware_bridge.ports import SETTING_ERRORS, open_port
from rtclock.errors import DeviceError

_LEAST_PACKETS = 2
_LEAST_SHARE = 0.5  # Of the bytes, in good packets.
_RATE_TOLERANCE = 0.3
_QUOTED_BYTES = 24
_TOLD_BY_ASKING = ("ydlidar-g2", "ydlidar-tmini-plus", "lds03")  # Their packets look alike.
# Some YDLIDARs answer an RPLIDAR's requests, so they come first. The last three must spin up.
_ASKING_ORDER = (
    *("ydlidar-x4", "ydlidar-g2", "ydlidar-tmini-plus", "ydlidar-tmini-plus-sh"),
    *("rplidar", "hokuyo", "lds01", "lds03", "ld14p"),
)

LOOK_ALIKES = (
    "This YDLIDAR's packets mean different ranges on different models, so go by its label: use "
    "ydlidar-tx8 for a time-of-flight TX8 or TX20, and ydlidar-x3 for an X3 Pro."
)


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


def fitting_models(data: bytes, baud: int | None = None) -> list[str]:
    """All that could have sent these bytes, the likeliest first.

    Those whose packets look alike differ in sample rate, if the stream tells it, or else in baud.
    """
    distances = {}
    for decoder in matching_decoders(data) if data else []:
        stream = decoder.block
        told_rate = 1 / stream["sample_s"] if stream["clocked"] else stream["told_rate"]
        for name, model in MODELS.items():
            if decoder.name in model.formats:
                rate = model.samples_per_s or FORMATS[decoder.name].samples_per_s
                distances[name] = (
                    abs(math.log(told_rate / rate)) if told_rate else 0.0,
                    baud not in model.bauds,
                    abs(model.turn_hz - stream["told_hz"]) if told_rate else 0.0,
                )
    fitting = [name for name in distances if distances[name][0] < _RATE_TOLERANCE] or distances
    return sorted(fitting, key=distances.__getitem__)


def describe_bytes(data: bytes, model: str, baud: int | None = None) -> str:
    """A sentence on bytes that gave no scans of `model`."""
    if any(decoder.name in MODELS[model].formats for decoder in matching_decoders(data)):
        return "The packets are good, but make no whole turn."
    if others := fitting_models(data, baud):
        maker = MODELS[others[0]].title.split()[0]
        return f"The data look like {maker} packets: try the model {' or '.join(others)}."
    return (
        f"The bytes are noise to this model, and begin {data[:_QUOTED_BYTES]!r}: suspect another "
        "device, a wrong baud rate or a loose wire."
    )


def probe(port: str | os.PathLike[str], timeouts: Timeouts | None = None) -> str | None:
    """The model on this port, or None. It listens first, then sends each maker's requests.

    An LD19 cannot be told from an LD06, nor an X3 from an X2 but by its speed; each pair is read
    the same way. Raises DeviceError for a sensor that could be either of two that are not.
    A silent port takes about 18 s.
    """
    bauds = list(dict.fromkeys(model.bauds[0] for model in MODELS.values()))
    with open_port(port, bauds[0]) as opened:
        line = Line(opened, timeouts or Timeouts(), threading.Event())
        for baud in bauds:
            line.set_baud(baud)
            with suppress(*SETTING_ERRORS):
                opened.reset_input_buffer()  # What came at the last rate.
            line.unread.clear()
            if not fitting_models(_listen(line, line.timeouts.reply_s), baud):
                continue
            fitting = fitting_models(_listen(line, line.timeouts.reset_s), baud)  # For its rate.
            if fitting[:1] == ["ydlidar-tx8"]:
                raise DeviceError(LOOK_ALIKES)
            if fitting and fitting[0] in _TOLD_BY_ASKING:
                return _ask(line, _TOLD_BY_ASKING) or fitting[0]
            if fitting:
                return fitting[0]
        return _ask(line, _ASKING_ORDER)


def _listen(line: Line, longest_s: float) -> bytes:
    for _ in line.listen(longest_s):
        if len(line.unread) >= SAMPLE_BYTES:
            break
    return bytes(line.unread)


def _ask(line: Line, names: Sequence[str]) -> str | None:
    for name in names:
        model = MODELS[name]
        driver = model.driver(model.formats[0], model.bauds)
        for baud in model.bauds:
            if line.set_baud(baud) and driver.answers(line):
                return name
    return None
