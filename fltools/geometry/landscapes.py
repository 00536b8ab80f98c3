"""Loss and accuracy along a path and over a plane."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fltools.answers import Metric
from fltools.checks import BadSetting, whole
from fltools.geometry.paths import Path, Plane
from fltools.losses import cross_entropy
from fltools.samples import Loss, Samples
from fltools.scoring import PathScorer, WithMetric, as_sets


class _Landscape(NamedTuple):
    at: np.ndarray
    loss: np.ndarray
    accuracy: np.ndarray


class Landscape(WithMetric, _Landscape):
    """The ``loss``, ``accuracy`` and any ``metric`` at the places ``at``, with a row a test set."""


def _survey(
    weights_at: Callable[..., Mapping[str, Tensor]],
    at: np.ndarray,
    model: nn.Module,
    samples: Samples | Sequence[Samples],
    statistics: Samples | None,
    loss: Loss,
    metric: Metric | None,
) -> Landscape:
    """The scores at values of t, or at pairs on the last axis. One point is held at a time."""
    places = at[:, None] if at.ndim == 1 else at
    sets = as_sets(samples)
    scorer = PathScorer(model, sets[0], statistics)
    scores = np.empty((3, len(sets), *places.shape[:-1]))
    for index in np.ndindex(places.shape[:-1]):
        weights = weights_at(*places[index].tolist())
        scores[:, :, *index] = scorer.scores(weights, sets, loss, metric).T
    losses, accuracies, metrics = scores[:, 0] if isinstance(samples, Samples) else scores
    return Landscape(at, losses, accuracies).with_metric(metrics if metric else None)


def along(
    path: Path,
    model: nn.Module,
    samples: Samples | Sequence[Samples],
    *,
    points: ArrayLike = 11,
    statistics: Samples | None = None,
    loss: Loss = cross_entropy,
    metric: Metric | None = None,
) -> Landscape:
    """Score the weights along a path in ``model``'s architecture, on its device.

    Args:
        samples: A test set or a list of them. Samples that they share are computed once.
        points: How many evenly spaced values of t to take, or the values. An odd number includes
            the middle, where a barrier is usually highest.
        statistics: Training samples, which a model with BatchNorm needs. Its statistics are
            estimated on up to 1,000 of their inputs, afresh at every point, the ends included.
        loss: Maps outputs and labels to their mean loss.
        metric: A further score, as for ``evaluate``.
    """
    at = np.asarray(points, float)
    if at.ndim == 0:
        at = np.linspace(0, 1, whole("points", at.item(), least=2))
    if at.ndim != 1 or not at.size or not ((at >= 0) & (at <= 1)).all():
        raise BadSetting(f"points is {points!r}. Give a count, or a list of values from 0 to 1.")
    return _survey(path, at, model, samples, statistics, loss, metric)


def over(
    plane: Plane,
    model: nn.Module,
    samples: Samples | Sequence[Samples],
    *,
    points: ArrayLike = 17,
    statistics: Samples | None = None,
    loss: Loss = cross_entropy,
    metric: Metric | None = None,
) -> Landscape:
    """Score the weights over a plane. The other arguments are those of ``along``.

    Args:
        points: The side of a grid on which a and b run from -0.5 to 1.5, or any array with
            (a, b) on its last axis. In the grid, b changes from row to row, as ``contourf``
            expects. A side of 5, 9, 13, 17, ... includes the three models.
    """
    at = np.asarray(points, float)
    if at.ndim == 0:
        side = np.linspace(-0.5, 1.5, whole("points", at.item(), least=2, most=2001))
        at = np.stack(np.meshgrid(side, side), -1)
    if at.ndim < 2 or at.shape[-1] != 2 or not np.isfinite(at).all():
        raise BadSetting(f"points has shape {at.shape}. Give a count, or an array of (a, b) pairs.")
    return _survey(plane, at, model, samples, statistics, loss, metric)
