"""The odometer beside small_gicp and kiss-icp, on the Intel lab's scans and wheel poses.

The peers' settings were tuned on these scans: small_gicp's quickest that still tracks, its most
accurate, and kiss-icp's best. They run on one thread, and are given points rather than ranges.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import DATA, Result, SkippedError, interleave
from benchmarks.odometry import carmen_drive, errors, odometer_track
from rtclock.scans import Floats, Recording

ROUNDS = 3
_KEYFRAME_M, _KEYFRAME_RAD = 0.4, 0.2
_WALL = np.array([[[0, 0, -0.05]], [[0, 0, 0]], [[0, 0, 0.05]]])  # Flat points have no normals.
_NEIGHBOURS = 10


def clouds(recording: Recording) -> list[Floats]:
    directions = np.exp(1j * recording.angles_rad)
    points = [row[np.isfinite(row)] * directions[np.isfinite(row)] for row in recording.ranges_m]
    return [np.column_stack([each.real, each.imag, np.zeros(each.size)]) for each in points]


def _track(transforms: list[Floats]) -> Floats:
    t = np.array(transforms)
    return np.column_stack([t[:, 0, 3], t[:, 1, 3], np.arctan2(t[:, 1, 0], t[:, 0, 0])])


def small_gicp_track(scans: list[Floats], kind: str, reach_m: float, every: int = 1) -> Floats:
    """With keyframes and a guess of steady motion, as the odometer has, and held to the plane."""
    import small_gicp

    def prepare(points: Floats) -> tuple[object, object]:
        cloud = small_gicp.PointCloud(points if kind == "ICP" else (points + _WALL).reshape(-1, 3))
        tree = small_gicp.KdTree(cloud)
        if kind != "ICP":
            estimate = (
                small_gicp.estimate_covariances if kind == "GICP" else small_gicp.estimate_normals
            )
            estimate(cloud, tree, _NEIGHBOURS)
        return cloud, tree

    target, tree = prepare(scans[0])
    keyframe, offset, step, transforms = np.eye(4), np.eye(4), np.eye(4), []
    for points in scans:
        some = points[::every]
        source = prepare(some)[0] if kind == "GICP" else small_gicp.PointCloud(some)
        found = small_gicp.align(target, source, tree, offset @ step, kind, reach_m).T_target_source
        x, y, turn = found[0, 3], found[1, 3], np.arctan2(found[1, 0], found[0, 0])
        cos, sin = np.cos(turn), np.sin(turn)
        flat = np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])
        step, offset = np.linalg.solve(offset, flat), flat
        transforms.append(keyframe @ flat)
        if np.hypot(x, y) > _KEYFRAME_M or abs(turn) > _KEYFRAME_RAD:
            keyframe, offset, (target, tree) = transforms[-1], np.eye(4), prepare(points)
    return _track(transforms)


def kiss_icp_track(scans: list[Floats], voxel_m: float, threshold_m: float, memory: int) -> Floats:
    """Its map restarts from the latest scan every `memory` scans: an old one has drifted."""
    from kiss_icp.config import KISSConfig
    from kiss_icp.kiss_icp import KissICP

    config = KISSConfig(
        data={"max_range": 20, "deskew": False},
        mapping={"voxel_size": voxel_m, "max_points_per_voxel": 10},
        registration={"max_num_threads": 1, "convergence_criterion": 1e-3},
        adaptive_threshold={"fixed_threshold": threshold_m},
    )
    odometry, transforms, no_stamps = KissICP(config), [], np.empty(0)
    for number, points in enumerate(scans):
        odometry.register_frame(points, no_stamps)
        if number % memory == 0:
            odometry.local_map.clear()
            odometry.local_map.update(points, odometry.last_pose)
        transforms.append(odometry.last_pose)
    return _track(transforms)


PEERS: dict[str, Callable[[list[Floats]], Floats]] = {
    "small_gicp, ICP": partial(small_gicp_track, kind="ICP", reach_m=0.2, every=2),
    "small_gicp, GICP": partial(small_gicp_track, kind="GICP", reach_m=0.3),
    "kiss-icp": partial(kiss_icp_track, voxel_m=0.2, threshold_m=0.1, memory=100),
}


def run() -> list[Result]:
    path = DATA / "recordings" / "intel.clf.bz2"
    if not (path.exists() and find_spec("small_gicp") and find_spec("kiss_icp")):
        raise SkippedError("it needs intel.clf.bz2 in RTCLOCK_DATA, small_gicp and kiss-icp")
    drive = carmen_drive(path)
    scans = clouds(drive.recording)
    jobs = {name: partial(track, scans) for name, track in PEERS.items()}
    jobs["ours"] = partial(odometer_track, drive.recording)
    tracks: dict[str, Floats] = {}
    seconds = interleave({n: lambda n=n: tracks.update({n: jobs[n]()}) for n in jobs}, ROUNDS)
    found = {name: errors(track, drive) for name, track in tracks.items()}
    ours = found["ours"]
    assert ours.median_m <= 0.035
    assert ours.failures <= 0.02
    us = {name: (1e6 * s / len(scans)).tolist() for name, s in seconds.items()}
    results = []
    for name in PEERS:
        median_m, failures = found[name]
        results += [
            Result("Odometry, a scan of 180 beams", name, us["ours"], us[name], "us", 5, 10),
            Result(
                "Its median error", name, [100 * ours.median_m], [100 * median_m], "cm", 1 / 1.1
            ),
            Result("Its failures", name, [100 * ours.failures], [100 * failures], "%", 1 / 1.1),
        ]
    return results
