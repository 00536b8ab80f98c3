"""The layout of ``book/results``, apart from the results and weights that chapters look up."""

import json
from pathlib import Path

from fltools.store.files import FORMAT, Record, write_atomically
from fltools.store.keys import digest
from fltools.store.results import Address
from fltools.store.settings import published_folder


def index_file(chapter: Path) -> Path:
    """Lists the results, smoke results and runs that the chapter uses."""
    return published_folder() / "_chapters" / f"{chapter.stem}.json"


def fresh_index_file(chapter: Path) -> Path:
    """Lists the same for the chapter's seeds in the plan's blocks."""
    return published_folder() / "_chapters" / f"{chapter.stem}.fresh.json"


def fresh_seeds_file() -> Path:
    """Lists the seeds of each block that are published in all its chapters."""
    return published_folder() / "_fresh.json"


def fresh_seeds() -> dict[str, list[int]]:
    """Those seeds, by the block's name."""
    return dict(read(fresh_seeds_file())["seeds"]) if fresh_seeds_file().exists() else {}


def laptop_file(chapter: Path) -> Path:
    """Records what the chapter cost at ``laptop`` scale."""
    return published_folder() / "_laptop" / f"{chapter.stem}.json"


def run_file(key: str) -> Path:
    """Holds a run's provenance, and the sketch of its first rounds."""
    return published_folder() / "_runs" / f"{key}.json"


def smoke_name(address: Address) -> str:
    """A smoke result's name. It has no fingerprint, since edited code is compared against it."""
    return f"{address.name}/{digest(address.settings)}.npz"


def smoke_file(name: str) -> Path:
    """Where a smoke result is recorded. No chapter looks here, so ``smoke`` always trains."""
    return published_folder() / "_smoke" / name


def read(path: Path) -> Record:
    """A JSON file of the shelf."""
    record: Record = json.loads(path.read_text("utf-8"))
    return record


def write(path: Path, record: Record) -> None:
    """Write a JSON file of the shelf."""
    text = json.dumps({**record, "format": FORMAT}, indent=1, sort_keys=True)
    write_atomically(path, f"{text}\n".encode())


def listed(index: Path) -> set[str]:
    """The results that an index names."""
    return set(read(index)["results"]) if index.exists() else set()


def retire_fresh_index(chapter: Path, shown_before: set[str]) -> None:
    """Delete the list of the chapter's fresh results, once the chapter shows them all.

    That list also names the older results that a block's runs read, which the chapter may now drop.
    """
    fresh = fresh_index_file(chapter)
    if listed(fresh) <= listed(index_file(chapter)) | shown_before:
        fresh.unlink(missing_ok=True)


def prune() -> None:
    """Delete the files that no chapter's index lists."""
    folder, wanted = published_folder(), set()
    for path in folder.glob("_chapters/*.json"):
        index = read(path)
        wanted |= {folder / name for name in index["results"]}
        wanted |= {smoke_file(name) for name in index["smoke"]}
        for key in index["runs"]:
            wanted |= {run_file(key), folder / "_weights" / f"{key}.safetensors"}
    patterns = ["**/*.npz", "_runs/*.json", "_weights/*.safetensors"]
    for path in {path for pattern in patterns for path in folder.glob(pattern)} - wanted:
        path.unlink()
