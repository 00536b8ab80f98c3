"""Part of a training set that misses no class and no client."""

import torch

from fltools.clients import cells_of
from fltools.samples import Samples
from fltools.spacing import evenly, evenly_by_group, is_lopsided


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
    cells = torch.from_numpy(cells_of(samples, int(samples.labels.max()) + 1))
    groups = cells if len(cells.unique()) <= count else samples.labels
    return samples.subset(evenly_by_group(groups, count))
