"""The ``fltools assign`` commands."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from fltools.checks import Refusal


def add_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add ``release`` and ``grade``, and return the parser of the first."""
    steps = parser.add_subparsers(dest="step", required=True)
    releasing = steps.add_parser(
        "release",
        help="make a course folder and the students' notebooks",
        description="Copy the assignments into an nbgrader course, check that each solution "
        "passes its tests, and write the students' notebooks to COURSE/release.",
    )
    grading = steps.add_parser(
        "grade",
        help="grade a folder of submissions",
        description="Write a gradebook CSV and feedback pages into COURSE. This runs the "
        "students' code with your permissions, so use a container or a spare account.",
    )
    for step in (releasing, grading):
        step.add_argument("course", type=Path, metavar="COURSE", help="the course's folder")
    releasing.add_argument(
        "names", nargs="*", metavar="ASSIGNMENT", help="such as a2; default: all"
    )
    releasing.add_argument(
        "--repository", type=Path, help="a copy of the book's repository, which has the solutions"
    )
    grading.add_argument("name", metavar="ASSIGNMENT", help="such as a2")
    grading.add_argument("roster", type=Path, metavar="ROSTER", help="a CSV file of ids and names")
    grading.add_argument("submissions", type=Path, metavar="SUBMISSIONS", help="a folder of files")
    grading.add_argument("--id-column", metavar="HEADING", help="the roster's column of ids")
    return releasing


def run(options: argparse.Namespace) -> int:
    """Carry out a step. The status is 1 if a file was left ungraded."""
    if not find_spec("nbgrader"):
        raise Refusal('This needs nbgrader. In the repository, run: pip install ".[teach]"')
    from fltools.teaching.grading import grade
    from fltools.teaching.releasing import release

    if options.step == "release":
        release(options.course, options.names, dict(options.parameters), book=options.repository)
        return 0
    inputs = options.course, options.name, options.roster, options.submissions
    gradebook, strays = grade(*inputs, id_column=options.id_column)
    print(f"The gradebook is {gradebook}, and the pages are in {gradebook.parent / 'feedback'}.")
    for stray in strays:
        print(f"Not graded: {stray}")
    return int(bool(strays))
