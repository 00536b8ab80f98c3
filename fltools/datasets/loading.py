"""Load a data set by its name, from the reader's files, or from memory."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from fltools.checks import BadSetting, choice
from fltools.datasets.assembly import Assembled, assemble
from fltools.datasets.folders import image_files
from fltools.datasets.images import read_images
from fltools.datasets.memory import read_memory
from fltools.datasets.named import DATASETS, Source
from fltools.datasets.npz import read_npz
from fltools.datasets.options import TABLES, Options
from fltools.datasets.periods import fifth_is_in_step
from fltools.datasets.raw import Raw
from fltools.samples import Data, editable
from fltools.seeding import fixed_arithmetic
from fltools.store import reads, settings
from fltools.store.keys import Own

at_hand: dict[str, Data] = {}  # The reader's last data set, by its content.
_told: set[str] = set()


@dataclass(frozen=True)
class OwnData(Own):
    """The path of a reader's data set, with what a run needs to know of it."""

    source: Source = field(compare=False, repr=False)
    options: Options = field(compare=False, repr=False)
    report: str = field(compare=False, repr=False)

    def __fspath__(self) -> str:
        return self.name


def _name_or_path(given: object) -> str | Path:
    """A known name comes before a folder that happens to have it. Write ./mnist for that."""
    if not isinstance(given, str | os.PathLike | int):
        raise BadSetting(
            f"A run cannot hold a {type(given).__name__} as its data. Save arrays with "
            "numpy.savez(PATH, x=inputs, y=labels), or a table as CSV, and give the path."
        )
    text = str(given)
    if isinstance(given, os.PathLike) or Path(text).suffix or {"/", os.sep} & set(text):
        return Path(text).expanduser().absolute()
    try:
        return choice("data set", given, DATASETS)
    except BadSetting as error:
        if text and os.path.isdir(text):
            return Path(text).absolute()
        raise BadSetting(f"{error} Or give the path of your own data.") from None


def _read(path: Path, options: Options, **rules: bool) -> Raw:
    if not os.path.exists(path):
        raise BadSetting(f"There is no {path}. Check the path, or give a data set's name.")
    options.check(path)
    if path.is_dir():
        return read_images(path, **options.given(), **rules)
    if path.suffix.lower() == ".npz":
        return read_npz(path, **rules)
    if path.suffix.lower() not in TABLES:
        raise BadSetting(
            f"Cannot read {path}. Give a folder of images, a CSV file or an .npz file. Unpack an "
            "archive first. Pickles are never opened."
        )
    from fltools.datasets.columns import read_columns  # pandas is slow to import.

    arguments: dict[str, Any] = options.given() | rules
    return read_columns(path, **arguments)


def _assembled(
    read: Callable[..., Raw], *, classes: bool = True, standardise: bool | None = None
) -> Assembled:
    raw = read(classes=classes)
    if fifth_is_in_step(raw):
        del raw  # Or two copies would be in memory.
        raw = read(classes=classes, shuffled=True)
    return assemble(raw, standardise=standardise)


def _named(name: str, folder: Path, standardise: bool = True) -> Data:
    read = DATASETS[name].read
    assert read is not None
    return read(folder, standardise)


def _tell(report: str) -> None:
    """To a notebook's output, or to a terminal without getting into what a program prints."""
    _told.add(report)
    print(report, file=sys.stdout if "ipykernel" in sys.modules else sys.stderr, flush=True)


@lru_cache(maxsize=8)
def _own(path: Path, options: Options, state_of_its_files: int) -> OwnData:
    data, content = _assembled(partial(_read, path, options))
    source = Source(path.name, data.train.shape, len(data.train), len(data.classes))
    at_hand.clear()
    at_hand[content] = data
    return OwnData(str(path), content, source, options, data.report)


def dataset_of(
    given: object, options: Options | None = None, *, quiet: bool = False
) -> str | OwnData:
    """A data set's name or, for a path, the reader's data as its files are now.

    Args:
        quiet: Whether to hold back the report, which is otherwise printed the first time.
    """
    options = options or Options()
    if isinstance(given, OwnData):
        options = replace(given.options, **options.given())
        if options == given.options:
            return given
    found = _name_or_path(given)
    if not isinstance(found, Path):
        options.check(found)
        return found
    states = []
    for file in image_files(found) if found.is_dir() else [found]:
        reads.note("file", str(file))
        states.append((file, reads.state_of(f"file:{file}")))
    own = _own(found, options, hash(tuple(states)))
    if own.report not in _told and not quiet:
        _tell(own.report)
    return own


def source_of(name: str | OwnData) -> Source:
    """What is known of a data set that ``dataset_of`` has named."""
    return name.source if isinstance(name, OwnData) else DATASETS[name]


_last_named = lru_cache(maxsize=1)(_named)


@reads.unwatched()
def shared(name: str | OwnData) -> Data:
    """A data set that ``dataset_of`` has named. It is read once a process, so never edit it."""
    if isinstance(name, str):
        with fixed_arithmetic():
            return _last_named(name, settings.current().data)
    if name.content not in at_hand:
        data, content = _assembled(partial(_read, Path(name), name.options))
        if content != name.content:
            raise BadSetting(f"{name} has changed since the run was made. Start again.")
        at_hand.clear()
        at_hand[content] = data
    return at_hand[name.content]


def load(
    name: Any = "digits",
    *,
    folder: str | Path | None = None,
    test: Any = None,
    standardise: bool | None = None,
    classes: bool = True,
    label: str | None = None,
    client: str | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    image_size: int | None = None,
) -> Data:
    """Load a data set into memory. For your own files, print what was read.

    Args:
        name: ``digits``, ``mnist``, ``fashion-mnist``, ``cifar10``, ``cifar100`` or ``pacs``. Or
            the path of a folder of images, a CSV file or an ``.npz`` file. Or a map-style
            ``Dataset``, or a tuple of inputs, labels and perhaps clients.
        folder: Where a named data set is kept, by default ``FLTOOLS_DATA``. One that is missing is
            downloaded, except PACS. The digits come with scikit-learn.
        test: The test set of a ``Dataset`` or a tuple. Without one, a fifth is held out.
        standardise: Whether to scale each channel or feature by the training samples. By default
            that is done, except to tokens, and to a ``Dataset`` or a tuple that holds no bytes.
            Without it, images run from 0 to 1, and other integers stay integers.
        classes: Whether the labels are classes. If not, they stay the numbers that they are.
        label: The heading of a CSV file's labels, if it is not a usual one. Likewise ``client``.
        keep: Columns that are features, though they look like ids, counters or dates.
        drop: Columns that are no features.
        image_size: The side in pixels to which a folder's images are scaled.

    >>> load("digits").train
    Samples(1442 of shape (1, 8, 8))
    """
    options = Options(label, client, keep, drop, image_size)
    if isinstance(name, OwnData):
        if standardise is None and classes:
            return editable(shared(dataset_of(name, options)))
        options = replace(name.options, **options.given())
    found = _name_or_path(name) if isinstance(name, str | os.PathLike) else None
    if found is not None and test is not None:
        raise BadSetting("test goes with a Dataset or a tuple. Files hold their own test set.")
    if isinstance(found, Path):
        data = _assembled(
            partial(_read, found, options), classes=classes, standardise=standardise
        ).data
        _tell(data.report)
        return data
    if found is None:
        read = partial(read_memory, name, test)
        data = _assembled(read, classes=classes, standardise=standardise).data
        options.check(found)  # Only now, as a data frame has a more helpful error of its own.
        return data
    options.check(found)
    if folder:
        return _named(found, Path(folder).expanduser(), standardise is not False)
    with reads.unwatched():  # In its usual folder, a named data set counts by its name.
        return _named(found, settings.current().data, standardise is not False)


def is_present(name: str | OwnData) -> bool:
    """Whether the data set's folder is there. Its files are checked when it is loaded."""
    subfolder = source_of(name).subfolder
    return subfolder is None or any((settings.current().data / subfolder).glob("*"))


def fetch(name: str | OwnData) -> None:
    """Download the data set if it is absent, or say at once what to put where."""
    if not is_present(name):
        load(name)
