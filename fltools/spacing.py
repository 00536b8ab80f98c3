"""Choose some of many samples, with no randomness, so that they stand for all."""

import torch
from torch import Tensor

_IMPLAUSIBLE = 12  # By Chernoff's bound, chance gives this in under 1 of 100,000 draws.


def evenly(total: int, count: int) -> Tensor:
    """``count`` evenly spaced positions out of ``total``."""
    return torch.arange(count) * total // max(1, count)


def is_lopsided(groups: Tensor, positions: Tensor) -> bool:
    """Whether some group's share of the positions is further from its due than chance explains."""
    _, codes, sizes = groups.cpu().unique(return_inverse=True, return_counts=True)
    due = sizes.double() / len(groups)
    share = codes[positions].bincount(minlength=len(sizes)).double() / len(positions)
    divergence = share.xlogy(share / due) + (1 - share).xlogy((1 - share) / (1 - due))
    return bool((len(positions) * divergence > _IMPLAUSIBLE).any())


def evenly_by_group(groups: Tensor, count: int) -> Tensor:
    """``count`` positions in the groups' proportions, with one of each as far as there is room.

    >>> evenly_by_group(torch.tensor([0, 1] * 4), 4)
    tensor([0, 1, 4, 5])
    """
    _, codes, sizes = groups.cpu().unique(return_inverse=True, return_counts=True)
    members = codes.argsort(stable=True).split(sizes.tolist())

    # A group's first sample has the first claim, and its others claim in proportion to its size.
    claims = torch.cat([torch.arange(size) / size for size in sizes.tolist()])
    claimants = torch.arange(len(sizes)).repeat_interleave(sizes)
    shares = claimants[claims.argsort(stable=True)[:count]].bincount(minlength=len(sizes))
    chosen = [own[evenly(len(own), n)] for own, n in zip(members, shares.tolist(), strict=True)]
    return torch.cat(chosen).sort().values
