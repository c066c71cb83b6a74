"""The link to a microcontroller that senses tones and rewards and drives outputs."""

from pathlib import Path

FIRMWARE = Path(__file__).with_name("firmware")  # The MicroPython files, to copy to a board.
