"""How to read a reader's files, where they do not say so themselves."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from fltools.checks import BadSetting, settle

TABLES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Options:
    """The options that ``load``, a ``Run`` and a chapter share. ``load`` explains them."""

    label: str | None = None
    client: str | None = None
    keep: Any = None
    drop: Any = None
    image_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("label", "client"):
            if getattr(self, name) is not None:
                settle(self, **{name: str(getattr(self, name))})
        for name in ("keep", "drop"):
            given = getattr(self, name)
            if given is not None:
                headings = given if isinstance(given, list | tuple | set) else [given]
                settle(self, **{name: tuple(map(str, headings)) or None})

    def given(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def check(self, source: object) -> None:
        """Refuse an option that this kind of data would ignore."""
        is_path = isinstance(source, Path)
        is_folder = isinstance(source, Path) and source.is_dir()
        is_table = is_path and not is_folder and str(source).lower().endswith(TABLES)
        for name in self.given():
            if not (is_folder if name == "image_size" else is_table):
                kind = "a folder of images" if name == "image_size" else "a CSV file's columns"
                raise BadSetting(f"{name} is for {kind}. Leave it out here.")


OPTIONS = tuple(field.name for field in fields(Options))
