"""Which of a student's files is graded. Nothing is executed here."""

import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from fltools.teaching.collecting import Collector
from fltools.teaching.course import Course
from fltools.teaching.roster import Student
from fltools.teaching.submissions import Handout

DAY = 86400


@pytest.fixture
def collect(small):
    """Hands in files as (path, answer, day). Returns the answer that stands, and the doubts."""
    course = Course(small.course)

    def run(*files):
        shutil.rmtree(small.inbox)
        paths = [small.hand_in(file, small.doubling(a), saved=day * DAY) for file, a, day in files]
        collector = Collector(course, Handout(course, "sums"), "sums", Student("ab12", "Red Fox"))
        doubts = collector.collect(small.inbox, paths)
        standing = nbformat.read(course.notebook("submitted", "sums", "ab12"), 4)
        (answer,) = (cell.source.split()[-1] for cell in standing.cells if cell.id == "double")
        return answer, doubts

    return run


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        [f"5-7 - Red Fox - {day}, 2027 926 PM/work.ipynb" for day in ["Jan 30", "Feb 2"]],
        ["foxred_1_555_work.ipynb", "foxred_LATE_1_556_work.ipynb"],
    ],
)
@pytest.mark.parametrize("calls", ["on", "o n o", "n o"])
def test_a_platforms_order_beats_the_order_of_saving_and_of_grading(collect, older, newer, calls):
    files = {"o": (older, "old", 9), "n": (newer, "new", 1)}
    for call in calls.split():
        found = collect(*(files[letter] for letter in call))
    assert found == ("new", [])


def test_a_platform_can_bring_back_work_that_was_replaced(collect):
    for number, answer in enumerate(["old", "new", "old"]):
        assert collect((f"foxred_1_55{number}_work.ipynb", answer, 1)) == (answer, [])


def test_a_fresh_copy_of_what_was_replaced_or_passed_over_does_not_come_back(collect, small):
    assert collect(("ab12_draft.ipynb", "draft", 1), ("ab12.ipynb", "old", 2)) == ("old", [])
    assert collect(("ab12.ipynb", "new", 3)) == ("new", [])
    assert collect(("ab12_draft.ipynb", "draft", 8), ("ab12.ipynb", "old", 9)) == ("new", [])
    kept = "".join(path.read_text() for path in small.course.glob("kept/submitted/ab12/sums/*"))
    assert "return draft" in kept
    assert "return old" in kept


def test_a_fresh_copy_of_the_graded_file_does_not_hide_a_newer_one(collect):
    collect(("ab12.ipynb", "old", 1))
    assert collect(("a/ab12.ipynb", "old", 9), ("b/ab12.ipynb", "new", 3)) == ("new", [])


def test_a_file_that_comes_later_and_was_saved_earlier_is_left_to_the_instructor(collect, small):
    collect(("ab12.ipynb", "new", 3))
    answer, (doubt,) = collect(("ab12.ipynb", "old", 1))
    target = small.course / "submitted/ab12/sums/sums.ipynb"
    assert answer == "new"
    assert f"copy it to {target}" in doubt
    shutil.copy(small.inbox / "ab12.ipynb", target)
    assert collect(("ab12.ipynb", "old", 1)) == ("old", [])


def test_files_that_nothing_puts_in_order_are_reported_each_time(collect):
    files = ("ab12_mine.ipynb", "one", 1), ("ab12_this.ipynb", "two", 1)
    answer, (doubt,) = collect(*files)
    assert "'ab12_mine.ipynb' may be newer" in doubt
    assert collect(*files) == (answer, [doubt])


def is_usable(small, notebook):
    handout = Handout(Course(small.course), "sums")
    return handout.restore(small.hand_in("ab12.ipynb", notebook), []).metadata.fltools["usable"]


def test_a_shared_first_cell_does_not_make_a_notebook_this_assignments(small):
    other = small.doubling()
    other.cells[1:] = [new_code_cell("def triple(x):\n    return 3 * x")]
    assert not is_usable(small, other)
    assert not is_usable(small, small.answered("a2-fedavg"))  # It has an investigation too.


def test_an_assignment_with_the_same_names_for_its_cells_is_told_apart(small):
    other = nbformat.read(small.handout, 4)
    for cell in other.cells:
        cell.source = cell.source.replace("double", "triple")
    (small.course / "release" / "triples").mkdir()
    nbformat.write(other, small.course / "release" / "triples" / "triples.ipynb")
    assert not is_usable(small, other)
    assert is_usable(small, small.doubling())


def test_a_notebook_whose_cells_lost_their_names_is_known_by_their_text(small):
    notebook = small.doubling()
    notebook.cells = [new_code_cell(cell.source) for cell in notebook.cells[1:6]]
    assert is_usable(small, notebook)


def test_the_untouched_handout_never_replaces_work(collect, small):
    collect(("foxred_1_555_work.ipynb", "old", 1))
    course = Course(small.course)
    blank = shutil.copy(course.notebook("release", "sums"), small.inbox / "foxred_1_556_sums.ipynb")
    before = (graded := course.notebook("submitted", "sums", "ab12")).read_bytes()
    collector = Collector(course, Handout(course, "sums"), "sums", Student("ab12", "Red Fox"))
    assert "holds no answer" in collector.collect(small.inbox, [blank])[0]
    assert graded.read_bytes() == before
    assert collector.collect(small.inbox, sorted(small.inbox.iterdir())) == []
    assert "holds no answer" in graded.read_text("utf-8")
    assert " old" in graded.read_text("utf-8")
