"""Part of a training set that misses no class and no client."""

from torch import Tensor

from fltools.samples import Samples
from fltools.spacing import evenly, evenly_by_group, is_lopsided


def _cells(samples: Samples) -> Tensor:
    """One number for each pair of class and domain."""
    if samples.domains is None:
        return samples.labels
    return samples.labels + (samples.labels.max() + 1) * samples.domains


def spacing_serves(samples: Samples, count: int) -> bool:
    """Whether ``count`` evenly spaced samples hold every class and domain, near its share."""
    positions = evenly(len(samples), count)
    for groups in (samples.labels, samples.domains):
        if groups is not None:
            misses_some = len(groups[positions].unique()) < len(groups.unique())
            if misses_some or is_lopsided(groups, positions):
                return False
    return True


def by_class(samples: Samples, count: int) -> Samples:
    """``count`` samples, evenly spaced within each class and, if there is room, each domain."""
    cells = _cells(samples)
    groups = cells if len(cells.unique()) <= count else samples.labels
    return samples.subset(evenly_by_group(groups, count))
