"""The sensors and wire formats that are known. A new one is a file in protocols/ and a row here.

The file's `parse` checks one packet and hands its points to `add_point`, and its `Driver` sends any
commands. Framing, binning and reconnection are shared, and lds01.py is a whole example.

The formats are those of the makers' own drivers: Slamtec's rplidar_sdk; LDROBOT's ldlidar_stl_sdk
and ldlidar_sdk; YDLidar-SDK; Hokuyo's urg_library; and ROBOTIS's hls_lfcd_lds_driver,
coin_d4_driver and ld08_driver. That last lengthens an LDS-02's ranges by about 1%; here they stay
as sent, as in LDROBOT's SDK. The LD14P's motor commands are as lds2d sends them.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from firmware_bridge.lidar.dialogue import Driver
from firmware_bridge.lidar.protocols import hokuyo, ldrobot, lds01, rplidar_nodes, ydlidar
from firmware_bridge.lidar.protocols import rplidar_capsules as capsules
from firmware_bridge.lidar.protocols.rplidar import RplidarDriver
from rtclock.errors import InputError

Row = TypeVar("Row")


class Format(NamedTuple):
    parse: Callable[[int], int]
    least_bytes_per_point: float
    samples_per_s: float  # Assumed until the sensor tells; 0 goes by a 10 Hz turn instead.
    variant: int = 0
    disorder_deg: float = 0.0  # How far behind an earlier point a later one can fall.
    no_return_deg: float = 0.0  # Clockwise from a no-return's stated angle to where it looked.
    counter_clockwise: bool = False
    nearest_mm: float = 0.0  # A YDLIDAR's ranges under this are not measurements.


class Model(NamedTuple):
    title: str
    formats: tuple[str, ...]
    bauds: tuple[int, ...]
    driver: type[Driver] = Driver
    samples_per_s: float | None = None  # If it is not the format's.
    turn_hz: float = 0.0  # Its usual speed, where nothing else tells it from another model.
    nearest_mm: float | None = None  # If it is not the format's.
    foreign_rate: float = 0.0  # The sample rate of a model that would be misread as this one.
    lds2d: str | None = None  # Its name there, if that library decodes it.


_PARALLAX_DEG = 15.0  # A triangulating sensor's angle moves this far between 0.1 m and far away.
_LDROBOT = partial(Format, ldrobot.parse, 47 / 12)
_YDLIDAR = partial(Format, ydlidar.parse, 2)
_TRIANGULATING_YDLIDAR = partial(
    _YDLIDAR, disorder_deg=_PARALLAX_DEG, no_return_deg=ydlidar.FAR_DEG, nearest_mm=100
)
_CAPSULES = partial(Format, capsules.parse)

FORMATS = {
    "ld06": _LDROBOT(4500),
    "ld14p": _LDROBOT(4000, ldrobot.LD14P, _PARALLAX_DEG),
    "lds02": _LDROBOT(2300, ldrobot.LDS02, _PARALLAX_DEG),
    "ydlidar": _TRIANGULATING_YDLIDAR(5000, ydlidar.X_SERIES),
    "ydlidar-g2": _TRIANGULATING_YDLIDAR(5000, ydlidar.G2),
    "ydlidar-tmini-plus": _YDLIDAR(4000, ydlidar.TMINI, nearest_mm=30),
    "ydlidar-tmini-plus-sh": _YDLIDAR(4000, ydlidar.TMINI_SH, nearest_mm=30),
    "ydlidar-tx8": _YDLIDAR(4000, ydlidar.TX8, nearest_mm=100),
    "lds01": Format(lds01.parse, 7, 1800),
    "lds03": _YDLIDAR(4000, ydlidar.LDS03),
    "hokuyo": Format(hokuyo.parse, 2, 10_240, counter_clockwise=True),
    "rplidar-standard": Format(rplidar_nodes.parse, 5, 2000, 0, _PARALLAX_DEG),
    "rplidar-express": _CAPSULES(84 / 32, 4000, capsules.EXPRESS, _PARALLAX_DEG),
    "rplidar-ultra": _CAPSULES(132 / 96, 8000, capsules.ULTRA, _PARALLAX_DEG),
    "rplidar-dense": _CAPSULES(84 / 40, 0, capsules.DENSE),
    "rplidar-ultra-dense": _CAPSULES(170 / 64, 0, capsules.ULTRA_DENSE),
}

_RPLIDAR_FORMATS = tuple(name for name in FORMATS if name.startswith("rplidar"))
_RPLIDAR_BAUDS = (115_200, 256_000, 460_800, 1_000_000)
_HOKUYO_BAUDS = (115_200, 19_200, 57_600, 250_000, 500_000, 750_000)
_ONE_WAY = partial(Model, formats=("ydlidar",), bauds=(115_200,), driver=ydlidar.OneWayDriver)

MODELS = {
    "rplidar": Model("Slamtec RPLIDAR", _RPLIDAR_FORMATS, _RPLIDAR_BAUDS, RplidarDriver),
    "ld06": Model("LDROBOT LD06", ("ld06",), (230_400,)),
    "ld19": Model("LDROBOT LD19", ("ld06",), (230_400,)),
    "stl27l": Model("LDROBOT STL-27L", ("ld06",), (921_600,), samples_per_s=21_600),
    "ld14p": Model("LDROBOT LD14P", ("ld14p",), (230_400,), ldrobot.Ld14pDriver),
    "ydlidar-x2": _ONE_WAY("YDLIDAR X2", samples_per_s=3000, turn_hz=7, foreign_rate=4000),
    "ydlidar-x3": _ONE_WAY("YDLIDAR X3", samples_per_s=3000, turn_hz=8),
    "ydlidar-x4": Model("YDLIDAR X4", ("ydlidar",), (128_000,), ydlidar.X4Driver, nearest_mm=120),
    "ydlidar-g2": Model("YDLIDAR G2", ("ydlidar-g2",), (230_400,), ydlidar.G2Driver),
    "ydlidar-tmini-plus": Model(
        "YDLIDAR T-mini Plus", ("ydlidar-tmini-plus",), (230_400,), ydlidar.TminiDriver
    ),
    "ydlidar-tmini-plus-sh": Model(
        "YDLIDAR T-mini Plus SH", ("ydlidar-tmini-plus-sh",), (230_400,), ydlidar.TminiShDriver
    ),
    "ydlidar-tx8": _ONE_WAY("YDLIDAR TX8", formats=("ydlidar-tx8",)),
    "lds01": Model("ROBOTIS LDS-01", ("lds01",), (230_400,), lds01.Lds01Driver),
    "lds02": Model("ROBOTIS LDS-02", ("lds02",), (115_200,)),
    "lds03": Model("ROBOTIS LDS-03", ("lds03",), (230_400,), ydlidar.Lds03Driver),
    "hokuyo": Model("Hokuyo SCIP 2.0", ("hokuyo",), _HOKUYO_BAUDS, hokuyo.HokuyoDriver),
} | {
    name: Model(title, (name,), (baud,), lds2d=theirs)
    for name, title, baud, theirs in [
        ("neato-xv11", "Neato XV-11", 115_200, "NEATO-XV11"),
        ("xiaomi-lds01rr", "Xiaomi LDS01RR", 115_200, "XIAOMI-LDS01RR"),
        ("xiaomi-lds02rr", "Xiaomi LDS02RR", 115_200, "XIAOMI-LDS02RR"),
        ("camsense-x1", "Camsense X1", 115_200, "CAMSENSE-X1"),
        ("delta-2a", "3irobotix Delta-2A", 115_200, "DELTA-2A"),
        ("delta-2b", "3irobotix Delta-2B", 230_400, "DELTA-2B"),
        ("delta-2d", "3irobotix Delta-2D", 115_200, "DELTA-2D"),
        ("delta-2g", "3irobotix Delta-2G", 115_200, "DELTA-2G"),
    ]
}


def look_up(what: str, name: str, table: Mapping[str, Row]) -> Row:
    if name not in table:
        raise InputError(f"There is no {what} {name!r}. Choose one of: {', '.join(table)}.")
    return table[name]
