"""Columns that say which row this is. In a table sorted by class, they give the class away."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fltools.datasets.parts import words_of

ENOUGH_ROWS = 20  # In fewer, any pattern may be chance.
_COUNTED = "row|line|record|case|sample|subject|patient|participant|observation|obs|serial"
_ID = re.compile(rf"({_COUNTED})(id|no|nr|num|number|names?)|index|idx|mrn|unnamed\d*")
_PERHAPS_ID = re.compile(f"{_COUNTED}|no|nr|")  # A `subject` of three values is a category.
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)([ T:].*)?"
    r"|(\d\d?[-. ]+[^\W\d]{3,9}\.?|[^\W\d]{3,9}\.? \d\d?,?)[- ]\d{2,4}\b.*"
    r"|(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])"
)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers all differ, and either keep rising or falling, or leave few gaps."""
    if len(values) < ENOUGH_ROWS or not all(pd.Index(v).is_unique for v in (values[:999], values)):
        return False
    values = values.astype(float)
    steps = np.diff(values)
    return bool(
        (steps > 0).all() or (steps < 0).all() or np.mean(np.diff(np.sort(values)) == 1) > 0.8
    )


def _is_headed_as_an_id(words: list[str], cells: Any) -> bool:
    if {*words[:1], *words[-1:]} & {"id", "uuid", "guid"} or _ID.fullmatch("".join(words)):
        return True
    return bool(_PERHAPS_ID.fullmatch("".join(words))) and cells.nunique() > 10


def why_no_feature(heading: str, cells: Any) -> str | None:
    """What the column is, if it is an id, a counter or a date."""
    words, present = words_of(heading), cells.dropna()
    is_number = cells.dtype.kind in "fiu"
    is_measured = is_number and bool((present.iloc[:1000] % 1).any())
    if not heading:
        return "no heading"
    if not is_measured and _is_headed_as_an_id(words, present):
        return "an id"
    if {"date", "datetime", "timestamp", "dob"} & set(words):
        return "a date"
    if "time" in words and len(present) >= ENOUGH_ROWS and present.is_monotonic_increasing:
        return "a clock"
    if is_measured:
        return None
    if is_number and _counts_rows(present.to_numpy()):
        return "a counter"
    texts = [str(cell).removesuffix(".0") for cell in present.iloc[:200].tolist()]
    return "a date" if sum(bool(_DATE.fullmatch(t)) for t in texts) > 0.8 * len(texts) else None
