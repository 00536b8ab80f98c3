"""A term's values for an assignment's parameters, in a cell that is locked like the tests."""

import ast
import copy
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from papermill import inspect_notebook
from papermill.translators import translate_parameters
from yaml import safe_load

from fltools.publishing.values import reader

_INJECTED = "injected-parameters"


def declared(source: Path) -> dict[str, Any]:
    """The parameters of a notebook, with their defaults."""
    return {name: safe_load(it["default"]) for name, it in inspect_notebook(str(source)).items()}


def _tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def injected(notebook: NotebookNode) -> dict[str, Any]:
    """The values that the notebook has been given."""
    code = "\n".join(cell.source for cell in notebook.cells if _tagged(cell, _INJECTED))
    values = {}
    for line in code.splitlines():
        name, _, value = line.partition("=")
        with suppress(SyntaxError, ValueError):  # A comment.
            values[name.strip()] = ast.literal_eval(value.strip())
    return values


def changes(
    notebook: NotebookNode, defaults: Mapping[str, Any], given: Mapping[str, str]
) -> dict[str, Any]:
    """Those of the given values that the notebook takes, and does not have already."""
    present = {**defaults, **injected(notebook)}
    names = [name for name in given if name in defaults]
    values = {name: reader(name, defaults[name])(name, given[name]) for name in names}
    return {name: value for name, value in values.items() if value != present[name]}


def with_values(notebook: NotebookNode, values: Mapping[str, Any]) -> NotebookNode:
    """A copy of the notebook in which papermill's cell has these values too."""
    values = {**injected(notebook), **values}
    marks = {"grade": False, "solution": False, "locked": True, "schema_version": 3}
    cell = new_code_cell(
        translate_parameters("python3", "python", values, "This term's values").strip(),
        id=_INJECTED,
        metadata={"tags": [_INJECTED], "nbgrader": marks | {"grade_id": _INJECTED}},
    )
    if notebook.nbformat_minor < 5:  # Cells have no ids yet.
        del cell["id"]
    notebook = copy.deepcopy(notebook)
    notebook.cells = [other for other in notebook.cells if not _tagged(other, _INJECTED)]
    place = next(i for i, other in enumerate(notebook.cells) if _tagged(other, "parameters"))
    notebook.cells.insert(place + 1, cell)
    return notebook
