"""The node that a source, a link and the topics share, and the thread that spins it."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from typing_extensions import Self

from rtclock.errors import DeviceError, InputError, MissingExtraError
from rtclock.runtime.services import Warnings

_SPIN_S = 0.2


def ros_module(name: str) -> Any:
    """Part of ROS, which is imported only when it is used."""
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs ROS 2's {name.partition('.')[0]}: source /opt/ros/DISTRO/setup.bash, and "
            f"run rtclock with the Python that ROS uses ({str(error).splitlines()[0]})."
        ) from error


@cache
def message_type(name: str) -> Any:
    """Such as `sensor_msgs/LaserScan`."""
    package, _, kind = name.partition("/")
    return getattr(ros_module(f"{package}.msg"), kind)


def new_message(kind: Any, fields: dict[str, Any]) -> Any:
    """Of this type. A dict stands for each message within it."""
    return _filled(kind(), fields)


def _filled(message: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        if isinstance(value, dict):
            _filled(getattr(message, name), value)
            continue
        if isinstance(value, list) and value and isinstance(value[0], dict):
            kind = message.get_fields_and_field_types()[name].removeprefix("sequence<")[:-1]
            value = [new_message(message_type(kind), each) for each in value]
        setattr(message, name, value)
    return message


def qos(depth: int, *, reliable: bool = True, latched: bool = False) -> Any:
    policies = ros_module("rclpy.qos")
    delivery, keeping = policies.ReliabilityPolicy, policies.DurabilityPolicy
    return policies.QoSProfile(
        depth=depth,
        reliability=delivery.RELIABLE if reliable else delivery.BEST_EFFORT,
        durability=keeping.TRANSIENT_LOCAL if latched else keeping.VOLATILE,
    )


def is_best_effort(endpoint: Any) -> bool:
    return endpoint.qos_profile.reliability == ros_module("rclpy.qos").ReliabilityPolicy.BEST_EFFORT


class RosNode:
    """A node with a context and a thread of its own, open for as long as anything uses it.

    `args` are ROS's arguments, by default the program's. With `parent`, a user's rclpy node, it
    takes that node's names, remappings, domain and kind of time instead. It does not need that
    node to be spun, so a slow callback there cannot hold up a scan.
    """

    _shared: ClassVar["WeakValueDictionary[Any, RosNode]"] = WeakValueDictionary()

    def __init__(
        self,
        args: Sequence[str] | None = None,
        *,
        name: str = "rtclock",
        parent: Any = None,
        domain_id: int | None = None,
    ) -> None:
        if not (parent is None or hasattr(parent, "resolve_topic_name")):
            raise InputError(f"This needs an rclpy Node or a RosNode, not {parent!r}.")
        self._args = list(sys.argv if args is None else args)
        self._name, self._parent, self.domain_id = name, parent, domain_id
        self.prefix = "rtclock" if parent else "~"  # of the topics that are rtclock's own
        self.raw: Any = None  # rclpy's node
        self.warn = Warnings()
        self._users, self._lock = 0, threading.Lock()
        self._stop = threading.Event()
        self.clock: Any = None  # A SimulatedClock, with use_sim_time.

    @classmethod
    def of(cls, node: Any) -> "RosNode":
        """The one that goes with `node`: itself, an rclpy Node, or None for the program's."""
        return node if isinstance(node, cls) else cls._shared.setdefault(node, cls(parent=node))

    def __enter__(self) -> Self:
        with self._lock:
            if not self._users:
                self._start()
            self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            self._stop.set()
            with suppress(Exception):  # rclpy's own signal handler may have got there first.
                self._executor.wake()
            self._thread.join()
            for end in (self._executor.shutdown, self.raw.destroy_node, self._context.try_shutdown):
                with suppress(Exception):
                    end()

    def _start(self) -> None:
        rclpy, name, args, namespace = ros_module("rclpy"), self._name, self._args, None
        if parent := self._parent:
            name, namespace = f"{parent.get_name()}_{name}", parent.get_namespace()
            args = ["--ros-args", "-p", f"use_sim_time:={_on_sim_time(parent)}"]
            self.domain_id = parent.context.get_domain_id()
        # Not by rclpy.init, whose signal handlers would end ROS before the robot had been stopped.
        self._context = rclpy.Context()
        try:
            self._context.init(args, domain_id=self.domain_id)
            self.raw = rclpy.create_node(
                name, context=self._context, namespace=namespace, start_parameter_services=False
            )
        except Exception as error:
            with suppress(Exception):
                self._context.try_shutdown()
            raise DeviceError(f"ROS could not start: {' '.join(str(error).split())}") from None
        self.domain_id, self.on_sim_time = self._context.get_domain_id(), _on_sim_time(self.raw)
        if self.on_sim_time:
            self._follow_sim_time()
        self._executor = ros_module("rclpy.executors").SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.raw)
        self._stop.clear()
        self._thread = threading.Thread(target=self._spin, name="rtclock: ros", daemon=True)
        self._thread.start()

    def _follow_sim_time(self) -> None:
        """rclpy hears /clock already, and can report every change of it as a jump."""
        from rtclock.runtime.timed.simulated import SimulatedClock

        self.clock, span = SimulatedClock(), ros_module("rclpy.duration").Duration
        any_change = ros_module("rclpy.clock").JumpThreshold(
            min_forward=span(nanoseconds=1), min_backward=span(nanoseconds=-1)
        )
        self._jumps = self.raw.get_clock().create_jump_callback(
            any_change, post_callback=lambda _: self.clock.tell(self.now().nanoseconds)
        )

    def _spin(self) -> None:
        destroyed = ros_module("rclpy.exceptions").InvalidHandle
        while self.alive and not self._stop.is_set():
            try:
                self._executor.spin_once(timeout_sec=_SPIN_S)
            except destroyed:  # By another thread, as it was about to be waited on.
                continue
            except Exception as error:
                if self.alive:
                    self.warn("ros", f"a ROS message was not handled: {error}")

    @property
    def alive(self) -> bool:
        """False once ROS is shut down, as rclpy's signal handler does to every context."""
        return self.raw is not None and self._context.ok()

    def now(self) -> Any:
        """ROS's time, which with use_sim_time is the simulator's."""
        return self.raw.get_clock().now()

    def resolve(self, topic: str) -> str:
        """The full name, after namespaces and remapping."""
        try:
            return (self._parent or self.raw).resolve_topic_name(topic)
        except Exception:
            raise InputError(
                f"{topic!r} is not a ROS topic's name, which has only letters, digits, _ and /."
            ) from None

    def _to_give(self, topic: str) -> str:
        """rclpy remaps the name that it is given, and a name must be remapped only once."""
        resolved = self.resolve(topic)
        return resolved if self._parent else topic

    def publisher(self, kind: str, topic: str, profile: Any, *, watched: bool = False) -> Any:
        """If `watched`, rclpy warns of a subscriber whose QoS is unfit. That slows each spin."""
        name, events = self._to_give(topic), ros_module("rclpy.publisher").PublisherEventCallbacks
        return self.raw.create_publisher(
            message_type(kind), name, profile, event_callbacks=events(use_default_callbacks=watched)
        )

    def withdraw(self, publisher: Any) -> None:
        """Destroy a publisher, unless ROS has been shut down."""
        if self.alive:
            self.raw.destroy_publisher(publisher)

    @contextmanager
    def subscribed(
        self, kind: str, topic: str, callback: Callable[..., None], profile: Any
    ) -> Iterator[None]:
        """While the block lasts, the node's thread calls `callback` with each message."""
        name = self._to_give(topic)
        events = ros_module("rclpy.subscription").SubscriptionEventCallbacks
        none = events(use_default_callbacks=False)
        subscription = self.raw.create_subscription(
            message_type(kind), name, callback, profile, event_callbacks=none
        )
        try:
            yield
        finally:
            if self.alive:
                self.raw.destroy_subscription(subscription)


def _on_sim_time(node: Any) -> bool:
    return bool(node.get_parameter("use_sim_time").value)
