import os
import time
from functools import partial

import pytest

from firmware_bridge import LidarEmulator, RigEmulator
from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.ports import open_port
from rtclock import DeviceError, InputError


def test_bytes_that_nobody_reads_are_dropped(tmp_path):
    with PseudoTerminal(tmp_path / "port") as terminal, open_port(terminal.path, 256_000):
        assert sum(terminal.write(bytes(4096)) for _ in range(100)) < 100 * 4096
        assert (terminal.baud, terminal.read()) == (256_000, b"")
    assert not list(tmp_path.iterdir())


def test_it_never_replaces_what_is_not_its_own(tmp_path):
    file, link, live = tmp_path / "file", tmp_path / "link", tmp_path / "live"
    file.write_text("mine")
    link.symlink_to(tmp_path / "unplugged-adapter")
    with PseudoTerminal(live):
        for path in file, link, live, tmp_path:
            with pytest.raises(DeviceError, match="File exists"):
                PseudoTerminal(path)
    assert (file.read_text(), link.is_symlink()) == ("mine", True)


@pytest.mark.parametrize("number_reused", [False, True])
def test_it_replaces_the_link_of_a_killed_emulator(tmp_path, number_reused):
    link = tmp_path / "port"
    with PseudoTerminal(tmp_path / "other") as other:
        link.symlink_to(other.path.readlink() if number_reused else "/dev/pts/999999")
        os.utime(link, (time.time() - 60,) * 2, follow_symlinks=False)
        with PseudoTerminal(link):
            assert link.readlink() != other.path.readlink()
            assert link.is_char_device()


@pytest.mark.parametrize("build", [RigEmulator, partial(LidarEmulator, "ld06")])
def test_an_emulator_has_its_port_only_while_it_is_open(tmp_path, build):
    emulator = build(tmp_path / "port")
    with emulator, pytest.raises(InputError, match="already running"):
        emulator.__enter__()
    with pytest.raises(InputError, match="not running"):
        emulator.replug()
    assert not (tmp_path / "port").is_symlink()
