import copy
import pickle

import numpy as np
import pytest

from rtclock import InputError, OULikelihood, sample_ou
from rtclock.testing.likelihood import assert_matches_cholesky

TAUS_S = np.geomspace(0.1, 10, 256)
ROWS = np.array([[1.0, 0, 1], [0, 0, 1], [1, 1, 0]])


def fed(rows, **settings):
    ou = OULikelihood(len(rows[0]), 0.65, 0.1, TAUS_S, **settings)
    for row in rows:
        ou.update(row)
    return ou


@pytest.mark.parametrize("tau_s", [0.5, 2.0, 6.0])
def test_the_peak_is_at_the_true_interval(tau_s):
    ou = fed(sample_ou(np.linspace(0, tau_s, 30), 360, 0.65, 0.1, seed=3))
    assert TAUS_S[ou.log_likelihood().argmax()] == pytest.approx(tau_s, rel=0.08)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS.tolist(),
        [tuple(row) for row in ROWS.astype(int).tolist()],
        *(ROWS.astype(dtype) for dtype in ("?", "u1", "i8", "f2", "f4", ">f8", "g")),
        np.asfortranarray(ROWS),
        pickle.loads(pickle.dumps(ROWS)),
        np.ma.array(ROWS),
        ROWS[:, ::-1].copy()[:, ::-1],
        np.frombuffer(ROWS.tobytes()).reshape(3, 3),
        np.frombuffer(b" " + ROWS.tobytes(), offset=1).reshape(3, 3),
    ],
)
def test_any_real_sequence_is_a_sample(rows):
    assert (fed(rows).log_likelihood() == fed(ROWS).log_likelihood()).all()


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (np.zeros(4), r"shape \(3,\), not \(4,\)"),
        (np.zeros((3, 1)), r"not \(3, 1\)"),
        (np.zeros((1, 3)), r"not \(1, 3\)"),
        (1.0, r"not \(\)"),
        ([], r"not \(0,\)"),
        (np.array([1e9, np.nan, 0]), "channel 1 is nan"),
        ([0, 0, -np.inf], "channel 2 is -inf"),
        ([1e200, 0, 0], "channel 0 is 1e"),
        (["1", "2", "3"], "real numbers"),
        ([1, None, 3], "real numbers"),
        ([1, [2, 3], 4], "real numbers"),
        (np.ones(3, complex), "real numbers"),
    ],
)
def test_a_bad_sample_is_refused_and_changes_nothing(sample, message):
    ou = fed(ROWS)
    before = ou.block.bytes.copy()
    with pytest.raises(InputError, match=message):
        ou.update(sample)
    assert (ou.block.bytes == before).all()


def test_a_sample_too_many_is_refused_until_a_reset():
    ou = fed(ROWS, max_samples=3)
    before = ou.log_likelihood()
    with pytest.raises(InputError, match="max_samples = 3"):
        ou.update(ROWS[0])
    assert (ou.log_likelihood() == before).all()
    ou.reset()
    for row in ROWS:
        ou.update(row)
    assert (ou.log_likelihood() == before).all()


@pytest.mark.parametrize("cut", range(9))
def test_arrays_samples_and_read_outs_may_be_mixed(cut):
    rows = sample_ou(np.arange(20) * 0.1, 7, 0.65, 0.1)
    ou = fed(rows[:2])
    ou.extend(np.asfortranarray(rows[2 : 2 + cut]))
    ou.log_likelihood()
    ou.extend(rows[2 + cut :].tolist())
    assert ou.samples == len(rows)
    assert_matches_cholesky(ou, rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones(3), r"\(samples, 3\), not \(3,\)"),
        (np.ones((2, 4)), r"not \(2, 4\)"),
        ([*np.ones((8, 3)), [0, np.nan, 0]], "channel 1 is nan"),
        (np.ones((10, 3)), "max_samples = 12"),
    ],
)
def test_a_bad_array_is_refused_whole(rows, message):
    ou = fed(ROWS, max_samples=12)
    before = ou.block.bytes.copy()
    with pytest.raises(InputError, match=message):
        ou.extend(rows)
    assert (ou.block.bytes == before).all()


def test_one_sample_is_no_interval():
    with pytest.raises(InputError, match="at least 2 samples and has 1"):
        fed(ROWS[:1]).log_likelihood()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("channels", [0, 2.5, 10**9]),
        ("decay_per_s", [0, -1, np.nan, 1e-30, 1e308]),
        ("noise", [-0.1, np.inf, "0.1"]),
        ("taus_s", [[], 1.0, [[1.0]], [0, 1], [-1], [1, np.nan], [np.inf], ["a"]]),
        ("max_samples", [1, 10.0, 10**12]),
    ],
)
def test_impossible_parameters_are_named(name, values):
    good = {"channels": 3, "decay_per_s": 0.65, "noise": 0.1, "taus_s": TAUS_S}
    for value in values:
        with pytest.raises(InputError, match=name):
            OULikelihood(**good | {name: value})


def test_it_shares_no_memory_with_its_caller():
    taus_s, row = TAUS_S.copy(), np.empty(3)
    ou = OULikelihood(3, 0.65, 0.1, taus_s)
    taus_s[:] = 1
    for values in ROWS:
        row[:] = values
        ou.update(row)
    ou.log_likelihood()[:] = 0
    assert (ou.log_likelihood() == fed(ROWS).log_likelihood()).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda ou: pickle.loads(pickle.dumps(ou))])
def test_a_copy_carries_on_alone(clone):
    first = fed(ROWS[:2])
    second = clone(first)
    second.update(ROWS[2])
    assert first.samples == 2
    assert (second.log_likelihood() == fed(ROWS).log_likelihood()).all()


def test_the_number_of_filters_follows_the_span_not_the_grid():
    def filters(taus_s, noise=0.1):
        return OULikelihood(1, 0.65, noise, taus_s).block["nodes"].size

    assert filters(TAUS_S, noise=0) == 4
    assert filters(np.geomspace(0.1, 10, 4096)) == filters([0.1, 10]) < filters([1e-3, 1e3]) <= 40
