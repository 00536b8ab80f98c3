"""What each chapter is, which parameters it takes, and what it cost at each scale."""

import json
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fltools.checks import BadSetting
from fltools.publishing import shelf
from fltools.publishing.chapters import execute
from fltools.runs.cost import duration
from fltools.store.files import read_result
from fltools.store.provenance import processor
from fltools.store.settings import published_folder


def _sources(chapter: Path, tag: str | None = None) -> list[str]:
    try:
        cells = json.loads(chapter.read_text("utf-8"))["cells"]
    except (ValueError, KeyError):
        raise BadSetting(f"{chapter} is not a notebook. Save it again from Jupyter.") from None
    return ["".join(c["source"]) for c in cells if not tag or tag in c["metadata"].get("tags", [])]


def declared(chapter: Path) -> dict[str, str]:
    """The chapter's parameters, each with its comment."""
    source = "\n".join(_sources(chapter, "parameters"))
    return dict(re.findall(r"^(\w+) *[:=][^#\n]*#? ?(.*)$", source, re.M))


def _seconds(results: Iterable[Path]) -> float:
    """The processor time behind these results. A run that several of them read counts once."""
    records, trainings = [read_result(path)[1] for path in results], dict[str, float]()
    for training in (each for record in records for each in record["trainings"].values()):
        key = json.dumps(training["run"] | {"rounds": 0}, sort_keys=True)
        trainings[key] = max(training["seconds"], trainings.get(key, 0))
    return float(sum(trainings.values()) + sum(record["seconds"] for record in records))


def published_seconds(*chapters: Path) -> float:
    """The processor time behind these chapters' published results, with nothing counted twice."""
    names = {name for chapter in chapters for name in shelf.listed(shelf.index_file(chapter))}
    return _seconds(published_folder() / name for name in names)


def time_laptop(chapter: Path) -> None:
    """Execute the chapter at ``laptop`` scale from an empty cache, and record what that cost."""
    with tempfile.TemporaryDirectory(prefix="fltools-") as scratch:
        where, scale = Path(scratch), {"scale": "laptop"}
        uses = execute(
            chapter, where / "out.ipynb", parameters=scale, mode="unpublished-only", cache=where
        )
        seconds = _seconds(use.path for use in uses)
    shelf.write(shelf.laptop_file(chapter), {"seconds": round(seconds), "processor": processor()})
    print(f"{chapter.stem}: laptop scale cost {duration(seconds)} of one core.", flush=True)


def costs(chapter: Path) -> dict[str, str]:
    """The measured processor time of training and measuring, by scale."""
    found = dict.fromkeys(["smoke", "laptop", "published"], "not measured")
    if shelf.index_file(chapter).exists():
        index = shelf.read(shelf.index_file(chapter))
        found["smoke"] = duration(_seconds(map(shelf.smoke_file, index["smoke"])))
        so_far = " so far" if index.get("unfinished") else ""
        found["published"] = duration(published_seconds(chapter)) + so_far
    if shelf.laptop_file(chapter).exists():
        found["laptop"] = duration(shelf.read(shelf.laptop_file(chapter))["seconds"])
    larger = any("paper={" in source for source in _sources(chapter))
    return found | {"paper": "not run" if larger else found["published"]}


def entry(chapter: Path, *, comments: bool) -> str:
    """The chapter's lines in ``fltools list``."""
    title, parameters = _sources(chapter)[0].splitlines()[0].lstrip("# "), declared(chapter)
    spent = ", ".join(f"{scale} {cost}" for scale, cost in costs(chapter).items())
    explained = "".join(f"\n    {name:<18}{comment}" for name, comment in parameters.items())
    listed = explained if comments else f" {', '.join(parameters)}"
    return f"{chapter.stem}: {title}\n  cost: {spent}\n  parameters:{listed}\n"
