"""Student's t interval, the p-value that goes with it, and Holm's correction."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fltools.checks import BadSetting

LEVEL = 0.05  # A 95% interval misses the true mean this often.


def by_seed(values: Iterable[float], name: str = "values") -> list[float]:
    """One float for each seed, from a list, an array, a tensor or a column of a table."""
    remedy = "Give a flat list with one number for each seed."
    shape: Sequence[int] = getattr(values, "shape", [])
    is_table = len(shape) > 1 and shape[0] > 0
    if is_table or isinstance(values, str | Mapping | set):
        raise BadSetting(f"{name} is not a list of numbers. {remedy}")
    try:
        return [float(value) for value in values]
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadSetting(f"{name} is not a list of numbers. {remedy}") from error


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values))


def reach(deviation: float, seeds: int) -> float:
    """How far the interval goes to each side, for seeds with this standard deviation."""
    from scipy.special import stdtrit

    standard_error = deviation / math.sqrt(seeds)
    return float(stdtrit(seeds - 1, 1 - LEVEL / 2)) * standard_error


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% Student t interval for the mean of two values or more."""
    values = by_seed(values)
    if len(values) < 2 or not np.isfinite(values).all():
        raise BadSetting(f"values is {values}. An interval needs two finite numbers or more.")
    mean = float(np.mean(values))
    half = reach(float(np.std(values, ddof=1)), len(values))
    return mean - half, mean + half


def p_value(values: Sequence[float], bar: float) -> float:
    """The p for which the interval of confidence 1 - p just reaches ``bar``."""
    from scipy.special import stdtr

    distance = abs(float(np.mean(values)) - bar)
    error = _standard_error(values)
    if error == 0:
        return float(distance == 0)
    return 2 * float(stdtr(len(values) - 1, -distance / error))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given.

    The smallest of m is multiplied by m, the next by m - 1, and so on. None may end below an
    earlier one.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, place in enumerate(np.argsort(p_values)):
        remaining = len(p_values) - rank
        highest = max(highest, remaining * p_values[place])
        adjusted[place] = min(1.0, highest)
    return adjusted
