"""A sweep of runs on one GPU, against a plain PyTorch loop on the same card: ``make gpu``."""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace

from bench import LENET, report
from contenders import with_plain_loop

import fltools
from fltools import FedAvg, Run
from fltools.checks import Refusal, check_device

FULL_VGG = Run(
    algorithm=FedAvg(steps=100, lr=0.01, batch_size=50, momentum=0.9),
    dataset="cifar10", model="vgg11", width=64, rounds=3,
)  # fmt: skip
JOBS = {
    "published": [replace(LENET, rounds=60), FULL_VGG],
    "smoke": [Run(algorithm=FedAvg(steps=2), dataset="digits", model="two-layer", rounds=2)],
}
RUNS, PAIRS, TARGET = 4, 3, 2


@fltools.stored("bench")
def length(run: Run) -> dict:
    return {"length": fltools.vector(fltools.trained(run)).norm().item()}


def compare(run: Run, target: float | None) -> None:
    """The sweep pays for its partitions and checkpoints, and the loop for its rounds alone."""
    _, clients, model = fltools.prepare(run)
    ratios = []
    for pair in range(PAIRS + 1):  # The first is a warm-up, which starts the workers.
        runs = {i: replace(run, seed=RUNS * pair + i) for i in range(RUNS)}
        began = time.perf_counter()
        fltools.sweep(length, runs)
        ours = time.perf_counter() - began
        plain = sum(with_plain_loop(one, model, clients).seconds for one in runs.values())
        ratios.append(plain / ours)
    what = f"{RUNS} runs of {run.model} on {run.device}, against a plain loop"
    report(what, ratios[1:], target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", default="published", choices=JOBS)
    options = parser.parse_args()
    try:
        check_device(options.device)
    except Refusal as error:
        sys.exit(str(error))
    # A smoke run is all start-up, so its speed says nothing.
    target = TARGET if options.scale == "published" else None
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FLTOOLS_CACHE"] = cache
        for job in JOBS[options.scale]:
            compare(replace(job, device=options.device), target)
