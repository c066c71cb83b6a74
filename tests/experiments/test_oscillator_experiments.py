from dataclasses import replace

import numpy as np
import pytest

from rtclock import InputError, reproduce
from rtclock.experiments.fixed_interval_targets import CONDITIONS, Run, judge, score
from rtclock.trial_table import stack


@pytest.mark.parametrize("condition", CONDITIONS, ids=lambda condition: condition.name)
def test_the_period_learner_keeps_its_promise(condition):
    scores = stack(score(condition, seed) for seed in range(7000, 7020))
    assert judge(condition, scores).holds
    assert not judge(replace(condition, actions=1.0), scores).holds


def test_convergence_waits_for_both_recall_and_few_actions():
    searching, lost, settled = [100, 100, 1, 1], [100, 1, 1, 0], [100, 1, 1, 1]
    assert Run(np.array([searching] * 3 + [settled] * 30)).convergence == 3
    assert Run(np.array([lost] * 7 + [settled] * 30)).convergence == 5
    assert Run(np.array([lost] * 30)).convergence == 30


def test_fixed_interval_sets_the_learners_side_by_side(tmp_path):
    small = {"oscillators": [20, 50], "period_multiples": [0.2, 0.3], "intervals": 100}
    result = reproduce("fixed-interval", tmp_path, seeds=2, **small)
    assert result.measures["uniform_recall"] < 0.5 < result.measures["period_learner_recall"]
    trials = result.tables["trials"]
    assert trials["trial"].size == (2 * 2 + 2) * 2 * 2 * 100
    assert (trials["reward"] <= trials["offered"]).all()
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_the_peak_sits_at_the_criterion_and_is_scalar(tmp_path):
    result = reproduce("peak", tmp_path, oscillators=500, period_multiples=[1, 4])
    assert all(claim.holds for claim in result.claims)
    assert result.measures["width_over_criterion"] == pytest.approx(0.1, abs=0.02)
    assert (tmp_path / "peak-responses.png").is_file()


def test_without_noise_the_scalar_claim_fails():
    result = reproduce("peak", seeds=1, oscillators=500, period_multiples=[1, 4], memory_noise=0)
    assert [claim.holds for claim in result.claims if "in proportion" in claim.claim] == [False]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("fixed-interval", {"oscillators": []}),
        ("fixed-interval", {"intervals": 10**9}),
        ("fixed-interval", {"step_s": 5}),
        ("peak", {"step_s": 1}),
        ("peak", {"period_multiples": [1e9]}),
    ],
)
def test_impossible_settings_are_refused(name, settings):
    with pytest.raises(InputError):
        reproduce(name, **settings)


def test_too_small_a_bank_is_named_as_the_cause_of_false_peaks():
    claims = reproduce("peak", seeds=1, oscillators=50, period_multiples=[1], trials=1).claims
    assert [each.holds for each in claims if "enough oscillators" in each.claim] == [False]


def test_one_seed_gives_no_verdict_on_the_spread_between_seeds():
    claims = reproduce("fixed-interval", seeds=1, intervals=4, targets=False).claims
    assert [each.holds for each in claims if "SD" in each.claim] == [None]
