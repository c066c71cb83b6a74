import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def printed_by(name):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / name], text=True, timeout=300
    )


def numbers(pattern, text):
    return [float(each) for each in re.search(pattern, text).groups()]


def test_own_loop():
    correct, episodes = numbers(r"(\d+) of (\d+) answers", printed_by("own_loop.py"))
    assert correct > 0.8 * episodes > 70


def test_background_loop():
    longer_s, shorter_s = numbers(
        r"(?s)seconds=([\d.]+).*seconds=([\d.]+)", printed_by("background_loop.py")
    )
    assert 6 > longer_s > shorter_s > 1


def test_door_law():
    pattern = r"(?s)stopped ([\d.]+) m from the wall, ([\d.]+) m .* every ([\d.]+) s"
    assert numbers(pattern, printed_by("door_law.py")) == pytest.approx([0.5, 0.6, 2.0], abs=0.3)


def test_the_readmes_python_runs(tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())
    assert blocks
    for block in blocks:
        subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True, timeout=300)
