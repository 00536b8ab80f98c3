"""The cells of a CSV file, as pandas reads them."""

import re
import warnings
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from fltools.checks import BadSetting
from fltools.datasets import tables
from fltools.datasets.tables import heading_key

MOST_BYTES = 200_000_000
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
        has_commas = any(re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell) for cell in cells)
        self.decimal = "," if has_commas and self._delimiter != "," else "."

    def _read(self, **options: Any) -> Any:
        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
            options["float_precision"] = "round_trip"  # Later versions always round correctly.
        try:
            with self.path.open(encoding=self._encoding) as file, warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # We read those as text.
                list(islice(file, self._line))
                frame = pd.read_csv(
                    file, sep=self._delimiter, names=range(self._width), index_col=False,
                    decimal=self.decimal, skipinitialspace=True, skip_blank_lines=False,
                    keep_default_na=False, na_values=GAPS, **options,
                )  # fmt: skip
        except UnicodeError:
            raise tables.unreadable(self.path) from None
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if "EOF inside string" in str(error):
                raise tables.not_valid(self.path, "at its end") from None
            raise BadSetting(f"{self.path}: {_TOO_MANY}") from None
        frame.index += self._line + 1
        return frame

    def columns(self, as_text: Sequence[int]) -> dict[int, Any]:
        """Each column as numbers or else as text, without blank rows. A row's index is its line."""
        frame = self._read(dtype=dict.fromkeys(as_text, str))
        stray = frame.iloc[:, len(self.headings) :].notna().any(axis=1)
        if stray.any():
            raise BadSetting(f"{self.path}, line {stray.idxmax()}: {_TOO_MANY}")
        is_filled = frame.notna().any(axis=1)
        columns = {i: frame.pop(i) for i in range(len(self.headings))}

        # pandas reads in pieces, and may have taken some of a column's for numbers.
        mixed = [
            i for i, cells in columns.items() if pd.api.types.infer_dtype(cells).startswith("mixed")
        ]
        columns |= self.texts(mixed)
        for i, cells in columns.items():
            columns[i] = _trimmed(cells if is_filled.all() else cells[is_filled])
        return columns

    def texts(self, chosen: Sequence[int]) -> dict[int, Any]:
        """Some columns as they are written."""
        if not chosen:
            return {}
        frame = self._read(dtype=dict.fromkeys(chosen, str))
        return {i: _trimmed(frame[i]) for i in chosen}

    def refuse(self, cells: Any, wrong: Any, problem: str) -> None:
        """Name the first of a column's cells that is wrong, if any is."""
        if wrong.any():
            line = wrong.idxmax()
            place = f"{self.path}, line {line}, column {self.headings[cells.name]!r}"
            raise BadSetting(f"{place}: {problem.format(str(cells[line]))}.")


def _trimmed(cells: Any) -> Any:
    """Anything but numbers as text without outer spaces, which may have hidden a gap."""
    if cells.dtype.kind in "fiu":
        return cells
    texts = each_distinct(cells, lambda cell: str(cell).strip()).astype(object)
    return texts.mask(texts.isin(GAPS))


def each_distinct(cells: Any, change: Any) -> Any:
    """``change`` of each cell, computed once for equal cells. A gap stays a gap."""
    distinct = cells.dropna().unique()
    return cells.map(dict(zip(distinct, map(change, distinct), strict=True)))
