"""Runs each example of docs/papers.md, which ends with a comment that gives what it prints."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "papers.md").read_text("utf-8")
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", PAGE)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_it_says(example, capsys):
    exec(example, {})
    assert capsys.readouterr().out == example.rpartition("# ")[2]
