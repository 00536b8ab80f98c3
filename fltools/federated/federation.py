"""The two halves of a round: a client's update, and the server's step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

import torch
from torch import nn

from fltools.checks import BadSetting, whole
from fltools.federated.algorithm import Algorithm, Reply, Snapshot, check_algorithm, checked_copy
from fltools.federated.local import Local, State
from fltools.losses import fitted
from fltools.samples import Client, Loss, Samples, check_clients
from fltools.seeding import draw_seed, seeded, stream
from fltools.weights import Weights, average, cast_like, check_alike, copy_of, device_of, load_into
from fltools.working import fresh_copy, working_copy

_MOST_NUMBERS_ON_A_GPU = 500_000_000  # 2 GB. Larger data stays where it is, and batches move.


@dataclass(frozen=True)
class Federation:
    """All that stays the same from round to round.

    Attributes:
        template: Each client gets a new copy of this model, so none sees another's traces.
        samples: Each client's training samples.
    """

    template: nn.Module
    samples: Sequence[Samples]
    algorithm: Algorithm
    loss: Loss
    seed: int

    @property
    def device(self) -> torch.device:
        """Where the training runs."""
        return device_of(self.template)

    def local(self, before: Snapshot, client: int) -> Local:
        """What the client has at the start of the round after ``before``."""
        number = before.number + 1
        model = fresh_copy(self.template)
        model.load_state_dict(before.weights)
        return Local(
            model,
            self.samples[client],
            self.loss,
            stream(self.seed, "update", number, client),
            client=client,
            round=number,
            server=MappingProxyType(checked_copy(before.server, "The server's state", self.device)),
            memory=checked_copy(before.memories.get(client, {}), "local.memory", self.device),
        )

    @torch.enable_grad()
    def steps(self, local: Local) -> Iterator[object]:
        """The algorithm's update, with errors that name the client."""
        place = f"in round {local.round}, on client {local.client}"
        try:
            yield from self.algorithm.update(local) or ()
        except Exception as error:
            if "Expected more than 1 value per channel" in str(error):
                raise BadSetting(
                    f"BatchNorm got a batch of one sample {place}, which has "
                    f"{len(local.samples)}. Give it more, or use GroupNorm."
                ) from None
            error.add_note(f"This was {place}.")
            raise

    def update(self, before: Snapshot, client: int) -> Local:
        """The client after its whole update."""
        local = self.local(before, client)
        with seeded(draw_seed(local.rng), self.device):
            for _ in self.steps(local):
                pass
        return local

    def aggregate(
        self, before: Snapshot, replies: Iterable[Reply], sizes: list[float]
    ) -> tuple[Weights, State]:
        """The new global model, and the server's new state."""
        step = getattr(self.algorithm, "aggregate", None)
        if step is None:  # One reply is held at a time, however many clients there are.
            return average((reply.weights for reply in replies), sizes), before.server

        replies = list(replies)
        rng = stream(self.seed, "aggregate", before.number + 1)
        server = checked_copy(before.server, "The server's state", self.device)
        with seeded(draw_seed(rng), self.device):
            returned = step(copy_of(before.weights), server, replies, sizes, rng)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise BadSetting("aggregate must return the new weights and the server's new state.")
        weights, server = returned
        check_alike(before.weights, weights)
        weights = copy_of(cast_like(weights, before.weights))
        return weights, checked_copy(server, "The server's state", self.device)


def _on_device(samples: list[Samples], device: torch.device) -> list[Samples]:
    """On a GPU, the samples move there once, and batches are gathered in its memory."""
    numbers = sum(len(part) * torch.Size(part.shape).numel() for part in samples)
    if device.type == "cpu" or numbers > _MOST_NUMBERS_ON_A_GPU:
        return samples
    return [Samples(*part.batch(range(len(part)), device=device)) for part in samples]


def begin(
    model: nn.Module,
    clients: Sequence[Client],
    algorithm: Algorithm,
    *,
    loss: Loss,
    seed: int,
    start: int,
    resume: Snapshot | None,
) -> tuple[Federation, Snapshot]:
    """The federation, and its state before the first round that is to be trained."""
    check_algorithm(algorithm)
    if resume and start not in (0, resume.number):
        raise BadSetting(f"resume is at round {resume.number}. Leave out start or round.")
    seed = whole("seed", seed, least=0)
    check_clients(clients)
    samples = [client.train for client in clients]
    if not samples or not all(map(len, samples)):
        raise BadSetting("Give at least one client, and at least one training sample to each.")
    template = working_copy(model, samples[0], training=True, seed=seed)
    device = device_of(template)
    federation = Federation(template, _on_device(samples, device), algorithm, fitted(loss), seed)

    if resume is not None:
        _check_same_algorithm(algorithm, resume)
        load_into(template, resume.weights)
    first = replace(resume or Snapshot(start, {}), weights=copy_of(template.state_dict()))
    if hasattr(algorithm, "start") and not (first.server or first.algorithm):
        with seeded(draw_seed(stream(seed, "start")), device):
            server = algorithm.start(fresh_copy(template), clients)
        first = replace(first, server=checked_copy(server, "What start returns", device))
    if first.server and start and not resume:
        raise needs_resume(start)
    return federation, first


def _check_same_algorithm(algorithm: Algorithm, resume: Snapshot) -> None:
    name = type(algorithm).__name__
    if resume.algorithm not in ("", name) and (resume.has_state or hasattr(algorithm, "start")):
        raise BadSetting(
            f"{name} cannot go on from the state of {resume.algorithm}. To start it afresh from "
            "those weights, pass resume=Snapshot(state.number, state.weights)."
        )


def needs_resume(start: int) -> BadSetting:
    """The error for going on from the weights alone, with an algorithm that keeps state."""
    return BadSetting(
        "This algorithm keeps state, so the weights alone are not enough to go on. "
        f"Pass the state after round {start} as resume."
    )
