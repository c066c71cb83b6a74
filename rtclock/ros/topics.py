"""What a running loop publishes, and the tones, cues and rewards that it takes from topics."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import Self

from rtclock.engine.output import Motion, Output, Snapshot, ZoneStatus
from rtclock.engine.state import MAX_CUES, NO_SCAN, News
from rtclock.errors import InputError
from rtclock.perception.timer.interval_timer import Estimate
from rtclock.primitives.ring import RingReader
from rtclock.ros.node import RosNode, is_best_effort, message_type, qos, ros_module
from rtclock.ros.odometry import Track
from rtclock.ros.source import RosSource
from rtclock.runtime.loop import Loop
from rtclock.runtime.services import repeating
from rtclock.transforms import Placement

ODOM_FRAME = "rtclock_odom"  # Not odom: the wheels' frame of that name starts elsewhere.
_OWN_SENSOR_FRAME = "rtclock_sensor"
_POLL_S, _STATE_S, _DIAGNOSTICS_S = 0.01, 0.1, 1.0
_ACTION_LIFE_NS = 250_000_000  # As over a link.
_ROW, _NUMBER, _WHOLE = "std_msgs/Float64MultiArray", "std_msgs/Float64", "std_msgs/Int32"
_FORECAST = ZoneStatus._fields[1:]
_NO_ESTIMATE = (math.nan, math.nan, math.nan, 0.0)


class RosTopics:
    """`with RosTopics(loop):` inside the loop's own block. `loop.news()` is left to the user.

    Without a `node`, it uses that of the loop's ROS source or link.
    """

    def __init__(
        self, loop: Loop, *, node: Any = None, odom_frame: str = ODOM_FRAME, tf: bool = False
    ) -> None:
        if not isinstance(loop, Loop):
            raise InputError(f"RosTopics needs an rtclock.Loop, not a {type(loop).__name__}.")
        node = node or getattr(loop.source, "node", None) or getattr(loop.link, "node", None)
        self.node, self._loop, self._odom_frame, self._tf = RosNode.of(node), loop, odom_frame, tf
        if tf:
            message_type("tf2_msgs/TFMessage")  # If it is missing, say so before a motor starts.
        self._publishers: dict[str, Any] = {}
        self._taken: list[str] = []
        self._track, self._pose = Track(), b""
        self._scan_ns = self._state_s = self._diagnosed_s = 0.0
        self._faults: tuple[Any, ...] = ()

    def __enter__(self) -> Self:
        self._journal = RingReader(self._loop.journal)
        with ExitStack() as stack:
            node = stack.enter_context(self.node)
            for name, (kind, topic) in self._outputs().items():
                self._publishers[name] = node.publisher(kind, topic, qos(10))
                stack.callback(node.withdraw, self._publishers[name])
            for name, (kind, push) in self._inputs().items():
                take, topic = partial(self._take, name, push), f"{node.prefix}/{name}"
                stack.enter_context(node.subscribed(kind, topic, take, qos(100)))
                self._taken.append(node.resolve(topic))
            stack.enter_context(repeating("publishing", self._publish, _POLL_S, node.warn))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _outputs(self) -> dict[str, tuple[str, str]]:
        own = {"odom": "nav_msgs/Odometry", "felt_time": _NUMBER, "pace": _NUMBER, "commands": _ROW}
        own |= {"estimate": _ROW, "answer": _WHOLE, "act": _WHOLE, "cue_action": _WHOLE}
        own |= {f"interval{index}": _ROW for index in range(self._loop.settings.intervals)}
        for zone in self._loop.settings.zones:
            own |= {f"zones/{zone}/state": "std_msgs/String", f"zones/{zone}/forecast": _ROW}
        outputs = {name: (kind, f"{self.node.prefix}/{name}") for name, kind in own.items()}
        outputs["diagnostics"] = "diagnostic_msgs/DiagnosticArray", "/diagnostics"
        return outputs | ({"tf": ("tf2_msgs/TFMessage", "/tf")} if self._tf else {})

    def _inputs(self) -> dict[str, tuple[str, Any]]:
        loop = self._loop
        cues = {f"cue{n}": ("std_msgs/Bool", partial(loop.push_cue, n)) for n in range(MAX_CUES)}
        return cues | {
            "tone": (_WHOLE, lambda number: loop.push_tone(number or None)),
            "reward": (_NUMBER, loop.push_reward),
        }

    def _take(self, name: str, push: Any, message: Any) -> None:
        try:
            if self._loop.running:
                push(message.data)
        except InputError as error:
            self.node.warn(name, f"a message on the topic {name} was ignored: {error}")

    def _send(self, name: str, **fields: Any) -> None:
        publisher = self._publishers[name]
        publisher.publish(publisher.msg_type(**fields))

    def _send_row(self, name: str, label: Sequence[str], values: Sequence[float]) -> None:
        size, axis = len(values), message_type("std_msgs/MultiArrayDimension")
        dim = [axis(label=",".join(label), size=size, stride=size)]
        layout = message_type("std_msgs/MultiArrayLayout")(dim=dim)
        self._send(name, layout=layout, data=[float(value) for value in values])

    def _publish(self) -> None:
        if not self.node.alive:
            return
        entries, now_s = self._journal.drain()[1], time.monotonic()
        for index in np.flatnonzero(entries["out"]["news"]):
            self._publish_news(entries[index])
        if len(entries):
            self._follow_motion(entries)
        if now_s - self._state_s >= _STATE_S - _POLL_S:
            self._state_s, now = now_s, self._loop.snapshot()
            if self._loop.running:
                self._publish_state(now)
            if now.faults != self._faults or now_s - self._diagnosed_s >= _DIAGNOSTICS_S:
                self._faults, self._diagnosed_s = now.faults, now_s
                self._publish_diagnostics(now)

    def _publish_news(self, entry: Any) -> None:
        output, news = Output.of(entry["out"], self._loop.settings), entry["out"]["news"]
        if news & News.ESTIMATE and output.estimate:
            self._send_row("estimate", Estimate._fields, output.estimate)
        for index, estimate in enumerate(output.intervals if news & News.INTERVAL else ()):
            self._send_row(f"interval{index}", Estimate._fields, estimate or _NO_ESTIMATE)
        if output.faults or time.monotonic_ns() - entry["began_ns"] > _ACTION_LIFE_NS:
            return
        if output.action is not None:
            self._send("answer", data=int(output.action))
        if output.act_now:
            self._send("act", data=output.act_number % 2**31)
        if output.cue_action:
            self._send("cue_action", data=output.cue_action)

    def _follow_motion(self, entries: Any) -> None:
        """A motion comes a tick or more after its scan, and is stamped with the scan's arrival."""
        inputs = entries["inputs"]
        scans_ns = entries["began_ns"][inputs["scan_index"] != NO_SCAN].tolist()
        if inputs["scan_index"][-1] != NO_SCAN:  # The motion that is there is an earlier scan's.
            earlier_ns, latest_ns = scans_ns[-2:-1], scans_ns[-1]
        else:
            earlier_ns, latest_ns = scans_ns[-1:], max(scans_ns, default=self._scan_ns)
        scan_ns, self._scan_ns = max(earlier_ns, default=self._scan_ns), latest_ns
        record = inputs["report"]["motion"][-1]
        if self._pose != (pose := record.tobytes()):
            self._pose, motion = pose, Motion(*record.item())
            if scan_ns and math.isfinite(motion.turn_variance):
                self._track.add(motion, scan_ns / 1e9)
                self._publish_odometry(int(time.monotonic_ns() - scan_ns))

    def _publish_odometry(self, age_ns: int) -> None:
        source, mounting, frame = self._loop.source, Placement(), _OWN_SENSOR_FRAME
        if isinstance(source, RosSource) and source.mounting:
            mounting, frame = source.mounting, source.mounting.base or source.frame or frame
        message = message_type("nav_msgs/Odometry")(child_frame_id=frame)
        stamp_ns = max(0, self.node.now().nanoseconds - age_ns)
        message.header.stamp = ros_module("rclpy.time").Time(nanoseconds=stamp_ns).to_msg()
        message.header.frame_id = self._odom_frame
        self._track.fill(message, mounting)
        self._publishers["odom"].publish(message)
        if self._tf:
            step = message_type("geometry_msgs/TransformStamped")(
                header=message.header, child_frame_id=frame
            )
            pose, moved = message.pose.pose, step.transform.translation
            moved.x, moved.y, step.transform.rotation = (
                pose.position.x,
                pose.position.y,
                pose.orientation,
            )
            transforms = self._publishers["tf"].msg_type()
            transforms.transforms = [step]
            self._publishers["tf"].publish(transforms)

    def _publish_state(self, now: Snapshot) -> None:
        self._send("felt_time", data=now.felt_s)
        self._send("pace", data=now.pace)
        if self._loop.law:
            self._send_row("commands", ["outputs"], now.commands)
        for name, zone in now.zones.items():
            self._send(f"zones/{name}/state", data=zone.state.name.lower())
            self._send_row(f"zones/{name}/forecast", _FORECAST, zone[1:])

    def _unheard_inputs(self) -> list[str]:
        """Events must not be lost, and ROS gives a reliable reader nothing from other senders."""
        return [
            f"a publisher of {topic} is not heard, since it is best effort: make it reliable"
            for topic in self._taken
            for sender in self.node.raw.get_publishers_info_by_topic(topic)
            if is_best_effort(sender)
        ]

    def _publish_diagnostics(self, now: Snapshot) -> None:
        loop, timing = self._loop, self._loop.timing()
        parts = {"sensor": loop.source, "link": loop.link}
        healths = {name: part.health() for name, part in parts.items() if part}
        faults = [fault.name.lower().replace("_", " ") for fault in now.faults]
        faults += [] if loop.running else ["the loop has ended"]
        troubles = self._unheard_inputs()
        for trouble in troubles:
            self.node.warn(trouble, trouble)
        troubles += [health for health in healths.values() if health != "ok"]
        values = healths | {
            "scans": timing.scans,
            "missed ticks": timing.missed,
            "lateness p99 (us)": round(timing.lateness_us.p99, 1),
            "step p99 (us)": round(timing.step_us.p99, 1),
            "has a model": loop.engine.model is not None,
        }
        values |= {f"law: {name}": value for name, value in now.state.items()}
        status, pair = (
            message_type(f"diagnostic_msgs/{n}") for n in ("DiagnosticStatus", "KeyValue")
        )
        entry = status(
            level=status.ERROR if faults else status.WARN if troubles else status.OK,
            name=f"{self.node.raw.get_name()}: loop",
            hardware_id=self.node.raw.get_fully_qualified_name(),
            message="; ".join(faults + troubles) or "ok",
            values=[pair(key=key, value=str(value)) for key, value in values.items()],
        )
        header = message_type("std_msgs/Header")(stamp=self.node.now().to_msg())
        self._send("diagnostics", header=header, status=[entry])
