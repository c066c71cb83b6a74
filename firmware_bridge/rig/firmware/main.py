# mypy: disable-error-code="import-not-found, attr-defined, union-attr"
"""The rig's firmware, which MicroPython runs at power-up. See docs/rig.md."""

import select
import sys
import time

import machine
import rig_settings as settings
from rig_pins import Input, PinOutputs
from rig_protocol import BYTES_PER_S, CUE, FIXED_INTERVAL, MAX_LINE, TASKS, Device

_HANG_MS = 2000  # The board resets itself if this program stalls for so long.
_STALL_MS, _STALL_CHECK_MS = 100, 20  # Long before that, a timer turns the outputs off.
_UART_BUFFER = 1024
_LINE_FEED = 10
_CUES = 8


class Port:
    def __init__(self) -> None:
        if settings.UART is None:
            self._reader, self._writer = sys.stdin.buffer, sys.stdout.buffer
        else:
            number, tx, rx = settings.UART
            tx, rx = machine.Pin(tx), machine.Pin(rx)
            self._reader = self._writer = machine.UART(
                number, settings.BAUD, tx=tx, rx=rx, txbuf=_UART_BUFFER, rxbuf=_UART_BUFFER
            )
        self._poller = select.poll()
        self._poller.register(self._reader, select.POLLIN)
        self._byte, self._buffer = bytearray(1), memoryview(bytearray(MAX_LINE))

    def read(self) -> bytes:
        """What has come of one line, after at most 1 ms. A flood cannot starve the pins."""
        ready, read_into = self._poller.ipoll, self._reader.readinto
        byte, buffer = self._byte, self._buffer
        count = 0
        while count < MAX_LINE:  # Nothing in this loop allocates.
            for _ in ready(0 if count else 1):
                break
            else:
                break
            if not read_into(byte):  # Over USB, a longer read would block.
                break
            buffer[count] = byte[0]
            count += 1
            if byte[0] == _LINE_FEED:
                break
        return bytes(buffer[:count]) if count else b""

    def write(self, data: bytes) -> None:
        if data:
            self._writer.write(data)


class Inputs:
    def __init__(self, device: Device) -> None:
        own_pins = {
            FIXED_INTERVAL: getattr(settings, "ACT_REWARD_PIN", None),
            CUE: getattr(settings, "CUE_REWARD_PIN", None),
        }
        sharing = tuple([task for task in TASKS if own_pins.get(task) is None])
        wiring: list[tuple] = [(settings.REWARD_PIN, "reward", sharing)]
        wiring += [(pin, "reward", (task,)) for task, pin in own_pins.items()]
        wiring += [(settings.TONE_PIN, "tone", 1), (settings.SECOND_TONE_PIN, "tone", 2)]
        cue_pins = getattr(settings, "CUE_PINS", ())[:_CUES]
        wiring += [(pin, "cue", which) for which, pin in enumerate(cue_pins)]
        self._inputs = [Input(*wire) for wire in wiring if wire[0] is not None]
        self._device = device
        self._changes: list[tuple] = []
        self._second_until_ms = -1
        for each in self._inputs:
            if each.kind == "cue":
                device.cue(each.which, each.active, 0)

    def report(self, ticks: int, now_ms: int) -> None:
        device, changes = self._device, self._changes
        for each in self._inputs:
            if not each.take(ticks, changes):
                device.miss_inputs(now_ms)
        if not changes:
            return
        for when_ms, each, active in sorted(changes, key=lambda change: change[0]):
            if each.kind == "cue":
                device.cue(each.which, active, now_ms + when_ms)
            elif active and each.kind == "reward":
                device.reward(now_ms + when_ms, each.which)
            elif active:
                self._tone(each.which, now_ms + when_ms)
        changes.clear()

    def _tone(self, number: int, at_ms: int) -> None:
        if settings.SECOND_TONE_PIN is None:
            number = 2 if at_ms <= self._second_until_ms else 1
            self._second_until_ms = -1 if number == 2 else at_ms + settings.LONGEST_INTERVAL_MS
        self._device.tone(number, at_ms)


def serve(outputs: PinOutputs, timer: machine.Timer) -> None:
    pace = getattr(settings, "BYTES_PER_S", BYTES_PER_S)
    device = Device(outputs, settings.TRIAL_ANSWER_MS, settings.ACT_ANSWER_MS, pace)
    port, inputs = Port(), Inputs(device)
    hang_guard = None
    now_ms, ticks = 0, time.ticks_ms()

    def check_for_stall(_: object) -> None:
        """Timers run even inside a write that blocks, as when a host sends but does not read."""
        if time.ticks_diff(time.ticks_ms(), ticks) > _STALL_MS:
            outputs.make_safe()

    timer.init(mode=machine.Timer.PERIODIC, period=_STALL_CHECK_MS, callback=check_for_stall)
    while True:
        data = port.read()
        ticks, ticks_before = time.ticks_ms(), ticks
        now_ms += time.ticks_diff(ticks, ticks_before)  # Ticks wrap; now_ms does not.
        if time.ticks_diff(ticks, ticks_before) > _STALL_MS:
            device.void_action(now_ms)  # Its pulse may have been cut short.
        outputs.update(now_ms)
        inputs.report(ticks, now_ms)
        if data:
            device.receive(data, now_ms)
        port.write(device.poll(now_ms))
        if hang_guard:
            hang_guard.feed()
        elif device.session:  # It cannot be stopped, and sooner it would get in flashing's way.
            hang_guard = machine.WDT(timeout=_HANG_MS)


def main() -> None:
    outputs, timer = PinOutputs(), machine.Timer(getattr(settings, "TIMER", -1))
    try:
        serve(outputs, timer)
    finally:
        outputs.make_safe()
        timer.deinit()


if __name__ == "__main__":
    main()
