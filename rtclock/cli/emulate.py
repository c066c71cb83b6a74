"""`rtclock emulate`: a sensor or a rig on a pseudo-terminal, or a robot on ROS 2."""

import math
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtclock.cli.output import JsonOption, print_json, say
from rtclock.cli.ros_options import ros_node
from rtclock.cli.sources import SourceOptions, with_source_options
from rtclock.errors import InputError, check_number

if TYPE_CHECKING:
    from rtclock.ros.emulator import RosRobot

_RIG, _ROS = "rig", "ros"
_UNPLUGGED_S = 1.0
_LONGEST_SLEEP_S = 3600.0


@partial(with_source_options, only=())
def emulate(
    options: SourceOptions,
    model: Annotated[
        str,
        typer.Argument(
            help="rplidar (or rplidar-a1, -a2, -a3, -c1, -s1, -s2, -ultra-dense), ld06, "
            "ld19, stl27l, ld14p, ydlidar-x2 (or -x3, -x4, -g2, -tmini-plus, "
            "-tmini-plus-sh, -tx8), lds01, lds02, "
            "lds03, hokuyo, hokuyo-utm30lx; rig; or ros, for a robot like a TurtleBot3."
        ),
    ],
    port: Annotated[
        Path | None, typer.Option(help="The path at which the port is to appear.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(help="The rig's: discrimination (default), fixed-interval or both."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Chooses the room, or the trials.")] = 0,
    duration: Annotated[
        float | None, typer.Option(help="Seconds to run. By default, until Ctrl-C.")
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Such as flip_rate=0.001, drop_rate=0.001, burst_s=0.016, blind=true or "
            "strict_baud=true; for the rig, error_rate=0.05. May be repeated.",
        ),
    ] = None,
    unplug_every: Annotated[
        float | None, typer.Option(help="Pull the cable for a second, after this many seconds.")
    ] = None,
    door: Annotated[
        float | None, typer.Option(metavar="S", help="The robot faces a door with this period.")
    ] = None,
    twist: Annotated[
        bool, typer.Option("--twist", help="The robot obeys Twist, not TwistStamped.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Play a LIDAR in a simulated room, or a rig, on a port; or play a ROS 2 robot."""
    duration_s = _seconds("--duration", duration)
    plugged_s = _seconds("--unplug-every", unplug_every)
    emulator: Any
    if model == _ROS:
        _refuse("a LIDAR or a rig", port=port, task=task, fault=fault, unplug_every=unplug_every)
        emulator, what = _ros_robot(options, door, twist), "a robot on ROS 2"
        option = "--source ros2:scan"
    else:
        import firmware_bridge as bridge

        _refuse("`rtclock emulate ros`", twist=twist, ros_args=options.ros_args)
        if port is None:
            raise InputError("Say where the port is to appear, such as --port /tmp/lidar.")
        faults = dict(each.partition("=")[::2] for each in fault or ())
        if model == _RIG:
            _refuse("a LIDAR or a robot", door=door)
            settings = _typed(faults, {"error_rate": float})
            emulator = bridge.RigEmulator(port, task or "discrimination", seed, **settings)
            option = f"--link {port}"
        else:
            _refuse("`rtclock emulate rig`", task=task)
            chosen = bridge.Faults(**_typed(faults, bridge.Faults.__annotations__))
            emulator = bridge.LidarEmulator(model, port, seed=seed, faults=chosen, door_s=door)
            reader = model if model in bridge.MODELS else model.partition("-")[0]
            option = f"--source {reader}:{port}"
        what = f"{model} on {port}"
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the link goes too.
    try:
        with suppress(KeyboardInterrupt), emulator:
            say(f"Emulating {what}. Try: rtclock run {option}")
            end_s = time.monotonic() + duration_s
            while _sleep(plugged_s, end_s):
                emulator.unplug()
                _sleep(_UNPLUGGED_S, end_s)
                emulator.replug()
    finally:
        signal.signal(signal.SIGTERM, usual)
    summary = emulator.summary()
    if json:
        print_json(summary)
    else:
        print("\n".join(f"{name.replace('_', ' ')}: {value}" for name, value in summary.items()))


def _refuse(owner: str, **given: object) -> None:
    for name, value in given.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')} is for {owner}: leave it out.")


def _ros_robot(options: SourceOptions, door_period_s: float | None, twist: bool) -> "RosRobot":
    node = ros_node(options.ros_args, "emulated_robot")
    from rtclock.ros.emulator import RosRobot, room_robot

    return RosRobot(room_robot(options.seed, door_period_s), node, stamped=not twist)


def _seconds(option: str, value: float | None) -> float:
    return math.inf if value is None else check_number(option, value, 0, above=True)


def _sleep(duration_s: float, end_s: float) -> bool:
    """Returns whether there is time left afterwards."""
    wake_s = min(time.monotonic() + duration_s, end_s)
    while (left_s := wake_s - time.monotonic()) > 0:
        time.sleep(min(left_s, _LONGEST_SLEEP_S))
    return wake_s < end_s


def _typed(faults: dict[str, str], kinds: dict[str, type]) -> dict[str, Any]:
    import msgspec

    typed: dict[str, Any] = {}
    for name, text in faults.items():
        if name not in kinds:
            raise InputError(f"There is no fault {name!r}. Choose from: {', '.join(kinds)}.")
        try:
            typed[name] = msgspec.convert(text, kinds[name], strict=False)
        except msgspec.ValidationError:
            kind = kinds[name].__name__
            raise InputError(f"--fault {name}= needs a {kind} value, not {text!r}.") from None
    return typed
