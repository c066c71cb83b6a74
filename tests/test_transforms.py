import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

import rtclock
from rtclock.transforms import NoTransformError, Step, Transforms, decode_steps


def step(parent, child, place_m=(0, 0, 0), rpy_deg=(0, 0, 0), stamp_s=0.0):
    turn = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_quat()
    return Step(stamp_s, parent, child, tuple(place_m), tuple(turn))


def fixed(*steps, **keywords):
    tree = Transforms(**keywords)
    tree.add(steps, static=True)
    return tree


ROBOT = [
    step("r/base_footprint", "r/base_link", (0, 0, 0.1)),
    step("r/base_link", "plate", (0.1, 0, 0), (0, 0, 90)),
    step("/plate", "laser", (0.2, 0, 0), (180, 0, 45)),
    step("r/base_link", "wheel", (0, 0.3, 0), (0, 0, -90)),
]


def test_the_mounting_is_followed_up_to_the_base_and_no_further():
    tree = fixed(step("world", "r/base_footprint", (5, 5, 0), (0, 0, 30)), *ROBOT)
    found = tree.mounting("/laser")
    assert found[:3] == pytest.approx((0.1, 0.2, math.radians(135)))
    assert found[3:] == (True, "r/base_footprint")
    assert tree.mounting("laser", "plate").yaw_rad == pytest.approx(math.pi / 4)
    assert tree.lookup("wheel", "laser")[:3] == pytest.approx((0.1, 0.1, math.radians(-135)))
    assert Transforms().mounting("base_link")[:4] == (0, 0, 0, False)


def test_errors_name_what_was_found():
    with pytest.raises(
        NoTransformError, match=r"camera to base_link.*are r/base_footprint, laser, plate"
    ):
        fixed(*ROBOT).mounting("camera")
    with pytest.raises(NoTransformError):
        Transforms().mounting("lidar_base_link")
    with pytest.raises(NoTransformError, match="frames are a, b"):
        fixed(step("a", "b"), step("b", "a")).lookup("map", "a")
    with pytest.raises(rtclock.InputError, match="tilted"):
        fixed(step("base_link", "laser", rpy_deg=(0, 60, 0))).mounting("laser")
    for bad in {"turn": (0, 0, 0, 0)}, {"place_m": (math.nan, 0, 0)}:
        with pytest.raises(rtclock.InputError, match="not valid"):
            fixed(Step(0, "base_link", "laser", **bad)).mounting("laser")


@pytest.mark.parametrize("seed", range(5))
def test_a_moving_frame_is_interpolated_whatever_the_order_of_its_steps(seed):
    rng, tree = np.random.default_rng(seed), fixed(step("base", "laser", (0.3, 0, 0.2)))
    stamps_s, places_m = np.arange(8) / 2, rng.normal(size=(8, 3))
    turns = Rotation.from_euler("xyz", rng.uniform(-1, 1, (8, 3)) * (0.1, 0.1, math.pi))
    signed = turns.as_quat() * rng.choice([-1, 1], (8, 1))
    for n in rng.permutation(8):
        tree.add([Step(stamps_s[n], "map", "base", tuple(places_m[n]), tuple(signed[n]))])
    for stamp_s in 0.0, 1.0, 3.5, *rng.uniform(0, 3.5, 20):
        turn = Slerp(stamps_s, turns)(stamp_s)
        place_m = [np.interp(stamp_s, stamps_s, each) for each in places_m.T]
        front = turn.apply([1, 0, 0])
        expected = *(place_m + turn.apply([0.3, 0, 0.2]))[:2], math.atan2(front[1], front[0])
        assert tree.lookup("map", "laser", stamp_s)[:3] == pytest.approx(expected)


def test_it_keeps_only_the_latest_steps_and_never_guesses_beyond_them():
    tree = Transforms(most_steps=10)
    tree.add(step("map", "base", (n, 0, 0), stamp_s=n) for n in range(100))
    assert tree.lookup("map", "base").x_m == tree.lookup("map", "base", 99.2, hold_s=0.3).x_m == 99
    for stamp_s, pending in (89.9, False), (99.1, True):
        with pytest.raises(NoTransformError, match=r"from 90\.000 s to 99\.000 s") as caught:
            tree.lookup("map", "base", stamp_s)
        assert caught.value.pending == pending
    tree.add([step("map", "base", (-1, 0, 0), stamp_s=3)])  # The bag plays again.
    assert tree.lookup("map", "base").x_m == -1


@pytest.mark.parametrize("encoding", ["ros1", "little", "big"])
def test_a_bags_message_is_decoded_as_rosbags_wrote_it(encoding):
    typesys = pytest.importorskip("rosbags.typesys")
    name, is_cdr = "tf2_msgs/msg/TFMessage", encoding != "ros1"
    store = typesys.get_typestore(typesys.Stores["ROS2_JAZZY" if is_cdr else "ROS1_NOETIC"])
    store.register(typesys.get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    kinds = {key.rpartition("/")[2]: kind for key, kind in store.types.items()}
    kinds["Time"] = store.types["builtin_interfaces/msg/Time"]
    steps = [each._replace(stamp_s=7.25) for each in ROBOT]
    message = kinds["TFMessage"](
        [
            kinds["TransformStamped"](
                kinds["Header"](*[3][is_cdr:], kinds["Time"](7, 250_000_000), each.parent),
                each.child,
                kinds["Transform"](
                    kinds["Vector3"](*each.place_m), kinds["Quaternion"](*each.turn)
                ),
            )
            for each in steps
        ]
    )
    if is_cdr:
        data = bytes(store.serialize_cdr(message, name, little_endian=encoding == "little"))
    else:
        data = bytes(store.serialize_ros1(message, name))
    assert decode_steps(data, is_cdr) == steps
    assert not any(decode_steps(data[:size], is_cdr) for size in range(len(data)))
