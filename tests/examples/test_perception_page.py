"""Runs the Python of docs/perception.md, whose examples build on each other."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "perception.md").read_text("utf-8")


def test_the_examples_time_an_interval_feel_a_fast_world_and_follow_the_robot():
    names = {}
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", PAGE)), names)
    assert names["estimate"].informative
    assert names["estimate"].low < 3 < names["estimate"].high
    assert names["clock"].seconds == pytest.approx(60, rel=0.1)
    assert names["odometer"].quality > 0.7
