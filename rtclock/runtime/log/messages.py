"""Messages as a log holds them: in CDR, beside the definitions of their ROS 2 types."""

import math
import struct
from functools import cache
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from rtclock.runtime.log.format import TICKS
from rtclock.runtime.odometry import Fields, header_of
from rtclock.runtime.topics import SCAN, topic_of
from rtclock.transforms import SENSOR_FRAME

_DEFINITIONS = {
    "Event": "string kind\nint32 channel\nint64 number\nfloat64 value",
    "Timing": "int64 ticks\nint64 missed\nfloat64 max_lateness_us\nfloat64 max_step_us",
    "Blob": "uint8[] data",
    # Only logs of formats 1 and 2 have these.
    "Estimate": "int32 timer\nfloat64 seconds\nfloat64 low\nfloat64 high\nbool informative",
    "Action": "string action\nint64 number",
    "Zone": "string state\nfloat32 probability\nfloat32 opens_in_s\nfloat32 low_s\n"
    "float32 high_s\nfloat32 arrive_in_s\nfloat32 period_s",
}
_RANGE_MAX_M = 1000.0  # No sensor's limit is known here, and no return is inf already.


def type_of(topic: str) -> str:
    return topic_of(topic).kind.replace("/", "/msg/")


@cache
def _store() -> Typestore:
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in _DEFINITIONS.items():
        store.register(get_types_from_msg(definition, f"rtclock_msgs/msg/{name}"))
    return store


@cache
def definition(type_name: str) -> bytes:
    """Empty for a type that no log has."""
    known = type_name in _store().types
    return _store().generate_msgdef(type_name, ros_version=2)[0].encode() if known else b""


def _built(description: Any, value: Any) -> Any:
    """What is left out is 0, or empty."""
    form, detail = description
    if form == Nodetype.BASE:
        return 0 if value is None else value
    if form == Nodetype.NAME:
        fields, given = _store().fielddefs[detail][1], value or {}
        return _store().types[detail](*[_built(each, given.get(name)) for name, each in fields])
    element, _ = detail
    if element[0] == Nodetype.NAME:
        return [_built(element, each) for each in value]
    return np.asarray(() if value is None else value, element[1][0])


def encode(topic: str, fields: Fields) -> bytes:
    name = type_of(topic)
    return bytes(_store().serialize_cdr(_built((Nodetype.NAME, name), fields), name))


def decode(topic: str, data: bytes, type_name: str = "") -> Any:
    """As today's table has it, or as the type that an earlier log names."""
    try:
        return _store().deserialize_cdr(data, type_name or type_of(topic))
    except (SerdeError, struct.error, AssertionError, LookupError) as error:
        raise ValueError(f"a message of {topic} is malformed") from error


def encode_blob(data: bytes) -> bytes:
    return encode(TICKS, {"data": np.frombuffer(data, np.uint8)})


def encode_scan(time_ns: int, turn_s: float, span_rad: list[float], ranges_m: np.ndarray) -> bytes:
    """`time_ns` is the first ray's, and `span_rad` the first and the last beam's angle."""
    step_rad = (span_rad[1] - span_rad[0]) / max(1, ranges_m.size - 1)
    angles = {"angle_min": span_rad[0], "angle_max": span_rad[1], "angle_increment": step_rad}
    times = {"time_increment": turn_s * abs(step_rad) / math.tau, "scan_time": turn_s}
    ranges = {"range_max": _RANGE_MAX_M, "ranges": ranges_m}
    return encode(SCAN, {"header": header_of(time_ns, SENSOR_FRAME), **angles, **times, **ranges})
