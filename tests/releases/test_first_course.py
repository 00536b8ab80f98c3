"""A course that release 1 made and graded opens with its marks, comments and settings.

The fox's first file was replaced by a late one, whose investigation has 17 and a comment. The
heron's right answer prints a warning, for which Formgrader's Autograde took away all marks.
"""

import csv
import os
import shutil
from pathlib import Path

from fltools.cli import main
from fltools.teaching.course import Course


def test_its_course_opens_whole(tmp_path, warm_kernels):
    folder = shutil.copytree(Path(__file__).parent / "1" / "teaching", tmp_path / "teaching")
    course, first = folder / "course", folder / "first"
    os.utime(first / "fox.ipynb", (1, 1))  # Git keeps no times.
    settings = (course / "nbgrader_config.py").read_bytes()

    def grade():
        main(["assign", "grade", str(course), "sums", str(folder / "roster.csv"), str(first)])
        with open(course / "gradebook-sums.csv", encoding="utf-8-sig") as file:
            return {row["id"]: (row["automatic"], row["rubric"]) for row in csv.DictReader(file)}

    assert grade() == {"fox": ("80", "17"), "heron": ("80", "0")}
    assert "Well argued." in (course / "feedback/fox/sums/sums.html").read_text("utf-8")
    extended = (course / "nbgrader_config.py").read_bytes()
    assert extended.startswith(settings)
    assert Course(course).config.Execute.timeout == 90
    with Course(course).gradebook() as book:
        assert not book.find_submission("sums", "fox").needs_manual_grade
        assert book.find_student("fox").last_name == "Fox"

    assert main(["assign", "release", str(course), "sums", "-p", "term", "spring"]) == 0
    newer = (first / "fox.ipynb").read_text("utf-8").replace("It grows.", "It squares.")
    (first / "fox_v2.ipynb").write_text(newer, "utf-8")
    assert grade()["fox"] == ("48", "")
    assert "Well argued." in (course / "kept/autograded/fox/sums/0001.ipynb").read_text("utf-8")
    assert (course / "nbgrader_config.py").read_bytes() == extended
