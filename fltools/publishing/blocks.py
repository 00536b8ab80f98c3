"""The plan's blocks of fresh seeds: what each one runs, and how far it has got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fltools.checks import BadSetting, choice
from fltools.publishing import shelf
from fltools.publishing.plan import plan

FRESH = "fresh"  # In the plan, the value of a parameter that takes the block's seeds.
_NOTHING_LEFT = (
    "Every block of the plan is complete, and in the book. To plan more seeds, add a block with a "
    "`chapters` table to book/plan.toml."
)


@dataclass(frozen=True)
class Block:
    """``chapters`` has the parameters that the block gives to each, in the order of their runs."""

    name: str
    seeds: range
    hours: float
    chapters: Mapping[str, Mapping[str, object]]

    def parameters(self, chapter: str, seeds: Sequence[int]) -> dict[str, object]:
        """What makes the chapter run these of the block's seeds."""
        given = self.chapters[chapter]
        return {name: list(seeds) if value == FRESH else value for name, value in given.items()}

    def published(self) -> list[int]:
        """The seeds that the book has."""
        return shelf.fresh_seeds().get(self.name, [])

    def missing(self) -> list[int]:
        """The seeds that it lacks."""
        return [seed for seed in self.seeds if seed not in self.published()]

    def record(self, seed: int) -> None:
        """Note that the book now has this seed."""
        seeds = shelf.fresh_seeds() | {self.name: sorted({*self.published(), seed})}
        shelf.write(shelf.fresh_seeds_file(), {"seeds": seeds})

    def chosen(self, seeds: Sequence[int]) -> list[int]:
        """These seeds, which must be the block's, or else all that are missing."""
        for seed in seeds:
            if seed not in self.seeds:
                raise BadSetting(
                    f"Block {self.name} has the seeds {self.seeds[0]} to {self.seeds[-1]}, and the "
                    f"plan allows no others. To try seed {seed}, rerun a chapter with it."
                )
        return list(seeds) or self.missing()

    def progress(self) -> str:
        """One line on what is left."""
        missing = self.missing()
        if not missing:
            return f"Block {self.name} is complete."
        hours = self.hours * len(missing) / len(self.seeds)
        return (
            f"Block {self.name} has {len(self.published())} of {len(self.seeds)} seeds. "
            f"Left: {', '.join(map(str, missing))}; about {hours:.1f} h of a core."
        )


def blocks() -> dict[str, Block]:
    """The blocks that name their chapters. The others' seeds are a chapter's published ones."""
    found = {}
    for entry in plan()["block"]:
        if "chapters" in entry:
            first, last = entry["seeds"]
            seeds = range(first, last + 1)
            found[entry["name"]] = Block(entry["name"], seeds, entry["hours"], entry["chapters"])
    return found


def progress() -> str:
    """What is left of each of them."""
    return "\n".join(block.progress() for block in blocks().values()) or _NOTHING_LEFT


def block_named(name: str) -> Block:
    """One of them."""
    known = blocks()
    if not known:
        raise BadSetting(_NOTHING_LEFT)
    for entry in plan()["block"]:
        if entry["name"] not in known and entry["name"].upper() == name.upper():
            raise BadSetting(
                f"Block {entry['name']}'s seeds are its chapters' published ones, so fltools "
                f"publish runs them. The blocks for fltools fresh are {', '.join(known)}."
            )
    return known[choice("block", name, known)]
