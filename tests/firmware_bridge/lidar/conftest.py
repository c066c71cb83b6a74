import threading
from contextlib import ExitStack

import pytest

import firmware_bridge
from rtclock.testing.lidar import oval
from tests.firmware_bridge.lidar.support import PATIENT, reader_of


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """Compiling in the middle of a test would starve its emulator."""
    firmware_bridge.warm_up()


@pytest.fixture
def port(tmp_path):
    return tmp_path / "port"


@pytest.fixture
def own_port(port):
    """Gives `port` to the test's thread, and another to each case that runs side by side."""
    owner = threading.current_thread()

    def path():
        thread = threading.current_thread()
        return port if thread is owner else port.with_name(thread.name)

    return path


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def emulate(stack, own_port):
    """Starts an emulator on this thread's port."""

    def start(model, faults=None, room=oval, path=None, **settings):
        path = path or own_port()
        faults = firmware_bridge.Faults(**faults or {})
        emulator = firmware_bridge.LidarEmulator(model, path, room=room, faults=faults, **settings)
        return stack.enter_context(emulator)

    return start


@pytest.fixture
def connect(stack, own_port):
    """Opens a Lidar on this thread's port."""

    def start(model, timeouts=PATIENT, **settings):
        lidar = firmware_bridge.Lidar(reader_of(model), own_port(), timeouts=timeouts, **settings)
        return stack.enter_context(lidar)

    return start
