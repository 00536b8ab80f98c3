"""The one round loop."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from fltools.checks import LARGEST_NORM, BadSetting, Diverged, positive, whole
from fltools.copies import packed, unpacked
from fltools.federated.algorithm import Algorithm, PersonalModels, Reply, Snapshot, checked_copy
from fltools.federated.federation import Federation, begin, needs_resume
from fltools.losses import cross_entropy
from fltools.samples import Client, Loss
from fltools.seeding import draw_seed, stepwise_seeded, stream
from fltools.weights import Weights, is_stable, squared_norms


@dataclass(frozen=True)
class Round(Snapshot):
    """The state after one round.

    Attributes:
        number: The round's number, from 1.
        weights: The new global model. The next round starts from it, so copy it before editing.
        server: The server's state.
        memories: Each client's memory by its number, for those that have one.
        client_weights: The model that each participant sent back, by client number. Each look-up
            repeats that client's update, which keeps memory flat however many clients there are.
        personal_models: The model that each client would use, for ``evaluate_clients``.
    """

    client_weights: Mapping[int, Weights] = field(default_factory=dict, repr=False)
    personal_models: Sequence[Weights] = field(default=(), repr=False)


class _Replayed(Mapping[int, Weights]):
    """Client models that are trained again when asked for, so that none has to be kept."""

    def __init__(self, federation: Federation, before: Snapshot, norms: dict[int, Tensor]) -> None:
        self._federation = federation
        self._before = before
        self._norms = norms  # Of what each client sent, to tell whether a replay is true.

    def __getitem__(self, client: int) -> Weights:
        if client not in self:
            raise KeyError(f"Client {client} sat this round out. It had clients {list(self)}.")
        # Whatever an algorithm changes on itself or in a global, it changes in this copy.
        algorithm = unpacked(packed(self._federation.algorithm))
        local = replace(self._federation, algorithm=algorithm).update(self._before, client)
        rounding = 0 if local.device.type == "cpu" else 1e-4  # A GPU may add in any order.
        own = squared_norms(local.parameters)
        if not own.allclose(self._norms[client][: len(own)], rounding, 0):
            raise BadSetting(
                f"Client {client}'s update cannot be repeated for client_weights, as it now gives "
                "other weights. Keep an algorithm's state in local.memory and local.server, and "
                "leave its settings and PyTorch's as they were in that round."
            )
        return dict(local.model.state_dict())

    def __contains__(self, client: object) -> bool:
        return client in self._norms

    def __iter__(self) -> Iterator[int]:
        return iter(self._norms)

    def __len__(self) -> int:
        return len(self._norms)


def participants(clients: int, fraction: float) -> int:
    """How many clients take part in a round: the nearest whole number, and at least one."""
    return max(1, int(positive("fraction", fraction, most=1) * clients + 0.5))


def _check_clients(norms: dict[int, Tensor], number: int) -> None:
    """Once a round, since reading a number makes a GPU wait."""
    totals = torch.stack([own.sum() for own in norms.values()]).tolist()
    for client, total in zip(norms, totals, strict=True):
        if not total < LARGEST_NORM**2:
            raise Diverged(f"in round {number}, on client {client}")


def _one_round(
    federation: Federation, before: Snapshot, chosen: list[int]
) -> tuple[Snapshot, dict[int, Tensor]]:
    """The state after the round, and the squared norms of what each client sent."""
    number = before.number + 1
    memories = dict(before.memories)
    # One table, since a small tensor for each client would split up the memory that models reuse.
    tensors = len(list(federation.template.parameters()))
    table = torch.zeros(len(chosen), max(1, tensors), device=federation.device)
    norms = dict(zip(chosen, table, strict=True))

    def replies() -> Iterator[Reply]:
        """Each client trains as the server asks for its reply, so few models exist at once."""
        for client in chosen:
            local = federation.update(before, client)
            own = squared_norms(local.parameters)
            norms[client][: len(own)] = own
            memories[client] = checked_copy(local.memory, "local.memory", local.device)
            message = checked_copy(local.message, "local.message", local.device)
            yield Reply(dict(local.model.state_dict()), message)
        _check_clients(norms, number)

    sizes = [federation.algorithm.weight(federation.samples[client]) for client in chosen]
    weights, server = federation.aggregate(before, replies(), sizes)
    if hasattr(federation.algorithm, "aggregate"):
        trained = [name for name, p in federation.template.named_parameters() if p.requires_grad]
        if not is_stable(weights[name] for name in trained):
            raise Diverged(f"in round {number}, on the server")
    memories = {client: memory for client, memory in sorted(memories.items()) if memory}
    return Snapshot(number, weights, server, memories, type(federation.algorithm).__name__), norms


def federate(
    model: nn.Module,
    clients: Sequence[Client],
    algorithm: Algorithm,
    *,
    rounds: int,
    fraction: float = 1.0,
    seed: int = 0,
    loss: Loss = cross_entropy,
    start: int = 0,
    resume: Snapshot | None = None,
) -> Iterator[Round]:
    """Train a copy of ``model``, on the model's device, and yield the state after each round.

    Every random draw derives from (seed, round, client), dropout's included, and the caller's
    random state is left alone.

    Args:
        rounds: The number of the last round.
        fraction: The share of the clients that is drawn for each round.
        loss: Maps outputs and labels to the mean loss of a batch.
        start: How many rounds ``model`` has behind it, for an algorithm without state.
        resume: A state that was yielded earlier, to go on from with the same algorithm.
    """
    rounds = whole("rounds", rounds, least=0)
    start = whole("start", start or (resume.number if resume else 0), least=0, most=rounds)
    count = participants(len(clients), fraction)
    federation, first = begin(
        model, clients, algorithm, loss=loss, seed=seed, start=start, resume=resume
    )

    def loop(before: Snapshot) -> Iterator[Round]:
        for number in range(start + 1, rounds + 1):
            rng = stream(seed, "participants", number)
            chosen = sorted(rng.choice(len(clients), count, replace=False).tolist())
            after, norms = _one_round(federation, before, chosen)
            if after.has_state and start and not resume:
                raise needs_resume(start)
            yield Round(
                **vars(after),
                client_weights=_Replayed(federation, before, norms),
                personal_models=PersonalModels(algorithm, after, len(clients)),
            )
            before = after

    return loop(first)


def local_steps(
    model: nn.Module,
    clients: Sequence[Client],
    algorithm: Algorithm,
    *,
    client: int,
    round: int = 1,
    seed: int = 0,
    loss: Loss = cross_entropy,
    resume: Snapshot | None = None,
) -> Iterator[nn.Module]:
    """Yield a client's model after each local step, as ``federate`` would train it.

    ``model`` holds the weights sent out at the start of round number ``round``, and is left alone.
    For an algorithm with state, give the state after the round before as ``resume`` instead.
    One working copy is yielded every time, so clone the tensors that you want to keep.
    """
    client = whole("client", client, least=0, most=len(clients) - 1)
    start = whole("round", round) - 1
    federation, before = begin(
        model, clients, algorithm, loss=loss, seed=seed, start=start, resume=resume
    )
    local = federation.local(before, client)

    def loop() -> Iterator[nn.Module]:
        for _ in stepwise_seeded(federation.steps(local), draw_seed(local.rng), local.device):
            yield local.model
        if local.memory and start and not resume:
            raise needs_resume(start)
        _check_clients({client: squared_norms(local.parameters)}, local.round)

    return loop()
