"""Turn a table's columns into inputs. Whatever is fitted sees the training rows alone."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from fltools.datasets.parts import TRAIN
from fltools.datasets.raw import Raw, Rows, check_size, spans
from fltools.datasets.sheet import each_distinct
from fltools.datasets.targets import Targets, gist, listed, tidy

MOST_CATEGORIES = 100
_GAP = "(gap)"


class _Numbers(NamedTuple):
    values: np.ndarray

    def inputs(self, rows: slice) -> np.ndarray:
        return self.values[rows]


class _Categories(NamedTuple):
    """Each row's category, and a sparse table with each category's indicators."""

    codes: np.ndarray
    table: Any
    names: list[str]

    def inputs(self, rows: slice) -> np.ndarray:
        return np.asarray(self.table[self.codes[rows]].toarray())


def _numbers(cells: Any, is_training: np.ndarray) -> _Numbers:
    values = cells.to_numpy()
    if cells.hasnans:
        imputer = SimpleImputer(strategy="median").fit(values[is_training, None])
        values = imputer.transform(values[:, None])[:, 0]
    return _Numbers(values)


def _categories(cells: Any, is_training: np.ndarray) -> _Categories:
    """A gap is a category of its own. One that training lacks is marked by no indicator."""
    codes, distinct = pd.factorize(each_distinct(cells, gist).fillna(_GAP), sort=True)
    encoder = OneHotEncoder(handle_unknown="ignore", max_categories=MOST_CATEGORIES, dtype=bool)
    table = encoder.fit(codes[is_training, None]).transform(np.arange(len(distinct))[:, None])

    first_rows = np.unique(codes, return_index=True)[1]
    spellings = cells.iloc[first_rows].fillna(_GAP).tolist()
    marked = table.T.tolil().rows  # The categories that each indicator stands for.
    names = [tidy(spellings[own[0]]) if len(own) == 1 else "(other)" for own in marked]
    return _Categories(codes, table, names)


def encoded(path: Path, columns: Sequence[tuple[str, Any]], targets: Targets) -> Raw:
    """The samples whose inputs are these columns, each with its heading, in this order."""
    is_training = targets.parts == TRAIN
    pieces: list[_Numbers | _Categories] = []
    features: list[str] = []
    indicators: list[int] = []
    numbers, categories, filled = [], [], []
    for heading, cells in columns:
        if cells.dtype.kind in "fiu":
            pieces.append(_numbers(cells, is_training))
            features.append(heading)
            numbers.append(heading)
            if cells.hasnans:
                filled.append(f"{heading} ({cells.isna().sum():,})")
        else:
            pieces.append(piece := _categories(cells, is_training))
            indicators += range(len(features), len(features) + len(piece.names))
            features += [f"{heading}={name}" for name in piece.names]
            categories.append(f"{heading} ({listed(piece.names, 4)})")
    shape = (len(is_training), len(features))
    check_size(path, shape)

    def blocks() -> Iterator[np.ndarray]:
        for rows in spans(shape):
            yield np.column_stack([piece.inputs(rows) for piece in pieces]).astype(float)

    kinds = {
        "Numbers": numbers,
        "Gaps, filled with the median of the training rows": filled,
        "Categories, with an input of 0 or 1 for each": categories,
    }
    return Raw(
        path,
        Rows(shape, np.dtype(float), blocks),
        targets,
        told=[f"{kind}: {listed(entries, 30)}." for kind, entries in kinds.items() if entries],
        features=tuple(features),
        indicators=indicators,
        are_whole=all(cells.dtype.kind in "iu" for _, cells in columns),
    )
