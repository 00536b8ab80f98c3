"""Compute a sweep's tasks on a Dask cluster, with no shared disk.

A task leaves with the caller's checkpoints of its runs, and comes back with the new ones. It waits
while another task trains one of its runs, so every measurement of a run sees one training.
"""

import os
import re
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fltools.checks import BadSetting, Refusal
from fltools.datasets.loading import OwnData, at_hand, shared
from fltools.runs.checkpoints import Checkpoints, training_key
from fltools.runs.ledger import Ledger, Pause
from fltools.runs.progress import announce
from fltools.runs.run import Run
from fltools.runs.tasks import Job, Outcome, Task
from fltools.samples import Data
from fltools.store import settings
from fltools.store.files import remove_scraps, write_atomically
from fltools.store.keys import within
from fltools.store.library import Code, current_code
from fltools.store.locks import exclusively
from fltools.store.reads import unwatched

CONNECT_SECONDS = 10.0
WAIT_SECONDS = 30.0  # Between two looks at the workers, while no task ends.
REPORT_SECONDS = 600.0  # A task that has trained for this long sends its checkpoints home.
MOST_BYTES_OUT = 2e9  # No further task leaves while so many bytes of checkpoints are out.
Files = dict[str, dict[str, bytes]]  # Checkpoints, by their training's key and their name.
_MORE_MEMORY = (
    "Start fewer workers, each with --memory-limit 4GB or more. What had finished is stored, so "
    "then run the same command again."
)
_ONE_AT_A_TIME = threading.Lock()  # Threads would share PyTorch's random state.


def address_of(given: object) -> str:
    """A scheduler's address, with its protocol."""
    if not re.fullmatch(r"((tcp|tls)://)?([\w.-]+|\[[\da-f:]+\]):\d{1,5}", str(given).strip()):
        raise BadSetting(f"scheduler is {given!r}. Give an address such as tcp://HOST:8786.")
    return ("" if "://" in str(given) else "tcp://") + str(given).strip()


def connect(address: str) -> Any:
    """A Dask client."""
    try:
        from distributed import Client
    except ImportError:
        raise Refusal(
            'A scheduler needs Dask. In the repository, run: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise Refusal(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or leave "
            "out scheduler and FLTOOLS_SCHEDULER to compute here."
        ) from None
    if max(client.nthreads().values(), default=1) > 1:
        announce("A worker computes one task at a time. Start more of them, with --nthreads 1.")
    return client


def _paths(code: Code, key: str) -> list[Path]:
    return list((code.cache / "runs" / key).glob("*.safetensors"))


def _write(code: Code, files: Files) -> None:
    for key, by_name in files.items():
        folder = code.cache / "runs" / Path(key).name
        with exclusively(folder / "lock"):
            remove_scraps(folder)
            for name, content in by_name.items():
                write_atomically(folder / Path(name).name, content)


def _work(
    job: Job, files: Files, data: dict[str, Data], use_published: bool, seconds: float
) -> tuple[Outcome | None, Files]:
    """On a worker: the task's outcome, or None if it paused, and its new checkpoints."""
    with (
        _ONE_AT_A_TIME,
        tempfile.TemporaryDirectory(prefix="fltools-") as cache,
        settings.using(cache=Path(cache)),
    ):
        at_hand.clear()
        at_hand.update(data)
        code = current_code()
        _write(code, files)
        for key in files:
            for path in _paths(code, key):
                os.utime(path, (0, 0))  # Marks those that the caller has.

        def new(key: str) -> list[Path]:
            return [path for path in _paths(code, key) if path.stat().st_mtime]

        began = time.monotonic()
        deadline = None

        def advance(run: Run, number: int) -> None:
            nonlocal deadline
            now = time.monotonic()
            if deadline and now >= deadline:
                raise Pause
            with unwatched():
                if not deadline and any(map(new, files)):
                    # A pause repeats the measuring that led up to this.
                    deadline = now + seconds * (1 + (now - began) / 60)

        try:
            outcome = job.attempt(Ledger(use_published, advance), remote=True)
        except Pause:
            outcome = None
        return outcome, {key: {path.name: path.read_bytes() for path in new(key)} for key in files}


def _returned(task: Task, future: Any) -> Outcome | None:
    """Keep a task's checkpoints, and return its outcome, or None if it has paused."""
    from distributed import KilledWorker

    outcome: Outcome | None
    try:
        outcome, files = future.result()
    except KilledWorker:
        return Refusal(
            f"Each worker that tried {task.call.address.name} died, as it does when Dask's memory "
            f"limit is too low. {_MORE_MEMORY}"
        )
    except Exception as error:
        return Refusal(f"The cluster lost {task.call.address.name}: {error}")
    try:
        _write(task.code, files)
    except OSError as error:
        message = f"Cannot write checkpoints ({error.strerror}). Free some space in FLTOOLS_CACHE."
        warnings.warn(message, stacklevel=2)
        return outcome or Refusal(message)
    return outcome


def _own_data(tasks: list[Task]) -> dict[str, Data]:
    """The reader's data sets among the tasks' arguments and runs, by their content."""
    named = []
    for task in tasks:
        named += [*within(task.call.arguments), *(run.dataset for run in task.runs)]
    return {item.content: shared(item) for item in named if isinstance(item, OwnData)}


@dataclass(frozen=True)
class _Out:
    """A task that has left, the trainings that it is to advance, and its checkpoints' bytes."""

    task: Task
    training: set[str]
    size: int


class _Queue:
    """The tasks that wait, and those that are out."""

    def __init__(self, client: Any, tasks: list[Task], use_published: bool) -> None:
        self.client = client
        self.terms = (
            client.submit(dict, _own_data(tasks), pure=False),
            use_published,
            REPORT_SECONDS,
        )
        self.waiting = list(tasks)
        self.out: dict[Any, _Out] = {}

    def send(self, workers: int) -> None:
        for task in list(self.waiting):
            sent = self.out.values()
            if len(sent) > 2 * workers or sum(out.size for out in sent) > MOST_BYTES_OUT:
                return
            unfinished = [run for run in task.runs if Checkpoints(run).rounds_done() < run.rounds]
            training = set(map(training_key, unfinished))
            if any(training & out.training for out in sent):
                continue
            files: Files = {}
            for run in task.runs:
                paths = reversed(Checkpoints(run).paths())  # Of two namesakes, the newer stays.
                files[training_key(run)] = {path.name: path.read_bytes() for path in paths}
            size = sum(len(content) for by_name in files.values() for content in by_name.values())
            future = self.client.submit(_work, task.job(), files, *self.terms, pure=False)
            self.out[future] = _Out(task, training, size)
            self.waiting.remove(task)


def _finished(client: Any, futures: list[Any]) -> set[Any]:
    """The futures that have ended after a short wait, in which more workers may have come."""
    from distributed import wait

    def is_stuck(dask_worker: Any) -> bool:
        """Near its memory limit Dask pauses a worker, and an idle one frees nothing."""
        return dask_worker.status.name == "paused" and not dask_worker.state.executing

    try:
        return set(wait(futures, timeout=WAIT_SECONDS, return_when="FIRST_COMPLETED").done)
    except TimeoutError:
        stuck = client.run(is_stuck, on_error="return")
    if stuck and all(answer is True for answer in stuck.values()):
        raise Refusal(f"Dask has paused every worker at its memory limit. {_MORE_MEMORY}")
    return set()


def outcomes(
    client: Any, tasks: list[Task], report: Callable[[Run, int], None], use_published: bool
) -> Iterator[tuple[Task, Outcome]]:
    """Each task's outcome as it arrives. Dask gives a lost worker's task to another."""
    with client.as_current(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # Scattered data can be lost.
        queue = _Queue(client, tasks, use_published)
        workers = 1
        while queue.waiting or queue.out:
            try:
                before, workers = workers, len(client.nthreads())
                if before and not workers:
                    announce("The scheduler has no workers. Waiting for one.")
                queue.send(workers)
                done = _finished(client, list(queue.out))
            except (OSError, CancelledError) as error:
                raise Refusal(
                    f"The scheduler was lost ({error}). What had finished is stored, so run the "
                    "same command again."
                ) from None
            for future in done:
                task = queue.out.pop(future).task
                outcome = _returned(task, future)
                for run in task.runs:
                    report(run, Checkpoints(run).rounds_done())
                if outcome is None:
                    queue.waiting.insert(0, task)
                else:
                    yield task, outcome
