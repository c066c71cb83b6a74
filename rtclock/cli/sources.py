"""The one place that parses a source: `sim`, a recording's path, MODEL:PORT or ros2:TOPIC.

A command takes every source option by naming one parameter:

    @with_source_options
    def calibrate(source: SourceArgument, options: SourceOptions) -> None: ...
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from rtclock.cli.options import with_options
from rtclock.cli.output import progress, say
from rtclock.cli.ros_options import ROS, is_ros, ros_node
from rtclock.errors import DeviceError, InputError, check_integer, check_number
from rtclock.settings import about

if TYPE_CHECKING:
    from rtclock.feed import Source
    from rtclock.ros import RosSource
    from rtclock.scans import Floats, Recording
    from rtclock.simulation.robot import SimulatedRobot

SIMULATOR = "sim"
DEFAULT_DURATION_S = 120.0
POLL_S = 0.05
_DISCOVERY_S = 4.0
SOURCE_HELP = "sim, a recording's path, MODEL:PORT such as ld06:/dev/ttyUSB0, or ros2:/scan."
SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]


class SourceOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    topic: Annotated[
        str | None, about("Which scans: a bag's TOPIC[:FRAME], or a CARMEN message.", "--topic")
    ] = None
    columns: Annotated[
        str | None, about("A text file's columns, as time,-,angle,distance.", "--columns")
    ] = None
    units: Annotated[
        str | None, about("A text file's units: mm, cm or m; deg or rad.", "--units")
    ] = None
    decimal: Annotated[
        str | None, about("A text file's decimal mark: point or comma.", "--decimal")
    ] = None
    scan_hz: Annotated[
        float | None, about("Scans a second, for sim or a file without times.", "--scan-hz")
    ] = None
    fov_deg: Annotated[
        float | None, about("The field of view, for ROS or a file with a scan a row.", "--fov-deg")
    ] = None
    min_range_m: Annotated[
        float | None, about("The sensor's least range, in place of range_min.", "--min-range-m")
    ] = None
    max_range_m: Annotated[
        float | None, about("Further is no return, in a file, sim or ROS.", "--max-range-m")
    ] = None
    beams: Annotated[int | None, about("Beams in each scan.", "--beams")] = None
    yaw_deg: Annotated[
        float | None, about("How far left of the front the sensor faces.", "--yaw-deg")
    ] = None
    upside_down: Annotated[bool, about("The sensor hangs upside down.", "--upside-down")] = False
    baud: Annotated[
        int | None, about("The port's rate, if not the model's usual one.", "--baud")
    ] = None
    mode: Annotated[str | None, about("An RPLIDAR's scan mode, such as express.", "--mode")] = None
    invert_dtr: Annotated[
        bool, about("The adapter's motor switch works the other way.", "--invert-dtr")
    ] = False
    wait_for_port: Annotated[
        bool, about("Wait for a sensor that is not there yet.", "--wait-for-port")
    ] = False
    base_frame: Annotated[
        str | None, about("The robot's ROS frame, if not base_link.", "--base-frame")
    ] = None
    unsynced: Annotated[
        bool, about("ROS scans are stamped by a clock that is not ours.", "--unsynced")
    ] = False
    sim_speed: Annotated[float, about("How fast the simulated world moves.", "--sim-speed")] = 1.0
    seed: Annotated[int, about("The seed of the simulated world.", "--seed")] = 0
    ros_args: tuple[str, ...] = ()  # what follows --ros-args


def with_source_options(
    command: Callable[..., None], only: Collection[str] | None = None
) -> Callable[..., None]:
    """Turn a command's SourceOptions parameter into options."""
    holder = next(k for k, kind in command.__annotations__.items() if kind is SourceOptions)
    tables = {"sensor": SourceOptions}
    return with_options(
        command, holder, tables, lambda given: SourceOptions(**given["sensor"]), only
    )


def _chosen(options: SourceOptions, *names: str) -> dict[str, Any]:
    """Those of these options that have a value."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _sensor(spec: str) -> tuple[str, str] | None:
    """The model and port that `spec` names, or None for any other kind of source."""
    path = Path(spec).expanduser()
    if spec == SIMULATOR or is_ros(spec) or (spec and (path.is_file() or path.is_dir())):
        return None
    from firmware_bridge import MODELS

    model, _, port = spec.partition(":")
    if model.lower() in MODELS and port:
        return model.lower(), port
    problem = "names no model" if path.is_char_device() else "does not exist"
    raise InputError(
        f"The source '{spec}' {problem}. Give sim, a recording's path, ros2:/scan, or "
        f"MODEL:PORT such as ld06:/dev/ttyUSB0; the models are {', '.join(MODELS)}."
    )


def is_live(spec: str) -> bool:
    """Whether `spec` is a sensor, whose scans come only with time."""
    sensor = _sensor(spec)
    return is_ros(spec) or (sensor is not None and not Path(sensor[1]).is_file())


def files_of(spec: str) -> list[Path]:
    """What reading a source may read, and so no output may replace."""
    if spec == SIMULATOR or is_ros(spec):
        return []
    sensor = _sensor(spec)
    path = Path(sensor[1] if sensor else spec).expanduser()
    path = path.parent if path.name == "metadata.yaml" else path
    if path.is_dir():
        return [each for each in path.iterdir() if each.suffix != ".npz"]
    return [path]


def _mounting(options: SourceOptions) -> dict[str, Any]:
    yaw = {} if options.yaw_deg is None else {"yaw_rad": math.radians(options.yaw_deg)}
    return _chosen(options, "beams", "upside_down") | yaw


def _robot(options: SourceOptions) -> "SimulatedRobot":
    from rtclock.simulation.robot import SimulatedRobot

    sensor = _chosen(options, "beams", "scan_hz", "max_range_m")
    return SimulatedRobot(options.seed, speed=options.sim_speed, **sensor)


def _read(path: str, options: SourceOptions, *, played: bool = False) -> "Recording":
    from rtclock.recordings.reader import read_recording

    layout = _chosen(options, "topic", "columns", "units", "decimal", "scan_hz")
    layout |= _chosen(options, "min_range_m", "max_range_m", "base_frame")
    layout["keep_too_close"] = played
    if options.fov_deg is not None:
        layout["field_of_view_rad"] = math.radians(options.fov_deg)
    with progress(f"Reading {path}") as report:
        return read_recording(path, progress=report, **layout, **_mounting(options))


def _ros_source(
    spec: str, options: SourceOptions, angles_rad: "Floats | None", drives: bool
) -> "RosSource":
    node = ros_node(options.ros_args)
    import numpy as np

    from rtclock.ros import RosSource

    if options.fov_deg is not None and check_number("--fov-deg", options.fov_deg, 1, 360) < 360:
        half_rad = math.radians(options.fov_deg) / 2
        beams = check_integer("--beams", options.beams or round(options.fov_deg) + 1, 2, 8192)
        angles_rad = np.linspace(-half_rad, half_rad, beams)
    elif options.beams:
        angles_rad = None
    topic, _, frame = spec.removeprefix(ROS).partition(":")
    named = _chosen(options, "base_frame", "min_range_m", "max_range_m", "unsynced")
    named |= _mounting(options) | {"angles_rad": angles_rad, "frame": frame or None}
    return RosSource(topic or "scan", node=node, guess_front=not drives, **named)


@contextmanager
def _discovered(source: "RosSource") -> Iterator["RosSource"]:
    """So that the time that ROS takes to find a running driver is no part of a --duration."""
    from rtclock.primitives.ring import RingReader

    with source:
        RingReader(source.feed).wait(_DISCOVERY_S)
        yield source


def open_source(
    spec: str, options: SourceOptions, angles_rad: "Floats | None" = None, *, drives: bool = True
) -> AbstractContextManager["Source"]:
    """A source that gives its scans in real time. ROS's are put onto a model's `angles_rad`.

    If a law `drives` by them, they wait until their mounting is known.
    """
    if is_ros(spec):
        return _discovered(_ros_source(spec, options, angles_rad, drives))
    if sensor := _sensor(spec):
        from firmware_bridge import Lidar

        line = _chosen(options, "baud", "mode", "invert_dtr", "wait_for_port")
        return Lidar(sensor[0], sensor[1], **line, **_mounting(options))
    from rtclock.runtime.sources import RecordingSource, SimulatorSource

    if spec == SIMULATOR:
        return SimulatorSource(_robot(options))
    return RecordingSource(_read(spec, options, played=True))


def load_scans(
    spec: str,
    options: SourceOptions,
    duration_s: float | None = None,
    angles_rad: "Floats | None" = None,
) -> "Recording":
    """A source's first `duration_s` of scans: by default all of a file, or else two minutes."""
    if duration_s is not None:
        check_number("--duration", duration_s, 0, above=True)
    if spec == SIMULATOR:
        robot = _robot(options)
        return robot.record(max(duration_s or DEFAULT_DURATION_S, 1 / robot.scan_hz))
    if is_live(spec):
        return _listen(spec, options, duration_s or DEFAULT_DURATION_S, angles_rad)
    if sensor := _sensor(spec):
        from firmware_bridge import read_capture

        recording = read_capture(*sensor, mode=options.mode, **_mounting(options))
    else:
        recording = _read(spec, options)
    if duration_s is None:
        return recording
    return recording[: int((recording.times_s - recording.times_s[0] <= duration_s).sum())]


def _listen(
    spec: str, options: SourceOptions, duration_s: float, angles_rad: "Floats | None"
) -> "Recording":
    from rtclock.recordings.collector import ScanCollector

    label = f"Listening to {spec} for {duration_s:g} s: drive the robot as it usually moves"
    with open_source(spec, options, angles_rad, drives=False) as source, progress(label) as report:
        collector, start_s = ScanCollector(source.feed), time.monotonic()
        health = "ok"
        while (share := (time.monotonic() - start_s) / duration_s) < 1 and not source.finished:
            time.sleep(POLL_S)
            collector.collect()
            report(share)
            if health != (health := source.health()):
                say(f"Sensor: {health}")
        if not len(collector):
            advice = "" if is_ros(spec) else ": try rtclock doctor"
            raise DeviceError(f"No scan came from {spec} ({source.health()}){advice}.")
    return collector.recording()
