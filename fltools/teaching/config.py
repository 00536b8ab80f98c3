"""The settings that a course's ``nbgrader_config.py`` takes from fltools.

Formgrader, the ``nbgrader`` command and ``fltools assign`` all read that file, so they agree.
"""

from typing import Any

from nbgrader.converters import Autograde
from nbgrader.preprocessors import Execute, SaveAutoGrades
from traitlets.config import Config
from traitlets.utils.importstring import import_item

# Ours are given by name, as Formgrader shows its settings as JSON.
_RESTORE = "fltools.teaching.steps.Restore"
_IN_PLACE_OF = {
    Execute: "fltools.teaching.execution.Restarting",
    SaveAutoGrades: "fltools.teaching.steps.SaveMarks",
}


def _named(step: Any) -> Any:
    """The dotted name of one of nbgrader's steps, or of our replacement. Other steps stay."""
    step = import_item(step) if isinstance(step, str) and step.startswith("nbgrader.") else step
    if isinstance(step, type) and step.__module__.startswith(("nbgrader.", "nbconvert.")):
        return _IN_PLACE_OF.get(step, f"{step.__module__}.{step.__name__}")
    return step


def configure(config: Config) -> None:
    """Put our steps among nbgrader's, or among those that the instructor has chosen."""
    autograde = Autograde(config=config)
    sanitizing = [_named(step) for step in autograde.sanitize_preprocessors]
    grading = [_named(step) for step in autograde.autograde_preprocessors]
    config.Autograde.sanitize_preprocessors = list(dict.fromkeys([_RESTORE, *sanitizing]))
    config.Autograde.autograde_preprocessors = grading
    config.GenerateFeedback.exporter_class = "fltools.teaching.reports.Inert"
