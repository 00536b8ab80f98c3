"""publish, verify and vouch as commands, in a copy of the package that has one small chapter."""

import json
import linecache
import os
import shutil
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import nbformat
import numpy as np
import pytest

import fltools
from fltools import FedAvg
from fltools.cli import main
from fltools.publishing import catalogue, publish, shelf, verify, vouching
from fltools.publishing.chapters import ChapterFailed, chapters, execute, read_manifest
from fltools.publishing.verify import differences
from fltools.store import library, settings
from fltools.store.files import read_result
from fltools.store.results import NotComputed

CHAPTER = """
import fltools
from fltools.publishing import parameters

published = {"rounds": 6, "partition": "dirichlet-class"}
p = parameters(globals(), published=published, laptop={}, smoke={"rounds": 3})

@fltools.stored("loss")
def loss(run):
    _, clients, model = fltools.prepare(run)
    return {"loss": fltools.evaluate_clients(model, clients, weights=fltools.trained(run)).loss}

p.sweep(loss, {0: p.run(fltools.FedAvg(steps=5, lr=0.1), alpha=0.1)})
"""


class Checkout:
    def __init__(self, root):
        self.root, self.results = root, root / "book" / "results"
        unwanted = shutil.ignore_patterns("*.nb?")
        shutil.copytree(Path(fltools.__file__).parent, root / "fltools", ignore=unwanted)
        listed = {"code": [library.current_code().digest], "sketches": {}}
        shelf.write(self.results / "_vouched.json", listed)
        self.write_chapter(CHAPTER)

    def write_chapter(self, source, name="small", declared=""):
        cells = [nbformat.v4.new_code_cell(declared, metadata={"tags": ["parameters"]})]
        notebook = nbformat.v4.new_notebook(cells=[*cells, nbformat.v4.new_code_cell(source)])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "", "language": "python"}
        (self.root / "book" / "part").mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, self.root / "book" / "part" / f"{name}.ipynb")

    def command(self, *words):
        done = subprocess.run(
            [sys.executable, "-m", "fltools", *words],
            cwd=self.root, env=os.environ | {"PYTHONPATH": str(self.root)},
            capture_output=True, encoding="utf-8",
        )  # fmt: skip
        return done.returncode, done.stdout + done.stderr


def test_a_bug_that_is_planted_in_a_clone_fails_verify_and_gets_no_old_numbers(tmp_path):
    checkout = Checkout(tmp_path / "checkout")
    (checkout.root / "book" / "part" / "beside.py").write_text("def same(x): return x")
    checkout.write_chapter(
        "import beside" + CHAPTER.replace("trained(run)", "trained(beside.same(run))")
    )
    status, output = checkout.command("publish")
    assert status == 0, output
    assert "Training 1 run" in output  # The kernel's notice reaches the terminal.

    module = checkout.root / "fltools" / "weights.py"
    source = module.read_text("utf-8")
    assert "[size / whole" in source
    module.write_text(source.replace("[size / whole", "[1 / len(sizes)"), "utf-8")
    status, output = checkout.command("verify")
    assert status == 1
    assert "loss differs by" in output
    assert "its first rounds differ by" in output

    asking = "weights = fltools.trained(p.run(fltools.FedAvg(steps=5, lr=0.1), alpha=0.1))"
    script = f"{CHAPTER}\n{asking}\nprint(fltools.store.files.checksum(weights))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=checkout.root, capture_output=True, encoding="utf-8"
    )
    assert "the published numbers shown here are not your code's" in done.stderr
    (record,) = map(shelf.read, checkout.results.glob("_runs/*.json"))
    assert len(done.stdout.strip()) == len(record["checksum"])
    assert done.stdout.strip() != record["checksum"]


def execute_here(chapter, output, *, parameters, mode, cache=None, quiet=False):
    """A chapter's code in this process, which is much quicker than in a kernel."""
    source, name = nbformat.read(chapter, 4).cells[1].source, f"<{uuid.uuid4()}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    manifest = output.with_suffix(".jsonl")
    cache = cache or settings.current().cache
    with settings.using(mode=mode, manifest=manifest, cache=cache), suppress(NotComputed):
        exec(compile(source, name, "exec"), {"__name__": "__main__", **parameters})
    return read_manifest(manifest)


@pytest.fixture
def checkout(tmp_path, monkeypatch, capsys):
    """The chapter is published, and the cache is empty."""
    checkout = Checkout(tmp_path / "checkout")
    monkeypatch.setattr(settings, "PACKAGE", checkout.root / "fltools")
    for module in (publish, verify):
        monkeypatch.setattr(module, "execute", execute_here)
    assert main(["publish"]) == 0
    shutil.rmtree(tmp_path / "cache")
    capsys.readouterr()
    return checkout


def test_refresh_moves_results_to_tidied_code_without_training(checkout, tmp_path):
    (before,) = checkout.results.glob("loss/*.npz")
    numbers = np.load(before)["loss"]
    checkout.write_chapter(CHAPTER.replace("model", "network"))
    assert main(["publish", "--refresh"]) == 0
    (after,) = checkout.results.glob("loss/*.npz")
    assert after != before
    assert np.array_equal(np.load(after)["loss"], numbers)
    assert not list(tmp_path.glob("cache/**/runs"))
    assert len(list(checkout.results.glob("_weights/*"))) == 1


def test_refresh_is_refused_for_an_edit_that_changes_the_numbers_even_slightly(checkout, capsys):
    before = list(checkout.results.glob("loss/*.npz"))
    checkout.write_chapter(CHAPTER.replace("(run)).loss", "(run)).loss * 1.005"))
    assert main(["publish", "--refresh"]) == 1
    assert "publish without --refresh" in capsys.readouterr().err
    assert list(checkout.results.glob("loss/*.npz")) == before


def test_a_chapter_is_published_in_parts_and_finished_on_another_machine(
    checkout, tmp_path, capsys
):
    source = CHAPTER.replace("{0: p.run", "{s: p.run")
    source = source.replace("alpha=0.1)})", "alpha=0.1, seed=s) for s in p.seeds})")
    source = source.replace('{"rounds": 6,', '{"seeds": [1, 2, 3], "rounds": 6,')
    checkout.write_chapter(source, declared="seeds = None")
    (chapter,) = chapters()

    def seeds():
        records = [read_result(path)[1] for path in checkout.results.glob("loss/*.npz")]
        return sorted(record["runs"][0]["seed"] for record in records)

    execute_here(chapter, tmp_path / "out.ipynb", parameters={"seeds": "1, 9"}, mode="usual")
    assert main(["publish", "--so-far"]) == 0
    assert seeds() == [0, 1]
    assert main(["publish", "--so-far", "-p", "seeds", "9"]) == 0
    assert seeds() == [0, 1, 9]
    assert catalogue.costs(chapter)["published"].endswith(" so far")

    shutil.rmtree(tmp_path / "cache")
    capsys.readouterr()
    assert main(["publish"]) == 0
    assert "Training 2 runs (two-layer on digits, 6 rounds)" in capsys.readouterr().err
    assert seeds() == [1, 2, 3]
    assert "so far" not in catalogue.costs(chapter)["published"]


@pytest.mark.usefixtures("warm_kernels")
def test_a_chapter_ends_at_what_is_not_computed_so_far_and_other_errors_fail(tmp_path, capsys):
    checkout, output = Checkout(tmp_path / "checkout"), tmp_path / "out.ipynb"
    chapter = checkout.root / "book" / "part" / "small.ipynb"
    assert execute(chapter, output, mode="so-far", quiet=True) == []
    assert "small stops where loss lacks 1 results." in capsys.readouterr().out
    assert not list(tmp_path.glob("cache/**/runs"))

    checkout.write_chapter("1 / 0")
    with pytest.raises(ChapterFailed, match="ZeroDivisionError"):
        execute(chapter, output, mode="so-far", quiet=True)


def test_publish_takes_parameters_only_for_a_part(capsys):
    assert main(["publish", "comparison", "-p", "seeds", "3"]) == 1
    assert "-p needs --so-far" in capsys.readouterr().err


def test_recompute_trains_a_run_once_for_all_its_chapters(checkout, capsys):
    checkout.write_chapter(CHAPTER, "twin")
    assert main(["publish", "--recompute"]) == 0
    printed = capsys.readouterr()
    assert printed.err.count("Training 1 run (two-layer on digits, 6 rounds)") == 1
    assert "twin: published 1 results of 1 runs" in printed.out


def test_a_chapter_with_an_algorithm_of_its_own_is_published_and_verified(checkout):
    own = "class Mine(fltools.FedAvg):\n    def weight(self, samples):\n        return 1\n"
    source = CHAPTER.replace("(fltools.FedAvg(", "(Mine(")
    checkout.write_chapter(source.replace("p.sweep", f"{own}p.sweep"))
    assert main(["publish"]) == main(["verify"]) == 0
    (record,) = map(shelf.read, checkout.results.glob("_runs/*.json"))
    assert record["run"]["algorithm"]["kind"] == "Mine"


def test_two_publish_commands_at_once_lose_nothing(checkout, monkeypatch):
    checkout.write_chapter(CHAPTER.replace("alpha=0.1", "alpha=0.2"), "other")
    second, write = threading.Thread(target=main, args=[["publish", "small"]]), shelf.write

    def with_a_gap(path, record):
        if path.name == "other.json":  # Its results are in the book, and no index lists them yet.
            second.start()
            second.join(timeout=2)
        write(path, record)

    monkeypatch.setattr(shelf, "write", with_a_gap)
    assert main(["publish", "other"]) == 0
    second.join()
    assert len(list(checkout.results.glob("loss/*.npz"))) == 2
    assert len(list(checkout.results.glob("_weights/*"))) == 2


def test_edited_code_is_vouched_for_only_if_it_gives_the_same(checkout, monkeypatch, capsys):
    def listed():
        return json.loads((checkout.results / "_vouched.json").read_text())["code"]

    monkeypatch.setattr(vouching, "probes", lambda all=vouching.probes: {"M": all()["FedAvgM"]})
    monkeypatch.setattr(FedAvg, "weight", lambda self, samples: 2 * len(samples))
    assert main(["publish"]) == 1
    assert "verify --vouch" in capsys.readouterr().err
    assert main(["verify", "--vouch"]) == main(["publish"]) == 0
    assert len(listed()) == 2

    monkeypatch.setattr(fltools.FedAvgM, "start", lambda self, model, clients: {})
    assert main(["verify", "--vouch"]) == 1  # Though no chapter uses it.
    assert "a tiny run with M differs" in capsys.readouterr().out
    assert len(listed()) == 2


def test_a_device_that_is_absent_is_refused_before_any_work(capsys):
    assert main(["publish", "--device", "cuda:99"]) == 1
    assert "Use device cpu" in capsys.readouterr().err


def test_an_unknown_chapter_gets_a_suggestion(capsys):
    assert main(["verify", "comparsion"]) == 1
    assert "Did you mean 'comparison'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("now", "differs"),
    [
        ({"a": [1.0, 2.001], "seconds": 9}, False),
        ({"a": [1.0, 2.2], "seconds": 1}, True),
        ({"a": [1.0, np.nan], "seconds": 1}, True),
        ({"a": [1.0], "seconds": 1}, True),
        ({"seconds": 1}, True),
    ],
)
def test_what_counts_as_a_difference(now, differs):
    assert bool(differences({"a": [1.0, 2.0], "seconds": 1}, now)) == differs


PLAN = """
[[block]]
name = "1"
seeds = [3, 5]
hours = 6
chapters = { small = { seeds = "fresh" }, early = { seeds = "fresh", at = 2 } }
"""


@pytest.fixture
def planned(checkout, capsys):
    """Two chapters measure the same run, on seed 0, and the plan has three fresh seeds for both."""
    source = CHAPTER.replace("{0: p.run", "{s: p.run")
    source = source.replace("alpha=0.1)})", "alpha=0.1, seed=s) for s in p.seeds})")
    source = source.replace('{"rounds": 6,', '{"seeds": [0], "at": 1, "rounds": 6,')
    checkout.write_chapter(source)
    early = source.replace('"loss")', '"early")').replace("trained(run)", "trained(run, at=p.at)")
    checkout.write_chapter(early, "early")
    (checkout.root / "book" / "plan.toml").write_text(PLAN)
    assert main(["publish"]) == 0
    capsys.readouterr()
    return checkout


def seeds_in(folder):
    return sorted(read_result(path)[1]["runs"][0]["seed"] for path in folder.glob("*.npz"))


def test_a_fresh_seed_is_trained_once_and_published_for_all_its_chapters(planned, tmp_path, capsys):
    assert main(["fresh", "1", "4"]) == 0
    printed = capsys.readouterr()
    assert printed.err.count("Training 1 run (two-layer on digits, 6 rounds)") == 1
    assert "Block 1 has 1 of 3 seeds. Left: 3, 5; about 4.0 h" in printed.out
    assert seeds_in(planned.results / "loss") == seeds_in(planned.results / "early") == [0, 4]

    shutil.rmtree(tmp_path / "cache")  # Another machine goes on.
    assert main(["fresh", "1"]) == 0
    printed = capsys.readouterr()
    assert printed.err.count("Training 1 run (two-layer on digits, 6 rounds)") == 2
    assert "Block 1 is complete." in printed.out
    assert seeds_in(planned.results / "loss") == seeds_in(planned.results / "early") == [0, 3, 4, 5]
    assert len(verify.published_runs(chapters())) == 4


def test_fresh_seeds_outlast_a_publish_and_move_with_tidied_code(planned, tmp_path):
    assert main(["fresh", "1", "3"]) == 0
    before = set(planned.results.glob("loss/*.npz"))
    shutil.rmtree(tmp_path / "cache")
    assert main(["publish"]) == 0
    assert set(planned.results.glob("loss/*.npz")) == before

    source = nbformat.read(chapters(["small"])[0], 4).cells[1].source
    planned.write_chapter(source.replace("model", "network"))
    assert main(["publish", "small", "--refresh"]) == 0
    assert not set(planned.results.glob("loss/*.npz")) & before
    assert seeds_in(planned.results / "loss") == [0, 3]
    assert not list(tmp_path.glob("cache/**/runs"))


def test_a_block_that_leaves_the_plan_keeps_its_results_until_its_chapter_shows_them(planned):
    assert main(["fresh", "1", "3"]) == 0
    (planned.root / "book" / "plan.toml").write_text(PLAN.partition("chapters =")[0])
    assert main(["publish", "small"]) == 0
    assert seeds_in(planned.results / "loss") == [0, 3]

    source = nbformat.read(chapters(["small"])[0], 4).cells[1].source
    planned.write_chapter(source.replace('"seeds": [0]', '"seeds": [3]'))
    assert main(["publish", "small"]) == 0
    assert seeds_in(planned.results / "loss") == [3]
    assert [path.name for path in planned.results.glob("*/*.fresh.json")] == ["early.fresh.json"]


def test_a_pilot_that_a_block_read_goes_when_the_chapter_drops_it(planned):
    source = nbformat.read(chapters(["small"])[0], 4).cells[1].source
    planned.write_chapter(source.replace("for s in p.seeds", "for s in {0, *p.seeds}"))
    assert main(["fresh", "1", "3"]) == 0
    (planned.root / "book" / "plan.toml").write_text(PLAN.partition("chapters =")[0])
    planned.write_chapter(source.replace('"seeds": [0]', '"seeds": [3]'))
    assert main(["publish", "small"]) == 0
    assert seeds_in(planned.results / "loss") == [3]


def test_half_a_seed_is_not_published(planned, capsys):
    source = nbformat.read(chapters(["early"])[0], 4).cells[1].source
    planned.write_chapter(f"{source}\nif p.seeds == [3]: raise KeyboardInterrupt", "early")
    assert main(["fresh", "1", "3"]) == 130
    assert seeds_in(planned.results / "loss") == [0]
    assert main(["fresh"]) == 0
    assert "Block 1 has 0 of 3 seeds" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["1", "3", "13"], "has the seeds 3 to 5"),
        (["7"], "Unknown block '7'"),
        (["w"], "fltools publish runs them"),
        (["3a"], "Block 3a's seeds are its chapters' published ones"),
    ],
)
def test_only_the_plans_seeds_are_run(words, message, checkout, capsys):
    complete = '[[block]]\nname = "W"\nseeds = [40, 44]\nhours = 4\n'
    (checkout.root / "book" / "plan.toml").write_text(PLAN + complete + complete.replace("W", "3a"))
    assert main(["fresh", *words]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('seeds = "fresh", at', "seeds = [0], at", "needs a parameter that takes the seeds"),
        (PLAN.partition("chapters = ")[2], "{}", "needs a parameter that takes the seeds"),
        (PLAN.partition("chapters = ")[2], '["small"]', "needs a parameter that takes the seeds"),
        ("[3, 5]", "[3, 4, 5]", "Give the first and the last"),
        ("[3, 5]", "[5, 3]", "the last seed is 3"),
        ("hours = 6", "", "hours is None"),
        ('name = "1"', "name = 1", "a name in quotes"),
    ],
)
def test_a_slip_in_a_block_is_named_and_no_seed_recorded(right, wrong, message, checkout, capsys):
    (checkout.root / "book" / "plan.toml").write_text(PLAN.replace(right, wrong))
    assert main(["fresh", "1", "3"]) == 1
    assert message in capsys.readouterr().err
    assert not (checkout.results / "_fresh.json").exists()


def test_a_finished_plan_says_how_to_plan_more_seeds(checkout, capsys):
    (checkout.root / "book" / "plan.toml").write_text(PLAN.partition("chapters =")[0])
    assert main(["fresh"]) == 0
    assert "Every block of the plan is complete" in capsys.readouterr().out
    assert main(["fresh", "1", "3"]) == 1
    assert "add a block with a `chapters` table" in capsys.readouterr().err
