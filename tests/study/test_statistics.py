import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from agent.study import effects, intervals, screening, statistics, sweep

# Each row is a game's runs. The expected values below are those of rliable 1.2.0.
RUNS = [[0.12, 0.31, 0.05, 0.22, 0.4], [1.9, 1.1, 2.6, 0.8, 1.5]]
RUNS += [[0.55, 0.48, 0.71, 0.66, 0.2], [3.2, 0.9, 1.4, 5.1, 2.2]]
OTHERS = [[0.1, 0.2, 0.35], [1.9, 0.7, 1.2], [0.6, 0.3, 0.5], [1.2, 0.9, 2.4]]


def overall_of(games):
    return statistics.overall({str(number): runs for number, runs in enumerate(games)})


def test_the_figures_equal_rliables():
    overall = overall_of(RUNS)
    found = [overall[name] for name in ("mean", "median", "iqm", "optimality_gap")]
    assert found == pytest.approx([1.22, 1.05, 0.85, 0.33])
    compared = statistics.improvement(list(zip(RUNS, OTHERS, strict=True)))
    assert compared["probability"] == pytest.approx(0.6166666666666667)
    assert statistics.profile(RUNS, np.array([0.25, 1, 2]))[0] == pytest.approx([0.8, 0.4, 0.2])


def test_games_may_have_different_numbers_of_runs():
    overall = overall_of([[0, 1, 2, 9], [3, 5], [4, 20]])
    assert overall["mean"] == pytest.approx((3 + 4 + 12) / 3)
    assert overall["median"] == 4
    assert overall["iqm"] == (2 + 3 + 4 + 5) / 4


def test_runs_are_resampled_within_each_game():
    # Only the first game's mean can move, and the median does not depend on it.
    ends = overall_of([[0, 1, 0.5], [5, 5, 5], [10, 10, 10]])["intervals"]
    half = scipy.stats.t.ppf(0.975, 2) * scipy.stats.sem([0, 1, 0.5]) / 3
    assert ends["mean"][0] == pytest.approx(15.5 / 3 - half, abs=0.03)
    assert ends["median"] == [5, 5]


@given(st.floats(1, 1000))
def test_students_quantile_equals_scipys(freedom):
    assert intervals.student(freedom) == pytest.approx(scipy.stats.t.ppf(0.975, freedom), rel=2e-3)


@pytest.mark.parametrize("games", [1, 5])
def test_intervals_of_three_skewed_runs_hold_the_true_mean(games):
    random, truth = np.random.default_rng(0), np.exp(0.5**2 / 2)
    studies = random.lognormal(0, 0.5, (300, games, 3))
    ends = np.array([intervals.Resamples(each).estimate(statistics.mean)[1] for each in studies])
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) >= 0.9


@given(st.integers(1, 15), st.integers(0, 40))
def test_a_screening_is_balanced_in_each_pair_of_keys(keys, block):
    rows = np.array(screening.design(keys, block))
    assert len(rows) <= 2 * keys and (2 * rows.sum(0) == len(rows)).all()
    for one, other in itertools.combinations(rows.T, 2):
        assert set(Counter(zip(one, other, strict=True)).values()) == {len(rows) // 4}


def test_a_screening_finds_the_one_key_of_seven_that_matters():
    axes = {"env": "a,b,c,d"} | {f"key{number}": "0,1" for number in range(7)}
    jobs = [dict(word.split("=") for word in job) for job in sweep._expand(axes, screen=True)]
    assert len(jobs) == 4 * 8
    random, found, false_alarms = np.random.default_rng(0), 0, 0
    for _ in range(200):
        samples = []
        for job in map(dict, jobs):
            game = job.pop("env")
            score = ord(game) * (1.5 if job["key3"] == "1" else 1) * random.lognormal(0, 0.25)
            samples.append(effects.Sample(game, score, job))
        helps = {k for k, e in effects.of_keys(samples, None).items() if e["interval"][0] > 1}
        found += "key3" in helps
        false_alarms += len(helps - {"key3"})
    assert found >= 180 and false_alarms / (200 * 6) < 0.05


def test_keys_that_only_change_together_have_no_effect_of_their_own():
    samples = [effects.Sample("a", s, {"x": s > 2, "y": s > 2}) for s in (1, 2, 3, 4)]
    assert [each["ratio"] for each in effects.of_keys(samples, None).values()] == [None, None]
