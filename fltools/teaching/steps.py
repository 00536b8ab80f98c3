"""The steps that ``nbgrader_config.py`` adds to nbgrader's Autograde, whoever starts it."""

import hashlib
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader.api import Gradebook
from nbgrader.preprocessors import NbGraderPreprocessor, SaveAutoGrades

from fltools.teaching.by_hand import await_marks, follow, remember
from fltools.teaching.folders import Folders
from fltools.teaching.submissions import Handout

GRADED = "fltools_graded"  # The key, in a graded notebook, of the submitted file's digest.


def digest(path: Path) -> str:
    """What tells one submitted file from another."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


class _Step(NbGraderPreprocessor):
    def _locate(self, resources: Any) -> bool:
        """Find the submission. An assignment that fltools could not release is nbgrader's alone."""
        autograde, about = self.parent.parent, resources["nbgrader"]
        self._folders = Folders(autograde.coursedir)
        self._name, self._student = about["assignment"], about["student"]
        self._submitted = self._folders.notebook("submitted", self._name, self._student)
        is_released = self._folders.notebook("release", self._name).exists()
        return is_released and about["notebook"] == self._name


class Restore(_Step):
    """Grade the student's work in a fresh copy of the present release."""

    def preprocess(self, nb: NotebookNode, resources: Any) -> Any:
        if self._locate(resources):
            nb = Handout(self._folders, self._name).reopen(self._submitted, self._student)
        return nb, resources


class SaveMarks(_Step, SaveAutoGrades):
    """Save the tests' marks, and bring those given by hand into line with the work."""

    def preprocess(self, nb: NotebookNode, resources: Any) -> Any:
        nb, resources = super().preprocess(nb, resources)
        if self._locate(resources):
            name, student = self._name, self._student
            handout = Handout(self._folders, name)
            notebook = handout.reopen(self._submitted, student)
            graded = self._folders.kept("autograded", name, student)
            with Gradebook(self.db_url) as book:
                submission = book.find_submission_notebook(name, name, student)
                follow(handout, notebook, submission, graded)
                await_marks(handout, notebook, submission)
                book.db.commit()
            remember(handout, notebook, student, graded)
            nb.metadata[GRADED] = digest(self._submitted)
        return nb, resources
