"""What a model's outputs say, as classes and probabilities, for accuracy and for other metrics.

Shapes alone cannot tell a logit from a probability or a measurement, nor padding from a label.
The loss can, so we look at what it hands to PyTorch.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fltools.checks import BadSetting
from fltools.losses import ELEMENTWISE, PADDING, class_axes, one_for_each
from fltools.samples import Loss

Metric = Callable[..., Any]
_OVER_CLASSES = (F.cross_entropy, F.nll_loss)


class Answers(NamedTuple):
    """A row for each position that counts: a score for each class, and the right class.

    Attributes:
        shape: How the rows are laid out, if each sample has several labels of yes or no.
    """

    scores: Tensor
    right: Tensor
    shape: tuple[int, ...] = (-1,)

    def accuracy(self) -> float:
        """The share in which the right class has the highest score."""
        return (self.scores.argmax(1) == self.right).sum().item() / len(self.right)


class _Call(NamedTuple):
    function: Callable[..., Tensor]
    outputs: Tensor
    labels: Tensor
    ignored: int


class _Watch(TorchFunctionMode):
    """Notes each call of one of PyTorch's losses."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in ELEMENTWISE or func in _OVER_CLASSES:
            self.calls.append(_Call(func, args[0], args[1], kwargs.get("ignore_index", PADDING)))
        return func(*args, **kwargs)


def _among_classes(outputs: Tensor, labels: Tensor, axis: int, ignored: int) -> Answers | None:
    scores = outputs.movedim(axis, -1).flatten(0, -2)
    right = labels.flatten().long()
    counts = right != ignored
    if counts.all():
        return Answers(scores, right)
    return Answers(scores[counts], right[counts]) if counts.any() else None


def _yes_or_no(logits: Tensor, labels: Tensor) -> Answers | None:
    """One logit is the score of class 1, beside a score of 0 for class 0."""
    if not (((labels == 0) | (labels == 1)).all() or (labels.abs() == 1).all()):
        return None
    shape = (len(labels), -1) if labels.ndim > 1 and labels[0].numel() > 1 else (-1,)
    scores = torch.stack([torch.zeros_like(logits), logits], -1).reshape(-1, 2)
    return Answers(scores, (labels > 0).flatten().long(), shape)


def _takes_logits(loss: Loss, outputs: Tensor, labels: Tensor) -> bool:
    """Whether the loss rewards an output far on its label's side, as no regression does."""
    if ((outputs >= 0) & (outputs <= 1)).all():  # They may as well be probabilities.
        return False
    sides = torch.where(labels > 0, 1, -1).reshape(outputs.shape).to(outputs.dtype)
    return bool(loss(4 * sides, labels) <= loss(sides, labels) < loss(-sides, labels))


def _as_the_loss_saw_them(call: _Call, outputs: Tensor) -> Answers | None:
    if call.function in _OVER_CLASSES and call.outputs.ndim > 1:
        # A loss may shift the scores, as by the classes' frequencies. The model answers without.
        scores = (
            outputs if outputs.ndim == 2 and outputs.shape == call.outputs.shape else call.outputs
        )
        right = call.labels.argmax(1) if call.labels.is_floating_point() else call.labels
        return _among_classes(scores, right, 1, call.ignored)
    if call.function is F.binary_cross_entropy:
        return _yes_or_no(call.outputs.logit(1e-7), call.labels)
    if call.function in (F.binary_cross_entropy_with_logits, F.soft_margin_loss):
        return _yes_or_no(call.outputs, call.labels)
    return None


def loss_and_answers(outputs: Tensor, labels: Tensor, loss: Loss) -> tuple[float, Answers | None]:
    """The loss of all the samples at once, and their answers unless the labels are no classes."""
    with _Watch() as watch:
        value = loss(outputs, labels).item()
    calls = watch.calls
    axes = [] if labels.is_floating_point() else class_axes(outputs, labels)
    is_one_loss_over_classes = len(calls) == 1 and calls[0].function in _OVER_CLASSES
    if len(axes) == 1 and not is_one_loss_over_classes:
        return value, _among_classes(
            outputs, labels, axes[0], calls[0].ignored if calls else PADDING
        )
    if calls:
        return value, _as_the_loss_saw_them(calls[0], outputs) if len(calls) == 1 else None
    answers = _yes_or_no(outputs, labels) if one_for_each(outputs, labels) else None
    return value, answers if answers and _takes_logits(loss, outputs, labels) else None


def measure(metric: Metric, outputs: Tensor, labels: Tensor, answers: Answers | None) -> float:
    """A metric of (outputs, labels), or one of scikit-learn's, which starts with ``y_true``."""
    parameters = inspect.signature(metric).parameters
    first, second, *_ = [*parameters, "", ""]
    if first not in ("y_true", "y1"):
        return float(metric(outputs.cpu(), labels.cpu()))
    if answers is None:
        if not one_for_each(outputs, labels):
            raise BadSetting("Give metric a function of (outputs, labels) for outputs like these.")
        return float(metric(labels.cpu().numpy(), outputs.reshape(labels.shape).cpu().numpy()))

    right = answers.right.cpu().numpy().reshape(answers.shape)
    scores = answers.scores.cpu().double()
    # scikit-learn's regression metrics and its `log_loss` take numbers as `y_pred`.
    home = getattr(metric, "func", metric)
    takes_numbers = (
        home.__module__.endswith("_regression") or getattr(home, "__name__", "") == "log_loss"
    )
    if second in ("y_pred", "y2") and not takes_numbers:
        return float(metric(right, scores.argmax(1).numpy().reshape(answers.shape)))
    probabilities = scores.softmax(1).numpy()
    if scores.shape[1] == 2:
        return float(metric(right, probabilities[:, 1].reshape(answers.shape)))
    if home.__module__.endswith("_regression"):  # The classes are steps on a scale.
        return float(metric(right, scores.argmax(1).numpy()))
    # A client's test set may lack a class, so we say which class each column is for.
    columns = {"labels": list(range(scores.shape[1]))} if "labels" in parameters else {}
    return float(metric(right, probabilities, **columns))
