"""Read a folder of images, at one size and in one set of channels."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL
from PIL import Image, ImageOps

from fltools.checks import BadSetting, whole
from fltools.datasets.folders import places_of
from fltools.datasets.parts import TRAIN
from fltools.datasets.raw import Raw, Rows, check_size
from fltools.datasets.targets import targets_of
from fltools.store import reads, settings
from fltools.store.files import write_atomically
from fltools.store.keys import digest

SIDE, LARGEST_KEPT = 32, 64
_WHITE = 65535  # Pixels are handed on at 16 bits.
_DRAFT = 256  # A large JPEG is decoded at a fraction of its size, with at least this side.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM"]


@dataclass(frozen=True)
class _Form:
    """What the files' headers say about how to read them all."""

    shape: tuple[int, int, int]
    dtype: str
    sizes: frozenset[tuple[int, int]]
    see_through: tuple[Path, ...]


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(file, formats=_FORMATS) as image,
        ):
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError, Warning) as error:
        raise BadSetting(
            f"{file} is not a readable image ({error}). Save it as PNG or JPEG, or remove it."
        ) from None


def _depth(image: Image.Image) -> str:
    """The type that holds the image's pixels. Signed and real ones have no fixed white."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return "uint16"
    return "float32" if image.mode in ("I", "F") else "uint8"


def _form(root: Path, files: Sequence[Path], side: int | None) -> _Form:
    sizes, channels, see_through = set(), 1, []
    example_of: dict[str, Path] = {}
    for file in files:
        with _opened(file) as image:
            sizes.add(image.size)
            channels = max(channels, 1 if Image.getmodebase(image.mode) == "L" else 3)
            example_of[_depth(image)] = file
            see_through += [file] * image.has_transparency_data
            pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        if pages > 1:
            raise BadSetting(f"{file} is a stack of {pages} images. Save such data as an .npz.")
        width, height = image.size
        is_kept = side is None and len(sizes) == 1 and max(width, height) <= LARGEST_KEPT
        shape = (channels, height, width) if is_kept else (channels, side or SIDE, side or SIDE)
        check_size(root, (len(files), *shape))
    if "float32" in example_of and len(example_of) > 1:
        one, other = example_of.pop("float32"), example_of.popitem()[1]
        raise BadSetting(
            f"{one} has signed or real pixels, and {other} has none, so they have no scale in "
            "common. Save all the images in one way."
        )
    dtype = max(example_of, key=lambda name: np.dtype(name).itemsize)
    return _Form(shape, dtype, frozenset(sizes), tuple(see_through))


def _on(background: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))


def _vanishes_on_white(file: Path) -> bool:
    with _opened(file) as image:
        white, grey = (np.ptp(np.asarray(_on(c, image).convert("L"))) for c in ("white", "grey"))
    return bool(white < grey / 4)


def _pixels(file: Path, form: _Form, background: str) -> np.ndarray:
    channels, height, width = form.shape
    with _opened(file) as opened:
        opened.draft(None, (max(_DRAFT, 2 * width),) * 2)
        depth, image = _depth(opened), ImageOps.exif_transpose(opened)
        if depth != "uint8":  # Converting to 8 bits would clip them.
            deep = Image.fromarray(np.asarray(image, np.float32))
            pixels = np.asarray(deep.resize((width, height), Image.Resampling.BILINEAR))
            return pixels if depth == "float32" else pixels.round()
        image = _on(background, image) if image.has_transparency_data else image.convert("RGB")
        image = image.convert("L" if channels == 1 else "RGB")
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized, form.dtype).reshape(height, width, channels).transpose(2, 0, 1)
    return pixels if form.dtype == "uint8" else pixels * (_WHITE // 255)


def _decoded(files: Sequence[Path], form: _Form, background: str) -> np.ndarray:
    inputs = np.empty((len(files), *form.shape), form.dtype)
    for i, file in enumerate(files):
        inputs[i] = _pixels(file, form, background)
    return inputs


@reads.unwatched()  # Opening the files for their headers has counted them.
def _decoded_once(files: Sequence[Path], form: _Form, background: str) -> np.ndarray:
    """Photos are slow to decode and small afterwards, so other processes find them in the cache."""
    states = [reads.state_of(f"file:{file}") for file in [__file__, *files]]
    key = digest([states, form.shape, PIL.__version__])
    kept = settings.current().cache / "images" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(kept, allow_pickle=False)
    inputs, content = _decoded(files, form, background), io.BytesIO()
    np.save(content, inputs)
    with suppress(OSError):
        write_atomically(kept, content.getvalue())
    return inputs


def read_images(root: Path, *, image_size: int | None = None, **rules: bool) -> Raw:
    """The images, with the classes, domains and parts that their folders name."""
    side = None if image_size is None else whole("image_size", image_size, most=4096)
    places, told = places_of(root)
    files = list(places)
    names = np.array([place.names for place in places.values()])
    parts = np.array([place.part or TRAIN for place in places.values()])
    domains = names[:, 0] if names.shape[1] == 2 else None
    targets = targets_of(root, names[:, -1], domains, parts, **rules)

    form = _form(root, files, side)
    background = "grey" if any(map(_vanishes_on_white, form.see_through)) else "white"
    _, height, width = form.shape
    largest = max(form.sizes, key=max)
    are_photos = max(largest) > max(_DRAFT, 4 * width)
    inputs = Rows.of((_decoded_once if are_photos else _decoded)(files, form, background))
    if form.dtype == "uint8":
        inputs = inputs.map(lambda block: block.astype(np.uint16) * (_WHITE // 255))

    if form.sizes != {(width, height)}:
        told.append(
            f"Images of up to {largest[0]:,} × {largest[1]:,} pixels are scaled to "
            f"{width} × {height}. For another size, give image_size."
        )
    if form.see_through:
        told.append(f"Whatever is transparent is {background}.")
    return Raw(root, inputs, targets, told, white=None if form.dtype == "float32" else _WHITE)
