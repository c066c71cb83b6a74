import csv
import io
import json
import math

import numpy as np
import pytest

import rtclock
from rtclock import DiscriminationTask, InputError, TimingAgent, reproduce
from rtclock.cli.main import main
from rtclock.experiments import learning_speed
from rtclock.experiments.claims import Claim, all_hold, either, gap
from rtclock.experiments.psychometrics import choices, fit_curve
from rtclock.experiments.report import Result
from rtclock.experiments.training import draw_trials, play
from rtclock.models.agents.timing_agent import AgentSettings
from rtclock.trial_table import DISCRIMINATION_COLUMNS, table, write_csv

BRIEF = {"seeds": 2, "trials": 20, "pause_s": 5.0, "reward_probabilities": [0.5]}
OU = {"world": "ou", "channels": 30}


def verdicts(result):
    return [claim.holds for claim in result.claims]


def test_conditioning_reproduces_and_its_verdicts_can_fail():
    assert all(verdicts(reproduce("conditioning", seeds=4)))
    assert not any(verdicts(reproduce("conditioning", learning_rate=0, **BRIEF)))


def test_exact_ou_input_is_unbiased_and_scalar(tmp_path):
    few = {"channels": 60, "scan_hz": 8.0}
    settings = {"lidar": few | OU, "lidar_paper": few, "lidar_trials": 2}
    result = reproduce("scalar", tmp_path, intervals_s=[0.375, 1.5, 6], **settings)
    assert result.measures["ou_worst_bias"] < 0.05
    assert 0.9 < result.measures["ou_exponent"] < 1.1
    assert verdicts(result)[:2] == [True, True]


def test_discrimination_learns_fits_the_mice_and_writes_the_shared_columns(tmp_path):
    settings = {"seeds": 2, "episodes": 300, "printed_episodes": 4000, "noise_seeds": 0}
    result = reproduce("discrimination", tmp_path, senses=OU, **settings)
    assert result.measures["accuracy"] > 0.85
    assert result.measures["printed_accuracy"] < 0.5 < result.measures["reordered_accuracy"]
    assert result.measures["mouse_like_weber_ratio"] == pytest.approx(0.145, abs=0.03)
    rows = list(csv.DictReader((tmp_path / "discrimination-trials.csv").read_text().splitlines()))
    assert len(rows) == 600
    assert tuple(rows[0])[-len(DISCRIMINATION_COLUMNS) :] == DISCRIMINATION_COLUMNS
    assert len(list(tmp_path.glob("*.png"))) == 5
    assert [claim.holds for claim in result.claims if "A fit" in claim.claim] == [None]


def test_a_faster_lidar_world_feels_longer(tmp_path):
    result = reproduce("context", tmp_path, seeds=2, episodes=100, trials=3)
    assert result.tables["speeds"]["perceived_over_true"] == pytest.approx([0.5, 1, 2], rel=0.25)
    assert (np.diff(result.tables["speeds"]["share_long"]) > 0).all()
    assert False not in verdicts(result)


def test_felt_time_follows_the_whole_world_but_not_the_people_alone(tmp_path):
    brief = {"seeds": 1, "wait_s": 3, "tolerance": 0.25, "episodes": 40, "trials": 15}
    result = reproduce("felt-time", tmp_path, speeds=[2], **brief)
    trials, measures = result.tables["trials"], result.measures
    assert measures["felt_clock_world_event"] > 0.7 > measures["wall_clock_world_event"]
    assert measures["distance_clock_world_event"] > 0.3
    felt = (trials["changed"] == "people") & (trials["clock"] == "felt")
    assert trials["reward"][felt & (trials["event"] == "world")].mean() < 0.3
    assert verdicts(result)[3:5] == [False, False]
    assert verdicts(reproduce("felt-time", **brief | {"episodes": 1, "trials": 2})) == [None] * 6


def test_a_verdict_that_turns_on_a_guess_shows_both_outcomes():
    yes, no = (Claim("A paper", "It grows", *each) for each in (("by 2", True), ("by 0", False)))
    assert either("rate", {"rate 1": yes, "rate 2": yes}) == yes
    told = str(Result("name", "title", claims=[either("rate", {"rate 1": no, "rate 2": yes})]))
    assert "[DEPENDS on rate]" in told
    assert "With rate 1 it does not hold: by 0. With rate 2 it holds: by 2." in told


def test_a_gap_must_stand_clear_of_the_spread_over_seeds():
    assert gap([0.03, 0.04, 0.03]).above_zero is True
    assert gap([0.13, -0.06, 0.03]).above_zero is None
    assert gap([0.03]).above_zero is None
    assert gap([-0.03]).above_zero is False
    assert [all_hold(True, each) for each in (True, None, False)] == [True, None, False]
    assert all_hold(None, False) is False


def test_psychometric_points_have_counts_and_wilson_intervals():
    actions = ["long"] * 8 + ["short"] * 2 + ["wait"]
    points = choices(table(interval_s=1.0, answered=True, action=actions))
    found = [points[name][0] for name in ("share_long", "low", "high", "trials")]
    assert found == pytest.approx([0.8, 0.490, 0.943, 10], abs=1e-3)


def test_figures_come_as_pdf_and_svg(tmp_path):
    reproduce("conditioning", tmp_path, formats=["pdf", "SVG"], **BRIEF)
    assert (tmp_path / "conditioning-surprises.pdf").read_bytes().startswith(b"%PDF")
    assert ">TD error</text>" in (tmp_path / "conditioning-surprises.svg").read_text("utf-8")
    assert not list(tmp_path.glob("*.png"))


def test_a_shorter_sweep_leaves_only_the_new_runs_and_the_users_files(tmp_path):
    def files_after(**options):
        reproduce("conditioning", tmp_path, figures=False, **BRIEF, **options)
        return {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}

    plain, short = files_after(), files_after(sweep={"discount": [0.7, 0.8]})
    files_after(sweep={"discount": [0.6, 0.7, 0.8, 0.9]})
    mine = {"conditioning-notes.csv", "conditioning-4/conditioning-notes.csv"}
    for name in mine:
        (tmp_path / name).write_text("mine")
    assert files_after(sweep={"discount": [0.7, 0.8]}) == short | mine | {"conditioning-4"}
    assert files_after() == plain | mine | {"conditioning-4"}


def test_the_default_agent_meets_its_targets_and_a_slow_one_does_not():
    def judged(settings, seeds):
        runs = learning_speed.measure_learning(settings, range(seeds))
        return [claim.holds for claim in learning_speed.learning_claims(runs)]

    assert all(judged(AgentSettings(), 100))
    assert not any(judged(AgentSettings("paper"), 2))


def test_probes_and_uninformative_trials_are_not_learned_from():
    task, agent = DiscriminationTask(probe_probability=0.5, probes_s=[1.7]), TimingAgent()
    trials, before = draw_trials(task, 50, 0), agent.weights
    trials |= {"perceived_s": trials["interval_s"], "informative": trials["probe"]}
    kept = trials["probe"]
    played = play(agent, task, {name: column[kept] for name, column in trials.items()}, 0)
    assert set(played["outcome"]) == {"probe"}
    np.testing.assert_array_equal(agent.weights, before)
    assert "uninformative" in play(agent, task, trials, 0)["outcome"]


def test_the_fit_recovers_a_logistic_curve():
    seconds = np.linspace(0.5, 3, 9)
    curve = fit_curve(table(interval_s=seconds, share_long=1 / (1 + np.exp(4 * (2 - seconds)))))
    assert curve.weber_ratio == pytest.approx(math.log(3) / 8, rel=1e-4)


def test_stored_settings_repeat_a_run_and_another_seed_does_not(tmp_path):
    first = reproduce("conditioning", tmp_path, figures=False, seed=5, **BRIEF)
    config = tmp_path / "conditioning-settings.toml"
    assert reproduce("conditioning", config=config).measures == first.measures
    assert reproduce("conditioning", config=config, seed=9).measures != first.measures
    stored = json.loads((tmp_path / "summary-conditioning.json").read_text("utf-8"))
    assert (stored["version"], stored["settings"]["seed"]) == (rtclock.__version__, 5)
    assert first.claims[0].measured in (tmp_path / "summary-conditioning.md").read_text("utf-8")


def test_a_file_sweeps_one_setting_and_options_override_it(tmp_path, capsys):
    config = tmp_path / "settings.toml"
    config.write_text("seeds = 1\n[conditioning]\ntrials = 9\n[sweep]\ndiscount = [0.9, 0.98]\n")
    command = ["reproduce", "conditioning", "--config", str(config), "--out", str(tmp_path)]

    def printed(*options):
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--json", *options])
        return json.loads(capsys.readouterr().out)

    swept = printed("--set", "trials=12")
    low, high = swept["parts"].values()
    assert (low["settings"]["discount"], low["settings"]["trials"]) == (0.9, 12)
    assert low["measures"]["cue_error"] < high["measures"]["cue_error"]
    assert (tmp_path / "conditioning-sweep.png").exists()
    assert not printed("--no-figures", "--set", "discount=0.5")["parts"]
    parts = printed("--no-figures", "--sweep", "conditioning.width=0.1,0.2")["parts"]
    assert list(parts) == ["width = 0.1", "width = 0.2"]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("scalr", {}, "Try: scalar"),
        ("scalar", {"trails": 5}, "no setting 'trails'"),
        ("all", {"episodes": 100}, "scalar has no setting 'episodes'"),
        ("context", {"task": {"boundry_s": 1}}, "'task.boundry_s'"),
        ("context", {"task": {"boundary_s": 9}}, "boundary_s"),
        ("context", {"agent": {"discount": 2}}, "discount"),
        ("context", {"episodes": "many"}, "episodes"),
        ("context", {"senses": {"scan_hz": 1}}, "scan_hz"),
        ("conditioning", {"trials": 10**12}, "trials"),
        ("conditioning", {"formats": "docx"}, "png, pdf, svg"),
        ("felt-time", {"speeds": [1]}, "other than 1"),
        ("felt-time", {"wait_s": 1e9}, "scans"),
        ("conditioning", {"seeds": 0}, "seeds"),
        ("conditioning", {"step_s": math.nan}, "step_s"),
        ("conditioning", {"reward_probabilities": [1.5]}, "reward_probabilities"),
        ("scalar", {"intervals_s": [1, math.inf]}, "intervals_s"),
        ("scalar", {"lidar_trials": 1}, "lidar_trials"),
        ("context", {"speeds": [0, 1]}, "speeds"),
        ("discrimination", {"noise_seeds": -1}, "noise_seeds"),
        ("felt-time", {"tolerance": 1}, "tolerance"),
        ("fixed-interval", {"oscillators": [1]}, "oscillators"),
        ("fixed-interval", {"step_s": 5e-324}, "step_s"),
        ("peak", {"period_multiples": []}, "period_multiples"),
        ("conditioning", {"sweep": {"seed": [1], "trials": [1]}}, "one setting"),
        ("conditioning", {"sweep": {"discount": [0.5, 7]}}, "discount"),
    ],
)
def test_bad_settings_are_refused_by_name_before_anything_is_written(
    tmp_path, name, settings, words
):
    with pytest.raises(InputError, match=words):
        reproduce(name, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_without_matplotlib_one_line_says_how_to_add_it(tmp_path, monkeypatch):
    monkeypatch.setattr("rtclock.errors.find_spec", lambda module: None)
    with pytest.raises(SystemExit, match=r"^error: This needs matplotlib.*\[plot\].*$"):
        main(["reproduce", "conditioning", "--out", str(tmp_path)])


def test_csv_leaves_nan_blank_and_keeps_text_as_text():
    file = io.StringIO()
    write_csv(file, table(name=["=1+1", "a,b"], value=[-1.5, math.nan], flag=True))
    assert file.getvalue() == 'name,value,flag\n\'=1+1,-1.5,1\n"a,b",,1\n'
