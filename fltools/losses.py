"""The default loss, and labels in the form that PyTorch's own losses expect."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fltools.checks import BadSetting
from fltools.samples import Loss

# These compare each output with one label.
ELEMENTWISE = (
    F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.poisson_nll_loss, F.soft_margin_loss,
    F.binary_cross_entropy, F.binary_cross_entropy_with_logits,
)  # fmt: skip
_ELEMENTWISE_MODULES = (
    nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss, nn.PoissonNLLLoss,
    nn.BCELoss, nn.BCEWithLogitsLoss,
)  # fmt: skip
PADDING = -100  # PyTorch's label for a position that does not count.


def one_for_each(outputs: Tensor, labels: Tensor) -> bool:
    """Whether the two have one shape, apart from axes of length 1."""
    return outputs.squeeze().shape == labels.squeeze().shape


def class_axes(outputs: Tensor, labels: Tensor) -> list[int]:
    """Where the outputs could hold the classes: second, as PyTorch has them, or last."""
    found = []
    for axis in {1, outputs.ndim - 1} if outputs.ndim > 1 else ():
        others = [size for i, size in enumerate(outputs.shape) if i != axis]
        if outputs.shape[axis] > 1 and list(labels.shape) in (others, [*others, 1]):
            found.append(axis)
    return found


def _by_class(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    """A loss over classes, with the classes moved to where PyTorch looks for them."""
    axes = class_axes(outputs, labels)
    if len(axes) != 1 or labels.is_floating_point():
        return loss(outputs, labels)
    outputs = outputs.movedim(axes[0], 1)
    return loss(outputs, labels.long().reshape(outputs[:, 0].shape))


def _elementwise(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    """PyTorch would compare a column of outputs with a row of labels, each with every other."""
    if not one_for_each(outputs, labels):
        raise mismatch(outputs, labels)
    return loss(outputs, labels.reshape(outputs.shape).to(outputs.dtype))


def _soft_margin(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    """This loss wants -1 for class 0."""
    return _elementwise(loss, outputs, torch.where(labels == 0, -1, labels))


class _NoBroadcast(TorchFunctionMode):
    """Refuses to combine a column and a row of ``size``, each entry with every other."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in args[:2] if isinstance(each, Tensor)]
        is_at_risk = {each.shape for each in tensors} == {(self.size,), (self.size, 1)}
        if is_at_risk and func in ELEMENTWISE:
            raise mismatch(*tensors)
        result = func(*args, **kwargs or {})
        if is_at_risk and getattr(result, "shape", None) == (self.size, self.size):
            raise mismatch(*tensors)
        return result


def _own(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    """The reader's loss, watched where a column of outputs meets a row of labels."""
    differ = isinstance(outputs, Tensor) and outputs.shape != labels.shape and len(labels) > 1
    if differ and one_for_each(outputs, labels):
        with _NoBroadcast(len(labels)):
            return loss(outputs, labels)
    return loss(outputs, labels)


def mismatch(outputs: Tensor, labels: Tensor) -> BadSetting:
    """The error for a loss that would broadcast."""
    return BadSetting(
        f"The loss got outputs of shape {tuple(outputs.shape)} and labels of shape "
        f"{tuple(labels.shape)}. Give it one label for each output, in the same shape."
    )


def cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    """The default loss, for a score for each class, or for each class at every position."""
    if not isinstance(outputs, Tensor):
        raise not_a_tensor(outputs)
    if (
        outputs.ndim == 2
        and outputs.shape[1] > 1
        and (labels.ndim, labels.dtype) == (1, torch.long)
    ):
        return F.cross_entropy(outputs, labels)  # The usual case, with nothing to rearrange.
    are_whole = not labels.is_floating_point()
    axes = class_axes(outputs, labels)
    if are_whole and len(axes) == 1:
        return _by_class(F.cross_entropy, outputs, labels)
    if are_whole and axes:
        raise BadSetting(
            f"In outputs of shape {tuple(outputs.shape)}, the classes could be second or last. "
            "Pass a loss that says which. For the last, it is "
            "lambda outputs, labels: F.cross_entropy(outputs.movedim(-1, 1), labels)."
        )
    is_by_class = outputs.shape == labels.shape and labels.ndim > 1 and labels.shape[1] > 1
    if is_by_class and labels.min() >= 0 and (labels.sum(1) - 1).abs().max() < 1e-3:
        return F.cross_entropy(outputs, labels.to(outputs.dtype))  # The labels are probabilities.
    raise BadSetting(
        f"Cross-entropy does not fit outputs of shape {tuple(outputs.shape)} and {labels.dtype} "
        f"labels of shape {tuple(labels.shape)}. Give classes as whole numbers from 0, with an "
        "output for each class. Or pass loss=nn.BCEWithLogitsLoss() for one logit, nn.BCELoss() "
        "for one probability, or nn.MSELoss() for a measurement."
    )


def not_a_tensor(outputs: object) -> BadSetting:
    """The error for a model that returns its scores with something else."""
    return BadSetting(
        f"The model returns a {type(outputs).__name__}. "
        "Wrap it in a module that returns the tensor of scores alone."
    )


def fitted(loss: Loss) -> Loss:
    """One of PyTorch's losses, made to take labels in any form. Yours gets them as they are."""
    if loss is F.soft_margin_loss or type(loss) is nn.SoftMarginLoss:
        return partial(_soft_margin, loss)
    if loss in ELEMENTWISE or type(loss) in _ELEMENTWISE_MODULES:
        return partial(_elementwise, loss)
    if loss in (F.cross_entropy, F.nll_loss) or type(loss) in (nn.CrossEntropyLoss, nn.NLLLoss):
        return partial(_by_class, loss)
    return loss if loss is cross_entropy else partial(_own, loss)
