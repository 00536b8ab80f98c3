"""Open a torchvision data set, and download it if it is missing or damaged."""

import gzip
import shutil
import socket
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from fltools.checks import Refusal
from fltools.store.files import write_atomically
from fltools.store.locks import exclusively

TIMEOUT_SECONDS = 5
OFFLINE_ADVICE = (
    "FLTOOLS_DATA chooses another folder, and scale=smoke runs on the bundled digits instead."
)
_IDX = (
    "train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and "
    "t10k-labels-idx1-ubyte, as they are or as .gz files,"
)
_CIFAR = "-python.tar.gz at https://www.cs.toronto.edu/~kriz/cifar.html"
LAYOUTS = {
    "MNIST": ("MNIST/raw", _IDX),
    "FashionMNIST": ("FashionMNIST/raw", _IDX),
    "CIFAR10": (
        "cifar-10-batches-py",
        f"data_batch_1 to data_batch_5, test_batch and batches.meta (from cifar-10{_CIFAR})",
    ),
    "CIFAR100": ("cifar-100-python", f"train, test and meta (from cifar-100{_CIFAR})"),
}


class MissingData(Refusal, OSError):
    """A data set that is absent or cannot be read."""


def _open(name: str, folder: Path, *, download: bool = False) -> tuple[Any, Any]:
    import torchvision

    kind = getattr(torchvision.datasets, name)
    return kind(str(folder), train=True, download=download), kind(str(folder), train=False)


def _try_open(name: str, folder: Path) -> tuple[Any, Any] | None:
    try:
        return _open(name, folder)
    except (RuntimeError, ValueError, TypeError, AssertionError, OSError):
        return None  # torchvision reports absent and cut-off files in all these ways.


def _unpacked(name: str, folder: Path) -> tuple[Any, Any] | None:
    """From .gz files that were placed by hand. gzip's own checksum shows if one is damaged."""
    for archive in (folder / LAYOUTS[name][0]).glob("*-ubyte.gz"):
        with suppress(OSError, EOFError, zlib.error):
            write_atomically(archive.with_suffix(""), gzip.decompress(archive.read_bytes()))
    return _try_open(name, folder)


def _download(name: str, folder: Path) -> tuple[Any, Any]:
    """Download beside ``folder``'s files, and move in only what torchvision has verified."""
    inner = LAYOUTS[name][0]
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision sets none, and would wait for ever.
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
            for archive in folder.glob(f"cifar-{name[5:]}-python.tar.gz"):  # Saves a fetch.
                shutil.copy(archive, scratch)
            parts = _open(name, Path(scratch), download=True)
            (folder / inner).mkdir(parents=True, exist_ok=True)
            for file in (Path(scratch) / inner).iterdir():
                file.replace(folder / inner / file.name)
            return parts
    finally:
        socket.setdefaulttimeout(before)


def open_or_download(name: str, folder: Path) -> tuple[Any, Any]:
    """torchvision's training and test sets for its class ``name``."""
    if parts := _try_open(name, folder):
        return parts
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with exclusively(folder / f".{name}.lock"):
            return _try_open(name, folder) or _unpacked(name, folder) or _download(name, folder)
    except Exception as error:
        inner, files = LAYOUTS[name]
        raise MissingData(
            f"{name} is missing or damaged in {folder}, and the download failed "
            f"({' '.join(str(error).split())}). Try again when online, or put {files} "
            f"in {folder / inner}. {OFFLINE_ADVICE}"
        ) from None
