"""What is known of each sample besides its input: its label, its client and its part."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.parts import TEST, TRAIN, VALIDATION, every_fifth

MOST_CLASSES = 1000
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_NOT_CLASSES = (
    "A Run or a chapter needs classes. To predict a number or a sequence in your own code, give "
    "classes=False to fltools.load."
)


def tidy(name: str) -> str:
    """A name without the differences that nobody can see, such as a no-break space."""
    return " ".join(unicodedata.normalize("NFC", name).translate(_INVISIBLE).split())


def gist(name: str) -> str:
    """What is left of a name without case, quotes, a final full stop, and gaps between words."""
    bare = unicodedata.normalize("NFKC", tidy(name)).casefold().strip("'\"").rstrip(".")
    return re.sub(r"(?<!\d)[\s_]|[\s_](?!\d)|(?<=[^\W\d])-(?=[^\W\d])", "", bare)


def listed(names: Any, most: int = 12) -> str:
    """Some names, for a message."""
    names = [str(name) for name in names]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


@dataclass(frozen=True)
class Targets:
    """A label, a part and perhaps a client for each sample.

    Attributes:
        as_read: The labels, the clients and the parts, which the data set's key is made from.
        is_held_out: Whether the test set is ours, and not the reader's.
    """

    labels: np.ndarray
    classes: tuple[str, ...]
    domains: np.ndarray | None
    places: tuple[str, ...]
    parts: np.ndarray
    as_read: tuple[np.ndarray | None, ...]
    is_held_out: bool

    @property
    def renumbered_from(self) -> tuple[int, ...]:
        """The labels, if they are whole numbers and do not count from 0."""
        if not all(re.fullmatch(r"-?\d+", name) for name in self.classes):
            return ()
        numbers = tuple(map(int, self.classes))
        return () if numbers == tuple(range(len(numbers))) else numbers

    @property
    def is_tidied(self) -> bool:
        """Whether some label or client was read under a tidier name."""
        texts = [a for a in self.as_read[:2] if a is not None and a.dtype.kind == "U"]
        return any(tidy(name) != name for array in texts for name in np.unique(array).tolist())


def _plain(values: np.ndarray) -> np.ndarray:
    """An array of numbers or text, also from one of objects as pandas gives it."""
    if not values.dtype.hasobject:
        return values
    cells = ["" if cell is None else cell for cell in values.ravel().tolist()]
    plain = np.array(cells).reshape(values.shape)
    return plain.astype(str) if plain.dtype.hasobject else plain


def _whole_numbers(origin: object, names: list[str]) -> list[int] | None:
    try:
        numbers = [float(name.replace(",", ".")) for name in names]
    except ValueError:
        return None
    for name, number in zip(names, numbers, strict=True):
        if not number.is_integer():
            raise BadSetting(
                f"{origin} has the label {name}. Labels are classes, so give whole numbers or "
                f"names, with none missing. {_NOT_CLASSES}"
            )
    return [int(number) for number in numbers]


def _check_spelling(origin: object, names: list[str], what: str) -> None:
    first_with_gist: dict[str, str] = {}
    for name in names:
        twin = first_with_gist.setdefault(gist(name), name)
        if twin != name:
            raise BadSetting(
                f"{origin} has the {what}s {twin!r} and {name!r}. Spell them alike, or tell them "
                "apart by more than case, spaces and punctuation."
            )


def _coded(origin: object, values: np.ndarray, what: str) -> tuple[np.ndarray, list[Any]]:
    """Numbers from 0, and their names. Labels that are numbers are in numerical order."""
    if values.shape[1:] not in [(), (1,)]:
        raise BadSetting(
            f"{origin} has {what}s of shape {values.shape}. Give one {what} for each input, and "
            f"not a one-hot row. {_NOT_CLASSES}"
        )
    found, codes = np.unique(values, return_inverse=True)
    spelt = [tidy(name) for name in found.astype(str).tolist()]
    if missing := {"", "nan", "<NA>"} & set(spelt):
        raise BadSetting(f"{origin} has a missing {what} ({missing.pop()!r}). Fill it in.")
    numbers = _whole_numbers(origin, spelt) if what == "label" else None
    if numbers is None:
        _check_spelling(origin, spelt, what)
    names: list[Any] = numbers or spelt
    distinct = sorted(set(names))
    places = {name: i for i, name in enumerate(distinct)}
    return np.array([places[name] for name in names])[codes.ravel()], distinct


def _check_classes(origin: object, labels: np.ndarray, names: list[Any]) -> None:
    """A measurement shows in many values, with gaps between them, of which some occur once."""
    has_gaps = isinstance(names[0], int) and names[-1] - names[0] >= len(names)
    lonely = np.mean(np.bincount(labels) == 1)
    is_measured = has_gaps and len(names) > 20 and lonely >= 0.1
    if is_measured or not 2 <= len(names) <= min(MOST_CLASSES, max(2, len(labels) // 2)):
        raise BadSetting(
            f"{origin} has {len(names):,} different labels in {len(labels):,} samples "
            f"({listed(names, 5)}). Check that they are the classes. There must be 2 to "
            f"{MOST_CLASSES:,}, with several samples of each. {_NOT_CLASSES}"
        )


def _numbers(origin: object, labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "fiub" or not np.isfinite(labels).all():
        raise BadSetting(f"{origin}: with classes=False, every label must be a finite number.")
    are_tokens = labels.dtype.kind in "iu" and labels.ndim > 1
    return labels.astype(np.int64 if are_tokens else np.float32)


def targets_of(
    origin: object,
    labels: np.ndarray,
    clients: np.ndarray | None = None,
    parts: np.ndarray | None = None,
    *,
    classes: bool = True,
    shuffled: bool = False,
) -> Targets:
    """Check and number the labels and the clients, and hold out a test set if there is none.

    Validation samples serve as the test set if there is no other.

    Args:
        shuffled: Whether the fifth is taken in a fixed random order, and not in the samples' own.
    """
    if not len(labels):
        raise BadSetting(f"{origin} holds no samples. Add some.")
    labels = _plain(labels)
    clients = None if clients is None else _plain(clients)
    codes, names = _coded(origin, labels, "label") if classes else (_numbers(origin, labels), [])
    strata = codes if classes else np.zeros(len(labels), int)
    if classes:
        _check_classes(origin, codes, names)
    domains, places = (None, []) if clients is None else _coded(origin, clients, "client")

    if parts is None or (parts == TRAIN).all():
        held = every_fifth(strata, domains, shuffled=shuffled)
        is_untrained = ~np.isin(strata, strata[~held])
        parts, is_held_out = np.where(held & ~is_untrained, TEST, TRAIN), True
        key = (
            parts if shuffled or is_untrained.any() else None
        )  # The usual fifth follows from the labels.
    else:
        parts = parts if (parts == TEST).any() else np.where(parts == VALIDATION, TEST, parts)
        key, is_held_out = parts if (parts == VALIDATION).any() else parts == TEST, False

    if is_held_out and len(places) == len(labels):
        raise BadSetting(
            f"{origin} has another client for each sample, so none can be held out. Give clients "
            "that many samples share."
        )
    for part, word in [(TRAIN, "training"), (TEST, "test")]:
        if not (parts == part).any():
            raise BadSetting(f"{origin} has no {word} samples. Add some.")
    if len(unseen := np.setdiff1d(strata, strata[parts == TRAIN])):
        raise BadSetting(
            f"{origin} has the class {str(names[unseen[0]])!r} in its test set alone. "
            "Spell it as in the training set, or remove it."
        )
    as_read = labels, clients, key
    return Targets(
        codes, tuple(map(str, names)), domains, tuple(places), parts, as_read, is_held_out
    )
