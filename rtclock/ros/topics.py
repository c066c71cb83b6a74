"""Publishes a running loop's topics and its diagnostics, and takes tones, cues and rewards."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any

from typing_extensions import Self

from rtclock.engine.state import MAX_CUES, Blocked
from rtclock.errors import InputError
from rtclock.primitives.ring import RingReader
from rtclock.ros.node import RosNode, is_best_effort, message_type, new_message, qos
from rtclock.runtime.loop import Loop
from rtclock.runtime.odometry import header_of
from rtclock.runtime.services import repeating
from rtclock.runtime.topics import ACTIONS, NUMBER, ODOM_FRAME, OWN, TF, TOPICS, WHOLE, Messages

_POLL_S, _DIAGNOSTICS_S = 0.01, 1.0
_ACTION_LIFE_NS = 250_000_000  # As over a link.
_DIAGNOSTICS = "/diagnostics"


class RosTopics:
    """`with RosTopics(loop):` inside the loop's own block. `loop.news()` is left to the user.

    Without a `node`, it uses that of the loop's ROS source or link. With `tf`, the odometry is
    published on /tf too.
    """

    def __init__(
        self, loop: Loop, *, node: Any = None, odom_frame: str = ODOM_FRAME, tf: bool = False
    ) -> None:
        if not isinstance(loop, Loop):
            raise InputError(f"RosTopics needs an rtclock.Loop, not a {type(loop).__name__}.")
        node = node or getattr(loop.source, "node", None) or getattr(loop.link, "node", None)
        self.node, self._loop, self._odom_frame, self._tf = RosNode.of(node), loop, odom_frame, tf
        if tf:
            message_type(TOPICS[TF].kind)  # If it is missing, say so before a motor starts.
        self._publishers: dict[str, Any] = {}
        self._taken: list[str] = []
        self._diagnosed_s, self._troubles = 0.0, (0, 0)

    def __enter__(self) -> Self:
        loop, self._journal = self._loop, RingReader(self._loop.journal)
        feed = loop.source.feed if loop.source else None
        self._messages = Messages(loop.engine, loop.law, feed, loop.source, self._odom_frame)
        with ExitStack() as stack:
            node = stack.enter_context(self.node)
            for name, kind in self._outputs().items():
                topic = name.replace(OWN, f"{node.prefix}/", 1)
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

    def _outputs(self) -> dict[str, str]:
        return {_DIAGNOSTICS: "diagnostic_msgs/DiagnosticArray"} | {
            name: topic.kind
            for name, topic in self._messages.topics()
            if topic.in_ros and name.isascii() and (self._tf or name != TF)
        }

    def _inputs(self) -> dict[str, tuple[str, Any]]:
        loop = self._loop
        cues = {f"cue{n}": ("std_msgs/Bool", partial(loop.push_cue, n)) for n in range(MAX_CUES)}
        return cues | {
            "tone": (WHOLE, lambda number: loop.push_tone(number or None)),
            "reward": (NUMBER, loop.push_reward),
        }

    def _take(self, name: str, push: Any, message: Any) -> None:
        try:
            if self._loop.running:
                push(message.data)
        except InputError as error:
            self.node.warn(name, f"a message on the topic {name} was ignored: {error}")

    def _send(self, name: str, fields: dict[str, Any]) -> None:
        """Making a message holds the GIL, which a scan may be waiting for. So none is wasted."""
        if (publisher := self._publishers.get(name)) and publisher.get_subscription_count():
            publisher.publish(new_message(publisher.msg_type, fields))

    def _publish(self) -> None:
        if not self.node.alive:
            return
        messages, before = self._messages, self._troubles
        if len(entries := self._journal.drain()[1]):
            messages.follow_wall_clock()
            for time_ns, name, fields in messages.of(entries):
                if name not in ACTIONS or messages.now_ns() - time_ns <= _ACTION_LIFE_NS:
                    self._send(name, fields)
            self._troubles = entries["out"]["faults"][-1], entries["out"]["blocked"][-1]
        if before != self._troubles or time.monotonic() - self._diagnosed_s >= _DIAGNOSTICS_S:
            self._diagnosed_s = time.monotonic()
            header = header_of(self.node.now().nanoseconds, "")
            self._send(_DIAGNOSTICS, {"header": header, "status": [self._status()]})

    def _unheard_inputs(self) -> list[str]:
        """Events must not be lost, and ROS gives a reliable reader nothing from other senders."""
        return [
            f"a publisher of {topic} is not heard, since it is best effort: make it reliable"
            for topic in self._taken
            for sender in self.node.raw.get_publishers_info_by_topic(topic)
            if is_best_effort(sender)
        ]

    def _status(self) -> dict[str, Any]:
        loop, now, timing = self._loop, self._loop.snapshot(), self._loop.timing()
        parts = {"sensor": loop.source, "link": loop.link}
        healths = {name: part.health() for name, part in parts.items() if part}
        faults = [fault.name.lower().replace("_", " ") for fault in now.faults]
        faults += [] if loop.running else ["the loop has ended"]
        troubles = self._unheard_inputs()
        for trouble in troubles:
            self.node.warn(trouble, trouble)
        troubles += [health for health in healths.values() if health != "ok"]
        why = loop.why_standing()
        standing = [f"stands: {why}"] if why else []
        is_amiss = troubles or now.blocked not in (Blocked.NOTHING, Blocked.OBSTACLE)
        values = healths | {
            "blocked": now.blocked.name.lower(),
            "scans": timing.scans,
            "missed ticks": timing.missed,
            "lateness p99 (us)": round(timing.lateness_us.p99, 1),
            "step p99 (us)": round(timing.step_us.p99, 1),
            "has a model": loop.engine.model is not None,
        }
        values |= {f"law: {name}": value for name, value in now.state.items()}
        levels = message_type("diagnostic_msgs/DiagnosticStatus")
        return {
            "level": levels.ERROR if faults else levels.WARN if is_amiss else levels.OK,
            "name": f"{self.node.raw.get_name()}: loop",
            "hardware_id": self.node.raw.get_fully_qualified_name(),
            "message": "; ".join(faults + troubles + standing) or "ok",
            "values": [{"key": key, "value": str(value)} for key, value in values.items()],
        }
