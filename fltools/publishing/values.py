"""Read a parameter's value as it was meant. papermill and YAML hand over many values as text."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from fltools.algorithms.per_fedavg import VARIANTS
from fltools.checks import BadSetting, choice, device_name, positive, whole
from fltools.datasets.loading import dataset_of
from fltools.models.deep import NORMS
from fltools.models.small import SCALINGS
from fltools.publishing.methods import algorithm_name
from fltools.runs.cluster import address_of
from fltools.runs.own_code import model_of
from fltools.runs.run import PARTITIONS

Reader = Callable[[str, Any], Any]
SCALES = ("published", "laptop", "smoke", "paper")


def _comma(name: str, value: object, *, listed: bool = False) -> BadSetting:
    brackets = ' For several whole numbers, use brackets, as in "[1, 10]".' if listed else ""
    return BadSetting(
        f"{name} is {value!r}, which looks like a decimal comma. Write numbers with a point and "
        f"no thousands separator, as in 0.1 or 1000.{brackets}"
    )


def _number(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\s*[-+]?\d*,\d+\s*", value):
        raise _comma(name, value)
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    return value  # The check that follows names it.


def count(name: str, value: Any, *, least: int = 1, most: float = 1e7) -> int:
    """A whole number."""
    return whole(name, _number(name, value), least=least, most=most)


def amount(name: str, value: Any, *, most: float = 1e12, zero: bool = False) -> float:
    """A positive number."""
    return positive(name, _number(name, value), most=most, zero=zero)


def flag(name: str, value: Any) -> bool:
    """True or false, in any usual spelling."""
    yes, no = ["true", "yes", "on", "1"], ["false", "no", "off", "0"]
    if str(value).strip().lower() not in yes + no:
        raise BadSetting(f"{name} is {value!r}. Give true or false.")
    return str(value).strip().lower() in yes


def _signed(name: str, value: Any) -> float:
    """A number of either sign."""
    number = _number(name, value)
    is_negative = isinstance(number, int | float) and number < 0
    return -amount(name, -number) if is_negative else amount(name, number, zero=True)


def _as_it_looks(name: str, value: Any) -> Any:
    """With no published value to go by: a number, a switch, a list in brackets, or else text."""
    if isinstance(value, list | tuple) or (isinstance(value, str) and value.startswith("[")):
        return several(_as_it_looks, empty=True)(name, value)
    if isinstance(value, str) and value.strip().lower() in ("true", "false"):
        return flag(name, value)
    return _number(name, value)


def several(read: Reader, *, empty: bool = False, decimals: bool = False) -> Reader:
    """A list without repeats, from one value or from several between commas or spaces.

    Args:
        decimals: Whether the values are decimal numbers, so that 1,5 may be one of them.
    """

    def read_all(name: str, value: Any) -> list[Any]:
        items = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, str):
            inner = value.strip().strip("[]()")
            doubtful = r"\d,\d" if inner == value.strip() else r"\b0,\d"
            if decimals and "." not in inner and re.search(doubtful, inner):
                raise _comma(name, value, listed=True)
            items = [item.strip("'\"") for item in re.split(r"[,;\s]+", inner) if item]
        items = items if isinstance(items, list | tuple | range) else [items]
        if not items and not empty:
            raise BadSetting(f"{name} is empty. Give at least one value.")
        return list(dict.fromkeys(read(name, item) for item in items))

    return read_all


def _on_a_grid(name: str, value: Any, *, step: int) -> int:
    """A number of points that includes a path's middle (step 2) or a plane's models (step 4)."""
    points = count(name, value, least=step + 1, most=2001)
    if points % step != 1:
        nearest = round((points - 1) / step) * step + 1
        raise BadSetting(
            f"{name} is {points}, which would miss the {'middle' if step == 2 else 'models'}. "
            f"Give one more than a multiple of {step}, such as {nearest}."
        )
    return points


def one_of(options: Iterable[str]) -> Reader:
    """One of several names."""
    return partial(choice, options=options)


def _model(name: str, value: Any) -> Any:
    """A checked model. One that is named as ``module:function`` stays that text."""
    model = model_of(value)
    return model if callable(value) else str(model)


# The settings of a run, an algorithm, a path or a plane, where their type says too little.
_SETTINGS: dict[str, Reader] = {
    "scale": one_of(SCALES),
    "device": lambda name, value: device_name(value),
    "jobs": partial(count, most=4096),
    "scheduler": lambda name, value: address_of(value),
    "seed": partial(count, least=0, most=2**53),
    "dataset": lambda name, value: dataset_of(value, quiet=True),
    "alpha": amount,
    "lr": amount,
    "inner_lr": partial(amount, zero=True),
    "delta": amount,
    "perplexity": amount,
    "model": _model,
    "algorithm": algorithm_name,
    "scaling": one_of(SCALINGS),
    "norm": one_of(NORMS),
    "partition": one_of(PARTITIONS),
    "variant": one_of(VARIANTS),
    "width": count,
    "subset": count,
    "client_size": count,
    "fraction": partial(amount, most=1),
    "momentum": partial(amount, most=1, zero=True),
    "points": partial(_on_a_grid, step=2),
    "grid": partial(_on_a_grid, step=4),
}


def setting_of(name: str) -> str | None:
    """The setting that a parameter is. A prefix is allowed, as in ``deep_dataset``."""
    fitting = [known for known in _SETTINGS if f"_{name}".endswith(f"_{known}")]
    return max(fitting, key=len, default=None)


def reader(name: str, example: Any, *, least: int = 1) -> Reader:
    """How to read a parameter: as the setting that it names, or else like its published value.

    Args:
        least: The smallest count, unless the published one is smaller.
    """
    if isinstance(example, list | tuple):
        known = [item for item in example if item is not None]
        decimals = any(isinstance(item, float) for item in known)
        lowest = float(min(known)) if decimals else min(known, default=None)
        item = reader(name.removesuffix("s"), lowest, least=least)
        may_be_empty = not example or name.endswith("_seeds")  # A side experiment can be left out.
        return several(item, empty=may_be_empty, decimals=decimals or item is amount)
    if isinstance(example, bool):  # A switch may be named after a setting, as `same_alpha` is.
        return flag
    if setting := setting_of(name):
        return _SETTINGS[setting]
    if type(example) is int:
        return partial(count, least=min(least, example) if example >= 0 else -(10**7))
    if isinstance(example, float):
        return _signed if example < 0 else partial(amount, zero=True)
    if type(example) is str:
        return lambda name, value: str(value)
    return _as_it_looks
