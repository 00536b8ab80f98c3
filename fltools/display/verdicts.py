"""Verdicts as a table, in a chapter and on the scorecard."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from html import escape

import pandas as pd

from fltools.display.outputs import downloads, show_html
from fltools.experiments.claims import Claim

METADATA_KEY = "fltools/claims"


def _ours_html(ours: str) -> str:
    """The estimate stands out, with each part of its context on a line below."""
    estimate, *context = map(escape, ours.split("; "))
    return f"<strong>{estimate}</strong>" + "".join(f"<br><small>{c}</small>" for c in context)


def verdicts_html(rows: Sequence[Mapping[str, str]], links: Sequence[str] = ()) -> str:
    """The table. With ``links``, each claim's id leads to its chapter's verdicts."""
    lines = []
    for i, unsafe in enumerate(rows):
        row = {name: escape(text) for name, text in unsafe.items()}
        name = f'<a href="{escape(links[i])}#verdicts">{row["id"]}</a>' if links else row["id"]
        badge = f'<span class="fl-{row["verdict"].replace(" ", "-")}">{row["verdict"]}</span>'
        lines.append(
            f"<tr><td><strong>{name}</strong> {row['claim']}</td>"
            f'<td data-label="Paper">{row["paper"]}</td>'
            f'<td data-label="Ours">{_ours_html(unsafe["ours"])}</td>'
            f'<td data-label="Verdict">{badge}</td></tr>'
        )
    head = "".join(f"<th>{title}</th>" for title in ["Claim", "Paper", "Ours", "Verdict"])
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    links_to_files = downloads(pd.DataFrame(rows), "verdicts")
    return f'<div class="fl-table fl-verdicts">{table}</div>{links_to_files}'


def verdicts(*claims: Claim) -> None:
    """Show the claims. The book's build gathers them from this output for the scorecard."""
    rows = [asdict(claim) for claim in claims]
    text = "\n".join(
        f"{c.id} {c.verdict}: {c.claim} Paper: {c.paper}. Ours: {c.ours}." for c in claims
    )
    show_html(verdicts_html(rows), text, {METADATA_KEY: rows})
