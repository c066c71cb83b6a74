"""Follows docs/board.md, with shorter measurements than it asks for."""

import re
import subprocess

import pytest

from rtclock.primitives import libc
from tests.examples.following import as_arguments, blocks

DOCTOR, LATENCY, CHECK, RINGS = blocks("board.md", "sh")


def printed_by(line, folder):
    ran = subprocess.run(
        as_arguments(line), cwd=folder, capture_output=True, text=True, timeout=900
    )
    assert ran.returncode == 0, (line, ran.stdout, ran.stderr)
    return ran.stdout


@pytest.mark.skipif(not libc.AVAILABLE, reason="The page is for 64-bit Linux.")
def test_the_page_leads_to_a_verdict_on_the_rate_and_on_the_code(tmp_path):
    assert re.search(r"(ok|advice) +kernel", printed_by(DOCTOR, tmp_path))

    timed = printed_by(f"{LATENCY} --duration 1", tmp_path)
    for row in "lateness", "step", "packet to command", "packet to rig", "tone to answer":
        assert re.search(rf"(?m)^{row} +p50 ", timed), timed
    assert re.match("This machine (holds|does not hold) 1000 Hz", timed.splitlines()[-1])
    assert (tmp_path / "latency.png").read_bytes().startswith(b"\x89PNG")

    names = printed_by(f"{CHECK} --list", tmp_path).split()
    checked = printed_by(f"{CHECK} --effort 0.01", tmp_path)
    assert re.findall(r"(?m)^ok +([\w.]+)", checked) == names
    assert f"{len(names)} passed" in checked

    assert len(re.findall(r"on [\d.]+ cores", printed_by(f"{RINGS} --effort 0.1", tmp_path))) == 2
