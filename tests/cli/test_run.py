import json
import logging
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import rtclock
from firmware_bridge import LidarEmulator
from rtclock.cli.live_view import draw_scan, live_view
from rtclock.cli.main import COMMANDS, main
from rtclock.cli.run_settings import gather_settings
from rtclock.engine.memory import read_state
from rtclock.engine.settings import EngineSettings
from rtclock.recordings.npz import save_recording
from rtclock.settings import settings_of

RUN = [sys.executable, "-m", "rtclock", "run", "--source", "sim"]


def test_json_has_the_runs_figures(cli, sim_model_file):
    ran = cli("run", "--source", "sim", "--model", sim_model_file, "--duration", 0.5, "--json")
    result = json.loads(ran.stdout)
    assert result["ticks"] + result["missed"] == 500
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
    with pytest.raises(SystemExit, match="1" if number == 9 else "0"):  # 1 is "cut off".
        main(["replay", str(tmp_path / "log")])


def test_a_full_disk_under_the_messages_does_not_stop_a_run(sim_model_file):
    with Path("/dev/full").open("w") as full:
        command = [*RUN, "--model", sim_model_file, "--duration", "0.2", "--json"]
        ran = subprocess.run(command, stderr=full, stdout=subprocess.PIPE)
    assert json.loads(ran.stdout)["ticks"] > 0


def test_a_terminal_gets_the_live_view(sim_model_file):
    ours, theirs = pty.openpty()
    command = [*RUN, "--model", sim_model_file, "--duration", "60"]
    options = {"stderr": theirs, "env": os.environ | {"TERM": "xterm", "COLUMNS": "100"}}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as run:
        os.close(theirs)
        shown = bytearray()
        while not re.search(rb"(?s)m ahead.*sensor", shown):
            shown += os.read(ours, 65536)
        run.terminate()
    os.close(ours)
    assert run.returncode == 0
    assert b"lateness" in shown


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`rtclock run` in this process and a new folder. Returns its figures, and what it said.

    With `until`, Ctrl-C ends it once that is true of its loop.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("rtclock"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("rtclock"), "level", logging.NOTSET)

    @contextmanager
    def watching(until, loop):
        def look():
            is_done = until(loop)
            refresh()
            if is_done:
                signal.raise_signal(signal.SIGINT)

        with live_view(loop) as refresh:
            yield look
        assert until(loop)

    def call(arguments, config="", until=None):
        if until:
            monkeypatch.setattr("rtclock.cli.live_view.live_view", partial(watching, until))
            arguments += " --duration 60"
        Path("run.toml").write_text(f"lock_all_memory = false\n{config}")
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["run", *arguments.split(), "--config", "run.toml", "--json"])
        printed, said = capsys.readouterr()
        return json.loads(printed), said

    return call


@pytest.fixture
def learned_state(sim_model, tmp_path):
    task = rtclock.FixedIntervalTask(period_s=7)
    engine = rtclock.Engine(sim_model, tick_s=0.05, learners=["period"], fixed_interval=task)
    for _ in range(6000):
        engine.step()
    engine.save(tmp_path / "state")
    assert saved_period_s(tmp_path / "state") == pytest.approx(7, rel=0.05)
    return tmp_path / "state"


def saved_period_s(path):
    learner, step_s, _ = read_state(path).learners["period_learner"]
    return learner.period * step_s


def test_a_real_sensor_invents_no_rewards_and_keeps_a_learned_period(run, learned_state):
    period_s, saved_ns = saved_period_s(learned_state), learned_state.stat().st_mtime_ns
    with LidarEmulator("ld06", "port"):
        result, said = run(
            "--source ld06:port --state state", until=lambda loop: loop.timing().scans > 5
        )
    assert (result["scans"] > 0, result["acts"], "made up" in said) == (True, 0, False)
    assert learned_state.stat().st_mtime_ns > saved_ns
    assert saved_period_s(learned_state) == pytest.approx(period_s)


@pytest.mark.parametrize(
    ("options", "made_up"),
    [("", True), ("--state state", False), ("--state state --task fixed-interval", True)],
)
def test_a_run_says_when_rewards_are_made_up(run, sim_model_file, options, made_up):
    _, said = run(f"--source sim --model {sim_model_file} --duration 0.1 {options}")
    assert ("made up" in said) == made_up


def test_a_frozen_run_changes_nothing_on_disk(run, learned_state):
    def files():
        kept = set(Path().iterdir()) - {Path("run.toml")}
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in kept}

    rtclock.calibrate(rtclock.SimulatedRobot(seed=7).record(60)).save("other.npz")
    before = files()
    options = "--model other.npz --state state --frozen --task fixed-interval --duration 0.3"
    assert run(f"--source sim {options}", "save_every_s = 0.02")[0]["ticks"] > 0
    assert files() == before


def test_a_law_that_never_returns_ends_the_run_with_an_error(sim_model_file, tmp_path):
    law = "def stuck(robot):\n    while robot.now.scans:\n        robot.commands[0] += 1e-30\n"
    (tmp_path / "law.py").write_text(law)
    command = [*RUN, "--model", sim_model_file, "--law", "law.py:stuck", "--duration", "4"]
    runs = [
        subprocess.Popen(
            [*command, "--priority", "0", pacing], cwd=tmp_path, stderr=subprocess.PIPE
        )
        for pacing in ("--no-soft", "--soft")
    ]
    try:
        for each in runs:
            last_line = each.communicate(timeout=100)[1].splitlines()[-1]
            assert (each.returncode, last_line[:6], b"law" in last_line) == (1, b"error:", True)
    finally:
        for each in runs:
            each.kill()


@pytest.mark.deadline
def test_a_recording_is_played_to_its_last_scan(run, sim_model_file):
    save_recording("scans.npz", rtclock.SimulatedRobot().record(1.2))
    result, said = run(f"--source scans.npz --model {sim_model_file}")
    assert (result["scans"], "ended" in said) == (12, True)


def test_a_law_steers_the_simulator_by_its_parameters(run, sim_model_file):
    Path("law.py").write_text(
        "import rtclock\n"
        "@rtclock.control_law(params={'turn': 0.0, 'gain': 0.0})\n"
        "def spin(robot):\n"
        "    robot.commands[1] = robot.params.gain * robot.params.turn\n"
    )
    options = f"--source sim --model {sim_model_file} --law law.py:spin --rate 100"
    config = "[params]\nturn = 0.4\ngain = 2\n[engine]\nmiss_budget = 1"

    def has_turned(loop):
        now = loop.snapshot()
        return now.commands[1] == -0.8 and now.motion and now.motion.heading_rad < -0.4

    motion = run(f"{options} --param turn=-0.4", f"{config}\nhole_s = 5", has_turned)[0]["motion"]
    assert abs(motion["x_m"]) + abs(motion["y_m"]) < 0.1


def test_a_robot_that_sees_its_own_posts_is_told_the_body_with_which_it_drives(run, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "recordings" / "files" / "posts.npz", ".")
    Path("law.py").write_text(
        "def creep(robot):\n    robot.commands[0] = robot.clearance(0.5) > 0.6"
    )
    monkeypatch.setattr("rtclock.runtime.watch._STANDING_S", 0.2)
    options = "--source posts.npz --law law.py:creep --rate 100"
    config = "[engine]\nmiss_budget = 1\nhole_s = 5"
    result, said = run(options, config)
    (body,) = re.findall(r"warning: the robot stands: .* --body (.*)", said)
    assert result["blocked"] == "itself"
    assert run(f"{options} --body {body}", config, lambda loop: loop.snapshot().commands[0])


def test_a_body_is_a_table_or_a_text(tmp_path):
    (config := tmp_path / "run.toml").write_text(
        'source = "sim"\n[body]\nfront_m = 0.1\nback_m = 0.2\nwidth_m = 0.3'
    )
    bodies = [gather_settings(config, {"": given}) for given in ({}, {"body": "1,2,3"})]
    bodies = [each.engine_settings().body for each in bodies]
    assert bodies == [rtclock.Body(0.1, 0.2, 0.3), rtclock.Body(1, 2, 3)]


def test_a_callback_that_fails_ends_the_run_with_its_error(run):
    Path("law.py").write_text("def ahead(robot):\n    robot.commands[0] = 1.0")
    Path("motors.py").write_text("def drive(outputs):\n    1 / (1 - outputs[0])")
    Path("run.toml").write_text("lock_all_memory = false\n[engine]\nmiss_budget = 1")
    options = "--source sim --law law.py:ahead --link motors.py:drive --config run.toml"
    with pytest.raises(SystemExit, match=r"^error: .*on_commands failed.*ZeroDivisionError"):
        main(["run", *options.split(), "--duration", "600"])


def test_a_zone_in_the_settings_shows_its_next_opening(run, sim_model_file, monkeypatch):
    zone = rtclock.Zone(from_deg=-10, to_deg=10, far_m=0.1, in_view=False)
    engine, now_s = rtclock.Engine(learners=[], zones={"door": zone}), time.time()
    for ago_s in range(6000, 0, -5):
        engine.schedules["door"].observe(now_s - ago_s, (-ago_s - 300) % 600 < 100)
    engine.save("state")
    monkeypatch.setattr("rtclock.cli.live_view._PLAIN_EVERY_S", 0)
    config = "[zones.door]\nfrom_deg = -10\nto_deg = 10\nfar_m = 0.1\nin_view = false"
    result, said = run(
        f"--source sim --model {sim_model_file} --state state",
        config,
        until=lambda loop: loop.snapshot().zones["door"].opens_s > 0,
    )
    assert re.search(r"zone door: unseen; next opens in [2-5] min", said)
    assert result["zones"]["door"]["opens_s"] == pytest.approx(now_s + 300, abs=20)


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
    settings = gather_settings(config, {"": {"rate_hz": 200.0}, "engine": {"frozen": True}})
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
    engine = gather_settings(None, {"": {"source": "sim"} | options}).engine_settings()
    assert engine.learners == learners
    assert (bool(engine.discrimination), bool(engine.fixed_interval)) == built_in


def test_an_engine_setting_that_a_file_cannot_give_says_so_in_its_meaning():
    meanings = {each.name: each.meaning for each in settings_of(EngineSettings)}
    for name, instead in (("body", "[body]"), ("seed", "seed"), ("zones", "[zones.NAME]")):
        assert f"a settings file has a top-level `{instead}`" in meanings[name]
        with pytest.raises(rtclock.InputError, match=re.escape(f"use a top-level {instead}")):
            gather_settings(None, {"": {"source": "sim"}, "engine": {name: 1}})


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
        ("run --source sim --config run.toml", "[engine]\ntick_s = 1", "top-level rate_hz"),
        ("run --source sim --config run.toml", "[discrimination]\npause = 5", "pause"),
        ("run --source sim --config run.toml", "rate_hz = ", "not a TOML"),
        ("run --source sim --param speed=1", "", "--law"),
        ("run --source sim --param speed", "", "NAME=NUMBER"),
        ("run --source sim --view here", "", "HOST:PORT"),
        ("run --source sim --record log --record-mb 0", "", "record.mb"),
        ("run --source sim --body 0.3", "", "FRONT,BACK,WIDTH"),
        ("run --source sim --link motors.py:drive", "", "names no file"),
        ("run --source sim --link ros2:/cmd_vel", "", "--law"),
        ("run --source ros2:/scan --max-speed 1", "", "--link"),
        ("run --source sim --tf", "", "ros2:"),
        ("run --source ros2:/scan -r a:=b", "", "--ros-args"),
        ("emulate ld06", "", "--port"),
        ("emulate rig --port p --door 3", "", "--door"),
        ("emulate ros --port p", "", "--port"),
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


@pytest.mark.deadline
def test_latency_fails_only_when_a_budget_is_broken(cli, tmp_path):
    plot = ["--plot", tmp_path / "tails.png", "--load", "python"]
    within = cli("latency", "--duration", 0.2, "--max-missed", 200, "--json", *plot)
    over = cli("latency", "--duration", 0.2, "--max-lateness-us", 0, "--no-spin", "--no-reactions")
    assert (within.returncode, over.returncode) == (0, 1)
    assert json.loads(within.stdout)["hardware"]["cores"] == os.cpu_count()
    for reaction in ("tone_to_answer", "packet_to_command", "packet_to_rig"):
        assert 0 < json.loads(within.stdout)[reaction]["p50_ms"] < 500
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
