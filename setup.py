"""pyproject.toml describes the project. This only stops an install that is bound to fail."""

import sys

from setuptools import setup

if sys.maxsize <= 2**32:
    sys.exit(
        "rtclock needs a 64-bit system and Python, because Numba has no 32-bit builds. "
        "On a Raspberry Pi, install the 64-bit Raspberry Pi OS."
    )

setup()
