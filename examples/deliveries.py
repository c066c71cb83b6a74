"""A robot delivers parcels between six rooms. It is told nothing of the doors.

It has waypoints, a LIDAR, and a pose from a localiser. As it works, a DoorMap finds the doors and
learns their timetables, Routes chooses the way, and a control law drives.
"""

import math
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

import rtclock

SCAN_HZ, BEAMS = 5, 180
ROOM_M, DOORWAY_M, APPROACH_M = 6.0, 1.4, 1.0
MEAN_SPEED_M_S = 0.45  # With its turns.
POSE_ERROR = (0.03, 0.03, 0.015)  # The localiser's, in metres and radians.
REACHED_M, STILL_AT_M = 0.2, 0.55  # From a waypoint.
FIRST_ORDERS, LATER_ORDERS = 30, 40


@rtclock.control_law(params={"bearing_rad": 0.0, "speed": 0.5})
def head_for(robot: rtclock.Robot) -> None:
    """Turn towards the waypoint, and drive while facing it with free space ahead."""
    bearing_rad = robot.params.bearing_rad
    may_go = abs(bearing_rad) < 0.5 and robot.clearance(0.5) > 0.65
    robot.commands[0] = robot.params.speed if may_go else 0.0
    robot.commands[1] = max(-1.0, min(1.0, 3 * bearing_rad))


class Courier:
    """All that runs on the robot. With `find=False` it knows no doors, and goes the short way."""

    def __init__(self, robot, waypoints, edges, find=True):
        self.robot, self.waypoints, self.here = robot, waypoints, "room 0"
        self.doors = rtclock.DoorMap(find=find)
        self.routes = rtclock.Routes(self.doors, waypoints, edges, speed_m_s=MEAN_SPEED_M_S)
        self.engine = rtclock.Engine(tick_s=1 / SCAN_HZ, law=head_for)
        self.random, self.scans = np.random.default_rng(0), 0

    def step(self, target=None):
        """Take one scan, and drive towards the target, or stand. Returns where it is."""
        robot, self.scans = self.robot, self.scans + 1
        scan = rtclock.Scan(robot.scan(), robot.angles_rad, robot.time_s, self.scans)
        pose = robot.pose + self.random.normal(size=3) * POSE_ERROR  # As a localiser gives it.
        x, y, heading = pose
        self.doors.update(scan, pose)
        bearing = math.atan2(target[1] - y, target[0] - x) - heading if target else 0.0
        self.engine.set(bearing_rad=math.remainder(bearing, math.tau), speed=0.5 * bool(target))
        self.engine.push_scan(scan)
        robot.drive(*self.engine.step().commands[:2])
        return x, y

    def deliver(self, goal):
        """Returns the seconds from the order to the delivery."""
        ordered_s, place = self.robot.time_s, self.waypoints[self.here]
        while self.here != goal:
            # It plans at each waypoint, and keeps planning while a shut door holds it there.
            if math.dist(place, self.waypoints[self.here]) < STILL_AT_M:
                there = self.routes.best(self.here, goal, self.robot.time_s).waypoints[1]
            place = self.step(self.waypoints[there])
            if math.dist(place, self.waypoints[there]) < REACHED_M:
                self.here = there
        return self.robot.time_s - ordered_s

    def work(self, orders):
        """Deliver to one room after another, and stop in each to unload."""
        taken_s = []
        for goal, unload_s in orders:
            taken_s.append(self.deliver(goal))
            for _ in range(round(unload_s * SCAN_HZ)):
                self.step()
        return np.array(taken_s)


class Building(NamedTuple):
    walls: list  # The simulator gets these two,
    doors: list
    waypoints: dict  # and the courier the rest.
    edges: list
    first_orders: list
    later_orders: list


def make_building(seed):
    """Rooms in three columns and two rows. Four of their seven doorways have a door.

    There is a waypoint in the middle of each room, and one on either side of each doorway.
    """
    random, (width, depth) = np.random.default_rng(seed), (3 * ROOM_M, 2 * ROOM_M)
    walls = [(0, 0, width, 0), (width, 0, width, depth), (width, depth, 0, depth), (0, depth, 0, 0)]
    middles = ROOM_M * (np.array(list(product(range(3), range(2)))) + 0.5)
    rooms = [{f"room {number}": tuple(middle)} for number, middle in enumerate(middles)]
    doors, edges = [], []
    for a, b in combinations(range(6), 2):
        if math.dist(middles[a], middles[b]) > ROOM_M:
            continue  # They share no wall.
        across, wall = (middles[b] - middles[a]) / ROOM_M, (middles[a] + middles[b]) / 2
        along = across[::-1]
        doorway = wall + along * random.uniform(-1.2, 1.2)
        jambs = [doorway + side * along * DOORWAY_M / 2 for side in (-1, 1)]
        walls += [(*wall - along * ROOM_M / 2, *jambs[0]), (*jambs[1], *wall + along * ROOM_M / 2)]
        period_s = random.uniform(90, 240)
        open_s = period_s * random.uniform(0.25, 0.5)
        doors.append(rtclock.Door(*jambs[0], *jambs[1], period_s, open_s, jitter_s=1))
        rooms[a][f"{a} to {b}"] = tuple(doorway - across * APPROACH_M)
        rooms[b][f"{b} to {a}"] = tuple(doorway + across * APPROACH_M)
        edges.append((f"{a} to {b}", f"{b} to {a}"))
    edges += [pair for room in rooms for pair in combinations(room, 2)]
    waypoints = {name: point for room in rooms for name, point in room.items()}
    goals = np.cumsum(random.integers(1, 6, FIRST_ORDERS + LATER_ORDERS)) % 6
    orders = [(f"room {goal}", random.uniform(5, 25)) for goal in goals]
    doors = [doors[k] for k in random.permutation(7)[:4]]
    return Building(walls, doors, waypoints, edges, orders[:FIRST_ORDERS], orders[FIRST_ORDERS:])


def make_robot(building, seed):
    scene = {"walls": building.walls, "doors": building.doors, "people": 2}
    start = (*building.waypoints["room 0"], 0)
    return rtclock.SimulatedRobot(seed, BEAMS, SCAN_HZ, start=start, **scene)


def main(seed=0):
    building = make_building(seed)
    courier = Courier(make_robot(building, seed), building.waypoints, building.edges)
    print(f"\nA robot is told nothing of a building's {len(building.doors)} doors.")
    courier.work(building.first_orders)
    minutes = courier.robot.time_s / 60
    print(f"In {FIRST_ORDERS} deliveries, over {minutes:.0f} min, it finds {len(courier.doors)}.")
    taken_s = courier.work(building.later_orders)
    print(f"The next {LATER_ORDERS} take {taken_s.mean():.0f} s each, from order to delivery.")

    plain = Courier(make_robot(building, seed), building.waypoints, building.edges, find=False)
    plain.work(building.first_orders[-1:])  # To start from the same room.
    print(f"By the shortest way they take {plain.work(building.later_orders).mean():.0f} s.")

    for name, door in courier.doors.items():
        (x, y), periods_s = np.mean(door.ends, axis=0), door.schedule.periods
        timetable = f"opens every {periods_s[0]:.0f} s" if periods_s else "shows no period yet"
        print(f"  {name}, at ({x:.1f}, {y:.1f}), {timetable}")


if __name__ == "__main__":
    main()
