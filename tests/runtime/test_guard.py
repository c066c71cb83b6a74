"""Named callbacks, in their guard process."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from rtclock import CallbackLink, DeviceError, InputError
from rtclock.events import Channel, Command, Event
from tests.runtime import endings
from tests.runtime.fakes import wait_until
from tests.runtime.test_links import command, events

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")

MOTORS = """
import time
from pathlib import Path

wheels = Path(__file__).with_name("wheels").open("a", buffering=1)

def on_commands(outputs):
    wheels.write(f"{time.monotonic()} {outputs[0]}\\n")
    print("speed", outputs[0])
    if outputs[1] == 1:
        raise OSError("the driver is unplugged")
    if outputs[1] == -1:
        time.sleep(600)

def on_act(number):
    return number / 2
"""
SETUP = "link = rtclock.CallbackLink('motors.py:on_commands', repeat=True)"


@pytest.fixture
def heard(tmp_path):
    (tmp_path / "motors.py").write_text(MOTORS)
    (wheels := tmp_path / "wheels").touch()
    return lambda: [tuple(map(float, row.split())) for row in wheels.read_text().split("\n")[:-1]]


@pytest.mark.deadline
@pytest.mark.parametrize("number", endings.FATAL, ids=lambda number: number.name)
def test_a_signal_to_the_terminals_group_stops_the_motors(tmp_path, heard, number):
    with endings.program(tmp_path, SETUP) as run:
        endings.check_ending(run, heard, lambda: os.killpg(run.pid, number))


@pytest.mark.deadline
def test_so_do_a_suspension_a_held_gil_and_a_killed_guard(tmp_path, heard):
    with endings.program(tmp_path, SETUP) as run:
        endings.check_freezes(run, heard)


@pytest.mark.deadline
def test_a_stalled_terminal_delays_neither_the_stop_nor_the_exit(tmp_path, heard):
    endings.check_stalled_terminal(tmp_path, heard, "motors.py:on_commands", signal.SIGTERM)


def drive(link, heard):
    command(link, Command.OUTPUT, 0, 0, 0.5)
    wait_until(lambda: heard()[-1][1] == 0.5)


def test_a_file_names_its_callbacks_and_rewards_come_back(tmp_path, heard):
    with CallbackLink(f"{tmp_path}/motors.py") as link:
        assert [speed for _, speed in heard()] == [0]
        drive(link, heard)
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 7)
        assert wait_until(lambda: events(link)) == [(Event.REWARD, Channel.FIXED_INTERVAL, 7, 3.5)]
    assert (heard()[-1][1], endings.state_of(link.guard.pid), link.health()) == (0, [], "closed")


def test_a_callback_that_raises_stops_the_motors_for_good(tmp_path, heard):
    link = CallbackLink(f"{tmp_path}/motors.py").open()
    drive(link, heard)
    command(link, Command.OUTPUT, 1, 0, 1.0)
    wait_until(lambda: "unplugged" in link.health() and not endings.state_of(link.guard.pid))
    assert heard()[-1][1] == 0
    with pytest.raises(DeviceError, match=r"on_commands failed.*unplugged"):
        link.close()


def test_a_callback_that_hangs_gets_a_new_process_which_begins_with_a_stop(tmp_path, heard, caplog):
    with CallbackLink(f"{tmp_path}/motors.py") as link:
        drive(link, heard)
        command(link, Command.OUTPUT, 1, 0, -1.0)
        wait_until(lambda: heard()[-1][1] == 0 and "did not respond" in caplog.text)
        wait_until(lambda: link.health() == "ok")
        drive(link, heard)
    assert (Event.LOST, 0, 0, 0.0) in events(link)


def test_a_guard_that_dies_as_the_run_ends_is_replaced_to_stop_the_motors(tmp_path, heard):
    with CallbackLink(f"{tmp_path}/motors.py") as link:
        drive(link, heard)
        os.kill(link.guard.pid, signal.SIGKILL)
    assert heard()[-1][1] == 0


FORKING = """
import os, time
import rtclock
from rtclock.events import Command

with rtclock.CallbackLink("motors.py") as link:
    if not (child := os.fork()):
        time.sleep(120)
        os._exit(0)
    open("pids", "w").write(f"{child} {link.guard.pid}")
    # Stamped far ahead, so that only the program's death can stop it.
    link.commands.write(time.monotonic_ns() + 10**12, (Command.OUTPUT, 0, 0, 0.5))
    time.sleep(120)
"""


def test_a_forked_child_does_not_hide_the_programs_death(tmp_path, heard):
    with endings.started(tmp_path, "-c", FORKING) as run:
        endings.wait_to_drive(run, heard)
        child, guard = map(int, (tmp_path / "pids").read_text().split())
        try:
            run.kill()
            wait_until(lambda: heard()[-1][1] == 0 and not endings.state_of(guard), 10)
        finally:
            os.kill(child, signal.SIGKILL)


def test_an_idle_guard_has_no_numpy_and_costs_under_a_hundredth_of_a_core(tmp_path, heard):
    with CallbackLink(f"{tmp_path}/motors.py") as link:
        assert "numpy" not in Path(f"/proc/{link.guard.pid}/maps").read_text()
        assert endings.cpu_share(link.guard.pid) < 0.01


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def steer(outputs): pass", "defines no function 'drive'"),
        ("import motor_driver", "No module named 'motor_driver'"),
        ("def drive(outputs): 1 / 0", "ZeroDivisionError"),
        ("import os; os._exit(3)", "status 3"),
        ("import rtclock; rtclock.CallbackLink(__file__).open()", "a file of their own"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_at_the_start(tmp_path, text, cause):
    (tmp_path / "motors.py").write_text(text)
    with pytest.raises(DeviceError, match=cause):
        CallbackLink(f"{tmp_path}/motors.py:drive").open()


def test_names_are_checked(tmp_path, heard):
    with pytest.raises(InputError, match="names no file"):
        CallbackLink("motors:drive")
    with pytest.raises(InputError, match="name them all"):
        CallbackLink(f"{tmp_path}/motors.py", on_act=time.sleep)
