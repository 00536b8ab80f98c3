"""Per-FedAvg: local descent on the loss after one step of adaptation, then a plain average.

It follows the method of Fallah et al., as Reguieg et al. (arXiv:2309.01275) state it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fltools.algorithms.sgd import LocalSGD
from fltools.checks import BadSetting, choice, positive, settle, whole
from fltools.federated.local import Local
from fltools.kernels.mps import IndexedPooling
from fltools.samples import Batch, Samples
from fltools.seeding import draw_seed, seeded
from fltools.weights import plus

VARIANTS = ("exact", "finite-difference", "first-order")
NO_HESSIAN = (
    "The exact Per-FedAvg needs second derivatives, and the model or the loss has an operation "
    'without one. Use variant="finite-difference" or "first-order".'
)


@contextmanager
def _restored(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Put the tensors' values back, to the bit, after the block."""
    saved = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        if saved:
            with torch.no_grad():
                torch._foreach_copy_(list(tensors), saved)


def _gradient_at(
    local: Local, direction: Sequence[Tensor], step: float, batch: Batch
) -> Sequence[Tensor]:
    with _restored(local.parameters):
        local.move(direction, step)
        return local.gradient(batch)


@dataclass(frozen=True, kw_only=True)
class PerFedAvg(LocalSGD):
    r"""Each client repeats :math:`w \gets w - \beta (I - \alpha' \nabla^2 f(w)) v`.

    Here :math:`v = \nabla f(w - \alpha' \nabla f(w))`, and the three derivatives use three
    independent batches. Only the first of them updates buffers such as BatchNorm's.

    Args:
        steps: Steps a round, :math:`\tau`.
        lr: The outer step size :math:`\beta`.
        inner_lr: The adaptation step size :math:`\alpha'`.
        batch_size: Samples a batch. A client with fewer uses all that it has.
        variant: How the Hessian meets :math:`v`: ``"exact"`` by autograd,
            ``"finite-difference"`` from the gradients at :math:`w \pm \delta v`, or
            ``"first-order"``, which leaves that term out.
        delta: :math:`\delta`.
        weight_decay: As in ``FedAvg``, for the outer step. Likewise ``lr_decay`` and
            ``decay_every``.
    """

    steps: int
    inner_lr: float = 0.01
    variant: str = "exact"
    delta: float = 1e-3

    in_lockstep = False  # A step takes several gradients, so `update_noise` is not defined.

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, steps=whole("steps", self.steps))
        settle(self, variant=choice("variant", self.variant, VARIANTS))
        positive("inner_lr", self.inner_lr, zero=True)
        positive("delta", self.delta)

    def weight(self, samples: Samples) -> float:
        """Every client counts the same."""
        return 1.0

    def update(self, local: Local) -> Iterator[Batch]:
        """Train ``local.model`` in place, and yield each step's outer batch once it is taken."""
        positions, mask_seeds = [], []
        for _ in range(self.steps):
            positions += [local.positions(self.batch_size) for _ in range(3)]
            mask_seeds.append(draw_seed(local.rng))
        batches = local.batches(positions)
        for mask_seed in mask_seeds:
            inner, outer, curvature = next(batches), next(batches), next(batches)
            direction = self._direction(local, inner, outer, curvature, mask_seed)
            local.move(self.with_decay(local, direction), -self.step_size(local.round))
            yield outer

    def meta_gradient(
        self, local: Local, inner: Batch, outer: Batch, curvature: Batch
    ) -> Sequence[Tensor]:
        """The direction of one step, for each of ``local.parameters``, which stay as they are."""
        return self._direction(local, inner, outer, curvature, draw_seed(local.rng))

    def _direction(
        self, local: Local, inner: Batch, outer: Batch, curvature: Batch, mask_seed: int
    ) -> Sequence[Tensor]:
        slope = local.gradient(inner)
        with _restored(list(local.model.buffers())):
            v = _gradient_at(local, slope, -self.inner_lr, outer)
            if self.variant == "first-order":
                return v
            if self.variant == "exact":
                product = _hessian_times(local, v, curvature)
            else:
                product = _difference(local, v, curvature, self.delta, mask_seed)
        return plus(v, product, -self.inner_lr)


def _hessian_times(local: Local, v: Sequence[Tensor], batch: Batch) -> Sequence[Tensor]:
    # The fused forms of attention have no second derivative, and nor has Apple's max-pooling.
    pooling = IndexedPooling() if local.device.type == "mps" else nullcontext()
    with sdpa_kernel(SDPBackend.MATH), pooling:
        gradient = local.gradient(batch, create_graph=True)
    # A part of the gradient that is constant has no graph, and adds nothing.
    curved = [(g, part) for g, part in zip(gradient, v, strict=True) if g.requires_grad]
    if not curved:
        return [torch.zeros_like(part) for part in v]
    outputs, vectors = zip(*curved, strict=True)
    if _is_cut_off(outputs):
        raise BadSetting(f"{NO_HESSIAN} It is a function marked once_differentiable.")
    try:
        products = torch.autograd.grad(outputs, local.parameters, vectors, materialize_grads=True)
    except RuntimeError as error:
        if "is not implemented" not in str(error):
            raise
        raise BadSetting(f"{NO_HESSIAN} PyTorch says: {error}") from error
    return [product.detach() for product in products]


def _is_cut_off(gradient: Sequence[Tensor]) -> bool:
    """Whether it came through a ``once_differentiable`` function.

    PyTorch ends the graph there with an error node. ``autograd.grad`` never visits that node,
    since it leads to no parameter, and so would drop part of the Hessian without a word.
    """
    waiting = [part.grad_fn for part in gradient]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        if node.name() == "torch::autograd::Error":
            return True
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
    return False


def _difference(
    local: Local, v: Sequence[Tensor], batch: Batch, delta: float, mask_seed: int
) -> Sequence[Tensor]:
    def side(step: float) -> Sequence[Tensor]:
        with seeded(mask_seed, local.device):  # Both sides need the same dropout masks.
            return _gradient_at(local, v, step, batch)

    return [change / (2 * delta) for change in plus(side(delta), side(-delta), -1)]
