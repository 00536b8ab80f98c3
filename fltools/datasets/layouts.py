"""Tell images from series in an array, and find their channels or features."""

from pathlib import Path

import numpy as np

from fltools.checks import BadSetting
from fltools.datasets.raw import Raw

# Names of arrays that say what they hold.
IMAGES = ("images", "image", "img", "imgs")
SERIES = ("series", "sequences", "signals")
TOKENS = ("tokens", "token ids", "input ids")
_CHANNELS = (1, 3, 4)


def _mixes_units(block: np.ndarray, axis: int) -> bool:
    """Whether some slice along the axis varies far less than all, and is no blank border."""
    slices = np.moveaxis(block, axis, 0).reshape(block.shape[axis], -1).astype(float)
    is_busy = (slices != np.median(slices, axis=1, keepdims=True)).mean(1) > 0.5
    return bool((is_busy & (slices.std(1) < slices.std() / 4)).any())


def lay_out(path: Path, raw: Raw, name: str) -> str:
    """Put images' channels first, and find the features of a series. Returns what they are."""
    shape = raw.inputs.shape
    if name in TOKENS:
        raw.white, raw.standardise = None, False
        return "token ids"
    # Bands of any number come last if the two axes before them are the sides of a square.
    has_bands_last = len(shape) == 4 and shape[1] == shape[2] != shape[3] and shape[1] > 4
    if has_bands_last or (len(shape) == 4 and shape[3] in _CHANNELS):
        if shape[1] in _CHANNELS:
            raise BadSetting(
                f"{path}: in the shape {shape}, the channels could be first or last. "
                "Flatten each sample."
            )
        raw.inputs = raw.inputs.map(lambda block: block.transpose(0, 3, 1, 2))
    if len(shape) != 3 or raw.inputs.dtype.kind not in "fiub":
        return "images" if len(shape) == 4 else "features"

    may_be_series = name not in IMAGES and not raw.white
    block = next(raw.inputs.blocks())
    axes = [axis for axis in (2, 1) if may_be_series and _mixes_units(block, axis)]
    if axes and shape[1] == shape[2] and name not in SERIES:
        raise BadSetting(
            f"{path}: inputs of shape {shape[1:]} could be grey images, or series in mixed units. "
            "Name the array images or series, as in images_train."
        )
    if axes or name in SERIES:
        raw.axis, raw.white = min(axes, key=lambda axis: shape[axis], default=2), None
        return f"series, with {shape[raw.axis]} features on axis {raw.axis}"
    raw.inputs = raw.inputs.map(lambda block: block[:, None])
    return "grey images" + may_be_series * " (name the array series if they are not)"
