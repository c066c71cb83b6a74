import os
from types import SimpleNamespace

import pytest
from serial.tools.list_ports_common import ListPortInfo

from firmware_bridge import RigEmulator, doctor
from firmware_bridge.doctor import check_ports, identify
from firmware_bridge.emulators.terminal import PseudoTerminal


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A board with a USB adapter, and a UART that also goes by the name serial0."""
    ports = [ListPortInfo("/dev/ttyAMA0", True), ListPortInfo("/dev/ttyUSB0", True)]
    ports[1].description = "CP2102"
    monkeypatch.setattr(doctor, "comports", lambda: ports)
    monkeypatch.setattr(doctor, "open_port", lambda *_: pytest.fail("a port was opened"))

    def check(files):
        for name, text in {"dev/ttyAMA0": "", "dev/ttyUSB0": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        (tmp_path / "dev/serial0").symlink_to("ttyAMA0")
        return {check.name: check for check in check_ports(tmp_path)}

    return SimpleNamespace(check=check, ports=ports)


def test_ports_are_listed_with_their_other_names(machine):
    checks = machine.check({"proc/cmdline": "console=tty1 console=ttyAMA01"})
    assert {name: (check.status, check.found) for name, check in checks.items()} == {
        "/dev/ttyAMA0": ("ok", "a serial port; also /dev/serial0"),
        "/dev/ttyUSB0": ("ok", "CP2102"),
    }


def test_having_no_ports_is_explained(machine):
    machine.ports.clear()
    assert "Plug" in machine.check({})["serial ports"].fix


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({"proc/cmdline": "quiet console=ttyAMA0,115200"}, "console="),
        ({"sys/class/tty/console/active": "tty1 ttyAMA0"}, "console="),
        ({"proc/9/comm": "agetty", "proc/9/cmdline": "agetty\0-L\0ttyAMA0\0"}, "getty@ttyAMA0"),
        ({"run/systemd/units/invocation:serial-getty@ttyAMA0.service": ""}, "getty@ttyAMA0"),
        (
            {"proc/cmdline": "console=serial0,115200", "proc/device-tree/model": "Raspberry Pi 4"},
            "raspi-config",
        ),
    ],
)
def test_a_console_on_a_port_is_found(machine, files, fix):
    checks = machine.check(files)
    assert "console" in checks["/dev/ttyAMA0"].found
    assert fix in checks["/dev/ttyAMA0"].fix
    assert checks["/dev/ttyUSB0"].status == "ok"


@pytest.mark.parametrize(("members", "fix"), [("ann", "Its group is"), ("ann,robot", "Log out")])
def test_missing_permission_is_explained(machine, monkeypatch, members, fix):
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setenv("USER", "robot")
    check = machine.check({"etc/group": f"dialout:x:{os.getegid()}:{members}\n"})["/dev/ttyUSB0"]
    assert check.status == "problem"
    assert fix in check.fix


@pytest.mark.parametrize("service", ["ModemManager", "brltty"])
def test_a_meddling_service_is_named(machine, service):
    assert service in machine.check({"proc/7/comm": f"{service}\n"})[service].fix


def test_a_rig_is_known_by_listening(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "firmware_bridge", None)  # So no sensor's query can be sent.
    with RigEmulator(tmp_path / "rig"):
        assert f"--link {tmp_path / 'rig'}" in identify(str(tmp_path / "rig")).found


def test_a_silent_port_is_a_problem(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "firmware_bridge", SimpleNamespace(probe=lambda port: None))
    with PseudoTerminal(tmp_path / "port"):
        assert identify(str(tmp_path / "port")).status == "problem"
