"""Columns that say which row this is. In a table sorted by class, they give the class away."""

import re
from typing import Any

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.parts import words_of

ENOUGH_ROWS = 20  # In fewer, any pattern may be chance.
_COUNTED = "row|line|record|case|sample|subject|patient|participant|observation|obs|serial"
_ID = re.compile(rf"({_COUNTED})(id|no|nr|num|number|names?)|index|idx|mrn|unnamed\d*")
_PERHAPS_ID = re.compile(f"{_COUNTED}|no|nr|level0|")  # A `subject` of three values is a category.
_NUMBERED = ("number", "nbr", "num", "no", "nr", "code", "key")
_CLOCKS = {"time", "ts", "elapsed", "clock"}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)([ T:].*)?"
    r"|(\d\d?[-. ]+[^\W\d]{3,9}\.?|[^\W\d]{3,9}\.? \d\d?,?)[- ]\d{2,4}\b.*"
    r"|(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])"
)


def _in_even_steps(values: np.ndarray) -> bool:
    """Whether most steps between neighbouring values are of one size."""
    steps = np.diff(np.unique(values).astype(float))
    return bool(np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() > 0.7)


def _is_in_order(cells: Any) -> bool:
    """Whether a column with many values only rises, or only falls."""
    is_monotonic = cells.is_monotonic_increasing or cells.is_monotonic_decreasing
    return len(cells) >= ENOUGH_ROWS and is_monotonic and cells.nunique() > len(cells) / 4


def _counts_rows(cells: Any) -> bool:
    """Whether whole numbers hardly repeat, and come in even steps, in any order."""
    first = cells.iloc[:999]
    if len(cells) < ENOUGH_ROWS or any(c.nunique() < 0.98 * len(c) for c in (first, cells)):
        return False
    return _in_even_steps(cells.to_numpy())


def _is_headed_as_an_id(words: list[str], cells: Any) -> bool:
    joined = "".join(words)
    if {*words[:1], *words[-1:]} & {"id", "uuid", "guid"} or _ID.fullmatch(joined):
        return words[0] not in ("has", "is")
    if _PERHAPS_ID.fullmatch(joined):
        return cells.nunique() > 10
    is_like_one = joined.endswith("id") or words[-1] in _NUMBERED
    return is_like_one and cells.nunique() > max(10, 0.4 * len(cells))


def why_no_feature(heading: str, cells: Any) -> str | None:
    """What the column is, if it is an id, a counter or a date."""
    words, present = words_of(heading), cells.dropna() if cells.hasnans else cells
    is_number = cells.dtype.kind in "fiu"
    is_measured = cells.dtype.kind == "f" and bool((present.iloc[:1000] % 1).any())
    if not heading:
        return "no heading"
    if not is_measured and _is_headed_as_an_id(words, present):
        return "an id"
    if {"datetime", "timestamp", "dob"} & set(words):
        return "a date"
    if "date" in words and not is_measured and present.nunique() > 2:  # `up_to_date` is a flag.
        return "a date"
    if _CLOCKS & set(words) and _is_in_order(present):
        return "a clock"
    if is_measured:
        return None
    if is_number and _counts_rows(present):
        return "a counter"
    texts = [str(cell).removesuffix(".0") for cell in present.iloc[:200].tolist()]
    return "a date" if sum(bool(_DATE.fullmatch(t)) for t in texts) > 0.8 * len(texts) else None


def come_in_runs(classes: np.ndarray) -> bool:
    """Whether a row's place gives its class away, as the class changes far less than by chance."""
    by_chance = 1 - ((np.bincount(classes) / len(classes)) ** 2).sum()
    return bool(np.mean(np.diff(classes) != 0) < by_chance / 2)


def follows_the_rows(origin: object, heading: str, cells: Any) -> bool:
    """Whether a column in a table whose classes come in runs is a clock or a counter."""
    present = cells.dropna()
    if cells.dtype.hasobject or not _is_in_order(present):
        return False
    if not _in_even_steps(present.to_numpy()):
        raise BadSetting(
            f"{origin}: {heading!r} is in order, and so are the classes. If it is an id or a "
            f"clock, it gives them away, so pass drop={heading!r}. Otherwise pass keep={heading!r}."
        )
    return True
