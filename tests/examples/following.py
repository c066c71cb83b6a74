"""Reads the code blocks of a page of the manual, so that a test can follow it."""

import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())


def as_arguments(line):
    return [sys.executable, "-m", "rtclock", *shlex.split(line.partition("rtclock ")[2])]
