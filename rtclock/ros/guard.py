"""The duty of a ROS link's guard process. All that it can publish is an empty message: a stop.

The guard runs this file by its path, since importing the package would load Numba.
"""

import math
import time
from importlib import import_module
from typing import Any

from rtclock.runtime.guard import BEAT_S, SILENCE_NS, Post

# The link writes the first two words of the board. DRIVEN_NS is the stamp of the loop's latest
# command or heartbeat that it has passed on to the base, or 0 once it has stopped that and fallen
# silent. So it grows old whether the loop or its delivery has failed.
DRIVEN_NS, KIND, REACHED_KIND, READERS = range(1, 5)
KINDS = {1: "Twist", 2: "TwistStamped"}
REPEAT_NS = 45_000_000  # Every other beat.
STOPPING_NS = 300_000_000  # Zero is repeated for this long, since a base may miss some.
CONFIRMING_S = 2


def stop_ends_ns(ends_ns: float, now_ns: int, *, unheard: bool) -> float:
    """A stop under way has no end until it has a reader, however slow discovery is."""
    if now_ns >= ends_ns:
        return ends_ns
    return math.inf if unheard else min(ends_ns, now_ns + STOPPING_NS)


def stop_base(
    post: Post, topic: str, frame: str, name: str, namespace: str, enclave: str, domain_id: int
) -> None:
    rclpy, messages = import_module("rclpy"), import_module("geometry_msgs.msg")
    context, board = rclpy.Context(), post.board
    context.init(["--ros-args", "--enclave", enclave], domain_id=domain_id)
    quiet = {"start_parameter_services": False, "enable_rosout": False}
    node = rclpy.create_node(f"{name}_guard", context=context, namespace=namespace, **quiet)
    publisher: Any = None
    kind = board[REACHED_KIND] = stopped_for_ns = 0
    silent_ns, goes_on = 0.0, True
    while True:
        if kind != board[KIND] != 0:
            kind, board[REACHED_KIND] = board[KIND], 0
            if publisher:
                node.destroy_publisher(publisher)
            stop = getattr(messages, KINDS[kind])()
            if hasattr(stop, "header"):
                stop.header.frame_id = frame
            publisher = node.create_publisher(type(stop), topic, 1)
        board[READERS] = publisher.get_subscription_count() if publisher else 0
        board[REACHED_KIND] = kind
        post.beat()
        now_ns, driven_ns = time.monotonic_ns(), board[DRIVEN_NS]
        if not (publisher and driven_ns) or (goes_on and now_ns - driven_ns < SILENCE_NS):
            silent_ns = stopped_for_ns = 0
        elif stopped_for_ns != driven_ns:
            silent_ns, stopped_for_ns = math.inf, driven_ns
        silent_ns = stop_ends_ns(silent_ns, now_ns, unheard=goes_on and not board[READERS])
        if now_ns < silent_ns:
            publisher.publish(stop)
        elif not goes_on:
            break
        if not goes_on:
            time.sleep(BEAT_S)
        elif now_ns < silent_ns or not board[READERS]:
            goes_on = post.run_goes_on(BEAT_S)
        else:
            left_ns = driven_ns + SILENCE_NS - now_ns
            goes_on = post.run_goes_on(left_ns / 1e9 if left_ns > 0 else math.inf)
    beat = import_module("rclpy.duration").Duration(seconds=BEAT_S)
    for _ in range(round(CONFIRMING_S / BEAT_S)):
        post.beat()
        if not publisher or publisher.wait_for_all_acked(beat):
            break
    node.destroy_node()
    context.try_shutdown()
