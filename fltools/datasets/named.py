"""The data sets that load by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fltools.datasets.download import LAYOUTS, open_or_download
from fltools.datasets.pacs import read_pacs
from fltools.samples import Data, Samples

DIGITS = tuple("0123456789")


def _moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation, in byte images."""
    counts = torch.stack([plane.flatten().bincount(minlength=256) for plane in images.unbind(1)])
    shares, levels = counts.double() / counts.sum(1, keepdim=True), torch.arange(256).double()
    mean = shares @ levels
    deviation = (shares @ levels**2 - mean**2).sqrt().clamp_min(1e-6)
    return mean.float().view(-1, 1, 1), deviation.float().view(-1, 1, 1)


def _scaled(
    parts: Sequence[Sequence[Tensor]], classes: Sequence[str], standardise: bool, white: int = 255
) -> Data:
    """From the byte images, labels and perhaps domains of the training and of the test set."""
    mean, std = _moments(parts[0][0]) if standardise else (torch.tensor(0.0), torch.tensor(white))
    sets = []
    for images, labels, *domains in parts:
        floats = images.to(torch.float32, memory_format=torch.contiguous_format)
        sets.append(Samples(floats.sub_(mean).div_(std), labels, domains=next(iter(domains), None)))
    return Data(sets[0], sets[1], tuple(classes), mean=mean / white, std=std / white)


def _hold_out(cells: Tensor, *columns: Tensor) -> list[list[Tensor]]:
    """Every fifth image of each cell becomes a test image."""
    held = torch.zeros(len(cells), dtype=torch.bool)
    for cell in cells.unique():
        held[(cells == cell).nonzero()[4::5]] = True
    return [[column[rows] for column in columns] for rows in (~held, held)]


def _digits(_: Path, standardise: bool) -> Data:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.from_numpy(digits.images.astype(np.uint8)).unsqueeze(1)
    labels = torch.from_numpy(digits.target).long()
    return _scaled(_hold_out(labels, images, labels), DIGITS, standardise, white=16)


def _mnist(name: str, folder: Path, standardise: bool) -> Data:
    sets = open_or_download(name, folder)
    parts = [(part.data.unsqueeze(1), part.targets) for part in sets]
    return _scaled(parts, DIGITS if name == "MNIST" else sets[0].classes, standardise)


def _cifar(name: str, folder: Path, standardise: bool) -> Data:
    sets = open_or_download(name, folder)
    parts = [(torch.from_numpy(s.data).permute(0, 3, 1, 2), torch.tensor(s.targets)) for s in sets]
    return _scaled(parts, sets[0].classes, standardise)


def _pacs(folder: Path, standardise: bool) -> Data:
    images, labels, domains, classes, domain_names = read_pacs(folder / "PACS")
    parts = _hold_out(labels + domains * len(classes), images, labels, domains)
    return replace(_scaled(parts, classes, standardise), domains=domain_names)


class Source(NamedTuple):
    """What is known of a data set without opening it."""

    title: str
    shape: tuple[int, ...]
    training_samples: int
    classes: int
    read: Callable[[Path, bool], Data] | None = None
    subfolder: str | None = None


def _downloaded(
    name: str, title: str, shape: tuple[int, ...], samples: int, classes: int
) -> Source:
    read = partial(_mnist if "MNIST" in name else _cifar, name)
    return Source(title, shape, samples, classes, read, LAYOUTS[name][0])


DATASETS = {
    "digits": Source("scikit-learn's digits", (1, 8, 8), 1_442, 10, _digits),
    "mnist": _downloaded("MNIST", "MNIST", (1, 28, 28), 60_000, 10),
    "fashion-mnist": _downloaded("FashionMNIST", "Fashion-MNIST", (1, 28, 28), 60_000, 10),
    "cifar10": _downloaded("CIFAR10", "CIFAR-10", (3, 32, 32), 50_000, 10),
    "cifar100": _downloaded("CIFAR100", "CIFAR-100", (3, 32, 32), 50_000, 100),
    "pacs": Source("PACS", (3, 32, 32), 8_003, 7, _pacs, "PACS"),
}
