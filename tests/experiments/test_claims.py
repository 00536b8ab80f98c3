import pytest

import fltools
from fltools.experiments.claims import interval


def judged(values, **options):
    return fltools.judge("X", "A claim.", paper="", values=values, **options)


def test_the_interval_is_students():
    half = 4.303 / 3**0.5  # t for two degrees of freedom, from the tables, and a deviation of 1.
    assert interval([1, 2, 3]) == pytest.approx((2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize(
    ("values", "options", "verdict"),
    [
        ([], {}, "not run"),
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
        ([float("nan")], {}, "inconclusive"),
        ([2, 3, 4], {"accuracies": {"A": 14.0, "B": 11.0}}, "inconclusive"),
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
