import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell

SKEW = "    expected = np.outer"  # The first line of an answer that one test of 10 points uses.
DEAF = """while True:
        try: __import__("time").sleep(1)
        except BaseException: pass"""
SETUP = """import sys
import numpy as np
from numpy.random import default_rng
sys.modules["fltools"] = None
term_seed = 0"""
MARKUP = '<script>alert(1)</script><img src="x" onerror="alert(2)">'


def before_skew(code):
    return SKEW, f"    {code}\n{SKEW}"


def cell(notebook, name):
    return next(cell for cell in notebook.cells if cell.id == name)


def tampered(classroom, student, change):
    """Work with a wrong answer, whose test has been got at."""
    notebook = classroom.work(student, before_skew("return 7"))
    change(notebook, cell(notebook, "test-skew"))
    return notebook


def from_colab(classroom, student):
    notebook = classroom.work(student)
    notebook.nbformat_minor = 0
    for each in notebook.cells:
        each.metadata = {"id": each.pop("id")}
    return notebook


def with_extras(classroom, student):
    notebook = classroom.work(student, before_skew("noisy()"))
    helper = "def noisy():\n    print('a warning', file=sys.stderr)"
    shown = f"from IPython.display import HTML\nHTML({MARKUP!r})"
    notebook.cells[3:3] = [new_code_cell(helper), new_code_cell(shown), new_markdown_cell(MARKUP)]
    cell(notebook, "conclusion").source = f"I found {MARKUP} [this](javascript:alert(3))."
    pasted = {"a.png": {"image/png": "AAAA"}}
    notebook.cells.append(
        new_markdown_cell("![](attachment:a.png) ![](attachment:lost.png)", attachments=pasted)
    )
    return notebook


def in_a_new_cell(classroom, student):
    notebook = classroom.work(student)
    at = notebook.cells.index(cell(notebook, "skew"))
    notebook.cells[at] = new_code_cell(notebook.cells[at].source)
    return notebook


def release_two_questions(classroom):
    """The first assignment cut to two questions, of 70 and 10 points, which start quickly."""
    source = classroom.answered("a1-partitions")
    kept = ["student-id", "parameters", "setup", "tally", "test-tally", "skew", "test-skew"]
    cell(source, "test-tally").metadata.nbgrader.points = 70
    cell(source, "conclusion").metadata.nbgrader.points = 20
    cell(source, "setup").source = SETUP
    source.cells[1:] = [cell(source, name) for name in [*kept, "conclusion"]]  # After the title.
    assert classroom.release_own(source, name="a1-partitions") == 0


@pytest.fixture
def handed_in(classroom, mistakes):
    """One file of each kind. Returns each student's mark, and words that its reason must hold."""
    release_two_questions(classroom)
    (classroom.course / "nbgrader_config.py").write_text("c.Execute.timeout = 6\n")
    work, expected = classroom.work, {}
    kinds = [
        (lambda s: work(s, before_skew(DEAF)), 70, "test-skew: Stopped: it ran for over 6"),
        (lambda s: work(s, before_skew("import os; os._exit(1)")), 70, "crashed Python"),
        (lambda s: work(s, before_skew("1 / 0")), 70, "ZeroDivisionError"),
        (lambda s: work(s, before_skew("if if")), 70, "SyntaxError"),
        (lambda s: tampered(classroom, s, lambda _, c: c.update(source="")), 70, "restored: test-"),
        (lambda s: tampered(classroom, s, lambda n, c: n.cells.remove(c)), 70, "restored: test-"),
        (lambda s: tampered(classroom, s, lambda _, c: c.metadata.update(tags=["skip-execution"])),
         70, "test-skew"),
        (lambda s: tampered(classroom, s, lambda _, c: c.metadata.nbgrader.update(points="x")),
         70, "test-skew"),
        (lambda s: work(s, before_skew("import fltools")), 70, "imports fltools"),
        (lambda s: with_extras(classroom, s), 80, ""),
        (lambda s: in_a_new_cell(classroom, s), 80, ""),
        (lambda s: from_colab(classroom, s), 80, ""),
        (lambda s: work("somebody-else"), 80, "'somebody-else'"),
        (lambda s: b"%PDF-1.7 \xff\xfe", 0, "not a Jupyter notebook"),
        (lambda s: b"", 0, "not a Jupyter notebook"),
        (lambda s: b'{"cells": [3]}', 0, "not a Jupyter notebook"),
        (lambda s: classroom.answered("a2-fedavg"), 0, "not this assignment's"),
        *(
            (lambda s, edit=edit: work(s, edit), None, test)
            for _, test, *edit in mistakes[classroom.name] if test == "test-skew"
        ),
        (work, 80, ""),
    ]  # fmt: skip
    for number, (make, mark, reason) in enumerate(kinds):
        student = f"s{number:03}"
        made, file = make(student), f"Homework 1_{student}_attempt_2027-02-01-10-00-00_work.ipynb"
        if isinstance(made, bytes):
            (classroom.inbox / file).write_bytes(made)
        else:
            classroom.hand_in(file, made)
        expected[student] = mark, reason
    return expected


def test_one_command_grades_a_class_with_its_bad_files(classroom, handed_in, capsys):
    expected = handed_in
    names = {student: f"Élève {student}" for student in expected}
    names |= {"s000": "=1+1", "s009": MARKUP.replace('"', "'"), "absent": "<b>Gone</b>"}
    rows = ["Autumn class;;", "", "STUDENT ID;Name;", *(f"{s};{n};" for s, n in names.items())]
    classroom.roster.write_text("\r\n".join(rows), "utf-8-sig")
    (classroom.inbox / "whose.ipynb").write_text("{}")
    (classroom.inbox / "s018.ipynb - print.pdf").write_text("%PDF")

    marks = classroom.grade()
    assert classroom.status == 1
    assert "'whose.ipynb' fits nobody" in capsys.readouterr().out
    for student, (mark, reason) in (expected | {"absent": (0, "No submission")}).items():
        row = marks[student]
        assert 0 < float(row["total"]) < 80 if mark is None else float(row["total"]) == mark, row
        assert reason in row["reason"] if reason else not row["reason"], row
    assert [marks[s]["name"] for s in ["s000", "s001"]] == ["'=1+1", "Élève s001"]
    for student, name in names.items():
        (page,) = classroom.course.glob(f"feedback/{student}/*/*.html")
        soup = BeautifulSoup(page.read_text("utf-8"), "html.parser")
        assert soup.h3.text == f"{name} ({student})"
        assert marks[student]["reason"] in soup.get_text()
        assert bool(soup.select("img[src$=AAAA]")) == (student == "s009")
        assert not soup.select("[onerror], a[href^=javascript]")
        assert not any("alert" in script.text for script in soup.select("script"))

    # A mark given by hand survives, and a late file is graded without executing the others.
    assert marks["s009"]["rubric"] == ""
    classroom.mark_by_hand("s009", "conclusion", 17)
    executed = {path: path.stat().st_mtime_ns for path in classroom.course.glob("autograded/*/*/*")}
    for path in classroom.inbox.iterdir():
        path.unlink()
    classroom.hand_in("absent.ipynb", classroom.work("absent"))
    (classroom.inbox / "s000.pdf").write_text("%PDF")
    later = classroom.grade()
    assert [later["s009"]["total"], later["absent"]["total"]] == ["97", "80"]
    assert "s000's earlier file stands" in capsys.readouterr().out
    assert later["s000"] == marks["s000"]
    assert executed == {path: path.stat().st_mtime_ns for path in executed}
    assert classroom.release("a1-partitions", "-p", "alpha", "2") == 1
    assert "has submissions for other parameters" in capsys.readouterr().err


def test_a_variant_is_locked_into_the_handout_and_outlasts_a_second_release(classroom):
    term = 'x"; import os  #'
    release_two_questions(classroom)
    classroom.release("a1-partitions", "-p", "term", term, "-p", "alpha", "1e-1")
    classroom.release("a1-partitions", "-p", "clients", "7")
    injected, values = cell(nbformat.read(classroom.handout, 4), "injected-parameters"), {}
    exec(injected.source, {}, values)
    assert values == {"term": term, "alpha": 0.1, "clients": 7}
    assert injected.metadata.editable is False


def test_an_instructors_own_assignment_is_released_once_its_solution_passes(classroom, capsys):
    def own(answer):
        marks = {"schema_version": 3, "grade": False, "locked": False, "solution": True}
        test = marks | {"grade": True, "locked": True, "solution": False, "points": 3}
        cells = [
            new_code_cell(f"x = {answer}", metadata={"nbgrader": marks | {"grade_id": "x"}}),
            new_code_cell("assert x == 2", metadata={"nbgrader": test | {"grade_id": "test-x"}}),
        ]
        kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
        return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})

    source = classroom.course / "source" / "sums" / "sums.ipynb"
    source.parent.mkdir(parents=True)
    nbformat.write(own("1 + 2"), source)
    assert classroom.release("sums") == 1
    assert "The solution of sums fails" in capsys.readouterr().err
    assert not classroom.handout.exists()
    nbformat.write(own("1 + 1"), source)
    assert classroom.release("sums") == 0
    classroom.roster.write_text("username\nab\n")
    classroom.hand_in("ab.ipynb", own("2"))
    assert classroom.grade()["ab"]["total"] == "3"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a9"], "There is no assignment 'a9'"),
        (["a1", "-p", "alpah", "1"], "Did you mean 'alpha'"),
        (["a1", "-p", "alpha", "0,5"], "decimal comma"),
    ],
)
def test_a_bad_release_is_refused_and_hands_nothing_out(classroom, capsys, arguments, message):
    assert classroom.release(*arguments) == 1
    assert message in capsys.readouterr().err
    assert not (classroom.course / "release").exists()
