"""Lists of seeds in words, for captions."""

from collections.abc import Collection

_SHORTEST_SPAN = 4  # Fewer seeds than this read as well in a list.


def name_seeds(seeds: Collection[int]) -> str:
    """Words for some seeds, such as "seed 0", "seeds 0, 2" or "seeds 5 to 24"."""
    ordered = sorted(set(seeds))
    if len(ordered) == 1:
        return f"seed {ordered[0]}"
    if len(ordered) >= _SHORTEST_SPAN and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"seeds {ordered[0]} to {ordered[-1]}"
    return f"seeds {', '.join(map(str, ordered))}"


def other_seeds(part: str, seeds: Collection[int], main: Collection[int]) -> str:
    """A sentence to append to a caption, if a part of the figure has other seeds than the rest."""
    if not seeds or set(seeds) == set(main):
        return ""
    return f" For {part}: {name_seeds(seeds)}."
