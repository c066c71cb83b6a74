"""`rtclock forecast` on tables as people export them, and the page that teaches it."""

import json
import re
import shlex
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rtclock.cli.main import main
from rtclock.recordings.state_table import read_state_table

# A shop in Berlin, open from 09:00 to 17:00 each day, across the start of daylight saving.
DAYS = pd.date_range("2026-03-09", "2026-04-02")
LOCAL = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in DAYS for hour in (9, 17)])
TIMES, STATES = LOCAL.tz_localize("Europe/Berlin"), [1, 0] * len(DAYS)
NEXT = datetime.fromisoformat("2026-04-03T09:00+02:00")
ZONE = ("--timezone", "Europe/Berlin")


def written(tmp_path, head, row, times=TIMES, states=STATES, step=1):
    rows = [row(time, state) for time, state in zip(times, states, strict=True)]
    (tmp_path / "log.csv").write_text("\n".join([head, *rows[::step]]) + "\n")
    return tmp_path / "log.csv"


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments)])
    return stop.value.code or capsys.readouterr().out


def on(state):
    return "on" if state else "off"


@pytest.mark.parametrize(
    ("head", "row", "options"),
    [
        ("time,state", lambda t, s: f"{t:%Y-%m-%d %H:%M},{'Open' if s else 'CLOSED'}", {}),
        ("", lambda t, s: f"{t.timestamp():.0f}\t{s}", {}),
        ("ts,value,battery", lambda t, s: f"{t.timestamp() * 1000:.0f},{s == 1},1", {}),
        ("Door log\n\nDatum;Zeit;Status", lambda t, s: f"{t:%d.%m.%Y;%H:%M:%S};{on(s)}\n;;", {}),
        ("When,Door", lambda t, s: f'"{t:%m/%d/%Y %I:%M %p}",{s}', {}),
        (
            "time,mode",
            lambda t, s: f"{t.isoformat()},{'Run' if s else 'idle'}",
            {"state": "Mode", "open_word": "run"},
        ),
        (
            "entity_id,state,last_changed",
            lambda t, s: f"a,{on(s)},{t.tz_convert(None).isoformat()}Z\nb,{on(not s)},{t}",
            {"name": "a"},
        ),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_each_export_gives_the_same_table(tmp_path, head, row, options, step):
    table = read_state_table(written(tmp_path, head, row, step=step), "Europe/Berlin", **options)
    assert table.times_s.tolist() == [time.timestamp() for time in TIMES]
    assert table.states.tolist() == STATES


@pytest.mark.parametrize("form", ["changes", "offsets", "samples", "unavailable"])
def test_it_names_the_day_and_the_next_opening_and_draws_them(tmp_path, capsys, form):
    times, states = TIMES, [on(state) for state in STATES]
    if form == "samples":
        times = pd.date_range(TIMES[0], TIMES[-1], freq="5min")
        states = [on(9 <= hour < 17) for hour in times.hour]
    if form == "unavailable":
        states[11] = form
    spelled = "%Y-%m-%dT%H:%M:%S%z" if form == "offsets" else "%Y-%m-%d %H:%M"
    log = written(tmp_path, "time,state", lambda t, s: f"{t:{spelled}},{s}", times, states)
    found = json.loads(run(capsys, "forecast", log, "--json", *ZONE * (form != "offsets")))
    opening = datetime.fromisoformat(found["next_opening"]["time"])
    assert abs((opening - NEXT).total_seconds()) < 300
    assert opening.utcoffset() == NEXT.utcoffset()
    assert (found["periods_s"], found["changes"]) == ([86_400], form != "samples")
    assert found["skill"] > 0.9
    assert log.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_its_own_check_gives_no_credit_for_a_door_with_no_schedule(tmp_path, capsys):
    times_s = 1.8e9 + np.cumsum(np.random.default_rng(0).exponential(600, 400))
    log = written(tmp_path, "time,open", "{},{}".format, times_s, [1, 0] * 200)
    found = json.loads(run(capsys, "forecast", log, "--json"))
    assert found["periods_s"] == []
    assert -0.2 < found["skill"] < 0.3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,a\n01/02/2026 9:00,1\n01/03/2026 9:00,0", "--day-first or --month-first"),
        ("time,a,b\n1,1,0\n2,0,1", "--state with one of a, b"),
        ("time,door,state\n1,x,1\n1,y,1\n2,x,0\n2,y,0", "--name with one of x, y"),
        ("time,state\n1,1\n2,1\n9,1\n50,0\n52,0", "--changes if each state holds"),
        ("time,state\n1,on\n2,off\n3,ajar", "Line 4 has 'ajar'"),
        ("time,state\n2026-01-01 9:00,1\n2026-01-02 9:00,0\n2026-01-33 9:00,1", "Line 4"),
        ("time,state\n46023.4,1\n46023.7,0", "spreadsheet"),
        ("time,state", "two rows or more"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, capsys, text, message):
    (tmp_path / "log.csv").write_text(text)
    assert message in run(capsys, "forecast", tmp_path / "log.csv")


def test_help_does_not_import_the_table_library():
    program = "import sys, rtclock.cli.forecast, rtclock.cli.run; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_page_runs_as_it_is_written(tmp_path, capsys, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "schedule.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(python|console)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            command, *printed = code.splitlines()
            first_words = [
                line.split()[0] for line in run(capsys, *shlex.split(command)[2:]).splitlines()
            ]
            assert first_words == [line.split()[0] for line in printed]
    assert names["shop"].next_opening(names["friday"]).time_s.strftime("%a") == "Mon"
    assert names["door"].expected_wait(410) == pytest.approx(10, abs=1)
