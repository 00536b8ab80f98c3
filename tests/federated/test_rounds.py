import copy
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fltools
from fltools import FedAvg, PerFedAvg, federate

VARIANTS = ["exact", "finite-difference", "first-order"]
ALGORITHMS = [
    FedAvg(steps=2, momentum=0.5),
    FedAvg(epochs=1),
    *(PerFedAvg(steps=2, variant=variant) for variant in VARIANTS),
]


def last(*arguments, **options):
    return list(federate(*arguments, **options))[-1].weights


def identical(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


class Watched:
    """An algorithm that notes the batches of the one inside it."""

    def __init__(self, inner):
        self.inner, self.weight, self.batches = inner, inner.weight, []

    def update(self, local):
        self.batches.append([])
        for batch in self.inner.update(local):
            self.batches[-1].append(batch)
            yield


def test_one_full_batch_round_is_a_step_of_gradient_descent(net, digits, clients):
    assert len({len(client.train) for client in clients}) > 1
    ours = last(net, clients, FedAvg(steps=1, lr=0.5, batch_size=10_000), rounds=1)
    F.cross_entropy(net(digits.train.inputs), digits.train.labels).backward()
    torch.testing.assert_close(
        ours, {n: p.detach() - 0.5 * p.grad for n, p in net.named_parameters()}
    )


@pytest.mark.parametrize("length", [{"steps": 4}, {"epochs": 2}])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_fedavg_matches_a_plain_loop_on_the_same_batches(stateful_net, clients, length, momentum):
    model = stateful_net
    model[4].p = 0
    watched = Watched(FedAvg(lr=0.05, momentum=momentum, batch_size=50, **length))
    states = list(federate(model, clients, watched, rounds=3, fraction=0.6))
    batches = iter(watched.batches)
    for state in states:
        total = sum(len(clients[k].train) for k in state.client_weights)
        mean = dict.fromkeys(model.state_dict(), 0)
        for k in state.client_weights:
            local = copy.deepcopy(model)
            optimiser = torch.optim.SGD(local.parameters(), lr=0.05, momentum=momentum)
            for inputs, labels in next(batches):
                optimiser.zero_grad()
                F.cross_entropy(local(inputs), labels).backward()
                optimiser.step()
            for name, tensor in local.state_dict().items():
                mean[name] += tensor * len(clients[k].train) / total
        mean["2.num_batches_tracked"] = mean["2.num_batches_tracked"].round()
        model.load_state_dict(mean)
        torch.testing.assert_close(state.weights, dict(model.state_dict()))


def test_an_epoch_uses_each_sample_once_and_leaves_none_alone():
    samples = fltools.Samples(torch.arange(9.0)[:, None], torch.zeros(9, dtype=torch.long))
    watched = Watched(FedAvg(epochs=1, batch_size=4))
    last(torch.nn.Linear(1, 2), [fltools.Client(samples, samples)], watched, rounds=1)
    seen = [inputs.flatten().tolist() for inputs, _ in watched.batches[0]]
    assert [len(batch) for batch in seen] == [4, 5]
    assert sorted(seen[0] + seen[1]) == list(range(9))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_client_smaller_than_a_batch_trains(net, digits, algorithm):
    weights = last(net, fltools.split(digits, [[0, 1, 2]]), algorithm, rounds=1)
    assert not any(torch.equal(weights[name], p) for name, p in net.named_parameters())


@pytest.mark.parametrize(("fraction", "count"), [(0.01, 1), (0.25, 3), (0.5, 5), (1, 10)])
def test_how_many_clients_take_part(net, clients, fraction, count):
    states = list(federate(net, clients * 2, FedAvg(steps=1), rounds=4, fraction=fraction))
    assert [len(set(state.client_weights)) for state in states] == [count] * 4
    assert len({tuple(state.client_weights) for state in states}) > 1 or fraction == 1


@pytest.mark.parametrize("algorithm", [FedAvg(steps=10, lr=1e6), PerFedAvg(steps=10, lr=1e6)])
def test_divergence_names_the_round_and_the_client(net, clients, algorithm):
    with pytest.raises(ArithmeticError, match=r"round 1, on client 0.*Lower lr"):
        last(net, clients, algorithm, rounds=5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_depends_on_its_seed_alone_and_resumes_exactly(stateful_net, clients, algorithm):
    options = {"rounds": 3, "fraction": 0.4, "seed": 7}
    states = list(federate(stateful_net, clients, algorithm, **options))
    other = last(stateful_net, clients, algorithm, **options | {"seed": 8})
    torch.manual_seed(123)
    assert identical(states[-1].weights, last(stateful_net, clients, algorithm, **options))
    assert not identical(states[-1].weights, other)
    stateful_net.load_state_dict(states[0].weights)
    assert identical(states[-1].weights, last(stateful_net, clients, algorithm, start=1, **options))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_callers_model_and_random_state_are_untouched(stateful_net, clients, algorithm):
    def random_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    weights, before = copy.deepcopy(stateful_net.eval().state_dict()), random_state()
    with torch.no_grad():
        for _ in federate(stateful_net, clients, algorithm, rounds=2):
            assert random_state() == before
    assert identical(weights, stateful_net.state_dict())
    assert not stateful_net.training


def test_client_weights_are_those_that_were_averaged_even_if_read_later(stateful_net, clients):
    first, _ = federate(stateful_net, clients, FedAvg(steps=2), rounds=2, fraction=0.6)
    sizes = [len(clients[k].train) for k in first.client_weights]
    assert identical(first.weights, fltools.average(first.client_weights.values(), sizes))
    absent = min(set(range(5)) - set(first.client_weights))
    with pytest.raises(KeyError, match="sat this round out"):
        first.client_weights[absent]


def test_old_rounds_are_not_kept(net, clients):
    loop = federate(net, clients, FedAvg(steps=1), rounds=9)
    first = weakref.ref(next(loop).weights["hidden.weight"])
    next(loop), next(loop), gc.collect()
    assert first() is None


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_frozen_and_unused_parameters_stay_put(net, clients, algorithm):
    net.hidden.requires_grad_(False)
    net.spare = torch.nn.Parameter(torch.ones(2))
    weights = last(net, clients, algorithm, rounds=1)
    torch.testing.assert_close(
        [weights["hidden.weight"], weights["spare"]], [net.hidden.weight, net.spare]
    )
    assert not torch.allclose(weights["output.weight"], net.output.weight)


@pytest.mark.parametrize(
    ("options", "word"),
    [({"rounds": 1.5}, "rounds"), ({"fraction": 0}, "fraction"), ({"seed": -1}, "seed")],
)
def test_bad_arguments_are_refused_before_the_first_round(net, clients, options, word):
    with pytest.raises(ValueError, match=word):
        federate(net, clients, FedAvg(steps=1), **{"rounds": 1} | options)


@pytest.mark.parametrize(
    "options", [{}, {"steps": 1, "epochs": 1}, {"steps": 0}, {"steps": 1, "lr": 0}]
)
def test_fedavg_refuses_bad_settings(options):
    with pytest.raises(ValueError, match="Give"):
        FedAvg(**options)


def test_local_steps_retrace_a_clients_update_whatever_the_caller_draws(stateful_net, clients):
    algorithm = fltools.FedAvg(steps=3, momentum=0.9)
    state = next(fltools.federate(stateful_net, clients, algorithm, rounds=5, start=4, seed=2))
    counters, draws = [], []
    torch.manual_seed(7)
    for worker in fltools.local_steps(stateful_net, clients, algorithm, client=1, round=5, seed=2):
        counters.append(int(worker[2].num_batches_tracked))
        draws.append(torch.rand(1))
    assert counters == [1, 2, 3]
    torch.testing.assert_close(dict(worker.state_dict()), state.client_weights[1], rtol=0, atol=0)
    torch.manual_seed(7)
    assert draws == [torch.rand(1) for _ in range(3)]


@pytest.mark.parametrize(("count", "sizes"), [(22, [10, 12]), (27, [10, 17]), (28, [10, 10, 8])])
def test_batch_norm_never_gets_a_tiny_last_batch(digits, stateful_net, count, sizes):
    local = fltools.Local(stateful_net, digits.train.at_most(count), None, np.random.default_rng(0))
    assert [len(labels) for _, labels in local.epoch(10)] == sizes
