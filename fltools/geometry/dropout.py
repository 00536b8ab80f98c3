"""Dropout stability: what a network loses with half its units, and the path that this opens."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fltools.checks import BadSetting, whole
from fltools.geometry.paths import Path, chain
from fltools.geometry.symmetry import PROBES, Units, check_usable, hidden_units
from fltools.losses import cross_entropy
from fltools.samples import Loss, Samples
from fltools.scoring import PathScorer, as_sets
from fltools.seeding import stream
from fltools.weights import Weights
from fltools.working import fresh_copy


class DropoutError(NamedTuple):
    """For each mask, two absolute changes and the half's accuracy. Several sets get a row each."""

    loss: np.ndarray
    error_rate: np.ndarray
    accuracy: np.ndarray


def _halvable(model: nn.Module, weights: Mapping[str, Tensor], samples: Samples) -> list[Units]:
    layers = hidden_units(model, weights, samples)
    if min(units.count for units in layers) < 2:
        raise BadSetting("A hidden layer of one unit has no half. Use a width of at least 2.")
    return layers


def _keeping(weights: Mapping[str, Tensor], units: Units, kept: np.ndarray) -> Weights:
    """Silence the other units, and scale the kept ones' outgoing weights up to make up for it."""
    factors = torch.zeros(units.count, dtype=torch.float64)
    factors[kept] = units.count / len(kept)
    result = dict(weights)
    for name in units.reader:
        blocks = weights[name].movedim(units.axes[name], -1).unflatten(-1, (units.count, -1))
        scaled = blocks * factors.to(blocks.dtype).to(blocks.device).unsqueeze(1)
        result[name] = scaled.flatten(-2).movedim(-1, units.axes[name])
    return result


def dropout_error(
    weights: Mapping[str, Tensor],
    model: nn.Module,
    samples: Samples | Sequence[Samples],
    *,
    masks: int = 20,
    last_only: bool = False,
    seed: int = 0,
    statistics: Samples | None = None,
    loss: Loss = cross_entropy,
) -> DropoutError:
    r"""Zhou et al.'s Definition 3, :math:`|L_N(\theta) - L_{|A|}(\theta_S)|`, for random halves.

    Each mask keeps :math:`\lfloor N/2 \rfloor` of the N units in every hidden layer that ``align``
    could reorder, and scales their outgoing weights by :math:`N / \lfloor N/2 \rfloor`. With
    ``last_only``, the earlier layers stay whole. Masks depend on the seed and the layers' sizes
    alone. The other arguments are those of ``along``.
    """
    masks = whole("masks", masks)
    sets = as_sets(samples)
    scorer = PathScorer(model, sets[0], statistics)
    layers = _halvable(model, weights, sets[0])
    scores = []
    for mask in range(masks):
        rng = stream(seed, "dropout", mask)
        half = dict(weights)
        for units in layers[-1:] if last_only else layers:
            kept = rng.permutation(units.count)[: units.count // 2]
            half = _keeping(half, units, kept)
        scores.append(scorer.scores(half, sets, loss))

    half_loss, half_accuracy, _ = np.array(scores).T  # Each by set and mask.
    whole_loss, whole_accuracy, _ = np.array([scorer.scores(weights, sets, loss)]).T
    found = abs(half_loss - whole_loss), abs(half_accuracy - whole_accuracy), half_accuracy
    if isinstance(samples, Samples):
        return DropoutError(*(by_set[0] for by_set in found))
    return DropoutError(*found)


def _corners(start: Weights, end: Weights, units: Units) -> list[Weights]:
    """The path's eight corners. The end's first half is parked on the start's silent neurons."""
    half = units.count // 2
    cut = units.count - half
    front, back = np.arange(half), np.arange(cut, units.count)
    incoming = {name: axis for name, axis in units.axes.items() if name not in units.reader}
    end_twice = units.reordered(end, np.concatenate([np.arange(cut), front]))

    def rewired(weights: Weights) -> Weights:
        """The neurons at the back take the incoming weights of the end's front half."""
        result = dict(weights)
        for name, axis in incoming.items():
            kept = weights[name].narrow(axis, 0, cut)
            parked = end_twice[name].narrow(axis, cut, half)
            result[name] = torch.cat([kept, parked], axis)
        return result

    one = _keeping(start, units, front)  # The start's front half speaks alone.
    two = rewired(one)
    four = _keeping(end_twice, units, back)
    three = four | {name: two[name] for name in incoming}  # Now the parked half speaks alone.
    six = _keeping(end, units, front)  # The end's front half speaks, from its own place.
    five = rewired(six)
    return [start, one, two, three, four, five, six, end]


def seven_segments(
    start: Mapping[str, Tensor], end: Mapping[str, Tensor], model: nn.Module, samples: Samples
) -> Path:
    r"""The path of Zhou et al.'s Lemma 3 between two networks with one hidden layer.

    At t = 1/7 and 6/7 it passes the ends' first :math:`\lfloor N/2 \rfloor` neurons, scaled up.
    Segments 2, 4, 5 and 6 change no output, and 1, 3 and 7 change the last layer alone. So a loss
    that is convex in the outputs is highest at t = 0, 1/7, 6/7 or 1, and ``along`` needs
    ``points`` of the form 7k + 1. An output bias moves on the third segment.

    Of ``samples``, 32 inputs are used to find the neurons, and to check that they do not interact.
    """
    check_usable(model, end)
    units, *deeper = _halvable(model, start, samples)
    last_layer = {name.removesuffix("weight") + "bias" for name in units.reader}
    others = {name for name, _ in model.named_parameters()} - units.axes.keys() - last_layer
    home = {name: tensor.to(start[name].device) for name, tensor in end.items()}
    corners = _corners(dict(start), home, units)

    # Rewiring silent neurons must change no output.
    probes = [samples.at_most(PROBES)]
    trial = PathScorer(fresh_copy(model).cpu(), probes[0], statistics=samples)
    (before,) = trial.outputs(corners[1], probes)
    (after,) = trial.outputs(corners[2], probes)
    if deeper or others or (after - before).abs().max() > 1e-4 * before.abs().max():
        raise BadSetting(
            "The seven segments need one hidden layer of separate neurons, which this "
            f"{type(model).__name__} lacks. Use a TwoLayer, or find a path with train_bend."
        )
    return chain(*corners)
