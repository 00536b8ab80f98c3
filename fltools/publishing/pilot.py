"""What the pilot found, beside what the fresh seeds find."""

import json
from pathlib import Path

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from fltools.display.verdicts import Row, badge
from fltools.publishing.brief import interval, named, table
from fltools.publishing.plan import freshly_judged
from fltools.publishing.scorecard import claims
from fltools.store.settings import book_folder

_TITLES = ["Claim", "The pilot", "Fresh seeds"]


def pilot_file() -> Path:
    """An extract of ``scorecard.json``, as the commit that it names built it from the pilot."""
    return book_folder() / "pilot.json"


def pilot() -> dict[str, dict[str, Row]]:
    """The pilot's readings, by the id of their row and by their name."""
    return dict(json.loads(pilot_file().read_text("utf-8"))["readings"])


def _cell(reading: Row) -> str:
    return f"{badge(reading['verdict'])}<br>{interval(reading)}"


class PilotClaims(SphinxDirective):
    """Each reading that both have judged. Those that kept their verdict are folded away."""

    def run(self) -> list[nodes.Node]:
        before = pilot()
        judged_twice = freshly_judged() & before.keys()
        changed: list[list[str]] = []
        kept: list[list[str]] = []
        for row in claims(self.env):
            for fresh in row["readings"] if row["id"] in judged_twice else []:
                old = before[row["id"]].get(fresh["name"])
                if old is None:  # Only the fresh seeds were measured in this way.
                    continue
                line = [named(self.env, row, fresh["name"]), _cell(old), _cell(fresh)]
                (kept if old["verdict"] == fresh["verdict"] else changed).append(line)

        count = f"{len(kept)} of the {len(kept) + len(changed)} readings kept their verdict"
        folded = f"<details><summary>{count}</summary>{table(_TITLES, kept)}</details>"
        shown = table(_TITLES, changed) if changed else ""
        return [nodes.raw("", f'{shown}<div class="fl-claims">{folded}</div>', format="html")]
