import json
import re

import pytest

from rtclock import testing
from rtclock.cli.main import main
from rtclock.models.periodic.fixed_interval_task import interval_advance
from rtclock.primitives.jit import long_kernel
from rtclock.primitives.memory import header, load_acquire, store_release, view
from rtclock.primitives.ring import RING
from rtclock.testing import oscillators, rings
from rtclock.testing.rings import RACE


def check(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["check", *arguments])
    return end.value.code, capsys.readouterr().out


def test_it_reports_the_chosen_checks(capsys):
    code, out = check(capsys, "--only", "oscillators.the_task", "--seed", "7", "--json")
    report = json.loads(out)
    assert (code, report["passed"], report["seed"]) == (0, True, 7)
    assert [each["name"] for each in report["checks"]] == [
        "oscillators.the_task_matches_the_reference"
    ]
    assert "tick.histories" in check(capsys, "--list")[1]


def test_a_wrong_kernel_fails_with_the_smallest_case(capsys, monkeypatch):
    monkeypatch.setattr(
        oscillators,
        "interval_advance",
        lambda block, steps: interval_advance(block, min(steps, 39)),
    )
    code, out = check(capsys, "--only", "oscillators.the_task")
    assert "oscillators.the_task" in code
    assert re.search(r"FAILED.*assert .*period=1,\s+hold=0,", out, re.DOTALL)


@long_kernel
def publish_without_writing(race, ring, item):
    r, items = header(ring, RING), view(header(ring, RING).items)
    while not load_acquire(header(race, RACE), "stop"):
        index = r.written
        view(r.stamps)[index % len(items)] = index
        store_release(r, "written", index + 1)


@pytest.mark.parametrize("name", ["rings.no_item", "rings.a_lossless"])
def test_a_reader_that_gets_stale_bytes_fails(name, capsys, monkeypatch):
    monkeypatch.setattr(rings, "write_items", publish_without_writing)
    code, out = check(capsys, "--only", name)
    assert code
    assert "In a ring of 1 items of 8 bytes, item" in out


def test_a_law_that_never_returns_is_reported(cli, tmp_path):
    (tmp_path / "law.py").write_text(
        "def seek(robot):\n"
        "    while robot.scan_m[int(robot.commands[0])] > 1:\n"
        "        robot.commands[0] = (robot.commands[0] + 1) % robot.scan_m.size\n"
    )
    result = cli("check", "--law", f"{tmp_path / 'law.py'}:seek")
    assert result.returncode == 1
    assert "seek did not return.\nhistory = [\n    Scene()," in result.stdout


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--only", "nothing"], "Try rings"),
        (["--stop-m", "1"], "name one with --law"),
        (["--law", "a.py:b", "--width-m", "1"], "--stop-m"),
        (["--effort", "0"], "--effort must be above 0"),
    ],
)
def test_mistakes_get_advice(arguments, advice, capsys):
    assert advice in check(capsys, *arguments)[0]


def test_without_hypothesis_it_names_the_extra(capsys, monkeypatch):
    monkeypatch.setattr("rtclock.errors.find_spec", lambda name: None)
    assert "[check]" in check(capsys)[0]


def test_the_packages_example_runs():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", testing.__doc__, re.DOTALL)), names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert len(tests) == 3
    for test in tests:
        test()
