"""The ``fltools`` command."""

import argparse
import io
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from fltools.checks import BadSetting, Refusal, check_device, device_name, suggestion, whole
from fltools.publishing import catalogue
from fltools.publishing.blocks import block_named, progress
from fltools.publishing.chapters import chapters, execute, is_notebook
from fltools.publishing.publish import publish, publish_seed, publish_so_far
from fltools.publishing.shelf import index_file
from fltools.publishing.verify import REPLAY_TOLERANCE, TOLERANCE, verify
from fltools.publishing.vouching import vouch
from fltools.store.settings import book_folder, is_checkout
from fltools.teaching import commands as assign


def _need_the_books_tools() -> None:
    if not (find_spec("papermill") and find_spec("jupyter_book")):
        raise Refusal('This needs the book\'s tools. In the repository, run: pip install ".[book]"')


def _folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadSetting(
            f"Cannot make {path} ({error.strerror}). Choose another --output."
        ) from None
    return path.absolute()


def _check_not_hidden(value: str, chapter: Path) -> None:
    """Refuse a ``module:function`` of the user's that a module beside the chapter would hide."""
    module = value.partition(":")[0].partition(".")[0]
    folders = {Path().resolve(), chapter.parent.resolve()}
    if ":" in value and module.isidentifier():
        specs = [PathFinder.find_spec(module, [str(folder)]) for folder in folders]
        files = [spec.origin for spec in specs if spec and spec.origin]
        if len(files) > 1:
            raise BadSetting(f"{value} could be in {' or '.join(sorted(files))}. Rename one.")


def _given(options: argparse.Namespace, chapter: Path) -> dict[str, str]:
    """The command's parameters, which must be the chapter's."""
    given, known = dict(options.parameters), catalogue.declared(chapter)
    for name in sorted(given.keys() - known.keys()):
        raise BadSetting(f"{chapter.stem} has no parameter {name!r}. {suggestion(name, known)}")
    for value in given.values():
        _check_not_hidden(value, chapter)
    return given


def _run(options: argparse.Namespace) -> int:
    _need_the_books_tools()
    from fltools.publishing.page import write_page

    named = options.chapter
    chapter = Path(named) if is_notebook(named) else chapters([named])[0]
    given = _given(options, chapter)
    notebook = _folder(options.output) / f"out-{chapter.name}"
    execute(chapter, notebook, parameters=given)
    write_page(notebook, notebook.with_suffix(".html"))
    print(f"Wrote {notebook} and {notebook.with_suffix('.html')}")
    return 0


def _build(options: argparse.Namespace) -> int:
    _need_the_books_tools()
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
    places = [str(book_folder().parent), "--path-output", str(_folder(options.output))]
    return subprocess.run([*command, *places, "--warningiserror", "--keep-going"]).returncode


def _list(options: argparse.Namespace) -> int:
    for chapter in chapters(options.chapters):
        print(catalogue.entry(chapter, comments=bool(options.chapters)))
    print("A cost is the recorded time of one core, with every seed and an empty cache.")
    return 0


def _ready_to_publish(options: argparse.Namespace) -> tuple[int | None, str]:
    """The checked jobs and device."""
    if not is_checkout():
        raise Refusal("Publishing changes the book. Install it editable, from its repository.")
    _need_the_books_tools()
    jobs = None if options.jobs is None else whole("--jobs", options.jobs)
    device = device_name(options.device)
    check_device(device)
    return jobs, device


def _fresh(options: argparse.Namespace) -> int:
    if options.block is None:
        print(progress())
        return 0
    block = block_named(options.block)
    seeds = block.chosen(options.seeds)
    jobs, device = _ready_to_publish(options)
    for seed in seeds:
        publish_seed(block, seed, jobs=jobs, device=device)
        print(f"Seed {seed} is published. Commit book/results.", flush=True)
    print(block.progress())
    return 0


def _publish(options: argparse.Namespace) -> int:
    jobs, device = _ready_to_publish(options)
    if options.parameters and not options.so_far:
        raise BadSetting("-p needs --so-far. Or change the chapter's published values.")
    how = {"refresh": options.refresh, "recompute": options.recompute}
    for chapter in chapters(options.chapters):
        if options.laptop:
            catalogue.time_laptop(chapter)
        elif options.so_far:
            publish_so_far(chapter, _given(options, chapter) | {"device": device})
        else:
            publish(chapter, **how, jobs=jobs, device=device)
    return 0


def _verify(options: argparse.Namespace) -> int:
    _need_the_books_tools()
    if options.vouch and (options.chapters or not is_checkout()):
        raise Refusal("--vouch checks the whole book. Run it in the repository, with no chapter.")
    chosen = chapters(options.chapters)
    drafts = [] if options.chapters else [c for c in chosen if not index_file(c).exists()]
    if drafts:
        print(f"Not published, so not verified: {', '.join(c.stem for c in drafts)}.")
    published = [chapter for chapter in chosen if chapter not in drafts]
    problems = vouch(published) if options.vouch else verify(published)
    print("\n".join([*problems, "Verification failed." if problems else "Verified."]))
    return int(bool(problems))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fltools", description="Work with the book and its course."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    running = commands.add_parser(
        "run", help="execute a chapter, and write it as notebook and HTML"
    )
    running.add_argument("chapter", metavar="CHAPTER", help="its name, or the path of your copy")
    building = commands.add_parser("build", help="build the site, in _build/html")
    for command in (running, building):
        command.add_argument("--output", type=Path, default=Path(), help="a folder; default: here")
    listing = commands.add_parser("list", help="show the chapters, their parameters and their cost")
    releasing = assign.add_arguments(
        commands.add_parser("assign", help="release and grade assignments")
    )
    publishing = commands.add_parser(
        "publish",
        help="compute the results that the book lacks, and put them in book/results",
        description="Execute chapters at published scale, which can train for hours. "
        "If it is stopped, it resumes.",
    )
    examples = {running: "scale smoke", releasing: "term spring", publishing: "seeds 3"}
    for command, example in examples.items():
        command.add_argument(
            "-p", dest="parameters", nargs=2, action="append", default=[],
            metavar=("NAME", "VALUE"), help=f"a parameter, such as -p {example}",
        )  # fmt: skip
    how = publishing.add_mutually_exclusive_group()
    for name, effect in {
        "--refresh": "keep the results of tidied code, if its smoke results stay the same",
        "--recompute": "train and measure everything again",
        "--so-far": "add what is in the cache, and compute and delete nothing",
        "--laptop": "only record what laptop scale costs, for `fltools list`",
    }.items():
        how.add_argument(name, action="store_true", help=effect)
    fresh = commands.add_parser(
        "fresh",
        help="train, measure and publish the fresh seeds of the book's plan",
        description="Each seed is published when all its chapters have measured it, and no result "
        "is shown. If it is stopped, it resumes.",
    )
    fresh.add_argument("block", nargs="?", metavar="BLOCK", help="with none, list what is left")
    fresh.add_argument("seeds", nargs="*", type=int, metavar="SEED", help="default: all it lacks")
    for command in (publishing, fresh):
        command.add_argument("--jobs", type=int, help="processes to use (default: one a core)")
        command.add_argument("--device", default="cpu", help="where to train, such as cuda")
    verifying = commands.add_parser(
        "verify",
        help="check that the code still gives the published results",
        description=f"Rerun chapters at smoke scale, offline (tolerance {TOLERANCE:.0%}). Where "
        f"the data is present, replay the first rounds of each run ({REPLAY_TOLERANCE:.0%}; the "
        "manual lists the deep networks that are allowed more).",
    )
    verifying.add_argument(
        "--vouch",
        action="store_true",
        help="after an edit to fltools: check offline, and let the new code use stored results",
    )
    for command in (listing, publishing, verifying):
        command.add_argument("chapters", nargs="*", metavar="CHAPTER", help="default: all of them")
    return parser


_COMMANDS = {
    "run": _run, "build": _build, "list": _list, "assign": assign.run,
    "publish": _publish, "fresh": _fresh, "verify": _verify,
}  # fmt: skip


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a file a code page that has no α.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        options = _parser().parse_args(arguments)
        return _COMMANDS[options.command](options)
    except Refusal as error:
        print(f"fltools: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fltools: stopped. Run the same command to resume.", file=sys.stderr)
        return 130
