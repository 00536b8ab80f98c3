"""The two stored formats: results (npz with JSON inside) and weights (safetensors)."""

import hashlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from fltools.checks import Refusal
from fltools.weights import Weights

FORMAT = 1
RECORD = "__record__"
Record = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Unreadable(Refusal, OSError):
    """A file that is cut off, damaged or not ours."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged or is not an fltools file ({cause}).")

    def __reduce__(self) -> Any:
        return Refusal, self.args


class TooNew(Refusal):
    """A file in a format from a later release. It is never overwritten."""


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in {**arrays, RECORD: np.array(text)}.items():
            member = io.BytesIO()
            np.save(member, array, allow_pickle=False)
            archive.writestr(
                zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED
            )
    write_atomically(path, content.getvalue())


def read_result(path: Path) -> tuple[Arrays, Record]:
    """The arrays and the record. Zip's checksums catch damage, and nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): np.load(
                    io.BytesIO(archive.read(name)), allow_pickle=False
                )
                for name in archive.namelist()
            }
        return arrays, _record(path, str(arrays.pop(RECORD)))
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise Unreadable(path, error) from None


def checksum(weights: Mapping[str, torch.Tensor]) -> str:
    """16 hexadecimal digits that tell one set of weights from any other."""
    total = hashlib.sha256()
    for name in sorted(weights):
        total.update(name.encode())
        total.update(weights[name].cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()[:16]


def write_weights(path: Path, weights: Weights, record: Record) -> None:
    """Store weights and their record."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    text = json.dumps({**record, "format": FORMAT, "checksum": checksum(tensors)}, sort_keys=True)
    write_atomically(path, safetensors.torch.save(tensors, {RECORD: text}))


def read_weights(path: Path) -> tuple[Weights, Record]:
    """The weights and the record, after comparing checksums."""
    try:
        # safe_open opens the path twice, and another process may replace the file in between.
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        record = _record(path, header["__metadata__"][RECORD])
        weights = {name: tensors[name].clone() for name in sorted(tensors)}
        if checksum(weights) != record["checksum"]:
            raise ValueError("wrong checksum")
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise Unreadable(path, error) from None
    return weights, record
