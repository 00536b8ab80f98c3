"""The parts of a data set: the words by which people name them, and our own test set."""

import re
from collections.abc import Sequence

import numpy as np

from fltools.checks import BadSetting
from fltools.seeding import stream

TRAIN, TEST, VALIDATION = range(3)
PART_NAMES = ("training", "test", "validation")
_WORDS = {
    TRAIN: "train|training|trn|trainval",
    TEST: "test|testing|tst|holdout|heldout|eval|evaluation",
    VALIDATION: "val|valid|validation|validate|dev",
}
_FILLER = r"(?:set|data|dataset|split|images|imgs|samples|public|private|\d+)"


def words_of(name: str) -> list[str]:
    """The words of a name such as ``PatientID``, ``seg_train`` or ``Test Set 2``, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def part_named(name: str) -> int | None:
    """The part that a name such as ``train``, ``test_set`` or ``val2017`` stands for.

    >>> part_named("Training Set") == TRAIN, part_named("train station")
    (True, None)
    """
    joined = "".join(words_of(name))
    for part, words in _WORDS.items():
        if re.fullmatch(f"{_FILLER}*(?:{words}){_FILLER}*", joined):
            return part
    return None


def part_within(name: str) -> tuple[int | None, str]:
    """The part that one word of a name stands for, and the other words."""
    words = words_of(name)
    for word in words:
        if (part := part_named(word)) is not None:
            return part, " ".join(other for other in words if other != word)
    return None, " ".join(words)


def every_fifth(labels: np.ndarray, domains: np.ndarray | None, *, shuffled: bool) -> np.ndarray:
    """A fifth of each domain, in its class proportions. A domain of two samples gives one."""
    groups = np.zeros_like(labels) if domains is None else domains
    turns = stream(0, "fifth").permutation(len(labels)) if shuffled else np.arange(len(labels))
    order, sizes = np.lexsort((turns, labels, groups)), np.bincount(groups)
    rank = np.arange(len(labels)) - (sizes.cumsum() - sizes)[groups[order]]
    held = np.zeros(len(labels), bool)
    first = (groups[order] + 1) % sizes[groups[order]].clip(1, 5)  # Or it would favour one class.
    held[order] = (rank % 5 == first) & (sizes[groups[order]] > 1)
    return held


def parts_claimed(origin: str, claims: Sequence[tuple[int, np.ndarray]]) -> np.ndarray:
    """Each sample's part, from masks that each claim some for a part.

    The rest are for training or, if the masks name the training samples alone, for the test.
    """
    claimed = {part for part, _ in claims}
    parts = np.full(len(claims[0][1]), -1)
    for part, mask in claims:
        if not np.isin(parts[mask], [-1, part]).all():
            raise BadSetting(f"{origin} put a sample in two parts. Keep one split.")
        parts[mask] = part
    if (parts < 0).any() and {TRAIN, TEST} <= claimed:
        raise BadSetting(f"{origin} put a sample in no part. Give it one, or remove it.")
    parts[parts < 0] = TEST if TRAIN in claimed else TRAIN
    return parts
