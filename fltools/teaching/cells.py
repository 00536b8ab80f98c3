"""Read the cells of a student's file, whichever editor saved it and whatever is wrong with it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from nbformat import from_dict
from nbgrader.utils import compute_checksum

MOST_BYTES = 500_000_000
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Cell(NamedTuple):
    """``intact`` says that the cell still has the checksum that nbgrader gave it."""

    name: str
    kind: str
    text: str
    intact: bool


class Contents(NamedTuple):
    """A file's cells and what fltools has noted in it, or the reason why it has no cells."""

    cells: list[Cell]
    record: Any = None
    problem: str = ""


def name_of(cell: dict) -> str:
    """nbgrader's name for the cell or, if an editor dropped that, its id. Colab moves the id."""
    metadata = cell.get("metadata") or {}
    named = (metadata.get("nbgrader") or {}).get("grade_id")
    return str(named or cell.get("id") or metadata.get("id"))


def _text(cell: dict) -> str:
    """The cell's source, with the pictures that were pasted into it."""
    text = "".join(cell["source"])
    for name, forms in (cell.get("attachments") or {}).items():
        for kind in forms.keys() & {"image/png", "image/jpeg"}:
            picture = "".join("".join(forms[kind]).split())
            text = text.replace(f"attachment:{name}", f"data:{kind};base64,{picture}")
    return text.encode(errors="replace").decode()


def _intact(cell: dict) -> bool:
    try:
        node = from_dict(cell | {"source": "".join(cell["source"])})
        return bool(compute_checksum(node) == node.metadata.nbgrader.checksum)
    except _DAMAGE:
        return False


def read_cells(path: Path) -> Contents:
    """The contents of a notebook, without its outputs."""
    try:
        if path.stat().st_size > MOST_BYTES:
            problem = f"The file has over {MOST_BYTES // 10**6} MB. Its outputs must be cleared."
            return Contents([], problem=problem)
        notebook = json.loads(path.read_bytes())
        cells = [Cell(name_of(c), c["cell_type"], _text(c), _intact(c)) for c in notebook["cells"]]
        return Contents(cells, (notebook.get("metadata") or {}).get("fltools"))
    except (OSError, *_DAMAGE):
        return Contents([], problem="The file is not a Jupyter notebook, or is cut off.")
