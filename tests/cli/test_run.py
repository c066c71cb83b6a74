import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rtclock
from rtclock.cli.live_view import draw_scan
from rtclock.cli.main import COMMANDS, main
from rtclock.cli.run_settings import gather_settings
from tests.runtime.fakes import wait_until

RUN = [sys.executable, "-m", "rtclock", "run", "--source", "sim"]


def test_json_has_the_runs_figures(cli, sim_model_file):
    ran = cli("run", "--source", "sim", "--model", sim_model_file, "--duration", 0.5, "--json")
    result = json.loads(ran.stdout)
    assert result["ticks"] + result["missed"] == 500
    assert result["scans"] > 0
    assert 0 < result["cpu_share"] < 1
    assert result["episodes"] == result["correct"] == 0
    for name in ("lateness_us", "step_us"):
        assert list(result[name]) == ["p50", "p99", "p999", "max"]
        assert list(result[name].values()) == sorted(result[name].values())


@pytest.mark.filterwarnings("ignore:.*is cut off")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_service_reports_ready_and_any_signal_leaves_usable_files(
    sim_model_file, tmp_path, number
):
    (tmp_path / "run.toml").write_text("save_every_s = 0.02")
    files = [
        "--model",
        sim_model_file,
        "--state",
        "state",
        "--record",
        "log",
        "--config",
        "run.toml",
    ]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(120)
        environment = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "notify")}
        run = subprocess.Popen(
            [*RUN, *files], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
        )
        heard = [systemd.recv(99) for _ in range(12)]
        run.send_signal(number)
        printed = run.communicate(timeout=60)[0]
    assert heard == [b"READY=1"] + 11 * [b"WATCHDOG=1"]
    assert (run.returncode, b"lateness" in printed) == ((-9, False) if number == 9 else (0, True))
    engine = rtclock.Engine()
    engine.resume(tmp_path / "state")
    assert engine.model is not None
    with pytest.raises(SystemExit, match="0"):
        main(["replay", str(tmp_path / "log")])


def test_a_full_disk_under_the_messages_does_not_stop_a_run(sim_model_file):
    with Path("/dev/full").open("w") as full:
        command = [*RUN, "--model", sim_model_file, "--duration", "0.2", "--json"]
        ran = subprocess.run(command, stderr=full, stdout=subprocess.PIPE)
    assert json.loads(ran.stdout)["ticks"] > 0


def test_a_terminal_gets_the_live_view(sim_model_file):
    ours, theirs = pty.openpty()
    command = [*RUN, "--model", sim_model_file, "--duration", "1"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        shown = bytearray()
        wait_until(lambda: shown.extend(os.read(ours, 65536)) or b"sensor" in shown)
        os.close(ours), os.close(theirs)
    assert b"m ahead" in shown
    assert b"lateness" in shown


def test_a_post_ahead_and_to_the_left_is_drawn_there():
    picture, _ = draw_scan(np.array([1.9, np.inf, np.nan]), np.array([0.8, 2.0, 3.0]))
    rows = [row.replace("^", "\u2800") for row in picture.splitlines()]
    ((row, text),) = [(index, text) for index, text in enumerate(rows) if text.strip("\u2800")]
    assert row < len(rows) / 3
    assert len(text.rstrip("\u2800")) < len(text) / 3


def test_options_override_the_file(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        'source = "sim"\nrate_hz = 50\nseed = 3\n'
        "[engine]\nmin_gap_s = 1\n[fixed_interval]\nperiod_s = 9"
    )
    settings = gather_settings(config, {"rate_hz": 200.0, "seed": None, "engine": {"frozen": True}})
    engine = settings.engine_settings()
    assert (engine.tick_s, engine.min_gap_s, engine.frozen) == (0.005, 1, True)
    assert (engine.seed, settings.sensor.seed, engine.fixed_interval.period_s) == (3, 3, 9)


@pytest.mark.parametrize(
    ("options", "learners", "built_in"),
    [
        ({}, ("agent", "period"), (True, True)),
        ({"task": "fixed-interval"}, ("period",), (False, True)),
        ({"link": "port"}, (), (False, False)),
        ({"link": "port", "task": "discrimination"}, ("agent",), (False, False)),
        ({"link": "port", "task": "discrimination", "schedule": "host"}, ("agent",), (True, False)),
    ],
)
def test_the_task_and_the_link_decide_what_runs(options, learners, built_in):
    engine = gather_settings(None, {"source": "sim"} | options).engine_settings()
    assert engine.learners == learners
    assert (bool(engine.discrimination), bool(engine.fixed_interval)) == built_in


@pytest.mark.parametrize(
    ("arguments", "config", "cause"),
    [
        ("run", "", "--source"),
        ("run --source nowhere.bag", "", "nowhere.bag"),
        ("run --source ld06:no-port", "", "no-port"),
        ("run --source sim --model none.npz", "", "none.npz"),
        ("run --source sim --rate 0", "", "rate"),
        ("run --source sim --duration -1", "", "duration"),
        ("run --source sim --task juggling", "", "juggling"),
        ("run --source sim --law run.toml", "", "FILE.py:NAME"),
        ("run --source sim --config run.toml", "rat_hz = 5", "rat_hz"),
        ("run --source sim --config run.toml", "[engine]\ngap = 5", "gap"),
        ("run --source sim --config run.toml", "[discrimination]\npause = 5", "pause"),
        ("run --source sim --config run.toml", "rate_hz = ", "not a TOML"),
        ("replay run.toml", "rate_hz = 5 # not a log", "not an MCAP"),
        ("latency --load wind", "", "wind"),
    ],
)
def test_a_mistake_is_one_message_that_names_it(tmp_path, monkeypatch, arguments, config, cause):
    monkeypatch.chdir(tmp_path)
    Path("run.toml").write_text(config)
    with pytest.raises(SystemExit, match=f"^error: .*{cause}"):
        main(arguments.split())


def test_help_lists_every_command_without_loading_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "rtclock", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"  {name} " in ran.stdout for name in COMMANDS)
    assert "numpy" not in ran.stderr


def test_latency_fails_only_when_a_budget_is_broken(cli, tmp_path):
    plot = ["--plot", tmp_path / "tails.png", "--load", "python"]
    within = cli("latency", "--duration", 0.2, "--max-missed", 200, "--json", *plot)
    over = cli("latency", "--duration", 0.2, "--max-lateness-us", 0, "--no-spin")
    assert (within.returncode, over.returncode) == (0, 1)
    assert json.loads(within.stdout)["hardware"]["cores"] == os.cpu_count()
    assert (tmp_path / "tails.png").read_bytes().startswith(b"\x89PNG")
    assert "--max-lateness-us" in over.stderr


def test_the_demo_learns(cli):
    result = json.loads(cli("demo", "--duration", 0.3, "--json").stdout)
    assert result["accuracy"] > 0.8
    for row in result["durations"][1:]:
        assert row["median_s"] == pytest.approx(row["true_s"], rel=0.25)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_systemd_unit_verifies():
    unit = Path(__file__).parents[2] / "deploy" / "rtclock.service"
    command = ["systemd-analyze", "verify", "--recursive-errors=no", unit]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
