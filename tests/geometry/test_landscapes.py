import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import fltools


def shifted(weights, seed):
    rng = torch.Generator().manual_seed(seed)
    return {n: w + 0.1 * torch.randn(w.shape, generator=rng) for n, w in weights.items()}


def test_every_set_scores_as_it_does_alone_and_shared_samples_pass_once(digits, clients):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    plane = fltools.plane(*(shifted(model.state_dict(), seed) for seed in range(3)))
    sets = [clients[0].test, digits.train.subset([5, 1, 5]), digits.test, clients[1].test]
    found = fltools.over(plane, model, sets, points=3)
    assert found.at[0, 2].tolist() == [1.5, -0.5]
    for row, column in np.ndindex(3, 3):
        alone = [fltools.evaluate(model, s, weights=plane(*found.at[row, column])) for s in sets]
        together = np.stack([found.loss[:, row, column], found.accuracy[:, row, column]], 1)
        np.testing.assert_allclose(together, alone, rtol=1e-5)

    seen = []
    model[3].register_forward_hook(lambda _, inputs, outputs: seen.append(len(outputs)))
    fltools.over(plane, model, sets, points=[[0, 0]])
    assert sum(seen) == len(digits.test) + 2


def test_a_parabola_along_a_line():
    model, one = nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    path = fltools.line({"weight": -one}, {"weight": 3 * one})
    found = fltools.along(path, model, fltools.Samples(one, 0 * one), points=5, loss=nn.MSELoss())
    assert found.loss.tolist() == [1, 0, 1, 4, 9]
    assert np.isnan(found.accuracy).all()


def test_batchnorm_statistics_are_estimated_at_every_point_and_at_the_ends(modes, digits):
    model, first, second = modes
    sample, path = digits.train.at_most(200), fltools.line(first, second)
    found = fltools.along(path, model, digits.test, points=3, statistics=sample)
    for t, loss in zip(found.at, found.loss, strict=True):
        worker = copy.deepcopy(model)
        worker.load_state_dict(path(t))
        torch.optim.swa_utils.update_bn([sample.inputs], worker)
        assert loss == pytest.approx(fltools.evaluate(worker, digits.test).loss, rel=1e-4)

    spoiled = {n: -5 * w.abs() if "running" in n else w for n, w in first.items()}
    plane = fltools.plane(spoiled, second, first)
    again = fltools.over(plane, model, digits.test, points=5, statistics=sample)
    assert np.isfinite(again.loss).all()
    assert again.loss[1, 1:4].tolist() == pytest.approx(found.loss.tolist())


def test_statistics_do_not_depend_on_the_order_of_sorted_data(modes, digits):
    model, first, second = modes
    by_class, path = digits.train.subset(digits.train.labels.argsort()), fltools.line(first, second)
    a, b = (
        fltools.along(path, model, digits.test, points=3, statistics=source).loss
        for source in (by_class, digits.train)
    )
    np.testing.assert_allclose(a, b, rtol=0.1)


def test_disagreement_and_distance_on_paper():
    model, inputs = nn.Linear(1, 2, bias=False), torch.tensor([[-1.0], [1.0], [2.0], [0.0]])
    first, second = (
        {"weight": torch.tensor([[3.0], [0.0]])},
        {"weight": torch.tensor([[0.0], [4.0]])},
    )
    samples = fltools.Samples(inputs, torch.zeros(4, dtype=torch.long))
    assert fltools.disagreement(first, second, model, samples) == 0.75
    up, down = {"weight": torch.ones(1, 1)}, {"weight": -torch.ones(1, 1)}
    assert fltools.disagreement(up, down, nn.Linear(1, 1, bias=False), samples) == 0.75
    assert fltools.distance(first, second) == 5
    assert fltools.distance(first, second, unit=second) == 1.25


def test_bad_input(net, digits):
    path = fltools.line(net.state_dict(), net.state_dict())
    for samples, options, message in [
        (digits, {}, "data.test"),
        (digits.test.subset([]), {}, "at least one"),
        (digits.test, {"points": 1}, "points is"),
        (digits.test, {"points": [0, 2]}, "from 0 to 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            fltools.along(path, net, samples, **options)
    with pytest.raises(ValueError, match=r"along\(...\).loss"):
        fltools.barrier(fltools.along(path, net, digits.test))


def test_batchnorm_never_takes_its_statistics_from_the_test_set(modes, digits):
    model, first, second = modes
    skewed = digits.test.subset((digits.test.labels < 2).nonzero()[:, 0])
    for measure in [
        partial(fltools.along, fltools.line(first, second)),
        partial(fltools.over, fltools.plane(first, second, first)),
        partial(fltools.dropout_error, first),
        partial(fltools.disagreement, first, second),
    ]:
        with pytest.raises(ValueError, match=r"statistics=data\.train"):
            measure(model, skewed)
    walk = fltools.along(fltools.line(first, second), model, skewed, statistics=digits.train)
    stored = fltools.evaluate(model, skewed, weights=first)
    assert walk.accuracy[0] == pytest.approx(stored.accuracy, abs=0.02)


def test_a_frozen_batchnorm_keeps_its_statistics(stateful_net, digits):
    stateful_net[2].requires_grad_(False).eval().running_mean.fill_(3)
    path = fltools.line(stateful_net.state_dict(), stateful_net.state_dict())
    walk = fltools.along(path, stateful_net, digits.test, points=2)
    assert walk.loss[0] == pytest.approx(fltools.evaluate(stateful_net, digits.test).loss)


def test_tied_weights_count_once_and_equal_ones_twice():
    def model(tied):
        layers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        nn.init.zeros_(layers[0].bias), nn.init.zeros_(layers[1].bias)
        layers[1].weight = layers[0].weight if tied else layers[1].weight
        return layers

    for tied in (True, False):
        a, b = model(tied), model(tied)
        nn.init.ones_(b[0].bias), nn.init.ones_(b[1].bias)
        flat = [nn.utils.parameters_to_vector(each.parameters()) for each in (a, b)]
        copies = [{k: w.clone() for k, w in each.state_dict().items()} for each in (a, b)]
        expected = ((flat[0] - flat[1]).norm() / flat[0].norm()).item()
        assert fltools.distance(*copies, unit=copies[0]) == pytest.approx(expected)
        assert len(fltools.vector(copies[0], model=a)) == len(flat[0])


def test_probabilities_disagree_at_one_half():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Sigmoid())
    up, down = ({"0.weight": torch.tensor([[sign]])} for sign in (1.0, -1.0))
    samples = fltools.Samples(torch.tensor([[-1.0], [2.0]]), torch.tensor([0, 1]))
    assert fltools.disagreement(up, down, model, samples, loss=nn.BCELoss()) == 1
    with pytest.raises(ValueError, match="BCELoss"):
        fltools.disagreement(up, down, model, samples)
