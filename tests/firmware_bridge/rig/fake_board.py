"""Runs under MicroPython: the real firmware, on faked pins and a clock that the test steps.

Each time the firmware reads the clock, the outputs go to the test as a line of JSON, and the test
answers with the time and the inputs.
"""

import json
import sys

firmware, overrides = sys.argv[1], json.loads(sys.argv[2])
port, control = (open(int(fd), "r+b") for fd in sys.argv[3:])  # noqa: SIM115, PTH123
TICKS_PERIOD = 1 << 30
inputs, outputs = {}, {}


def report():
    control.write(json.dumps(outputs).encode() + b"\n")


class Time:
    def ticks_ms(self):
        report()
        order = json.loads(control.readline())
        if order is None:
            raise KeyboardInterrupt
        inputs.update(order[1])
        return order[0] % TICKS_PERIOD

    def ticks_diff(self, later, earlier):
        return (later - earlier + TICKS_PERIOD // 2) % TICKS_PERIOD - TICKS_PERIOD // 2


class Machine:
    class Pin:
        IN, OUT, PULL_UP, PULL_DOWN = range(4)

        def __init__(self, number, mode=None, pull=None, value=None):
            self.name, self.idle = str(number), int(pull == self.PULL_UP)
            self.value(value)

        def value(self, level=None):
            if level is not None:
                outputs[self.name] = level
            return inputs.get(self.name, self.idle)

    class PWM:
        def __init__(self, pin, *, freq, duty_u16):
            self.duty_u16 = pin.value
            self.duty_u16(duty_u16)

    class WDT:
        def __init__(self, timeout):
            outputs["feeds"] = 0

        def feed(self):
            outputs["feeds"] += 1

    def UART(self, number, baudrate, *, tx, rx, txbuf, rxbuf):
        return port


sys.modules["time"], sys.modules["machine"] = Time(), Machine()
sys.path.insert(0, firmware)
for name, value in overrides.items():
    setattr(__import__("rig_settings"), name, value)
try:
    __import__("main").main()
except KeyboardInterrupt:
    report()
