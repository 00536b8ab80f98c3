"""Train the bend of a chain, so that the loss is low all along it."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from fltools.checks import BadSetting, Diverged, positive, whole
from fltools.geometry.paths import Path, chain, line, masks
from fltools.losses import cross_entropy, fitted
from fltools.normalisation import renew_spectral_norms
from fltools.samples import Loss, Samples, check_samples
from fltools.seeding import draw_seed, seeded, stream
from fltools.weights import Weights, check_alike, combine, copy_of, device_of, is_stable
from fltools.working import fresh_copy, working_copy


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
    loss: Loss = cross_entropy,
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
    check_samples(samples)
    steps = whole("steps", steps, least=0)
    batch_size = min(whole("batch_size", batch_size), len(samples))
    positive("lr", lr)
    positive("momentum", momentum, most=1, zero=True)
    if not isinstance(at, Iterable):
        raise BadSetting(f"at is {at!r}. Give a list of steps, as in at=[10, 100].")
    marks = {0, steps} | {whole("A step in at", number, least=0, most=steps) for number in at}
    loss = fitted(loss)

    worker = working_copy(model, samples, training=True)
    device = device_of(worker)
    ends = []
    for weights in (start, end):
        check_alike(worker.state_dict(), weights)
        ends.append({name: tensor.to(device) for name, tensor in copy_of(weights).items()})
    fixed = masks(*ends)

    # The bend is held in a module, which keeps tied weights tied, and frozen ones frozen.
    bend = fresh_copy(worker)
    bend.load_state_dict(line(*ends)(0.5))
    trained = [p for p in bend.parameters() if p.requires_grad]
    at_the_point = [p for p in worker.parameters() if p.requires_grad]
    optimiser = torch.optim.SGD(trained, lr=lr, momentum=momentum)
    rng = stream(seed, "bend")

    def step(number: int) -> None:
        t = rng.random()
        nearer_end = ends[1] if t > 0.5 else ends[0]
        share = 2 * min(t, 1 - t)  # The bend's share of the point, and so of its gradient.
        point = combine([nearer_end, bend.state_dict()], [1 - share, share])
        worker.load_state_dict(point | fixed)
        renew_spectral_norms(worker)

        positions = rng.choice(len(samples), batch_size, replace=False)
        inputs, labels = samples.batch(positions, device=device)
        with seeded(draw_seed(rng), device), torch.enable_grad():
            value = share * loss(worker(inputs), labels)
            gradient = torch.autograd.grad(value, at_the_point, materialize_grads=True)
        for parameter, part in zip(trained, gradient, strict=True):
            parameter.grad = part
        steps_left = steps - number + 1
        optimiser.param_groups[0]["lr"] = lr * min(1, 2 * steps_left / steps)
        optimiser.step()

    def loop() -> Iterator[Bend]:
        for number in range(steps + 1):
            if number:
                step(number)
            if not is_stable(trained):
                raise Diverged(f"in step {number} of the bend")
            if number in marks:
                renew_spectral_norms(bend)
                weights = copy.deepcopy(dict(bend.state_dict()))
                yield Bend(number * batch_size, weights, chain(ends[0], weights, ends[1]))

    return loop()
