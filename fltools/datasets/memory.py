"""Read samples from tensors or arrays, or from a map-style ``Dataset``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from fltools.checks import BadSetting
from fltools.datasets.arrays import Part, joined, role_of
from fltools.datasets.parts import TEST, TRAIN
from fltools.datasets.raw import Raw, Rows, check_size


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Image.Image):
        pixels = np.asarray(value.convert("L" if value.mode == "L" else "RGB"))
        return np.atleast_3d(pixels).transpose(2, 0, 1)
    if torch.is_tensor(value):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    try:
        return np.asarray(value)
    except ValueError:
        raise BadSetting("The samples differ in length. Pad or cut them to one.") from None


def _pair(item: Any, number: int) -> list[np.ndarray]:
    if isinstance(item, Mapping):
        roles = [role_of(key)[0] for key in item]
        if roles.count("inputs") == roles.count("labels") == 1:
            values = list(item.values())
            item = [values[roles.index("inputs")], values[roles.index("labels")]]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise BadSetting(f"Item {number} of the Dataset is no pair. Return an input and a label.")
    inputs, label = _array(item[0]), _array(item[1])
    if len(item) > 2 and label.size > 1:  # As in (tokens, attention mask, label).
        raise BadSetting(
            f"The Dataset's items have {len(item)} parts, and the second is no class. "
            "Return the input and the label alone."
        )
    return [inputs, label]


def _items(dataset: Any) -> Part:
    first, first_label = _pair(dataset[0], 0)
    check_size("The Dataset", (len(dataset), *first.shape))
    inputs, labels = np.empty((len(dataset), *first.shape), first.dtype), []
    for i in range(len(dataset)):
        own, label = _pair(dataset[i], i) if i else (first, first_label)
        if (own.shape, label.shape) != (first.shape, first_label.shape):
            raise BadSetting(
                f"Item {i} of the Dataset has the shape {own.shape}, and item 0 has "
                f"{first.shape}. Resize them in a transform, and give each one label."
            )
        inputs = inputs.astype(np.promote_types(inputs.dtype, own.dtype), copy=False)
        inputs[i] = own
        labels.append(label)
    return Part(Rows.of(inputs), np.stack(labels))


def _part(given: Any) -> Part:
    if isinstance(given, tuple) and len(given) in (2, 3):
        check_size("The data", getattr(given[0], "shape", ()))
        inputs, *others = map(_array, given)
        return Part(Rows.of(inputs), *others)
    if isinstance(given, torch.utils.data.DataLoader):
        raise BadSetting("Cannot load a DataLoader. Give its Dataset, loader.dataset.")
    if hasattr(given, "to_csv"):
        raise BadSetting("Cannot load a data frame. Save it with to_csv, and give the path.")
    if isinstance(given, Mapping):
        raise BadSetting(
            f"Cannot load a {type(given).__name__}. Give a tuple of its inputs and its labels."
        )
    if not (hasattr(given, "__len__") and hasattr(given, "__getitem__") and len(given)):
        raise BadSetting(
            f"Cannot load this {type(given).__name__}. Give a name, a path, a tuple of inputs and "
            "labels, or a Dataset that has a length and at least one item."
        )
    return _items(given)


def read_memory(train: Any, test: Any = None, **rules: bool) -> Raw:
    """Tuples of arrays or tensors, or map-style data sets. Their order and layout are kept."""
    parts = {TRAIN: _part(train)} | ({} if test is None else {TEST: _part(test)})
    raw = joined("The data", parts, None, **rules)
    raw.standardise = raw.inputs.dtype == np.uint8
    return raw
