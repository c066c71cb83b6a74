"""Reads any recording. The format is told from the contents, not from the name."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from rtclock.recordings import bags, carmen, mcap, ros_csv
from rtclock.recordings.npz import read_npz
from rtclock.recordings.reading import Listener, Reading
from rtclock.recordings.tables import read_table
from rtclock.recordings.text import read_blocks, sample_of
from rtclock.scans import Recording
from rtclock.storage import FilePath

_FORMATS = (
    "CARMEN logs, ROS bags, MCAP, LaserScan topics as CSV, .npz, and UTF-8 tables "
    "with a point or a scan per row. "
    "For a sensor's raw bytes, the source is MODEL:PATH"
)
# Files that people try and rtclock does not read: what each is, and what to do instead.
_AS_POINTS = "write it as CSV with a point per row, under the header time,angle,distance"
_AS_BAG = (
    "name the bag itself, or export with ros2 topic echo --csv --full-length or rostopic echo -p"
)
_BY_FIRST_BYTES = {
    rb"\x28\xb5\x2f\xfd": (
        "is compressed with zstd: if it is a part of a ROS 2 bag, name the bag's folder; "
        "or else unpack it with zstd -d"
    ),
    rb"PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)|\xd0\xcf\x11\xe0": (
        "is a spreadsheet or a document: save it as CSV UTF-8"
    ),
    rb"\x93NUMPY": "is one NumPy array: save times_s, ranges_m and angles_rad with numpy.savez",
    rb"\xd4\xc3\xb2\xa1|\x0a\x0d\x0d\x0a": (
        "is a network capture: play it through the sensor's ROS driver, and record a bag"
    ),
}
_BY_FIRST_TEXT = {
    rb"(\xef\xbf\xbd){0,2}\0?([\t-~]\0){6}": (
        "is UTF-16 text: save it as UTF-8, or run iconv -f UTF-16 -t UTF-8 on it"
    ),
    rb"""\s*(\{\s*["']|\[\s*[\[{("]|\[\s*-?[\d.]+\s*,)""": f"is JSON: {_AS_POINTS}",
    rb"(.*\n)?angle_min: .*\nranges:": f"is a ROS topic printed as YAML: {_AS_BAG}",
    rb"\s*(?=[\d\s,]{0,200}[xa-fA-F])((0x)?[0-9a-fA-F]{2}[\s,]+){32}": (
        "is a hex dump of a sensor's bytes: give the source as MODEL:PATH, such as rplidar:PATH"
    ),
    rb"# \.PCD|ply\n": f"is a point cloud, not a run of scans: {_AS_POINTS}",
}


def read_recording(
    path: FilePath,
    *,
    topic: str | None = None,
    columns: str | None = None,
    units: str | None = None,
    decimal: str | None = None,
    scan_hz: float | None = None,
    field_of_view_rad: float | None = None,
    min_range_m: float | None = None,
    max_range_m: float | None = None,
    keep_too_close: bool = False,
    beams: int | None = None,
    yaw_rad: float | None = None,
    upside_down: bool = False,
    base_frame: str | None = None,
    progress: Callable[[float], None] = lambda share: None,
    listener: Listener | None = None,
) -> Recording:
    """The scans in a file or a ROS 2 bag's folder. Whatever had to be dropped is a warning.

    ROS's scans are timed by their headers, or by the recorder if the driver set none. Messages that
    each hold a sector are joined into turns. A point per row is timed by each turn's last point.
    A range of 0, or outside the file's limits, is no return. Some drivers write their limit
    instead, so the largest range is no return too if it is that limit or at least 30 m, and 0.5% of
    all readings equal it. If the clock jumps by over an hour, the gap is closed with a warning.

    Where a table does not state its unit, it is metres if 95% of the distances are within 40. It is
    millimetres if they come in quarters, as an RPLIDAR's do, or if 1% reach 6,000; and also, with a
    warning, if 1% reach 3,000 and they do not look like centimetres. Otherwise `units` is needed.

    No setting is needed unless an error asks for it:
    topic: the scan topic of a bag, TOPIC:FRAME for one of its sensors, or a CARMEN message name.
        That is by default ROBOTLASER1, else FLASER (taken to span 180 degrees), else RAWLASER1.
    columns: a table's names in order, as in "time,-,angle,distance" or "-,time,ranges".
        "ranges" takes the cells that the others leave; "-:23" and "ranges:682" give counts.
    units: a table's "mm", "cm" or "m", "deg" or "rad", or both, as in "cm,deg".
    decimal: a text table's decimal mark, "point" or "comma".
    scan_hz: scans a second, in place of the file's stamps.
    field_of_view_rad: for a scan per row, from its first beam to its last, or a full circle.
    min_range_m: in place of the file's own range_min.
    max_range_m: further ranges count as no return.
    keep_too_close: for a control law, what is too close to measure is 1 mm away, not inf.
        A range under both range_min and 2 cm is a code for no return, and is inf either way.
    beams: the number of bins; else those of a scan with the commonest count. Each takes its
        shortest range, or else one within half of the sensor's step, or else NaN.
    yaw_rad, upside_down: how the sensor was mounted, in place of a bag's /tf_static.
    base_frame: the robot's frame in a bag, if it is not base_footprint or base_link.
    progress: called with the share read.
    listener: is handed a bag's other messages.
    """
    path = Path(path).expanduser()
    layout = (topic, columns, units, decimal, scan_hz, field_of_view_rad)
    limits = (min_range_m, max_range_m, keep_too_close)
    mounting = (yaw_rad, upside_down, base_frame)
    reading = Reading(path, *layout, *limits, beams, *mounting, progress, listener)
    if path.is_dir():
        return bags.read_bag_folder(path, reading)
    if not path.is_file():
        raise reading.error("is not a file" if path.exists() else "does not exist: check the path")
    if path.name == "metadata.yaml":
        return bags.read_bag_folder(path.parent, reading)
    try:
        return _read_file(path, reading)
    except PermissionError as error:
        raise reading.error("may not be read by this user: check its permissions") from error


def _refuse(start: bytes, problems: dict[bytes, str], reading: Reading) -> None:
    for signature, problem in problems.items():
        if re.match(signature, start, re.DOTALL):
            raise reading.error(problem)


def _read_file(path: Path, reading: Reading) -> Recording:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise reading.error("is empty: record or copy it again")
    _refuse(start, _BY_FIRST_BYTES, reading)
    if start.startswith(mcap.MAGIC):
        return bags.read_mcap([path], reading)
    if start.startswith(b"PK\x03\x04"):
        return read_npz(reading)
    if start.startswith(b"#ROSBAG") or path.suffix == ".bag":
        return bags.read_bag([path], reading, ros2=False)
    if start.startswith(b"SQLite format 3") or path.suffix == ".db3":
        return bags.read_bag([path], reading, ros2=True)
    rest = read_blocks(reading)
    first = next(rest)
    blocks = itertools.chain([first], rest)
    _refuse(sample := sample_of(first), _BY_FIRST_TEXT, reading)
    if carmen.is_carmen(sample):
        return carmen.read_carmen(blocks, reading)
    if ros_csv.is_ros_csv(sample):
        return ros_csv.read_ros_csv(first, blocks, reading)
    if recording := read_table(first, blocks, reading):
        return recording
    raise reading.error(f"holds no scans in a known format. rtclock reads {_FORMATS}")
