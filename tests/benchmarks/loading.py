"""The time and the memory that loading a reader's files takes, each in a new process."""

import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import fltools

IMAGES = 120_000
LABELS = np.arange(IMAGES) % 10


def grey_images() -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32), dtype=np.uint8)


def png_files(path: Path) -> None:
    for label in range(10):
        (path / str(label)).mkdir(parents=True)
    for i, pixels in enumerate(grey_images()):
        Image.fromarray(pixels).save(path / str(LABELS[i]) / f"{i}.png", compress_level=0)


def photos(path: Path) -> None:
    """Smooth colours with some grain, which make a JPEG of a camera's size."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(256, size=(300, 400, 3), dtype=np.uint8))
    photo = coarse.resize((4000, 3000), Image.Resampling.BICUBIC)
    for i in range(20):
        (path / str(i % 2)).mkdir(parents=True, exist_ok=True)
        photo.save(path / str(i % 2) / f"{i}.jpg", quality=90)


def table(rows: int, *, mixed: bool) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 40)).round(4)).add_prefix("f")
    if mixed:
        frame["patient_id"] = np.arange(rows)
        frame["sex"] = rng.choice(["female", "male", None], rows)
        frame["ward"] = rng.choice(list("abcdef"), rows)
        frame["f0"] = frame["f0"].mask(rng.random(rows) < 0.1)
    return frame.assign(label=rng.choice(["well", "ill"], rows))


def pixels() -> pd.DataFrame:
    """Many short numbers, as in MNIST."""
    bytes_ = grey_images()[:45_000].reshape(45_000, -1)
    return pd.DataFrame(bytes_ * (bytes_ > 230)).add_prefix("pixel").assign(label=LABELS[:45_000])


FILES: dict[str, Callable[[Path], None]] = {
    "numbers.csv": lambda path: table(335_000, mixed=False).to_csv(path, index=False),
    "mixed.csv": lambda path: table(320_000, mixed=True).to_csv(
        path, sep=";", decimal=",", index=False
    ),
    "pixels.csv": lambda path: pixels().to_csv(path, index=False),
    "bytes.npz": lambda path: np.savez(path, x=grey_images(), y=LABELS),
    "floats.npz": lambda path: np.savez(path, x=grey_images().astype(np.float32), y=LABELS),
    "small-images": png_files,
    "photos": photos,
}


def measured(path: Path) -> tuple[float, int, int]:
    """The seconds, the peak bytes beyond those of the libraries, and the bytes of the inputs."""
    with tempfile.TemporaryDirectory() as scratch:  # The first load imports the libraries.
        table(50, mixed=True).to_csv(warm_up := Path(scratch) / "t.csv")
        fltools.load(warm_up)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    data = fltools.load(path)
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    numbers = (len(data.train) + len(data.test)) * np.prod(data.train.shape)
    return seconds, max(sizes) - sizes[0], 4 * numbers


def in_a_new_process(path: Path) -> tuple[float, int, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), silence) as fresh:
        return fresh.submit(measured, path).result()


def loading() -> None:
    """The data's size is that of its inputs as float32, or that of a CSV file if it is larger."""
    for name, write in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / name)
            repeats = 1 if path.is_dir() else 3
            seconds, peak, size = np.median([in_a_new_process(path) for _ in range(repeats)], 0)
            if name == "photos":
                print(f"Loading photos of 12 megapixels: {seconds / 20:.3f} s each", flush=True)
                continue
            is_table = path.suffix == ".csv"
            sizes = f"a file of {path.stat().st_size / 1e6:.0f} MB, " * is_table
            sizes += f"{size / 1e6:.0f} MB of inputs"
            size = max(size, path.stat().st_size if is_table else 0)
        is_met = peak < 2 * size and (seconds < 5 or not is_table)
        found = f"{seconds:.1f} s, {peak / size:.2f} times its memory"
        target = f"target under 2 times{' and 5 s' * is_table}, {'met' if is_met else 'MISSED'}"
        print(f"Loading {name} ({sizes}): {found}; {target}", flush=True)


def silence() -> None:
    """The reports would bury the figures."""
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
