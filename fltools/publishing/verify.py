"""Check that today's code still gives the results that the book publishes."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from fltools.data.loading import is_present
from fltools.experiments.files import Record, Unreadable, read_result
from fltools.experiments.run import Run
from fltools.models.pretrained import weights_file
from fltools.publishing import shelf
from fltools.publishing.chapters import Use, execute
from fltools.publishing.replay import replayed, run_from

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
        if (
            not name.endswith("seconds")
            and (gap := distance(recorded[name], now[name])) > tolerance
        ):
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
            (old, was), (new, record) = read_result(shelf.smoke_file(name)), read_result(now[name])
            tight = strict and _same_arithmetic(was, record)
            found = differences(old, new, STRICT_TOLERANCE if tight else TOLERANCE)
            problems += [f"{name}: {difference}" for difference in found]
        except Unreadable as error:
            problems.append(str(error))
    return [f"{chapter.stem} at smoke scale: {problem}" for problem in problems]


def published_runs(chapters: list[Path]) -> set[str]:
    """The keys of the runs behind the chapters' published results."""
    indexes = filter(Path.exists, map(shelf.index_file, chapters))
    return {key for index in indexes for key in shelf.read(index)["runs"]}


def replay_tolerance(run: Run) -> float:
    """Wider for the runs that magnify rounding most, which ``make tolerances`` measures."""
    if run.pretrained:
        return PRETRAINED_REPLAY_TOLERANCE
    sensitive = run.model == "vgg11" and run.algorithm.steps is not None
    return VGG_REPLAY_TOLERANCE if sensitive else REPLAY_TOLERANCE


def replay(keys: set[str]) -> list[str]:
    """Train the first rounds of these published runs again, and return what differs."""
    problems, absent, worst = [], [], 0.0
    records = {key: shelf.read(shelf.run_file(key)) for key in sorted(keys)}
    by_dataset = sorted(records.items(), key=lambda item: item[1]["run"].get("dataset", ""))
    for key, record in tqdm(by_dataset, "Replaying", unit="run", leave=False, disable=None):
        run = run_from(record["run"])
        if not is_present(run.dataset):
            absent.append(run.dataset)
            continue
        if run.pretrained and not weights_file(run.model).exists():
            absent.append(f"pre-trained {run.model}")
            continue
        gap = distance(record["sketch"], replayed(run))
        worst = max(worst, gap)
        if gap > replay_tolerance(run):
            problems.append(f"run {key}: its first rounds differ by {gap:.1%}")
    if len(keys) > len(absent):
        print(f"Replayed {len(keys) - len(absent)} published runs; largest difference {worst:.2%}.")
    if absent:
        print(f"Did not replay {len(absent)} runs: no {', '.join(set(absent))} in FLTOOLS_DATA.")
    return problems


def verify(chapters: list[Path], *, strict: bool = False) -> list[str]:
    """Rerun the chapters at smoke scale, and replay their runs' first rounds. Returns problems."""
    problems = []
    for chapter in chapters:
        with smoke_results(chapter) as uses:
            found = compare_smoke(chapter, uses, strict=strict)
        outcome = "differ from" if found else "match"
        print(f"{chapter.stem}: {len(uses)} smoke results {outcome} the record.", flush=True)
        problems += found
    return problems + replay(published_runs(chapters))
