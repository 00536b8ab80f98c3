"""Repeatability: random streams that depend on nothing that ran before, and fixed rounding."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import numpy as np
import torch

from fltools.checks import whole

CPU = torch.device("cpu")
T = TypeVar("T")


def stream(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """The generator for one purpose at one place, such as a round and a client."""
    key = (zlib.crc32(purpose.encode()), *place)
    return np.random.default_rng(
        np.random.SeedSequence(whole("seed", seed, least=0), spawn_key=key)
    )


@contextmanager
def torch_seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed PyTorch's global generators for a block, and put the caller's state back."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if not on_cpu:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def stepwise_seeded(steps: Iterator[T], seed: int, device: torch.device = CPU) -> Iterator[T]:
    """Run ``steps`` as under ``torch_seeded``, whatever the caller draws between two of them."""
    gpu = None if device.type == "cpu" else torch.get_device_module(device)
    states: list[torch.Tensor] = []
    while True:
        with torch_seeded(seed, device):
            if states:
                torch.set_rng_state(states[0])
            if states and gpu:
                gpu.set_rng_state(states[1], device)
            try:
                item = next(steps)
            except StopIteration:
                return
            states = [torch.get_rng_state(), *([gpu.get_rng_state(device)] if gpu else [])]
        yield item


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for PyTorch, drawn from a stream."""
    return int(rng.integers(2**63))


@contextmanager
def fixed_arithmetic() -> Iterator[None]:
    """Make a block round the same way every time, and put the caller's settings back.

    The order of a sum depends on the number of threads, so it gets one. By default, CUDA's
    convolutions add in any order and keep 10 bits of each factor, so they are told not to.
    """
    cudnn = torch.backends.cudnn
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        for name, value in [("deterministic", True), ("benchmark", False), ("allow_tf32", False)]:
            with suppress(RuntimeError):  # The caller chose a precision by operator, and keeps it.
                undo.callback(setattr, cudnn, name, getattr(cudnn, name))
                setattr(cudnn, name, value)
        yield
