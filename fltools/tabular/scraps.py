"""A table's numbers inside its output, in the format of scrapbook, papermill's companion."""

import math
from typing import Any

from fltools.tabular.cells import Columns

SCRAP = "application/scrapbook.scrap"  # Each table has a MIME type that starts so.
COLUMNS = "fltools/columns"  # In the output's metadata, as a saved notebook sorts a row's keys.


def _for_json(cell: Any) -> Any:
    """JSON has no infinity, so that alone travels as text."""
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def _scrap(name: str, columns: Columns) -> dict[str, Any]:
    """The table as a list of rows, which ``pandas.DataFrame`` takes."""
    rows = []
    for cells in zip(*columns.values(), strict=True):
        rows.append(dict(zip(columns, map(_for_json, cells), strict=True)))
    return {"name": name, "data": rows, "encoder": "json", "version": 1}


def scraps(tables: dict[str, Columns]) -> dict[str, Any]:
    """The named tables, as entries of an output's bundle."""
    bundle = {}
    for number, (name, columns) in enumerate(tables.items()):
        place = f".{number}" if number else ""  # A bundle holds one entry of each type.
        bundle[f"{SCRAP}{place}.json+json"] = _scrap(name, columns)
    return bundle
