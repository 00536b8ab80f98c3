"""Read a CSV file: give each column its role, and say which it was."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fltools.checks import BadSetting
from fltools.datasets import roles
from fltools.datasets.features import encoded
from fltools.datasets.identifiers import come_in_runs, follows_the_rows, why_no_feature
from fltools.datasets.marks import find_split
from fltools.datasets.numerals import read_numbers
from fltools.datasets.parts import TRAIN
from fltools.datasets.raw import Raw
from fltools.datasets.sheet import Sheet
from fltools.datasets.tables import heading_key
from fltools.datasets.targets import Targets, listed, targets_of

_TOTALS = r"(grand )?(totals?|sum|summe|gesamt|mean|average):?"


@dataclass
class _Roles:
    """Columns by their numbers. Those that are ``left_out`` come with the reason."""

    label: int
    client: int | None
    split: list[int]
    parts: np.ndarray | None
    features: list[int]
    left_out: dict[int, str]


def _without(columns: roles.Columns, *taken: int | None) -> dict[int, Any]:
    return {i: cells for i, cells in columns.items() if i not in taken}


def _assign(
    sheet: Sheet, columns: roles.Columns, label: int | None, client: int | None, kept: set[int]
) -> _Roles:
    """The roles, of which the reader may have given the label's and the client's."""
    free = _without(columns, label, client, *kept)
    client = roles.find_client(sheet, free) if client is None else client
    split, parts = find_split(sheet, _without(free, client, *roles.headed(sheet, roles.LABELS)))
    free = _without(free, client, *split)
    label = roles.find_label(sheet, free) if label is None else label

    left_out = {}
    for i, cells in _without(free, label).items():
        if roles.is_copy(sheet, cells, columns[label]):
            left_out[i] = "a copy of the label"
        elif reason := why_no_feature(sheet.headings[i], cells):
            left_out[i] = reason
    features = sorted({*free, *kept} - {label, *left_out})
    return _Roles(label, client, split, parts, features, left_out)


def _names(sheet: Sheet, cells: Any) -> np.ndarray:
    """The labels or the clients, of which none may be missing."""
    sheet.refuse(cells, cells.isna(), "a value is missing. Fill it in, or remove the row")
    codes, distinct = pd.factorize(cells)
    return np.array([str(name) for name in distinct])[codes]


def _refuse_footers(sheet: Sheet, columns: roles.Columns, label: int) -> None:
    """Below a column of labels, a total or a note on the source would pass for a class."""
    last = columns[label].iloc[-5:]
    is_alone = last.map(columns[label].value_counts()) == 1
    if not is_alone.any():
        return
    filled = sum(cells.iloc[-5:].notna().astype(int) for cells in columns.values())
    is_total = last.astype(str).str.fullmatch(_TOTALS, case=False)
    sheet.refuse(last, is_alone & (is_total | (filled == 1)), "{!r} is no sample. Remove the row")


def _days(sheet: Sheet, cells: Any) -> Any:
    """Dates as days since 1970. One such as 01/02/2024 could be either of two."""
    times = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    problem = "{!r} cannot be kept as a date. Write it like 2024-02-01, or as a number"
    sheet.refuse(cells, times.isna() & cells.notna(), problem)
    return (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def _why_unusable(training: Any) -> str | None:
    """What shows only in the training rows."""
    if training.dtype.hasobject and training.nunique(dropna=False) == 1:
        return "always the same"
    if training.dtype.hasobject and training.nunique() > max(10, training.count() / 2):
        return "names or free text"
    return None


def _read_features(
    sheet: Sheet, columns: dict[int, Any], found: _Roles, kept: set[int], targets: Targets
) -> None:
    """Turn text into numbers where it holds them, and leave out what then proves no feature."""
    were_text = {i for i in found.features if columns[i].dtype.hasobject}
    columns |= read_numbers(sheet, {i: columns[i] for i in found.features}, kept)
    for i in kept:
        if columns[i].dtype.hasobject and why_no_feature("kept", columns[i]) == "a date":
            columns[i] = _days(sheet, columns[i])
    is_training = targets.parts == TRAIN
    is_sorted = bool(targets.classes) and come_in_runs(targets.labels)
    for i in found.features:
        training, reason = columns[i][is_training], None
        if not training.count():
            reason = "empty in the training rows"
        elif i in were_text and i not in kept:
            reason = _why_unusable(training) or why_no_feature(sheet.headings[i], columns[i])
        if is_sorted and not reason and i not in kept:
            is_a_clock = follows_the_rows(sheet.path, sheet.headings[i], columns[i])
            reason = "a clock" if is_a_clock else None
        if reason:
            found.left_out[i] = reason
    found.features = [i for i in found.features if i not in found.left_out]
    if not found.features:
        others = _left_out(sheet, columns, found.left_out)
        remedy = f"To use one of {others}, pass keep=NAME" if others else "Add some columns"
        raise BadSetting(f"{sheet.path} has no features. {remedy}.")


def _targets(sheet: Sheet, columns: roles.Columns, found: _Roles, **rules: bool) -> Targets:
    labels = _names(sheet, columns[found.label])
    _refuse_footers(sheet, columns, found.label)
    if not rules["classes"]:
        (numbers,) = read_numbers(sheet, {found.label: columns[found.label]}).values()
        labels = numbers.to_numpy()
    clients = None if found.client is None else _names(sheet, columns[found.client])
    return targets_of(sheet.path, labels, clients, found.parts, **rules)


def _left_out(sheet: Sheet, columns: roles.Columns, reasons: dict[int, str]) -> str:
    shown = [i for i in sorted(reasons) if sheet.headings[i] or columns[i].count()]
    return listed((f"{sheet.headings[i] or f'column {i + 1}'} ({reasons[i]})" for i in shown), 30)


def _told(sheet: Sheet, columns: roles.Columns, found: _Roles, targets: Targets) -> list[str]:
    def named(*numbers: int | None) -> str:
        return listed(repr(sheet.headings[i]) for i in numbers if i is not None) or "no column"

    by_role: dict[str, Sequence[int | None]] = {
        "Label": [found.label],
        "Client": [found.client],
        "Train or test": found.split,
    }
    told = [" ".join(f"{role}: {named(*numbers)}." for role, numbers in by_role.items())]
    if left_out := _left_out(sheet, columns, found.left_out):
        told.append(f"Left out: {left_out}.")
    ids = [i for i, reason in found.left_out.items() if reason == "an id"]
    repeating = [
        i for i in ids if len(columns[i]) / 100 < columns[i].nunique() < columns[i].count()
    ]
    if repeating and not found.split:
        told.append(f"Rows with one {named(*repeating)} may be in both sets, as no split is given.")
    if targets.classes:
        telling = [i for i in found.features if roles.foretells(columns[i], targets.labels)]
        if telling:
            told.append(f"The label can be read off {named(*telling)}. Drop what is no input.")
    return told


def read_columns(
    path: Path,
    *,
    label: str | None = None,
    client: str | None = None,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    **rules: bool,
) -> Raw:
    """The rows below the headings. ``fltools.load`` explains the options."""
    sheet = Sheet(path, [heading_key(label)] if label else roles.LABELS)
    label_at = roles.column_named(sheet, label) if label else None
    client_at = roles.column_named(sheet, client) if client else None
    kept = {i for name in keep for i in roles.columns_named(sheet, name)}
    dropped = {i for name in drop for i in roles.columns_named(sheet, name)}
    given = [i for i in (label_at, client_at, *kept, *dropped) if i is not None]
    if len(set(given)) < len(given):
        raise BadSetting(f"{path}: label, client, keep and drop name a column twice. Choose one.")

    worded = [label_at] if label_at is not None else roles.headed(sheet, roles.LABELS)
    worded += [client_at] if client_at is not None else roles.headed(sheet, roles.CLIENTS)
    columns = sheet.columns(as_text=worded)  # A name such as 007 must stay as it is.
    found = _assign(sheet, _without(columns, *dropped), label_at, client_at, kept)
    found.left_out |= dict.fromkeys(dropped, "as asked")

    targets = _targets(sheet, columns, found, **rules)
    _read_features(sheet, columns, found, kept, targets)

    raw = encoded(path, [(sheet.headings[i], columns[i]) for i in found.features], targets)
    on_roles, *on_the_rest = _told(sheet, columns, found, targets)
    raw.told = [on_roles, *raw.told, *on_the_rest]
    return raw
