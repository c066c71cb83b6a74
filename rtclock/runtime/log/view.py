"""Serves a loop's topics to Foxglove or Lichtblick. It reads rings, so the loop never waits."""

import socket
import threading

import foxglove

from rtclock.errors import DeviceError
from rtclock.primitives.ring import RingReader
from rtclock.runtime.log.messages import definition, type_of
from rtclock.runtime.log.topics import Topics
from rtclock.runtime.settings import view_address
from rtclock.runtime.timed.paced import PacedHarness

SEND_EVERY_S = 0.1
_CLOSING_S = 0.2
_BACKLOG = 512  # Messages that wait for one viewer; past that, its oldest are dropped.


class View:
    """The server has no capabilities: a viewer can subscribe, and do nothing else."""

    def __init__(self, address: str, harness: PacedHarness) -> None:
        host, port = view_address(address)
        self._topics, self._context = Topics(harness), foxglove.Context()
        self._ticks = RingReader(harness.journal)
        self._scans = RingReader(harness.feed) if harness.feed else None
        self._channels: dict[str, foxglove.Channel] = {}
        try:
            host = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0])
            self._server = foxglove.start_server(
                name="rtclock",
                host=host,
                port=port,
                context=self._context,
                message_backlog_size=_BACKLOG,
            )
        except (OSError, RuntimeError, UnicodeError) as error:
            raise DeviceError(
                f"Cannot serve the view at {address} ({error}): name another port or address."
            ) from error
        self.url: str = f"ws://{f'[{host}]' if ':' in host else host}:{self._server.port}"

    def send(self) -> None:
        messages = self._topics.scans(*self._scans.drain()) if self._scans else []
        if len(entries := self._ticks.drain()[1]):
            messages += self._topics.ticks(entries)
        for time_ns, topic, data in sorted(messages, key=lambda message: message.time_ns):
            if topic not in self._channels:
                name = str(type_of(topic))
                schema = foxglove.Schema(name=name, encoding="ros2msg", data=definition(name))
                self._channels[topic] = foxglove.Channel(
                    topic, schema=schema, message_encoding="cdr", context=self._context
                )
            self._channels[topic].log(data, log_time=time_ns)

    def close(self) -> None:
        # The server waits for every connection, even one that never speaks.
        stopping = threading.Thread(None, self._server.stop, "rtclock: view", daemon=True)
        stopping.start()
        stopping.join(_CLOSING_S)
        for channel in self._channels.values():
            channel.close()
