"""One picture of the primary claims: each one's interval, over the values at which it holds."""

import math
import re
from html import escape

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from fltools.display.verdicts import Row, badge
from fltools.publishing.brief import row_link
from fltools.publishing.plan import plan
from fltools.publishing.scorecard import claims

_MARGIN = 0.15  # Of the span of what is drawn, on each side of it.


def zone(test: str) -> tuple[float, float]:
    """The lowest and the highest value at which a claim with this test holds.

    >>> zone("within ±2"), zone("above 0 (but contradicted if below 0.001)")
    ((-2.0, 2.0), (0.0, inf))
    """
    bars = dict(re.findall(r"(above|below|within) ±?(-?[\d.]+)", test.partition("(")[0]))
    if "within" in bars:
        return -float(bars["within"]), float(bars["within"])
    return float(bars.get("above", -math.inf)), float(bars.get("below", math.inf))


def strip(row: Row) -> str:
    """The row's interval on a scale of its own, with a tick at zero and at each bar."""
    least, most = zone(row["test"])
    ticks = sorted({0.0, *filter(math.isfinite, [least, most])})
    lowest, highest = min(*ticks, row["low"]), max(*ticks, row["high"])
    margin = _MARGIN * (highest - lowest or 1)

    def at(value: float) -> float:
        share = (value - lowest + margin) / (highest - lowest + 2 * margin)
        return 100 * min(max(share, 0), 1)

    def span(kind: str, start: float, end: float) -> str:
        place = f"left: {at(start):.1f}%; width: {at(end) - at(start):.1f}%"
        return f'<i class="fl-{kind}" style="{place}"></i>'

    parts = [span("zone", least, most), span("interval", row["low"], row["high"])]
    parts.append(span("estimate", row["estimate"], row["estimate"]))
    parts += [f'<small style="left: {at(tick):.1f}%">{tick:g}</small>' for tick in ticks]
    return f'<div class="fl-strip" aria-hidden="true">{"".join(parts)}</div>'


def _numbers(row: Row) -> str:
    """The deciding reading's estimate and interval, in its own words."""
    deciding = next(r for r in row["readings"] if r["estimate"] == row["estimate"])
    estimate, interval, *_ = deciding["ours"].split("; ")
    reading = f" ({deciding['name']})" if deciding["name"] else ""
    return f"{estimate}{reading}; {interval}"


class PrimaryIntervals(SphinxDirective):
    """A line for each of the plan's primary claims, which links to its row."""

    def run(self) -> list[nodes.Node]:
        rows = {row["id"]: row for row in claims(self.env)}
        lines = []
        for claim in plan()["primary"]:
            row = rows[claim["row"]]
            title = row_link(self.env, row, f"{claim['claim']} ({row['id']})")
            words = f"{title}{'†' * row['exploratory']} {badge(row['verdict'])}"
            lines.append(f"<p>{words}<br><small>{escape(_numbers(row))}</small></p>{strip(row)}")
        html = f'<div class="fl-overview fl-verdicts">{"".join(lines)}</div>'
        return [nodes.raw("", html, format="html")]
