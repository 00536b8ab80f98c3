"""The site's brief tables of claims, and the links that lead from them to the full rows."""

from html import escape

from sphinx.environment import BuildEnvironment

from fltools.display.verdicts import Row, row_anchor
from fltools.publishing.indexes import link


def row_link(env: BuildEnvironment, row: Row, words: str = "") -> str:
    """A link to the row's place in its chapter, which reads as its id or as these words."""
    place = f"{link(env, row['chapter'])}#{row_anchor(row['id'])}"
    return f'<a href="{escape(place)}">{escape(words or row["id"])}</a>'


def named(env: BuildEnvironment, row: Row, reading: str = "") -> str:
    """The row's link and its claim, above the name of one of its readings."""
    mark = "†" * row["exploratory"]
    claim = f"<strong>{row_link(env, row)}</strong>{mark} {escape(row['claim'])}"
    return f"{claim}<br><em>{escape(reading)}</em>" if reading else claim


def interval(reading: Row) -> str:
    """The interval with the digits that its row gives it, above its unit."""
    ends = reading["ours"].partition("95% interval ")[2].partition(",")[0]
    return f"{escape(ends)}<br><small>{escape(reading['unit'])}</small>"


def table(titles: list[str], rows: list[list[str]]) -> str:
    """A table of cells in HTML. On a phone, each cell but the first is labelled with its title."""
    lines = []
    for first, *others in rows:
        labelled = zip(titles[1:], others, strict=True)
        cells = "".join(f'<td data-label="{title}">{cell}</td>' for title, cell in labelled)
        lines.append(f"<tr><td>{first}</td>{cells}</tr>")
    head = "".join(f"<th>{title}</th>" for title in titles)
    html = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="fl-table fl-verdicts fl-brief">{html}</div>'
