"""An ordinary nbgrader course folder, with its settings, its database and its commands."""

import logging
import os
import re
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_config_path
from nbgrader.api import Gradebook
from nbgrader.converters import NbGraderException
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config, PyFileConfigLoader

from fltools.checks import BadSetting, Refusal, suggestion
from fltools.store.files import write_atomically
from fltools.teaching.folders import Folders

CONFIG = "nbgrader_config.py"
_FIRST_SETTINGS = b"""\
c = get_config()  # noqa: F821
c.CourseDirectory.course_id = "federated-learning"
c.Execute.timeout = 60  # Seconds a cell.
"""
_IMPORT = b"\nfrom fltools.teaching.config import configure"
_LAST_SETTINGS = b"""

# With these last lines, Formgrader and `nbgrader autograde` grade as `fltools assign` does.%s

configure(get_config())  # noqa: F821
"""


class _LastError(logging.Handler):
    """nbgrader logs the cause of a failure, and raises an error that does not hold it."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith("Traceback"):
            self.cause = record.getMessage().strip().splitlines()[-1]


def _load(folder: Path) -> Config:
    if not (folder / CONFIG).exists():
        return Config()
    try:
        return PyFileConfigLoader(CONFIG, path=str(folder)).load_config()
    except Exception as error:
        raise BadSetting(f"{folder / CONFIG} fails ({error!r}). Mend it.") from None


def _settings(folder: Path) -> Config:
    """The course's settings over those of the user and the machine, as nbgrader reads them."""
    config = Config()
    for general in reversed(jupyter_config_path()):
        config.merge(_load(Path(general)))
    config.pop("CourseDirectory", None)  # It would describe another course.
    config.merge(_load(folder))
    config.CourseDirectory.root = str(folder)
    return config


class Course(Folders):
    """A course folder with its nbgrader settings."""

    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        if re.search(r"[\[\]*?%]", str(folder)):
            raise BadSetting(f"nbgrader cannot use {folder}. Avoid [ ] * ? and % in the path.")
        if folder.is_file():
            raise BadSetting(f"{folder} is a file. Name a folder for the course.")
        self.config = _settings(folder)
        super().__init__(CourseDirectory(config=self.config))
        # nbgrader runs the `alembic` command, and the environment may not have been activated.
        if (scripts := sysconfig.get_path("scripts")) not in os.get_exec_path():
            os.environ["PATH"] = os.pathsep.join([scripts, *os.get_exec_path()])

    def configured(self) -> "Course":
        """The course, once its settings end with ours. The instructor's lines stay as they are."""
        path = self.folder / CONFIG
        text = path.read_bytes() if path.exists() else _FIRST_SETTINGS
        if _IMPORT in text:
            return self
        write_atomically(path, text.rstrip(b"\n") + _LAST_SETTINGS % _IMPORT)
        return Course(self.folder)

    @contextmanager
    def gradebook(self) -> Iterator[Gradebook]:
        """nbgrader's database, whose address may be relative to the course folder."""
        course_id = self.directory.course_id or "default_course"
        with chdir(self.folder), Gradebook(self.directory.db_url, course_id) as book:
            yield book

    def convert(self, converter: type, assignment: str, student: str = "*", **options: Any) -> None:
        """Run one of nbgrader's steps, over whatever it made before."""
        where = CourseDirectory(config=self.config, assignment_id=assignment, student_id=student)
        log, last = logging.Logger("nbgrader", logging.ERROR), _LastError()
        log.addHandler(last)
        try:
            with warnings.catch_warnings(action="ignore"):  # nbgrader's own, about its database.
                converter(where, config=self.config, log=log, force=True, **options).start()
        except NbGraderException as error:
            cause = str(last.cause or error).rstrip(".")
            raise Refusal(f"nbgrader failed on {assignment}: {cause}.") from None


def find_assignment(name: str, known: Mapping[str, Path]) -> str:
    """The assignment with this name, or this start: ``a2`` and ``2`` find ``a2-fedavg``."""
    if name in known:
        return name
    fits = [
        full
        for full in known
        if name.lower() in (full.lower(), full.partition("-")[0], full.partition("-")[0][1:])
    ]
    if len(fits) > 1:
        raise BadSetting(f"{name!r} fits {' and '.join(fits)}. Give the whole name.")
    if not fits:
        raise BadSetting(f"There is no assignment {name!r}. {suggestion(name, known)}")
    return fits[0]
