import gzip
import hashlib
import pickle
import shutil
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import fltools
from fltools.datasets import download, pacs
from fltools.datasets.named import DATASETS


def check_description(name, data):
    source = DATASETS[name]
    assert (data.train.shape, len(data.train)) == (source.shape, source.training_samples)
    assert len(data.classes) == source.classes
    for channel in data.train.subset(range(0, len(data.train), 5)).inputs.unbind(1):
        assert (channel.mean().item(), channel.std().item()) == pytest.approx((0, 1), abs=0.03)


def test_digits_are_as_described(digits):
    check_description("digits", digits)
    assert len(digits.train) + len(digits.test) == 1797


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "total"), [("mnist", 70_000), ("CIFAR-10", 60_000), ("pacs", 9_991)]
)
def test_real_data_is_as_described(name, total):
    data = fltools.load(name)
    check_description(name.lower().replace("-", ""), data)
    assert len(data.train) + len(data.test) == total


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'cifar10'"):
        fltools.load("cifar")


def idx(array):
    header = struct.pack(f">{1 + array.ndim}i", 0x800 + array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server in place of every download address, holding a tiny MNIST."""
    images, labels = idx(np.arange(4 * 784).reshape(4, 28, 28) % 256), idx(np.arange(4))
    files = {
        n: images if "images" in n else labels for n, _ in torchvision.datasets.MNIST.resources
    }
    released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.behaviour == "silent":
                released.wait(30)
                return
            content = files.get(self.path[1:], b"not the archive")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content[:10] if server.behaviour == "cut off" else content)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.behaviour, address = "sound", f"http://127.0.0.1:{server.server_port}/"
    resources = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for kind in (torchvision.datasets.MNIST, torchvision.datasets.FashionMNIST):
        monkeypatch.setattr(kind, "mirrors", [address])
        monkeypatch.setattr(kind, "resources", resources)
    for kind in (torchvision.datasets.CIFAR10, torchvision.datasets.CIFAR100):
        monkeypatch.setattr(kind, "url", f"{address}cifar")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    released.set()
    server.shutdown()
    server.server_close()


def test_offline_says_which_files_go_where(mirror, tmp_path):
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(OSError, match=r"data_batch_1 .*scale=smoke") as error:
        fltools.load("cifar10")
    assert str(tmp_path / "data" / "cifar-10-batches-py") in str(error.value)


def test_fashion_mnist_is_downloaded_by_name(mirror, tmp_path):
    assert fltools.load("Fashion-MNIST").classes[1] == "Trouser"
    assert [path.name for path in tmp_path.glob("data/*/")] == ["FashionMNIST"]


def test_cifar100_is_read_from_its_own_files(mirror, tmp_path, monkeypatch):
    with pytest.raises(OSError, match=r"put train, test and meta .* in .*cifar-100-python"):
        fltools.load("cifar100")
    batch = {"data": np.arange(2 * 3072).reshape(2, -1).astype("uint8"), "fine_labels": [99, 0]}
    names, kind = {"fine_label_names": list(map(str, range(100)))}, torchvision.datasets.CIFAR100
    (tmp_path / "data" / kind.base_folder).mkdir()
    sums = {}
    for name, content in {"train": batch, "test": batch, "meta": names}.items():
        (tmp_path / "data" / kind.base_folder / name).write_bytes(pickle.dumps(content))
        sums[name] = hashlib.md5(pickle.dumps(content)).hexdigest()
    for part in ["train", "test"]:
        monkeypatch.setattr(kind, f"{part}_list", [[part, sums[part]]])
    monkeypatch.setitem(kind.meta, "md5", sums["meta"])
    data = fltools.load("CIFAR-100")
    assert (data.train.shape, data.test.labels.tolist()) == ((3, 32, 32), [99, 0])
    assert len(data.classes) == 100


def test_a_silent_server_is_given_up_on(mirror, monkeypatch):
    mirror.behaviour = "silent"
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(OSError, match=r"timed out.*data_batch_1"):
        fltools.load("cifar10")


def test_a_later_try_mends_a_cut_off_download_or_file(mirror, tmp_path):
    mirror.behaviour = "cut off"
    with pytest.raises(OSError, match="train-images-idx3-ubyte"):
        fltools.load("mnist")
    mirror.behaviour = "sound"
    whole = fltools.load("mnist").train
    assert whole.labels.tolist() == [0, 1, 2, 3]
    unpacked = tmp_path / "data/MNIST/raw/train-images-idx3-ubyte"
    unpacked.write_bytes(unpacked.read_bytes()[:100])
    assert torch.equal(fltools.load("mnist").train.inputs, whole.inputs)


@pytest.fixture
def tiny_pacs(tmp_path):
    for domain in pacs.DOMAINS:
        for name in pacs.CLASSES:
            folder = tmp_path / "data/PACS" / domain / name
            folder.mkdir(parents=True)
            for i, mode in enumerate(["RGB", "L", "RGBA", "P"]):
                Image.new(mode, (20 + i, 50), 40 * i).save(folder / f"{i}.png")
            Image.new("RGB", (227, 227)).save(folder / "4.JPG", "JPEG")
            (folder / ".DS_Store").write_text("x")
            (folder / "._0.png").write_text("x")
    return folder


def test_pacs_is_read_at_any_size_with_a_fifth_held_out(tiny_pacs):
    data = fltools.load("pacs")
    assert (len(data.train), data.train.shape) == (4 * 28, (3, 32, 32))
    assert (data.test.labels + 7 * data.test.domains).tolist() == list(range(28))


def test_a_broken_pacs_image_is_named(tiny_pacs):
    (tiny_pacs / "1.png").write_text("x")
    with pytest.raises(OSError, match=r"1\.png is not a readable image"):
        fltools.load("pacs")


def test_missing_pacs_explains_the_layout():
    with pytest.raises(OSError, match=r"<domain>/<class>.*scale=smoke"):
        fltools.load("pacs")


FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.real_data
@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's package dataset-fashion-mnist")
def test_the_real_fashion_mnist_is_read_from_its_gz_files_and_learnt(tmp_path):
    shutil.copytree(FASHION, tmp_path / "FashionMNIST/raw")
    data = fltools.load("fashion-mnist", folder=tmp_path)
    assert (len(data.train), len(data.test), data.classes[9]) == (60_000, 10_000, "Ankle boot")
    assert (data.mean.item(), data.std.item()) == pytest.approx((0.286, 0.353), abs=1e-3)
    clients = fltools.split(data, fltools.iid(data.train.labels, clients=5))
    model = fltools.TwoLayer(data.train.shape, classes=10)
    *_, last = fltools.federate(model, clients, fltools.FedAvg(steps=50, lr=0.1), rounds=6)
    assert fltools.evaluate(model, data.test, weights=last.weights).accuracy > 0.78
