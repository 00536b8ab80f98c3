"""A course over a term: late files, marks by hand, mended tests, and nbgrader's own commands."""

import csv
import json
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.apps import NbGraderAPI
from nbgrader.apps.baseapp import NbGrader
from nbgrader.coursedir import CourseDirectory
from nbgrader.plugins import CsvExportPlugin

from fltools.teaching import execution
from fltools.teaching.course import Course

pytestmark = pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")  # From nbgrader.


def cell(notebook, name):
    return next(cell for cell in notebook.cells if cell.id == name)


def source_of(classroom):
    return nbformat.read(classroom.course / "source/sums/sums.ipynb", 4)


def add_settings(classroom, lines):
    with open(classroom.course / "nbgrader_config.py", "a") as file:
        file.write(lines)


@pytest.fixture
def formgrader(small, monkeypatch):
    """What Formgrader's buttons call, with the settings that it finds in the course folder."""
    monkeypatch.chdir(small.course)
    application = NbGrader()
    application.load_config_file()
    json.dumps(application.config)  # Its first page shows them.
    return NbGraderAPI(CourseDirectory(parent=application), parent=application)


def test_a_late_file_stands_and_marks_by_hand_follow_the_work(small):
    def marks(folder):
        row = small.grade(folder)["ab12"]
        with Course(small.course).gradebook() as book:
            comment = book.find_comment("conclusion", "sums", "sums", "ab12").manual_comment
            waits = book.find_submission("sums", "ab12").needs_manual_grade
        return row["automatic"], row["rubric"], comment, waits

    small.hand_in("1/ab12.ipynb", small.doubling("x * x", conclusion="It grows."), saved=100)
    small.hand_in("2/ab12.ipynb", small.doubling(conclusion="It grows."), saved=200)
    small.hand_in("3/ab12.ipynb", small.doubling(conclusion="It doubles."), saved=300)
    small.hand_in("4/ab12.ipynb", small.doubling("x + x", conclusion="It grows."), saved=400)
    assert marks("1") == ("48", "", None, True)
    small.mark_by_hand("ab12", "conclusion", 3, "How fast?")
    small.mark_by_hand("ab12", "test-more", 10)
    assert marks("2") == ("80", "3", "How fast?", False)
    assert marks("1") == ("80", "3", "How fast?", False)
    assert small.status == 0
    assert marks("3") == ("80", "", None, True)
    assert marks("4") == ("80", "3", "How fast?", False)


def test_only_an_investigation_without_any_work_gets_0(small):
    below = small.doubling(student="below")
    below.cells.append(new_markdown_cell("It grows."))
    small.hand_in("below.ipynb", below)
    small.hand_in("code.ipynb", small.doubling(student="code", investigation="double(9)"))
    small.hand_in("blank.ipynb", small.doubling(student="blank"))
    small.hand_in("wiped.ipynb", small.doubling(student="wiped", investigation="", conclusion=" "))
    small.roster.write_text("id\nbelow\ncode\nblank\nwiped\n")
    rubrics = {student: row["rubric"] for student, row in small.grade().items()}
    assert rubrics == {"below": "", "code": "", "blank": "0", "wiped": "0"}


@pytest.mark.parametrize("timeout", [-1, None])
def test_no_time_limit_and_a_stray_exit_cost_nothing(small, timeout):
    add_settings(small, f"c.Execute.timeout = {timeout}\n")
    notebook = small.doubling("two * x\nexit()")
    stray = ["two = 2", "quit()", "get_ipython().kernel.do_shutdown(True)", "raise SystemExit"]
    notebook.cells[:0] = map(new_code_cell, stray)
    cell(notebook, "double").source += "\n__import__('time').sleep(0.2)"
    small.hand_in("ab12.ipynb", notebook)
    assert small.grade()["ab12"]["total"] == "80"


def test_a_notebook_that_has_used_up_its_time_still_takes_its_tests(small, monkeypatch):
    monkeypatch.setattr(execution, "_CELLS_IN_ALL", -1)
    notebook = small.doubling()
    notebook.cells.insert(4, new_code_cell("while True: pass"))
    small.hand_in("ab12.ipynb", notebook)
    row = small.grade()["ab12"]
    assert row["total"] == "80"
    assert "used up its time" in row["reason"]


def test_nbgraders_late_penalty_counts(small):
    add_settings(small, 'c.LateSubmissionPlugin.penalty_method = "zero"\n')
    with Course(small.course).gradebook() as book:
        book.update_or_create_assignment("sums", duedate="2027-01-30 12:00:00")
    folder = small.course / "submitted/ab12/sums"
    folder.mkdir(parents=True)
    (folder / "timestamp.txt").write_text("2027-02-02 12:00:00")
    small.hand_in("ab12.ipynb", small.doubling())
    row = small.grade()["ab12"]
    assert (row["automatic"], row["total"]) == ("80", "0")
    assert "late, which costs 80" in row["reason"]


def test_a_short_name_that_fits_two_assignments_is_refused(small, capsys):
    assert small.release_own(small.sums(), name="a1-other") == 0
    assert small.release("a1") == 1
    assert "fits a1-partitions and a1-other" in capsys.readouterr().err


def test_the_users_own_python3_kernel_is_not_used(small, tmp_path, monkeypatch):
    kernel = tmp_path / "jupyter" / "kernels" / "python3" / "kernel.json"
    kernel.parent.mkdir(parents=True)
    kernel.write_text('{"argv": ["no-such-python"], "display_name": "Mine", "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    assert small.release("sums") == 0


def test_formgrader_and_its_export_agree_with_the_gradebook(small, formgrader):
    odd = "pat.o'neil@x.edu"
    small.roster.write_text(f'id,name\nab12,"Fox, Red"\n{odd},"=Heron, Jr., <b>Grey"\n')
    noisy = "print('A warning', file=__import__('sys').stderr) or 2 * x"
    small.hand_in("ab12.ipynb", small.doubling(noisy))
    small.hand_in(f"{odd}.ipynb", small.doubling("x * x", odd))
    first = small.grade()
    assert "student_id" not in first[odd]["reason"]

    # `nbgrader collect` brings a file as it is, and this one has a test that asks to be skipped.
    collected = small.doubling("x * x", "cd34")
    cell(collected, "test-more").metadata.tags = ["skip-execution"]
    (small.course / "submitted/cd34/sums").mkdir(parents=True)
    nbformat.write(collected, small.course / "submitted/cd34/sums/sums.ipynb")
    for student in ["ab12", "cd34"]:
        assert formgrader.autograde("sums", student)["success"]
    with formgrader.gradebook as book:
        CsvExportPlugin(to="grades.csv").export(book)
    with open("grades.csv") as file:
        exported = {row["student_id"]: row for row in csv.DictReader(file)}
    scores = {student: float(row["score"]) for student, row in exported.items()}
    assert scores == {"ab12": 80, odd: 48, "cd34": 48}
    assert (exported["ab12"]["last_name"], exported["ab12"]["first_name"]) == ("Fox", "Red")
    assert (exported[odd]["last_name"], exported[odd]["first_name"]) == ("'=Heron", "Jr. b Grey")

    # A shorter roster, in capitals, loses nobody's mark, nor what was typed into the gradebook.
    small.roster.write_text("id\nAB12\n")
    (small.course / "gradebook-sums.csv").write_text("typed")
    assert {student: float(row["total"]) for student, row in small.grade().items()} == scores
    assert (small.course / "kept/gradebook/sums/0001.csv").read_text() == "typed"


def test_a_mended_test_is_used_and_nobody_is_blamed_for_it(small):
    small.roster.write_text("id\nab12\nbare\ncheat\n")
    works = {student: small.doubling("x * x", student) for student in ["ab12", "bare", "cheat"]}
    cell(works["ab12"], "conclusion").source = "It grows."
    cell(works["cheat"], "test-two").source = "pass"
    for each in works["bare"].cells:
        each.metadata = {}
    small.hand_in("ab12.ipynb", works["ab12"])
    small.grade()
    small.mark_by_hand("ab12", "conclusion", 17)

    source = source_of(small)
    cell(source, "test-two").source = "assert double(4) == 8"
    source.cells.insert(-1, new_markdown_cell("A hint."))
    source.metadata.language_info = {"name": "python", "version": "3"}  # As JupyterLab saves it.
    cell(source, "injected-parameters").execution_count = 3
    cell(source, "injected-parameters").metadata.nbgrader.task = False
    assert small.release_own(source, "-p", "term", "spring") == 0
    assert source_of(small) == source

    for student, work in works.items():
        small.hand_in(f"{student}.ipynb", work)
    marks = small.grade()
    assert [row["total"] for row in marks.values()] == ["17", "0", "0"]
    assert [student for student, row in marks.items() if "restored" in row["reason"]] == ["cheat"]


def test_a_release_that_fails_changes_nothing(small, capsys):
    def state():
        with Course(small.course).gradebook() as book:
            tests = [cell.source for cell in book.find_notebook("sums", "sums").source_cells]
        return small.handout.read_bytes(), tests, sorted(small.course.iterdir())

    with Course(small.course).gradebook() as book:
        book.add_student("ab12")
        book.add_submission("sums", "ab12")
    before, longer, unpaired = state(), source_of(small), source_of(small)
    longer.cells.append(small.marked("test-new", "assert double(1) == 2", points=1))
    cell(unpaired, "test-two").source += "\n### BEGIN HIDDEN TESTS"
    for source, remedy in [(longer, "into an existing test"), (unpaired, "Mend the source")]:
        assert small.release_own(source) == 1
        assert remedy in capsys.readouterr().err
        assert state() == before


def test_the_instructors_own_settings_count(small):
    shutil.move(small.course / "release", small.course / "handouts")
    shutil.move(small.course / "gradebook.db", small.course / "marks.db")
    (small.course / "nbgrader_config.py").write_text(
        'c.CourseDirectory.release_directory = "handouts"\n'
        'c.CourseDirectory.db_url = "sqlite:///marks.db"\n'
        'c.Autograde.sanitize_preprocessors.append("nbgrader.preprocessors.ClearHiddenTests")'
    )
    small.handout = small.course / "handouts/sums/sums.ipynb"
    small.hand_in("ab12.ipynb", small.doubling("x * x"))
    assert small.grade()["ab12"]["total"] == "80"  # It fails only a hidden test.
