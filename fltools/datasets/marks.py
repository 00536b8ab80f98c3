"""A table's own split: a column of parts' names, or flags such as ``is_test``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.parts import TRAIN, part_named, part_within, parts_claimed
from fltools.datasets.sheet import Sheet, each_distinct
from fltools.datasets.tables import heading_key
from fltools.datasets.targets import listed

_YES, _NO = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "false", "no", "n")
_AROUND_A_FLAG = {"is", "in", "for", "set", "flag", "mask", "split"}


def _named_parts(sheet: Sheet, cells: Any) -> np.ndarray | None:
    """Each row's part, if the column is headed ``split``, or names training and another part."""
    is_headed_so = heading_key(sheet.headings[cells.name]) == "split"
    if not is_headed_so:
        values = [] if cells.dtype.kind in "fiu" else cells.dropna().unique()
        named = {part_named(value) for value in values[:10]} - {None}
        if TRAIN not in named or len(named) < 2:
            return None
    parts = each_distinct(cells, lambda cell: part_named(str(cell)))
    if not is_headed_so and parts.notna().mean() < 0.9:  # Training may be a department.
        return None
    sheet.refuse(cells, parts.isna(), "{!r} is none of train, val and test. Write one of those")
    return np.asarray(parts, int)


def _flagged_part(sheet: Sheet, cells: Any) -> tuple[int, np.ndarray] | None:
    """The part that a column of true and false is about, and its rows."""
    heading = sheet.headings[cells.name]
    part, other_words = part_within(heading)
    if part is None or not set(other_words.split()) <= _AROUND_A_FLAG:
        return None
    texts = each_distinct(cells, lambda cell: str(cell).lower())
    if not texts.dropna().isin(_YES + _NO).all():
        return None
    # A medical test may be a feature, and `is_valid` may be about the measurement.
    key = heading_key(heading)
    is_mostly_valid = key == "isvalid" and texts.isin(_YES).mean() > 0.5
    if is_mostly_valid or not (other_words or key in ("holdout", "heldout")):
        raise BadSetting(
            f"{sheet.path}: {heading!r} could mark the split, or be a feature. Head it is_test or "
            f"is_train if it does, or pass keep={heading!r} or drop={heading!r}."
        )
    return part, texts.isin(_YES).to_numpy()


def find_split(sheet: Sheet, columns: Mapping[int, Any]) -> tuple[list[int], np.ndarray | None]:
    """The columns that mark the split, and each row's part."""
    used, claims = [], []
    for i, cells in columns.items():
        if (parts := _named_parts(sheet, cells)) is not None:
            claims += [(part, parts == part) for part in set(parts.tolist())]
            used.append(i)
        elif flag := _flagged_part(sheet, cells):
            claims.append(flag)
            used.append(i)
    if not used:
        return [], None
    origin = f"{sheet.path}: {listed(repr(sheet.headings[i]) for i in used)}"
    return used, parts_claimed(origin, claims)
