"""`rtclock doors`: a building's doors and their timetables, from a bag or a running robot."""

import logging
import math
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtclock.cli import output
from rtclock.cli.output import JsonOption, say
from rtclock.cli.ros_options import ROS, is_ros, ros_node
from rtclock.cli.sources import SourceOptions, files_of, with_source_options
from rtclock.errors import InputError, check_number

if TYPE_CHECKING:
    from rtclock.building.door_map import DoorMap
    from rtclock.recordings.poses import Poses
    from rtclock.ros.doors import DoorsNode

_SOURCE_HELP = "A ROS 1 or ROS 2 bag, ros2:/scan, or a state file to list or edit."
_SOURCE_OPTIONS = ("topic", "max_range_m", "yaw_deg", "upside_down", "base_frame")
_PUBLISH_EVERY_S, _SAVE_EVERY_S, _QUIET_AT_FIRST_S = 1.0, 60.0, 3.0
_PROGRESS_EVERY = 512  # scans
_WORTH_SAYING = 0.02  # A trouble's share of the scans.
_KIND_OF_TROUBLE = 20  # Messages that begin with the same so many letters are repeats.
Names = list[str] | None


@partial(with_source_options, only=_SOURCE_OPTIONS)
def doors(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)],
    options: SourceOptions,
    state: Annotated[
        Path | None, typer.Option(help="Carry on from this file, and keep what is learned in it.")
    ] = None,
    door: Annotated[
        Names, typer.Option(metavar="NAME=X,Y,X,Y", help="Add or correct a door, by its two ends.")
    ] = None,
    rename: Annotated[Names, typer.Option(metavar="OLD=NEW", help="Rename a door.")] = None,
    remove: Annotated[Names, typer.Option(metavar="NAME", help="Remove a door for good.")] = None,
    find: Annotated[bool, typer.Option(help="Look for more doors.")] = True,
    map_frame: Annotated[str, typer.Option(help="The localiser's frame.")] = "map",
    pose_topic: Annotated[
        str | None, typer.Option(help="Take the robot's pose from this topic instead of /tf.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="Such as Europe/Berlin. Default: this machine's.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="The map: PNG, SVG or PDF. For a bag, BAG-doors.png.")
    ] = None,
    graph: Annotated[
        Path | None, typer.Option(help="Live: plan on this Nav2 Route Server graph.")
    ] = None,
    speed_m_s: Annotated[float, typer.Option(help="The robot's mean speed, for plans.")] = 0.5,
    duration: Annotated[float | None, typer.Option(help="Live: stop after these seconds.")] = None,
    json: JsonOption = False,
) -> None:
    """Find a building's doors and learn their timetables, from scans and a localiser's poses."""
    from rtclock.building import report
    from rtclock.building.door_map import DoorMap
    from rtclock.recordings.poses import Poses
    from rtclock.storage import check_replaceable, kind_of, locked

    live, inputs = is_ros(source), files_of(source)
    is_state = not live and Path(source).is_file() and kind_of(source) == DoorMap.KIND
    if not live and (graph or duration is not None):
        raise InputError("--graph and --duration are for a running robot, as in ros2:/scan.")
    if not (plot or live or is_state):
        plot = Path(f"{Path(source).resolve().stem}-doors.png") if find_spec("matplotlib") else None
        if not plot:
            say('To have the map drawn, run pip install ".[plot]" in the rtclock source folder.')
    if plot:
        output.check_figure_path(plot, inputs)
    start = Path(source) if is_state else state
    if is_state and (door or rename or remove or timezone):
        state = state or start
    with ExitStack() as stack:
        if state:
            check_replaceable(state, DoorMap.KIND)
            if is_state and kind_of(state) and not state.samefile(source):
                raise InputError(f"The doors in {state} would be lost: give --state a new name.")
            stack.enter_context(locked(state))
        known = DoorMap.load(start) if start and start.exists() else DoorMap()
        known.find, known.timezone = find, timezone or known.timezone
        _edit(known, remove or [], rename or [], door or [])
        turned = options.yaw_deg is not None or options.upside_down
        poses = Poses(map_frame, options.base_frame, turned)
        poses.topic = pose_topic
        sensor: dict[str, Any] = {
            # Unless the user turns them, scans stay in the frame that tf knows them by.
            "yaw_rad": math.radians(options.yaw_deg or 0.0),
            "upside_down": options.upside_down,
            "max_range_m": options.max_range_m,
        }
        if live:
            from rtclock.building.routes import Routes
            from rtclock.ros.doors import DoorsNode
            from rtclock.ros.source import RosSource

            duration_s = math.inf if duration is None else check_number("--duration", duration, 0)
            routes = Routes.from_nav2(known, graph, speed_m_s=speed_m_s) if graph else None
            topic, _, frame = source.removeprefix(ROS).partition(":")
            node = ros_node(options.ros_args, "rtclock_doors")
            with RosSource(topic or "scan", node=node, frame=frame or None, **sensor) as scans:
                _serve(DoorsNode(known, scans, poses, routes), state, duration_s)
        elif not is_state:
            _read(source, options.topic, sensor, known, poses)
        if state:
            known.save(state)
    time_s = known.time_s
    if json:
        output.print_json(report.summary(known, time_s))
    else:
        output.show(report.table(known))
    if plot:
        output.save_figure(report.draw_doors(known, time_s), plot)
        say(f"wrote {plot}")


def _edit(known: "DoorMap", remove: list[str], rename: list[str], typed: list[str]) -> None:
    for name in remove:
        del known[name]
    for text in rename:
        old, _, new = text.partition("=")
        known.rename(old.strip(), new.strip())
    for text in typed:
        name, _, numbers = text.rpartition("=")
        try:
            x0, y0, x1, y1 = map(float, re.split(r"[\s,()]+", numbers.strip(" ()")))
        except ValueError:
            raise InputError(
                f"--door takes a name and two ends, as lab=2,5,3,5: not {text}."
            ) from None
        known[name.strip()] = (x0, y0), (x1, y1)


def _read(
    source: str, topic: str | None, sensor: dict[str, Any], known: "DoorMap", poses: "Poses"
) -> None:
    from rtclock.recordings.poses import Patrol
    from rtclock.recordings.reader import read_recording

    patrol, troubles = Patrol(poses, topic), Counter[str | None]()
    with output.progress(f"Reading {source}") as report:
        recording = read_recording(source, topic=topic, progress=report, listener=patrol, **sensor)
    with output.progress(f"Following {len(recording):,} scans") as report:
        for scan, pose in patrol.scans(recording):
            known.update(scan, pose)
            troubles[known.trouble] += 1
            if scan.sequence % _PROGRESS_EVERY == 0:
                report(scan.sequence / len(recording))
    say(f"The poses came from {poses.topic or '/tf'}, in the frame {poses.map_frame}.")
    for trouble, count in troubles.most_common():
        if trouble and count > _WORTH_SAYING * len(recording):
            say(f"In {count / len(recording):.0%} of the scans: {trouble}")


def _serve(node: "DoorsNode", state: Path | None, duration_s: float) -> None:
    from rtclock.runtime.services import Warnings, repeating
    from rtclock.runtime.signals import stop_signals

    def save() -> None:
        if state:
            with node.lock:
                copy = deepcopy(node.doors)  # So that a slow disk holds up no scan.
            copy.save(state)

    logging.basicConfig(format="%(message)s", level=logging.INFO)
    warn, start_s, named = Warnings(), time.monotonic(), set(node.doors)
    stop, saving = threading.Event(), repeating("saving", save, _SAVE_EVERY_S, warn)
    with stop_signals(lambda *_: stop.set()), node.running(), saving:
        say("Watching for doors." + ("" if state else " Without --state, none will be kept."))
        while (run_s := time.monotonic() - start_s) < duration_s:
            node.publish()
            if run_s > _QUIET_AT_FIRST_S and (trouble := node.trouble()):
                warn(trouble[:_KIND_OF_TROUBLE], trouble)
            for name in set(node.doors) - named:
                named.add(name)
                say(f"found {name}")
            if stop.wait(min(_PUBLISH_EVERY_S, duration_s - run_s)):
                break
