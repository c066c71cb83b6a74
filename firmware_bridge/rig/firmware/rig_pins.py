# mypy: disable-error-code="import-not-found"
"""The board's inputs, debounced, and its outputs, within their duty limits."""

import rig_settings as settings
from machine import PWM, Pin
from rig_protocol import FULL_SCALE, Outputs

_FULL_DUTY = 65535


class Input:
    """A change counts once the level has been steady for DEBOUNCE_MS."""

    def __init__(self, pin: int | None) -> None:
        pull = Pin.PULL_UP if settings.INPUTS_ACTIVE_LOW else Pin.PULL_DOWN
        self._pin = None if pin is None else Pin(pin, Pin.IN, pull)
        self._active = self._level = self._read()  # Active at power-up is no event.
        self._changed_ms = 0

    def _read(self) -> bool:
        return self._pin is not None and bool(self._pin.value()) != settings.INPUTS_ACTIVE_LOW

    def onset_ms(self, now_ms: int) -> int | None:
        """Once for each activation, the time at which it began."""
        level = self._read()
        if level != self._level:
            self._level, self._changed_ms = level, now_ms
        if level == self._active or now_ms - self._changed_ms < settings.DEBOUNCE_MS:
            return None
        self._active = level
        return self._changed_ms if level else None


class Pulse:
    """An output that spends its time high from an allowance, which refills at DUTY_LIMIT."""

    def __init__(self, pin: int, width_ms: int) -> None:
        self._pin = Pin(pin, Pin.OUT, value=0)
        self._width_ms = width_ms
        self._end_ms: int | None = None
        self._full_at_ms = 0

    def fire(self, size: int, now_ms: int) -> bool:
        width_ms = self._width_ms * size // FULL_SCALE
        full_at_ms = max(self._full_at_ms, now_ms) + int(width_ms / settings.DUTY_LIMIT)
        overdrawn = (full_at_ms - now_ms) * settings.DUTY_LIMIT > settings.BURST_MS
        if overdrawn or width_ms <= 0 or self._end_ms is not None:
            return False
        self._full_at_ms, self._end_ms = full_at_ms, now_ms + width_ms
        self._pin.value(1)
        return True

    def update(self, now_ms: int) -> None:
        if self._end_ms is not None and now_ms >= self._end_ms:
            self.stop()

    def stop(self) -> None:
        self._pin.value(0)
        self._end_ms = None


class Drive:
    def __init__(self, pwm_pin: int, reverse_pin: int | None) -> None:
        self._pwm = PWM(Pin(pwm_pin), freq=settings.PWM_HZ, duty_u16=0)
        self._reverse = None if reverse_pin is None else Pin(reverse_pin, Pin.OUT, value=0)

    def set(self, value: int) -> None:
        if self._reverse is None:
            value = max(value, 0)  # Standing still is nearer to reverse than forward is.
        else:
            self._reverse.value(int(value < 0))
        self._pwm.duty_u16(int(min(abs(value) / FULL_SCALE, settings.DRIVE_LIMIT) * _FULL_DUTY))


class PinOutputs(Outputs):
    def __init__(self) -> None:
        wired = [(name, pulse) for name, pulse in settings.PULSES.items() if pulse[0] is not None]
        self._pulses = {name: Pulse(*pulse) for name, pulse in wired}
        self._drives = [Drive(*pins) for pins in settings.DRIVES]

    def pulse(self, name: str, size: int, now_ms: int) -> bool:
        return name in self._pulses and self._pulses[name].fire(size, now_ms)

    def drive(self, channel: int, value: int) -> None:
        if 0 <= channel < len(self._drives):
            self._drives[channel].set(value)

    def make_safe(self) -> None:
        for pulse in self._pulses.values():
            pulse.stop()
        for drive in self._drives:
            drive.set(0)

    def update(self, now_ms: int) -> None:
        for pulse in self._pulses.values():
            pulse.update(now_ms)
