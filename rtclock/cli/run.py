import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtclock.cli.logs import load_law, read_params
from rtclock.cli.options import Given, with_options
from rtclock.cli.output import JsonOption, print_json, say
from rtclock.cli.ros_options import ROS, is_ros, ros_node
from rtclock.cli.sources import open_source
from rtclock.errors import DeviceError, RtclockError

if TYPE_CHECKING:
    from rtclock.cli.run_settings import RunSettings
    from rtclock.perception.model import TimeModel
    from rtclock.runtime.loop import Loop
    from rtclock.scans import Floats

_REFRESH_S = 0.1
_USUAL_START_S = 5.0
_COMPILING = "still starting: a first run compiles, which `rtclock warm-up` does ahead of time"


def run(
    options: Given,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file; options override it.")
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=X", help="Set a parameter of the law.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Run the timed loop: drive by a law, watch zones, and learn.

    It ends at --duration, at the end of a recording, or on a signal. Without a link, a law steers
    the simulated robot. The source sim alone runs both built-in tasks, which make up their tones
    and rewards.

    With --task, tones and rewards come from ROS's topics, or else from the rig on --link, or else
    from the built-in task. With --schedule host the built-in task makes them, and sends them to the
    rig. A rig without a task or a law is only listened to: intervals are timed, and nothing is
    learned.
    """
    from rtclock.cli.live_view import SayHandler
    from rtclock.cli.run_settings import gather_settings
    from rtclock.runtime.services import unblock_output

    settings = gather_settings(config, options | {"params": read_params(param)})
    unblock_output()
    log = logging.getLogger("rtclock")
    log.setLevel(logging.INFO)
    log.handlers = [SayHandler()]
    _run(settings, json)


def expand_run() -> Callable[..., None]:
    """`run` with its options. Its settings are slow to import, so the list of commands does not."""
    from rtclock.cli.run_settings import TABLES

    return with_options(run, "options", TABLES)


def _run(settings: "RunSettings", json: bool) -> None:
    from rtclock.runtime.signals import stop_signals

    if settings.uses_ros:
        ros_node(settings.sensor.ros_args)  # Says at once if there is no ROS.
    loop = None
    notice = threading.Timer(_USUAL_START_S, say, [_COMPILING])
    try:
        with stop_signals(), ExitStack() as stack:
            notice.start()
            loop = _open(settings, stack)
            notice.cancel()
            _attend(loop)
            in_vain = not (loop.running or loop.failure or loop.timing().scans)
            if in_vain and is_ros(settings.source) and loop.source:
                raise DeviceError(f"No scan came: {loop.source.health()}.")
    finally:
        notice.cancel()
        if loop:
            _report(loop, json)
    if loop.failure:
        raise RtclockError(f"stopped because {loop.failure}")


def _open(settings: "RunSettings", stack: ExitStack) -> "Loop":
    from rtclock.engine.control_law import as_law
    from rtclock.engine.engine import Engine
    from rtclock.perception.model import load_model
    from rtclock.runtime.loop import Loop
    from rtclock.runtime.sources import SimulatorSource
    from rtclock.runtime.timed.realtime import release_compiler_code

    model = load_model(settings.model) if settings.model else None
    if law := as_law(load_law(settings.law)):
        law = law.with_params(**settings.params)
    engine = Engine.from_settings(model, settings.engine_settings(), law)  # It compiles the law.
    if law:
        release_compiler_code()
    source = None
    link: Any = None
    if settings.source:
        angles_rad = _model_angles(settings, model) if is_ros(settings.source) else None
        opening = open_source(settings.source, settings.sensor, angles_rad, drives=bool(law))
        source = stack.enter_context(opening)
    if is_ros(settings.link):
        link = _open_ros_link(settings, stack)
    elif settings.link:
        link = stack.enter_context(_rig_or_callbacks(settings.link, settings.link_baud))
        if not (settings.task or law):
            say("only listening to the rig: name a --task to act")
    elif law and isinstance(source, SimulatorSource):
        link = source.link()
    if engine.settings.discrimination or engine.settings.fixed_interval:
        say("a built-in task is running: its tones and rewards are made up, and are learned from")
    loop = Loop(engine, source, link, **settings.loop_settings())
    if not settings.uses_ros:
        return stack.enter_context(loop)
    from rtclock.ros import RosTopics

    node = ros_node(settings.sensor.ros_args)
    topics = RosTopics(loop, node=node, **settings.ros.given("odom_frame", "tf"))
    stack.enter_context(loop)
    stack.enter_context(topics)
    return loop


def _model_angles(settings: "RunSettings", model: "TimeModel | None") -> "Floats | None":
    from rtclock.engine.memory import read_state

    if model is None and settings.state and Path(settings.state).is_file():
        model = read_state(settings.state).model
    return model.angles_rad if model else None


def _rig_or_callbacks(name: str, baud: int) -> Any:
    if name.endswith(".py") or ".py:" in name:
        from rtclock.runtime.links import CallbackLink

        return CallbackLink(name, repeat=True)
    from firmware_bridge.rig.link import RigLink

    return RigLink(name, baud=baud)


def _open_ros_link(settings: "RunSettings", stack: ExitStack) -> Any:
    from rtclock.cli.run_settings import LINK_SETTINGS
    from rtclock.ros import RosLink

    topic, sensor = str(settings.link).removeprefix(ROS) or "cmd_vel", settings.sensor
    named = settings.ros.given(*LINK_SETTINGS)
    if sensor.base_frame:
        named["base_frame"] = sensor.base_frame
    link = stack.enter_context(RosLink(topic, node=ros_node(sensor.ros_args), **named))
    limits = f"{link.max_speed_m_s:g} m/s and {link.max_turn_rad_s:g} rad/s"
    say(f"driving {link.node.resolve(topic)} at up to {limits}")
    return link


def _attend(loop: "Loop") -> None:
    """Show the loop and feed systemd's watchdog, until the run is over or a signal ends it."""
    from rtclock.cli.live_view import live_view
    from rtclock.runtime.services import notify_systemd
    from rtclock.runtime.signals import stop_signals

    time_s, stops = 0.0, list[int]()
    with stop_signals(lambda number, _: stops.append(number)), live_view(loop) as refresh:
        notify_systemd("READY=1")
        say(f"running at {1 / loop.settings.tick_s:g} Hz: {loop.timing().realtime}")
        while not (loop.wait(_REFRESH_S) or stops or loop.failure):
            if loop.source and loop.source.finished:
                say(loop.source.health())
                break
            refresh()
            if time_s < (time_s := loop.snapshot().time_s):
                notify_systemd("WATCHDOG=1")
    notify_systemd("STOPPING=1")


def _report(loop: "Loop", json: bool) -> None:
    from rtclock.cli.live_view import findings

    now, timing = loop.snapshot(), loop.timing()
    if json:
        counts = ["felt_s", "pace", "state"]
        if loop.settings.perceives_time or loop.settings.learners:
            counts += ["episodes", "correct", "skipped", "acts", "rewarded_acts"]
            counts += ["unclaimed_rewards", "cue_trials", "rewarded_cue_trials"]
        result = timing.as_dict() | {name: getattr(now, name) for name in counts}
        result |= {"has_model": loop.engine.model is not None, "failure": loop.failure}
        result["blocked"] = now.blocked.name.lower()
        result["motion"] = now.motion and now.motion._asdict()
        result["zones"] = {
            name: zone._asdict() | {"state": zone.state.name.lower()}
            for name, zone in now.zones.items()
        }
        if recorder := loop.recorder:
            result["log"] = {
                name: getattr(recorder, name) for name in ("dropped_ticks", "dropped_scans")
            }
        for name, device in (("sensor", loop.source), ("link", loop.link)):
            if counters := getattr(device, "counters", None):
                result[name] = counters
        print_json(result)
        return
    print(timing)
    for name, text in findings(loop).items():
        print(f"{name:9} {text}")
