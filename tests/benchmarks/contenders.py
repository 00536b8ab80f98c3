"""One job, written for fltools, for pfl, and as a plain PyTorch loop."""

import copy
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import fltools


def textbook(run: fltools.Run, model: nn.Module) -> nn.Module:
    """The same network and weights, in PyTorch's own layers."""
    model = copy.deepcopy(model)
    if run.model == "two-layer":
        hidden = nn.Linear(*model.hidden.weight.shape)
        hidden.load_state_dict({"weight": model.hidden.weight.T, "bias": model.hidden.bias})
        return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), model.output)
    block = [nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Flatten(), model.fc1, nn.ReLU(), model.fc2, nn.ReLU(), model.fc3]
    return nn.Sequential(model.conv1, *block, model.conv2, *block, *head)


@dataclass
class Timing:
    """The seconds that a job's rounds took, and the parameters that they led to."""

    seconds: float
    parameters: list[torch.Tensor]


def with_fltools(run: fltools.Run, model: nn.Module, clients: list) -> Timing:
    began = time.perf_counter()
    options = {"rounds": run.rounds, "fraction": run.fraction}
    for state in fltools.federate(model, clients, run.algorithm, **options):
        weights = state.weights
    return Timing(time.perf_counter() - began, list(weights.values()))


def with_plain_loop(run: fltools.Run, model: nn.Module, clients: list) -> Timing:
    tensors = [(c.train.inputs.to(run.device), c.train.labels.to(run.device)) for c in clients]
    recipe, rng = run.algorithm, np.random.default_rng(0)
    model = copy.deepcopy(model).to(run.device)
    weights, began = copy.deepcopy(model.state_dict()), time.perf_counter()
    for _ in range(run.rounds):
        chosen = rng.choice(len(clients), round(run.fraction * len(clients)), replace=False)
        mean = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
        for inputs, labels in (tensors[k] for k in chosen):
            model.load_state_dict(weights)
            optimiser = torch.optim.SGD(model.parameters(), recipe.lr, momentum=recipe.momentum)
            for _ in range(recipe.steps):
                rows = torch.randperm(len(labels), device=run.device)[: recipe.batch_size]
                optimiser.zero_grad()
                F.cross_entropy(model(inputs[rows]), labels[rows]).backward()
                optimiser.step()
            for name, tensor in model.state_dict().items():
                mean[name].add_(tensor, alpha=1 / len(chosen))  # The clients have one size.
        weights = mean
    parameters = [tensor.cpu() for tensor in weights.values()]  # This waits for a GPU to finish.
    return Timing(time.perf_counter() - began, parameters)


def with_double_backward(run: fltools.Run, model: nn.Module, clients: list) -> Timing:
    """Exact Per-FedAvg as one would write it in plain PyTorch."""
    tensors = [(client.train.inputs, client.train.labels) for client in clients]
    recipe, rng = run.algorithm, np.random.default_rng(0)
    names = [name for name, _ in model.named_parameters()]
    weights = [p.detach().clone() for p in model.parameters()]

    def gradient(at, inputs, labels, create_graph=False):
        rows = torch.randperm(len(labels))[: recipe.batch_size]
        outputs = torch.func.functional_call(model, dict(zip(names, at, strict=True)), inputs[rows])
        loss = F.cross_entropy(outputs, labels[rows])
        return torch.autograd.grad(loss, at, create_graph=create_graph)

    def moved(at, direction, step):
        pairs = zip(at, direction, strict=True)
        return [torch.add(w.detach(), d, alpha=step).requires_grad_() for w, d in pairs]

    began = time.perf_counter()
    for _ in range(run.rounds):
        chosen = rng.choice(len(clients), round(run.fraction * len(clients)), replace=False)
        mean = [torch.zeros_like(w) for w in weights]
        for data in (tensors[k] for k in chosen):
            w = [tensor.clone().requires_grad_() for tensor in weights]
            for _ in range(recipe.steps):
                v = gradient(moved(w, gradient(w, *data), -recipe.inner_lr), *data)
                product = torch.autograd.grad(gradient(w, *data, create_graph=True), w, v)
                w = moved(moved(w, v, -recipe.lr), product, recipe.lr * recipe.inner_lr)
            for total, tensor in zip(mean, w, strict=True):
                total.add_(tensor.detach(), alpha=1 / len(chosen))
        weights = mean
    return Timing(time.perf_counter() - began, weights)


class _ForPfl(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)

    def loss(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.model(inputs), labels)

    def metrics(self, inputs: torch.Tensor, labels: torch.Tensor) -> dict:
        return {}  # pfl evaluates in its first round. The others do not, so it is spared that.


def with_pfl(run: fltools.Run, model: nn.Module, clients: list) -> Timing:
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    recipe, module = run.algorithm, _ForPfl(model)
    users = [Dataset((c.train.inputs, c.train.labels), user_id=k) for k, c in enumerate(clients)]
    sampler = get_user_sampler("minimize_reuse", list(range(len(users))))
    backend = SimulatedBackend(FederatedDataset(users.__getitem__, sampler), val_data=None)
    local = partial(torch.optim.SGD, momentum=recipe.momentum)
    wrapped = PyTorchModel(module, local, torch.optim.SGD(module.parameters(), lr=1.0))
    began = time.perf_counter()
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=run.rounds,
            evaluation_frequency=10**9,
            train_cohort_size=round(run.fraction * len(clients)),
            val_cohort_size=0,
        ),
        backend=backend,
        model=wrapped,
        model_train_params=NNTrainHyperParams(
            local_num_epochs=None,
            local_num_steps=recipe.steps,
            local_learning_rate=recipe.lr,
            local_batch_size=recipe.batch_size,
        ),
        model_eval_params=NNEvalHyperParams(local_batch_size=None),
        send_metrics_to_platform=False,
    )
    return Timing(time.perf_counter() - began, [p.detach() for p in module.parameters()])
