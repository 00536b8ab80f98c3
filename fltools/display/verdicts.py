"""Verdicts as a table, in a chapter and on the scorecard."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from html import escape
from typing import Any

from fltools.claims.judging import Claim
from fltools.claims.readings import MOST_SEEDS
from fltools.display.outputs import show_data
from fltools.display.saving import table_links
from fltools.tabular.cells import columns_of

METADATA_KEY = "fltools/claims"
Row = Mapping[str, Any]  # A Claim as plain data.
_SAVED = [
    "id", "claim", "paper", "ours", "verdict", "estimate", "low", "high", "unit", "exploratory",
]  # fmt: skip
_OF_A_READING = ["verdict", "estimate", "low", "high", "unit", "p_value", "test", "seeds_needed"]


def row_anchor(id: str) -> str:
    """The id of a claim's row, in its chapter and on the scorecard."""
    return f"claim-{id}"


def badge(verdict: str) -> str:
    """A verdict in its colour."""
    return f'<span class="fl-{escape(verdict.replace(" ", "-"))}">{escape(verdict)}</span>'


def _small(text: str) -> str:
    return f"<br><small>{escape(text)}</small>" if text else ""


def seeds_needed(reading: Row) -> str:
    """The seeds that would settle an inconclusive reading, in words."""
    count = reading["seeds_needed"]
    if not count:
        return f"over {MOST_SEEDS:,}"
    return f"about {round(count, -1) if count > 100 else count:,}"


def _readings_html(readings: Sequence[Row]) -> str:
    """Each estimate stands out, above its interval and its test. Shared context stands once."""
    parts = [reading["ours"].split("; ") for reading in readings]
    shared = [line for line in parts[0][2:] if all(line in other for other in parts)]
    html = ""
    for reading, (estimate, *context) in zip(readings, parts, strict=True):
        context = [line for line in context if line not in shared]
        context.insert(1, f"test: {reading['test']}")
        if reading["verdict"] == "inconclusive":
            context.insert(2, f"at this mean and spread, it needs {seeds_needed(reading)} seeds")
        html += "<p>"
        if reading["name"]:
            html += f"<em>{escape(reading['name'])}:</em> {badge(reading['verdict'])}<br>"
        html += f"<strong>{escape(estimate)}</strong>{''.join(map(_small, context))}</p>"
    return html + "".join(f"<small>{escape(line)}</small><br>" for line in shared)


def _claim_html(row: Row, link: str | None) -> str:
    name = escape(row["id"])
    if link is not None:
        name = f'<a href="{escape(link)}#{escape(row_anchor(row["id"]))}">{name}</a>'
    html = f"<strong>{name}</strong> {escape(row['claim'])}{_small(row['note'])}"
    if row["change"]:
        summary = "<summary>Why this test</summary>"
        html += f"<details>{summary}<small>{escape(row['change'])}</small></details>"
    return html


def qualifiers(row: Row) -> list[str]:
    """What must be said beside a verdict: that it holds under some readings alone, or its mark."""
    words = []
    if 0 < len(row["holds_under"]) < len(row["readings"]):
        words.append("only " + " or ".join(f"“{name}”" for name in row["holds_under"]))
    if row["exploratory"]:
        words.append("exploratory")
    return words


def _verdict_html(row: Row) -> str:
    return badge(row["verdict"]) + "".join(map(_small, qualifiers(row)))


def _saving(rows: Sequence[Row], title: str) -> str:
    """The CSV file has the numbers, and the LaTeX table has what the page shows."""
    saved = columns_of({name: row[name] for name in _SAVED} for row in rows)
    texts = {name.title(): [row[name] for row in rows] for name in ["id", "claim", "paper", "ours"]}
    texts["Verdict"] = ["; ".join([row["verdict"], *qualifiers(row)]) for row in rows]
    return table_links(title, saved, texts)


def verdicts_html(rows: Sequence[Row], title: str, links: Sequence[str] = ()) -> str:
    """The table, which is saved under ``title``. ``links`` lead to each row's chapter."""
    lines = []
    for i, row in enumerate(rows):
        ours = _readings_html(row["readings"])
        lines.append(
            f'<tr id="{escape(row_anchor(row["id"]))}">'
            f"<td>{_claim_html(row, links[i] if links else None)}</td>"
            f'<td data-label="Paper">{escape(row["paper"])}</td>'
            f'<td data-label="Ours">{ours}<small>{escape(row["departure"])}</small></td>'
            f'<td data-label="Verdict">{_verdict_html(row)}</td></tr>'
        )
    head = "".join(f"<th>{heading}</th>" for heading in ["Claim", "Paper", "Ours", "Verdict"])
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="fl-table fl-verdicts">{table}</div>{_saving(rows, title)}'


def _line(claim: Claim) -> str:
    verdict = claim.verdict + " (exploratory)" * claim.exploratory
    words = f"{claim.id} {verdict}: {claim.claim} Paper: {claim.paper}. Ours: {claim.ours}."
    return f"{words} {claim.note}".rstrip()


def _numbers(claim: Claim) -> Row:
    """The claim as one flat row, with the numbers of the reading that decides it."""
    row = {name: getattr(claim, name) for name in [*_SAVED, "p_value", "test"]}
    row["seed_count"] = claim.seeds  # "seeds" is a parameter of every chapter.
    return row


def _readings(claim: Claim) -> list[Row]:
    rows: list[Row] = []
    for outcome in claim.readings:
        numbers = {name: getattr(outcome, name) for name in _OF_A_READING}
        rows.append({"id": claim.id, "reading": outcome.name, **numbers})
    return rows


def verdicts(*claims: Claim) -> None:
    """Show the claims. The book's build gathers them from this output for the scorecard."""
    rows = [asdict(claim) for claim in claims]
    text = "\n".join(map(_line, claims))
    tables = {
        "verdicts": columns_of(map(_numbers, claims)),
        "readings": columns_of(row for claim in claims for row in _readings(claim)),
    }
    ends = dict.fromkeys(claim.id for claim in claims[:1] + claims[-1:])
    show_data(
        verdicts_html(rows, f"verdicts {' to '.join(ends)}"), text, tables, {METADATA_KEY: rows}
    )
