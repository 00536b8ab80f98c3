import numpy as np
import pytest
import torch
from PIL import Image

import fltools
from fltools.checks import BadSetting
from fltools.datasets import images, loading


def folder(root, *places, size=(8, 6), count=5):
    for place in places:
        (root / place).mkdir(parents=True)
        for i in range(count):
            Image.new("L", size, 40 * i).save(root / place / f"{i}.png")
    return root


@pytest.mark.parametrize(
    ("places", "sizes", "domains"),
    [
        (["cat", "dog"], (8, 2), ()),
        (["Train/cat", "Train/dog", "test/dog", "val/cat"], (10, 5), ()),
        (["train/cat", "train/dog", "val/cat"], (10, 5), ()),
        (["training_set/cat", "training_set/dog", "test_set/dog"], (10, 5), ()),
        (["seg_train/cat", "seg_train/dog", "seg_test/dog"], (10, 5), ()),
        (["TrainImages/cat", "TrainImages/dog", "val2017/dog"], (10, 5), ()),
        (["cat/images", "cat/masks", "dog/images", "dog/masks"], (8, 2), ()),
        (["cat/cat", "cat/cat GT", "dog/dog", "dog/dog GT"], (8, 2), ("cat", "dog")),
        (["train station/cat", "zoo/dog"], (8, 2), ("train station", "zoo")),
        (["photo/cat", "photo/dog", "sketch/cat"], (12, 3), ("photo", "sketch")),
        (["photo/train/cat", "photo/test/cat", "train/sketch/dog"], (10, 5), ("photo", "sketch")),
    ],
)
def test_each_layout_of_images_is_read(tmp_path, places, sizes, domains):
    data = fltools.load(folder(tmp_path / "d", *places))
    assert (data.classes, data.domains, data.train.shape) == (("cat", "dog"), domains, (1, 6, 8))
    assert (len(data.train), len(data.test)) == sizes


def test_mixed_images_are_brought_to_one_form_and_stray_files_ignored(tmp_path):
    root = folder(tmp_path / "d", "train/black", "train/white", "test/white", count=0)
    whites = {
        "a.JPG": Image.new("RGB", (90, 50), "white"),
        "b.png": Image.new("RGBA", (7, 7), (0, 0, 0, 0)),
        "c.bmp": Image.new("L", (40, 40), 255),
        "d.png": Image.new("I;16", (9, 9), 65535),
    }
    for name, image in whites.items():
        image.save(root / "train/white" / name)
        image.save(root / "test/white" / name)
        Image.new("I;16", (9, 9), 256).save(root / "train/black" / f"{name}.png")
    for stray in [".DS_Store", "train/white/._a.JPG", "train/white/Thumbs.db", "README.txt"]:
        (root / stray).write_text("x")
    data = fltools.load(root)
    wanted = (2.0 * data.train.labels - 1).view(-1, 1, 1, 1).expand(8, 3, 32, 32)
    torch.testing.assert_close(data.train.inputs, wanted)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("cat/cut.png", r"cut\.png is not a readable image"),
        ("cat/phone.HEIC", r"phone\.HEIC is not a readable image"),
        ("loose.png", r"loose\.png has no clear class"),
        ("cat/more/x.png", "lie in different layouts"),
    ],
)
def test_a_broken_or_misplaced_image_is_named(tmp_path, extra, message):
    root = folder(tmp_path / "d", "cat", "dog")
    (root / extra).parent.mkdir(exist_ok=True)
    (root / extra).write_bytes((root / "cat/1.png").read_bytes()[:45])
    with pytest.raises(BadSetting, match=message):
        fltools.load(root)


def test_validation_images_are_kept_and_any_name_can_be_a_class(tmp_path):
    classes = ["__background__", "masks", "train"]
    places = [f"{part}/{name}" for part in ("train", "val", "test") for name in classes]
    data = fltools.load(folder(tmp_path / "d", *places, "__MACOSX/train/x"))
    assert (data.classes, len(data.validation)) == (tuple(classes), 15)
    assert "15 validation" in data.report


def test_masks_beside_their_images_are_left_out_and_counted(tmp_path):
    root = folder(tmp_path / "d", "cat", "dog")
    Image.new("L", (8, 6)).save(root / "cat/1_mask.png")
    assert "Left out: 1 masks" in fltools.load(root).report


def two_classes(root, first, second, suffix):
    for name, image in [("a", first), ("b", second)]:
        (root / name).mkdir(parents=True)
        for i in range(5):
            image.save(root / name / f"{i}.{suffix}")
    return root


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_signed_pixels_keep_their_values(tmp_path, dtype):
    ramp = np.arange(-1000, -984).reshape(4, 4)
    pictures = [Image.fromarray(values.astype(dtype)) for values in (ramp, ramp + 500)]
    data = fltools.load(two_classes(tmp_path / "d", *pictures, "tif"), standardise=False)
    np.testing.assert_array_equal(data.train.inputs[0, 0], ramp)


@pytest.mark.parametrize("ink", ["white", "black"])
def test_strokes_on_transparency_stay_visible(tmp_path, ink):
    pictures = [Image.new("RGBA", (8, 8), (0, 0, 0, 0)) for _ in range(2)]
    pictures[0].paste(ink, (0, 0, 8, 2))
    pictures[1].paste("black", (0, 0, 2, 8))
    data = fltools.load(two_classes(tmp_path / "d", *pictures, "png"), standardise=False)
    inputs = data.train.inputs
    assert ((inputs[:, 0, 0, 0] - inputs[:, 0, 7, 7]).abs() > 0.45).all()
    assert len(inputs[:, 0, 7, 7].unique()) == 1  # The background says nothing of the class.


def test_photos_are_decoded_small_and_once_at_a_size_that_is_told(tmp_path, monkeypatch):
    photos = [Image.new("RGB", (2400, 2100), colour) for colour in ("red", "blue")]
    root, decoded = two_classes(tmp_path / "d", *photos, "jpg"), []
    transpose = images.ImageOps.exif_transpose
    monkeypatch.setattr(
        images.ImageOps, "exif_transpose", lambda im: decoded.append(im.size) or transpose(im)
    )
    run = fltools.Run(
        algorithm=fltools.FedAvg(steps=1), rounds=1, dataset=root, clients=2, image_size=48
    )
    loading.at_hand.clear()  # As in another process.
    data = fltools.prepare(run).data
    assert (data.train.shape, decoded) == ((3, 48, 48), [(300, 263)] * 10)
    assert "2,400 × 2,100 pixels are scaled to 48 × 48" in data.report

    photos[1].save(root / "a/0.jpg")
    assert not torch.equal(fltools.load(root, image_size=48).train.inputs, data.train.inputs)


def test_patients_below_their_classes_are_not_taken_for_classes(tmp_path):
    places = [f"{['well', 'ill'][k % 2]}/P{k}" for k in range(6)]
    with pytest.raises(BadSetting, match="may be patients"):
        fltools.load(folder(tmp_path / "d", *places, count=2))
