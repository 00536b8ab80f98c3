"""Samples as a reader found them, before they are standardised."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.targets import Targets

MOST_NUMBERS = 250_000_000
_NUMBERS_IN_A_BLOCK = 2**18


def check_size(origin: object, shape: Sequence[int]) -> None:
    """Refuse inputs of this shape if they would not fit the limit."""
    if (count := math.prod(shape)) > MOST_NUMBERS:
        raise BadSetting(
            f"{origin} holds at least {count:,} numbers, and the limit is {MOST_NUMBERS:,}, which "
            "is 1 GB in memory. Use fewer samples, or smaller ones."
        )


def spans(shape: Sequence[int]) -> Iterator[slice]:
    """The rows of each block of an array."""
    rows = max(1, _NUMBERS_IN_A_BLOCK // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows))


@dataclass(frozen=True)
class Rows:
    """An array that comes in blocks of rows, so that loading never holds it twice."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[], Iterator[np.ndarray]]

    @staticmethod
    def of(array: np.ndarray) -> "Rows":
        return Rows(array.shape, array.dtype, lambda: (array[span] for span in spans(array.shape)))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """One array's rows after another's."""
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        dtype = np.result_type(*(part.dtype for part in parts))

        def blocks() -> Iterator[np.ndarray]:
            for block in chain.from_iterable(part.blocks() for part in parts):
                yield block.astype(dtype, copy=False)

        return Rows(shape, dtype, blocks)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Rows":
        """The array with a change that treats each row by itself."""
        example = change(np.zeros((1, *self.shape[1:]), self.dtype))
        shape = (self.shape[0], *example.shape[1:])
        return Rows(shape, example.dtype, lambda: map(change, self.blocks()))


@dataclass
class Raw:
    """Inputs with their targets.

    Attributes:
        told: What was read and what was left out, a sentence at a time.
        axis: Where the inputs hold their features or channels.
        white: For images, the value of a white pixel.
        features: For a table, the name of each input.
        indicators: Which features mark a category by 0 or 1, and so are not standardised.
        are_whole: Whether the inputs are whole numbers, which a model may take for token ids.
        standardise: Whether that is done, unless the reader says otherwise.
    """

    origin: object
    inputs: Rows
    targets: Targets
    told: list[str] = field(default_factory=list)
    axis: int = 1
    white: int | None = None
    features: tuple[str, ...] = ()
    indicators: Sequence[int] = ()
    are_whole: bool = False
    standardise: bool = True
