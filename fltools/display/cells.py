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


def printed(cell: Any, spec: str | None = None) -> str:
    """A plain cell as text. A float gets two decimals, or more where those would mislead.

    >>> [printed(x) for x in (57.2345, 0.5, 0.001, 0.999, 0.034567, 3e-7, None)]
    ['57.23', '0.50', '0.001', '0.999', '0.035', '3e-07', '–']
    """
    if cell is None:
        return MISSING
    if spec is not None and not isinstance(cell, str):
        return format(cell, spec)
    if not isinstance(cell, float):
        return str(cell)
    usual, short = f"{cell:z.2f}", f"{cell:.4g}"
    if math.isclose(float(usual), cell, rel_tol=1e-6):
        return usual
    if math.isclose(float(short), cell, rel_tol=1e-7):  # A setting, which a person has typed.
        return short
    return usual if abs(cell) >= 0.1 else f"{cell:#.2g}"
