"""Measurements that are written in chapters, and whose results are stored."""

import dataclasses
import functools
import inspect
import re
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import torch

from fltools.checks import BadSetting, Refusal
from fltools.experiments import ledger
from fltools.experiments.files import RECORD, Arrays, Record
from fltools.experiments.fingerprint import fingerprint
from fltools.experiments.keys import NEVER_COUNTED, canonical, is_ours, within
from fltools.experiments.own_code import packed
from fltools.experiments.provenance import environment
from fltools.experiments.run import Run
from fltools.experiments.store import Address
from fltools.seeding import fixed_arithmetic

Measure = Callable[..., Mapping[str, Any]]
Outcome = tuple[str, tuple[Arrays, Record] | Exception]


def _arrays(name: str, returned: object) -> Arrays:
    if not isinstance(returned, Mapping) or not returned:
        raise BadSetting(f"{name} returned {returned!r}. Return a dictionary of arrays.")
    arrays = {}
    for key, value in returned.items():
        if not isinstance(key, str) or key == RECORD:
            raise BadSetting(f"{name} returned an array under {key!r}. Name arrays with strings.")
        try:
            array = np.array(value.detach().cpu().numpy() if torch.is_tensor(value) else value)
        except ValueError:
            array = np.array(None)
        if array.dtype.hasobject:
            raise BadSetting(
                f"{name}: {key!r} is no array of numbers or strings. Convert it to one."
            )
        arrays[key] = array
    return arrays


@dataclass(frozen=True)
class Task:
    """One call of a stored function, with its finished address. It can travel to a worker."""

    function: Measure
    arguments: inspect.BoundArguments
    address: Address

    def __reduce__(self) -> tuple[Callable[[bytes], "Task"], tuple[bytes]]:
        parts = self.function, self.arguments, self.address
        return _unpacked, (packed(parts, [self.function, self.arguments.arguments]),)

    @property
    def runs(self) -> list[Run]:
        """The runs among the arguments, at any depth."""
        return [item for item in within(self.arguments.arguments) if isinstance(item, Run)]

    def compute(self, notes: ledger.Ledger) -> tuple[Arrays, Record]:
        """The arrays and their provenance."""
        began = time.process_time()
        with ledger.keeping(notes), fixed_arithmetic():
            returned = self.function(*self.arguments.args, **self.arguments.kwargs)
        return _arrays(self.address.name, returned), {
            **environment(self.runs[0].device if self.runs else "cpu"),
            "seconds": time.process_time() - began - notes.training_seconds,
            "runs": [{"dataset": run.dataset, "seed": run.seed} for run in self.runs],
            "trainings": notes.trainings,
        }

    def attempt(self, notes: ledger.Ledger, *, remote: bool) -> Outcome:
        """The result's file and the result. A failure is handed back, so that other tasks go on."""
        try:
            return self.address.file, self.compute(notes)
        except Exception as error:
            error.add_note(f"While computing {self.address.name} for {self.address.settings}.")
            if remote and not isinstance(error, Refusal):
                error.add_note("".join(traceback.format_tb(error.__traceback__)))
            return self.address.file, error


def _unpacked(parts: bytes) -> Task:
    return Task(*cloudpickle.loads(parts))


class Stored:
    """A function that ``sweep`` can run and store. ``stored`` makes these."""

    def __init__(self, name: str, function: Measure) -> None:
        functools.update_wrapper(self, function)
        self.name, self.function = name, function

    def __call__(self, *arguments: Any, **options: Any) -> Mapping[str, Any]:
        """Compute directly, without the store. This is for use inside another stored function."""
        return self.function(*arguments, **options)

    def tasks(self, calls: list[tuple[Any, ...]]) -> list[Task]:
        """Address each call. This needs the source, which only the calling process has."""
        signature, tasks = inspect.signature(self.function), []

        @functools.cache
        def code(*classes: type) -> str:
            return fingerprint([self.function, *classes] if classes else self.function)

        for call in calls:
            try:
                bound = signature.bind(*call)
            except TypeError as error:
                raise BadSetting(f"{self.name}{signature} cannot take {call!r}: {error}.") from None
            settings = {
                name: canonical(value)
                for name, value in bound.arguments.items()
                if name not in NEVER_COUNTED and not _is_default(signature.parameters[name], value)
            }
            own = (v for v in within(call) if dataclasses.is_dataclass(v) and not is_ours(v))
            address = Address(self.name, settings, code(*dict.fromkeys(map(type, own))))
            tasks.append(Task(self.function, bound, address))
        return tasks


def _is_default(parameter: inspect.Parameter, value: object) -> bool:
    usual = parameter.default
    return usual is not parameter.empty and canonical(usual) == canonical(value)


def stored(name: str) -> Callable[[Measure], Stored]:
    """Mark a function that returns a dictionary of arrays as a measurement for ``sweep``.

    Its results are filed under ``name``, its arguments, and a fingerprint of its code and of
    every function, class and variable of yours that it reaches. Edit any of those, and it is
    computed again. Comments, docstrings and layout do not count.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,60}", name):
        raise BadSetting(
            f"{name!r} cannot name a stored function. Use lower-case letters, digits and hyphens, "
            'as in @stored("learning-curve").'
        )
    return lambda function: Stored(name, function)
