"""The device's end of an emulated serial cable, and the thread that serves it."""

import os
import select
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from typing_extensions import Self

from rtclock.errors import DeviceError, InputError

_TERMINAL_PREFIXES = ("/dev/pts/", "/dev/ttys")
_TCGETS2 = 0x802C542A
_TERMIOS2 = struct.Struct("4I20x2I")  # Four sets of flags, control characters, two rates.
_READ_BYTES = 4096


class PseudoTerminal:
    """A raw pseudo-terminal that programs open as `link_path`. It starts plugged in.

    Nothing blocks, and any thread may call any method.
    """

    def __init__(self, link_path: str | os.PathLike[str]) -> None:
        if sys.platform == "win32":
            raise DeviceError("Emulators need pseudo-terminals: use Linux, macOS or WSL.")
        self.path = Path(link_path).absolute()
        self._lock = threading.Lock()
        self._device_fd = self._port_fd = -1
        self._target = Path()
        self.replug()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def plugged(self) -> bool:
        return self._device_fd >= 0

    def fileno(self) -> int:
        """The descriptor to wait on for input, or -1 while unplugged."""
        return self._device_fd

    def read(self) -> bytes:
        """What the host has sent, if anything."""
        with self._lock, suppress(BlockingIOError):
            if self.plugged:
                return os.read(self._device_fd, _READ_BYTES)
        return b""

    def write(self, data: bytes) -> int:
        """Returns how many bytes fitted. The rest are lost, as on a wire that nobody reads."""
        with self._lock, suppress(BlockingIOError):
            if self.plugged:
                return os.write(self._device_fd, data)
        return 0

    @property
    def baud(self) -> int | None:
        """The rate that the host has chosen, or None while unplugged."""
        import fcntl
        import termios

        with self._lock:
            if not self.plugged:
                return None
            if sys.platform != "linux":
                return termios.tcgetattr(self._port_fd)[5]
            return _TERMIOS2.unpack(fcntl.ioctl(self._port_fd, _TCGETS2, bytes(_TERMIOS2.size)))[-1]

    def unplug(self) -> None:
        """Pull the cable: the host's descriptor fails, and the path disappears."""
        with self._lock:
            if not self.plugged:
                return
            with suppress(OSError):
                if self.path.readlink() == self._target:
                    self.path.unlink()
            self._close_descriptors()

    close = unplug

    def replug(self) -> None:
        """Put a new terminal at the same path."""
        import tty

        with self._lock:
            if self.plugged:
                return
            if _is_stale_link(self.path):
                self.path.unlink()
            # Holding the host's end too keeps it raw, and the device's readable, between users.
            self._device_fd, self._port_fd = os.openpty()
            tty.setraw(self._port_fd)
            os.set_blocking(self._device_fd, False)
            self._target = Path(os.ttyname(self._port_fd))
            try:
                self.path.symlink_to(self._target)
            except OSError as error:
                self._close_descriptors()
                raise DeviceError(
                    f"Cannot make the port {self.path}: {error.strerror}. "
                    "Choose a path that is free, in a folder that you can write to."
                ) from error

    def _close_descriptors(self) -> None:
        os.close(self._device_fd)
        os.close(self._port_fd)
        self._device_fd = self._port_fd = -1


def _is_stale_link(path: Path) -> bool:
    """Whether a killed emulator left this: its terminal is gone, or the number has been reused."""
    if not (path.is_symlink() and str(path.readlink()).startswith(_TERMINAL_PREFIXES)):
        return False
    return not path.exists() or path.stat().st_ctime_ns > path.lstat().st_mtime_ns


class Emulator:
    """While open, a device is on the port `path`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        if self._thread:
            raise InputError(f"The emulator on {self.path} is already running.")
        self._terminal = PseudoTerminal(self.path)
        self._stopping.clear()
        self._thread = threading.Thread(target=self._serve, name=type(self).__name__, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread:
            self._stopping.set()
            self._thread.join()
            self._terminal.close()
            self._thread = None

    def unplug(self) -> None:
        """Pull the cable: the port fails and its path disappears."""
        self._check_running()
        with self._lock:
            self._terminal.unplug()

    def replug(self) -> None:
        """The port comes back at the same path."""
        self._check_running()
        with self._lock:
            if not self._terminal.plugged:
                self._on_replug()
                self._terminal.replug()

    def summary(self) -> dict[str, Any]:
        raise NotImplementedError

    def _serve(self) -> None:
        """Play the device until `_stopping` is set."""
        raise NotImplementedError

    def _on_replug(self) -> None:
        pass

    def _await_input(self, longest_s: float) -> None:
        fds = [fd for fd in [self._terminal.fileno()] if fd >= 0]
        with suppress(OSError):  # The cable may be pulled meanwhile.
            select.select(fds, [], [], longest_s)

    def _check_running(self) -> None:
        if not self._thread:
            raise InputError(f"The emulator on {self.path} is not running: open it with `with`.")
