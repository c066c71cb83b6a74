# mypy: disable-error-code="import-not-found, attr-defined"
"""The rig's firmware, which MicroPython runs at power-up. See docs/rig.md."""

import select
import sys
import time

import machine
import rig_settings as settings
from rig_pins import Input, PinOutputs
from rig_protocol import MAX_LINE, Device

_HANG_MS = 2000  # The board resets itself if this program stalls for so long.
_UART_BUFFER = 1024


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

    def read(self) -> bytes:
        """What has come, after at most 1 ms. Bounded, so that a flood cannot starve the pins."""
        data = bytearray()
        for count in range(MAX_LINE):
            if not self._poller.poll(0 if count else 1):
                break
            data.extend(self._reader.read(1) or b"")  # Over USB, a longer read would block.
        return bytes(data)

    def write(self, data: bytes) -> None:
        if data:
            self._writer.write(data)


class Inputs:
    def __init__(self) -> None:
        self._tone = Input(settings.TONE_PIN)
        self._second_tone = Input(settings.SECOND_TONE_PIN)
        self._reward = Input(settings.REWARD_PIN)
        self._second_until_ms = -1

    def report(self, device: Device, now_ms: int) -> None:
        if (at_ms := self._reward.onset_ms(now_ms)) is not None:
            device.reward(at_ms)
        if (at_ms := self._tone.onset_ms(now_ms)) is not None:
            second = settings.SECOND_TONE_PIN is None and at_ms <= self._second_until_ms
            self._second_until_ms = -1 if second else at_ms + settings.LONGEST_INTERVAL_MS
            device.tone(2 if second else 1, at_ms)
        if (at_ms := self._second_tone.onset_ms(now_ms)) is not None:
            device.tone(2, at_ms)


def serve(outputs: PinOutputs) -> None:
    port, inputs = Port(), Inputs()
    device = Device(outputs, settings.TRIAL_ANSWER_MS, settings.ACT_ANSWER_MS)
    hang_guard = None
    now_ms, ticks = 0, time.ticks_ms()
    while True:
        data = port.read()
        ticks, ticks_before = time.ticks_ms(), ticks
        now_ms += time.ticks_diff(ticks, ticks_before)  # Ticks wrap; now_ms does not.
        outputs.update(now_ms)
        inputs.report(device, now_ms)
        if data:
            device.receive(data, now_ms)
        port.write(device.poll(now_ms))
        if hang_guard:
            hang_guard.feed()
        elif device.session:  # It cannot be stopped, and sooner it would get in flashing's way.
            hang_guard = machine.WDT(timeout=_HANG_MS)


def main() -> None:
    outputs = PinOutputs()
    try:
        serve(outputs)
    finally:
        outputs.make_safe()


if __name__ == "__main__":
    main()
