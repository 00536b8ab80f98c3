"""Train the bend of a chain, so that the loss is low all along it."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltools.checks import BadSetting, Diverged, positive, whole
from fltools.data.samples import Loss, Samples
from fltools.geometry.paths import Path, chain, line, masks
from fltools.seeding import draw_seed, stream, torch_seeded
from fltools.weights import Weights, check_alike, combine, device_of, is_stable


@dataclass(frozen=True)
class Bend:
    """The state of a bend's training.

    Attributes:
        samples: How many samples the steps so far have used, counting repeats.
        weights: The bend.
        path: The chain through it, for ``along``.
    """

    samples: int
    weights: Weights = field(repr=False)
    path: Path = field(repr=False)


def train_bend(
    start: Mapping[str, Tensor],
    end: Mapping[str, Tensor],
    model: nn.Module,
    samples: Samples,
    *,
    steps: int,
    at: Iterable[int] = (),
    lr: float = 0.01,
    momentum: float = 0.9,
    batch_size: int = 50,
    seed: int = 0,
    loss: Loss = F.cross_entropy,
) -> Iterator[Bend]:
    r"""Minimise :math:`\mathbb E_{t \sim U(0, 1)} L(\pi(t))` over the bend, by SGD.

    Each step draws one t and one batch, and runs the model in training mode. The bend starts in
    the middle of the line, and the ends stay fixed. The step size falls from ``lr`` to zero over
    the second half, as the noise of SGD would otherwise leave a bump at the bend.

    The state is yielded before the first step, after each step in ``at`` and after the last, so
    that a loop can record the barrier::

        for bend in train_bend(a, b, model, data.train, steps=500, at=[10, 100]):
            print(bend.samples, barrier(along(bend.path, model, data.test).loss))
    """
    steps, batch_size = whole("steps", steps, least=0), whole("batch_size", batch_size)
    if not isinstance(at, Iterable):
        raise BadSetting(f"at is {at!r}. Give a list of steps, as in at=[10, 100].")
    marks = {0, steps, *(whole("A step in at", number, least=0, most=steps) for number in at)}
    positive("lr", lr), positive("momentum", momentum, most=1, zero=True)
    if not len(samples):
        raise BadSetting("There are no samples to train the bend on. Give at least one.")
    worker, device = copy.deepcopy(model).train(), device_of(model)
    for weights in (start, end):
        check_alike(worker.state_dict(), weights)
    ends = [{n: w.detach().to(device, copy=True) for n, w in side.items()} for side in (start, end)]
    holder = copy.deepcopy(worker)  # A module keeps tied weights tied, and frozen ones frozen.
    holder.load_state_dict(line(*ends)(0.5))
    fixed = masks(*ends)
    pairs = zip(holder.parameters(), worker.parameters(), strict=True)
    bend, live = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    optimiser, rng = torch.optim.SGD(bend, lr=lr, momentum=momentum), stream(seed, "bend")

    def step(number: int) -> None:
        optimiser.param_groups[0]["lr"] = lr * min(1, 2 * (steps - number + 1) / steps)
        t = rng.random()
        share = 2 * min(t, 1 - t)  # The bend's share of the point, and so of its gradient.
        point = combine([ends[t > 0.5], holder.state_dict()], [1 - share, share])
        worker.load_state_dict(point | fixed)
        positions = rng.choice(len(samples), min(batch_size, len(samples)), replace=False)
        inputs, labels = samples.batch(positions, device=device)
        with torch_seeded(draw_seed(rng), device), torch.enable_grad():
            value = share * loss(worker(inputs), labels)
            gradient = torch.autograd.grad(value, live, materialize_grads=True)
        for parameter, part in zip(bend, gradient, strict=True):
            parameter.grad = part
        optimiser.step()

    def loop() -> Iterator[Bend]:
        for number in range(steps + 1):
            if number:
                step(number)
            if not is_stable(bend):
                raise Diverged(f"in step {number} of the bend")
            if number in marks:
                weights = copy.deepcopy(dict(holder.state_dict()))
                used = number * min(batch_size, len(samples))
                yield Bend(used, weights, chain(ends[0], weights, ends[1]))

    return loop()
