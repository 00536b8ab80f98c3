"""Compute tasks in this process, or in local worker processes that outlive a sweep.

Each worker is a pool of its own, so that one that is killed takes no other task with it.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

import loky
import psutil
import torch

from fltools.checks import Refusal
from fltools.copies import is_library
from fltools.runs.ledger import Ledger
from fltools.runs.memory import available_bytes
from fltools.runs.tasks import Job, Outcome, Task
from fltools.store import settings

_IDLE_SECONDS = 300
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_BYTES_A_PROCESS = 2 * 2**30
_BYTES_ON_A_GPU = 4 * 2**30
_idle: dict[int, list[loky.ProcessPoolExecutor]] = {}  # By owner, which a fork changes.


def default_jobs(devices: set[str]) -> int:
    """One process a core, as far as the free memory allows, on the GPU too if there is one."""
    limits = [loky.cpu_count(only_physical_cores=True)]
    limits.append(available_bytes() // _BYTES_A_PROCESS)
    for device in devices - {"cpu"}:
        free = torch.cuda.mem_get_info(device)[0] if device.startswith("cuda") else 0
        limits.append(free // _BYTES_ON_A_GPU)
    return max(1, min(limits))


@dataclass(frozen=True)
class _Surroundings:
    """The caller's, as a worker may have been started under others."""

    settings: settings.Settings
    variables: dict[str, str]
    folder: str
    path: list[str]


def _end_with(owner: int) -> None:
    """Work that goes on after its sweep was killed would block the sweep that resumes it."""
    process = psutil.Process(owner)

    def watch() -> None:
        try:
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _work(job: Job, notes: Ledger, caller: _Surroundings) -> Outcome:
    os.environ.clear()
    os.environ.update(caller.variables | _ONE_THREAD)
    os.chdir(caller.folder)
    sys.path[:] = caller.path
    modules = set(sys.modules)
    try:
        with settings.using(**vars(caller.settings)):
            return job.attempt(notes, remote=True)
    finally:
        for name in sys.modules.keys() - modules:
            if not is_library(name):  # The reader may edit it before the next task.
                del sys.modules[name]


def _worker() -> loky.ProcessPoolExecutor:
    idle = _idle.setdefault(os.getpid(), [])
    if idle:
        return idle.pop()
    start = {"initializer": _end_with, "initargs": (os.getpid(),), "env": _ONE_THREAD}
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, **start)


def _returned(task: Task, future: Future, worker: loky.ProcessPoolExecutor) -> Outcome:
    error = future.exception()
    if error is None:
        _idle[os.getpid()].append(worker)
        outcome: Outcome = future.result()
        return outcome
    worker.shutdown(kill_workers=True)
    address = task.call.address
    cause = "was killed" if isinstance(error, loky.BrokenProcessPool) else f"ended with {error!r}"
    return Refusal(
        f"The process that computed {address.name} for {address.settings} {cause}. If memory ran "
        "out, give fewer jobs. The same command resumes."
    )


def outcomes(
    tasks: list[Task], jobs: int, ledger: Callable[[], Ledger]
) -> Iterator[tuple[Task, Outcome]]:
    """Each task's outcome as it arrives."""
    if jobs == 1:
        yield from ((task, task.job().attempt(ledger(), remote=False)) for task in tasks)
        return
    caller = _Surroundings(settings.current(), dict(os.environ), os.getcwd(), list(sys.path))
    waiting = list(tasks)
    busy: dict[Future, tuple[Task, loky.ProcessPoolExecutor]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                job, worker = waiting[0].job(), _worker()
                try:
                    future = worker.submit(_work, job, ledger(), caller)
                except loky.BrokenProcessPool:  # It was killed while it was idle.
                    continue
                busy[future] = waiting.pop(0), worker
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                task, worker = busy.pop(future)
                yield task, _returned(task, future, worker)
    finally:
        for _, worker in busy.values():
            worker.shutdown(kill_workers=True)
