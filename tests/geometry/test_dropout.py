import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import fltools

SCALINGS = ["standard", "mean-field"]


def random_nets(width, scaling="standard", seed=0):
    """Two networks with large weights, so that nothing is flat by accident, and some samples."""
    torch.manual_seed(seed)
    model = fltools.TwoLayer((5,), 3, width=width, scaling=scaling).double()
    a, b = ({n: torch.randn_like(w) for n, w in model.state_dict().items()} for _ in "ab")
    return model, a, b, fltools.Samples(torch.randn(30, 5).double(), torch.randint(3, (30,)))


def loss_of(neurons, model, w, samples):
    """The loss of these neurons alone, from the formula."""
    active = (samples.inputs @ w["hidden.weight"] + w["hidden.bias"]).relu()[:, neurons]
    mean = active @ w["output.weight"][:, neurons].T / len(neurons)
    outputs = mean * len(w["hidden.bias"]) + w["output.bias"] if "output.bias" in w else mean
    return F.cross_entropy(outputs, samples.labels).item()


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("width", [4, 5])
def test_the_dropout_errors_are_those_of_all_the_halves(width, scaling):
    model, w, _, samples = random_nets(width, scaling)
    whole = loss_of(list(range(width)), model, w, samples)
    halves = itertools.combinations(range(width), 2)
    expected = sorted(abs(loss_of(list(half), model, w, samples) - whole) for half in halves)
    found = fltools.dropout_error(w, model, samples, masks=80)
    np.testing.assert_allclose(np.unique(found.loss), expected)
    assert found.error_rate.max() > 0
    np.testing.assert_allclose(30 * found.error_rate, (30 * found.error_rate).round(), atol=1e-9)


def test_masks_follow_the_seed_and_several_sets_get_a_row_each():
    model, w, _, samples = random_nets(20)
    one, other = (fltools.dropout_error(w, model, samples, masks=3, seed=s).loss for s in (0, 1))
    both = fltools.dropout_error(w, model, [samples.at_most(7), samples], masks=4).loss
    np.testing.assert_allclose(both[1, :3], one)
    assert not np.allclose(one, other)


def test_halving_the_last_layer_alone_is_halving_a_network_on_fixed_features():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
    inputs, labels, top = torch.randn(30, 5), torch.randint(3, (30,)), model[2:]
    features = fltools.Samples(model[:2](inputs).detach(), labels)
    expected = fltools.dropout_error(top.state_dict(), top, features)
    task = model.state_dict(), model, fltools.Samples(inputs, labels)
    np.testing.assert_allclose(fltools.dropout_error(*task, last_only=True), expected, atol=1e-6)
    assert not np.allclose(fltools.dropout_error(*task).loss, expected.loss, atol=1e-3)
    whole = fltools.evaluate(top, features).accuracy
    np.testing.assert_allclose(abs(expected.accuracy - whole), expected.error_rate)


def test_vgg11_loses_half_of_every_hidden_layer():
    torch.manual_seed(0)
    model, seen = fltools.VGG11((3, 8, 8), 10, width=3), []
    samples = fltools.Samples(torch.randn(6, 3, 8, 8), torch.arange(6))
    readers = [*(f"blocks.{i}.conv.weight" for i in range(1, 8)), "hidden.weight", "output.weight"]
    model.register_forward_pre_hook(
        lambda net, _: seen.append({n: net.get_parameter(n).clone() for n in readers})
    )
    fltools.dropout_error(model.state_dict(), model, samples, masks=1)
    half, whole = seen[-2:]
    columns = [
        half[n].transpose(0, 1).flatten(1) / whole[n].transpose(0, 1).flatten(1) for n in half
    ]
    for factors in columns:
        count = len(factors)
        expected = [0] * (count - count // 2) + [count / (count // 2)] * (count // 2)
        np.testing.assert_allclose(factors.detach().mean(1).sort().values, expected, rtol=1e-5)


def test_a_foreign_model_has_a_dropout_error(modes, digits):
    model, first, _ = modes
    found = fltools.dropout_error(first, model, digits.test, masks=3, statistics=digits.train)
    assert 0.02 < found.error_rate.mean() < 0.8


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 13), st.sampled_from(SCALINGS), st.integers(0, 999))
def test_the_seven_segments_keep_the_lemmas_promises(width, scaling, seed):
    model, a, b, samples = random_nets(width, scaling, seed)
    path = fltools.seven_segments(a, b, model, samples)
    torch.testing.assert_close([path(0), path(1)], [a, b], rtol=0, atol=0)
    losses = fltools.along(path, model, samples, points=29).loss
    halves = [loss_of(list(range(width // 2)), model, w, samples) for w in (a, b)]
    np.testing.assert_allclose(losses[4:9], halves[0])  # Segment 2.
    np.testing.assert_allclose(losses[12:25], halves[1])  # Segments 4, 5 and 6.
    errors = abs(halves - losses[[0, -1]])
    assert losses.max() <= losses[[0, -1]].max() + errors.max() + 1e-9


def test_each_segment_moves_only_what_the_proof_says():
    model, a, b, samples = random_nets(7)
    corners = [fltools.seven_segments(a, b, model, samples)(k / 7) for k in range(8)]
    moved = [
        {name for name in a if not torch.allclose(before[name], after[name])}
        for before, after in itertools.pairwise(corners)
    ]
    outer, inner = {"output.weight"}, {"hidden.weight", "hidden.bias"}
    assert moved == [outer, inner, outer | {"output.bias"}, inner, outer, inner, outer]


def test_the_seven_segments_join_two_of_a_readers_networks(digits):
    def make():
        layers = [nn.Conv2d(1, 5, 3), nn.BatchNorm2d(5), nn.Tanh(), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(180, 10))

    model = make()
    path = fltools.seven_segments(model.state_dict(), make().state_dict(), model, digits.train)
    losses = fltools.along(path, model, digits.test, points=15, statistics=digits.train).loss
    np.testing.assert_allclose(losses[2:5], losses[2], rtol=1e-5)
    np.testing.assert_allclose(losses[6:13], losses[6], rtol=1e-5)
    assert abs(losses[2] - losses[6]) > 1e-4


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        ([nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 6)], "one hidden layer"),
        ([nn.Linear(4, 6), nn.LayerNorm(6)], "separate neurons"),
        ([nn.Linear(4, 6), nn.Softmax(1)], "separate neurons"),
        ([nn.Linear(4, 1), nn.ReLU(), nn.Linear(1, 6)], "at least 2"),
    ],
)
def test_a_network_that_the_lemma_does_not_cover_is_refused(middle, cause):
    model = nn.Sequential(*middle, nn.Linear(6, 3))
    samples, w = fltools.Samples(torch.randn(9, 4), torch.arange(9) % 3), model.state_dict()
    with pytest.raises(ValueError, match=cause):
        fltools.seven_segments(
            w, {n: x + torch.randn_like(x) for n, x in w.items()}, model, samples
        )
