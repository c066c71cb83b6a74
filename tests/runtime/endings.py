"""Ways to end or freeze a driving program from outside, against a base that has no time-out."""

import os
import pty
import resource
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import rtclock
from tests.runtime.fakes import wait_until

PROMISED_S = 0.5
FATAL = [signal.SIGKILL, signal.SIGQUIT, signal.SIGHUP]
LAW = "def ahead(robot):\n    robot.commands[0] = 1.0\n"
PROGRAM = """
import ctypes, signal, time
import rtclock

@rtclock.control_law(params={{"speed": 1}})
def ahead(robot):
    robot.commands[0] = robot.params.speed

def hold_the_gil_as_the_law_stops(*_):
    loop.set(speed=0)
    ctypes.PyDLL(None).sleep(1)
    loop.set(speed=1)

signal.signal(signal.SIGUSR1, hold_the_gil_as_the_law_stops)
engine = rtclock.Engine(tick_s=0.02, learners=[], perceives_time=False, motion=False, miss_budget=1)
{setup}
loop = rtclock.Loop(engine, None, link, ahead)
with link, loop:
    while True:
        time.sleep(0.01)
"""


def state_of(pid):
    """Its state, parent and so on; or nothing once it has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return fields * (fields[0] != "Z")
    return []


def guard_of(run):
    children = (each.read_text() for each in Path(f"/proc/{run.pid}/task").glob("*/children"))
    (pid,) = " ".join(children).split()
    return int(pid)


@contextmanager
def started(folder, *arguments, **options):
    """As a shell starts a job: in a process group of its own."""
    paths = [str(Path(rtclock.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    options |= {"env": os.environ | {"PYTHONPATH": os.pathsep.join(paths), "TERM": "xterm"}}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **options) as run:
        resource.prlimit(run.pid, resource.RLIMIT_CORE, (0, 0))
        try:
            yield run
        finally:
            run.kill()


def program(folder, setup):
    (folder / "program.py").write_text(PROGRAM.format(setup=setup))
    return started(folder, "program.py")


def wait_to_drive(run, heard):
    """`heard()` gives pairs of a time and a speed."""
    since_s = time.monotonic()

    def drives():
        assert run.poll() is None
        return any(at_s > since_s and speed for at_s, speed in heard()[-1:])

    wait_until(drives, 180)  # A new process may have to compile.


def stops(run, heard, act):
    """Does `act` to a moving base, which must then stop in time."""
    wait_to_drive(run, heard)
    acted_s = time.monotonic()
    act()
    zeros_s = wait_until(lambda: [t for t, speed in heard() if t > acted_s and not speed], 10)
    print(f"stopped after {zeros_s[0] - acted_s:.3f} s")
    assert zeros_s[0] - acted_s < PROMISED_S


def check_ending(run, heard, end):
    wait_to_drive(run, heard)
    guard = guard_of(run)
    stops(run, heard, end)
    run.wait(10)
    wait_until(lambda: not state_of(guard), 10)
    assert heard()[-1][1] == 0


def check_freezes(run, heard):
    """The program drives again after each."""
    stops(run, heard, lambda: os.killpg(run.pid, signal.SIGSTOP))
    time.sleep(0.1)
    assert heard()[-1][1] == 0
    run.send_signal(signal.SIGCONT)
    stops(run, heard, lambda: run.send_signal(signal.SIGUSR1))
    guard = guard_of(run)
    os.kill(guard, signal.SIGTERM)  # As systemd would. It stays.
    wait_to_drive(run, heard)
    assert guard_of(run) == guard
    assert "llvmlite" not in Path(f"/proc/{guard}/maps").read_text()
    stops(run, heard, lambda: os.kill(guard, signal.SIGKILL))
    check_ending(run, heard, run.kill)  # The new guard is as good.


def check_stalled_terminal(folder, heard, link, number):
    (folder / "law.py").write_text(LAW)
    (folder / "run.toml").write_text("lock_all_memory = false\n[engine]\nmiss_budget = 1")
    command = f"-m rtclock run --source sim --link {link} --law law.py:ahead --config run.toml"
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)  # As Ctrl-S does, or a stuck ssh.
    try:
        with started(folder, *command.split(), "--rate=100", stdout=theirs, stderr=theirs) as run:
            check_ending(run, heard, lambda: run.send_signal(number))
    finally:
        os.close(ours), os.close(theirs)
    assert run.returncode in (0, 128 + number)  # The second if it was still starting.


def cpu_share(pid, duration_s=1.0):
    def spent_s():
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    before_s = spent_s()
    time.sleep(duration_s)
    print(f"{(share := (spent_s() - before_s) / duration_s):.2%} of a core")
    return share
