"""The host's kernels against the firmware's own protocol code."""

import math

import pytest

from firmware_bridge.rig.firmware.rig_protocol import (
    BYTES_PER_S,
    CLOCK_WRAP,
    QUEUE_LINES,
    WATCHDOG_MS,
    decode,
)
from firmware_bridge.rig.link import FINISHED, UNPLUGGED
from rtclock.events import Channel, Command, Event
from tests.firmware_bridge.rig.wire import Host, Wire, cut, rig_line

pytestmark = pytest.mark.bounds

TRIAL, ACT = Channel.DISCRIMINATION, Channel.FIXED_INTERVAL
LOST = (Event.LOST, 0, 0, 0.0)


def tone(number):
    return (Event.TONE, TRIAL, number, 0.0)


@pytest.fixture
def wire():
    return Wire()


def act(wire, number, milliseconds=2):
    wire.host.command(Command.ACTION, ACT, number)
    wire.run(milliseconds)


def test_a_trial_goes_both_ways(wire):
    wire.rig.tone(1, wire.rig_ms)
    wire.run(400)
    wire.rig.tone(2, wire.rig_ms)
    wire.run(10)
    wire.host.command(Command.ACTION, TRIAL, 7, 3.0)
    wire.run(20)
    wire.rig.reward(wire.rig_ms)
    wire.run(1000)
    assert wire.host.take_events() == [tone(1), tone(2), (Event.REWARD, TRIAL, 7, 1.0)]
    assert wire.outputs.pulses == [("long", 1000)]


def test_an_unrewarded_action_is_answered_before_the_next_may_come(wire):
    act(wire, 1, 140)
    assert wire.host.take_events() == []
    wire.run(60)
    assert wire.host.take_events() == [(Event.REWARD, ACT, 1, 0.0)]


def test_the_next_trial_closes_the_answer_window(wire):
    wire.host.command(Command.ACTION, TRIAL, 1, 2.0)
    wire.run(50)
    wire.rig.tone(1, wire.rig_ms)
    wire.run(2)
    assert wire.host.take_events() == [(Event.REWARD, TRIAL, 1, 0.0), tone(1)]


def test_a_reward_that_answers_nothing_is_only_counted(wire):
    wire.rig.reward(wire.rig_ms)
    wire.run(200)
    assert (wire.host.take_events(), wire.host.count("stray_rewards")) == ([], 1)


def test_the_host_can_drive_tones_and_rewards(wire):
    wire.host.command(Command.TONE, TRIAL, 1)
    wire.host.command(Command.REWARD, TRIAL, 0, 0.5)
    wire.run(5)
    assert wire.outputs.pulses == [("tone", 1000), ("reward", 500)]


def test_without_commands_nothing_is_driven(wire):
    wire.rig.tone(1, wire.rig_ms)
    wire.run(2000)
    assert set(wire.sent_kinds()) == {"HELLO", "ACK"}


def test_a_lost_reward_is_recovered(wire):
    act(wire, 1)
    wire.to_host = cut
    wire.rig.reward(wire.rig_ms)
    wire.run(300)
    wire.mend()
    wire.host.command(Command.ALIVE)
    wire.run(50)
    assert wire.host.take_events() == [(Event.REWARD, ACT, 1, 1.0)]


@pytest.mark.parametrize("rig_rate", [0.99, 1.0, 1.01])
@pytest.mark.parametrize(("outage_ms", "event"), [(10, tone(1)), (100, LOST)])
def test_a_lost_tone_is_recovered_only_in_time(outage_ms, event, rig_rate):
    wire = Wire(rig_clock_ms=CLOCK_WRAP - 15_000, rig_rate=rig_rate)
    wire.run(9950)  # to about where the rig's clock wraps
    wire.to_host = cut
    wire.rig.tone(1, wire.rig_ms)
    wire.run(outage_ms)
    wire.mend()
    wire.run(200)
    assert wire.host.take_events() == [event]


def test_a_resent_command_runs_once(wire):
    wire.to_host = cut
    act(wire, 1, 240)
    wire.mend()
    wire.run(100)
    assert wire.host.count("resent_commands") > 3
    assert wire.outputs.pulses == [("act", 1000)]


@pytest.mark.parametrize("outage_ms", [400, 3000])
def test_a_command_is_not_replayed_after_a_gap(wire, outage_ms):
    wire.to_rig = cut
    act(wire, 1, outage_ms)
    wire.mend()
    wire.run(500)
    assert (wire.outputs.pulses, wire.host.take_events()) == ([], [LOST])
    act(wire, 2)
    assert wire.outputs.pulses == [("act", 1000)]


def test_a_command_that_waited_in_the_ring_is_dropped(wire):
    wire.host.command(Command.ACTION, ACT, 1, age_ms=300)
    wire.run(5)
    assert "ACTION" not in wire.sent_kinds()
    assert wire.host.take_events() == [LOST]


@pytest.mark.parametrize("fault", ["restart", "unplug", "silence"])
def test_a_break_is_reported_and_never_punishes(wire, fault):
    act(wire, 1)
    if fault == "restart":
        wire.rig_clock_ms = -wire.host.now_ms
        wire.restart_rig()
    elif fault == "unplug":
        wire.host.exchange(count=UNPLUGGED)
    else:
        wire.to_host = wire.to_rig = cut
        wire.run(1500)
        wire.mend()
    wire.run(500)
    wire.rig.tone(1, wire.rig_ms)
    wire.run(2)
    assert wire.host.take_events() == [LOST, tone(1)]


def test_an_earlier_runs_reward_is_not_taken_for_this_runs(wire):
    wire.host.command(Command.ACTION, TRIAL, 1, 2.0)
    wire.run(2)
    wire.host = Host(session=99)
    wire.run(10)
    wire.host.command(Command.ACTION, TRIAL, 1, 3.0)
    wire.run(10)
    wire.rig.reward(wire.rig_ms)
    wire.run(1000)
    assert wire.host.take_events() == [LOST]


def test_a_full_ring_holds_events_back_and_an_overflow_is_reported():
    wire = Wire(Host(capacity=2))
    for number in range(1, 31):
        act(wire, number, 10)
        wire.rig.reward(wire.rig_ms)
    events = []
    for _ in range(30):
        events += wire.host.take_events()
        wire.run(50)
    assert events == [(Event.REWARD, ACT, n, 1.0) for n in range(1, QUEUE_LINES + 3)] + [LOST]


def test_outputs_go_safe_when_the_heartbeat_stops(wire):
    wire.host.command(Command.OUTPUT, 1, 0, -0.25)
    for _ in range(10):
        wire.host.command(Command.ALIVE)
        wire.run(100)
    assert wire.outputs.levels == {1: -250}
    wire.run(WATCHDOG_MS)
    assert wire.outputs.levels == {}


def test_a_lost_zero_is_repeated(wire):
    wire.host.command(Command.OUTPUT, 0, 0, 1.0)
    wire.run(20)
    wire.to_rig = cut
    wire.host.command(Command.OUTPUT, 0, 0, 0.0)
    wire.run(20)
    wire.mend()
    wire.host.command(Command.ALIVE)
    wire.run(20)
    assert wire.outputs.levels == {0: 0}


@pytest.mark.parametrize(("value", "level"), [(math.nan, 0), (math.inf, 1000), (-7.0, -1000)])
def test_wild_outputs_are_tamed(wire, value, level):
    wire.host.command(Command.OUTPUT, 7, 0, value)
    wire.host.command(Command.OUTPUT, 8, 0, 1.0)
    wire.run(30)
    assert wire.outputs.levels == {7: level}


@pytest.mark.parametrize("baud", [38400, 115200, 921600])
def test_outputs_take_half_the_line_and_end_at_their_newest(baud):
    wire = Wire(Host(baud=baud))
    wire.sent = b""
    for tick in range(1, 1001):
        for channel in range(8):
            wire.host.command(Command.OUTPUT, channel, 0, tick / 1000)
        wire.run(1)
    assert 0.4 < len(wire.sent) / min(baud / 10, BYTES_PER_S) < 0.52
    wire.run(220)
    assert wire.outputs.levels == dict.fromkeys(range(8), 1000)


def test_a_lone_change_of_both_wheels_leaves_at_once(wire):
    for level in (100, 200, 300):
        wire.host.command(Command.ALIVE)
        wire.host.command(Command.OUTPUT, 0, 0, level / 1000)
        wire.host.command(Command.OUTPUT, 1, 0, -level / 1000)
        wire.run(1)
        assert wire.outputs.levels == {0: level, 1: -level}
        wire.run(7)


def test_stops_never_wait_and_cannot_flood_the_rig(wire):
    wire.sent = b""
    for tick in range(1000):
        for channel in range(8):
            wire.host.command(Command.OUTPUT, channel, 0, (tick + channel) % 2)
        wire.run(1)
        assert not any(wire.outputs.levels.get(each) for each in range(tick % 2, 8, 2))
    assert len(wire.sent) < 0.6 * BYTES_PER_S


def test_a_rig_that_states_no_pace_gets_only_the_lines_that_it_knows():
    host = Host().connect()
    host.command(Command.OUTPUT, 0, 0, 0.5)
    host.command(Command.OUTPUT, 1, 0, 0.25)
    lines = [decode(">", line) for line in host.exchange().splitlines()]
    assert [(line[0], *line[-3:]) for line in lines] == [
        ("OUTPUT", 0, 0, 500),
        ("OUTPUT", 1, 0, 250),
    ]


def test_a_cues_level_outlives_a_late_edge_and_reaches_a_new_loop(wire):
    on = (Event.CUE, 4, 1, 1.0)
    wire.to_host = cut
    wire.rig.cue(4, True, wire.rig_ms)
    wire.run(100)
    wire.mend()
    wire.run(50)
    assert wire.host.take_events() == [LOST, on]
    for _ in range(3):
        wire.host.command(Command.ALIVE)
        wire.run(100)
    assert wire.host.take_events() == [on]


def test_the_cue_agents_next_action_ends_the_wait_for_its_last(wire):
    for number in (1, 2):
        wire.host.command(Command.ACTION, Channel.CUE, number, 7.0)
        wire.run(100)
    wire.rig.reward(wire.rig_ms)
    wire.run(2)
    assert wire.host.take_events() == [(Event.REWARD, Channel.CUE, n, n - 1) for n in (1, 2)]


def test_a_storm_of_actions_neither_floods_the_line_nor_hammers(wire):
    wire.sent = b""
    for number in range(1, 2001):
        act(wire, number, 1)
    assert len(wire.sent) < 2 * BYTES_PER_S * 1.02
    assert 0 < len(wire.outputs.pulses) <= 2000 / 150 + 1


def test_safe_withdraws_what_waits(wire):
    wire.host.command(Command.OUTPUT, 0, 0, 1.0)
    wire.run(10)
    wire.to_rig = cut
    act(wire, 1)
    wire.host.command(Command.OUTPUT, 1, 0, 1.0)
    wire.host.command(Command.SAFE)
    wire.run(10)
    wire.mend()
    wire.run(50)
    assert (wire.outputs.levels, wire.outputs.pulses) == ({}, [])
    assert wire.host.take_events() == [LOST]


def test_overwritten_commands_make_the_rig_safe(wire):
    wire.host.command(Command.OUTPUT, 0, 0, 1.0)
    wire.run(10)
    wire.host.command(Command.SAFE)
    for _ in range(300):
        wire.host.command(Command.ALIVE)
    wire.run(10)
    assert not any(wire.outputs.levels.values())


def test_stopping_leaves_the_rig_safe(wire):
    wire.host.command(Command.OUTPUT, 0, 0, 1.0)
    wire.run(10)
    wire.host.block["stop"] = 1
    wire.run(2)
    assert (wire.outputs.levels, wire.host.wait_ms) == ({}, FINISHED)


def test_an_echo_of_the_hosts_own_lines_is_no_event():
    host = Host().connect()
    host.command(Command.TONE, TRIAL, 1)
    host.exchange(host.exchange())
    assert (host.take_events(), host.count("bad_lines")) == ([], 1)


def test_a_rig_of_another_version_is_not_used():
    host = Host()
    host.feed(rig_line("STATUS", number=2) + rig_line("TONE", 1, 1, 1))
    assert (host.take_events(), host.block["connected"]) == ([], False)


@pytest.mark.parametrize(
    "line",
    [rig_line("TONE", 1, 1, 3), rig_line("REWARD", 1, 1, 0, 1000), rig_line("REWARD", 1, 9, 1)],
)
def test_an_event_that_makes_no_sense_is_reported_lost(line):
    host = Host().connect()
    host.feed(line)
    assert host.take_events() == [LOST]
