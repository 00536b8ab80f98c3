"""Copy the results that a chapter used into ``book/results``, if they agree with what is there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from fltools.checks import Refusal
from fltools.publishing import shelf, verify
from fltools.publishing.chapters import Use
from fltools.publishing.replay import is_replayable, recorded, replayed, run_from
from fltools.runs.checkpoints import Checkpoints, published_weights
from fltools.runs.training import trained
from fltools.store.files import Record, checksum, read_result, write_result, write_tensors
from fltools.store.locks import holding
from fltools.store.settings import book_folder, published_folder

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
    if not is_replayable(training["run"]):
        shelf.write(shelf.run_file(key), {**training, "sketch": None})
        return
    run = run_from(training["run"], training.get("device", "cpu"))
    folder = Checkpoints(run).folder
    sketch = recorded(run)
    if verify.distance(sketch, replayed(run)) > verify.replay_tolerance(run):
        raise Refusal(
            f"The checkpoints in {folder} were trained by code that gave other "
            "results than today's. Publish with --recompute."
        )
    if run.seed == 0 and run.alone is None and training["round"] == run.rounds:
        weights = trained(run, at=run.rounds)
        if checksum(weights) != training["checksum"]:
            raise Refusal(
                f"The checkpoints in {folder} are not those that were measured. "
                "Publish with --recompute."
            )
        if sum(tensor.nbytes for tensor in weights.values()) <= LARGEST_WEIGHTS_BYTES:
            write_tensors(published_weights(run), weights, training)
    shelf.write(shelf.run_file(key), {**training, "sketch": sketch})


def _is_published(use: Use) -> bool:
    return use.path.is_relative_to(published_folder())


def _shelve_result(use: Use) -> str:
    """The result's place in the book. One that is found there already is left as it is."""
    if use.path in use.address.places(published_folder()):
        return use.path.relative_to(published_folder()).as_posix()
    arrays, record = read_result(use.path)
    if record["fingerprint"] != use.address.fingerprint:
        record.setdefault("computed_by", record["fingerprint"])
    record["fingerprint"] = use.address.fingerprint
    record.pop("recomputed", None)
    write_result(published_folder() / use.address.file, arrays, record)
    return use.address.file


def _shelve_smoke(use: Use) -> None:
    """Record a smoke result, unless it is there already: timings would change it every time."""
    target = shelf.smoke_file(shelf.smoke_name(use.address))
    arrays, record = read_result(use.path)
    if target.exists():
        old, was = read_result(target)
        is_same_code = was["fingerprint"] in (use.address.fingerprint, use.address.outline)
        if is_same_code and not verify.differences(old, arrays):
            return
    write_result(target, arrays, record)


def _check_smoke(chapter: Path, smoke: list[Use], uses: list[Use]) -> None:
    """Refuse to record new smoke results beside published ones that the old code made."""
    old = {use.address.name for use in uses if _is_published(use)}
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


def _added(index: Record, path: Path) -> Record:
    """The index, with the results and runs of the one at ``path``."""
    before = shelf.read(path) if path.exists() else {}
    joined = {kind: sorted({*index[kind], *before.get(kind, [])}) for kind in ("results", "runs")}
    return index | joined | {"unfinished": True}


def is_intact(uses: list[Use]) -> bool:
    """Whether no other command has replaced a published result since these were read."""
    return all(use.path.exists() for use in uses if _is_published(use))


def shelve(
    chapter: Path,
    uses: list[Use],
    smoke: list[Use],
    index_file: Path,
    *,
    replace: bool = False,
    add: bool = False,
) -> None:
    """Write what the chapter used, and list it in ``index_file``.

    Args:
        replace: Whether a run may differ from its published training.
        add: Whether the index keeps the results that it had.
    """
    _check_smoke(chapter, smoke, uses)
    untested = {use.address.name for use in uses} - {use.address.name for use in smoke}
    if untested:
        raise Refusal(f"At smoke scale {chapter.stem} must also run {', '.join(untested)}.")
    trainings = _trainings(uses, replace=replace)
    for key, training in trainings.items():
        if "sketch" not in training:
            _shelve_run(key, training)
    results = [_shelve_result(use) for use in uses]
    for use in smoke:
        _shelve_smoke(use)
    index: Record = {
        "results": sorted(results),
        "smoke": sorted({shelf.smoke_name(use.address) for use in smoke}),
        "runs": sorted(trainings),
    }
    shelf.write(index_file, _added(index, index_file) if add else index)
    print(f"{index_file.stem}: published {len(uses)} results of {len(trainings)} runs.", flush=True)


@contextmanager
def alone_in_the_book() -> Iterator[None]:
    """Without a lock, one command would delete the files that another has yet to list."""
    lock = book_folder().parent / ".publish.lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(FileLock(lock)))
        except OSError as error:
            raise Refusal(
                f"Cannot lock {lock} ({error.strerror}). Publish from a clone on a local disk. "
                "What was computed is in FLTOOLS_CACHE."
            ) from None
        yield
