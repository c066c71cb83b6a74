"""Follows docs/study.md, from its first command to the result of its sweep."""

import re
import shlex
from pathlib import Path

import pytest

from rtclock.cli.main import main

PAGE = (Path(__file__).parents[2] / "docs" / "study.md").read_text("utf-8")


def blocks(language):
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", PAGE))


def test_the_page_leads_to_verdicts_figures_and_a_sweep(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(blocks("toml"))
    printed = []
    for line in blocks("sh").splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
        printed.append(capsys.readouterr().out)
    verdicts, defaults, swept = printed

    assert blocks("text") in verdicts
    assert verdicts.count("[holds]") == 4
    assert "conditioning-surprises.png" in Path("results/summary-conditioning.md").read_text()
    for figure in ("1.00 to 0.14", "0.63", "-0.065", "0.036"):
        assert figure in verdicts
        assert figure in PAGE

    assert "discount = 0.98" in defaults
    assert "With discount = 0.9, conditioning" in swept
    assert "reward_s = 0.8\n" in Path("sweep/conditioning-1/conditioning-settings.toml").read_text()
    assert Path("sweep/conditioning-sweep.pdf").exists()

    exec(blocks("python"), {})
    assert capsys.readouterr().out == "True\n"
