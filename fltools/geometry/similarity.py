"""How far apart two models are, as functions and as points."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fltools.checks import BadSetting
from fltools.data.samples import Samples
from fltools.geometry.scoring import Predictor
from fltools.weights import check_alike


def vector(weights: Mapping[str, Tensor]) -> Tensor:
    """The weights in one flat tensor on the CPU, by name, without counters and running statistics.

    >>> vector({"b": torch.ones(2), "a": torch.zeros(1), "norm.running_var": torch.ones(2)})
    tensor([0., 1., 1.])
    """
    names = (name for name in sorted(weights) if not name.endswith(("running_mean", "running_var")))
    parts = (weights[name].detach().cpu() for name in names)
    return torch.cat([part.flatten() for part in parts if part.is_floating_point()])


def distance(
    first: Mapping[str, Tensor],
    second: Mapping[str, Tensor],
    *,
    unit: Mapping[str, Tensor] | None = None,
) -> float:
    """The L2 distance between two models, divided by the norm of ``unit`` if it is given."""
    check_alike(first, second)
    length = 1.0 if unit is None else vector(unit).double().nan_to_num(math.nan, 0, 0).norm().item()
    if not 0 < length < math.inf:
        raise BadSetting(f"unit has norm {length}. Give weights such as the initial ones.")
    a, b = vector(first).double(), vector(second).double()
    return torch.where(a == b, 0, a - b).norm().item() / length  # Equal infinities are 0 apart.


def disagreement(
    first: Mapping[str, Tensor],
    second: Mapping[str, Tensor],
    model: nn.Module,
    samples: Samples,
    *,
    statistics: Samples | None = None,
) -> float:
    """The share of samples that the two put in different classes. ``along`` has the options."""
    predictor = Predictor(model, [samples], statistics)
    outputs = (predictor.outputs(weights)[0] for weights in (first, second))
    # A single output is the logit of one class against another.
    a, b = (x > 0 if x.numel() == len(samples) else x.argmax(1) for x in outputs)
    return int(torch.count_nonzero(a != b)) / a.numel()
