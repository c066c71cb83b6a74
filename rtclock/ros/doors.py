"""A door map beside a robot's own navigation. It only listens and answers: it drives nothing."""

import json
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from rtclock.building.door_map import DoorMap
from rtclock.building.report import summary
from rtclock.building.routes import NoWayError, Routes
from rtclock.errors import InputError
from rtclock.models.schedule.times import in_words
from rtclock.recordings.poses import POSE_TYPES, Poses
from rtclock.ros.node import message_type, qos, ros_module
from rtclock.ros.source import RosSource
from rtclock.scans import Scan
from rtclock.transforms import Step, seconds_of, steps_of

_WAIT_S, _MOST_WAITING = 1.0, 256  # For a scan's pose; and how many scans may wait.
_COLOURS = {"unseen": (0.6, 0.6, 0.6), "open": (0.1, 0.8, 0.2), "blocked": (0.9, 0.1, 0.1)}
_LINE_M, _TEXT_M = 0.12, 0.35


class DoorsNode:
    """While open, teaches `doors` from an open `source`. Hold `lock` to use them meanwhile."""

    def __init__(
        self, doors: DoorMap, source: RosSource, poses: Poses, routes: Routes | None = None
    ) -> None:
        self.doors, self.lock = doors, threading.Lock()
        self._source, self._node, self._poses, self._routes = source, source.node, poses, routes
        self._waiting: deque[Scan] = deque(maxlen=_MOST_WAITING)
        self._error: InputError | None = None
        self._stack, self._pose_type, self._heard_s = ExitStack(), "", 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        node, latest = self._node, qos(1, latched=True)
        with self._stack as stack:
            for topic, static in ("/tf", False), ("/tf_static", True):
                profile = qos(100, reliable=static, latched=static)
                take = self._taker(static)
                stack.enter_context(node.subscribed("tf2_msgs/TFMessage", topic, take, profile))
            self._summary = node.publisher("std_msgs/String", "~/doors", latest)
            self._markers = node.publisher("visualization_msgs/MarkerArray", "~/markers", latest)
            if self._routes:
                node.raw.create_service(ros_module("nav_msgs.srv").GetPlan, "~/plan", self._plan)
            self._source.on_scan = self._take_scan
            stack.callback(setattr, self._source, "on_scan", None)
            yield

    def _taker(self, static: bool) -> Any:
        return lambda message: self._poses.tree.add(steps_of(message), static=static)

    def _take_pose(self, message: Any) -> None:
        pose = getattr(message.pose, "pose", message.pose)
        p, q, header = pose.position, pose.orientation, message.header
        where = (p.x, p.y, p.z), (q.x, q.y, q.z, q.w)
        self._poses.add_pose(Step(seconds_of(header.stamp), header.frame_id, "", *where))

    def _take_scan(self, newest: Scan) -> None:
        """A scan usually comes before its pose, and so waits for it."""
        self._waiting.append(newest)
        self._heard_s = time.monotonic()
        while self._waiting:
            scan, pose = self._waiting[0], None
            can_wait = 0 <= newest.time_s - scan.time_s < _WAIT_S
            try:
                scan, pose = self._poses.place(scan, self._source.frame, can_wait=can_wait)
                self._error = None
            except InputError as error:
                if can_wait and getattr(error, "pending", False):
                    return
                self._error = error
            self._waiting.popleft()
            with self.lock:
                self.doors.update(scan, pose)

    def _pose_topics(self) -> dict[str, str]:
        topics = self._node.raw.get_topic_names_and_types()
        kinds = ((topic, kind.replace("/msg/", "/")) for topic, each in topics for kind in each)
        return {topic: kind for topic, kind in kinds if kind in POSE_TYPES}

    def _is_silent(self) -> bool:
        return time.monotonic() - self._heard_s > _WAIT_S

    def trouble(self) -> str | None:
        if self._is_silent() and (health := self._source.health()) != "ok":
            return health
        if error := self._error:
            return self._poses.advice(error, self._pose_topics())
        return self.doors.trouble

    def now_s(self) -> float:
        return self._node.now().nanoseconds / 1e9

    def publish(self) -> None:
        """Call it about once a second."""
        if (topic := self._poses.topic) and not self._pose_type:  # Its publisher tells its type.
            self._pose_type = self._pose_topics().get(self._node.resolve(topic), "")
            if self._pose_type:
                self._subscribe_to_pose(topic)
        with self.lock:
            if self._is_silent():
                nothing = Scan(np.zeros(1, np.float32), np.zeros(1), self.now_s(), 0)
                self.doors.update(nothing, None)  # So that every door is unseen.
            facts = summary(self.doors, self.now_s())
        facts["trouble"] = self.trouble()
        self._summary.publish(message_type("std_msgs/String")(data=json.dumps(facts)))
        marker = message_type("visualization_msgs/Marker")
        markers = [marker(action=marker.DELETEALL)]
        for door in facts["doors"]:
            markers += self._draw(door, marker)
        self._markers.publish(message_type("visualization_msgs/MarkerArray")(markers=markers))

    def _subscribe_to_pose(self, topic: str) -> None:
        """AMCL keeps its last pose for latecomers, which a robot that stands still needs."""
        senders = self._node.raw.get_publishers_info_by_topic(self._node.resolve(topic))
        kept = qos(1, latched=True).durability
        latched = {each.qos_profile.durability for each in senders} == {kept}
        profile = qos(10, reliable=latched, latched=latched)
        taking = self._node.subscribed(self._pose_type, topic, self._take_pose, profile)
        self._stack.enter_context(taking)

    def _draw(self, door: dict[str, Any], marker: Any) -> list[Any]:
        point, (start, end) = message_type("geometry_msgs/Point"), door["ends"]
        line = marker(type=marker.LINE_STRIP, points=[point(x=x, y=y) for x, y in (start, end)])
        words = f"{door['name']}\n{door['state']}\nwait {in_words(door['waits_s'][0])}"
        label = marker(type=marker.TEXT_VIEW_FACING, id=1, text=words)
        label.pose.position = point(x=(start[0] + end[0]) / 2, y=(start[1] + end[1]) / 2, z=1.0)
        line.scale.x, label.scale.z = _LINE_M, _TEXT_M
        for each in line, label:
            each.header.frame_id, each.ns, each.color.a = self._poses.map_frame, door["name"], 1.0
            each.color.r, each.color.g, each.color.b = _COLOURS[door["state"]]
        return [line, label]

    def _plan(self, request: Any, response: Any) -> Any:
        """Each pose is stamped with when it should be reached. No poses means no way."""
        routes, plan, frame = self._routes, response.plan, self._poses.map_frame
        assert routes
        plan.header.frame_id, plan.header.stamp = frame, self._node.now().to_msg()
        ends = request.start, request.goal
        try:
            if other := {each.header.frame_id.strip("/") for each in ends} - {"", frame}:
                raise InputError(f"its poses must be in the frame {frame}, not {min(other)}.")
            points = [(each.pose.position.x, each.pose.position.y) for each in ends]
            leave_s = max(seconds_of(request.start.header.stamp), self.now_s())
            with self.lock:
                start, goal = map(routes.nearest, points)
                if 0 < request.tolerance < math.dist(routes.waypoints[goal], points[1]):
                    raise InputError(f"no waypoint is within {request.tolerance:g} m of its goal.")
                leave_s += math.dist(points[0], routes.waypoints[start]) / routes.speed_m_s
                route = routes.best(start, goal, leave_s)
        except (InputError, NoWayError) as error:
            self._node.warn("plan", f"a request got an empty plan: {error}")
            return response
        places = [routes.waypoints[name] for name in route.waypoints]
        for (x_m, y_m), ahead, time_s in zip_longest(places, places[1:], route.times_s):
            stamped = message_type("geometry_msgs/PoseStamped")()
            header, pose = stamped.header, stamped.pose
            header.stamp.sec, header.stamp.nanosec = divmod(round(time_s * 1e9), 10**9)
            header.frame_id, pose.position.x, pose.position.y = frame, x_m, y_m
            if ahead:
                half_rad = math.atan2(ahead[1] - y_m, ahead[0] - x_m) / 2
                pose.orientation.z, pose.orientation.w = math.sin(half_rad), math.cos(half_rad)
            else:
                pose.orientation = request.goal.pose.orientation
            plan.poses.append(stamped)
        return response
