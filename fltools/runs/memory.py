"""How much memory this process may still take, on the host and in its container or Slurm job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the files with limits, and the entry for what is used.
_VERSION_1 = ["memory.limit_in_bytes"], "total_rss"
_VERSION_2 = ["memory.max", "memory.high"], "anon"


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8").strip()
    return ""


def _left_in(group: Path, limits: list[str], usage: str) -> Iterator[int]:
    """What one group's limits leave. Cached files do not count, as they give way."""
    statistics = dict(line.split() for line in _text(group / "memory.stat").splitlines())
    for name in limits:
        limit = _text(group / name)
        if limit.isdigit():  # With no limit, it is "max".
            yield int(limit) - int(statistics.get(usage, 0))


def _left_in_groups() -> Iterator[int]:
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        version = _VERSION_1 if controllers else _VERSION_2
        inner = Path(own.lstrip("/"))
        # Slurm limits the job, which is a group above the task's. A container sees its own on top.
        for group in [inner, *inner.parents]:
            yield from _left_in(GROUPS / controllers / group, *version)


def _granted_by_slurm() -> Iterator[int]:
    """Slurm may enforce its grant by watching the job, with no control group."""
    megabytes = os.environ.get("SLURM_MEM_PER_NODE", "")
    each, cpus = os.environ.get("SLURM_MEM_PER_CPU", ""), os.environ.get("SLURM_CPUS_ON_NODE", "")
    if each.isdigit() and cpus.isdigit():
        megabytes = str(int(each) * int(cpus))
    if megabytes.isdigit() and int(megabytes):  # 0 grants the whole node.
        yield int(megabytes) * 2**20 - psutil.Process().memory_info().rss


def available_bytes() -> int:
    """The least of the host's free memory and what each limit leaves."""
    return min([psutil.virtual_memory().available, *_left_in_groups(), *_granted_by_slurm()])
