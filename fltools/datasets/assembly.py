"""Make a data set of raw samples: standardise them, part them, and say what was read."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fltools.checks import BadSetting
from fltools.clients import has_scarce_classes
from fltools.datasets.parts import PART_NAMES, TEST, TRAIN, VALIDATION
from fltools.datasets.raw import Raw
from fltools.datasets.targets import listed
from fltools.samples import Data, Samples


class Assembled(NamedTuple):
    """A data set, and 16 hexadecimal digits that change with any of its samples."""

    data: Data
    content: str


class _Scale(NamedTuple):
    """A mean and a deviation for each feature, shaped to fit one input."""

    mean: np.ndarray
    std: np.ndarray
    has_flat_feature: bool = False


def _blocks(raw: Raw) -> Iterator[tuple[slice, np.ndarray]]:
    start = 0
    for block in raw.inputs.blocks():
        yield slice(start, start + len(block)), block
        start += len(block)


def _check_finite(raw: Raw, rows: slice, block: np.ndarray) -> None:
    if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
        sample = rows.start + finite.reshape(len(block), -1).all(1).argmin()
        raise BadSetting(
            f"{raw.origin}: sample {sample} has a missing or infinite value. "
            "Fill it in, or remove the sample."
        )


def _fitted_scale(raw: Raw) -> _Scale:
    """From the training samples alone."""
    from sklearn.preprocessing import StandardScaler

    scaler, features = StandardScaler(), raw.inputs.shape[raw.axis]
    for rows, block in _blocks(raw):
        _check_finite(raw, rows, block)
        training = block[raw.targets.parts[rows] == TRAIN]
        if len(training):
            by_feature = np.moveaxis(training, raw.axis, 0).reshape(features, -1)
            scaler.partial_fit(by_feature.astype(float, copy=False).T)
    mean, std = scaler.mean_, scaler.scale_

    # A feature that varies by rounding alone is flat. Its size sets the scale of a test value.
    precision = np.finfo(raw.inputs.dtype if raw.inputs.dtype.kind == "f" else float).eps
    is_flat = (np.sqrt(scaler.var_) <= precision * abs(mean)) | (std != np.sqrt(scaler.var_))
    std[is_flat] = np.maximum(1, abs(mean[is_flat]))
    mean[list(raw.indicators)], std[list(raw.indicators)] = 0, 1
    shape = [-1 if axis == raw.axis else 1 for axis in range(1, len(raw.inputs.shape))]
    return _Scale(mean.reshape(shape), std.reshape(shape), bool(mean[is_flat].any()))


def _as_whole_numbers(mean: Tensor, std: Tensor, inputs: Tensor) -> Tensor:
    return (inputs * std.to(inputs.device) + mean.to(inputs.device)).round().long()


def _filled(raw: Raw, scale: _Scale | None) -> tuple[Tensor, Any]:
    """All the inputs in one tensor, and a checksum of them as they were read."""
    are_integers = raw.inputs.dtype.kind in "iu" and scale is None
    pool = torch.empty(raw.inputs.shape, dtype=torch.int64 if are_integers else torch.float32)
    checksum = hashlib.sha256(f"{raw.inputs.dtype}{raw.inputs.shape}".encode())
    for rows, block in _blocks(raw):
        checksum.update(np.ascontiguousarray(block).view(np.uint8).data)
        if scale is None:  # Otherwise they are pixels, or were checked as the scale was fitted.
            _check_finite(raw, rows, block)
            values = block.astype(np.int64 if are_integers else float)
        else:
            values = block - scale.mean  # In double precision, as the mean is.
            values /= scale.std
        pool[rows] = torch.from_numpy(values)
    return pool, checksum


def _report(raw: Raw, *, standardised: bool) -> str:
    targets = raw.targets
    sizes = np.bincount(targets.parts).tolist()
    samples = ", ".join(f"{n:,} {name}" for name, n in zip(PART_NAMES, sizes, strict=False))
    if targets.is_held_out:
        samples += ". The data names no test set, so a fifth was held out"
    if (targets.parts == VALIDATION).any():
        samples += ". The last are data.validation, which no run trains on"
    lines = [f"Samples: {samples}."]
    for title, codes, names in [
        ("Classes, in all the samples", targets.labels, targets.classes),
        ("Clients", targets.domains, targets.places),
    ]:
        if codes is not None and names:
            counted = (f"{name} ({n:,})" for name, n in zip(names, np.bincount(codes), strict=True))
            lines.append(f"{title}: {listed(counted)}.")
    if targets.renumbered_from:
        lines.append("The classes are numbered from 0, in that order.")
    how = "standardised by the training samples" if standardised else "not standardised"
    size = " × ".join(f"{side:,}" for side in raw.inputs.shape[1:])
    lines += [*raw.told, f"Inputs: {size} numbers a sample, {how}."]
    name = raw.origin.name if isinstance(raw.origin, Path) else "your data"
    return "\n  ".join([f"Read {name}:", *lines])


def assemble(raw: Raw, *, standardise: bool | None = None) -> Assembled:
    """The data set. Without ``standardise``, images run from 0 to 1, and integers stay integers."""
    shape, targets = raw.inputs.shape, raw.targets
    if raw.inputs.dtype.kind not in "fiub" or len(shape) < 2 or 0 in shape:
        raise BadSetting(
            f"{raw.origin} has inputs of shape {shape} and type {raw.inputs.dtype}. "
            "Give numbers, with a row or an image for each sample."
        )
    standardise = raw.standardise if standardise is None else standardise
    white = raw.white or 1
    as_they_are = _Scale(np.zeros(()), np.full((), white))
    scale = _fitted_scale(raw) if standardise else as_they_are
    pool, checksum = _filled(raw, scale if standardise or raw.white else None)
    mean, std = (torch.tensor(value / white, dtype=torch.float32) for value in scale[:2])

    owners = None if targets.domains is None else torch.from_numpy(targets.domains)
    everything = Samples(pool, torch.from_numpy(targets.labels), domains=owners)
    if raw.are_whole and pool.is_floating_point():
        everything.as_whole_numbers = partial(_as_whole_numbers, white * mean, white * std)
    if targets.renumbered_from:
        everything.renumbered_from = targets.renumbered_from
    train, test, validation = (
        everything.subset(np.flatnonzero(targets.parts == part))
        for part in (TRAIN, TEST, VALIDATION)
    )
    data = Data(train, test, targets.classes, targets.places, validation or None, mean, std)
    data = replace(data, features=raw.features, report=_report(raw, standardised=standardise))

    for array in targets.as_read:
        checksum.update(b"none" if array is None else f"{array.dtype}{array.shape}".encode())
        checksum.update(b"" if array is None else np.ascontiguousarray(array).view(np.uint8).data)
    # Format 1 holds wrong results for such samples, under the checksum without this mark.
    if scale.has_flat_feature or has_scarce_classes(data) or targets.is_tidied:
        checksum.update(b"revised")
    return Assembled(data, checksum.hexdigest()[:16])
