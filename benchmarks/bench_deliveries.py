"""The job of examples/deliveries.py beside other ways to choose: seconds from order to delivery.

All have the same law, buildings and orders. The rivals are told where the doors are.
"""

import heapq
import math
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import rtclock
from benchmarks.harness import Figure, Result, SkippedError
from examples import deliveries as job

SEEDS, IR_SIM_SEEDS = range(100, 110), range(200, 203)  # It was developed on seeds 0 to 9.
LONGEST_S = 4 * 3600  # No run lasts so long unless its robot is stuck.
AVOID_S = 60.0  # For how long a door that was seen shut is avoided. 15, 120 and 240 did no better.
PASS_S = 2.0  # The oracle allows this much for errors in its own pace.
STEP_S = 1 / job.SCAN_HZ


def true_waits_s(building: job.Building, seed: int) -> np.ndarray:
    """For each scan and door. A seed's doors move alike, whatever its robot does."""
    scene = {"walls": building.walls, "doors": building.doors, "people": 0, "robot_speed_m_s": 0}
    twin, is_open = rtclock.SimulatedRobot(seed, 1, 1, **scene), []
    for _ in range(LONGEST_S * job.SCAN_HZ):
        twin.advance(STEP_S)
        is_open.append(twin.doors_open)
    times_s = np.arange(len(is_open))[:, None] * STEP_S
    opens_s = np.where(is_open, times_s, LONGEST_S)
    return np.minimum.accumulate(opens_s[::-1])[::-1] - times_s


class Rival:
    """Stands in for a courier's Routes: Dijkstra's search, with a rule for each door's wait."""

    def __init__(self, courier: job.Courier, building: job.Building, rule: str, waits_s) -> None:
        self.wait_s: Callable[[int, float], float] = getattr(self, rule)
        self.waits_s, self.doors, self.ways = waits_s, courier.doors, {}
        self.mean_s, self.shut_share = waits_s.mean(axis=0), (waits_s > 0).mean(axis=0)
        self.seen = [(-math.inf, False)] * len(building.doors)  # When, and whether it was shut.
        for number, door in enumerate(building.doors):
            self.doors[str(number)] = door[:2], door[2:4]
        for edge in building.edges:
            drive_s = math.dist(*map(building.waypoints.get, edge)) / job.MEAN_SPEED_M_S
            crossed = [int(name) for name in courier.routes.doors_on(*edge)]
            for a, b in edge, edge[::-1]:
                self.ways.setdefault(a, []).append((b, drive_s, crossed))
        update = self.doors.update

        def watch(scan: rtclock.Scan, pose: np.ndarray) -> None:
            update(scan, pose)
            for number, door in enumerate(self.doors.values()):
                if (state := door.state) != rtclock.ZoneState.UNSEEN:
                    self.seen[number] = scan.time_s, state == rtclock.ZoneState.BLOCKED

        self.doors.update = watch

    def another_door(self, door: int, _: float) -> float:
        seen_s, was_shut = self.seen[door]
        return 1000.0 * (was_shut and self.now_s < seen_s + AVOID_S)

    def mean_wait(self, door: int, time_s: float) -> float:
        """It is told the door's true mean wait. Its last sight counts for about that long."""
        (seen_s, was_shut), share = self.seen[door], self.shut_share[door]
        memory = math.exp((seen_s - time_s) * share / self.mean_s[door])
        return self.mean_s[door] * (1 + memory * (was_shut / share - 1))

    def oracle(self, door: int, time_s: float) -> float:
        """It lets an opening go if that ends before it could be sure to be through."""
        now_s, soon_s = (self.waits_s[round(t / STEP_S), door] for t in (time_s, time_s + PASS_S))
        return soon_s + PASS_S if soon_s else now_s

    def best(self, start: str, goal: str, time_s: float) -> SimpleNamespace:
        queue, done, self.now_s = [(time_s, [start])], set(), time_s
        while True:
            time_s, way = heapq.heappop(queue)
            if way[-1] == goal:
                return SimpleNamespace(waypoints=way)
            if way[-1] not in done:
                done.add(way[-1])
                for there, drive_s, doors in self.ways[way[-1]]:
                    wait_s = sum(self.wait_s(door, time_s + drive_s / 2) for door in doors)
                    heapq.heappush(queue, (time_s + drive_s + wait_s, [*way, there]))


class IrSimRobot:
    """The same building in ir-sim, without people. No door closes on a robot within 0.5 m."""

    def __init__(self, building: job.Building, seed: int, waits_s: np.ndarray) -> None:
        import irsim
        import yaml

        lidar = {"name": "lidar2d", "range_max": 12, "noise": True, "std": 0.01, "angle_std": 0}
        lidar |= {"number": job.BEAMS, "angle_range": 1.5 * math.pi}
        robot = {"kinematics": {"name": "diff"}, "shape": {"name": "circle", "radius": 0.18}}
        robot |= {"state": [*map(float, building.waypoints["room 0"]), 0], "sensors": [lidar]}
        lines = np.reshape([each[:4] for each in building.walls + building.doors], (-1, 2, 2))
        shapes = [{"name": "linestring", "vertices": line} for line in lines.tolist()]
        scene = {"world": {"width": 18, "height": 12, "step_time": STEP_S}, "robot": [robot]}
        scene["obstacle"] = [{"shape": shape, "state": [0, 0, 0]} for shape in shapes]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "world.yaml").write_text(yaml.safe_dump(scene))
            self.world = irsim.make(
                f"{folder}/world.yaml", disable_all_plot=True, log_level="ERROR", seed=seed
            )
        self.doors, self.waits_s = self.world.obstacle_list[len(building.walls) :], waits_s
        self.angles_rad, self.commands = self.world.robot.lidar.angle_list, np.zeros((2, 1))
        self.time_s, self.collisions = 0.0, 0

    @property
    def pose(self) -> np.ndarray:
        return self.world.robot.state[:3, 0]

    def drive(self, speed_m_s: float, turn_rad_s: float) -> None:
        self.commands = np.array([[speed_m_s], [turn_rad_s]])

    def scan(self) -> np.ndarray:
        body = self.world.robot.geometry
        for door, wait_s in zip(self.doors, self.waits_s[round(self.time_s / STEP_S)], strict=True):
            held = door.unobstructed and wait_s > 0 and door.geometry.distance(body) < 0.5
            door.unobstructed = bool(wait_s == 0 or held)
        self.world.step(self.commands)
        self.time_s += STEP_S
        if self.world.robot.stop_flag:
            raise RuntimeError(f"It collided at {self.time_s:.1f} s, at {self.pose}.")
        scan = self.world.get_lidar_scan()
        return np.where(scan["valid"], scan["ranges"], np.inf)


def work(robot, building: job.Building, policy: str, waits_s: np.ndarray) -> SimpleNamespace:
    courier = job.Courier(robot, building.waypoints, building.edges, policy == "rtclock")
    if policy not in ("rtclock", "shortest"):
        courier.routes = Rival(courier, building, policy, waits_s)
    step = courier.step

    def bounded_step(target=None):
        if robot.time_s > LONGEST_S - 1000:
            raise RuntimeError(f"With {policy}, it is stuck at {robot.pose}.")
        return step(target)

    courier.step = bounded_step
    # A rival has nothing to learn, so of the first orders it needs only the last one's room.
    first_s = courier.work(building.first_orders[0 if policy == "rtclock" else -1 :])
    later_s = courier.work(building.later_orders)
    found = [np.mean(door.ends, axis=0) for door in courier.doors.values()]
    middles = [np.reshape(door[:4], (2, 2)).mean(axis=0) for door in building.doors]
    right = sum(any(math.dist(a, b) < 0.3 for b in found) for a in middles)
    return SimpleNamespace(
        first_s=first_s.mean(),
        later_s=later_s.mean(),
        missed=len(middles) - right,
        false=len(found) - right,
        collisions=robot.collisions,
    )


PEERS = {
    "shortest": "The shortest way",
    "another_door": "Another door when one is shut",
    "mean_wait": "Told each door's mean wait",
    "oracle": "An oracle",
}
COUNTS = {"missed": "Doors missed", "false": "False doors", "collisions": "Collisions"}


def compare(place: str, seeds: range, peers: list[str], **targets: float) -> Iterator:
    runs: dict[str, list] = {policy: [] for policy in ["rtclock", *peers]}
    for seed in seeds:
        building = job.make_building(seed)
        waits_s = true_waits_s(building, seed)
        for policy, done in runs.items():
            in_ir_sim = place == "ir-sim"
            robot = (
                IrSimRobot(building, seed, waits_s) if in_ir_sim else job.make_robot(building, seed)
            )
            done.append(work(robot, building, policy, waits_s))

    def mean(policy: str, field: str) -> list[float]:
        return [float(np.mean([getattr(run, field) for run in runs[policy]]))]

    for peer in peers:
        ours, theirs = mean("rtclock", "later_s"), mean(peer, "later_s")
        own = targets if peer == "shortest" else {}
        yield Result(f"A delivery in {place}", PEERS[peer], ours, theirs, "s", **own)
    yield Figure(f"One of the first {job.FIRST_ORDERS} in {place}", mean("rtclock", "first_s"), "s")
    for field, what in COUNTS.items():
        total = mean("rtclock", field)[0] * len(seeds)
        yield Figure(f"{what} in {place}", [total], f"in {len(seeds)} buildings")


def run() -> Iterator[Result | Figure]:
    yield from compare("the simulator", SEEDS, list(PEERS))
    if not find_spec("irsim"):
        raise SkippedError("pip install ir-sim")
    yield from compare("ir-sim", IR_SIM_SEEDS, ["shortest"], must=1 / 0.8)
