import pytest
import torch
from torch import nn

import fltools


def test_a_trained_bend_lowers_the_barrier_between_two_real_networks(modes, digits):
    model, first, second = modes
    heights, state = {}, torch.get_rng_state()
    for bend in fltools.train_bend(
        first, second, model, digits.train, steps=250, at=[200, 100], lr=0.1
    ):
        found = fltools.along(bend.path, model, digits.test, statistics=digits.train)
        heights[bend.samples] = fltools.barrier(found.loss)
    assert list(heights) == [0, 5000, 10000, 12500]
    assert heights[0] > 0.2
    assert heights[12500] < heights[0] / 4
    torch.testing.assert_close([bend.path(t) for t in (0, 0.5, 1)], [first, bend.weights, second])
    assert torch.equal(state, torch.get_rng_state())


def test_the_bend_minimises_the_mean_loss_along_the_chain():
    """For L = w² and ends a and c, that mean is (a² + c² + (a + c) b + 2 b²) / 6."""
    model, one = nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    loop = fltools.train_bend(
        {"weight": one}, {"weight": 3 * one}, model, fltools.Samples(one, 0 * one),
        steps=3000, at=range(0, 3000, 10), lr=0.03, momentum=0, loss=nn.MSELoss(),
    )  # fmt: skip
    bends = torch.cat([bend.weights["weight"] for bend in loop])
    assert bends[0] == 2
    assert bends[50:].mean().item() == pytest.approx(-(1 + 3) / 4, abs=0.1)


def test_watching_the_bend_does_not_change_it_and_frozen_layers_stay_on_the_line(modes, digits):
    model, first, second = modes
    model = type(model)()
    model.body.requires_grad_(False)
    ends = []
    for at in ([1, 2, 3], []):
        for bend in fltools.train_bend(first, second, model, digits.train, steps=4, at=at):
            torch.rand(1)
            weights = bend.weights
        ends.append(weights)
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    middle = fltools.line(first, second)(0.5)
    assert torch.equal(weights["body.0.weight"], middle["body.0.weight"])
    assert not torch.equal(weights["head.0.weight"], middle["head.0.weight"])


def test_a_diverging_bend_stops(net, digits):
    ends = net.state_dict(), net.state_dict()
    with pytest.raises(ArithmeticError, match=r"step \d+ of the bend.*Lower lr"):
        list(fltools.train_bend(*ends, net, digits.train, steps=50, lr=1e6))


@pytest.mark.parametrize("at", [2, [5], [-1], [0.5]])
def test_a_step_that_would_never_be_yielded_is_refused(at, modes, digits):
    model, first, second = modes
    with pytest.raises(ValueError, match="at is"):
        fltools.train_bend(first, second, model, digits.train, steps=4, at=at)


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_a_bend_lowers_the_barrier_under_spectral_norm(norm, digits):
    everyone, ends = [fltools.Client(digits.train, digits.test)], []
    for seed in (0, 1):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Flatten(), norm(nn.Linear(64, 16)), nn.ReLU(), nn.Linear(16, 10))
        model(digits.test.inputs)  # The older form then holds a tensor that deepcopy refuses.
        recipe = fltools.FedAvg(steps=200, lr=0.2)
        ends.append(next(fltools.federate(model, everyone, recipe, rounds=1)).weights)
    straight = fltools.along(fltools.line(*ends), model, digits.test).loss
    *_, bend = fltools.train_bend(*ends, model, digits.train, steps=200, lr=0.05)
    bent = fltools.along(bend.path, model, digits.test).loss
    assert fltools.barrier(bent) < fltools.barrier(straight) / 2
    assert bent[5] == pytest.approx(fltools.evaluate(model, digits.test, weights=bend.weights).loss)
