"""A control law's first two outputs, as a ROS 2 base's velocity."""

import math
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

from typing_extensions import Self

from rtclock.errors import check_number
from rtclock.ros import guard
from rtclock.ros.guard import DRIVEN_NS, KIND, KINDS, REACHED_KIND, READERS, REPEAT_NS, STOPPING_NS
from rtclock.ros.node import RosNode, qos, ros_module
from rtclock.runtime.guard import Guard
from rtclock.runtime.links import CallbackLink
from rtclock.runtime.services import log

MAX_SPEED_M_S, MAX_TURN_RAD_S = 0.2, 0.5  # Within the limits of the slowest TurtleBot3.
_PLAIN, _STAMPED = (f"geometry_msgs/{name}" for name in KINDS.values())
_NUMBERS = dict(zip((_PLAIN, _STAMPED), KINDS, strict=True))
_DISCOVERY_S = 3.5  # Fast DDS announces itself every 3 s.
_ONLOOKERS = ("_ros2cli", "rosbag2_recorder", "rqt", "foxglove_bridge")
_STILL = (0.0, 0.0)


class _Base:
    """Publishes velocities in the type that the topic's subscribers want."""

    def __init__(self, node: RosNode, topic: str, frame: str, kind: str | None) -> None:
        self.node, self.name, self._topic, self._frame = node, node.resolve(topic), topic, frame
        self._stated, self._since_s = kind, time.monotonic()
        self.kind: str | None = None
        self.publisher: Any = None
        self.wanted: Counter[str] = Counter()
        self.follow_subscribers()

    def follow_subscribers(self) -> None:
        readers = self.node.raw.get_subscriptions_info_by_topic(self.name)
        readers = [each for each in readers if not each.node_name.startswith(_ONLOOKERS)] or readers
        self.wanted = Counter(each.topic_type.replace("/msg/", "/") for each in readers)
        kind = self._stated or self.kind
        if not (self._stated or self.wanted[kind or ""]):
            kind = max((_PLAIN, _STAMPED), key=self.wanted.__getitem__)
            if not self.wanted[kind]:  # Tools and bridges subscribe only once there is a publisher.
                waited = time.monotonic() - self._since_s > _DISCOVERY_S
                kind = self.kind or (_PLAIN if waited else None)
        if self.publisher and kind != self.kind:
            self.withdraw()  # A topic has one type at a time, and this takes a moment.
        elif kind and not self.publisher:
            self.publisher = self.node.publisher(kind, self._topic, qos(1), watched=True)
            self.kind = kind
        self.readers = self.publisher.get_subscription_count() if self.publisher else 0

    def withdraw(self) -> None:
        publisher, self.publisher, self.kind = self.publisher, None, None
        if publisher:
            self.node.withdraw(publisher)

    def send(self, speed_m_s: float, turn_rad_s: float) -> None:
        """The stamp stays 0, which a controller takes for now by its own clock."""
        message = twist = self.publisher.msg_type()
        if self.kind == _STAMPED:
            message.header.frame_id, twist = self._frame, message.twist
        twist.linear.x, twist.angular.z = speed_m_s, turn_rad_s
        self.publisher.publish(message)


class RosLink(CallbackLink):
    """While open, publishes outputs 0 and 1 as shares of these limits, ahead and to the left.

    `node` is a RosNode or your own rclpy node. `stamped` fixes the type as TwistStamped or as
    Twist, in place of following the base. Other keywords are CallbackLink's.

    Each change goes out at once, and is repeated 20 times a second. The stamp is 0, which
    diff_drive_controller takes for now by the robot's clock.

    A guard process, which can publish nothing but zero, stops the base if this one cannot. While
    the guard is dead or frozen, the link sends zero. After a stop, zero is repeated for 0.3 s, and
    then both fall silent so that others may drive.
    """

    def __init__(
        self,
        topic: str = "cmd_vel",
        *,
        node: Any = None,
        max_speed_m_s: float = MAX_SPEED_M_S,
        max_turn_rad_s: float = MAX_TURN_RAD_S,
        stamped: bool | None = None,
        base_frame: str = "base_link",
        **callbacks: Any,
    ) -> None:
        super().__init__(self._steer, **callbacks)
        self.topic, self.node, self._frame = topic, RosNode.of(node), base_frame
        self.max_speed_m_s = check_number("max_speed_m_s", max_speed_m_s, 0, 10)
        self.max_turn_rad_s = check_number("max_turn_rad_s", max_turn_rad_s, 0, 20)
        self._kind = None if stamped is None else _STAMPED if stamped else _PLAIN
        self.guard: Guard = Guard()
        self._base: _Base | None = None
        self._stack = ExitStack()

    def open(self) -> Self:
        """Start to publish, as a `with` block does. It waits until the guard is ready."""
        if self._base:
            return self
        self._velocity: tuple[float, float] | None = None  # None until a loop has spoken
        self._unhindered_ns = math.inf  # when the law last got its way
        self._moving, self._silent_ns, self._repeat_ns = False, 0.0, 0
        with ExitStack() as stack:
            node = stack.enter_context(self.node)
            self._base = base = _Base(node, self.topic, self._frame, self._kind)
            stack.callback(setattr, self, "_base", None)
            stack.callback(base.withdraw)
            own = node.raw.get_name(), node.raw.get_namespace()
            nodes = node.raw.get_node_names_and_namespaces_with_enclaves()
            enclave = next((each[2] for each in nodes if each[:2] == own), "/")
            orders = [base.name, self._frame, *own, enclave, node.domain_id]
            self.guard.board[DRIVEN_NS] = 0
            self.guard.start((guard.__file__, "stop_base"), orders, lambda *_: None)
            stack.callback(self._confirm_stop, base)
            stack.callback(self.guard.stop)
            super().open()
            stack.callback(super().close)
            self._stack = stack.pop_all()
        return self

    def close(self) -> None:
        """Stop the base, and wait for it to have heard."""
        self._stack.close()

    def _confirm_stop(self, base: _Base) -> None:
        patience = ros_module("rclpy.duration").Duration(seconds=guard.CONFIRMING_S)
        if self.node.alive and base.publisher and not base.publisher.wait_for_all_acked(patience):
            log.warning("a subscriber of %s has not confirmed the last command, to stop", base.name)

    def _steer(self, outputs: tuple[float, ...]) -> None:
        if self._velocity is None and self._is_open:  # An earlier run may have left it moving.
            self._silent_ns = math.inf
        self._velocity = outputs[0] * self.max_speed_m_s, outputs[1] * self.max_turn_rad_s
        self._publish()

    def _hear(self, news: str, *details: Any) -> None:
        """Repeats come from the thread that steers, so none overtakes or outlives a command."""
        super()._hear(news, *details)
        if news == "passed" and self._base and (now_ns := time.monotonic_ns()) >= self._repeat_ns:
            self._repeat_ns = now_ns + REPEAT_NS
            try:
                self._base.follow_subscribers()
            except Exception as error:
                if self.node.alive:
                    self.node.warn("base", f"the base cannot be commanded: {error}")
            self.guard.board[KIND] = _NUMBERS.get(self._base.kind or "", 0)
            self._publish()

    def _is_guarded(self, base: _Base) -> bool:
        """Whether the guard's stop would reach the base. A newcomer does not interrupt a drive."""
        board, needed = self.guard.board, 1 if self._moving else max(1, base.readers)
        same_kind = board[REACHED_KIND] == _NUMBERS.get(base.kind or "")
        return self.guard.ready and same_kind and board[READERS] >= needed

    def _publish(self) -> None:
        base, now_ns = self._base, time.monotonic_ns()
        if base:
            self._silent_ns = guard.stop_ends_ns(self._silent_ns, now_ns, unheard=not base.readers)
        if not (base and base.publisher and self._velocity and self._delivery):
            return
        was_moving, heard_ns = self._moving, self._delivery.heard_ns
        self._moving = bool(heard_ns) and any(self._velocity) and self._is_guarded(base)
        if self._moving or not any(self._velocity) or self._unhindered_ns == math.inf:
            self._unhindered_ns = now_ns
        if was_moving or self._moving:
            self._silent_ns = now_ns + STOPPING_NS
        if now_ns >= self._silent_ns:
            self.guard.board[DRIVEN_NS] = 0
        elif self.node.alive:  # Otherwise the guard takes over.
            self.guard.board[DRIVEN_NS] = heard_ns if heard_ns and self._moving else now_ns
            try:
                base.send(*(self._velocity if self._moving else _STILL))
            except Exception:
                if self.node.alive:
                    raise

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
        base, health = self._base, super().health()
        if health != "ok" or not base or not self.node.alive:
            return "ROS has been shut down" if health == "ok" else health
        if others := set(base.wanted) - {base.kind}:
            return f"a subscriber of {base.name} wants {min(others)}, and gets nothing"
        if base.kind and not base.wanted:
            return f"nothing subscribes to {base.name}"
        if time.monotonic_ns() - self._unhindered_ns > _DISCOVERY_S * 1e9:
            return f"nothing drives until the guard process has found {base.name}'s subscribers"
        return "ok"
