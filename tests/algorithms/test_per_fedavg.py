import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

import fltools
from fltools import Client, Local, PerFedAvg, Samples, federate

VARIANTS = ["exact", "finite-difference", "first-order"]


def half_square(outputs, targets):
    return ((outputs - targets) ** 2).mean() / 2


def scalar_model():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    return model


def pulled_to(target, copies=1):
    samples = Samples(torch.ones(copies, 1), torch.full((copies, 1), float(target)))
    return Client(samples, samples)


@pytest.mark.parametrize(
    ("variant", "expected"), list(zip(VARIANTS, [0.595, 0.595, 0.55], strict=True))
)
def test_one_step_on_a_parabola(variant, expected):
    algorithm = PerFedAvg(steps=1, lr=0.5, inner_lr=0.1, variant=variant)
    (state,) = federate(scalar_model(), [pulled_to(0)], algorithm, rounds=1, loss=half_square)
    assert state.weights["weight"].item() == pytest.approx(expected, abs=1e-5)


def test_clients_count_the_same_whatever_their_size():
    pair = [pulled_to(0, copies=1), pulled_to(2, copies=9)]  # They pull equally hard from w = 1.
    (state,) = federate(
        scalar_model(), pair, PerFedAvg(steps=3, lr=0.5), rounds=1, loss=half_square
    )
    assert state.weights["weight"].item() == pytest.approx(1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_closed_form_on_three_different_quadratics(variant):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1, bias=False).double()
    batches = [(torch.randn(6, 4).double(), torch.randn(6, 1).double()) for _ in range(3)]
    hessians, offsets = [x.T @ x / 6 for x, _ in batches], [x.T @ y / 6 for x, y in batches]
    w = model.weight.detach().T.clone()
    v = hessians[1] @ (w - 0.2 * (hessians[0] @ w - offsets[0])) - offsets[1]
    expected = v if variant == "first-order" else v - 0.2 * hessians[2] @ v

    local = Local(model, Samples(*batches[0]), half_square, np.random.default_rng(0))
    (ours,) = PerFedAvg(steps=1, inner_lr=0.2, variant=variant).meta_gradient(local, *batches)
    torch.testing.assert_close(ours.T, expected)
    assert torch.equal(model.weight.T, w)


def test_exact_form_matches_autograd_through_the_inner_step_on_lenet():
    torch.manual_seed(0)
    model = fltools.LeNet5((3, 32, 32), 10)
    inner, outer = ((torch.randn(8, 3, 32, 32), torch.randint(10, (8,))) for _ in range(2))
    reference = copy.deepcopy(model).double()  # In 64 bits it runs on PyTorch's own layers.

    def loss(weights, batch):
        outputs = torch.func.functional_call(reference, weights, batch[0].double())
        return F.cross_entropy(outputs, batch[1])

    def after_a_step(weights):
        slope = torch.func.grad(loss)(weights, inner)
        return loss({name: w - 0.3 * slope[name] for name, w in weights.items()}, outer)

    expected = torch.func.grad(after_a_step)(dict(reference.named_parameters()))
    local = Local(model, Samples(*inner), F.cross_entropy, np.random.default_rng(0))

    def errors(variant):
        algorithm = PerFedAvg(steps=1, inner_lr=0.3, variant=variant)
        ours = algorithm.meta_gradient(local, inner, outer, inner)
        return [(a - b).norm() / b.norm() for a, b in zip(ours, expected.values(), strict=True)]

    assert max(errors("exact")) < 1e-4
    assert min(errors("first-order")) > 1e-2


def test_the_finite_difference_uses_one_dropout_mask_for_both_sides(stateful_net, clients):
    def update(variant):
        algorithm = PerFedAvg(steps=1, lr=1, inner_lr=0.01, variant=variant)
        (state,) = federate(stateful_net, clients[:1], algorithm, rounds=1)
        return state.weights["1.weight"] - stateful_net[1].weight

    # With two masks, the difference would be divided by 2 delta, and dwarf the whole update.
    assert (update("finite-difference") - update("exact")).norm() < 0.2 * update("exact").norm()


@pytest.mark.parametrize("variant", VARIANTS)
def test_batch_norm_counts_one_batch_a_step(stateful_net, clients, variant):
    (state,) = federate(stateful_net, clients, PerFedAvg(steps=3, variant=variant), rounds=1)
    assert state.weights["2.num_batches_tracked"] == 3


def test_a_step_draws_three_batches_and_every_variant_draws_the_same(net, clients):
    def batches(variant):
        seen = []

        def loss(outputs, labels):
            seen.append(tuple(labels.tolist()))
            return F.cross_entropy(outputs, labels)

        list(federate(net, clients[:1], PerFedAvg(steps=2, variant=variant), rounds=1, loss=loss))
        return list(dict.fromkeys(seen))

    exact = batches("exact")
    assert len(exact) == 6
    assert batches("finite-difference") == exact
    assert batches("first-order") == [exact[i] for i in (0, 1, 3, 4)]


def test_the_exact_form_differentiates_attention_twice(digits):
    torch.manual_seed(0)
    nn, samples = torch.nn, digits.train.at_most(20)
    attention = nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(nn.Flatten(1, 2), attention, nn.Flatten(), nn.Linear(64, 10))
    task = model, [fltools.Client(samples, samples)]
    exact, close = (
        next(fltools.federate(*task, fltools.PerFedAvg(steps=1, lr=1, variant=v), rounds=1)).weights
        for v in ["exact", "finite-difference"]
    )
    torch.testing.assert_close(exact, close, atol=1e-4, rtol=0)


class AsOnMps(TorchFunctionMode):
    """Pooling without indices has no second derivative, as PyTorch's sources say of `mps`."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        is_plain = function in (F.max_pool2d, torch.max_pool2d)
        return FirstOrderOnly.apply(result) if is_plain else result


class FirstOrderOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, pooled):
        return pooled.clone()

    @staticmethod
    def backward(ctx, gradient):
        if torch.is_grad_enabled():
            raise RuntimeError("max_pool2d is not infinitely differentiable")
        return gradient


class Pools(torch.nn.Module):
    """Each way to ask for max-pooling."""

    def __init__(self, shape, classes):
        super().__init__()
        self.conv = torch.nn.Conv2d(shape[0], classes, 3)
        self.pool = torch.nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True)

    def forward(self, images):
        features = torch.max_pool2d(self.pool(self.conv(images)), 2, 1)
        features, _ = F.max_pool2d(features, 2, return_indices=True)
        return F.max_pool2d(input=features, kernel_size=features.shape[2:]).flatten(1)


@pytest.mark.parametrize("make", [fltools.LeNet5, partial(fltools.VGG11, width=2), Pools])
def test_the_exact_variant_pools_with_indices_where_mps_needs_them(make, digits):
    torch.manual_seed(0)
    model, batch = make((1, 8, 8), 10).eval(), digits.train.batch(range(6))

    def direction(device):
        local = Local(model, digits.train, F.cross_entropy, np.random.default_rng(0))
        local.device = torch.device(device)  # Only its name: the tensors stay on the CPU.
        return PerFedAvg(steps=1).meta_gradient(local, batch, batch, batch)

    expected = direction("cpu")
    with AsOnMps():
        assert all(map(torch.equal, direction("mps"), expected))
        with pytest.raises(RuntimeError, match="not infinitely differentiable"):
            direction("cpu")


class SquareOnce(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        context.save_for_backward(inputs)
        return inputs**2

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, slope):
        return 2 * slope * context.saved_tensors[0]


class Through(torch.nn.Module):
    """One weight a token, which starts at 1, and then a function."""

    def __init__(self, kind, function):
        super().__init__()
        self.table = kind.from_pretrained(torch.ones(1, 1).double(), freeze=False)
        self.function = function

    def forward(self, ids):
        return self.function(self.table(ids)).flatten()


@pytest.mark.parametrize(
    ("kind", "function", "same_with_a_hessian", "cause"),
    [
        (torch.nn.Embedding, SquareOnce.apply, torch.square, "once_differentiable"),
        (torch.nn.Embedding, F.hardsigmoid, lambda x: x / 6 + 0.5, "hardsigmoid"),
        (torch.nn.EmbeddingBag, torch.square, torch.square, "embedding_bag"),
    ],
)
def test_a_missing_second_derivative_is_refused_and_the_remedy_gives_the_exact_step(
    kind, function, same_with_a_hessian, cause
):
    samples = Samples(torch.zeros(4, 1).long(), torch.zeros(4).double())

    def step(model, variant):
        algorithm = PerFedAvg(steps=1, lr=0.1, inner_lr=0.1, variant=variant)
        clients = [Client(samples, samples)]
        *_, state = federate(model, clients, algorithm, rounds=1, loss=half_square)
        return state.weights["table.weight"].item()

    with pytest.raises(ValueError, match=f"finite-difference.*{cause}"):
        step(Through(kind, function), "exact")
    expected = step(Through(torch.nn.Embedding, same_with_a_hessian), "exact")
    assert step(Through(kind, function), "finite-difference") == pytest.approx(expected, abs=1e-7)


def test_no_device_but_the_cpu_gets_the_channels_last_layout():
    """It has broken the backward pass on `mps`. The device "meta" tracks layouts, and is no CPU."""
    images = torch.zeros(2, 3, 8, 8)
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3))
    model = fltools.accelerate(layers, images, channels_last=True)
    assert not model(images).is_contiguous()
    assert model.to("meta")(images.to("meta")).is_contiguous()
