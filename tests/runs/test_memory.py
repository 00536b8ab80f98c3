from types import SimpleNamespace

import loky
import psutil
import pytest

from fltools.runs import memory, workers

GB = 2**30
UNLIMITED = 9223372036854771712


@pytest.fixture
def host(tmp_path, monkeypatch):
    """64 cores and 256 GB. Call it with the process's groups, and the files that describe them."""
    monkeypatch.setattr(loky, "cpu_count", lambda **_: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=256 * GB))
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    for name in ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"]:
        monkeypatch.delenv(name, raising=False)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        pytest.param({}, 64, id="no groups"),
        pytest.param({"cgroup": "0::/", "memory.max": "max"}, 64, id="no limit"),
        pytest.param({"cgroup": "0::/", "memory.max": 8 * GB}, 4, id="container"),
        pytest.param({"cgroup": "0::/", "memory.max": GB}, 1, id="too little"),
        pytest.param({"cgroup": "0::/a", "a/memory.high": 6 * GB}, 3, id="throttled"),
        pytest.param(
            {"cgroup": "0::/", "memory.max": 8 * GB, "memory.stat": f"anon {3 * GB}\nfile {GB}"},
            2,
            id="partly used",
        ),
        pytest.param(
            {"cgroup": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 4 * GB},
            2,
            id="Slurm",
        ),
        pytest.param(
            {"cgroup": "5:cpu:/\n4:memory:/docker/1\n0::/", "memory/memory.limit_in_bytes": 6 * GB},
            3,
            id="older container",
        ),
        pytest.param(
            {
                "cgroup": "4:memory:/job/step",
                "memory/job/step/memory.limit_in_bytes": UNLIMITED,
                "memory/job/memory.limit_in_bytes": 12 * GB,
                "memory/job/memory.stat": f"rss 0\ntotal_rss {2 * GB}",
            },
            5,
            id="older Slurm",
        ),
    ],
)
def test_jobs_follow_the_tightest_memory_limit(host, files, jobs):
    host(files)
    assert workers.default_jobs({"cpu"}) == jobs


@pytest.mark.parametrize(
    ("variables", "granted"),
    [
        ({"SLURM_MEM_PER_NODE": "16384"}, 16),
        ({"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_ON_NODE": "8"}, 8),
        ({"SLURM_MEM_PER_NODE": "0"}, 256),
    ],
)
def test_slurms_grant_counts_without_a_control_group(host, monkeypatch, variables, granted):
    own = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=0))
    monkeypatch.setattr(psutil, "Process", lambda: own)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert memory.available_bytes() == granted * GB
