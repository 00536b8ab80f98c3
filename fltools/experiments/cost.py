"""About how long a run will take on this machine."""

import math
import time
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from fltools.checks import Elsewhere
from fltools.data.loading import source_of
from fltools.data.samples import Client, Samples
from fltools.experiments.run import Run, make_model
from fltools.federated.fedavg import FedAvg
from fltools.federated.per_fedavg import PerFedAvg
from fltools.federated.rounds import federate, participants
from fltools.seeding import fixed_arithmetic

_TIMED_STEPS = 6


@cache
def _seconds_a_step(sketch: Run, device: str) -> float:
    """Time a few steps on noise, which needs no data set."""
    count, shape = sketch.algorithm.batch_size, source_of(sketch.dataset).shape
    noise = torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))
    blank = Samples(noise, torch.zeros(count, dtype=torch.long))
    model = make_model(sketch, shape, source_of(sketch.dataset).classes).to(device)
    loop = federate(model, [Client(blank, blank)], sketch.algorithm, rounds=4)
    with fixed_arithmetic():
        ends = [time.perf_counter() for _ in loop]  # The first round, which compiles, is left out.
    return float(np.median(np.diff(ends))) / _TIMED_STEPS


def _client_size(run: Run) -> int:
    samples = run.subset or source_of(run.dataset).training_samples
    return run.client_size or math.ceil(samples / run.clients)


def seconds_a_round(run: Run) -> float:
    """The time that one round of the run takes on one core."""
    algorithm, size = run.algorithm, _client_size(run)
    epochs = algorithm.epochs if isinstance(algorithm, FedAvg) else None
    samples = epochs * size if epochs else (algorithm.steps or 0) * min(algorithm.batch_size, size)
    active = 1 if run.alone is not None else participants(run.clients, run.fraction)
    return active * samples * seconds_a_sample(run)


def seconds_a_sample(run: Run) -> float:
    """The time of one local step, divided by its batch size."""
    algorithm, batch = run.algorithm, min(run.algorithm.batch_size, max(2, _client_size(run)))
    brief: FedAvg | PerFedAvg
    if isinstance(algorithm, FedAvg):
        brief = FedAvg(steps=_TIMED_STEPS, batch_size=batch, momentum=algorithm.momentum)
    else:
        brief = PerFedAvg(steps=_TIMED_STEPS, batch_size=batch, variant=algorithm.variant)
    sketch = replace(
        run,
        algorithm=brief,
        rounds=0,
        seed=0,
        draw=0,
        initialisation=0,
        pretrained=False,
        partition="iid",
        alpha=None,
        client_size=None,
        alone=None,
    )
    return (
        _seconds_a_step(sketch, "cpu" if isinstance(run.device, Elsewhere) else run.device) / batch
    )


def duration(seconds: float) -> str:
    """A length of time in round figures."""
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
