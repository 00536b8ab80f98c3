"""Execute chapters, and put their results in ``book/results``."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path

from fltools.checks import Refusal
from fltools.publishing import shelf, verify
from fltools.publishing.blocks import Block, blocks
from fltools.publishing.chapters import Use, chapters, execute
from fltools.publishing.shelving import alone_in_the_book, is_intact, shelve
from fltools.store import settings
from fltools.store.keys import digest
from fltools.store.library import current_code, vouched_file
from fltools.store.provenance import environment
from fltools.store.settings import Mode


def _uses(chapter: Path, parameters: Mapping[str, object], mode: Mode) -> list[Use]:
    """The results that the chapter uses. Its figures and verdicts are thrown away unseen."""
    with tempfile.TemporaryDirectory() as scratch:
        return execute(chapter, Path(scratch) / chapter.name, parameters=parameters, mode=mode)


def _fresh_uses(chapter: Path, where: Mapping[str, object], mode: Mode) -> list[Use]:
    """The results that the chapter uses on the fresh seeds that the book has so far."""
    if not shelf.fresh_index_file(chapter).exists():
        return []
    uses: dict[str, Use] = {}
    for block in blocks().values():
        if chapter.stem in block.chapters and block.published():
            given = {**block.parameters(chapter.stem, block.published()), **where}
            uses |= {use.address.file: use for use in _uses(chapter, given, mode)}
    return list(uses.values())


def _check_vouched() -> None:
    if not current_code().is_vouched:
        raise Refusal("fltools was edited. Run `fltools verify --vouch` first.")


def _check_refresh(chapter: Path, smoke: list[Use]) -> None:
    """The code that trains is vouched for, so only the measurements can have changed."""
    problems = verify.compare_smoke(chapter, smoke, strict=True)
    if problems:
        advice = "The edit changes results, so publish without --refresh."
        raise Refusal("\n".join([advice, *problems]))


def _own_cache() -> Path:
    """A cache that only this code has filled, so that a stopped recomputation resumes."""
    name = digest([current_code().digest, environment()["versions"]])
    return settings.current().cache / "recomputed" / name


def publish_so_far(chapter: Path, parameters: Mapping[str, object]) -> None:
    """Add the chapter's results that are in the cache, so that another machine can go on from them.

    Args:
        parameters: These choose a part that is complete, such as one seed.
    """
    _check_vouched()
    with verify.smoke_results(chapter) as smoke, alone_in_the_book():
        uses = _uses(chapter, parameters, "so-far")
        shelve(chapter, uses, smoke, shelf.index_file(chapter), add=True)
        shelf.prune()


def publish_seed(block: Block, seed: int, *, jobs: int | None = None, device: str = "cpu") -> None:
    """Train one of a block's seeds, measure it for all the block's chapters, and publish it.

    Nothing is published until everything is measured. Another machine rounds differently, so it
    could not finish a seed that this one had begun.
    """
    _check_vouched()
    with ExitStack() as stack:
        smoke, uses = {}, {}
        for chapter in chapters(list(block.chapters)):
            smoke[chapter] = stack.enter_context(verify.smoke_results(chapter))
            given = block.parameters(chapter.stem, [seed]) | {"jobs": jobs, "device": device}
            uses[chapter] = _uses(chapter, given, "usual")
        with alone_in_the_book():
            for chapter in uses:
                index_file = shelf.fresh_index_file(chapter)
                shelve(chapter, uses[chapter], smoke[chapter], index_file, add=True)
            block.record(seed)


def publish(
    chapter: Path,
    *,
    refresh: bool = False,
    recompute: bool = False,
    jobs: int | None = None,
    device: str = "cpu",
) -> None:
    """Execute the chapter at ``published`` and ``smoke`` scale, and shelve what it used.

    The chapter's fresh seeds are kept, even while its published values leave them out.

    Args:
        refresh: Train nothing, and move the published results to the code's new fingerprints.
            This is refused unless the smoke results stay as they were.
        recompute: Use only what was trained and measured by the package as it is now.
    """
    is_vouched = current_code().is_vouched
    if not is_vouched and not recompute:
        raise Refusal(
            "fltools was edited. Run `fltools verify --vouch` first or, if the edit changes "
            "results, publish with --recompute."
        )
    mode: Mode = "any-fingerprint" if refresh else "unpublished-only" if recompute else "usual"
    where = {"jobs": jobs, "device": device}
    with (
        verify.smoke_results(chapter) as smoke,
        settings.using(cache=_own_cache()) if recompute else nullcontext(),
    ):
        if refresh:
            _check_refresh(chapter, smoke)
        while True:
            fresh_seeds = shelf.fresh_seeds()
            uses, fresh = _uses(chapter, where, mode), _fresh_uses(chapter, where, mode)
            with alone_in_the_book():
                if not is_intact(uses + fresh) or shelf.fresh_seeds() != fresh_seeds:
                    continue  # Another command has changed the book meanwhile.
                shown_before = shelf.listed(shelf.index_file(chapter))
                shelve(chapter, uses, smoke, shelf.index_file(chapter), replace=recompute)
                if fresh:
                    index_file = shelf.fresh_index_file(chapter)
                    shelve(chapter, fresh, smoke, index_file, replace=recompute)
                else:
                    shelf.retire_fresh_index(chapter, shown_before)
                shelf.prune()
                if not is_vouched:  # The book's results are no longer those of the listed code.
                    vouched_file().unlink(missing_ok=True)
                    print(
                        "When all that the edit touches is published, run `fltools verify --vouch`."
                    )
                return
