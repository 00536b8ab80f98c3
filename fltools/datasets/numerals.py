"""Numbers as people write them: 2,324.39 or 2.324,39, with a currency or a unit."""

import re
from collections.abc import Collection
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import pandas as pd

from fltools.checks import BadSetting
from fltools.datasets.sheet import Sheet

_PARTS = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?"
    r"(?P<number>[-+]?[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?) ?"
    r"(?P<unit>[^\d\s.,:+<>=/-][^\d]{0,7})?"
)
_FEW_VALUES = 10
_GAPS_AMONG_NUMBERS = ["-", "--", "–", "—", ".", "..", "None", "none", "\\N"]


def _written_with(decimal: str) -> str:
    """The pattern of a number with this decimal mark, and the other between its thousands."""
    mark, other = re.escape(decimal), re.escape(",.".replace(decimal, ""))
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}' ]\d{{2,3}})*[{other}' ]\d{{3}}"
    return rf"[-+]?(?:{grouped}|\d*)(?:{mark}\d*)?(?:[eE][-+]?\d+)?"


def _parts(texts: Any) -> Any:
    """Each text's number, and its currency and unit as ``affix``. Both are gaps if it has none."""
    plain = texts.str.replace("−", "-").str.replace("’", "'").str.replace(r"\s", " ", regex=True)
    parts = plain.str.strip().str.extract(f"^{_PARTS.pattern}$")
    affix = parts["currency"] + parts["unit"].fillna("")
    return pd.DataFrame({"number": parts["sign"] + parts["number"], "affix": affix})


def _holds_numbers(cells: Any) -> bool:
    """Whether a column of text is meant as numbers. A few grades such as 2, 3 and 4+ are not."""
    counts = cells.dropna().iloc[:: max(1, len(cells) // 2000)].value_counts()
    parts = _parts(counts.index.to_series())
    is_number = parts["number"].str.fullmatch(
        f"{_written_with('.')}|{_written_with(',')}", na=False
    )
    if 2 * counts[is_number].sum() <= counts.sum():
        return False
    codes = counts[~is_number & counts.index.str.contains(r"[^\W\d]")]
    if len(codes) >= _FEW_VALUES and codes.sum() > counts.sum() / 10:  # As tickets are.
        return False
    unusual = counts.sum() - counts[is_number].groupby(parts["affix"]).sum().max()
    return len(counts) > _FEW_VALUES or unusual < max(3, counts.sum() / 20)


def _shows_its_mark(values: np.ndarray) -> bool:
    """Whether some of the numbers have decimals that could not be thousands, as 1.200 could."""
    decimals = np.abs(values[np.isfinite(values) & (values != values.round())])
    return bool(((decimals < 1) | (decimals >= 1000) | (decimals != decimals.round(3))).any())


class _Numerals:
    """A column of numbers in text, which may be written with either decimal mark, or just one."""

    def __init__(self, sheet: Sheet, cells: Any) -> None:
        self._sheet, self._cells = sheet, cells
        self._codes, distinct = pd.factorize(cells)
        parts = _parts(pd.Series(distinct))
        self._texts = parts["number"].fillna("?")
        fits = {mark: self._texts.str.fullmatch(_written_with(mark)) for mark in ".,"}
        usual = parts["affix"].iloc[self._codes[self._codes >= 0]].mode()
        is_number = (fits["."] | fits[","]) & parts["affix"].isin(usual[:1])
        self._refuse(
            ~is_number,
            "{!r} is not a number like the others. Correct it, or pass the column as drop, "
            "or as keep if it holds categories",
        )

        likeliest = max(fits, key=lambda mark: fits[mark].sum())
        self._refuse(
            ~fits[likeliest], "{!r} has another decimal mark than the others. Write all alike"
        )
        self.marks = {mark for mark in fits if fits[mark].all()}
        if self.marks == {likeliest}:
            self._check_thousands(likeliest)

    def _refuse(self, wrong: Any, problem: str) -> None:
        is_wrong = np.append(wrong.to_numpy(bool), False)[self._codes]  # A gap's code is -1.
        self._sheet.refuse(self._cells, pd.Series(is_wrong, self._cells.index), problem)

    def _has(self, mark: str) -> Any:
        return self._texts.str.contains(mark, regex=False)

    def _check_thousands(self, decimal: str) -> None:
        """Beside 1,5, a lone 4.500 may be a slip, unless a number such as 4.500,5 bears it out."""
        grouped, with_decimals = self._has(",.".replace(decimal, "")), self._has(decimal)
        if with_decimals.any() and not (grouped & with_decimals).any():
            self._refuse(grouped, "{!r} is ambiguous, as others have another mark. Write all alike")

    def values(self, marks_elsewhere: set[str]) -> np.ndarray:
        """The numbers. If they could be read in two ways, the other columns' mark decides."""
        marks = self.marks if len(self.marks) == 1 else marks_elsewhere
        if len(marks) != 1 and not self._has(".").all():
            self._refuse(
                self._has(".") | self._has(","),
                "{!r} is ambiguous. Save the file with decimal points, the same number of decimals "
                "throughout a column, and no separators for thousands",
            )
        decimal = "," if marks == {","} else "."
        plain = self._texts.str.replace(rf"[^-+\deE{decimal}]", "", regex=True)
        distinct = plain.str.replace(",", ".").astype(float).to_numpy()
        return np.append(distinct, np.nan)[self._codes]


def read_numbers(
    sheet: Sheet, columns: dict[int, Any], kept: Collection[int] = ()
) -> dict[int, Any]:
    """The columns, with those that hold numbers in text as numbers.

    Args:
        kept: Columns that stay text, where others would be refused, if not all their cells fit.
    """
    columns = dict(columns)
    texts = {
        i: c.mask(c.isin(_GAPS_AMONG_NUMBERS)) for i, c in columns.items() if c.dtype.hasobject
    }
    written = {i: cells for i, cells in texts.items() if _holds_numbers(cells)}
    floats = [i for i, cells in columns.items() if cells.dtype.kind == "f" and cells.notna().any()]
    marks = set()
    if any(_shows_its_mark(columns[i].to_numpy()) for i in floats):
        marks.add(sheet.decimal)
    else:  # What pandas took for 1.2 may have been 1.200, so we look at the text.
        written |= {i: c[columns[i].index] for i, c in sheet.texts(floats).items()}
    numerals = {}
    for i, cells in written.items():
        with suppress(BadSetting) if i in kept and i in texts else nullcontext():
            numerals[i] = _Numerals(sheet, cells)
    marks.update(*(own.marks for own in numerals.values() if len(own.marks) == 1))
    for i, own in numerals.items():
        columns[i] = pd.Series(own.values(marks), columns[i].index, name=i)
    for cells in (cells for cells in columns.values() if cells.dtype.kind == "f"):
        sheet.refuse(cells, np.isinf(cells), "{!r} is not finite. Correct it, or leave it empty")
    return columns
