"""A plain rclpy node in another process, which publishes and subscribes as it is told."""

import contextlib
import itertools
import multiprocessing
import threading
import time
from collections import defaultdict


class _Node:
    def __init__(self, pipe):
        import rclpy

        rclpy.init(args=[])
        self.node, self.pipe = rclpy.create_node("peer", start_parameter_services=False), pipe
        self.publishers, self.subscriptions, self.streams = {}, {}, {}
        self.now_s = time.time

    def simulate(self, rate, start_s):
        """Publish /clock 40 times a second, as a bag's player does, and stamp by it."""
        from rclpy.time import Time
        from rosgraph_msgs.msg import Clock

        began_s = time.monotonic()
        self.now_s = lambda: start_s + rate * (time.monotonic() - began_s)
        self.advertise("/clock", Clock, reliable=False)
        self.streams["/clock"] = self.node.create_timer(
            0.025, lambda: self.publish("/clock", Clock(clock=Time(seconds=self.now_s()).to_msg()))
        )

    def advertise(self, topic, kind, reliable=True, latched=False):
        profile = self._qos(reliable, latched)
        self.publishers[topic] = self.node.create_publisher(kind, topic, profile)

    def publish(self, topic, message):
        self.publishers[topic].publish(message)

    def stream(self, topic, messages, period_s=0.05, age_s=0.0, reliable=False):
        """Publish these in turn, again and again, stamping any that have a header."""
        from rclpy.time import Time

        if topic not in self.publishers:
            self.advertise(topic, type(messages[0]), reliable)
        self._hush(topic)
        turns = itertools.cycle(enumerate(messages))

        def send():
            index, message = next(turns)
            if hasattr(message, "header"):
                message.header.stamp = Time(seconds=self.now_s() - age_s).to_msg()
            sent_s = time.monotonic()
            self.publish(topic, message)
            if hasattr(message, "ranges"):
                self.pipe.send((f"sent {topic}", sent_s, index))

        self.streams[topic] = self.node.create_timer(period_s, send)

    def subscribe(self, topic, kind, reliable=True):
        def tell(message):
            self.pipe.send((topic, time.monotonic(), message))

        profile = self._qos(reliable, False)
        self.subscriptions[topic] = self.node.create_subscription(kind, topic, tell, profile)

    def readers(self, topic):
        return self.publishers[topic].get_subscription_count()

    def topics(self):
        topics = self.node.get_topic_names_and_types()
        return [name for name, _ in topics if self.node.count_publishers(name)]

    def drop(self, topic):
        self._hush(topic)
        if topic in self.publishers:
            self.node.destroy_publisher(self.publishers.pop(topic))
        if topic in self.subscriptions:
            self.node.destroy_subscription(self.subscriptions.pop(topic))

    def reset(self):
        self.now_s = time.time
        for topic in {*self.publishers, *self.subscriptions}:
            self.drop(topic)

    def _hush(self, topic):
        if topic in self.streams:
            self.node.destroy_timer(self.streams.pop(topic))

    def _qos(self, reliable, latched):
        from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

        return QoSProfile(
            depth=100,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )


def _serve(orders, news):
    import tf2_msgs.msg  # noqa: F401
    from rclpy.executors import SingleThreadedExecutor

    peer, executor = _Node(news), SingleThreadedExecutor()
    executor.add_node(peer.node)
    with contextlib.suppress(EOFError):
        while True:
            executor.spin_once(timeout_sec=0.01)
            if orders.poll():
                name, arguments, keywords = orders.recv()
                orders.send(getattr(peer, name)(*arguments, **keywords))


class Peer:
    """Has the methods of `_Node`. `heard[topic]` fills with pairs of a time and a message."""

    def __enter__(self):
        context = multiprocessing.get_context("spawn")
        (self._orders, orders), (self._news, news) = context.Pipe(), context.Pipe()
        self.heard = defaultdict(list)
        self._process = context.Process(target=_serve, args=(orders, news), daemon=True)
        self._process.start()
        orders.close(), news.close()
        threading.Thread(target=self._listen, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._orders.close()
        self._process.join(5)
        self._process.kill()

    def _listen(self):
        with contextlib.suppress(EOFError):
            while True:
                topic, time_s, message = self._news.recv()
                self.heard[topic].append((time_s, message))

    def messages(self, topic):
        return [message for _, message in list(self.heard[topic])]

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            self._orders.send((name, arguments, keywords))
            return self._orders.recv()

        return call
