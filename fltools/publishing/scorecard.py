"""The chapters' verdicts on the site: the scorecard, its lists, and links to its rows."""

from html import escape
from typing import Any

from docutils import nodes
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective, SphinxRole

from fltools.claims.intervals import LEVEL, holm
from fltools.display.verdicts import (
    METADATA_KEY,
    Row,
    badge,
    qualifiers,
    seeds_needed,
    verdicts_html,
)
from fltools.publishing.brief import interval, named, row_link, table
from fltools.publishing.executed import chapter_names, outputs
from fltools.publishing.indexes import link
from fltools.publishing.plan import plan

logger = logging.getLogger(__name__)


def claims(env: BuildEnvironment) -> list[dict[str, Any]]:
    """Every verdict, with its chapter."""
    rows = [
        {**row, "chapter": docname}
        for docname in chapter_names(env)
        for output in outputs(env, docname)
        for row in output["metadata"].get(METADATA_KEY, [])
    ]
    primary = {claim["row"] for claim in plan()["primary"]}
    return with_holm(sorted(rows, key=_claim_order), primary)


def _claim_order(row: Row) -> tuple[str, int, str]:
    """R2 comes before R10, and R4a before R4b."""
    return row["id"][:1], int("".join(filter(str.isdigit, row["id"])) or 0), row["id"]


def _p_value(row: Row) -> float:
    """An undecided claim has none, and still counts among those that were tested."""
    return 1.0 if row["p_value"] is None else row["p_value"]


def _p_text(row: Row) -> str:
    p = row["p_value"]
    if p is None:
        return "–"
    return "under 0.0001" if p < 0.0001 else f"{p:.4f}"


def with_holm(rows: list[dict[str, Any]], primary: set[str]) -> list[dict[str, Any]]:
    """The rows with ``after_holm``: a primary claim's corrected verdict, and None for the rest."""
    family = [row for row in rows if row["id"] in primary]
    adjusted = holm([_p_value(row) for row in family])
    corrected = {}
    for row, p in zip(family, adjusted, strict=True):
        overturned = row["p_value"] is not None and p >= LEVEL
        corrected[row["id"]] = "inconclusive" if overturned else row["verdict"]
    return [row | {"after_holm": corrected.get(row["id"])} for row in rows]


def _marked(row: Row) -> str:
    return escape("; ".join([row["verdict"], *qualifiers(row)]))


class Scorecard(SphinxDirective):
    """The verdicts in one table. An argument keeps those of one part, such as ``connectivity``."""

    optional_arguments = 1

    def run(self) -> list[nodes.Node]:
        part = f"/{self.arguments[0]}/" if self.arguments else ""
        rows = [row for row in claims(self.env) if part in row["chapter"]]
        links = [link(self.env, row["chapter"]) for row in rows]
        return [nodes.raw("", verdicts_html(rows, f"scorecard {part}", links), format="html")]


class ClaimList(SphinxDirective):
    """The claims that have one of the given verdicts, without their numbers."""

    required_arguments, final_argument_whitespace = 1, True

    def run(self) -> list[nodes.Node]:
        wanted = [verdict.strip() for verdict in self.arguments[0].split(",")]
        every = claims(self.env)
        items = [
            f"<li>{row_link(self.env, row)} {escape(row['claim'])} <em>({_marked(row)})</em></li>"
            for row in every
            if row["verdict"] in wanted
        ]
        count = f"{len(items)} of the scorecard's {len(every)} rows"
        listed = f"<details><summary>{count}</summary><ul>{''.join(items)}</ul></details>"
        text = listed if items else "<p>The scorecard has no such row.</p>"
        return [nodes.raw("", f'<div class="fl-claims">{text}</div>', format="html")]


class PrimaryClaims(SphinxDirective):
    """The plan's primary claims, each with its verdict before Holm's correction and after it."""

    def run(self) -> list[nodes.Node]:
        primary = [row for row in claims(self.env) if row["after_holm"]]
        primary.sort(key=_p_value)
        rows = []
        for rank, row in enumerate(primary):
            needs = f"{LEVEL / (len(primary) - rank):.4f}"
            before, after = badge(row["verdict"]), badge(row["after_holm"])
            rows.append([named(self.env, row), before, _p_text(row), needs, after])
        html = table(["Claim", "By itself", "p", "Needs", "Corrected"], rows)
        return [nodes.raw("", html, format="html")]


class OpenClaims(SphinxDirective):
    """Each inconclusive reading of an open claim: its interval, and the seeds it needs."""

    def run(self) -> list[nodes.Node]:
        rows = []
        for row in claims(self.env):
            for reading in row["readings"]:
                if row["verdict"] == reading["verdict"] == "inconclusive":
                    claim = named(self.env, row, reading["name"])
                    seeds = [str(reading["seeds"]), seeds_needed(reading)]
                    rows.append([claim, interval(reading), *seeds])
        html = table(["Claim", "95% interval", "Seeds", "Seeds needed"], rows)
        return [nodes.raw("", html, format="html")]


class Finding(SphinxRole):
    """A link to the rows behind a finding. The role's name is the verdict that they must have.

    So ``{supported}`R3``` fails the build as soon as R3 is anything else.
    """

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        expected = self.name.replace("-", " ")
        rows = {row["id"]: row for row in claims(self.env)}
        links = []
        for id in self.text.replace(",", " ").split():
            actual = rows[id]["verdict"] if id in rows else "no row of the scorecard"
            if actual != expected:
                message = "%s is cited as %s, and is %s. Rewrite the finding."
                logger.warning(message, id, expected, actual, location=self.get_location())
                continue
            mark = "†" * rows[id]["exploratory"]
            links.append(row_link(self.env, rows[id]) + mark)
        html = f'<span class="fl-finding" title="{expected}">{", ".join(links)}</span>'
        return [nodes.raw("", html, format="html")], []
