import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torchvision.transforms import ToTensor

import fltools
from fltools.checks import BadSetting

IMAGES, LABELS = (
    np.random.default_rng(0).integers(256, size=(10, 5, 6, 3), dtype="uint8"),
    np.arange(10) % 2,
)


@pytest.mark.parametrize(
    ("arrays", "shape", "tested"),
    [
        ({"X": IMAGES, "y": LABELS + 1}, (3, 5, 6), 2),
        ({"x": np.tile(IMAGES[:, :, :5], 4), "y": LABELS}, (12, 5, 5), 2),
        ({"images": IMAGES[..., 0], "labels": LABELS[:, None]}, (1, 5, 6), 2),
        ({"x_train": IMAGES[:, 0, 0], "y_train": LABELS.astype(str),
          "x_test": IMAGES[:3, 0, 0], "y_test": LABELS[:3].astype(str)}, (3,), 3),
    ],
)  # fmt: skip
def test_an_npz_is_read_under_its_usual_names(tmp_path, arrays, shape, tested):
    np.savez_compressed(tmp_path / "d.npz", **arrays)
    data = fltools.load(tmp_path / "d.npz")
    assert (data.train.shape, len(data.test), len(data.classes)) == (shape, tested, 2)
    assert data.train.inputs.std().item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES, "arr_1": LABELS}, "Name its arrays x and y"),
        ({"x": IMAGES, "y": LABELS[:9]}, "one label for each input"),
        ({"x": IMAGES, "y": np.eye(2)[LABELS]}, "not a one-hot row"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled objects, which are never opened"),
        ({"x": np.where(IMAGES[:, 0] == IMAGES[4, 0], np.nan, 1), "y": LABELS}, "missing or inf"),
        ({"x": IMAGES, "y": LABELS, "test_idx": [3, 10]}, "out of bounds"),
        ({"x": IMAGES[:, :3], "y": LABELS}, "first or last"),
    ],
)
def test_a_doubtful_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(BadSetting, match=f"d.npz.*{message}"):
        fltools.load(tmp_path / "d.npz")


X, Y = np.arange(40.0).reshape(20, 2) / 2, np.arange(20) % 2


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X[:14], "y": Y[:14], "x_val": X[14:], "y_val": Y[14:]},
        {"Xtrain": np.asfortranarray(X[:14]), "ytrain": Y[:14], "testX": X[14:], "testY": Y[14:]},
        {"x": X, "y": Y, "is_test": np.arange(20) >= 14},
        {"x": X, "y": Y, "train_idx": np.arange(14), "test_idx": np.arange(14, 20)},
        {"x": X, "y": Y, "test_idx": np.arange(20) >= 14},
        {"x": X, "y": Y, "test_idx": np.arange(-6, 0)},
        {"x": X, "y": Y, "split": np.repeat(["train", "test"], [14, 6])},
    ],
)
def test_an_npzs_own_split_is_kept_and_an_unused_array_is_named(tmp_path, arrays):
    np.savez(tmp_path / "d.npz", **arrays, ages=Y)
    data = fltools.load(tmp_path / "d.npz", standardise=False)
    assert data.test.inputs.tolist() == X[14:].tolist()
    assert "Left out: ages." in data.report


def test_an_npzs_validation_set_is_scaled_by_the_training_set(tmp_path):
    parts = {"train": slice(10), "val": slice(10, 14), "test": slice(14, 20)}
    arrays = {
        f"{n}_{part}": a[rows] for n, a in [("x", X), ("y", Y)] for part, rows in parts.items()
    }
    np.savez(tmp_path / "d.npz", **arrays)
    expected = (X[10:14] - X[:10].mean(0)) / X[:10].std(0)
    np.testing.assert_allclose(
        fltools.load(tmp_path / "d.npz").validation.inputs, expected, rtol=1e-6
    )


@pytest.mark.parametrize("axis", [1, 2])
def test_a_series_in_mixed_units_has_each_feature_standardised(tmp_path, axis):
    series = np.random.default_rng(0).normal([0, 101_000, 5], [0.01, 900, 1], size=(50, 12, 3))
    np.savez(tmp_path / "d.npz", x=np.moveaxis(series, 2, axis), y=np.arange(50) % 2)
    by_feature = fltools.load(tmp_path / "d.npz").train.inputs.movedim(axis, 0).flatten(1)
    np.testing.assert_allclose(by_feature.std(1, correction=0), [1, 1, 1], rtol=1e-4)


def test_a_square_series_is_asked_about_and_real_digits_are_images(tmp_path):
    series = np.random.default_rng(0).normal(0, [1, 1, 1000], size=(50, 3, 3))
    np.savez(tmp_path / "d.npz", x=series, y=np.arange(50) % 2)
    with pytest.raises(BadSetting, match="Name the array images or series"):
        fltools.load(tmp_path / "d.npz")
    np.savez(tmp_path / "d.npz", series=series, y=np.arange(50) % 2)
    assert fltools.load(tmp_path / "d.npz").std.shape == (1, 3)
    np.savez(tmp_path / "d.npz", x=load_digits().images / 16, y=load_digits().target)
    assert fltools.load(tmp_path / "d.npz").train.shape == (1, 8, 8)


def test_images_load_as_to_tensor_gives_them_and_the_constants_lead_back(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    plain = fltools.load(tmp_path / "d.npz", standardise=False)
    torch.testing.assert_close(plain.train.inputs, torch.stack(list(map(ToTensor(), IMAGES))))
    for name in [tmp_path / "d.npz", "digits"]:
        data, plain = fltools.load(name), fltools.load(name, standardise=False)
        torch.testing.assert_close(data.test.inputs * data.std + data.mean, plain.test.inputs)
        assert (plain.train.inputs.min(), plain.train.inputs.max()) == (0, 1)
