"""A Sphinx extension that executes chapters through papermill and gathers their verdicts."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.errors import SphinxError
from sphinx.util import logging

from fltools.display.outputs import TITLE, anchor
from fltools.display.verdicts import METADATA_KEY, row_anchor
from fltools.publishing.chapters import ChapterFailed, execute
from fltools.publishing.downloads import write_downloads
from fltools.publishing.executed import chapter_names, executed_file, outputs
from fltools.publishing.handouts import write_handouts
from fltools.publishing.indexes import Costs, FigureIndex
from fltools.publishing.overview import PrimaryIntervals
from fltools.publishing.pilot import PilotClaims
from fltools.publishing.plan import plan_file
from fltools.publishing.scorecard import ClaimList, Finding, OpenClaims, PrimaryClaims, Scorecard
from fltools.publishing.solutions import with_folded_solutions
from fltools.store.provenance import sources_digest
from fltools.store.settings import PACKAGE, published_folder
from fltools.tabular.scraps import SCRAP

logger = logging.getLogger(__name__)


class ChapterError(SphinxError):
    """Stops the build with the chapter's own message."""

    category = "Chapter error"


def _write_handouts(app: Sphinx, config: Any) -> None:
    assignments = Path(app.srcdir) / "book" / "assignments"
    write_handouts(assignments, assignments / "student")


def _execute_changed(app: Sphinx, env: BuildEnvironment, docnames: list[str]) -> None:
    """Execute each chapter whose code, package, plan or results changed since it last ran."""
    shared = sources_digest([*PACKAGE.rglob("*.py"), plan_file(), *published_folder().rglob("*")])

    def refresh(docname: str) -> bool:
        source, output = Path(env.doc2path(docname)), executed_file(env, docname)
        stamp = output.with_suffix(".stamp")
        state = shared + sources_digest([source, *source.parent.rglob("*.py")])
        if output.exists() and stamp.exists() and stamp.read_text() == state:
            return False
        stamp.unlink(missing_ok=True)
        logger.info("executing %s", docname)
        try:
            execute(source, output, mode="published-only", quiet=True)
        except ChapterFailed as error:
            raise ChapterError(str(error)) from None
        stamp.write_text(state)
        return True

    with ThreadPoolExecutor(2) as pool:
        changed = list(pool.map(refresh, chapter_names(env)))
    if any(changed):  # The scorecard may be on any page.
        docnames[:] = sorted(env.found_docs)


def _read_executed(app: Sphinx, docname: str, source: list[str]) -> None:
    if docname in chapter_names(app.env):
        app.env.note_dependency(str(executed_file(app.env, docname)))
        notebook = json.loads(executed_file(app.env, docname).read_text("utf-8"))
        notebook["cells"] = with_folded_solutions(notebook["cells"])
        for cell in notebook["cells"]:
            if "parameters" in cell["metadata"].get("tags", []):
                cell["metadata"]["mystnb"] = {"code_prompt_show": "Show the parameters"}
            for output in cell.get("outputs", []):
                for kind in [kind for kind in output.get("data", {}) if kind.startswith(SCRAP)]:
                    del output["data"][kind]  # MyST-NB warns of a type that it cannot show.
        source[0] = json.dumps(notebook)


def _describe_figures(app: Sphinx, doctree: nodes.document) -> None:
    """Give each figure an id, and its alternative text, which MyST-NB drops."""
    if app.env.docname in chapter_names(app.env):
        shown = (
            o["metadata"] for o in outputs(app.env, app.env.docname) if "image/png" in o["data"]
        )
        images = (image for image in doctree.findall(nodes.image) if image.parent.get("mime_type"))
        for image, metadata in zip(images, shown, strict=False):
            image["alt"] = metadata.get("image/png", {}).get("alt", "")
            image["ids"] = [anchor(metadata[TITLE])] if TITLE in metadata else []


def _keep_tags(app: Sphinx, doctree: nodes.document) -> None:
    """Sphinx would wrap an equation of several lines in ``split``, where it may have no tag."""
    for block in doctree.findall(nodes.math_block):
        if r"\tag" in block.astext():
            block[:] = [nodes.Text(rf"\[{block.astext()}\]")]
            block["nowrap"] = True


def _index_for_search(app: Sphinx, doctree: nodes.document) -> None:
    """Let a search for a figure's title, or for a claim's id, find its chapter first."""
    if app.env.docname in chapter_names(app.env):
        places = {}
        for metadata in (output["metadata"] for output in outputs(app.env, app.env.docname)):
            if TITLE in metadata:
                places[metadata[TITLE]] = anchor(metadata[TITLE])
            places |= {row["id"]: row_anchor(row["id"]) for row in metadata.get(METADATA_KEY, [])}
        entries = [("single", words, place, "main", None) for words, place in places.items()]
        doctree.append(addnodes.index(entries=entries))


def _drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """The book starts no kernels, and Jupyter Book adds Thebe's script twice, which throws."""
    scripts = context.get("script_files", [])
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename}{s.attributes}".lower()]


def setup(app: Sphinx) -> dict[str, Any]:
    """Register the extension."""
    app.add_directive("scorecard", Scorecard)
    app.add_directive("claim-list", ClaimList)
    app.add_directive("open-claims", OpenClaims)
    app.add_directive("pilot-claims", PilotClaims)
    app.add_directive("primary-claims", PrimaryClaims)
    app.add_directive("primary-intervals", PrimaryIntervals)
    for verdict in ["supported", "contradicted", "inconclusive", "not-testable", "not-run"]:
        app.add_role(verdict, Finding())
    app.add_directive("costs", Costs)
    app.add_directive("figure-index", FigureIndex)
    app.connect("config-inited", _write_handouts, priority=100)  # Before the contents are read.
    app.connect("env-before-read-docs", _execute_changed)
    app.connect("source-read", _read_executed)
    app.connect("doctree-read", _describe_figures)
    app.connect("doctree-read", _keep_tags)
    app.connect("doctree-read", _index_for_search)
    app.connect("html-page-context", _drop_thebe, priority=900)
    app.connect("build-finished", write_downloads)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
