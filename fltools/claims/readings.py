"""One way to measure a claim, its test, and the verdict that the seeds give under it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from fltools.checks import BadSetting, positive
from fltools.claims.intervals import by_seed, interval, p_value, reach

SEEDS_FOR_AN_INTERVAL = 3
MOST_SEEDS = 1000  # The search for the seeds that would settle a reading stops here.
NEAR_CHANCE_POINTS = 5.0


@dataclass(frozen=True)
class Reading:
    """One of several ways to measure a claim: in another unit, say, or on another test set.

    The arguments are those of ``judge``. What is left at None is taken from there.
    """

    values: Sequence[float]
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    within: float | None = None
    margin: float | None = None
    unit: str | None = None
    decimals: int | None = None
    accuracies: Mapping[str, float] | None = None
    not_testable: str | None = None

    @classmethod
    def gap(cls, accuracy: Mapping[str, Sequence[float]]) -> "Reading":
        """The first of two named accuracies minus the second, seed by seed.

        Each is in percent, with one value a seed, and is empty if it was not run.
        """
        arms = {name: by_seed(values, name) for name, values in accuracy.items()}
        if len(arms) != 2:
            raise BadSetting(f"A gap is between two accuracies, not {len(arms)}. Name two.")
        first, second = arms.values()
        if not (first and second):
            return cls([])
        if len(first) != len(second):
            raise BadSetting(
                f"One arm has {len(first)} values, and the other {len(second)}. "
                "Give both the same seeds, in the same order."
            )
        gaps = [a - b for a, b in zip(first, second, strict=True)]
        means = {name: float(np.mean(values)) for name, values in arms.items()}
        return cls(gaps, accuracies=means)


@dataclass(frozen=True)
class Outcome:
    """A reading that has been judged. A number that does not exist is None.

    ``ours`` is the estimate in words, then its context after semicolons. An inconclusive reading
    has ``seeds_needed``: how many in all would settle it, if their mean and spread stayed the same.
    """

    name: str
    test: str
    verdict: str
    ours: str
    unit: str
    seeds: int = 0
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    reason: str = ""
    seeds_needed: int | None = None


def _bounds(reading: Reading) -> tuple[float, float]:
    """The claim holds between these two values."""
    above, below, within = reading.above, reading.below, reading.within
    if any(bar is not None and math.isnan(bar) for bar in (above, below)):
        raise BadSetting("A bar is NaN. Give above and below as numbers.")
    if reading.margin is not None:
        positive("margin", reading.margin)
        if below is not None or within is not None:
            raise BadSetting("A margin goes with above alone. For no difference, give within.")
    if within is not None:
        if above is not None or below is not None:
            raise BadSetting("within sets both bars. Leave out above and below, or within.")
        return -positive("within", within, zero=True), within
    if below is None:
        return above or 0.0, math.inf
    if above is not None and above >= below:
        raise BadSetting(f"No value is above {above:g} and below {below:g}. Swap the two.")
    return -math.inf if above is None else above, below


def _test(least: float, most: float, margin: float | None) -> str:
    if margin:
        return f"above {least:g} (but contradicted if below {least + margin:g})"
    if most == math.inf:
        return f"above {least:g}"
    if least == -math.inf:
        return f"below {most:g}"
    return f"within ±{most:g}" if least == -most else f"between {least:g} and {most:g}"


def _settled(
    low: float, high: float, least: float, most: float, margin: float
) -> tuple[str, list[float]]:
    """An interval's verdict, and the bars that it cleared."""
    if high < least + margin:  # An effect that is too small to matter fails, whatever its sign.
        return "contradicted", [least + margin]
    if least < low and high <= most:
        return "supported", [least, most]
    if low > most:
        return "contradicted", [most]
    return "inconclusive", []


def _verdict(
    values: Sequence[float], least: float, most: float, margin: float
) -> tuple[str, float | None]:
    """The verdict and, if the interval decides it, the p-value against the bar that it cleared."""
    if len(values) < SEEDS_FOR_AN_INTERVAL:
        return "consistent" if least < np.mean(values) <= most else "inconsistent", None
    verdict, cleared = _settled(*interval(values), least, most, margin)
    return verdict, max((p_value(values, bar) for bar in cleared), default=None)


def _seeds_needed(values: Sequence[float], least: float, most: float, margin: float) -> int | None:
    """The fewest seeds that give a verdict, if they have these values' mean and spread."""
    mean, deviation = float(np.mean(values)), float(np.std(values, ddof=1))
    for seeds in range(len(values) + 1, MOST_SEEDS + 1):
        half = reach(deviation, seeds)
        verdict, _ = _settled(mean - half, mean + half, least, most, margin)
        if verdict != "inconclusive":
            return seeds
    return None


def _measured(outcome: Outcome, reading: Reading) -> Outcome:
    """The outcome with the reading's mean and interval, as numbers and in words."""
    mean, decimals = float(np.mean(reading.values)), reading.decimals
    estimate = f"{mean:+z.{decimals}f} {reading.unit}".rstrip()
    if len(reading.values) == 1:
        return replace(outcome, estimate=mean, ours=f"{estimate}; 1 seed, so no interval")
    low, high = interval(reading.values)
    # An end that rounds to zero keeps its sign, which may decide the verdict.
    spread = f"95% interval {low:+.{decimals}f} to {high:+.{decimals}f}, {outcome.seeds} seeds"
    return replace(outcome, estimate=mean, low=low, high=high, ours=f"{estimate}; {spread}")


def outcome_of(name: str, reading: Reading, chance: float) -> Outcome:
    """Judge one reading, whose unit and decimals are set."""
    if not isinstance(reading.not_testable, str | None):
        raise BadSetting('not_testable is the reason, in words. Give "" if there is none.')
    reading = replace(reading, values=by_seed(reading.values, name or "values"))
    least, most = _bounds(reading)
    test, seeds = _test(least, most, reading.margin), len(reading.values)
    outcome = Outcome(name, test, "not run", "these settings were not run", reading.unit or "")
    if not seeds:
        return outcome

    outcome = replace(outcome, seeds=seeds)
    if undefined := np.count_nonzero(~np.isfinite(reading.values)):
        reason = f"nothing to measure in {undefined} of {seeds} seed{'s' * (seeds > 1)}"
        return replace(outcome, verdict="not testable", ours=f"undefined; {reason}", reason=reason)

    outcome = _measured(outcome, reading)
    parts, reason = [outcome.ours], reading.not_testable or ""
    if reading.accuracies:
        listed = ", ".join(f"{value:.2f}% ({model})" for model, value in reading.accuracies.items())
        parts.append(f"accuracy: {listed}")
        if not np.isfinite(by_seed(reading.accuracies.values(), "accuracies")).all():
            reason = reason or "a model has no accuracy"
        if min(reading.accuracies.values()) < chance + NEAR_CHANCE_POINTS:
            reason = reason or "a model is near chance"
    if reason:
        ours = "; ".join([*parts, reason])
        return replace(outcome, verdict="not testable", ours=ours, reason=reason)

    margin = reading.margin or 0.0
    verdict, p = _verdict(reading.values, least, most, margin)
    if verdict == "inconclusive":
        outcome = replace(outcome, seeds_needed=_seeds_needed(reading.values, least, most, margin))
    return replace(outcome, verdict=verdict, p_value=p, ours="; ".join(parts))
