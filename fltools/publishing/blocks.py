"""The plan's blocks of fresh seeds: what each one runs, and how far it has got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fltools.checks import BadSetting, choice, positive, whole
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


def _checked(entry: Mapping[str, Any]) -> Block:
    """The block that an entry of the plan describes."""
    name, ends, chapters = entry.get("name"), entry.get("seeds"), entry["chapters"]
    if not isinstance(name, str):
        raise BadSetting('Give each block in book/plan.toml a name in quotes, such as name = "6".')
    where = f"In block {name} of book/plan.toml"
    if not isinstance(ends, list) or len(ends) != 2:
        raise BadSetting(f"{where}, seeds is {ends!r}. Give the first and the last: [20, 24].")
    first = whole(f"{where}, the first seed", ends[0], least=0)
    last = whole(f"{where}, the last seed", ends[1], least=first)
    hours = positive(f"{where}, hours", entry.get("hours"))

    # A seed that reached no chapter would be recorded as published, though it never ran.
    tables = list(chapters.values()) if isinstance(chapters, dict) else []
    if not tables or not all(isinstance(t, dict) and FRESH in t.values() for t in tables):
        raise BadSetting(
            f"{where}, each chapter needs a parameter that takes the seeds. "
            f'Write it like chapters = {{ comparison = {{ seeds = "{FRESH}" }} }}.'
        )
    return Block(name, range(first, last + 1), hours, chapters)


def blocks() -> dict[str, Block]:
    """The blocks that name their chapters. The others' seeds are a chapter's published ones."""
    found = (_checked(entry) for entry in plan()["block"] if "chapters" in entry)
    return {block.name: block for block in found}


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
