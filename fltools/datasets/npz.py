"""Read samples from an ``.npz`` file."""

import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.arrays import Part, joined, role_of
from fltools.datasets.layouts import lay_out
from fltools.datasets.parts import PART_NAMES, TRAIN, part_named, part_within, parts_claimed
from fltools.datasets.raw import Raw, Rows, check_size, spans
from fltools.datasets.targets import listed


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except BadSetting:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise BadSetting(
            f"Cannot read {path} ({error}). Save arrays of numbers or text with numpy.savez."
        ) from None


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_old = np.lib.format.read_magic(member) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    return read(member)


def _checked_header(path: Path, key: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        shape, is_by_column, dtype = _header(member)
    if dtype.hasobject:
        raise ValueError(f"{key} holds pickled objects, which are never opened")
    check_size(path, (*shape, max(1, dtype.itemsize // 8)))
    return shape, is_by_column, dtype


def _whole(path: Path, key: str) -> np.ndarray:
    _checked_header(path, key)
    with np.load(path, allow_pickle=False) as arrays:
        return arrays[key]


def _rows(path: Path, key: str) -> Rows:
    """An array of the file, which is read anew at each pass over it."""
    shape, is_by_column, dtype = _checked_header(path, key)

    def blocks() -> Iterator[np.ndarray]:
        with _reading(path), zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
            _header(member)
            for span in spans(shape):
                block = (span.stop - span.start, *shape[1:])
                content = member.read(math.prod(block) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(block)

    return Rows.of(_whole(path, key)) if is_by_column else Rows(shape, dtype, blocks)


def _by_part(path: Path, keys: list[str]) -> dict[int, dict[str, str]]:
    """For each part, the key of its inputs, of its labels and perhaps of its clients."""
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for key in keys:
        role, part = role_of(key)
        if role and (other := found[part or TRAIN].setdefault(role, key)) != key:
            raise BadSetting(f"{path}: both {other} and {key} could be the {role}. Keep one.")
    if TRAIN not in found or any({"inputs", "labels"} - roles.keys() for roles in found.values()):
        raise BadSetting(
            f"{path} holds {listed(keys) or 'nothing'}. Name its arrays x and y, or x_train, "
            "y_train, x_test and y_test."
        )
    if len({"clients" in roles for roles in found.values()}) > 1:
        raise BadSetting(f"{path} has a test set. Give client_train and client_test.")
    return dict(sorted(found.items()))


def _claims(path: Path, key: str, samples: int) -> list[tuple[int, np.ndarray]]:
    """What an array such as ``split``, ``is_test`` or ``test_idx`` says of the samples' parts."""
    part, rest = part_within(key)
    if part is not None and rest in ("idx", "index", "indices"):
        mask = np.zeros(samples, bool)
        mask[_whole(path, key)] = True
        return [(part, mask)]
    is_flag = part is not None and rest in ("", "is", "mask")
    if not is_flag and key.lower() != "split":
        return []
    marks = _whole(path, key)
    if part is not None and marks.shape == (samples,) and np.isin(marks, [0, 1]).all():
        return [(part, marks.astype(bool))]
    names = marks.astype(str)
    found = [(part_named(name), names == name) for name in np.unique(names)[:9]]
    claims = [(part, mask) for part, mask in found if part is not None]
    if marks.shape != (samples,) or len(claims) < len(found):
        wanted = "True or False" if is_flag else "train, val or test"
        raise BadSetting(f"{path}: give {key} {wanted} for each sample, or rename it.")
    return claims


def read_npz(path: Path, **rules: bool) -> Raw:
    """Arrays named like ``x`` and ``y``, or like ``x_train``, ``y_val`` and ``y_test``."""
    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
        named = _by_part(path, keys)
        parts = {}
        for part, roles in named.items():
            others = [_whole(path, roles[role]) for role in ("labels", "clients") if role in roles]
            parts[part] = Part(_rows(path, roles["inputs"]), *others)
        unused = [key for key in keys if not role_of(key)[0]]
        samples = len(parts[TRAIN].labels)
        by_key = {key: _claims(path, key, samples) for key in unused if len(parts) == 1}
        marking = [key for key in by_key if by_key[key]]
        claims = [claim for key in marking for claim in by_key[key]]
        marks = parts_claimed(f"{path}: {listed(marking)}", claims) if claims else None
        raw = joined(path, parts, marks, **rules)

    kind = lay_out(path, raw, part_within(named[TRAIN]["inputs"])[1])
    for part, roles in named.items():
        title = f"{PART_NAMES[part].capitalize()} arrays" if len(named) > 1 else "Arrays"
        raw.told.append(f"{title}: {listed(f'{role} from {key}' for role, key in roles.items())}.")
    if marking:
        raw.told.append(f"Split: by {listed(marking)}.")
    if left_out := [key for key in unused if key not in marking]:
        raw.told.append(f"Left out: {listed(left_out)}.")
    raw.told.append(f"The inputs are read as {kind}.")
    return raw
