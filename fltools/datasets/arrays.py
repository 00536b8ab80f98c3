"""Arrays of inputs, labels and clients: their usual names, and their parts joined."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.layouts import IMAGES, SERIES, TOKENS
from fltools.datasets.parts import part_named, part_within
from fltools.datasets.raw import Raw, Rows, check_size
from fltools.datasets.targets import targets_of

_ROLES = {
    "inputs": ("x", "inputs", "data", "features", *IMAGES, *SERIES, *TOKENS),
    "labels": ("y", "labels", "label", "targets", "target"),
    "clients": ("client", "clients", "client id", "client ids", "domain", "domains"),
}


class Part(NamedTuple):
    """The arrays of a training, test or validation set."""

    inputs: Rows
    labels: np.ndarray
    clients: np.ndarray | None = None


def role_of(key: str) -> tuple[str | None, int | None]:
    """What a name such as ``x_train`` or ``labels`` holds, and for which part."""
    part, rest = part_within(key)
    if part is None and key[:1] in "xXyY" and part_named(key[1:]) is not None:  # As in Xtest.
        part, rest = part_named(key[1:]), key[0].lower()
    return next((role for role, names in _ROLES.items() if rest in names), None), part


def joined(
    origin: object, parts: Mapping[int, Part], marks: np.ndarray | None = None, **rules: bool
) -> Raw:
    """The parts as one. ``marks`` gives each sample's part, if there is only one array.

    The rules are those of ``targets_of``.
    """
    shapes = [[a.shape for a in part if a is not None] for part in parts.values()]
    for own in shapes:
        alike = [shape[1:] for shape in own] == [shape[1:] for shape in shapes[0]]
        if not alike or () in own or len({shape[0] for shape in own}) > 1:
            raise BadSetting(
                f"{origin} has arrays of the shapes {' and '.join(map(str, shapes))}. Give one "
                "label for each input, and the same kind of arrays for training and for testing."
            )
    inputs = Rows.joined([part.inputs for part in parts.values()])
    check_size(origin, inputs.shape)
    labels = np.concatenate([part.labels for part in parts.values()])
    owners = [part.clients for part in parts.values() if part.clients is not None]
    if marks is None:
        marks = np.repeat(list(parts), [len(part.labels) for part in parts.values()])

    are_whole = inputs.dtype.kind in "iu"
    is_tagged = are_whole and labels.dtype.kind in "iu" and labels.shape == inputs.shape
    is_tagged &= labels.ndim > 1 and labels.shape[1] > 1 and bool((labels.sum(1) != 1).any())
    clients = np.concatenate(owners) if owners else None
    rules = rules | {"classes": False} if is_tagged else rules
    targets = targets_of(origin, labels, clients, marks, **rules)
    white = 255 if inputs.dtype == np.uint8 and len(inputs.shape) > 2 else None
    return Raw(origin, inputs, targets, white=white, are_whole=are_whole and not white)
