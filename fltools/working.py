"""The private copy of a model that is trained or scored, so that the caller's is left alone."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from fltools.checks import BadSetting
from fltools.kernels import accelerate
from fltools.samples import Samples
from fltools.seeding import seeded
from fltools.weights import device_of, load_into


def is_frozen(layer: nn.Module, model: nn.Module) -> bool:
    """Whether the caller has put this part of the model in evaluation mode for good."""
    if layer.training:
        return False
    parameters = list(layer.parameters())
    if parameters:
        return not any(parameter.requires_grad for parameter in parameters)
    return model.training and getattr(layer, "track_running_stats", False)


def set_training(model: nn.Module) -> None:
    """``model.train()``, except in the parts that are frozen."""
    frozen = [layer for layer in model.modules() if is_frozen(layer, model)]
    model.train()
    for layer in frozen:
        layer.eval()


@torch.no_grad()
def dry_run(model: nn.Module, inputs: Tensor) -> Tensor:
    """The outputs in evaluation mode, with every mode put back. Lazy layers get their weights."""
    modes = {layer: layer.training for layer in model.modules()}
    outputs: Tensor = model.eval()(inputs)
    for layer, training in modes.items():
        layer.training = training
    return outputs


def fresh_copy(model: nn.Module) -> nn.Module:
    """``copy.deepcopy``, which is spared each layer's dozen empty tables of hooks.

    It also takes a tensor that the last pass computed and a layer kept, as ``weight_norm`` does.
    """
    copies: dict[int, object] = {}
    for layer in model.modules():
        for member in vars(layer).values():
            if type(member) in (OrderedDict, set) and not member:
                copies[id(member)] = type(member)()
            elif type(member) is Tensor and not member.is_leaf:
                copies[id(member)] = member.detach().clone()
    return copy.deepcopy(model, copies)


def _converted(convert: Callable[[Tensor], Tensor], _: nn.Module, arguments: tuple) -> tuple:
    return convert(arguments[0]), *arguments[1:]


def _accepts(model: nn.Module, inputs: Tensor) -> bool:
    with seeded(0, inputs.device):
        try:
            dry_run(fresh_copy(model), inputs)
        except (RuntimeError, TypeError, ValueError, IndexError):
            return False
    return True


def as_taken(model: nn.Module, blanks: Tensor) -> Tensor:
    """Inputs of zeros in a type that the model takes."""
    types = [p.dtype for p in model.parameters() if p.is_floating_point()][:1]
    tried = (blanks.to(dtype) for dtype in [blanks.dtype, *types, torch.long])
    return next((inputs for inputs in tried if _accepts(model, inputs)), blanks)


def taking(model: nn.Module, samples: Samples) -> nn.Module:
    """A copy that converts such inputs if it needs to: to its own floats, or to token ids."""
    worker = fresh_copy(model)
    inputs, _ = samples.batch([0, -1], device=device_of(worker))
    floats = (p.dtype for p in worker.parameters() if p.is_floating_point())
    own_type = next(floats, inputs.dtype)
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in worker.modules())
    if (inputs.dtype == own_type and not embeds) or _accepts(worker, inputs):
        return worker

    conversions: list[Callable[[Tensor], Tensor]] = [partial(Tensor.to, dtype=own_type)]
    if not inputs.is_floating_point():
        conversions.append(Tensor.long)
    elif samples.as_whole_numbers:
        conversions.append(samples.as_whole_numbers)
    for convert in conversions:
        if _accepts(worker, convert(inputs)):
            worker.register_forward_pre_hook(partial(_converted, convert), prepend=True)
            return worker
    if embeds and inputs.is_floating_point() and not samples.as_whole_numbers:
        raise BadSetting(
            f"This {type(model).__name__} has an Embedding, and fails on inputs of {inputs.dtype}. "
            "Give token ids as integers, and load bytes with standardise=False."
        )
    return worker  # The fault is the model's own, and its first pass will show it.


def _check_numbering(model: nn.Module, inputs: Tensor, originals: tuple[int, ...]) -> None:
    """Refuse a model whose outputs were made for the labels as they were before ``load``."""
    with seeded(0, inputs.device):
        outputs = dry_run(model, inputs)
    if not isinstance(outputs, Tensor):
        return
    width = outputs[0].numel()
    is_yes_or_no = width == 1 and len(originals) == 2 and originals != (-1, 1)
    if width != len(originals) and not is_yes_or_no:
        raise BadSetting(
            f"load numbered the {len(originals)} labels from {originals[0]} to {originals[-1]} "
            f"as 0 to {len(originals) - 1}, and this {type(model).__name__} has {width} outputs. "
            "Give it one for each class. Or keep the labels as they are, with "
            "fltools.Samples(inputs, labels), or with load's classes=False for a number."
        )


def working_copy(
    model: nn.Module,
    samples: Samples,
    *,
    training: bool,
    weights: Mapping[str, Tensor] | None = None,
    seed: int = 0,
) -> nn.Module:
    """A copy that is ready for such samples, with the fast kernels swapped in where they apply.

    Args:
        seed: Draws the weights of lazy layers.
    """
    worker = taking(model, samples)
    inputs, _ = samples.batch([0, -1], device=device_of(worker))
    if any(map(nn.parameter.is_lazy, [*worker.parameters(), *worker.buffers()])):
        with seeded(seed, inputs.device):
            dry_run(worker, inputs)
    if samples.renumbered_from:
        _check_numbering(worker, inputs, samples.renumbered_from)
    if weights is not None:
        load_into(worker, weights)
    if training:
        set_training(worker)
    else:
        worker.eval()
    return accelerate(worker, inputs, channels_last=not training)
