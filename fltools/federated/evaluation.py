"""Loss and accuracy of a model, as it is and after a client has adapted it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from fltools.answers import Metric
from fltools.checks import BadSetting, Diverged, positive, whole
from fltools.federated.local import Local
from fltools.losses import cross_entropy, fitted
from fltools.samples import Client, Loss, Samples, check_clients, check_samples
from fltools.scoring import Score, Scorer, WithMetric
from fltools.seeding import draw_seed, seeded, stream
from fltools.weights import Weights, copy_of, is_stable, load_into
from fltools.working import fresh_copy, working_copy


class _Scores(NamedTuple):
    loss: np.ndarray
    accuracy: np.ndarray


class Scores(WithMetric, _Scores):
    """The ``loss``, the ``accuracy`` and any ``metric``, each with one entry a client."""


def evaluate(
    model: nn.Module,
    samples: Samples,
    *,
    weights: Mapping[str, Tensor] | None = None,
    loss: Loss = cross_entropy,
    metric: Metric | None = None,
) -> Score:
    """Score ``model``, or its architecture with ``weights``, in evaluation mode.

    Args:
        loss: Maps outputs and labels to their mean loss. It gets all the samples at once.
        metric: A function of all the outputs and labels, or one of scikit-learn's such as
            ``f1_score``. Its value is the result's ``metric``.
    """
    check_samples(samples)
    (row,) = Scorer(model, samples).scores(weights, [samples], loss, metric).tolist()
    return Score(*row[:2]).with_metric(row[2] if metric else None)


def _descend(local: Local, steps: int, lr: float, batch_size: int) -> Weights:
    lr = positive("lr", lr, zero=True)
    batch_size = whole("batch_size", batch_size)
    with seeded(draw_seed(local.rng), local.device):
        for _ in range(whole("steps", steps, least=0)):
            local.move(local.gradient(local.draw(batch_size)), -lr)
    if not is_stable(local.parameters):
        raise Diverged("in adaptation")
    return copy_of(local.model.state_dict())


def adapt(
    model: nn.Module,
    samples: Samples,
    *,
    weights: Mapping[str, Tensor] | None = None,
    steps: int = 1,
    lr: float = 0.01,
    batch_size: int = 40,
    seed: int = 0,
    loss: Loss = cross_entropy,
) -> Weights:
    """The weights after ``steps`` steps of SGD on ``samples``. The seed alone picks the batches."""
    check_samples(samples)
    worker = working_copy(model, samples, training=True, weights=weights, seed=seed)
    local = Local(worker, samples, fitted(loss), stream(seed, "adapt"))
    return _descend(local, steps, lr, batch_size)


def evaluate_clients(
    model: nn.Module,
    clients: Sequence[Client],
    *,
    weights: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]] | None = None,
    steps: int = 0,
    lr: float = 0.01,
    batch_size: int = 40,
    seed: int = 0,
    loss: Loss = cross_entropy,
    metric: Metric | None = None,
) -> Scores:
    """Each client's score on its own test set, after ``steps`` steps on its own training set.

    With one seed, every model is adapted on the same batches. An empty test set scores NaN.

    Args:
        weights: One set for everybody, or a list with each client's, such as a round's
            ``personal_models``.
    """
    check_clients(clients)
    by_client = weights if isinstance(weights, Sequence) else [weights] * len(clients)
    if len(by_client) != len(clients):
        raise BadSetting(f"There are {len(by_client)} models for {len(clients)} clients.")
    table = np.full((len(clients), 3), np.nan)
    tested = [k for k, client in enumerate(clients) if len(client.test)]
    scores = Scores(table[:, 0], table[:, 1]).with_metric(table[:, 2] if metric else None)
    if not tested:
        return scores

    example = clients[tested[0]].test
    scorer = Scorer(model, example)
    adapting = whole("steps", steps, least=0) > 0
    template = working_copy(model, example, training=True) if adapting else model
    for k in tested:
        own = by_client[k]
        if adapting:
            worker = fresh_copy(template)
            if own is not None:
                load_into(worker, own)
            rng = stream(draw_seed(stream(seed, "client", k)), "adapt")
            local = Local(worker, clients[k].train, fitted(loss), rng)
            own = _descend(local, steps, lr, batch_size)
        try:
            (table[k],) = scorer.scores(own, [clients[k].test], loss, metric)
        except Exception as error:
            error.add_note(f"This was on client {k}'s test set.")
            raise
    return scores
