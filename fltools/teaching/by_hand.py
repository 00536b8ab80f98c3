"""A mark or a comment given by hand belongs to the work that was read, and follows that work."""

from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader.api import SubmittedNotebook
from nbgrader.utils import is_solution, is_task

from fltools.store.files import write_atomically
from fltools.teaching.cells import name_of
from fltools.teaching.folders import keep, numbered
from fltools.teaching.submissions import Handout, as_bytes


def _entries(submission: SubmittedNotebook) -> list[tuple[Any, str]]:
    """Each row of nbgrader's database that a person may fill in, with the field."""
    grades = [(row, key) for row in submission.grades for key in ["manual_score", "extra_credit"]]
    return grades + [(row, "manual_comment") for row in submission.comments]


def _given(notebook: NotebookNode, cell: str, field: str) -> Any:
    return notebook.metadata.fltools.get("by_hand", {}).get(cell, {}).get(field)


def _copy_into(path: Path, notebook: NotebookNode, submission: SubmittedNotebook) -> None:
    by_hand = notebook.metadata.fltools.get("by_hand", {})
    for row, field in _entries(submission):
        if getattr(row, field) is not None:
            by_hand[row.name] = by_hand.get(row.name, {}) | {field: getattr(row, field)}
    notebook.metadata.fltools["by_hand"] = by_hand
    write_atomically(path, as_bytes(notebook))


def follow(
    handout: Handout, notebook: NotebookNode, submission: SubmittedNotebook, graded: Path
) -> None:
    """Take back the marks for work that has changed, and return those for work that is back.

    The folder ``graded`` has each notebook that was graded, and the marks that it had in the end.
    """
    paths = numbered(graded)
    earlier = [handout.reopen(path, submission.student.id) for path in paths]
    if not earlier or handout.work(earlier[-1]) == handout.work(notebook):
        return
    _copy_into(paths[-1], earlier[-1], submission)
    now = handout.work_by_cell(notebook)
    versions = [(old, handout.work_by_cell(old)) for old in earlier]
    for row, field in _entries(submission):
        same = [old for old, then in versions if then.get(row.name) == now.get(row.name)]
        setattr(row, field, _given(same[-1], row.name, field) if same else None)


def await_marks(handout: Handout, notebook: NotebookNode, submission: SubmittedNotebook) -> None:
    """A question for a person to mark gets 0 if it has no work, and otherwise waits for its mark.

    nbgrader looks at the one cell that has the points, and not at the code that goes with it.
    """
    work = handout.work_by_cell(notebook)
    for_a_person = {name_of(c) for c in notebook.cells if is_solution(c) or is_task(c)}
    for grade in submission.grades:
        if grade.name in for_a_person:
            grade.auto_score = None if work[grade.name] else 0
            grade.needs_manual_grade = grade.auto_score is None and grade.manual_score is None
        elif grade.manual_score is None:
            grade.needs_manual_grade = False


def remember(handout: Handout, notebook: NotebookNode, student: str, graded: Path) -> None:
    """Note that the marks in the database are now about this notebook."""
    last = [handout.work(handout.reopen(path, student)) for path in numbered(graded)[-1:]]
    if last != [handout.work(notebook)]:
        notebook.metadata.fltools.pop("by_hand", None)  # Only the database can give marks.
        keep(graded, as_bytes(notebook))
