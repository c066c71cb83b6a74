"""Readiness and watchdog messages for systemd's `Type=notify`."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    """Does nothing outside a systemd service, and never waits."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # in the abstract namespace
            address = "\0" + address[1:]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)
