import pytest

import rtclock
from rtclock import Engine, InputError
from rtclock.storage import save_archive

TASKS = {
    "discrimination": rtclock.DiscriminationTask(),
    "fixed_interval": rtclock.FixedIntervalTask(),
}


@pytest.fixture(scope="module")
def trained(sim_model):
    engine, robot = Engine(sim_model, tick_s=0.1, **TASKS), rtclock.SimulatedRobot()
    while engine.snapshot().episodes < 20:
        engine.push_scan(robot.scan())
        engine.step()
    return engine


def test_a_state_brings_back_the_model_the_learners_and_the_tally(trained, tmp_path):
    trained.save(tmp_path / "state")
    engine = Engine(tick_s=0.1, seed=5, learners=["agent"])
    engine.resume(tmp_path / "state")
    assert engine.snapshot().episodes == 20
    assert engine.period_learner.period == trained.period_learner.period is not None
    assert (engine.agent.weights == trained.agent.weights).all()
    assert engine.model.to_archive()[0] == trained.model.to_archive()[0]


def cut(path):
    path.write_bytes(path.read_bytes()[:-200])


def flip(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"\x93NUMPY", len(data) // 2) + 128] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "tick_s", "cause"),
    [
        (cut, 0.1, "damaged"),
        (flip, 0.1, "damaged"),
        (lambda path: save_archive(path, "state", 99, {}, {}), 0.1, "newer"),
        (lambda path: save_archive(path, "state", 1, {}, {}), 0.1, "does not fit"),
        (lambda path: rtclock.TimingAgent().save(path), 0.1, "timing agent"),
        (lambda path: None, 0.05, "tick_s = 0.1"),
    ],
)
def test_an_unusable_state_is_refused_by_name(trained, tmp_path, spoil, tick_s, cause):
    path = tmp_path / "robot.state"
    trained.save(path)
    spoil(path)
    engine = Engine(tick_s=tick_s)
    before, saved = engine.block.bytes.copy(), path.read_bytes()
    with (
        pytest.raises(InputError, match=rf"robot\.state.*{cause}"),
        rtclock.Loop(engine, state=path),
    ):
        pass
    assert (engine.block.bytes == before).all()
    assert path.read_bytes() == saved


def test_a_state_in_use_is_refused(tmp_path):
    with rtclock.Loop(Engine(), state=tmp_path / "state"):
        with (
            pytest.raises(InputError, match="in use"),
            rtclock.Loop(Engine(), state=tmp_path / "state"),
        ):
            pass
        assert not (tmp_path / "state").exists()
    Engine().resume(tmp_path / "state")
