"""Copies a log, with all its parts, into one indexed file."""

from mcap.writer import Writer

from rtclock.recordings.mcap import read_messages
from rtclock.runtime.log.messages import definition
from rtclock.runtime.log.reader import RunLog
from rtclock.runtime.log.writer import CHANNEL_METADATA, LIBRARY, PROFILE
from rtclock.storage import FilePath, replace_atomically

_MAX_CHANNELS = 2**15


def rewrite_log(path: FilePath, output: FilePath) -> int:
    """Returns how many whole messages there were."""
    RunLog(path)  # Refuses any other file.
    schemas: dict[str, int] = {}
    channels: dict[tuple[str, str], int] = {}
    count = 0
    with replace_atomically(output) as file:
        mcap = Writer(file)
        mcap.start(PROFILE, LIBRARY)
        for topic, _, kind, time_ns, data in read_messages(path):
            if (topic, kind) not in channels:  # Parts of different formats may differ in kind.
                if not (text := definition(kind)) or len(channels) == _MAX_CHANNELS:
                    continue
                if kind not in schemas:
                    schemas[kind] = mcap.register_schema(kind, "ros2msg", text)
                number = mcap.register_channel(topic, "cdr", schemas[kind], CHANNEL_METADATA)
                channels[topic, kind] = number
            mcap.add_message(channels[topic, kind], time_ns, data, time_ns)
            count += 1
        mcap.finish()
    return count
