"""`rtclock forecast` on tables as people export them."""

import json
import re
import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from rtclock import InputError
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
        ("Exported,2026-04-03\nRows,50\ntime,state", lambda t, s: f"{t},{s:e}", {}),
        ("time,state", lambda t, s: f"{t:%Y%m%d%H%M%S},{s}", {}),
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
        ("", "two rows or more"),
        ("time,a\nMon 02/03/2026 9:00,1\nTue 03/03/2026 9:00,0", "--day-first or --month-first"),
        ("time,a\n13/02/2026 9:00,1\n14/02/2026 9:00,0\n02/15/2026 9:00,1", "Line 4 .* day first"),
        ("time,state\n1,1\n2,0\ninf,1", "Line 4 has 'inf'"),
        ("t\0i\0m\0e\0", "UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, capsys, text, message):
    (tmp_path / "log.csv").write_text(text)
    assert re.search(message, run(capsys, "forecast", tmp_path / "log.csv"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"name": "cellar"}, "No row .* 'cellar'"), ({"open_word": "ajar"}, "never says 'ajar'")],
)
def test_an_option_that_matches_no_row_is_refused(tmp_path, options, message):
    log = written(tmp_path, "time,door,state", lambda t, s: f"{t},lab,{on(s)}")
    with pytest.raises(InputError, match=message):
        read_state_table(log, **options)


def test_a_huge_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(200_000_001)
    with pytest.raises(InputError, match="over 200 MB"):
        read_state_table(tmp_path / "log.csv")


def test_an_empty_state_is_a_gap_and_a_note_is_not(tmp_path):
    (tmp_path / "log.csv").write_text("time,state\n10,on\n20,\n30,on\n40,off\n4 rows,")
    table = read_state_table(tmp_path / "log.csv")
    np.testing.assert_equal(table[:2], ([10, 20, 30, 40], [1, np.nan, 1, 0]))


def test_a_name_is_the_same_however_its_accent_is_stored(tmp_path):
    names = ["Ku\u0308che", "K\u00fcche"]
    log = written(tmp_path, "time,room,state", lambda t, s: f"{t},{names[s]},{s}\n{t},Bad,0")
    assert read_state_table(log, name=names[0]).states.tolist() == STATES


def test_its_own_check_gives_full_credit_for_an_exact_machine(tmp_path, capsys):
    times_s = 1.8e9 + np.add.outer(600 * np.arange(30), [0, 200]).ravel()
    log = written(tmp_path, "time,open", "{},{}".format, times_s, [1, 0] * 30)
    assert json.loads(run(capsys, "forecast", log, "--json"))["skill"] > 0.95


def test_help_does_not_import_the_table_library():
    program = "import sys, rtclock.cli.forecast, rtclock.cli.run; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
