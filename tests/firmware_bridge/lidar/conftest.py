from contextlib import ExitStack

import pytest

import firmware_bridge
from tests.firmware_bridge.lidar.support import QUICK, oval, reader_of


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """Compiling in the middle of a test would starve its emulator."""
    firmware_bridge.warm_up()


@pytest.fixture
def port(tmp_path):
    return tmp_path / "port"


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def emulate(stack, port):
    """Starts an emulator on `port`."""

    def start(model, faults=None, room=oval, path=port, **settings):
        faults = firmware_bridge.Faults(**faults or {})
        emulator = firmware_bridge.LidarEmulator(model, path, room=room, faults=faults, **settings)
        return stack.enter_context(emulator)

    return start


@pytest.fixture
def connect(stack, port):
    """Opens a Lidar on `port`."""

    def start(model, timeouts=QUICK, **settings):
        lidar = firmware_bridge.Lidar(reader_of(model), port, timeouts=timeouts, **settings)
        return stack.enter_context(lidar)

    return start
