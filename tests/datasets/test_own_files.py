import zipfile

import numpy as np
import pytest
import torch

import fltools
from fltools.checks import BadSetting
from fltools.datasets import raw, sheet


def test_many_small_clients_get_a_fair_test_set_and_can_be_cut_afresh():
    rng = np.random.default_rng(0)
    data = fltools.load((rng.random((2000, 2)), rng.integers(3, size=2000), np.arange(2000) // 5))
    np.testing.assert_allclose(data.test.labels.bincount() / 400, 1 / 3, atol=0.07)
    assert {len(client.test) for client in fltools.natural(data)} == {1}
    clients = fltools.split(data, fltools.dirichlet(data.train.labels, clients=10, alpha=0.1))
    assert min(len(client.test) for client in clients) == 100


def test_too_much_data_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        for name in "xy":
            with archive.open(f"{name}.npy", "w") as member:
                header = {"shape": (10**6, 10**6), "fortran_order": False, "descr": "<f4"}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(BadSetting, match="the limit is 250,000,000"):
        fltools.load(tmp_path / "d.npz")
    monkeypatch.setattr(raw, "MOST_NUMBERS", 479)
    with pytest.raises(BadSetting, match="at least 480 numbers"):
        fltools.load((np.zeros((10, 48)), np.arange(10) % 2))
    monkeypatch.setattr(sheet, "MOST_BYTES", 10)
    with pytest.raises(BadSetting, match="the limit is"):
        (tmp_path / "t.csv").write_text("a,label\n1,x\n2,y\n")
        fltools.load(tmp_path / "t.csv")


@pytest.mark.parametrize("item", [lambda x, y: (x, y), lambda x, y: {"img": x, "label": y}])
def test_a_map_style_dataset_is_taken_as_it_is(item):
    inputs = torch.randn(10, 4)

    class Mine(torch.utils.data.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, i):
            return item(inputs[i], "ba"[i % 2])

    data = fltools.load(Mine(), test=torch.utils.data.Subset(Mine(), [1]))
    assert torch.equal(data.train.inputs, inputs)
    assert (data.classes, data.test.labels.tolist()) == (("a", "b"), [0])


def test_what_is_no_data_set_is_refused(tmp_path):
    (tmp_path / "d.pt").touch()
    for given, message in [
        (tmp_path / "d.pt", "Pickles are never opened"),
        (tmp_path / "gone.csv", "There is no"),
        (tmp_path, "holds no images"),
        ({"data": [1], "target": [1]}, "a tuple of its inputs and its labels"),
        (([[1, 2], [3]], [0, 1]), "differ in length"),
        ([(torch.ones(2), torch.ones(2), 0)], "3 parts, and the second is no class"),
        (iter([]), "Dataset that has a length"),
        ([(torch.ones(2), 0), (torch.ones(3), 1)], "Item 1 of the Dataset has the shape"),
    ]:
        with pytest.raises(BadSetting, match=message):
            fltools.load(given)


def test_a_class_of_one_sample_is_trained_on():
    for size in range(20, 26):  # Wherever the fifth row falls.
        labels = np.append(np.arange(size) % 2, 2)
        assert 2 in fltools.load((np.zeros((size + 1, 2)), labels)).train.labels


@pytest.mark.parametrize("subset", [10, 100, 500])
@pytest.mark.parametrize("labels", [np.arange(1000) % 10, (np.arange(1000) == 501).astype(int)])
def test_a_subset_holds_every_class(tmp_path, labels, subset):
    arrays = {"x": np.random.default_rng(0).random((1000, 2)), "y": labels}
    np.savez(
        tmp_path / "d.npz", **{f"{k}_{p}": a for k, a in arrays.items() for p in ("train", "test")}
    )
    run = fltools.Run(
        algorithm=fltools.FedAvg(steps=1), rounds=1, dataset=tmp_path / "d.npz", subset=subset
    )
    counts = fltools.prepare(run).data.train.labels.bincount().numpy()
    assert counts.sum() == subset
    assert counts.min() >= 1
    np.testing.assert_allclose(counts, np.bincount(labels) * subset / 1000, atol=1)


def test_a_run_says_how_to_give_it_arrays():
    with pytest.raises(BadSetting, match=r"numpy\.savez"):
        fltools.Run(algorithm=fltools.FedAvg(steps=1), rounds=1, dataset=(torch.ones(99, 9),) * 2)


@pytest.mark.parametrize(("labels", "outputs"), [(range(5, 10), 10), ([-1, 1], 1), ([3, 4, 9], 1)])
def test_a_model_for_the_labels_as_they_were_is_refused(labels, outputs):
    data = fltools.load((torch.randn(60, 2).bfloat16(), np.resize(labels, 60)))
    with pytest.raises(BadSetting, match="keep the labels as they are"):
        fltools.evaluate(torch.nn.Linear(2, outputs), data.test)
    assert fltools.evaluate(torch.nn.Linear(2, len(labels)), data.test).loss > 0
