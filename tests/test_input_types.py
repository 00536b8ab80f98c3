"""Token ids, integers and doubles reach a model in the type that it takes."""

import numpy as np
import pytest
import torch
from torch import nn

import fltools
from fltools import FedAvg, Run
from fltools.checks import BadSetting
from fltools.store.fingerprint import describe

WORDS = 12
STARTS = np.random.default_rng(0).integers(WORDS, size=(300, 1))
TOKENS = (STARTS + np.arange(7)) % WORDS


def trained_on(data, model, seed=0):
    clients = fltools.split(data, fltools.iid(data.train.labels, clients=3))
    *_, last = fltools.federate(model, clients, FedAvg(steps=20, lr=0.5), rounds=4, seed=seed)
    return last.weights


class NextToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, 8)
        self.recur = nn.GRU(8, 8, batch_first=True)
        self.head = nn.Linear(8, WORDS)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.recur(self.embed(tokens))[0])


def test_a_model_of_the_next_token_is_federated_and_walked():
    data, ends = fltools.load((TOKENS[:, :-1], TOKENS[:, 1:])), []
    assert data.train.inputs.dtype == torch.long
    for seed in range(2):
        torch.manual_seed(seed)
        ends.append(trained_on(data, model := NextToken()))
    walk = fltools.along(fltools.line(*ends), model, data.test, points=3)
    assert walk.accuracy[[0, 2]].tolist() == [1, 1]
    assert walk.loss[0] == pytest.approx(fltools.evaluate(model, data.test, weights=ends[0]).loss)
    *_, bend = fltools.train_bend(*ends, model, data.train, steps=100, lr=0.1)
    assert fltools.along(bend.path, model, data.test, points=3).loss[1] < walk.loss[1]
    assert fltools.disagreement(*ends, model, data.test) == 0


def first_token(shape, classes):
    return nn.Sequential(nn.Embedding(WORDS, 4), nn.Flatten(), nn.Linear(4 * shape[0], classes))


@pytest.mark.parametrize("name", ["x", "tokens"])
def test_token_ids_in_a_file_train_as_a_run(tmp_path, name):
    np.savez(tmp_path / "d.npz", **{name: TOKENS}, y=TOKENS[:, 0] % 3)
    run = Run(
        algorithm=FedAvg(steps=20, lr=0.5), rounds=3, dataset=tmp_path / "d.npz", model=first_token
    )
    data, _, model = fltools.prepare(run)
    assert fltools.evaluate(model, data.test, weights=fltools.trained(run)).accuracy == 1
    assert describe(data) == describe(fltools.prepare(run).data)


def test_an_embedding_on_measurements_is_refused():
    with pytest.raises(BadSetting, match="token ids as integers"):
        trained_on(fltools.load((TOKENS / 2, TOKENS[:, 0])), first_token((7,), WORDS))


@pytest.mark.parametrize(("inputs", "dtype"), [(np.float32, torch.float64), (int, torch.float32)])
def test_inputs_take_the_models_own_floats(inputs, dtype):
    data = fltools.load((np.eye(WORDS, dtype=inputs)[TOKENS[:, 0]], TOKENS[:, 0] % 3))
    model = nn.Sequential(nn.Linear(WORDS, 9), nn.Tanh(), nn.Linear(9, 3)).to(dtype)
    weights = trained_on(data, model)
    assert weights["0.weight"].dtype == dtype
    assert fltools.evaluate(model, data.test, weights=weights).accuracy == 1
    assert fltools.distance(weights, fltools.align(weights, weights, model, data.train)) == 0
