"""Put a chapter's results in ``book/results``. Nothing else writes there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from fltools.checks import Refusal
from fltools.experiments.files import Record, checksum, read_result, write_result, write_weights
from fltools.experiments.keys import digest
from fltools.experiments.provenance import environment, sources_digest
from fltools.experiments.training import checkpoint_folder, published_weights, trained
from fltools.folders import PACKAGE, cache_folder, published_folder
from fltools.publishing import shelf, verify
from fltools.publishing.chapters import Use, execute
from fltools.publishing.replay import recorded, replayed, run_from

LARGEST_WEIGHTS_BYTES = 1_000_000


def _trainings(uses: list[Use], *, replace: bool) -> dict[str, Record]:
    """The furthest record of each run behind the results, which must agree on its weights."""
    furthest: dict[str, Record] = {}
    for use in uses:
        for key, training in read_result(use.path)[1]["trainings"].items():
            if not replace and key not in furthest and shelf.run_file(key).exists():
                furthest[key] = shelf.read(shelf.run_file(key))
            known = furthest.setdefault(key, training)
            if known["round"] == training["round"] and known["checksum"] != training["checksum"]:
                raise Refusal(
                    f"{use.path} comes from another training of run {key} than other results do. "
                    "Measure from the published weights, with trained(run), or publish all the "
                    "run's chapters again with --recompute."
                )
            if training["round"] > known["round"]:
                furthest[key] = training
    return furthest


def _shelve_run(key: str, training: Record) -> None:
    run = run_from(training["run"])
    sketch = recorded(run)
    if verify.distance(sketch, replayed(run)) > verify.replay_tolerance(run):
        raise Refusal(
            f"The checkpoints in {checkpoint_folder(run)} were trained by code that gave other "
            "results than today's. Publish with --recompute."
        )
    if run.seed == 0 and run.alone is None and training["round"] == run.rounds:
        weights = trained(run, at=run.rounds)
        if checksum(weights) != training["checksum"]:
            raise Refusal(
                f"The checkpoints in {checkpoint_folder(run)} are not those that were measured. "
                "Publish with --recompute."
            )
        if sum(tensor.nbytes for tensor in weights.values()) <= LARGEST_WEIGHTS_BYTES:
            write_weights(published_weights(run), weights, training)
    shelf.write(shelf.run_file(key), {**training, "sketch": sketch})


def _shelve_result(use: Use) -> None:
    target = published_folder() / use.address.file
    if use.path != target:
        arrays, record = read_result(use.path)
        if record["fingerprint"] != use.address.fingerprint:
            record.setdefault("computed_by", record["fingerprint"])
        write_result(target, arrays, record | {"fingerprint": use.address.fingerprint})


def _shelve_smoke(use: Use) -> None:
    """Record a smoke result, unless it is there already: timings would change it every time."""
    target = shelf.smoke_file(shelf.smoke_name(use.address))
    arrays, record = read_result(use.path)
    if target.exists():
        old, was = read_result(target)
        if was["fingerprint"] == record["fingerprint"] and not verify.differences(old, arrays):
            return
    write_result(target, arrays, record)


def _check_smoke(chapter: Path, smoke: list[Use], uses: list[Use]) -> None:
    """Refuse to record new smoke results beside published ones that the old code made."""
    old = {use.address.name for use in uses if use.path.is_relative_to(published_folder())}
    for use in smoke:
        before = shelf.smoke_file(shelf.smoke_name(use.address))
        if use.address.name in old and before.exists():
            changes = verify.differences(read_result(before)[0], read_result(use.path)[0])
            if changes:
                raise Refusal(
                    f"At smoke scale {use.address.name} no longer gives what was recorded "
                    f"({changes[0]}), so its published results are out of date. Mend the code, "
                    f"or run `fltools publish {chapter.stem} --recompute`."
                )


@contextmanager
def _cache_of_this_code() -> Iterator[None]:
    """Use a cache that only this code has filled, so that a stopped recomputation resumes."""
    name = digest([sources_digest(PACKAGE.rglob("*.py")), environment()["versions"]])
    with patch.dict(os.environ, FLTOOLS_CACHE=str(cache_folder() / "recomputed" / name)):
        yield


def publish(
    chapter: Path, *, refresh: bool = False, recompute: bool = False, jobs: int | None = None
) -> None:
    """Execute the chapter at ``published`` and ``smoke`` scale, and shelve what it used.

    Args:
        refresh: Train nothing, and move the published results to the code's new fingerprints.
            This is refused unless ``verify`` passes.
        recompute: Use only what was trained and measured by the package as it is now.
    """
    if refresh and (problems := verify.verify([chapter], strict=True)):
        raise Refusal(
            "\n".join(["The edit changes results, so publish without --refresh.", *problems])
        )
    with (
        verify.smoke_results(chapter) as smoke,
        tempfile.TemporaryDirectory() as scratch,
        _cache_of_this_code() if recompute else nullcontext(),
    ):
        uses = execute(
            chapter,
            Path(scratch) / chapter.name,
            parameters={"jobs": jobs},
            mode="any-fingerprint" if refresh else "unpublished-only" if recompute else "usual",
        )
        _check_smoke(chapter, smoke, uses)
        untested = {use.address.name for use in uses} - {use.address.name for use in smoke}
        if untested:
            raise Refusal(f"At smoke scale {chapter.stem} must also run {', '.join(untested)}.")
        trainings = _trainings(uses, replace=recompute)
        for key, training in trainings.items():
            if "sketch" not in training:
                _shelve_run(key, training)
        for use in uses:
            _shelve_result(use)
        for use in smoke:
            _shelve_smoke(use)
    index = {
        "results": sorted(use.address.file for use in uses),
        "smoke": sorted({shelf.smoke_name(use.address) for use in smoke}),
        "runs": sorted(trainings),
    }
    shelf.write(shelf.index_file(chapter), index)
    shelf.prune()
    print(f"{chapter.stem}: published {len(uses)} results of {len(trainings)} runs.", flush=True)
