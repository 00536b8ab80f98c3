import io
from dataclasses import asdict

import pytest
from bs4 import BeautifulSoup
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

import fltools
from fltools.publishing import pilot, plan, scorecard


def row(id, verdict, p_value):
    return {"id": id, "verdict": verdict, "p_value": p_value}


def built(directive, folder):
    """A page that holds this directive alone."""
    (folder / "index.rst").write_text(".. tested::")
    with docutils_namespace():
        app = Sphinx(folder, None, folder / "out", folder / "trees", "html")
        app.add_directive("tested", directive)
        app.build()
    return BeautifulSoup((folder / "out" / "index.html").read_text("utf-8"), "html.parser")


def test_holm_counts_every_primary_claim_and_no_other():
    rows = [
        row("A", "contradicted", 0.01),
        row("B", "supported", 0.02),
        row("C", "inconclusive", None),
        row("D", "not run", None),
        row("E", "supported", 0.04),
    ]
    corrected = [row["after_holm"] for row in scorecard.with_holm(rows, set("ABCD"))]
    assert corrected == ["contradicted", "inconclusive", "inconclusive", "not run", None]


@pytest.mark.parametrize(
    ("finding", "complaint"),
    [
        (":supported:`X1`", ""),
        (":contradicted:`X1`", "X1 is cited as contradicted, and is supported"),
        (":supported:`X1, X2`", "X2 is cited as supported, and is no row"),
    ],
)
def test_a_finding_must_cite_a_row_with_its_verdict(finding, complaint, tmp_path, monkeypatch):
    claim = fltools.judge("X1", "", paper="", values=[2, 3, 4])
    rows = [asdict(claim) | {"chapter": "chapter"}]
    monkeypatch.setattr(scorecard, "claims", lambda env: rows)
    (tmp_path / "index.rst").write_text(finding)
    warnings = io.StringIO()
    with docutils_namespace():
        app = Sphinx(tmp_path, None, tmp_path / "out", tmp_path / "trees", "html", warning=warnings)
        for verdict in ["supported", "contradicted"]:
            app.add_role(verdict, scorecard.Finding())
        app.build()
    assert complaint in warnings.getvalue()
    linked = 'href="chapter.html#claim-X1"' in (tmp_path / "out" / "index.html").read_text("utf-8")
    assert linked == finding.startswith(":supported:")
    assert ("is cited as" in warnings.getvalue()) == bool(complaint)


def test_an_open_claim_says_what_it_rules_out_and_the_seeds_it_needs(tmp_path, monkeypatch):
    readings = {"<own>": [-1, 1, 3], "level": [-1, 0, 1], "behind": [-2, -3, -4]}
    judged = [
        fltools.judge("X1", "", paper="", values=readings),
        fltools.judge("X2", "", paper="", values=readings | {"ahead": [2, 3, 4]}),
    ]
    rows = [asdict(claim) | {"chapter": "chapter", "exploratory": False} for claim in judged]
    monkeypatch.setattr(scorecard, "claims", lambda env: rows)
    page = built(scorecard.OpenClaims, tmp_path)
    assert [list(line.stripped_strings) for line in page.select("tbody tr")] == [
        ["X1", "<own>", "-3.97 to +5.97", "points", "3", "about 18"],
        ["X1", "level", "-2.48 to +2.48", "points", "3", "over 1,000"],
    ]


def test_a_verdict_that_fresh_seeds_overturn_is_shown_and_the_rest_folded(tmp_path, monkeypatch):
    def judged(id, values):
        return asdict(fltools.judge(id, "", paper="", values=values)) | {"chapter": "chapter"}

    before = {r["name"]: r for r in judged("X1", {"a": [-1, 1, 3], "b": [2, 3, 4]})["readings"]}
    now = {name: [3, 4, 5] for name in ["a", "b", "unseen"]}
    rows = [judged(id, now) for id in ["X1", "X2", "X3"]]  # X2 is waiting, and X3 had no pilot.
    monkeypatch.setattr(pilot, "claims", lambda env: rows)
    monkeypatch.setattr(pilot, "pilot", lambda: {"X1": before, "X2": before})
    monkeypatch.setattr(pilot, "freshly_judged", lambda: {"X1", "X3"})
    page = built(pilot.PilotClaims, tmp_path)
    changed, kept = page.select("tbody tr")
    assert changed.get_text(" ", strip=True) == (
        "X1 a inconclusive -3.97 to +5.97 points supported +1.52 to +6.48 points"
    )
    assert page.select("details tbody tr") == [kept]
    assert page.summary.text == "1 of the 2 readings kept their verdict"


def test_no_fresh_seed_is_in_the_pilot_and_no_row_is_listed_twice():
    for block in plan()["block"]:
        seen = 5 if "MNIST" in block["runs"] else 3
        assert seen <= block["seeds"][0] < block["seeds"][1]
    for part in ["block", "change"]:
        listed = [id for entry in plan()[part] for id in entry["rows"]]
        assert len(listed) == len(set(listed))


def test_every_primary_claim_gets_fresh_seeds():
    covered = {id for block in plan()["block"] for id in block["rows"]}
    assert {claim["row"] for claim in plan()["primary"]} <= covered
