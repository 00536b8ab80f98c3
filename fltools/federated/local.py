"""What a client has at hand during its update: a model, its data, a loss and a random stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fltools.data.samples import Batch, Loss, Samples
from fltools.weights import device_of


@dataclass
class Local:
    """One client's working copy of the model, with the means to train it."""

    model: nn.Module
    samples: Samples
    loss: Loss
    rng: np.random.Generator

    @cached_property
    def parameters(self) -> list[Tensor]:
        """The parameters that are trained."""
        return [p for p in self.model.parameters() if p.requires_grad]

    @cached_property
    def device(self) -> torch.device:
        """Where the model is, and so where batches go."""
        return device_of(self.model)

    def draw(self, size: int) -> Batch:
        """``size`` different samples, or all that there are, independent of earlier draws."""
        count = len(self.samples)
        positions = self.rng.choice(count, min(size, count), replace=False)
        return self.samples.batch(positions, device=self.device)

    def epoch(self, size: int) -> Iterator[Batch]:
        """Every sample once. A lone last sample joins the batch before it.

        With BatchNorm, a last batch of under eight does too, as so few can wreck a model.
        """
        order = self.rng.permutation(len(self.samples))
        normed = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self.model.modules())
        cuts = range(size, len(order) - min(size, 8 if normed else 2) + 1, size)
        for positions in np.split(order, cuts):
            yield self.samples.batch(positions, device=self.device)

    def gradient(self, batch: Batch, *, create_graph: bool = False) -> Sequence[Tensor]:
        """The gradient of the batch's loss, one tensor for each of ``parameters``."""
        inputs, labels = batch
        with torch.enable_grad():
            loss = self.loss(self.model(inputs), labels)
            return torch.autograd.grad(
                loss, self.parameters, create_graph=create_graph, materialize_grads=True
            )

    @torch.no_grad()
    def move(self, direction: Sequence[Tensor], step: float) -> None:
        """Add ``step * direction`` to the parameters."""
        for parameter, change in zip(self.parameters, direction, strict=True):
            parameter.add_(change, alpha=step)
