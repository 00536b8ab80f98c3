import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import fltools
from fltools import Reading, interval
from fltools.claims.intervals import holm


def judged(values, **options):
    return fltools.judge("X", "A claim.", paper="", values=values, **options)


def test_the_interval_is_students():
    half = 4.303 / 3**0.5  # t for two degrees of freedom, from the tables, and a deviation of 1.
    assert interval([1, 2, 3]) == pytest.approx((2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize(
    ("values", "options", "verdict"),
    [
        ([], {}, "not run"),
        (np.empty((0, 2)), {}, "not run"),
        ([0.1], {}, "consistent"),
        ([0.0], {}, "inconsistent"),
        ([1, -2], {}, "inconsistent"),
        ([2, 3, 4], {}, "supported"),
        ([1, 2, 3], {}, "inconclusive"),
        ([-2, -3, -4], {}, "contradicted"),
        ([2, 3, 4], {"above": 20}, "contradicted"),
        ([-1.5], {"within": 2}, "consistent"),
        ([-2.5], {"within": 2}, "inconsistent"),
        ([-0.1, 0, 0.1], {"within": 2}, "supported"),
        ([-1, 0, 1], {"within": 2}, "inconclusive"),
        ([5, 6, 7], {"within": 2}, "contradicted"),
        ([9, 10, 11], {"above": 5, "below": 15}, "supported"),
        ([0, 1, 2], {"above": 5, "below": 15}, "contradicted"),
        ([19, 20, 21], {"above": 5, "below": 15}, "contradicted"),
        ([5, 6, 7], {"above": 5, "below": 15}, "inconclusive"),
        ([-0.1, 0, 0.1], {}, "inconclusive"),
        ([-0.1, 0, 0.1], {"margin": 2}, "contradicted"),
        ([0, 0, 0], {"margin": 2}, "contradicted"),
        ([-1, 0, 1], {"margin": 2}, "inconclusive"),
        ([0.9, 1, 1.1], {"margin": 2}, "contradicted"),
        ([1.5, 1.8, 2.1], {"margin": 2}, "supported"),
        ([2, 3, 4], {"accuracies": {"A": 50.0, "B": np.nan}}, "not testable"),
        ([float("nan")], {}, "not testable"),
        ([2, 3, 4], {"accuracies": {"A": 14.0, "B": 11.0}}, "not testable"),
        ([2, 3, 4], {"not_testable": "there is no barrier"}, "not testable"),
        ([], {"not_testable": "there is no barrier"}, "not run"),
    ],
)
def test_verdicts(values, options, verdict):
    assert judged(values, **options).verdict == verdict


def test_a_row_shows_accuracies_seeds_and_scale():
    ours = judged([1.0], accuracies={"A": 51, "B": 50}, departure="reduced scale").ours
    assert ours.split("; ") == [
        "+1.00 points",
        "1 seed, so no interval",
        "accuracy: 51.00% (A), 50.00% (B)",
        "reduced scale",
    ]


def test_a_row_says_how_many_seeds_had_nothing_to_measure():
    assert judged([1, float("nan"), 2]).ours == "undefined; nothing to measure in 1 of 3 seeds"


def test_a_row_that_is_not_testable_says_why_and_keeps_its_numbers():
    claim = judged([2, 3, 4], not_testable="there is no barrier")
    assert (claim.reason, claim.estimate, claim.p_value) == ("there is no barrier", 3, None)
    assert claim.ours.endswith("; there is no barrier")


@pytest.mark.parametrize(
    "bars",
    [
        {"within": 2, "above": 1},
        {"above": 5, "below": 2},
        {"below": 1, "margin": 2},
        {"margin": -1},
    ],
)
def test_bars_that_cannot_both_count_are_refused(bars):
    with pytest.raises(ValueError, match=r"within|Swap|margin"):
        judged([1, 2, 3], **bars)


@pytest.mark.parametrize("values", [[], [1], [np.nan, 1], np.float32([2, 3, 4]), [0, 0, 0]])
def test_a_row_is_strict_json(values):
    row = json.loads(json.dumps(asdict(judged(values, exploratory=np.True_)), allow_nan=False))
    assert row["seeds"] == len(values)


@pytest.mark.parametrize(
    "holder",
    [
        torch.tensor,
        lambda values: [torch.tensor(value) for value in values],
        lambda values: pd.Series(values, index=[7, 8, 9]),
        lambda values: dict(enumerate(values)).values(),
        iter,
    ],
)
def test_numbers_are_judged_alike_whatever_holds_them(holder):
    values = [2.0, 3.0, 4.0]
    assert judged(holder(values)) == judged(values)
    assert interval(holder(values)) == interval(values)
    gap = Reading.gap({"A": holder([52.0, 53.0, 54.0]), "B": holder([50.0] * 3)})
    assert gap == Reading(values, accuracies={"A": 53, "B": 50})


@pytest.mark.parametrize(
    "values", [3.0, None, "234", {2, 3, 4}, [[1, 2], [3, 4]], np.ones((3, 1)), pd.DataFrame([[2]])]
)
def test_what_is_not_one_number_a_seed_is_refused(values):
    for function in (judged, interval):
        with pytest.raises(ValueError, match="one number for each seed"):
            function(values)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: interval([1]), "two finite numbers"),
        (lambda: interval(pd.Series([1, np.nan, 3])), "two finite numbers"),
        (lambda: Reading.gap({"A": [1, 2], "B": [1]}), "the same seeds"),
        (lambda: Reading.gap({"A": [1, 2]}), "Name two"),
        (lambda: judged([1, 2, 3], above=np.nan), "as numbers"),
        (lambda: judged([1, 2, 3], not_testable=True), "the reason"),
    ],
)
def test_a_test_that_cannot_be_made_names_its_remedy(call, remedy):
    with pytest.raises(ValueError, match=remedy):
        call()


def test_the_clearest_reading_that_holds_gives_the_numbers():
    assert judged({"a": [2, 3, 4], "b": [9, 10, 11]}).estimate == 10


def test_the_estimate_and_interval_are_numbers():
    claim = judged([2, 3, 4])
    assert (claim.estimate, claim.low, claim.high) == (3, *interval([2, 3, 4]))
    assert (judged([2]).estimate, judged([2]).low, judged([]).estimate) == (2, None, None)


HOLDS, FAILS, OPEN = [2, 3, 4], [-2, -3, -4], [-1, 0, 1]
ABSENT = Reading(HOLDS, not_testable="no premise")


@pytest.mark.parametrize(
    ("first", "second", "verdict", "under"),
    [
        (FAILS, HOLDS, "supported", ("b",)),
        (HOLDS, HOLDS, "supported", ("a", "b")),
        ([], HOLDS, "supported", ("b",)),
        (FAILS, FAILS, "contradicted", ()),
        (FAILS, OPEN, "inconclusive", ()),
        (FAILS, [], "inconclusive", ()),
        (FAILS, ABSENT, "inconclusive", ()),
        (ABSENT, [], "not testable", ()),
        ([], [], "not run", ()),
        ([-1], [1], "consistent", ("b",)),
        ([-1], FAILS, "inconsistent", ()),
    ],
)
def test_a_claim_holds_under_any_reading_and_fails_only_under_all(first, second, verdict, under):
    claim = judged({"a": first, "b": second})
    assert (claim.verdict, claim.holds_under) == (verdict, under)
    assert judged({"b": second, "a": first}).verdict == verdict


def test_a_reading_overrides_the_rows_settings_and_the_deciding_one_gives_the_numbers():
    claim = judged({"loss": Reading(HOLDS, above=10, unit="nats"), "error": [4, 5, 6]}, above=1)
    assert [(r.test, r.unit, r.verdict) for r in claim.readings] == [
        ("above 10", "nats", "contradicted"),
        ("above 1", "points", "supported"),
    ]
    assert claim.estimate == 5
    assert claim.ours.startswith("+5.00 points")
    assert "[loss: contradicted]" in claim.ours


@pytest.mark.parametrize(
    ("options", "bar"),
    [({}, 0), ({"within": 6}, 6), ({"above": 9}, 9), ({"below": -1}, -1), ({"below": 7}, 7)],
)
def test_the_p_value_is_the_t_tests_against_the_deciding_bar(options, bar):
    values = [3, 3.5, 4.5, 4]
    assert judged(values, **options).p_value == pytest.approx(stats.ttest_1samp(values, bar).pvalue)


def test_a_pass_pays_for_every_reading_and_a_failure_is_as_weak_as_its_weakest():
    single = judged(HOLDS).p_value
    assert judged({"a": HOLDS, "b": OPEN}).p_value == pytest.approx(2 * single)
    assert judged({"a": FAILS, "b": [-20, -21, -22]}).p_value == pytest.approx(single)
    assert judged(OPEN).p_value is None


def test_holms_correction_steps_down_and_never_reorders():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize("rounds", [1, 3, 20, 40, 99, 101, 250, 1000, 1234])
def test_a_final_value_averages_exactly_the_final_rounds(rounds):
    evaluated, final = fltools.evaluation_rounds(rounds), fltools.final_rounds(rounds)
    assert evaluated[-1] == final[-1] == rounds
    assert 1 <= len(final) <= 5
    assert min(final) > 0.95 * rounds
    assert fltools.final_value(evaluated, evaluated) == pytest.approx(sum(final) / len(final))


@pytest.mark.parametrize(
    ("mean", "end", "verdict"),
    [(-2.486, "-0.00", "contradicted"), (-2.482, "+0.00", "inconclusive")],
)
def test_an_end_that_rounds_to_zero_shows_which_side_it_is_on(mean, end, verdict):
    claim = judged([mean - 1, mean, mean + 1])
    assert f"to {end}," in claim.ours
    assert claim.verdict == verdict


def seeds_like(values, count):
    """So many values, with the mean and the standard deviation of these."""
    return np.mean(values) + np.std(values, ddof=1) * stats.zscore(np.arange(count), ddof=1)


@pytest.mark.parametrize(
    ("values", "options", "then"),
    [
        ([-1, 1, 3], {}, "supported"),
        ([-3, -1, 1], {}, "contradicted"),
        ([-1, 1, 3], {"below": 2}, "supported"),
        ([-1, 1, 3], {"within": 1.5}, "supported"),
        ([-1, 1, 3], {"within": 0.5}, "contradicted"),
        ([-2, 0, 2], {"margin": 1}, "contradicted"),
    ],
)
def test_the_seeds_needed_are_the_fewest_that_give_a_verdict(values, options, then):
    needed = judged(values, **options).readings[0].seeds_needed
    assert judged(seeds_like(values, needed - 1), **options).verdict == "inconclusive"
    assert judged(seeds_like(values, needed), **options).verdict == then


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([2, 3, 4], {}),
        ([-1, 3], {}),
        ([-1, 0, 1], {}),
        ([-1, 1, 3], {"not_testable": "no barrier"}),
    ],
    ids=["settled", "no interval", "on the bar", "not testable"],
)
def test_no_seeds_are_asked_for_where_they_would_not_help(values, options):
    assert judged(values, **options).readings[0].seeds_needed is None
