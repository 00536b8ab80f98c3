"""The gradebook as CSV, and the feedback pages. Whatever a student wrote stays text in both."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import BytecodeCache, Environment
from jinja2.bccache import Bucket
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbgrader.converters import GenerateFeedback

from fltools.checks import Refusal
from fltools.datasets.tables import as_text
from fltools.store.files import write_atomically
from fltools.teaching.course import Course
from fltools.teaching.folders import keep


@dataclass(frozen=True)
class Mark:
    """One row of the gradebook. ``rubric`` is None until the investigation has been marked."""

    id: str
    name: str
    automatic: float
    automatic_out_of: float
    rubric: float | None
    rubric_out_of: float
    total: float
    file: str
    reason: str


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return as_text(value)
    return "" if value is None else f"{value:g}"


def write_gradebook(course: Course, assignment: str, marks: Iterable[Mark]) -> Path:
    """Write UTF-8 with a byte-order mark, without which Excel garbles accents."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(field.name for field in fields(Mark))
    writer.writerows(map(_cell, astuple(mark)) for mark in marks)
    content = text.getvalue().encode("utf-8-sig", "replace")
    path = course.folder / f"gradebook-{assignment}.csv"
    try:
        if path.exists() and path.read_bytes() != content:  # Somebody may have typed into it.
            keep(course.kept("gradebook", assignment), path.read_bytes(), ".csv")
        write_atomically(path, content)
    except OSError as error:
        raise Refusal(
            f"Cannot write {path} ({error.strerror}). Close it if it is open, and grade again. "
            "The marks are kept, so nothing will be executed twice."
        ) from None
    return path


def _markdown(source: str) -> str:
    renderer = IPythonRenderer(escape=True, allow_harmful_protocols=False)
    return str(
        MarkdownWithMath(renderer=renderer).render(source.replace("attachment:", "missing:"))
    )


class _Templates(BytecodeCache):
    """Compiled templates, which nbconvert would compile again for each student."""

    def __init__(self) -> None:
        self._compiled: dict[tuple[str, str], Any] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.code = self._compiled.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._compiled[bucket.key, bucket.checksum] = bucket.code


_TEMPLATES = _Templates()


class Inert(HTMLExporter):
    """Shows the HTML in a student's text as text, and of the outputs only pictures and text."""

    def from_notebook_node(self, nb: Any, resources: Any = None, **options: Any) -> Any:
        for output in (output for cell in nb.cells for output in cell.get("outputs", [])):
            for kind in output.get("data", {}).keys() - {"image/png", "text/plain"}:
                del output.data[kind]
        return super().from_notebook_node(nb, resources, **options)

    def _create_environment(self) -> Environment:
        environment: Environment = super()._create_environment()
        environment.bytecode_cache = _TEMPLATES
        return environment

    def default_filters(self) -> Iterable[tuple[str, object]]:
        return [*super().default_filters(), ("markdown2html", _markdown)]


def write_feedback(course: Course, assignment: str, mark: Mark) -> None:
    """nbgrader's feedback page, under the student's name and the reason for the mark."""
    page = course.notebook("feedback", assignment, mark.id).with_suffix(".html")
    heading = (
        f'<div class="container"><h3>{escape(mark.name)} ({escape(mark.id)})</h3>'
        f"<p>{escape(mark.reason)}</p></div>"
    )
    html = f'<!DOCTYPE html><meta charset="utf-8"><title>{escape(assignment)}</title>{heading}'
    if course.notebook("autograded", assignment, mark.id).exists():
        try:
            course.convert(GenerateFeedback, assignment, mark.id)
            html = page.read_text("utf-8").replace("<body>", f"<body>{heading}", 1)
        except Refusal as error:
            print(f"The page of {mark.id} has only its heading. {error}", flush=True)
    write_atomically(page, html.encode(errors="replace"))
