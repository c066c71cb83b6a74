"""Follows docs/drive.md, on emulators."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.examples.following import ROOT, as_arguments, blocks

FIRST_LAW, *FILES = blocks("drive.md", "python")


def test_the_first_law_stops_and_hits_nothing():
    printed = subprocess.check_output([sys.executable, "-c", FIRST_LAW], text=True, timeout=300)
    _, stops, collisions = map(float, printed.splitlines()[-1].split())
    assert stops > 0
    assert collisions == 0


@pytest.mark.deadline
def test_the_page_leads_to_a_service_that_drives_and_knows_the_door(tmp_path):
    for name, text in zip(("robot.py", "motors.py"), FILES, strict=True):
        (tmp_path / name).write_text(text)
    (tmp_path / "robot.toml").write_text(*blocks("drive.md", "toml"))
    printed, emulators = [], []
    with ExitStack() as stack:
        for line in "".join(blocks("drive.md", "sh")).splitlines():
            if line.endswith("&"):
                options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
                process = subprocess.Popen(as_arguments(line[:-1]), cwd=tmp_path, **options)
                emulators.append(stack.enter_context(process))
                stack.callback(process.terminate)
                assert "Emulating" in process.stderr.readline()
                continue
            options = {"capture_output": True, "text": True, "timeout": 300}
            ran = subprocess.run(as_arguments(line), cwd=tmp_path, **options)
            assert ran.returncode == 0 or "doctor" in line, (line, ran.stdout, ran.stderr)
            printed += [ran.stdout] * ("--config" in line)
        for each in printed:  # The second run knows it from the state file.
            assert float(re.search(r"zone door .* opens in ([\d.]+) s", each)[1]) < 7
        assert (tmp_path / "robot.png").exists()

        unit = (ROOT / "deploy" / "rtclock.service").read_text()
        line = re.search(r"ExecStart=(.*)", unit)[1].replace("/etc/rtclock.toml", "robot.toml")
        systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(120)
        environment = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "notify")}
        with subprocess.Popen(as_arguments(line), cwd=tmp_path, env=environment) as service:
            try:
                assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
            finally:
                service.terminate()
        assert (service.returncode, (tmp_path / "wheels.txt").read_text()) == (0, "0.0 0.0")
    edited = (tmp_path / "robot.py").read_text().replace("0.2}", "0.1}")
    (tmp_path / "robot.py").write_text(edited)
    replay = as_arguments("rtclock replay robot.mcap --law robot.py:approach")
    ran = subprocess.run(replay, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "0.2" in ran.stdout  # It drove, at the speed that the log holds.
