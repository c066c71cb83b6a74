"""The live view, with a real client of Foxglove's WebSocket protocol on loopback."""

import json
import socket
import subprocess
import sys
import time

import pytest

from rtclock import DeviceError, Engine, InputError, Loop, SimulatorSource, control_law
from rtclock.runtime.log import messages
from rtclock.runtime.log.view import View
from rtclock.runtime.settings import view_address
from tests.runtime.logs import recording

connect = pytest.importorskip("websockets.sync.client").connect
PROTOCOLS = ["foxglove.sdk.v1", "foxglove.websocket.v1"]
MESSAGE_START = 13  # after the opcode, the subscription and the time


@control_law(state={"ticks": 0}, params={"turn": 0.25})
def law(robot):
    robot.state.ticks += 1
    robot.commands[1] = robot.params.turn


def subscribe(client, topics):
    channels = {}
    while not set(topics) <= set(channels):
        advertised = json.loads(client.recv(30)).get("channels", [])
        channels |= {each["topic"]: each for each in advertised}
    wanted = [{"id": i, "channelId": channels[topic]["id"]} for i, topic in enumerate(topics)]
    client.send(json.dumps({"op": "subscribe", "subscriptions": wanted}))
    return channels


def test_a_viewer_is_served_without_a_log_and_commands_nothing():
    topics, found = ["/scan", "/rtclock/commands", "/rtclock/state/ticks"], {}
    engine = Engine(learners=[], miss_budget=1.0)
    with SimulatorSource() as source, Loop(engine, source, law=law, view="0") as loop:
        assert loop.view_url.startswith("ws://127.0.0.1:")
        with connect(loop.view_url, subprotocols=PROTOCOLS, proxy=None) as client:
            assert json.loads(client.recv(30))["capabilities"] == []
            channels = subscribe(client, topics)
            asked = [{"name": "turn", "value": 1.0}]
            client.send(json.dumps({"op": "setParameters", "parameters": asked}))
            loop.set(turn=0.5)
            while len(found) < 3 or found["/rtclock/commands"].data[1] != 0.5:
                if isinstance(data := client.recv(30), bytes):
                    topic = topics[data[1]]
                    found[topic] = messages.decode(topic, data[MESSAGE_START:])
    assert channels["/scan"]["schemaName"] == "sensor_msgs/msg/LaserScan"
    assert found["/scan"].ranges.size == 360
    assert found["/rtclock/state/ticks"].data > 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(view_address(loop.view_url.removeprefix("ws://")))


def test_a_viewer_that_stalls_and_vanishes_holds_nothing_up(tmp_path):
    engine = Engine(tick_s=0.1, learners=[], motion=False)
    with recording(tmp_path / "run.mcap", engine=engine) as simulation:
        view, feed = View("0", simulation.harness), simulation.harness.feed
        simulation.run(1)
        view.send()
        with connect(view.url, subprotocols=PROTOCOLS, proxy=None, max_queue=1) as client:
            subscribe(client, ["/scan"])
            for _ in range(40):  # 15 MB, which is more than the sockets and the backlog hold.
                for _ in range(250):
                    feed.write(time.monotonic_ns(), [1.0] * 360)
                view.send()
            client.socket.shutdown(socket.SHUT_RDWR)
            client.close_timeout = 0
        view.send()
        with connect(view.url, subprotocols=PROTOCOLS, proxy=None) as client:
            assert json.loads(client.recv(30))["name"] == "rtclock"
        view.close()


def test_a_connection_that_never_speaks_does_not_hold_up_the_exit():
    program = (
        "import rtclock, socket\n"
        "with rtclock.Loop(rtclock.Engine(learners=[]), view='0') as loop:\n"
        "    idle = socket.create_connection(('127.0.0.1', int(loop.view_url.split(':')[-1])))\n"
        "    loop.wait(0.2)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_a_port_in_use_is_named_and_leaves_no_log(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        loop = Loop(Engine(), view=str(other.getsockname()[1]), record=tmp_path / "run.mcap")
        with pytest.raises(DeviceError, match="another port"), loop:
            pass
    assert not list(tmp_path.iterdir())


def test_the_address_is_loopback_unless_it_is_named():
    assert view_address("8765") == view_address(":8765") == ("127.0.0.1", 8765)
    assert view_address("[::1]:80") == ("::1", 80)
    with pytest.raises(InputError, match="HOST:PORT"):
        Loop(Engine(), view="laptop")
