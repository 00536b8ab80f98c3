"""How far apart two models are, as functions and as points."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fltools.answers import loss_and_answers
from fltools.checks import BadSetting
from fltools.losses import cross_entropy, fitted
from fltools.samples import Loss, Samples, check_samples
from fltools.scoring import PathScorer
from fltools.weights import check_alike


def _is_statistic(name: str, weights: Mapping[str, Tensor]) -> bool:
    """Whether a tensor is a counter, or something that a normalising layer has estimated."""
    is_spectral = name.endswith(("_u", "_v")) and f"{name[:-2]}_orig" in weights
    is_estimated = name.endswith(("running_mean", "running_var", "._u", "._v"))
    return is_spectral or is_estimated or not weights[name].is_floating_point()


def _names(weights: Mapping[str, Tensor], model: nn.Module | None) -> list[str]:
    check_alike(weights if model is None else model.state_dict(), weights)
    if model is not None:
        return sorted(name for name, _ in model.named_parameters())
    return sorted(name for name in weights if not _is_statistic(name, weights))


def _flat(weights: Mapping[str, Tensor], names: list[str]) -> Tensor:
    return torch.cat([weights[name].detach().cpu().flatten() for name in names])


def vector(weights: Mapping[str, Tensor], *, model: nn.Module | None = None) -> Tensor:
    """The weights in one flat tensor on the CPU, by name, without counters and running statistics.

    Args:
        model: Keeps its parameters alone, and a tied one under its first name alone.

    >>> vector({"b": torch.ones(2), "a": torch.zeros(1), "norm.running_var": torch.ones(2)})
    tensor([0., 1., 1.])
    """
    return _flat(weights, _names(weights, model))


def _are_tied(pairs: list[tuple[Tensor, Tensor]]) -> bool:
    """Whether two names stand for one tensor, given what they hold in each of several models.

    Copies lose their shared memory, and stay equal. Constants such as zero are equal by chance.
    """
    if not all(torch.equal(one, other) for one, other in pairs):
        return False
    return any(one.is_set_to(other) or one.min() < one.max() for one, other in pairs)


def _each_once(names: list[str], *models: Mapping[str, Tensor]) -> list[str]:
    kept: dict[torch.Size, list[str]] = defaultdict(list)
    for name in names:
        alike = kept[models[0][name].shape]
        if not any(_are_tied([(w[name], w[other]) for w in models]) for other in alike):
            alike.append(name)
    return sorted(name for alike in kept.values() for name in alike)


def distance(
    first: Mapping[str, Tensor],
    second: Mapping[str, Tensor],
    *,
    unit: Mapping[str, Tensor] | None = None,
) -> float:
    """The L2 distance between two models, divided by the norm of ``unit`` if it is given.

    Tied weights count once.
    """
    check_alike(first, second)
    names = _each_once(_names(first, None), first, second)
    length = 1.0
    if unit is not None:
        # Layers that start as copies of each other are equal in `unit`, and are not tied.
        models = [unit, first, second] if unit.keys() == first.keys() else [unit]
        flat = _flat(unit, _each_once(_names(unit, None), *models))
        length = flat.double().nan_to_num(math.nan, posinf=0, neginf=0).norm().item()
    if not 0 < length < math.inf:
        raise BadSetting(f"unit has norm {length}. Give weights such as the initial ones.")
    a, b = _flat(first, names).double(), _flat(second, names).double()
    return torch.where(a == b, 0, a - b).norm().item() / length  # Equal infinities are 0 apart.


def disagreement(
    first: Mapping[str, Tensor],
    second: Mapping[str, Tensor],
    model: nn.Module,
    samples: Samples,
    *,
    statistics: Samples | None = None,
    loss: Loss | None = None,
) -> float:
    """The share of samples that the two put in different classes. ``along`` has the options.

    Args:
        loss: Says how to read outputs that are neither a score for each class nor one logit.
    """
    check_samples(samples)
    scorer = PathScorer(model, samples, statistics)

    both = [scorer.outputs(weights, [samples])[0] for weights in (first, second)]
    are_probabilities = all(((outputs >= 0) & (outputs <= 1)).all() for outputs in both)

    def classes(outputs: Tensor) -> Tensor:
        if loss is None and outputs.numel() == len(samples) and not are_probabilities:
            return outputs > 0
        if loss is None and outputs.ndim == 2 and outputs.shape[1] > 1:
            return outputs.argmax(1)
        labels = samples.labels.to(outputs.device)
        _, answers = loss_and_answers(outputs, labels, fitted(loss or cross_entropy))
        if answers is None:
            raise BadSetting("These outputs are no classes. Pass the loss that you trained with.")
        return answers.scores.argmax(1)

    a, b = map(classes, both)
    return int(torch.count_nonzero(a != b)) / a.numel()
