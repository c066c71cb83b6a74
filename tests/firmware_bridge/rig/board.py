"""The test's handle on fake_board.py."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.rig import FIRMWARE
from firmware_bridge.rig.firmware.rig_protocol import CLOCK_WRAP

TICKS_AT_POWER_UP = CLOCK_WRAP - 150


class Board:
    def __init__(self, control):
        self._control, self.pins, self.now_ms = control, {}, 0
        self.outputs = json.loads(control.readline())

    def step(self, milliseconds):
        self.now_ms += milliseconds
        self._order([TICKS_AT_POWER_UP + self.now_ms, dict(self.pins)])

    def interrupt(self):
        self._order(None)

    def _order(self, order):
        self._control.write(json.dumps(order).encode() + b"\n")
        self._control.flush()
        self.outputs = json.loads(self._control.readline())


@contextmanager
def powered_board(path, **settings):
    micropython = shutil.which("micropython")
    if not micropython:
        pytest.skip("micropython is not on PATH: conda-forge has it")
    settings.setdefault("UART", (0, 0, 1))
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    with PseudoTerminal(path) as terminal, ours, theirs, ours.makefile("rwb") as control:
        fds = terminal.fileno(), theirs.fileno()
        script = Path(__file__).with_name("fake_board.py")
        command = [micropython, script, FIRMWARE, json.dumps(settings), *map(str, fds)]
        usb = subprocess.DEVNULL if settings["UART"] else terminal.fileno()
        with subprocess.Popen(command, pass_fds=fds, stdin=usb, stdout=usb) as process:
            theirs.close()
            try:
                board = Board(control)
                board.step(0)
                yield board
            finally:
                process.kill()
