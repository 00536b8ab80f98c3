"""Check that today's code still gives the results that the book publishes."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from fltools.datasets.loading import is_present
from fltools.datasets.pretrained import weights_file
from fltools.publishing import shelf
from fltools.publishing.chapters import Use, execute
from fltools.publishing.replay import replayed, run_from
from fltools.runs.run import Run
from fltools.store.files import Record, Unreadable, read_result

TOLERANCE = 0.02
REPLAY_TOLERANCE = 0.05
VGG_REPLAY_TOLERANCE = 0.1
PRETRAINED_REPLAY_TOLERANCE = 0.2
STRICT_TOLERANCE = 1e-4


def distance(recorded: ArrayLike, now: ArrayLike) -> float:
    """The norm of the difference over the larger norm. Other shapes or texts are infinitely far."""
    a, b = np.asarray(recorded), np.asarray(now)
    if a.shape != b.shape or {a.dtype.kind, b.dtype.kind} - set("fiub"):
        return 0.0 if np.array_equal(a, b) else np.inf
    a, b = a.astype(float), b.astype(float)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return np.inf
    scale = max(np.linalg.norm(a[finite]), np.linalg.norm(b[finite]))
    return float(np.linalg.norm(a[finite] - b[finite]) / scale) if scale else 0.0


def differences(
    recorded: Mapping[str, np.ndarray], now: Mapping[str, np.ndarray], tolerance: float = TOLERANCE
) -> list[str]:
    """The arrays that differ by more than the tolerance. Timings (``*seconds``) may differ."""
    found = [f"{name} is in only one of them" for name in sorted(recorded.keys() ^ now.keys())]
    for name in sorted(recorded.keys() & now.keys()):
        gap = distance(recorded[name], now[name])
        if gap > tolerance and not name.endswith("seconds"):
            found.append(f"{name} differs by {gap:.2%}")
    return found


@contextmanager
def smoke_results(chapter: Path, output: Path | None = None) -> Iterator[list[Use]]:
    """Execute the chapter at ``smoke`` scale from an empty cache. The files last for the block."""
    with tempfile.TemporaryDirectory(prefix="fltools-") as scratch:
        yield execute(
            chapter,
            output or Path(scratch) / chapter.name,
            parameters={"scale": "smoke"},
            mode="unpublished-only",
            cache=Path(scratch) / "cache",
            quiet=True,
        )


def _same_arithmetic(first: Record, second: Record) -> bool:
    """Whether two results measured the same weights, bit for bit."""
    a, b = ({key: t["checksum"] for key, t in r["trainings"].items()} for r in (first, second))
    return bool(a) and a == b


def compare_smoke(chapter: Path, uses: list[Use], *, strict: bool = False) -> list[str]:
    """What differs between a smoke run's results and those recorded for the chapter.

    If ``strict``, no room is left for rounding where this machine rounds as the record's did.
    """
    if not shelf.index_file(chapter).exists():
        return [f"{chapter.stem} is not published. Run `fltools publish {chapter.stem}`."]
    recorded = set(shelf.read(shelf.index_file(chapter))["smoke"])
    now = {shelf.smoke_name(use.address): use.path for use in uses}
    problems = [f"{name} is new" for name in sorted(now.keys() - recorded)]
    problems += [f"{name} is no longer made" for name in sorted(recorded - now.keys())]
    for name in sorted(recorded & now.keys()):
        try:
            old, was = read_result(shelf.smoke_file(name))
            new, record = read_result(now[name])
            tight = strict and _same_arithmetic(was, record)
            found = differences(old, new, STRICT_TOLERANCE if tight else TOLERANCE)
            problems += [f"{name}: {difference}" for difference in found]
        except Unreadable as error:
            problems.append(str(error))
    return [f"{chapter.stem} at smoke scale: {problem}" for problem in problems]


def published_runs(chapters: list[Path]) -> set[str]:
    """The keys of the runs behind the chapters' published results."""
    indexes = [*map(shelf.index_file, chapters), *map(shelf.fresh_index_file, chapters)]
    return {key for index in filter(Path.exists, indexes) for key in shelf.read(index)["runs"]}


def replay_tolerance(run: Run) -> float:
    """Wider for the runs that magnify rounding most, which ``make tolerances`` measures."""
    if run.pretrained:
        return PRETRAINED_REPLAY_TOLERANCE
    sensitive = run.model == "vgg11" and run.algorithm.steps is not None
    return VGG_REPLAY_TOLERANCE if sensitive else REPLAY_TOLERANCE


def _lacking(run: Run) -> str | None:
    """What this machine lacks to replay the run."""
    if not is_present(run.dataset):
        return f"{run.dataset} in FLTOOLS_DATA"
    if run.pretrained and not weights_file(run.model).exists():
        return f"pre-trained {run.model} in FLTOOLS_DATA"
    if run.device != "cpu" and not torch.cuda.is_available():
        return "GPU to draw the same dropout masks"
    return None


def _to_replay(record: Record) -> Run:
    """The run on the CPU, unless it has dropout, whose masks depend on the device."""
    run = run_from(record["run"])
    kind = record.get("device", "cpu").partition(":")[0]
    return replace(run, device=kind) if run.model == "vgg11" else run


def replay(keys: set[str]) -> list[str]:
    """Train the first rounds of these published runs again, and return what differs."""
    records = {key: shelf.read(shelf.run_file(key)) for key in sorted(keys)}
    runs = {key: _to_replay(record) for key, record in records.items() if record["sketch"]}
    by_dataset = sorted(runs, key=lambda key: runs[key].dataset)
    problems, lacking, gaps = [], [], []
    for key in tqdm(by_dataset, "Replaying", unit="run", leave=False, disable=None):
        if what := _lacking(runs[key]):
            lacking.append(what)
            continue
        gaps.append(distance(records[key]["sketch"], replayed(runs[key])))
        if gaps[-1] > replay_tolerance(runs[key]):
            problems.append(f"run {key}: its first rounds differ by {gaps[-1]:.1%}")
    if gaps:
        print(f"Replayed {len(gaps)} published runs; largest difference {max(gaps):.2%}.")
    if lacking:
        print(f"Did not replay {len(lacking)} runs: no {', no '.join(sorted(set(lacking)))}.")
    return problems


def verify_offline(chapters: list[Path], *, strict: bool = False) -> list[str]:
    """Rerun the chapters at smoke scale, two at a time, and return what differs."""

    def check(chapter: Path) -> list[str]:
        with smoke_results(chapter) as uses:
            found = compare_smoke(chapter, uses, strict=strict)
        outcome = "differ from" if found else "match"
        print(f"{chapter.stem}: {len(uses)} smoke results {outcome} the record.", flush=True)
        return found

    with ThreadPoolExecutor(2) as pool:
        return [problem for found in pool.map(check, chapters) for problem in found]


def verify(chapters: list[Path]) -> list[str]:
    """Rerun the chapters at smoke scale, and replay their runs' first rounds. Returns problems."""
    return verify_offline(chapters) + replay(published_runs(chapters))
