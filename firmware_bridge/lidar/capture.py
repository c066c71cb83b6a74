"""Files of raw bytes from a sensor."""

import codecs
import io
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from firmware_bridge.lidar.decoding import decoder
from firmware_bridge.lidar.dialogue import SAMPLE_BYTES
from firmware_bridge.lidar.identify import LOOK_ALIKES, describe_bytes, matching_decoders
from firmware_bridge.lidar.models import MODELS, look_up
from firmware_bridge.lidar.protocols.rplidar import STREAMS
from firmware_bridge.lidar.station import DEFAULT_BEAMS, Station
from firmware_bridge.lidar.stream import CHUNK_BYTES
from rtclock.errors import InputError
from rtclock.primitives.ring import RingReader
from rtclock.scans import Recording

MAX_CAPTURE_BYTES = 2**31  # Thirty hours of an LD06.
_PLAYED_BYTES = 256
_PACKET_BYTES = 47  # Played at a time while a law waits for each packet.
_HEX_TEXT = re.compile(rb"[\s,;]*[0-9a-fA-F][\s,;0-9a-fA-FxX]*")
_HEX_SEPARATOR = re.compile(rb"[,;]|\b0[xX]")


def read_capture(
    model: str,
    path: str | os.PathLike[str],
    *,
    beams: int = DEFAULT_BEAMS,
    yaw_rad: float = 0.0,
    upside_down: bool = False,
    mode: str | None = None,
    samples_per_s: float | None = None,
) -> Recording:
    """All whole scans in a file of up to 2 GiB of a sensor's raw bytes, or a hex dump of them.

    RPLIDAR, YDLIDAR and LDS-03 streams carry no time, so they are timed by `samples_per_s`, by
    default the model's usual rate. The other settings are those of `Lidar`.
    """
    capture = Capture(model, path, mode)
    decoding = decoder(
        capture.format, yaw_rad=yaw_rad, upside_down=upside_down, samples_per_s=samples_per_s
    )
    return capture.read(Station(decoding, beams, sectors=False))


def _undump(data: bytes, path: Path) -> bytes:
    """The bytes that a hex dump stands for. Anything else is the bytes already."""
    text = data.removeprefix(codecs.BOM_UTF8)
    if not _HEX_TEXT.fullmatch(text[:SAMPLE_BYTES]):
        return data
    text = _HEX_SEPARATOR.sub(b" ", text)
    try:
        # Beside other numbers, a long one is an offset, a decimal or a word of either byte order.
        if not re.search(rb"\w{3}[ \t]+\w|\w[ \t]+\w{3}", text):
            return bytes.fromhex(re.sub(rb"\b(?=\w\b)", b"0", text).decode())
    except ValueError:
        pass
    raise InputError(
        f"{path} is text, but not only bytes in hex. Remove its offsets, decimal numbers or other "
        "text, or save the raw bytes."
    )


class Capture:
    def __init__(self, model: str, path: str | os.PathLike[str], mode: str | None) -> None:
        self.model, self.path = model, Path(path)
        formats = look_up("LIDAR model", model, MODELS).formats
        if not self.path.is_file():
            raise InputError(f"{path} is not a file. Give the path of a raw capture.")
        if self.path.stat().st_size > MAX_CAPTURE_BYTES:
            raise InputError(f"{path} is over {MAX_CAPTURE_BYTES >> 30} GiB: split it.")
        self.data = _undump(self.path.read_bytes(), self.path)
        self.format = model if len(formats) == 1 else self._rplidar_format(mode)

    def read(self, station: Station) -> Recording:
        reader = RingReader(station.feed)
        batches = []
        for start in range(0, len(self.data), CHUNK_BYTES):
            if station.assemble(station.decode(self.data[start : start + CHUNK_BYTES])):
                batches.append(reader.drain())
        if station.decoder.block["misfit"]:
            raise InputError(f"{self.path} is not from a {self.model}. {LOOK_ALIKES}")
        if not batches:
            raise InputError(
                f"{self.path} is a regular file, not a serial port, and as a capture it holds no "
                f"{self.model} scan: {len(self.data):,} bytes, {station.counters.packets:,} valid "
                f"packets. {describe_bytes(self.data[:SAMPLE_BYTES], self.model)}"
            )
        stamps_ns, ranges_m = map(np.concatenate, zip(*batches, strict=True))
        return Recording(stamps_ns / 1e9, ranges_m, station.feed.angles_rad, spin=station.feed.spin)

    def play(self, station: Station, stopping: threading.Event, ring: Callable[[], None]) -> None:
        """Feed the station at the sensor's pace, from the first scan on."""
        origin_ns, file = 0, io.BytesIO(self.data)
        while chunk := file.read(_PACKET_BYTES if station.feed.wants_sectors[0] else _PLAYED_BYTES):
            sensor_ns = station.decode(chunk)
            if not station.feed.written:
                origin_ns = time.monotonic_ns() - sensor_ns
            if stopping.wait((origin_ns + sensor_ns - time.monotonic_ns()) / 1e9):
                return
            if station.assemble(origin_ns + sensor_ns):
                ring()

    def _rplidar_format(self, mode: str | None) -> str:
        if mode is not None:
            look_up("RPLIDAR stream", mode.lower(), STREAMS)
            return f"rplidar-{mode.lower()}"
        head = self.data[:SAMPLE_BYTES]
        announced = [name for name, stream in STREAMS.items() if stream.descriptor in head]
        if announced:
            return f"rplidar-{announced[0]}"
        matches = [d.name for d in matching_decoders(head) if d.name in MODELS[self.model].formats]
        if len(matches) > 1:
            raise InputError(
                f"{self.path} lacks the descriptor that tells express from dense capsules. Pass "
                'mode="express" or mode="dense", or capture from before the scan request.'
            )
        return matches[0] if matches else "rplidar-standard"
