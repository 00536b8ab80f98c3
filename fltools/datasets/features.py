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
from fltools.datasets.targets import Targets, gist, listed, tidy

MOST_CATEGORIES = 100
_GAP = "(missing)"


class _Numbers(NamedTuple):
    values: np.ndarray

    def inputs(self, rows: slice) -> np.ndarray:
        return self.values[None, rows]

    def are_whole(self) -> bool:
        return self.values.dtype.kind in "iu" or not (self.values % 1).any()


class _Categories(NamedTuple):
    """Each row's category, and a sparse table with each category's indicators."""

    codes: np.ndarray
    table: Any
    names: list[str]

    def inputs(self, rows: slice) -> np.ndarray:
        return np.asarray(self.table[self.codes[rows]].toarray()).T


def _numbers(cells: Any, is_training: np.ndarray) -> _Numbers:
    values = cells.to_numpy()
    if cells.hasnans:
        imputer = SimpleImputer(strategy="median").fit(values[is_training, None])
        values = imputer.transform(values[:, None])[:, 0]
    return _Numbers(values)


def _categories(cells: Any, is_training: np.ndarray) -> _Categories:
    """A gap is a category of its own. One that training lacks is marked by no indicator."""
    as_written, texts = pd.factorize(cells.to_numpy(), use_na_sentinel=False)
    spellings = [_GAP if pd.isna(text) else tidy(text) for text in texts]
    # In a short code, such as the genotypes AA, Aa and aa, the case may be all that differs.
    gists = [gist(spelling) if len(spelling) > 2 else spelling for spelling in spellings]
    distinct, first, of_text = np.unique(gists, return_index=True, return_inverse=True)
    codes = of_text.astype(np.min_scalar_type(len(distinct)))[as_written]
    encoder = OneHotEncoder(handle_unknown="ignore", max_categories=MOST_CATEGORIES, dtype=bool)
    table = encoder.fit(codes[is_training, None]).transform(np.arange(len(distinct))[:, None])

    marked = table.T.tolil().rows  # The categories that each indicator stands for.
    names = [spellings[first[own[0]]] if len(own) == 1 else "(other)" for own in marked]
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
            named = listed((name for name in piece.names if name != _GAP), 4)
            gaps = f"; {cells.isna().sum():,} missing" if cells.hasnans else ""
            categories.append(f"{heading} ({named}{gaps})")
    shape = (len(is_training), len(features))
    check_size(path, shape)

    def blocks() -> Iterator[np.ndarray]:
        for rows in spans(shape):
            yield np.concatenate([piece.inputs(rows) for piece in pieces]).T.astype(
                float, order="C"
            )

    kinds = {
        "Features that are numbers": numbers,
        "Gaps, filled with the median of the training rows": filled,
        "Features that are categories, with an input of 0 or 1 for each": categories,
    }
    return Raw(
        path,
        Rows(shape, np.dtype(float), blocks),
        targets,
        told=[f"{kind}: {listed(entries, 30)}." for kind, entries in kinds.items() if entries],
        features=tuple(features),
        indicators=indicators,
        are_whole=all(isinstance(p, _Numbers) and p.are_whole() for p in pieces),
    )
