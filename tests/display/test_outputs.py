import base64
import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from matplotlib.colors import is_color_like

import fltools
from fltools import display
from fltools.checks import BadSetting
from fltools.display import explorers, outputs

MARKUP = "<script>alert(1)</script>"
NAMES = ["$0_to_$10", "$5-$10", "_other", "_nolegend_", "US$", r"a\$b$", "50%"]


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    monkeypatch.setattr(outputs, "display", lambda data, **options: bundles.append(data))
    return bundles


def test_text_stays_text(shown):
    display.say(MARKUP)
    display.table([{MARKUP: MARKUP}], MARKUP, MARKUP)
    display.show(display.panels()[0], MARKUP, MARKUP, alt="Empty axes.")
    display.entries({MARKUP: {MARKUP: MARKUP}})
    texts = dict.fromkeys(["paper", "departure", "note", "change", "unit"], MARKUP)
    readings = {MARKUP: [1], "other": fltools.Reading([1], not_testable=MARKUP)}
    display.verdicts(fltools.judge(MARKUP, MARKUP, values=readings, **texts))
    pages = [bundle["text/html"] for bundle in shown if "text/html" in bundle]
    assert len(pages) == 5
    assert all("&lt;script&gt;" in page and "<script" not in page for page in pages)


def test_a_row_shows_each_reading_its_mark_and_its_history(shown):
    readings = {"in loss": [-2, -3, -4], "in error rate": [2, 3, 4]}
    history = {"exploratory": True, "change": "Before: loss alone."}
    display.verdicts(fltools.judge("X", "", paper="", values=readings, **history))
    _, _, ours, verdict = cells = BeautifulSoup(shown[0]["text/html"], "html.parser").select("td")
    assert [tag.text for tag in ours.select("span")] == ["contradicted", "supported"]
    assert list(verdict.strings) == ["supported", "only “in error rate”", "exploratory"]
    assert "Before: loss alone." in cells[0].text
    assert "X supported (exploratory)" in shown[0]["text/plain"]


def test_a_caption_states_data_model_rounds_and_seeds():
    options = {"algorithm": fltools.FedAvg(steps=1), "dataset": "cifar10", "model": "lenet5"}
    text = display.describe(fltools.Run(rounds=1000, seed=seed, **options) for seed in (0, 2))
    for part in ["CIFAR-10", "LeNet-5", "1,000 rounds", "seeds 0, 2", "bands span"]:
        assert part in text


@pytest.mark.parametrize(
    ("widths", "words"),
    [([8], "VGG11 with 1/8 of the channels,"), ([16, 4, 8], "CIFAR-10, VGG11 of widths 4, 8, 16,")],
)
def test_a_caption_names_a_network_once_for_all_its_widths(widths, words):
    options = {"algorithm": fltools.FedAvg(steps=1), "dataset": "cifar10", "model": "vgg11"}
    text = display.describe(fltools.Run(rounds=1, width=width, **options) for width in widths)
    assert words in text
    assert text.count("VGG11") == 1


@pytest.mark.parametrize(
    ("seeds", "words"),
    [
        ([7], "seed 7"),
        ([2, 0, 1], "seeds 0, 1, 2"),
        (range(5, 25), "seeds 5 to 24"),
        ([0, 1, 2, 4], "seeds 0, 1, 2, 4"),
        ([0, 0, 1, 3], "seeds 0, 1, 3"),
    ],
)
def test_only_a_long_list_of_seeds_with_no_gap_is_shortened(seeds, words):
    assert display.name_seeds(seeds) == words


def test_a_caption_names_a_parts_seeds_only_if_they_differ():
    assert display.other_seeds("the chains", [0, 1], [3, 4]) == " For the chains: seeds 0, 1."
    assert display.other_seeds("the chains", [4, 3], [3, 4]) == ""
    assert display.other_seeds("the chains", [], [3, 4]) == ""


def test_a_curve_is_the_mean_in_a_band_that_spans_the_seeds():
    _, (axes,) = display.panels()
    display.plot_seeds(axes, [1, 2, 3], [[0, 0, 0], [2, 4, 6]])
    assert axes.lines[0].get_ydata().tolist() == [1, 2, 3]
    assert np.ptp(axes.collections[0].get_paths()[0].vertices[:, 1]) == 6


def test_any_name_has_a_colour_of_its_own():
    names = ["FedAvg", "Per-FedAvg", "FedAvgM", "SCAFFOLD", *(f"Mine {k}" for k in range(20))]
    colours = [display.colour(name) for name in names]
    assert all(map(is_color_like, colours))
    assert len(set(colours)) == len(names)
    assert [display.colour(name) for name in names] == colours
    assert display.colour("PerFedAvg") == display.colour("Per-FedAvg")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.001, "0.001"), (np.float32(0.001), "0.001"), (torch.tensor(0.025), "0.025"),
        (1e-5, "1e-05"), (-0.0043219, "-0.0043"), (0.999, "0.999"), (56.9612, "56.96"),
        (0.0, "0.00"), (np.int64(3), "3"), (np.nan, "–"), (np.inf, "inf"), ([1, 2], "[1, 2]"),
    ],
)  # fmt: skip
def test_a_table_hides_no_small_number(shown, value, text):
    display.table([{"lr": value}, {"lr": "none", "other": 1}])
    page = BeautifulSoup(shown[0]["text/html"], "html.parser")
    assert [cell.text for cell in page.select("td")] == [text, "–", "none", "1"]
    assert text in shown[0]["text/plain"]
    latex = base64.b64decode(page.select("a")[1]["href"].partition(",")[2]).decode()
    assert f"{text.replace('–', '--')} & -- " in latex


def test_a_latex_table_keeps_text_as_text(shown):
    display.table([{"μ": "[1] 50% of a_b & \\input{x}"}])
    link = BeautifulSoup(shown[0]["text/html"], "html.parser").select("a")[1]
    latex = base64.b64decode(link["href"].partition(",")[2]).decode("ascii")
    assert r"\ensuremath{\mu}" in latex
    assert r"{}[1] 50\% of a\_b \& {\textbackslash}input\{x\}" in latex


def test_a_columns_format_rounds_only_what_is_printed(shown):
    display.table([{"α": 0.123456789}], "", "", formats={"α": ".1f"})
    page = BeautifulSoup(shown[0]["text/html"], "html.parser")
    assert page.td.text == "0.1"
    assert b"0.123456789" in base64.b64decode(page.a["href"].partition(",")[2])
    with pytest.raises(BadSetting, match="formats names 'alpha'"):
        display.table([{"α": 0.1}], formats={"alpha": "g"})


def drawn_texts(figure):
    """What Matplotlib draws as plain text. It writes mathematics glyph by glyph."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    texts = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    return [text.text.strip("\u200b") for text in texts if text.text]


@pytest.mark.parametrize("parse_math", [True, False])
def test_names_stay_text_in_legends_ticks_and_titles(shown, parse_math):
    figure, (axes,) = display.panels()
    display.plot_mixes(axes, np.ones((len(NAMES), len(NAMES))), NAMES)
    axes.set_yticks(range(len(NAMES)), map(display.literal, NAMES), parse_math=parse_math)
    axes.set_title(display.literal("$a_$.csv"))
    figure.legend()
    display.show(figure, "", "", alt="")
    texts = drawn_texts(figure)
    assert [texts.count(name) for name in NAMES] == [2] * len(NAMES)
    assert "$a_$.csv" in texts


def test_mathjax_is_kept_out_of_every_output(shown, monkeypatch):
    monkeypatch.setattr(explorers, "display", outputs.display)
    name = NAMES[1]
    display.say(name)
    display.table([{name: name}], name, name)
    display.entries({name: {name: name}})
    display.verdicts(fltools.judge("X", name, paper=name, values=[1]))
    display.explore(lambda _: display.panels(height=1)[0], {name: [name]}, name, name, alt="")
    pages = [bundle for bundle in shown if "text/html" in bundle]
    assert len(pages) == 6
    for bundle in pages:
        (whole,) = BeautifulSoup(bundle["text/html"], "html.parser").contents
        assert whole["class"] == ["tex2jax_ignore", "mathjax_ignore"]
        assert name in whole.text
