"""LIDAR packets decoded one at a time, straight from the makers' descriptions, and scans binned.

Each function takes good packets and gives (clockwise degrees, millimetres) for every point, with 0
millimetres for no return. Framing, checksums and time are not covered.
"""

import math
import struct
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

Measurements = list[tuple[float, float]]


def ld06(packet: bytes) -> Measurements:
    first, *samples, last = struct.unpack_from("<H" + "Hx" * 12 + "H", packet, 4)
    span = (last - first) % 36000
    return [((first + i * span / 11) / 100, mm) for i, mm in enumerate(samples)]


def lds01(packet: bytes) -> Measurements:
    samples = struct.unpack_from("<" + "2xH2x" * 6, packet, 4)
    return [(6 * (packet[1] - 0xA0) + i, mm) for i, mm in enumerate(samples)]


def _off_centre(packet: bytes, aside_mm: float) -> Measurements:
    """With no return, the beam is taken to have gone as it would to a very far target."""
    return [
        (head - math.degrees(math.atan2(0.11923 * far + aside_mm, far + 5.9)), mm)
        for head, mm in ld06(packet)
        for far in [mm or 1e15]
    ]


def _ydlidar(packet: bytes, sample: str, unit: float, least_mm: int) -> Measurements:
    """`unit` is the words in a millimetre. Under `least_mm`, a range is NaN."""
    count, first, last = struct.unpack_from("<BHH", packet, 3)
    first_deg, last_deg = first // 2 / 64, last // 2 / 64
    heads_deg = np.linspace(first_deg, first_deg + (last_deg - first_deg) % 360, count)
    words = struct.unpack_from("<" + sample * count, packet, 10)
    ranges_mm = [word / unit if sample == "H" else word // unit for word in words]
    return [
        (head, math.nan if 0 < mm < least_mm else mm)
        for head, mm in zip(heads_deg, ranges_mm, strict=True)
    ]


def _ydlidar_with_lens(packet: bytes, sample: str) -> Measurements:
    return [
        (head + (math.degrees(math.atan(21.8 * (155.3 - mm) / (155.3 * mm))) if mm > 0 else 0), mm)
        for head, mm in _ydlidar(packet, sample, unit=4, least_mm=100)
    ]


LDROBOT: dict[str, Callable[[bytes], Measurements]] = {
    "ld06": ld06,
    "ld14p": partial(_off_centre, aside_mm=-18.975571),
    "lds02": partial(_off_centre, aside_mm=-20.14),
}
YDLIDAR: dict[str, Callable[[bytes], Measurements]] = {
    "ydlidar": partial(_ydlidar_with_lens, sample="H"),
    "ydlidar-g2": partial(_ydlidar_with_lens, sample="xH"),
    "ydlidar-tmini-plus": partial(_ydlidar, sample="xH", unit=4, least_mm=30),
    "ydlidar-tmini-plus-sh": partial(_ydlidar, sample="xxH", unit=1, least_mm=30),
    "ydlidar-tx8": partial(_ydlidar, sample="H", unit=1, least_mm=100),
    "lds03": partial(_ydlidar, sample="xH", unit=4, least_mm=0),
}


def rplidar_standard(node: bytes) -> Measurements:
    angle, quarters_mm = struct.unpack("<xHH", node)
    return [(angle // 2 / 64, quarters_mm / 4)]


def _spread(capsule: bytes, following: bytes, samples: list[tuple[int, int]]) -> Measurements:
    """Samples are (offset in 1/65536 degree, mm), evenly spaced up to the following capsule."""
    first, end = (struct.unpack_from("<H", each, 2)[0] % 32768 for each in (capsule, following))
    step = (end - first) % 23040 * 1024 // len(samples)
    return [
        ((first * 1024 + k * step - offset) // 1024 / 64, mm)
        for k, (offset, mm) in enumerate(samples)
    ]


def rplidar_dense(capsule: bytes, following: bytes) -> Measurements:
    return _spread(capsule, following, [(0, mm) for mm in struct.unpack("<4x40H", capsule)])


def rplidar_express(capsule: bytes, following: bytes) -> Measurements:
    samples = []
    for u, v, b in struct.iter_unpack("<HHB", capsule[4:]):
        samples += [((u % 4 * 16 + b % 16) * 8192, u // 4), ((v % 4 * 16 + b // 16) * 8192, v // 4)]
    return _spread(capsule, following, samples)


def rplidar_ultra_dense(capsule: bytes, following: bytes) -> Measurements:
    samples = []
    for u, v, b in struct.iter_unpack("<HHB", capsule[10:]):
        for word in u + 65536 * (b % 16), v + 65536 * (b // 16):
            scale = word % 4
            steps = word // 4 % 2 ** (10 + scale)
            samples.append((0, steps * (2 + scale) + (0, 2046, 8187, 24567)[scale]))
    return _spread(capsule[6:], following[6:], samples)  # Past a time and a status.


def _ultra_base(word: int) -> tuple[int, int]:
    code = word % 4096
    for first, mm, scale in (3328, 16384, 16), (1792, 4096, 8), (1280, 2048, 4), (512, 512, 2):
        if code >= first:
            return mm + scale * (code - first), scale
    return code, 1


def _ultra_neighbour(bits: int, base_mm: int, scale: int) -> int:
    difference = bits - 1024 if bits >= 512 else bits
    return 0 if difference in (511, -512) else max(0, base_mm + difference * scale)


def _ultra_offset(mm: int) -> int:
    q = 98361 // (4 * mm) if mm >= 50 else None
    return math.trunc((8578 if q is None else 9150 - 64 * q - q**3 // 98304) * 180 / 3.14159265)


def rplidar_ultra(capsule: bytes, following: bytes) -> Measurements:
    words = struct.unpack("<33I", capsule[4:] + following[4:8])
    ranges_mm = []
    for i, word in enumerate(words[:32]):
        own, after = _ultra_base(word), _ultra_base(words[i + 1])
        lean = after if own[0] == 0 and after[0] != 0 else own
        second = _ultra_neighbour(word // 2**12 % 1024, *lean)
        ranges_mm += [own[0], second, _ultra_neighbour(word // 2**22, *after)]
    return _spread(capsule, following, [(_ultra_offset(mm), mm) for mm in ranges_mm])


def hokuyo(reply: bytes, steps_per_turn: int, front_step: int) -> Measurements:
    """A reply to MD or GD without clusters. Values under 20 are the sensor's error codes."""
    echo, _status, _stamp, *lines = reply.split()
    digits = [character - 48 for line in lines for character in line[:-1]]
    values = np.reshape(digits, (-1, 3)) @ [64**2, 64, 1]
    first = int(echo[2:6])
    return [((front_step - first - i) * 360 / steps_per_turn, v) for i, v in enumerate(values)]


def bin_turn(
    angles_rad: NDArray[np.float64], ranges_m: NDArray[np.float64], beams: int
) -> NDArray[np.float32]:
    """Each beam takes the shortest range within half a beam of it, and is unknown if that is NaN.

    Beams between two others that are at most 1.5 sample steps apart copy the nearer one.
    """
    scan = {}
    for beam in range(beams):
        away = np.abs((angles_rad * beams / math.tau - beam + beams / 2) % beams - beams / 2)
        if (away < 0.5).any():
            scan[beam] = ranges_m[away < 0.5].min()
    result = np.full(beams, np.nan, np.float32)
    for beam in range(beams):
        back = min((beam - other) % beams for other in scan)
        ahead = min((other - beam) % beams for other in scan)
        if back + ahead <= math.ceil(1.5 * beams / len(angles_rad)):
            result[beam] = scan[(beam - back if back < ahead else beam + ahead) % beams]
    return result
