"""All that `rtclock run` can be told, from a TOML file and from options, which win."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rtclock.cli.ros_options import is_ros
from rtclock.cli.sources import SIMULATOR, SOURCE_HELP, SourceOptions
from rtclock.engine.settings import EngineSettings, period_of
from rtclock.errors import InputError
from rtclock.models.agents.discrimination_task import DiscriminationTask
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.perception.body import Body
from rtclock.perception.zones import Zone
from rtclock.runtime.settings import TASKS, LoopSettings
from rtclock.settings import about, settings_of

LINK_SETTINGS = ("max_speed_m_s", "max_turn_rad_s", "stamped")
_LEARNERS_OF = {
    "discrimination": ("agent",),
    "fixed-interval": ("period", "automaton"),
    "both": ("agent", "period", "automaton"),
    "cue": ("cue",),
}
_SET_ELSEWHERE = {each.name: each.in_file for each in settings_of(EngineSettings) if each.in_file}


class RosSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """None leaves the choice to RosLink or RosTopics."""

    max_speed_m_s: Annotated[
        float | None,
        about("A ROS base's speed at a command of 1. Default: 0.2.", "--max-speed", "M/S"),
    ] = None
    max_turn_rad_s: Annotated[
        float | None,
        about("A ROS base's turn at a command of 1. Default: 0.5.", "--max-turn", "RAD/S"),
    ] = None
    stamped: Annotated[
        bool | None, about("Send TwistStamped, not Twist. Default: what the base listens for.")
    ] = None
    odom_frame: Annotated[str | None, about("The odometry's frame. Default: rtclock_odom.")] = None
    tf: Annotated[bool | None, about("Publish the odometry on /tf too.", "--tf/--no-tf")] = None

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in msgspec.to_builtins(self).items() if name in names}


class RunSettings(LoopSettings, frozen=True, forbid_unknown_fields=True):
    source: Annotated[str | None, about(SOURCE_HELP, "--source", "S")] = None
    law: Annotated[
        str | None, about("A control law. Its file is run to find it.", "--law", "FILE.py:NAME")
    ] = None
    params: Annotated[dict[str, float], about("The law's parameters, as --param sets them.")] = (
        msgspec.field(default_factory=dict)
    )
    body: Annotated[
        Body | str | None,
        about("The robot's size in metres, or a table of a Body.", "--body", "FRONT,BACK,WIDTH"),
    ] = None
    link: Annotated[
        str | None,
        about("A rig's serial port, ros2:/cmd_vel, or your motors' FILE.py:NAME.", "--link", "L"),
    ] = None
    link_baud: Annotated[int, about("The baud rate of a rig's port.")] = 115_200
    schedule: Annotated[
        Literal["rig", "host"],
        about("Who makes a rig's tones and rewards: rig or host.", "--schedule", "WHO"),
    ] = "rig"
    model: Annotated[
        str | None, about("A time model. Default: calibrate if one is needed.", "--model", "FILE")
    ] = None
    rate_hz: Annotated[float, about("Ticks a second.", "--rate", "HZ")] = 1000.0
    seed: Annotated[int, about("Seeds the learners, the tasks and sim.", "--seed", "N")] = 0
    lock_all_memory: Annotated[
        bool, about("Keep the whole process in RAM, not only the loop's state. Off in a Loop.")
    ] = True
    sensor: SourceOptions = SourceOptions()
    ros: RosSettings = RosSettings()
    engine: dict[str, Any] = msgspec.field(default_factory=dict)
    zones: Annotated[dict[str, Zone], about("A table of a Zone's fields for each name.")] = (
        msgspec.field(default_factory=dict)
    )
    discrimination: Annotated[
        DiscriminationTask, about("A table of a DiscriminationTask's fields, for a built-in task.")
    ] = DiscriminationTask()
    fixed_interval: Annotated[
        FixedIntervalTask, about("A table of a FixedIntervalTask's fields, for a built-in task.")
    ] = FixedIntervalTask()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source is None and not (self.link or self.task == "fixed-interval"):
            raise InputError(
                "Name a source with --source: sim, a recording, ros2:/scan, or MODEL:PORT such as "
                "ld06:/dev/ttyUSB0."
            )
        if self.source is None and self.task in ("discrimination", "both"):
            raise InputError("The discrimination task needs scans: name a --source.")
        if self.schedule == "host" and not self.task:
            raise InputError("--schedule host drives the rig's outputs, so name a --task.")
        if self.params and not self.law:
            raise InputError("Parameters are a control law's: name one with --law.")
        if is_ros(self.link) and not self.law:
            raise InputError(f"{self.link} is driven by a control law: name one with --law.")
        if self.ros.given(*LINK_SETTINGS) and not is_ros(self.link):
            raise InputError("Speed limits and `stamped` are for --link ros2:/cmd_vel.")
        if (self.ros != RosSettings() or self.sensor.ros_args) and not self.uses_ros:
            raise InputError("ROS's settings need a source or a link such as ros2:/scan.")
        for name in self.engine.keys() & _SET_ELSEWHERE.keys():
            raise InputError(f"[engine] cannot set {name}: use a top-level {_SET_ELSEWHERE[name]}.")

    @property
    def uses_ros(self) -> bool:
        return is_ros(self.source) or is_ros(self.link)

    def loop_settings(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in LoopSettings.__struct_fields__}
        return settings if self.link else settings | {"task": None}

    def engine_settings(self) -> EngineSettings:
        given = {"step_s": self.discrimination.step_s, "zones": self.zones, "learners": ()}
        given |= {} if self.law else {"intervals": 0}
        try:
            base = msgspec.convert(given | self.engine, EngineSettings)
        except msgspec.ValidationError as error:
            raise InputError(f"[engine]: {error}") from None
        task = self._task()
        sounded = any(zone.tones for zone in self.zones.values())
        made_up = self.schedule == "host" or not (self.link or sounded or self.uses_ros)
        has_trials, has_acts = (made_up and task in (name, "both") for name in TASKS[:2])
        return msgspec.structs.replace(
            base,
            tick_s=period_of(self.rate_hz),
            seed=self.seed,
            body=Body.parse(self.body) if isinstance(self.body, str) else self.body,
            learners=self._learners(task, base.learners),
            discrimination=self.discrimination if has_trials else None,
            fixed_interval=self.fixed_interval if has_acts else None,
        )

    def _task(self) -> str | None:
        """The simulator alone shows both built-in tasks, since there is nothing to spoil."""
        alone = not (self.link or self.state or self.law or self.zones)
        return self.task or ("both" if self.source == SIMULATOR and alone else None)

    def _learners(self, task: str | None, named: tuple[str, ...]) -> tuple[str, ...]:
        if task is None:  # A law may reward them and a zone cue them, but a rig is only heard.
            return () if self.link and not self.law else named
        if "learners" not in self.engine:
            return tuple(name for name in _LEARNERS_OF[task] if name != "automaton")
        able = tuple(name for name in named if name in _LEARNERS_OF[task])
        if self.task and named and not able:
            raise InputError(f"None of the learners {named} does the task {task}.")
        return able


TABLES: dict[str, Any] = {
    "": RunSettings,
    "engine": EngineSettings,
    "ros": RosSettings,
    "sensor": SourceOptions,
}


def gather_settings(config: Path | None, options: dict[str, dict[str, Any]]) -> RunSettings:
    """`options` holds those that were given, by their table's name."""
    settings: dict[str, Any] = {}
    if config:
        try:
            settings = msgspec.toml.decode(config.read_text(encoding="utf-8-sig"))
        except (ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{config} is not a TOML file: {error}") from None
    for name, given in options.items():
        if isinstance(table := settings.setdefault(name, {}) if name else settings, dict):
            table |= given
    if "seed" in settings and isinstance(settings.setdefault("sensor", {}), dict):
        settings["sensor"].setdefault("seed", settings["seed"])
    try:
        return msgspec.convert(settings, RunSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"{config}: {error}" if config else str(error)) from None
