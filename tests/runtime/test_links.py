import math
import os
import threading
import time

import pytest

from rtclock import InputError
from rtclock.events import Channel, Command, Event
from rtclock.runtime.delivery import Delivery
from rtclock.runtime.links import CallbackLink
from tests.runtime.fakes import wait_until

ZEROS = (0.0,) * 8
DRIVING = (0.5, *ZEROS[1:])


def command(link, kind, channel=0, number=0, value=0.0, age_s=-60):
    """By default it is stamped in the future, so that a busy machine cannot make it stale."""
    link.commands.write(time.monotonic_ns() - int(age_s * 1e9), (kind, channel, number, value))
    if link.wake_fd >= 0:
        os.eventfd_write(link.wake_fd, 1)


def events(link):
    return link.events.read(0, 999)[2].tolist()


def drive(link, seen):
    command(link, Command.OUTPUT, 0, 0, 0.5)
    wait_until(lambda: seen[-1:] == [DRIVING])


def stepped(link):
    """Serves the link without its threads, at a time that the test gives."""
    delivery = Delivery(link.commands.block.bytes.data, link._wiring, link._callbacks, link._hear)

    def step(now_ms, *commands):
        for each in commands:
            link.commands.write(now_ms * 10**6, (*each, 0, 0, 0)[:4])
        delivery.take_commands(now_ms * 10**6)

    return step


@pytest.mark.parametrize(("repeat", "calls"), [(False, 1), (True, 3)])
def test_a_constant_zero_is_delivered_once_the_loop_drives(repeat, calls):
    seen = []
    step = stepped(CallbackLink(seen.append, repeat=repeat))
    step(0)
    assert not seen
    for now_ms in (100, 200, 300):
        step(now_ms, [Command.ALIVE])
    assert seen == [ZEROS] * calls


def test_the_outputs_of_a_tick_come_together_and_in_range():
    seen = []
    values = enumerate([2.0, math.nan, -0.25, 0, 0, 0, 0, -math.inf, 1])
    stepped(CallbackLink(seen.append))(0, *[(Command.OUTPUT, i, 0, v) for i, v in values])
    assert seen == [(1, 0, -0.25, 0, 0, 0, 0, -1)]


@pytest.mark.parametrize("ending", ["safe", "silence", "overflow", "stale"])
def test_outputs_go_to_zero(ending):
    seen = []
    link = CallbackLink(seen.append)
    step = stepped(link)
    step(1000, (Command.OUTPUT, 0, 0, 0.5))
    step(1400, [Command.ALIVE])
    step(1790)
    assert seen == [DRIVING]
    if ending == "stale":
        link.commands.write(1500 * 10**6, (Command.OUTPUT, 0, 0, 1.0))
    commands = {"safe": [[Command.SAFE]], "overflow": [[Command.ALIVE]] * 8200}.get(ending, [])
    step(1810 if ending == "silence" else 1791, *commands)
    assert seen == [DRIVING, ZEROS]
    assert bool(events(link)) == (ending in ("overflow", "stale"))


def test_each_command_has_its_callback_and_a_returned_number_is_a_reward():
    calls = []
    with CallbackLink(
        on_act=lambda number: calls.append(("act", number)) or True,
        on_answer=lambda *both: calls.append(("answer", *both)) or 0,
        on_cue_action=lambda *both: calls.append(("cue", *both)),
        on_tone=lambda number: calls.append(("tone", number)) or 1,
        on_reward=lambda size: calls.append(("reward", size)),
    ) as link:
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 7)
        command(link, Command.ACTION, Channel.DISCRIMINATION, 8, 3)
        command(link, Command.ACTION, Channel.CUE, 9, 5)
        command(link, Command.TONE, Channel.DISCRIMINATION, 2)
        command(link, Command.REWARD, value=0.5)
        wait_until(lambda: len(calls) == 5)
    assert calls == [("act", 7), ("answer", 3, 8), ("cue", 5, 9), ("tone", 2), ("reward", 0.5)]
    assert events(link) == [(Event.REWARD, 2, 7, 1.0), (Event.REWARD, 1, 8, 0.0)]


def test_a_slow_act_does_not_hold_up_a_stop_and_safe_withdraws_the_next():
    seen, acts, release = [], [], threading.Event()

    def act(number):
        acts.append(number)
        release.wait()

    with CallbackLink(seen.append, on_act=act) as link:
        drive(link, seen)
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 1)
        wait_until(lambda: acts)
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 2)
        command(link, Command.SAFE)
        wait_until(lambda: seen[-1] == ZEROS)
        release.set()
        drive(link, seen)
    assert (seen[-1], acts, link.health()) == (ZEROS, [1], "closed")
    assert events(link) == [(Event.LOST, 0, 0, 0.0)]


def test_an_act_that_grew_old_behind_a_slow_one_is_dropped():
    acts, release = [], threading.Event()

    def act(number):
        acts.append(number)
        release.wait()

    with CallbackLink(on_act=act) as link:
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 1)
        wait_until(lambda: acts)
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 2, age_s=0)
        command(link, Command.ACTION, Channel.FIXED_INTERVAL, 3)
        time.sleep(0.3)
        release.set()
        wait_until(lambda: 3 in acts)
    assert (acts, events(link)) == ([1, 3], [(Event.LOST, 0, 0, 0.0)])


@pytest.mark.parametrize("name", ["on_commands", "on_tone"])
def test_a_callback_that_raises_stops_the_outputs_and_is_raised_again(name, caplog):
    seen = []

    def on_commands(outputs):
        seen.append(outputs)
        return 1 / (outputs[0] - 1)

    link = CallbackLink(on_commands, on_tone=lambda _: 1 / 0).open()
    drive(link, seen)
    command(link, Command.TONE if name == "on_tone" else Command.OUTPUT, value=1.0)
    wait_until(lambda: seen[-1] == ZEROS)
    command(link, Command.OUTPUT, value=0.5)
    assert f"{name} failed" in link.health()
    with pytest.raises(ZeroDivisionError):
        link.close()
    assert seen[-1] == ZEROS
    assert "ZeroDivisionError" in caplog.text


def test_cues_are_repeated_when_a_loop_starts_and_after_a_loss():
    link = CallbackLink()
    step, on = stepped(link), (Event.CUE, 3, 1, 1.0)
    link.cue(3)
    step(0, [Command.ALIVE])
    assert events(link) == [(Event.CUE, 3, 0, 1.0), on]
    for _ in range(300):
        link.tone()
    link.events.block["acknowledged"] = full = link.events.written
    step(100, [Command.ALIVE])
    assert link.events.read(full, 9)[2].tolist() == [(Event.LOST, 0, 0, 0.0), on]


def test_bad_arguments_are_refused():
    link = CallbackLink()
    for call in (lambda: CallbackLink(3), lambda: link.cue(8), lambda: link.reward(math.nan)):
        with pytest.raises(InputError):
            call()
    assert not events(link)
