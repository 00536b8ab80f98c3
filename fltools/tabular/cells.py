"""The cells of a table: as they are printed, and as plain data for programs that read them."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

Columns = dict[str, list[Any]]
MISSING = "–"
# With a leading zero, as in 007, it is a name.
_NUMBER = re.compile(r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf)")
_GAPS = {None, "", MISSING, "nan"}


def plain(cell: Any) -> Any:
    """A cell as a Python number, a truth value or text, and None if it is missing."""
    if getattr(cell, "shape", None) == () and hasattr(cell, "item"):  # From NumPy or PyTorch.
        cell = cell.item()
    if pd.isna(cell) is True:
        return None
    return cell if isinstance(cell, int | float) else str(cell)


def number_in(cell: Any) -> Any:
    """The number that a text spells, or else the cell as it is."""
    if not (isinstance(cell, str) and _NUMBER.fullmatch(cell)):
        return cell
    return int(cell) if cell.lstrip("+-").isdigit() else float(cell)


def columns_of(rows: Iterable[Mapping[Any, Any]]) -> Columns:
    """The rows' plain cells by column, in the order in which the columns first appear."""
    rows = [{str(name): plain(cell) for name, cell in row.items()} for row in rows]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def as_numbers(column: list[Any]) -> list[Any]:
    """The column as numbers, if each of its texts spells one or marks a gap."""
    numbers = [None if cell in _GAPS else number_in(cell) for cell in column]
    is_text = any(isinstance(cell, str) for cell in numbers)
    is_blank = all(cell is None for cell in numbers)
    return column if is_text or is_blank else numbers


def _is_short(number: float) -> bool:
    """Whether four digits say all of it, to float32's precision."""
    return math.isclose(float(f"{number:.4g}"), number, rel_tol=1e-7)


def _in_digits(number: float, *, is_setting: bool) -> str:
    usual = f"{number:z.2f}"
    if math.isclose(float(usual), number, rel_tol=1e-7):
        return usual
    if is_setting:
        return f"{number:.4g}"
    return usual if abs(number) >= 0.1 else f"{number:.2g}"


def printed(column: list[Any], spec: str | None = None) -> list[str]:
    """Plain cells as text. Floats get two decimals, or more where those would mislead.

    >>> printed([57.2345, 3.508, 0.034567, 3e-7, 0, None])
    ['57.23', '3.51', '0.035', '3e-07', '0.00', '–']
    >>> printed([0.5, 0.999, 0.00125])  # All are short, as settings are.
    ['0.50', '0.999', '0.00125']
    """
    floats = [cell for cell in column if isinstance(cell, float)]
    is_setting = all(map(_is_short, floats))
    texts = []
    for cell in column:
        if cell is None:
            texts.append(MISSING)
        elif isinstance(cell, str | bool) or not (spec or floats):
            texts.append(str(cell))
        else:
            texts.append(format(cell, spec) if spec else _in_digits(cell, is_setting=is_setting))
    return texts
