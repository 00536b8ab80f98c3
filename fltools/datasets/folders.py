"""Find the images in a folder, and tell each one's class, domain and part from where it lies."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from fltools.checks import BadSetting
from fltools.datasets.parts import part_named, part_within
from fltools.datasets.raw import MOST_NUMBERS
from fltools.datasets.targets import listed

_READ = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_UNREAD = {".heic", ".heif", ".avif", ".svg", ".dcm"}
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir")
_PICTURES = re.compile(r"images?|imgs?|pictures|photos", re.I)
_MASKS = re.compile(r"(.*[ _-])?(masks?|labels?|annotations?|segmentations?|gt)", re.I)
_LAYOUT = (
    "Use FOLDER/CLASS/IMAGE, with train and test folders or domain folders above if you like. "
    "If the test images have no classes, give the training folder alone."
)


class Place(NamedTuple):
    """What an image's folders say: its part if any, and its class after any domain."""

    part: int | None
    names: tuple[str, ...]


def image_files(root: Path) -> list[Path]:
    """The images at any depth, without hidden files and folders."""
    found: list[Path] = []
    for folder, inner, names in os.walk(root, followlinks=True):
        shallow = len(Path(folder).relative_to(root).parts) < 5  # A link may lead in a circle.
        inner[:] = [name for name in inner if shallow and name[0] != "." and name not in _CLUTTER]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        found += [file for file in files if file.suffix.lower() in _READ | _UNREAD]
        if len(found) > MOST_NUMBERS // 256:
            raise BadSetting(f"{root} holds over {MOST_NUMBERS // 256:,} images. Use fewer.")
    return sorted(found, key=lambda file: file.parts)


def _parts_by_name(names: set[str]) -> dict[str, int]:
    """The folders that are parts. ``seg_train`` is one beside ``seg_test``, and not by itself."""
    parts = {name: part for name in names if (part := part_named(name)) is not None}
    loose = {name: part_within(name) for name in names - parts.keys()}
    loose = {name: found for name, found in loose.items() if found[0] is not None}
    if len({*parts.values(), *(part for part, _ in loose.values())}) > 1:
        if len({rest for _, rest in loose.values()}) > 1:
            raise BadSetting(f"The folders {listed(sorted(loose))} mix parts with names. {_LAYOUT}")
        parts |= {name: part for name, (part, _) in loose.items() if part is not None}
    return parts


def _places_of_folders(folders: set[tuple[str, ...]]) -> dict[tuple[str, ...], Place]:
    """``CLASS/images`` stands for the class, and ``CLASS/masks`` beside it has no place."""
    holders = {path[:-1] for path in folders if path and _PICTURES.fullmatch(path[-1])}
    has_other_classes = any(
        path[:-1] in holders and not (_PICTURES.fullmatch(path[-1]) or _MASKS.fullmatch(path[-1]))
        for path in folders
        if path
    )
    meant = {}
    for path in folders:
        is_beside_its_class = len(path) > 1 and (*path[:-1], path[-2]) in folders
        if is_beside_its_class and path[-1].startswith(path[-2]) and _MASKS.fullmatch(path[-1]):
            continue  # As Trout/Trout GT is, beside Trout/Trout.
        if has_other_classes or not path or path[:-1] not in holders:
            meant[path] = path
        elif _PICTURES.fullmatch(path[-1]):
            meant[path] = path[:-1]

    parts = _parts_by_name({name for path in meant.values() for name in path[:-1]})
    places = {}
    for folder, path in meant.items():
        above = [name for name in path[:-1] if name not in parts]
        own = [parts[name] for name in path[:-1] if name in parts]
        places[folder] = Place(own[-1] if own else None, (*above, *path[-1:]))
    return places


def _check_order_of_levels(root: Path, paths: set[tuple[str, ...]]) -> None:
    """In CLASS/PATIENT, each inner name is numbered, and occurs once."""
    inner = [path[1] for path in paths if len(path) == 2]
    are_numbered = all(re.search(r"\D.*\d|\d{3}", name) for name in inner)
    if len(inner) >= 6 and len(set(inner)) == len(inner) and are_numbered:
        raise BadSetting(
            f"In {root}, no two folders share any of {listed(sorted(inner), 3)}, so these may be "
            f"patients or scenes, and no classes. {_LAYOUT}"
        )


def _is_a_mask(file: Path, stems: set[Path]) -> bool:
    twin = re.sub(r"[ _-](mask|seg|segmentation|gt)([ _-]?\d+)?$", "", file.stem, flags=re.I)
    return twin != file.stem and file.parent / twin in stems


def places_of(root: Path) -> tuple[dict[Path, Place], list[str]]:
    """Each image's place, and sentences on the folders that were used and left out."""
    files = image_files(root)
    if not files:
        raise BadSetting(f"{root} holds no images. {_LAYOUT}")
    depth = len(root.parts)
    by_folder = _places_of_folders({file.parts[depth:-1] for file in files})
    may_have_masks = any(re.search("mask|seg|gt", file.stem, re.I) for file in files)
    stems = {file.with_suffix("") for file in files} if may_have_masks else set()
    places = {}
    for file in files:
        if file.parts[depth:-1] in by_folder and not (stems and _is_a_mask(file, stems)):
            places[file] = by_folder[file.parts[depth:-1]]

    examples = {place: file for file, place in reversed(places.items())}
    first = next(iter(places))
    are_parts = all(part_named("".join(place.names[-1:])) is not None for place in examples)
    for place, file in reversed(examples.items()):
        if not 1 <= len(place.names) <= 2 or are_parts:
            raise BadSetting(f"{file} has no clear class. {_LAYOUT}")
        usual = places[first]
        if (place.part is None, len(place.names)) != (usual.part is None, len(usual.names)):
            raise BadSetting(f"{file} and {first} lie in different layouts. {_LAYOUT}")
    _check_order_of_levels(root, {place.names for place in examples})

    told = [f"For example, {first.relative_to(root)} is of the class {places[first].names[-1]!r}."]
    if masks := len(files) - len(places):
        told.append(f"Left out: {masks:,} masks.")
    return places, told
