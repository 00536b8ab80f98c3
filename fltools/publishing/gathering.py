"""Read the tables and verdicts of executed notebooks into pandas."""

import glob
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from fltools.checks import BadSetting
from fltools.tabular.cells import number_in
from fltools.tabular.scraps import COLUMNS, SCRAP

Place = str | os.PathLike[str]
Row = dict[str, Any]


def _paths(place: Place) -> list[Path]:
    path = Path(place).expanduser()
    if path.is_dir():
        found = list(path.glob("*.ipynb"))
    elif path.exists():
        found = [path]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]
    if not found:
        raise BadSetting(f"There is no notebook at {place}. Give papermill's output notebooks.")
    return sorted(found)


def _open(path: Path) -> tuple[Row, list[Row]]:
    """What papermill noted of a notebook's execution, and the notebook's outputs."""
    try:
        notebook = json.loads(path.read_text("utf-8"))
        execution = notebook["metadata"].get("papermill", {})
        outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadSetting(f"{path} is not a notebook ({error}). Leave it out.") from None
    has_failed = any(output["output_type"] == "error" for output in outputs)
    if has_failed or (execution and not execution.get("end_time")):
        raise BadSetting(f"{path} failed or has not finished. Execute it again, or leave it out.")
    if outputs and not any(COLUMNS in output.get("metadata", {}) for output in outputs):
        raise BadSetting(f"{path} has no table's numbers. Execute it again, or leave it out.")
    return execution, outputs


def _parameter(value: Any) -> Any:
    """A value from a command line. A list becomes a tuple, which pandas can group by."""
    if isinstance(value, str):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        items = [number_in(item) for item in re.findall(r"[^\s,;\[\]()]+", value)]
        if any(isinstance(item, str) for item in items):
            return value
        value = items
    if isinstance(value, list):
        return value[0] if len(value) == 1 else tuple(value)
    return value


def _tables(outputs: list[Row]) -> Iterator[tuple[str, list[Row]]]:
    for output in outputs:
        orders = output.get("metadata", {}).get(COLUMNS, {})
        for kind, scrap in output.get("data", {}).items():
            if orders and kind.startswith(SCRAP):
                names = orders[scrap["name"]]
                yield scrap["name"], [{name: row[name] for name in names} for row in scrap["data"]]


def _frame(runs: list[Row], rows: list[Row]) -> pd.DataFrame:
    """Each of a table's rows, beside the run that it came from."""
    table = pd.DataFrame(rows, dtype=object)
    table = table.replace({"inf": math.inf, "-inf": -math.inf}).infer_objects()
    blank = table.columns[table.isna().all()]
    table[blank] = table[blank].astype(float)
    given = pd.DataFrame(runs).rename(columns={name: f"{name} (parameter)" for name in table})
    return pd.concat([given, table], axis="columns")


def read_tables(notebooks: Place | Iterable[Place]) -> dict[str, pd.DataFrame]:
    """Every table of these executed notebooks by its title, with ``"verdicts"`` and ``"readings"``.

    A frame holds that table's rows from all the notebooks, at full precision. Its first columns
    are ``notebook`` and the parameters that papermill or ``fltools run`` was given.

    Args:
        notebooks: A folder, a file, a pattern such as ``"grid/*.ipynb"``, or a list of them.
    """
    places = [notebooks] if isinstance(notebooks, str | os.PathLike) else list(notebooks)
    runs: dict[str, list[Row]] = defaultdict(list)
    rows: dict[str, list[Row]] = defaultdict(list)
    for path in dict.fromkeys(path for place in places for path in _paths(place)):
        execution, outputs = _open(path)
        given = {name: _parameter(text) for name, text in execution.get("parameters", {}).items()}
        for title, found in _tables(outputs):
            runs[title] += [{"notebook": str(path), **given}] * len(found)
            rows[title] += found
    if not rows:
        raise BadSetting(f"No notebook of {places} has outputs. Give papermill's output notebooks.")
    return {title: _frame(runs[title], rows[title]) for title in rows}
