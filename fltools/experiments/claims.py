"""Verdicts on claims, from one number a seed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

SEEDS_FOR_AN_INTERVAL = 3
NEAR_CHANCE_POINTS = 5.0


@dataclass(frozen=True)
class Claim:
    """One row of the scorecard. ``ours`` is the estimate, then its context after semicolons."""

    id: str
    claim: str
    paper: str
    ours: str
    verdict: str


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% Student t interval for the mean of two values or more."""
    from scipy.special import stdtrit

    count, mean = len(values), float(np.mean(values))
    half = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1)) / math.sqrt(count)
    return mean - half, mean + half


def _verdict(values: Sequence[float], least: float, most: float) -> str:
    if not np.isfinite(values).all():
        return "inconclusive"
    if len(values) < SEEDS_FOR_AN_INTERVAL:
        return "consistent" if least < np.mean(values) <= most else "inconsistent"
    low, high = interval(values)
    if least < low and high <= most:
        return "supported"
    return "contradicted" if high < least or low > most else "inconclusive"


def _estimate(values: Sequence[float], unit: str, decimals: int) -> list[str]:
    """The mean, and what it rests on."""
    seeds = f"{len(values)} seed{'s' * (len(values) > 1)}"
    if undefined := np.count_nonzero(~np.isfinite(values)):
        return ["undefined", f"nothing to measure in {undefined} of {seeds}"]
    mean = f"{np.mean(values):+z.{decimals}f} {unit}"
    if len(values) == 1:
        return [mean, f"{seeds}, so no interval"]
    low, high = interval(values)
    # An end that rounds to zero keeps its sign, which may decide the verdict.
    return [mean, f"95% interval {low:+.{decimals}f} to {high:+.{decimals}f}, {seeds}"]


def judge(
    id: str,
    claim: str,
    *,
    paper: str,
    values: Sequence[float],
    above: float = 0.0,
    below: float | None = None,
    within: float | None = None,
    unit: str = "points",
    decimals: int = 2,
    accuracies: Mapping[str, float] | None = None,
    chance: float = 10.0,
    departure: str = "",
) -> Claim:
    """Judge whether a quantity is ``above`` or ``below`` a threshold, or ``within`` a margin.

    From three seeds on, the verdict is ``supported`` or ``contradicted`` if the 95% interval lies
    on one side, and ``inconclusive`` if not. With fewer it is ``consistent`` or ``inconsistent``.

    Args:
        paper: What the paper reports.
        values: The quantity, one number a seed. With none, the verdict is ``not run``.
        accuracies: The compared models' accuracies in percent. If one is within 5 points of
            ``chance``, the verdict is ``inconclusive``.
        departure: How the scale differs from the paper's, if it does.

    >>> judge("X1", "A beats B", paper="+3", values=[2.0, 3.0, 4.0]).ours
    '+3.00 points; 95% interval +0.52 to +5.48, 3 seeds'
    """
    if not len(values):
        return Claim(id, claim, paper, "these settings were not run", "not run")
    bounds = (above, math.inf) if below is None else (-math.inf, below)
    verdict = _verdict(values, *(bounds if within is None else (-within, within)))

    parts = _estimate(values, unit, decimals)
    if accuracies:
        listed = ", ".join(f"{value:.2f}% ({name})" for name, value in accuracies.items())
        parts.append(f"accuracy: {listed}")
        if min(accuracies.values()) < chance + NEAR_CHANCE_POINTS:
            verdict = "inconclusive"
            parts.append("a model is near chance")
    return Claim(id, claim, paper, "; ".join(filter(None, [*parts, departure])), verdict)
