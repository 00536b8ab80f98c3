import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

import fltools

pytestmark = pytest.mark.site
SITE = Path(__file__).parents[2] / "_build" / "html"
VERDICTS = {"supported", "contradicted", "inconclusive"}
NARROW_VGG = {"Z9f", "Z9g", "Z9h", "Z9i", "Z9j", "Z22"}


@pytest.fixture(scope="module")
def pages():
    paths = (SITE / "book").rglob("*.html")
    return {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in paths}


def test_the_front_page_carries_a_computed_verdict_for_every_claim(pages):
    rows = json.loads((SITE / "scorecard.json").read_text("utf-8"))
    claims = {f"R{n}" for n in range(1, 9)} | {f"Z{n}" for n in range(1, 23)} | {"B1", "B2"}
    assert {row["id"].rstrip("abcdefghijk") for row in rows} == claims
    front = pages[SITE / "book" / "index.html"].get_text()
    for row in rows:
        assert row.keys() == {"id", "claim", "paper", "ours", "verdict", "chapter"}
        assert row["verdict"] in VERDICTS
        assert "changed settings" not in row["ours"]
        reduced = "/connectivity/" in row["chapter"] or row["id"] in NARROW_VGG
        assert ("reduced scale" in row["ours"]) == reduced
        assert row["ours"].replace("; ", "") in front


def test_every_verdict_rests_on_three_seeds_and_on_mnist_five():
    for row in json.loads((SITE / "scorecard.json").read_text("utf-8")):
        mnist = "/theory/" in row["chapter"] and row["id"] not in NARROW_VGG
        seeds = int(re.search(r"(\d+) seeds?", row["ours"])[1])
        assert seeds >= (5 if mnist else 3), row["id"]


def test_the_closing_page_sorts_every_claim_and_counts_a_shared_run_once(pages):
    rows = json.loads((SITE / "scorecard.json").read_text("utf-8"))
    page = pages[SITE / "book" / "closing.html"]
    listed = [(item.a.text, item.em.text.strip("()")) for item in page.select(".fl-claims li")]
    assert sorted(listed) == sorted((row["id"], row["verdict"]) for row in rows)
    *chapters, book = (float(cell.text) for cell in page.select(".fl-table td + td"))
    assert 0 < max(chapters) < book < 0.9 * sum(chapters)


def test_the_readmes_findings_are_the_scorecards():
    rows = {row["id"]: row for row in json.loads((SITE / "scorecard.json").read_text("utf-8"))}
    readme = (SITE.parents[1] / "README.md").read_text("utf-8")
    for alpha, claim, control in [(0.5, "R2", "R7a"), (0.1, "R3", "R7b")]:
        paper, ours, adapted = (
            re.findall(r"(\d+\.\d\d)%", text)
            for text in (rows[claim]["paper"], rows[claim]["ours"], rows[control]["ours"])
        )
        assert " | ".join([f"| {alpha}", *paper[::-1], *ours[::-1], adapted[1]]) in readme
    barrier, beyond_chance = (float(rows[claim]["ours"].split()[0]) for claim in ["Z5a", "Z17"])
    assert f"a barrier of {barrier:.0f} points" in readme
    assert f"a barrier of {barrier - beyond_chance:.0f} points" in readme


def test_every_published_figure_and_table_has_a_caption(pages):
    titles = {
        tag.get_text() for page in pages.values() for tag in page.select(".fl-caption strong")
    }
    assert {*(f"Reguieg Figure {n}." for n in range(1, 6)), "Reguieg Table I."} <= titles
    assert {f"Zhou Figure {n}." for n in range(1, 15)} <= titles
    assert len(pages[SITE / "book" / "manual" / "figures.html"].select(".fl-cards a")) == 20


def test_the_downloads_are_notebooks_with_no_solution_that_say_what_to_install():
    notebooks = list(SITE.rglob("*.ipynb"))
    assert sum("_downloads" in path.parts for path in notebooks) == 5
    for path in notebooks:
        text = "".join("".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"])
        assert "pip install" in text or "It needs only `torch`" in text, path.name
    for path in [*notebooks, *SITE.glob("book/assignments/student/*"), SITE / "searchindex.js"]:
        assert not re.search("### BEGIN|Look for these points", path.read_text("utf-8")), path.name


def test_the_explorers_and_the_api_reference_are_there(pages):
    assert sum(len(page.select(".fl-explorer")) for page in pages.values()) >= 5
    reference = pages[SITE / "book" / "manual" / "api.html"]
    assert all(reference.find(id=f"fltools.{name}") for name in fltools.__all__)
    assert not re.search("``|<function", reference.article.text)  # Markup that was not rendered.


def test_every_figure_has_alternative_text(pages):
    images = [image for page in pages.values() for image in page.select("article img")]
    assert images
    assert all(" " in image["alt"] for image in images)  # Sphinx falls back on the file's name.


def test_no_page_declares_a_script_twice(pages):
    for path, page in pages.items():
        constants = re.findall(r"const (\w+)", "".join(s.text for s in page.select("head script")))
        assert len(constants) == len(set(constants)), path.name


def test_no_link_inside_the_book_is_broken(pages):
    links = [
        (path, a["href"]) for path, page in pages.items() for a in page.select("article a[href]")
    ]
    assert links
    for path, link in links:
        parts = urlsplit(link)
        if not parts.scheme:
            target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
            assert target.exists(), (path.name, link)
            assert not parts.fragment or pages[target].find(id=parts.fragment), (path.name, link)
