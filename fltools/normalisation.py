"""What normalising layers keep beside their weights, for weights that no training gave.

It cannot be interpolated. The mean of two networks' variances is not the variance in the mean
network, and on a plane it can be negative.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm

from fltools.working import is_frozen


def batch_norms(model: nn.Module) -> dict[str, Any]:
    """The layers whose running statistics follow the weights, by name. Frozen ones do not."""
    is_trained = any(parameter.requires_grad for parameter in model.parameters())
    found = {}
    for name, layer in model.named_modules():
        keeps = getattr(layer, "track_running_stats", False) and hasattr(
            layer, "reset_running_stats"
        )
        if keeps and not (is_trained and is_frozen(layer, model)):
            found[name] = layer
    return found


@torch.no_grad()
def estimate_statistics(model: nn.Module, norms: Sequence[Any], batches: Sequence[Tensor]) -> None:
    """Set each norm's running statistics to their mean over the batches. Dropout stays off."""
    for norm in norms:
        norm.reset_running_stats()
        norm.train()
    for seen, inputs in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / seen  # The plain mean over batches.
        model(inputs)
    for norm in norms:
        norm.eval()


def _set_singular_vectors(matrix: Tensor, left: Tensor, right: Tensor) -> None:
    if matrix.isfinite().all():
        lefts, _, rights = torch.linalg.svd(matrix, full_matrices=False)
        left.copy_(lefts[:, 0])
        right.copy_(rights[0])


@torch.no_grad()
def renew_spectral_norms(model: nn.Module) -> None:
    """Give each spectral norm, in either of PyTorch's forms, its own weight's singular vectors."""
    layer: Any
    for layer in model.modules():
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, SpectralNorm):
                weight, left, right = (getattr(layer, hook.name + s) for s in ["_orig", "_u", "_v"])
                _set_singular_vectors(hook.reshape_weight_to_matrix(weight), left, right)
        if isinstance(layer, ParametrizationList) and layer.is_tensor:
            weight = layer.original
            for step in layer:
                if isinstance(step, _SpectralNorm) and weight.ndim > 1:
                    _set_singular_vectors(step._reshape_weight_to_matrix(weight), step._u, step._v)
                weight = step(weight)
