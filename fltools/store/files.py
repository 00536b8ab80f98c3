"""The two stored formats: results (npz with JSON inside) and tensors (safetensors)."""

import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fltools.checks import Refusal

FORMAT = 2
RECORD = "__record__"
_ESCAPED = {"file": "./file", "allow_pickle": "./allow_pickle"}  # Arguments of np.savez.
Record = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Unreadable(Refusal, OSError):
    """A file that is cut off, damaged or not ours."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged or is not an fltools file ({cause}).")


class TooNew(Refusal):
    """A file in a format from a later release. It is never overwritten."""


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        _write(scratch, content)
        if not scratch.exists():  # On a disk without locks, another process took it for a scrap.
            _write(scratch, content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scraps(folder: Path) -> None:
    """Delete what a process left that was killed while it wrote. This needs the folder's lock."""
    with suppress(OSError):
        for scrap in folder.glob(".*.tmp"):
            scrap.unlink()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """A damaged file can fail in any way."""
    try:
        yield
    except (TooNew, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(path, error) from None


def _record(path: Path, text: str) -> Record:
    record: Record = json.loads(text)
    if record["format"] > FORMAT:
        raise TooNew(
            f"{path} has format {record['format']}, and this fltools reads up to {FORMAT}. "
            "Upgrade fltools, or point FLTOOLS_CACHE at another folder."
        )
    return record


def write_result(path: Path, arrays: Arrays, record: Record) -> None:
    """Store arrays and their record. The same content always gives the same bytes."""
    text = json.dumps({**record, "format": FORMAT}, sort_keys=True)
    members: dict[str, Any] = {_ESCAPED.get(name, name): array for name, array in arrays.items()}
    members[RECORD] = np.array(text)
    content = io.BytesIO()
    np.savez_compressed(content, **members)
    write_atomically(path, content.getvalue())


def read_result(path: Path) -> tuple[Arrays, Record]:
    """The arrays and the record. Zip's checksums catch damage, and nothing is unpickled."""
    names = {escaped: name for name, escaped in _ESCAPED.items()}
    with _reading(path), np.load(path, allow_pickle=False) as archive:
        arrays = {names.get(member, member): archive[member] for member in archive.files}
        return arrays, _record(path, str(arrays.pop(RECORD)))


def checksum(weights: Mapping[str, torch.Tensor]) -> str:
    """16 hexadecimal digits that tell one set of weights from any other."""
    total = hashlib.sha256()
    for name in sorted(weights):
        total.update(name.encode())
        total.update(weights[name].cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()[:16]


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], record: Record) -> None:
    """Store tensors and their record."""
    # Tied weights share memory, which safetensors refuses.
    plain = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    record = record | {"format": FORMAT, "checksum": checksum(plain), "order": list(plain)}
    write_atomically(path, safetensors.torch.save(plain, {RECORD: json.dumps(record)}))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], Record]:
    """The tensors, in the order in which they were given, and the record."""
    with _reading(path):
        # safe_open opens the path twice, and another process may replace the file in between.
        content = path.read_bytes()
        stored = safetensors.torch.load(content)
        header_length = int.from_bytes(content[:8], "little")
        header = json.loads(content[8 : 8 + header_length])
        record = _record(path, header["__metadata__"][RECORD])
        tensors = {name: stored[name].clone() for name in record.pop("order", sorted(stored))}
        if checksum(tensors) != record["checksum"]:
            raise ValueError("wrong checksum")
        return tensors, record
