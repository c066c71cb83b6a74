"""Finds the serial ports, and what would keep a sensor or a rig on each from working.

Only `identify` opens a port.
"""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from serial.tools.list_ports import comports

import firmware_bridge
from firmware_bridge.ports import open_port, permission_advice
from firmware_bridge.rig.firmware.rig_protocol import MAX_LINE, STATUS_MS, decode
from firmware_bridge.rig.firmware.rig_settings import BAUD
from rtclock.runtime.host_checks import Check, process_status, read_text

_RIG_LISTEN_S = 10 * STATUS_MS / 1000
_PI_CONSOLE_FIX = (
    "On a Raspberry Pi, run `sudo raspi-config`: under Interface Options, Serial Port, "
    "answer No to the login shell and Yes to the hardware, then reboot."
)
_MEDDLERS = {
    "ModemManager": (
        "it holds a new adapter for some seconds, and sends it AT commands",
        'Keep it away with a udev rule that sets ENV{ID_MM_DEVICE_IGNORE}="1", or if you have no '
        "modem, run: sudo systemctl disable --now ModemManager",
    ),
    "brltty": (
        "it claims the USB adapters of many LIDARs, whose ports then vanish",
        "Unless you use a braille display, run: sudo apt remove brltty",
    ),
}


def check_ports(root: Path = Path("/"), named: str | None = None) -> list[Check]:
    """Every port that the system lists, and the `named` one, by the files under `root`."""
    ports = {port.device: port.description for port in sorted(comports())}
    if named and Path(named).exists() and os.path.realpath(named) not in ports:
        ports[named] = "n/a"
    processes = list(_processes(root))
    checks = [
        check
        for device, description in ports.items()
        for check in _check_port(root, device, description, processes)
    ]
    if not ports:
        fix = "Plug the device in, with a cable that carries data. In Docker, add --device."
        checks.append(Check("serial ports", "advice", "none found", fix))
    running = {name for name, _ in processes}
    for name, (harm, fix) in _MEDDLERS.items():
        if name in running:
            checks.append(Check(name, "advice", f"running: {harm}", fix))
    return checks


def _processes(root: Path) -> Iterator[tuple[str, list[str]]]:
    """The name and the arguments of each."""
    for folder in root.glob("proc/[0-9]*"):
        yield read_text(folder / "comm"), read_text(folder / "cmdline").split("\0")


def _check_port(
    root: Path, device: str, description: str, processes: list[tuple[str, list[str]]]
) -> list[Check]:
    path = (root / device.lstrip("/") if Path(device).is_absolute() else Path(device)).resolve()
    links = [*root.glob("dev/serial/by-id/*"), *root.glob("dev/serial[0-9]")]
    aliases = sorted(link for link in links if link.resolve() == path)
    found = "a serial port" if description == "n/a" else description
    found += "".join(f"; also /{link.relative_to(root)}" for link in aliases)
    names = {path.name, *(link.name for link in aliases)}
    problems = [_check_access(root, path), _check_console(root, path.name, names, processes)]
    checks = [Check(device, "problem", f"{found}: {p[0]}", p[1]) for p in problems if p]
    return checks or [Check(device, "ok", found)]


def _check_access(root: Path, path: Path) -> tuple[str, str] | None:
    if not path.exists() or os.access(path, os.R_OK | os.W_OK):  # A COM port is no file.
        return None
    group = str(path.stat().st_gid)
    entries = [line.split(":") for line in read_text(root / "etc/group").splitlines()]
    members = {user for e in entries if e[2:3] == [group] for user in e[-1].split(",") if user}
    if os.environ.get("USER") in members and group not in process_status(root, "Groups"):
        return "you joined its group after this login", "Log out and in again, or reboot."
    return "you may not read and write it", permission_advice(path)


def _check_console(
    root: Path, name: str, names: set[str], processes: list[tuple[str, list[str]]]
) -> tuple[str, str] | None:
    consoles = re.findall(r"\bconsole=([^\s,]+)", read_text(root / "proc/cmdline"))
    consoles += read_text(root / "sys/class/tty/console/active").split()
    is_console = not names.isdisjoint(consoles)
    has_login = any(
        program.endswith("getty") and not names.isdisjoint(Path(word).name for word in arguments)
        for program, arguments in processes
    ) or os.path.lexists(root / f"run/systemd/units/invocation:serial-getty@{name}.service")
    if not (is_console or has_login):
        return None
    fix = f"To use it for a device, run: sudo systemctl mask --now serial-getty@{name}.service"
    if is_console:
        fix += "\nThen take its console= entry out of the kernel's command line, and reboot."
    if "Raspberry Pi" in read_text(root / "proc/device-tree/model"):
        fix = _PI_CONSOLE_FIX
    user = "a login console" if has_login else "the kernel's console"
    return f"{user} is on it, and would mix its text with a device's bytes", fix


def identify(port: str) -> Check:
    """Say what is on a port. It listens for a rig, then sends the sensors' queries."""
    try:
        if _hears_a_rig(port):
            return Check("probe", "ok", f"a rig is on {port}: use --link {port}")
        model = firmware_bridge.probe(port)
    except OSError as error:
        return Check("probe", "problem", f"{port} cannot be probed", str(error))
    if model:
        return Check("probe", "ok", f"{model} is on {port}: use --source {model}:{port}")
    fix = "Check that it has enough power, that it spins, and that its TX goes to the port's RX."
    return Check("probe", "problem", f"no known sensor or rig answers on {port}", fix)


def _hears_a_rig(path: str) -> bool:
    with open_port(path, BAUD) as port:
        port.timeout = _RIG_LISTEN_S
        deadline_s = time.monotonic() + _RIG_LISTEN_S
        while time.monotonic() < deadline_s:
            if decode("<", port.read_until(size=MAX_LINE + 1)):
                return True
    return False
