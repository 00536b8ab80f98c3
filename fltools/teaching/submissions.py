"""Put a student's answers into a fresh copy of the released notebook.

nbgrader restores an edited test. It gives up on damaged metadata, leaves a deleted set-up cell
out, and gives full marks to a test that is tagged to be skipped. A fresh copy has none of these.
"""

import copy
import re
from collections.abc import Iterable
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.utils import is_grade, is_locked, is_solution, is_task

from fltools.teaching.cells import Cell, name_of, read_cells
from fltools.teaching.folders import Folders, numbered

Work = list[tuple[str, str, str]]  # The name, kind and text of each cell that a student wrote.
_ADDED = "added-"
_DELETED = "# This cell was deleted."


def as_bytes(notebook: NotebookNode) -> bytes:
    """The notebook's file."""
    return str(nbformat.writes(notebook)).encode(errors="replace")


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def _texts(cells: Iterable[Cell]) -> set[str]:
    return {_squeezed(cell.text) for cell in cells}


def _lines(text: str) -> set[str]:
    return {_squeezed(line) for line in text.splitlines()} - {""}


def _functions(code: str) -> set[str]:
    return set(re.findall(r"^(?:def|class) (\w+)", code, re.M))


def _remarks(cells: list[Cell], ids: list[str]) -> list[str]:
    code, notes = "\n".join(cell.text for cell in cells if cell.kind == "code"), []
    if re.search(r"^\s*(import|from)\s+fltools\b", code, re.M):
        notes.append("It imports fltools, which the assignment forbids.")
    values = re.findall(r"""^student_id\s*=\s*("[^"\n]*"|'[^'\n]*'|[^\s#]*)""", code, re.M)
    for typed in (value.strip("\"' ") for value in values[-1:]):
        if typed.casefold() not in map(str.casefold, ids):
            notes.append(f"Its student_id is {typed[:40]!r}, so its seed is not this student's.")
    return notes


class Handout:
    """An assignment as it is released now. A student may hold any earlier release of it."""

    def __init__(self, folders: Folders, name: str) -> None:
        releases = folders.assignments("release")
        current = releases.pop(name)
        self._notebook = nbformat.read(current, 4)
        self._notebook.nbformat_minor = 5  # From which on cells have ids.
        for number, cell in enumerate(self._notebook.cells):
            cell.setdefault("id", f"cell-{number}")
        paths = [current, *numbered(folders.kept("release", name))]
        self._versions = [read_cells(path).cells for path in paths]
        self._given = [cell for cells in self._versions for cell in cells]
        self._texts = _texts(self._given)
        self._rivals = [_texts(read_cells(path).cells) for path in releases.values()]

    def _is_this(self, cells: list[Cell]) -> bool:
        """Whether most of the questions are there, and no other assignment fits better."""
        names, texts = {cell.name for cell in cells}, _texts(cells)
        defined = _functions("\n".join(cell.text for cell in cells))
        tests, answers, functions = [], [], []
        for cell in self._notebook.cells:
            if is_solution(cell):
                answers.append(name_of(cell) in names)
                functions += [name in defined for name in _functions(cell.source)]
            elif is_grade(cell) or is_task(cell):
                tests.append(name_of(cell) in names or _squeezed(cell.source) in texts)
        most = any(2 * sum(found) > len(found) for found in [tests, tests + answers, functions])
        shared = len(texts & self._texts)
        return most and all(len(texts & rival) <= shared for rival in self._rivals)

    def _named(self, cells: list[Cell]) -> list[Cell]:
        """A given cell that has lost its name is known by its text."""
        names = {cell.name for cell in cells}
        lost = [cell for cell in self._notebook.cells if name_of(cell) not in names]
        by_text = {_squeezed(cell.source): name_of(cell) for cell in lost if not is_solution(cell)}
        ours = {name_of(cell) for cell in self._notebook.cells}
        return [
            cell._replace(name=by_text.get(_squeezed(cell.text), cell.name))
            if cell.name not in ours
            else cell
            for cell in cells
        ]

    def _tampered(self, cells: list[Cell]) -> list[str]:
        """The locked code that the student changed or deleted, whichever release it was from."""
        first = {cell.name: cell for cell in reversed(cells)}
        versions = [{cell.name for cell in cells} for cells in self._versions]

        def is_changed(name: str) -> bool:
            if name not in first:
                return all(name in names for names in versions)
            given = _texts(cell for cell in self._given if cell.name == name)
            return not first[name].intact and _squeezed(first[name].text) not in given

        locked = [c for c in self._notebook.cells if is_locked(c) and c.cell_type == "code"]
        return list(filter(is_changed, map(name_of, locked)))

    def _filled(self, cells: list[Cell]) -> NotebookNode:
        notebook = copy.deepcopy(self._notebook)
        unseen = {name_of(cell): cell for cell in notebook.cells}
        after: dict[str, list[NotebookNode]] = {name: [] for name in ["", *unseen]}
        place = ""  # The last given cell so far.
        for number, cell in enumerate(cells):
            if cell.name in unseen:
                place, ours = cell.name, unseen.pop(cell.name)
                if not is_locked(ours):
                    ours.source = cell.text
            else:
                make = new_code_cell if cell.kind == "code" else new_markdown_cell
                after[place].append(make(cell.text, id=f"{_ADDED}{number}"))
        for ours in unseen.values():  # Its stub would override an answer in an added cell.
            if ours.cell_type == "code" and is_solution(ours):
                ours.source = _DELETED
        following = [each for cell in notebook.cells for each in [cell, *after[name_of(cell)]]]
        notebook.cells = [*after[""], *following]
        return notebook

    def restore(self, path: Path, ids: list[str]) -> NotebookNode:
        """The released notebook with the answers and extra cells of the student with these ids.

        Its metadata says which file it came from, whether that was usable, and what was noticed.
        """
        cells, _, problem = read_cells(path)
        if not problem and not self._is_this(cells):
            problem = "The file is not this assignment's notebook."
        if problem:
            notebook, notes = copy.deepcopy(self._notebook), [problem]
        else:
            cells = self._named(cells)
            notebook, notes = self._filled(cells), _remarks(cells, ids)
            if names := self._tampered(cells):
                notes.insert(0, f"Cells unlike the release were restored: {', '.join(names)}.")
        notebook.metadata["fltools"] = {"file": path.name, "usable": not problem, "notes": notes}
        return notebook

    def reopen(self, path: Path, student: str) -> NotebookNode:
        """``restore`` for a file in the course, which keeps what was noted when it came in."""
        cells, record, _ = read_cells(path)
        if not isinstance(record, dict) or not {"file", "usable", "notes"} <= record.keys():
            return self.restore(path, [student])  # nbgrader or the instructor has put it there.
        notebook = self._filled(self._named(cells))
        notebook.metadata["fltools"] = record
        return notebook

    def _written(self, cell: NotebookNode) -> Work:
        """The cell, if it holds anything that the student wrote."""
        name = "" if cell.id.startswith(_ADDED) else name_of(cell)
        stubs = [given.text for given in self._given if given.name == name]
        new_lines = _lines(cell.source) - _lines("\n".join([*stubs, _DELETED]))
        if is_locked(cell) or not new_lines or _squeezed(cell.source) in self._texts:
            return []
        return [(name, cell.cell_type, cell.source.strip())]

    def work(self, notebook: NotebookNode) -> Work:
        """All that the student wrote. Two files with the same work are the same submission."""
        return [written for cell in notebook.cells for written in self._written(cell)]

    def work_by_cell(self, notebook: NotebookNode) -> dict[str, Work]:
        """For each cell that takes a mark or a comment, the work that this is about.

        A test is about the code before it, and a task about everything. An answer is about all
        since the last cell with points, and the cells that the student added right after it.
        """
        about: dict[str, Work] = {}
        so_far: Work = []
        start, answer = 0, ""
        for cell in notebook.cells:
            name = name_of(cell)
            so_far += self._written(cell) if name != "student-id" else []
            if not cell.id.startswith(_ADDED):
                answer, answer_start = (name if is_solution(cell) else ""), start
            if answer:
                about[answer] = so_far[answer_start:]
            elif is_task(cell):
                about[name] = so_far  # The list goes on growing.
            elif is_grade(cell):
                about[name] = [written for written in so_far if written[1] == "code"]
            if is_grade(cell):
                start = len(so_far)
        return about
