"""Release assignments. One that fails leaves the course as it was."""

import copy
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbformat import NotebookNode
from nbgrader.converters import GenerateAssignment
from nbgrader.coursedir import CourseDirectory

from fltools.checks import BadSetting, Refusal, suggestion
from fltools.publishing.handouts import sources
from fltools.store.files import write_atomically
from fltools.store.settings import book_folder
from fltools.teaching.course import Course, find_assignment
from fltools.teaching.execution import Restarting
from fltools.teaching.variants import changes, declared, with_values


def _read(source: Path) -> NotebookNode:
    try:
        return nbformat.read(source, 4)
    except (ValueError, nbformat.ValidationError) as error:
        raise BadSetting(f"{source} is no notebook ({error}). Mend it, or remove it.") from None


def _try_solution(course: Course, name: str, notebook: NotebookNode) -> None:
    source = course.notebook("source", name)
    folder = source.parent if source.exists() else course.folder
    trial = copy.deepcopy(notebook)
    Restarting(config=course.config).preprocess(trial, {"metadata": {"path": str(folder)}})
    for number, cell in enumerate(trial.cells, 1):
        which = cell.metadata.get("nbgrader", {}).get("grade_id", number)
        for error in (out for out in cell.get("outputs", []) if out.output_type == "error"):
            raise Refusal(
                f"The solution of {name} fails in cell {which} ({error.ename}: {error.evalue}), "
                "so it was not released. Mend the cell, or choose other parameters."
            )


def _draft(course: Course, scratch: Path) -> Course:
    """The course, with ``source`` and ``release`` in a scratch folder inside it."""
    draft = Course(course.folder)
    where = draft.config.CourseDirectory
    where.directory_structure = CourseDirectory.directory_structure.default()
    where.source_directory = f"{scratch.name}/source"
    where.release_directory = f"{scratch.name}/release"
    draft.directory = CourseDirectory(config=draft.config)
    return draft


def _generate(draft: Course, name: str) -> None:
    """nbgrader stores the tests before it has checked them all, so a dry run goes first."""
    try:
        draft.config.SaveCells.enabled = False
        draft.convert(GenerateAssignment, name, no_database=True)
        draft.config.SaveCells.enabled = True
        draft.convert(GenerateAssignment, name)
    except Refusal as error:
        remedy = "Mend the source, and release it again."
        if "are submissions" in str(error):
            remedy = (
                "Undo that, and put any new check into an existing test, or use a cell that has "
                "no nbgrader kind. Or copy the source to a new name, and release that."
            )
        raise Refusal(f"{error} What was released before stands. {remedy}") from None


def _hand_out(course: Course, name: str, notebook: NotebookNode) -> None:
    """nbgrader deletes a release before it makes the next, so it works in a scratch folder."""
    source, released = course.notebook("source", name), course.notebook("release", name)
    content = nbformat.writes(notebook).encode()
    course.keep_release(name)
    with TemporaryDirectory(prefix=".draft", dir=course.folder) as scratch:
        draft = _draft(course, Path(scratch))
        if source.exists():
            shutil.copytree(source.parent, draft.notebook("source", name).parent)
        write_atomically(draft.notebook("source", name), content)
        _generate(draft, name)
        if not source.exists() or _read(source) != notebook:
            write_atomically(source, content)
        if released.parent.exists():
            shutil.move(released.parent, Path(scratch) / "earlier")
        shutil.move(draft.notebook("release", name).parent, released.parent)
    course.keep_release(name)


def release(
    folder: Path, names: list[str], parameters: Mapping[str, str], *, book: Path | None = None
) -> list[Path]:
    """Make or update the course, try each solution, and return the students' notebooks.

    A source that the course already holds is kept, with the instructor's edits and its variant.
    """
    course = Course(folder)
    in_book = sources((book / "book" if book else book_folder()) / "assignments")
    known = in_book | course.assignments("source")
    if not known:
        raise Refusal(
            "The assignments' solutions are in the book's repository, and not in the installed "
            "package. Pass --repository with the path of a copy of it."
        )
    chosen = [find_assignment(name, known) for name in names or known]
    notebooks = {name: _read(known[name]) for name in chosen}
    defaults = {name: declared(known[name]) for name in chosen}
    allowed = {parameter for values in defaults.values() for parameter in values}
    for unknown in sorted(parameters.keys() - allowed):
        raise BadSetting(f"No parameter is called {unknown!r}. {suggestion(unknown, allowed)}")
    for name, notebook in notebooks.items():
        if values := changes(notebook, defaults[name], parameters):
            if course.submitters(name):
                raise Refusal(
                    f"{name} has submissions for other parameters. Leave out "
                    f"{' and '.join(values)}, name other assignments, or use a new course folder."
                )
            notebooks[name] = with_values(notebook, values)
    course = course.configured()
    for name, notebook in notebooks.items():
        _try_solution(course, name, notebook)
        _hand_out(course, name, notebook)
        print(f"For the students: {course.notebook('release', name)}", flush=True)
    return [course.notebook("release", name) for name in notebooks]
