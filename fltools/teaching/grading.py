"""From a roster and a folder of files to a gradebook and feedback pages."""

import re
from dataclasses import replace
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.api import MissingEntry
from nbgrader.converters import Autograde

from fltools.checks import Refusal
from fltools.datasets.tables import as_text
from fltools.teaching.by_hand import remember
from fltools.teaching.collecting import Collector
from fltools.teaching.course import Course, find_assignment
from fltools.teaching.folders import numbered
from fltools.teaching.matching import match_files
from fltools.teaching.reports import Mark, write_feedback, write_gradebook
from fltools.teaching.roster import Student, read_roster
from fltools.teaching.steps import GRADED, digest
from fltools.teaching.submissions import Handout


def _plain(text: str) -> str:
    """nbgrader writes names into its CSV file and its pages without quoting them."""
    return as_text(" ".join(re.sub('[,;"<>]', " ", text).split()))


def _enrol(course: Course, students: list[Student]) -> None:
    """Give nbgrader the roster's names. Where the roster has none, those that it has stay."""
    with course.gradebook() as book:
        for student in students:
            fields = ["first_name", "last_name"] * bool(student.name)
            fields += ["email"] * bool(student.email)
            details = {field: _plain(getattr(student, field)) for field in fields}
            book.update_or_create_student(student.id, **details)


def _as_known(course: Course, students: list[Student]) -> list[Student]:
    """The students, under the ids that their marks have if a roster has changed the case."""
    with course.gradebook() as book:
        ids = [student.id for student in book.students]
    known = {each.casefold(): each for each in ids}
    return [s if s.id in ids else replace(s, id=known.get(s.id.casefold(), s.id)) for s in students]


def _unlisted(course: Course, name: str, students: list[Student]) -> list[Student]:
    """Those who have a submission and are not on this roster, whose marks stay in the book."""
    with course.gradebook() as book:
        names = {s.id: f"{s.first_name or ''} {s.last_name or ''}".strip() for s in book.students}
        marked = [submission.student.id for submission in book.assignment_submissions(name)]
    ids = {*marked, *course.submitters(name)} - {student.id for student in students}
    return [Student(each, names.get(each, "")) for each in sorted(ids)]


def _note_what_is_marked(course: Course, handout: Handout, name: str, student: str) -> None:
    """Marks may have been given without our steps, which would have noted what they are about."""
    graded = course.notebook("autograded", name, student)
    kept = course.kept("autograded", name, student)
    if graded.exists() and not numbered(kept):
        remember(handout, handout.reopen(graded, student), student, kept)


def _is_current(course: Course, name: str, student: str) -> bool:
    """Whether this very file was graded, since the last release and the last change of settings."""
    graded = course.notebook("autograded", name, student)
    inputs = [course.notebook("release", name), *course.folder.glob("*_config.py")]
    if not graded.exists() or any(p.stat().st_mtime_ns > graded.stat().st_mtime_ns for p in inputs):
        return False
    submitted = course.notebook("submitted", name, student)
    return bool(nbformat.read(graded, 4).metadata.get(GRADED) == digest(submitted))


def _autograde(course: Course, name: str, student: str) -> list[str]:
    """Execute the submission if there is need. Returns a failure."""
    submitted = course.notebook("submitted", name, student)
    try:
        if submitted.exists() and not _is_current(course, name, student):
            course.convert(Autograde, name, student)
    except Refusal as error:
        return [f"{error} Look at the file of {student} yourself."]
    return []


def _errors(notebook: NotebookNode) -> list[str]:
    unanswered, notes = [], []
    for cell in notebook.cells:
        marks = cell.metadata.get("nbgrader", {})
        errors = [output for output in cell.get("outputs", []) if output.output_type == "error"]
        name = marks.get("grade_id", "an added cell")
        if errors and errors[0].ename == "NotImplementedError":
            unanswered += [name] * bool(marks.get("grade"))
        elif errors:
            kind = f"{errors[0].ename}: ".removeprefix("AssertionError: ")
            message = " ".join(errors[0].evalue.split())[:160].rstrip(".") or "a check failed"
            notes.append(f"{name}: {kind}{message}.")
    return [f"Not answered: {', '.join(unanswered)}."] * bool(unanswered) + notes[:10]


def _mark(course: Course, handout: Handout, name: str, student: Student, notes: list[str]) -> Mark:
    """The marks as nbgrader's database has them, with the reasons."""
    submitted, graded = (course.notebook(s, name, student.id) for s in ["submitted", "autograded"])
    record = {"file": "", "notes": ["No submission was found."]}
    if submitted.exists():
        record = handout.reopen(submitted, student.id).metadata.fltools
    notes = [*record["notes"], *notes]
    if graded.exists():
        notes += _errors(nbformat.read(graded, 4))
    with course.gradebook() as book:
        cells = book.find_notebook(name, name)
        by_hand = {cell.name for cell in [*cells.solution_cells, *cells.task_cells]}
        most = sum(cell.max_score for cell in cells.grade_cells if cell.name not in by_hand)
        try:
            submission = book.find_submission_notebook(name, name, student.id)
            grades, penalty = submission.grades, submission.late_submission_penalty or 0
        except MissingEntry:
            grades, penalty = [], 0
        automatic = sum(grade.score for grade in grades if grade.name not in by_hand)
        rubric = sum(grade.score for grade in grades if grade.name in by_hand)
        unscored = {g.name for g in grades if g.manual_score is None and g.auto_score is None}
        scores = (automatic, most, None if unscored & by_hand else rubric, cells.max_score - most)
    if penalty:
        notes.append(f"It is late, which costs {penalty:g}.")
    total = max(0, automatic + rubric - penalty)
    return Mark(student.id, student.name, *scores, total, str(record["file"]), " ".join(notes))


def grade(
    folder: Path, assignment: str, roster: Path, submissions: Path, *, id_column: str | None = None
) -> tuple[Path, list[str]]:
    """Grade one assignment. Returns the gradebook's path, and a line for each ungraded file.

    What was graded before is kept, with the marks given by hand, so late files can come alone.
    """
    course = Course(folder)
    if not (released := course.assignments("release")):
        raise Refusal(f"{folder} has no release. Run `fltools assign release` on it first.")
    name = find_assignment(assignment, released)
    listed = _as_known(course, read_roster(roster, id_column=id_column))
    files, strays = match_files(submissions, listed, name)
    course = course.configured()
    course.keep_release(name)
    _enrol(course, listed)
    students = [*listed, *_unlisted(course, name, listed)]
    handout, marks = Handout(course, name), []
    for number, student in enumerate(students, 1):
        _note_what_is_marked(course, handout, name, student.id)
        if student in files:
            strays += Collector(course, handout, name, student).collect(submissions, files[student])
        notes = _autograde(course, name, student.id)
        strays += notes
        if number > len(listed):
            notes.append("The id is not on the roster.")
        mark = _mark(course, handout, name, student, notes)
        write_feedback(course, name, mark)
        marks.append(mark)
        scored = f"{mark.automatic:g} of {mark.automatic_out_of:g}" if mark.file else "no file"
        print(f"{number}/{len(students)} {student.id}: {scored}", flush=True)
    return write_gradebook(course, name, marks), strays
