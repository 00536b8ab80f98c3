"""The built scorecard, against the plan and against what the book and the README say of it."""

import json
import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from fltools.publishing import plan
from fltools.publishing.pilot import pilot
from fltools.publishing.plan import freshly_judged

pytestmark = pytest.mark.site
ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
RELEASED_FIELDS = ["id", "claim", "paper", "ours", "verdict", "chapter"]
DECIDED = {"supported", "contradicted", "inconclusive"}
NARROW_VGG = {"Z9f", "Z9g", "Z9h", "Z9l", "Z22"}
MLPS = {"Z8c", "W4d", "W5a", "W5b", "W5c"}


@pytest.fixture(scope="module")
def rows():
    found = json.loads((SITE / "scorecard.json").read_text("utf-8"))
    assert len({row["id"] for row in found}) == len(found)
    return {row["id"]: row for row in found}


def page(name):
    return BeautifulSoup((SITE / "book" / f"{name}.html").read_text("utf-8"), "html.parser")


def on_mnist(row):
    return row["id"] in MLPS or ("/theory/" in row["chapter"] and row["id"] not in NARROW_VGG)


def test_the_scorecard_carries_a_computed_verdict_for_every_claim(rows):
    claims = {f"R{n}" for n in range(1, 9)} | {f"Z{n}" for n in range(1, 23)} | {"B1", "B2"}
    claims |= {"A1", "A2", "A3", "A4", "P1", "P2", "P3"} | {f"W{n}" for n in range(1, 8)}
    assert {id.rstrip("abcdefghijkl") for id in rows} == claims
    scorecard = page("scorecard")
    for id, row in rows.items():
        assert all(isinstance(row[field], str) for field in RELEASED_FIELDS)
        shown = scorecard.find(id=f"claim-{id}").get_text()
        assert all(part in shown for r in row["readings"] for part in r["ours"].split("; "))
        assert ("exploratory" in shown) == row["exploratory"]
        assert row["verdict"] in DECIDED | {"not testable"}
        assert "changed settings" not in row["ours"]
        reduced = row["id"][0] in "ZW" and not on_mnist(row)
        assert ("reduced scale" in row["ours"]) == reduced == ("reduced scale" in shown)


def test_every_verdict_rests_on_three_seeds_and_on_mnist_five(rows):
    for id, row in rows.items():
        assert row["seeds"] >= (5 if on_mnist(row) else 3), id


def test_the_rows_of_a_complete_block_are_judged_on_all_its_fresh_seeds(rows):
    chapter = re.compile("/connectivity/|dropout-stability")
    of_zhou = {id for id, row in rows.items() if chapter.search(row["chapter"])}
    still_pilot = {"Z4a", "Z4b", "Z4c", "Z6", "Z7c", "Z7d", "Z14", "Z14b", "Z18b"}
    still_pilot |= {"Z10a", "Z10d", "Z11b", "Z11e"}
    others = {id for id in rows if id[0] in "APRW"} | {"Z18a"}
    assert freshly_judged() == others | (of_zhou - still_pilot)
    for block in (block for block in plan()["block"] if "chapters" not in block):
        first, last = block["seeds"]
        readings = [reading for id in block["rows"] for reading in rows[id]["readings"]]
        assert {reading["seeds"] for reading in readings} == {last - first + 1}


def test_a_rows_numbers_are_those_that_its_words_give(rows):
    assert "never travelled as far" in rows["A3d"]["note"]  # So it has no numbers.
    for id in rows.keys() - {"A3d"}:
        row = rows[id]
        estimate, low, high = re.match(r"(\S+).*?interval (\S+) to (\S+),", row["ours"]).groups()
        rounding = 0.51 * 10 ** -len(low.partition(".")[2])
        written = [float(estimate.rstrip(";")), float(low), float(high)]
        assert [row["estimate"], row["low"], row["high"]] == pytest.approx(written, abs=rounding)


def test_no_row_is_judged_at_chance_or_left_untested_without_a_reason(rows):
    for id, row in rows.items():
        assert bool(row["reason"]) == (row["verdict"] == "not testable"), id
        accuracies = [float(text) for text in re.findall(r"([\d.]+)% \(", row["ours"])]
        assert row["verdict"] not in DECIDED or min(accuracies, default=100) >= 15, id
    untestable = {id for id, row in rows.items() if row["reason"]}
    assert untestable == {"A3d", "B2a", "B2b", "P3a", "Z11b", "Z11c", "Z11h", "Z11i", "Z18b"}


def test_the_exploratory_rows_are_the_changed_tests_that_no_fresh_seed_has_judged(rows):
    changed = {id for change in plan()["change"] for id in change["rows"]}
    assert {id for id, row in rows.items() if row["exploratory"]} == changed - freshly_judged()
    judging = page("foundations/judging").get_text()
    for change in plan()["change"]:
        assert all(change[part] in judging for part in ["before", "now", "why"])
        marked = set(change["rows"]) - freshly_judged()
        assert all(change["why"] in rows[id]["change"] for id in marked)
        assert not rows.keys() & change.get("retired", [])


def test_the_chapters_make_the_tests_that_the_plan_fixes(rows):
    assert {id for block in plan()["block"] for id in block["rows"]} <= rows.keys()
    primary = {claim["row"]: claim["test"] for claim in plan()["primary"]}
    assert {id for id, row in rows.items() if row["after_holm"]} == primary.keys()
    for id, tests in primary.items():
        assert {reading["test"] for reading in rows[id]["readings"]} == set(tests.split("; "))


def test_the_closing_page_sorts_every_claim_and_counts_a_shared_run_once(rows):
    closing = page("closing")
    listed = [(item.a.text, item.em.text.strip("()")) for item in closing.select(".fl-claims li")]
    assert sorted(id for id, _ in listed) == sorted(rows)
    for id, words in listed:
        assert words.split("; ")[0] == rows[id]["verdict"]
        assert words.endswith("exploratory") == rows[id]["exploratory"]
    assert "only “in error rate”" in dict(listed)["Z10b"]
    still_open = {link.text for link in closing.select("#what-we-cannot-tell-yet td a")}
    assert still_open == {id for id, row in rows.items() if row["verdict"] == "inconclusive"}
    *chapters, book = (float(cell.text) for cell in closing.select("#what-it-cost td + td"))
    assert 0 < max(chapters) < book < 0.9 * sum(chapters)


@pytest.mark.parametrize("name", ["index", "closing"])
def test_a_finding_links_to_a_row_of_the_verdict_that_it_states(name, rows):
    links = page(name).select(".fl-finding a")
    assert len(links) > 10
    for link in links:
        row = rows[link.text]
        assert row["verdict"] == link.parent["title"]
        assert link["href"] == f"{row['chapter'].removeprefix('book/')}.html#claim-{row['id']}"


def test_the_front_pages_picture_draws_a_supported_claim_inside_its_zone(rows):
    def ends(part):
        left, width = map(float, re.findall(r"[\d.]+", part["style"]))
        return left, left + width

    overview = page("index").select_one(".fl-overview")
    ids = [link["href"].partition("#claim-")[2] for link in overview.select("a")]
    assert ids == [claim["row"] for claim in plan()["primary"]]
    for id, strip in zip(ids, overview.select(".fl-strip"), strict=True):
        (least, most), (low, high) = map(ends, strip.select(".fl-zone, .fl-interval"))
        assert (least <= low and high <= most) == (rows[id]["verdict"] == "supported"), id


def test_the_readmes_findings_are_the_scorecards(rows):
    readme = (ROOT / "README.md").read_text("utf-8")
    findings = re.findall(r"\| \[(\w+)\]\((\S+)\.ipynb\)(†?) \| ([\w ]+) \|", readme)
    assert len(findings) == readme.partition("| claim |")[2].partition("\n\n")[0].count("\n") - 1
    for id, *stated in findings:
        assert stated == [rows[id]["chapter"], "†" * rows[id]["exploratory"], rows[id]["verdict"]]

    def percentages(text):
        return re.findall(r"(\d+\.\d\d)%", text)

    for alpha, claim, control in [(0.5, "R2", "R7a"), (0.1, "R3", "R7b")]:
        (personal, own), (_, everyone) = (percentages(r["ours"]) for r in rows[claim]["readings"])
        paper, adapted = percentages(rows[claim]["paper"]), percentages(rows[control]["ours"])
        assert (
            " | ".join([f"| {alpha}", *paper[::-1], own, everyone, personal, adapted[1]]) in readme
        )
    own, everyone = rows["R3"]["readings"]
    assert f"by {own['estimate']:.0f} points on the clients' own test sets" in readme
    lead = "by {estimate:.0f} (95% interval {low:.0f} to {high:.0f})".format(**everyone)
    assert lead in readme
    assert f"a barrier of {rows['Z5a']['estimate']:.0f} points" in readme
    assert f"lowers the barrier, by {rows['W6a']['estimate']:.0f} points" in readme
    assert f"a barrier too, of {rows['Z17b']['estimate']:.0f} points" in readme
    assert f"Skew adds {rows['Z17']['estimate']:.0f} points" in readme
    assert f"removes {rows['W3']['estimate']:.0f}% of the barrier" in readme


def test_what_the_pages_say_of_the_papers_gap_and_of_holms_correction_holds(rows):
    own, everyone = rows["R3"]["readings"]
    papers_gap = float(rows["R3"]["paper"].split()[0])
    assert own["high"] < papers_gap
    assert everyone["low"] < papers_gap < everyone["high"]
    primary = [rows[claim["row"]] for claim in plan()["primary"]]
    supported = [row for row in primary if row["verdict"] == "supported"]
    assert len(supported) == 9
    assert [row["id"] for row in supported if row["after_holm"] != "supported"] == []


def test_what_the_closing_page_says_of_the_pilot_holds(rows):
    turned, changed, has_width = set(), set(), {}
    for id in freshly_judged() & pilot().keys():
        for fresh in rows[id]["readings"]:
            if (id, fresh["name"]) == ("Z1b", "with equal steps and test sizes"):
                continue  # The pilot did not have this control.
            old = pilot()[id][fresh["name"]]
            assert old["verdict"] in (fresh["verdict"], "inconclusive")
            if not old["low"] <= fresh["estimate"] <= old["high"]:
                has_width[id] = old["low"] < old["high"]
            if old["estimate"] * fresh["estimate"] < 0:
                turned.add((id, fresh["name"]))
                assert id == "R1" or all(r["low"] < 0 < r["high"] for r in (old, fresh))
            if old["verdict"] != fresh["verdict"]:
                changed.add(id)
    near_zero = {("Z5b", ""), ("Z9a", "in error rate"), ("Z11f", "in points")}
    assert turned == {("R1", "global scoring"), *near_zero}
    assert has_width == {"Z9k": True, "Z9b": True, "Z2c": False, "Z11a": False, "Z11c": False}
    for fresh in rows["Z9k"]["readings"]:
        assert 0.6 < fresh["estimate"] / pilot()["Z9k"][fresh["name"]]["estimate"] < 0.7
    settled = {"R7a", "R8", "Z3b", "Z5c", "Z9f", "Z17", "Z17b"}
    assert changed == settled | {"R1", "R2", "Z11d", "Z21b", "Z21c", "Z22"}
    section = page("closing").find(id="where-fresh-seeds-disagreed-with-the-pilot")
    assert {link.text for link in section.table.select("a")} == changed


def test_what_the_chapter_says_of_the_barriers_fall_with_the_width_holds(rows):
    row = rows["W7"]
    section = page("connectivity/global-modes").find(id="is-the-network-too-narrow").get_text()
    assert f"a fall of {row['estimate']:.0f} points a doubling" in section
    assert f"from a rise of {-row['low']:.0f} to a fall of {row['high']:.0f}" in section
    assert "widths 4 / 8 / 16" in row["ours"]


def test_the_hessian_form_leads_in_every_seed_as_the_pages_say():
    listed = re.search(r"seed by seed: ([-+\d., ]+)\.", page("personalization/per-fedavg").text)
    *usual, largest = sorted(map(float, listed[1].split(", ")))
    assert len(usual) == 9
    assert 0 < min(usual) < max(usual) < 1.5 < 5 < largest


def test_table_one_says_which_scoring_each_of_the_papers_numbers_fits():
    comparison = page("personalization/comparison")
    fits = {}
    for line in comparison.select("#show-which-scoring-the-paper-s-numbers-fit tbody tr"):
        entry, *_, scoring = (cell.text for cell in line.select("td"))
        fits[entry] = scoring
    assert len(fits) == 8
    # The prose of the chapter, the front page and the closing page rests on these.
    assert fits["α = 0.1, FedAvg"] == fits["α = 0.1, the lead"] == "global"
    assert fits["α = 0.5, Per-FedAvg, τ = 10"] == "neither"
