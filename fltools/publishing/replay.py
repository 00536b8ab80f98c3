"""Check a run by training its first rounds again and comparing where they lead."""

from dataclasses import replace

import numpy as np
import torch

from fltools.experiments.files import Record
from fltools.experiments.run import Run, prepare
from fltools.experiments.training import replayed_rounds, trained
from fltools.federated.fedavg import FedAvg
from fltools.federated.per_fedavg import PerFedAvg
from fltools.federated.rounds import federate
from fltools.seeding import fixed_arithmetic, stream
from fltools.weights import Weights

_DIRECTIONS = 16


def run_from(settings: Record) -> Run:
    """The run that has these canonical settings."""
    fields, algorithm = dict(settings), dict(settings["algorithm"])
    del fields["kind"]
    kind = {"FedAvg": FedAvg, "PerFedAvg": PerFedAvg}[algorithm.pop("kind")]
    return Run(**fields | {"algorithm": kind(**algorithm)})


def _sketch(run: Run, weights: Weights) -> list[float]:
    """The way from the initial weights, projected on a few fixed random directions.

    Rounding errors grow over whole epochs until only the way's length can be compared.
    BatchNorm's statistics are left out, as not even their length can be.
    """
    start = {name: p.detach() for name, p in prepare(run).model.named_parameters()}
    way = torch.cat([(weights[name] - start[name]).flatten().double() for name in start]).numpy()
    if run.algorithm.steps is None:
        return [float(np.linalg.norm(way))]
    directions = (stream(0, "sketch", i).standard_normal(len(way)) for i in range(_DIRECTIONS))
    return [float(direction @ way) for direction in directions]


def recorded(run: Run) -> list[float]:
    """A sketch of the run's first rounds, from the cache's checkpoint of its training."""
    return _sketch(run, trained(run, at=replayed_rounds(run)))


@fixed_arithmetic()
def replayed(run: Run) -> list[float]:
    """The same sketch, from training those rounds now."""
    _, clients, model = prepare(replace(run, device="cpu"))
    weights, rounds = model.state_dict(), replayed_rounds(run)
    for state in federate(
        model, clients, run.algorithm, rounds=rounds, fraction=run.fraction, seed=run.training_seed
    ):
        weights = state.weights
    return _sketch(run, weights)
