"""Notice when holding out every fifth row falls in step with the rows, as with weekdays."""

from itertools import islice

import numpy as np

from fltools.datasets.parts import TEST
from fltools.datasets.raw import Raw

_DEVIATIONS = 5
_FEWEST_HELD = 8


def _first_rows(raw: Raw) -> np.ndarray:
    """Their inputs, how many of their categories training knows, and any numbers to predict."""
    inputs = np.concatenate(list(islice(raw.inputs.blocks(), 2)))
    inputs = inputs.reshape(len(inputs), -1)
    columns = [inputs, inputs[:, list(raw.indicators)].sum(1, keepdims=True)]
    if not raw.targets.classes:
        columns.append(raw.targets.labels[: len(inputs)].reshape(len(inputs), -1))
    return np.hstack(columns).astype(float)


def fifth_is_in_step(raw: Raw) -> bool:
    """Whether the rows that we held out differ from the others by more than chance explains."""
    if not raw.targets.is_held_out or raw.inputs.dtype.kind not in "fiub" or 0 in raw.inputs.shape:
        return False
    values = _first_rows(raw)
    is_held = raw.targets.parts[: len(values)] == TEST
    values = values[:, np.isfinite(values).all(0) & (values != values[0]).any(0)]
    held, others = values[is_held], values[~is_held]
    if len(held) < _FEWEST_HELD:
        return False
    has_its_own_value = (held == held[0]).all(0) & (others != held[0]).all(0)
    by_chance = values.std(0) * np.sqrt(1 / len(held) + 1 / len(others))
    is_apart = abs(held.mean(0) - others.mean(0)) > _DEVIATIONS * by_chance
    return bool((has_its_own_value | is_apart).any())
