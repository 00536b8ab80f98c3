"""Which column of a table is the label, and which the client."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fltools.checks import BadSetting, suggestion
from fltools.datasets.identifiers import ENOUGH_ROWS, why_no_feature
from fltools.datasets.parts import words_of
from fltools.datasets.sheet import Sheet
from fltools.datasets.tables import heading_key
from fltools.datasets.targets import listed

Columns = Mapping[int, Any]

# Headings of labels. The weak ones often head a feature, as a passenger's class does.
_PLAIN, _WEAK = ("label", "labels"), ("class", "category", "y")
LABELS = (*_PLAIN, "target", "species", "diagnosis", *_WEAK)
_OUTCOMES = ("outcome", "result", "response", "survived", "activity", "churn", "output")
CLIENTS = ("client", "clientid", "user", "userid", "site", "domain")

_FEW_VALUES = 20


def headed(sheet: Sheet, keys: tuple[str, ...]) -> list[int]:
    """The columns with any of these headings."""
    return [i for i, heading in enumerate(sheet.headings) if heading_key(heading) in keys]


def _ask(sheet: Sheet, one: int, other: int, role: str) -> BadSetting:
    return BadSetting(
        f"{sheet.path}: both {sheet.headings[one]!r} and {sheet.headings[other]!r} could be the "
        f"{role}. Say which, with {role}=NAME or a chapter's -p {role} NAME."
    )


def column_named(sheet: Sheet, name: str) -> int:
    """The column with this heading, whatever its case and spaces if only one fits."""
    exact = [i for i, heading in enumerate(sheet.headings) if heading == name.strip()]
    found = exact or (headed(sheet, (heading_key(name),)) if heading_key(name) else [])
    if len(found) > 1:
        raise BadSetting(f"{sheet.path} has {len(found)} columns headed {name!r}. Rename them.")
    if not found:
        others = suggestion(name, sheet.headings[:40])
        raise BadSetting(f"{sheet.path} has no column headed {name!r}. {others}")
    return found[0]


def columns_named(sheet: Sheet, names: str) -> list[int]:
    """The column with this heading or, as a command line gives them, several between commas."""
    several = [names] if names in sheet.headings else names.split(",")
    return [column_named(sheet, name.strip()) for name in several]


def _has_few_values(cells: Any) -> bool:
    is_measured = cells.dtype.kind == "f" and (cells.dropna() % 1).any()
    return not is_measured and 1 < cells.nunique() <= min(_FEW_VALUES, len(cells) // 2)


def _renames(cells: Any, labels: Any) -> bool:
    """Whether a column is the label under other names."""
    if len(cells) < 2 or cells.iloc[:1000].nunique() != labels.iloc[:1000].nunique():
        return False
    return bool((pd.factorize(cells)[0] == pd.factorize(labels)[0]).all())


def foretells(cells: Any, classes: np.ndarray) -> bool:
    """Whether a column alone parts the classes, as a mark out of 100 parts passes from failures."""
    spaced = slice(None, None, max(1, len(cells) // 2000))
    values, classes = cells.to_numpy()[spaced], classes[spaced]
    values, classes = values[pd.notna(values)], classes[pd.notna(values)]
    codes = pd.factorize(values, sort=True)[0]
    count = len(np.unique(classes))
    if count < 2 or len(values) < max(ENOUGH_ROWS, 5 * count):
        return False
    if len(np.unique(codes * (classes.max() + 1) + classes)) > codes.max() + 1:
        return False  # Some value occurs in two classes.
    changes = np.count_nonzero(np.diff(classes[np.argsort(codes)]))
    return bool(changes < count or codes.max() < len(values) / 10)


def is_copy(sheet: Sheet, cells: Any, labels: Any) -> bool:
    """Whether a column gives the label away, and has its very values or a heading like it."""
    if not _renames(cells, labels):
        return False
    words = set(words_of(sheet.headings[cells.name]))
    is_alike = words & {*LABELS, *_OUTCOMES, *words_of(sheet.headings[labels.name])}
    ours, theirs = ([str(cell).removesuffix(".0") for cell in c.unique()] for c in (cells, labels))
    return bool(is_alike) or (ours == theirs and len(cells) >= ENOUGH_ROWS)


def _rivals(sheet: Sheet, columns: Columns, chosen: int) -> list[int]:
    """The columns that could be the label as well. The weaker its heading, the more there are."""
    key = heading_key(sheet.headings[chosen])
    alike = [i for i in headed(sheet, LABELS) if i in columns]
    rivals = [i for i in alike if _renames(columns[i], columns[chosen])]
    rivals += headed(sheet, (*_PLAIN, "target"))
    last = max(i for i in columns if sheet.headings[i])
    doubtful = [] if key in _PLAIN else [*alike, *headed(sheet, _OUTCOMES)]
    earlier = (i for i in columns if i < chosen)
    is_first = all(why_no_feature(sheet.headings[i], columns[i]) for i in earlier)
    if key in _WEAK or (key not in (*_PLAIN, "target") and not is_first):
        doubtful.append(last)
    if key in _WEAK and chosen != last:
        doubtful += [i for i, cells in columns.items() if cells.iloc[:1000].nunique() == 2]
    rivals += [i for i in doubtful if i in columns and _has_few_values(columns[i])]
    if key == "y" and headed(sheet, ("x",)) and headed(sheet, ("z",)):  # They are coordinates.
        rivals += [last, *columns]
    return [i for i in rivals if i != chosen and i in columns]


def find_label(sheet: Sheet, columns: Columns) -> int:
    """The column with a label's heading, if no other column could be meant."""
    found = [i for key in LABELS for i in headed(sheet, (key,)) if i in columns]
    if not found:
        raise BadSetting(
            f"{sheet.path} has no column headed 'label'. Its headings are: "
            f"{listed(sheet.headings, 40) or 'none'}. Name the one that holds the classes, with "
            "label=NAME or a chapter's -p label NAME."
        )
    for rival in _rivals(sheet, columns, found[0]):
        raise _ask(sheet, found[0], rival, "label")
    return found[0]


def find_client(sheet: Sheet, columns: Columns) -> int | None:
    """The column with a client's heading. With another value in each row, it is only an id."""
    found = [i for i in headed(sheet, CLIENTS) if i in columns and not columns[i].is_unique]
    if len(found) > 1:
        raise _ask(sheet, found[0], found[1], "client")
    return found[0] if found else None
