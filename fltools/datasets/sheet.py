"""The cells of a CSV file, as pandas reads them."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fltools.checks import BadSetting
from fltools.datasets import tables
from fltools.datasets.tables import heading_key

MOST_BYTES = 200_000_000
_CELLS_IN_A_PIECE = 2**18
_GAPS = ["", "NA", "N/A", "#N/A", "#NA", "<NA>", "NaN", "NULL", "?"]
GAPS = {form for gap in _GAPS for form in (gap, gap.lower(), gap.capitalize())}
_TOO_MANY = (
    "there are more cells than headings. If numbers have decimal commas, save the file with "
    "semicolons."
)


class Sheet:
    """A file's headings, and the means to read what is below them. Columns go by their numbers.

    Args:
        likely: Headings, as ``heading_key`` spells them, that tell their row from a title above.
    """

    def __init__(self, path: Path, likely: Collection[str]) -> None:
        self.path = path
        self._encoding = tables.encoding_of(path, most_bytes=MOST_BYTES)
        self._delimiter = tables.delimiter_of(path, self._encoding)
        rows = list(islice(tables.rows_of(path, self._encoding, self._delimiter), 200))

        def promise(row: tables.Row) -> tuple[bool, int]:
            filled = sum(map(bool, row[1]))
            is_likely = filled > 1 and any(heading_key(cell) in likely for cell in row[1])
            return is_likely, 0 if is_likely else filled

        self._line, self.headings = max(rows[:20], key=promise, default=(0, []))
        self._width = max((len(cells) for _, cells in rows), default=0) + 1  # For a stray cell.
        cells = (cell for _, row in rows for cell in row)
        has_commas = self._delimiter != "," and any(
            re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell) for cell in cells
        )
        self.decimal = "," if has_commas else "."

    def _frames(self, as_text: Sequence[int]) -> Iterator[Any]:
        """Some thousands of rows at a time."""
        options: dict[str, Any] = {"chunksize": max(5000, _CELLS_IN_A_PIECE // self._width)}
        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
            options["float_precision"] = "round_trip"  # Later versions always round correctly.
        try:
            with self.path.open(encoding=self._encoding) as file, warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                list(islice(file, self._line))
                yield from pd.read_csv(
                    file, sep=self._delimiter, names=range(self._width), index_col=False,
                    decimal=self.decimal, skipinitialspace=True, skip_blank_lines=False,
                    keep_default_na=False, na_values=GAPS, converters=dict.fromkeys(as_text, str),
                    low_memory=False, **options,
                )  # fmt: skip
        except UnicodeError:
            raise tables.unreadable(self.path) from None
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if "EOF inside string" in str(error):
                raise tables.not_valid(self.path, "at its end") from None
            raise BadSetting(f"{self.path}: {_TOO_MANY}") from None

    def _pieces(self, as_text: Sequence[int]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """The numbers of some lines that are not blank, and each column's cells in them."""
        for frame in self._frames(as_text):
            lines = frame.index.to_numpy() + self._line + 1
            columns = [_trimmed(cells.to_numpy()) for _, cells in frame.items()]
            is_filled = np.array([cells == cells for cells in columns], bool)  # NaN is not.
            if (stray := is_filled[len(self.headings) :].any(0)).any():
                raise BadSetting(f"{self.path}, line {lines[stray.argmax()]}: {_TOO_MANY}")
            kept = slice(None) if is_filled.any(0).all() else is_filled.any(0)
            yield lines[kept], [cells[kept] for cells in columns]

    def _gathered(self, chosen: Sequence[int], as_text: Sequence[int]) -> dict[int, Any]:
        """The chosen columns, without those that were numbers in some pieces and text in others.

        Each piece goes straight to its place, as joining them would hold the table twice.
        """
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            lines = np.empty(sum(1 for _ in file), int)
        held: dict[int, np.ndarray] = {}
        mixed, rows = set(), slice(0, 0)
        for numbers, columns in self._pieces(as_text):
            rows = slice(rows.stop, rows.stop + len(numbers))
            lines[rows] = numbers
            for i in chosen:
                dtype = _least_type(columns[i])
                before = held[i] if i in held else np.empty(len(lines), dtype)
                if before.dtype.hasobject != dtype.hasobject:
                    mixed.add(i)
                held[i] = before.astype(np.promote_types(before.dtype, dtype), copy=False)
                held[i][rows] = columns[i]

        index, found = pd.Index(lines[: rows.stop]), {}
        for i in set(chosen) - mixed:
            cells = held.get(i, np.empty(0))[: rows.stop]
            found[i] = pd.Series(cells, index, cells.dtype, name=i, copy=False)
        return found

    def columns(self, as_text: Sequence[int]) -> dict[int, Any]:
        """Each column as numbers or else as text, without blank rows. A row's index is its line."""
        everything = range(len(self.headings))
        columns = self._gathered(everything, as_text)
        columns |= self.texts([i for i in everything if i not in columns])
        return dict(sorted(columns.items()))

    def texts(self, chosen: Sequence[int]) -> dict[int, Any]:
        """Some columns as they are written."""
        return self._gathered(chosen, as_text=chosen) if chosen else {}

    def refuse(self, cells: Any, wrong: Any, problem: str) -> None:
        """Name the first of a column's cells that is wrong, if any is."""
        if wrong.any():
            line = wrong.idxmax()
            place = f"{self.path}, line {line}, column {self.headings[cells.name]!r}"
            raise BadSetting(f"{place}: {problem.format(str(cells[line]))}.")


def _least_type(cells: np.ndarray) -> np.dtype:
    """Pixels and counts need an eighth of the room that pandas gives them."""
    are_bytes = cells.dtype.kind == "i" and not (cells >> 8).any()
    return np.dtype(np.uint8) if are_bytes else cells.dtype


def _trimmed(cells: np.ndarray) -> np.ndarray:
    """Anything but numbers as text without outer spaces, which may have hidden a gap."""
    if cells.dtype.kind in "fiu":
        return cells
    codes, distinct = pd.factorize(cells)
    texts = [str(cell).strip() for cell in distinct]
    # Equal cells share one string. A gap has the code -1, and so takes the last.
    return np.array([*(np.nan if text in GAPS else text for text in texts), np.nan], object)[codes]


def each_distinct(cells: Any, change: Any) -> Any:
    """``change`` of each cell, computed once for equal cells. A gap stays a gap."""
    distinct = cells.dropna().unique()
    return cells.map(dict(zip(distinct, map(change, distinct), strict=True)))
