"""ROS's own arguments, as `ros2 run` and launch files pass them: `--ros-args -r scan:=front`."""

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from rtclock.errors import InputError

if TYPE_CHECKING:
    from rtclock.ros import RosNode

ROS = "ros2:"
_SECTION, _END = "--ros-args", "--"
# rcl's own. They matter only where no `--` says where ROS's arguments end.
_VALUED = re.compile(
    r"-[rpe]|--(remap|param|params-file|enclave|log-(level|config-file|file-name))"
)
_SWITCH = re.compile(r"--(en|dis)able-[\w-]+-logs")
RosOption = Annotated[
    list[str] | None,
    typer.Option(_SECTION, metavar="...", help="ROS's arguments follow, such as -r FROM:=TO."),
]


def is_ros(spec: str | None) -> bool:
    return bool(spec and spec.startswith(ROS))


def fold_ros_arguments(arguments: list[str]) -> list[str]:
    """Make each word that is ROS's a value of the option --ros-args, for typer to pass on."""
    ours, theirs, rest, inside = [], [], list(arguments), False
    while rest:
        word = rest.pop(0)
        flag, equals, value = word.partition("=")
        values = [value] if equals else rest[:1]
        is_valued = _VALUED.fullmatch(flag) and (flag != "--param" or ":=" in "".join(values))
        if word == _SECTION or (inside and word == _END):
            inside = word == _SECTION
        elif is_valued and not inside:
            raise InputError(f"{flag} is an argument of ROS's: put {_SECTION} before it.")
        elif is_valued:
            theirs += [flag, *values]
            del rest[: not equals]
        elif inside and (_SWITCH.fullmatch(word) or _END in rest):
            theirs.append(word)
        else:
            ours.append(word)
    return [*ours, *(f"{_SECTION}={word}" for word in theirs)]


@cache
def ros_node(arguments: tuple[str, ...], name: str = "rtclock") -> "RosNode":
    """One node for all that a command opens."""
    from rtclock.ros.node import RosNode, ros_module

    ros_module("rclpy")
    return RosNode(["--ros-args", *arguments], name=name)
