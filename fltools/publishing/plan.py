"""The book's plan for its verdicts: its primary claims, its fresh seeds and its changed tests."""

import tomllib
from pathlib import Path
from typing import Any

from fltools.store.settings import book_folder


def plan_file() -> Path:
    """Where the plan is written."""
    return book_folder() / "plan.toml"


def plan() -> dict[str, Any]:
    """The book's plan, with the lists ``primary``, ``block`` and ``change``."""
    return tomllib.loads(plan_file().read_text("utf-8"))


def freshly_judged() -> set[str]:
    """The rows of the blocks whose seeds have become their chapters' published ones."""
    return {id for block in plan()["block"] if "chapters" not in block for id in block["rows"]}


def change_of(id: str) -> str:
    """What a row's test replaced and why, or nothing if the plan lists no change for it."""
    for change in plan()["change"]:
        if id in change["rows"]:
            return f"Before: {change['before']} Now: {change['now']} Why: {change['why']}"
    return ""
