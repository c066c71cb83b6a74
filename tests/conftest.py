import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# A first example may wait for the compiler, so Hypothesis must not time anything.
settings.register_profile(
    "seeded",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A background job or `nohup` ignores these, and so would the processes that tests send them to.
for number in signal.Signals:
    if number.name in ("SIGINT", "SIGQUIT", "SIGHUP"):
        signal.signal(number, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings, which are not part of the project."""
    folder = Path(os.environ.get("RTCLOCK_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real recordings: set RTCLOCK_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Runs `rtclock` in a new process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "rtclock", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run


@pytest.fixture(scope="session")
def sim_model():
    """A model of the default simulated robot."""
    import rtclock

    return rtclock.calibrate(rtclock.SimulatedRobot(seed=100).record(120))


@pytest.fixture(scope="session")
def sim_model_file(sim_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    sim_model.save(path)
    return path
