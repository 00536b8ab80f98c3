import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
import yaml

ROOT = Path(__file__).parent.parent
CONDA_NAMES = {"pytorch-cpu": "torch", "matplotlib-base": "matplotlib"}


def test_the_conda_environment_agrees_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = {*project["dependencies"], *(n for k in extras if k != "bench" for n in extras[k])}
    wanted = {line for line in wanted if not line.startswith("fltools[")}
    *conda, through_pip = yaml.safe_load((ROOT / "environment.yml").read_text("utf-8"))[
        "dependencies"
    ]
    named = {re.sub(r"^[\w-]+", lambda m: CONDA_NAMES.get(m[0], m[0]), line) for line in conda}
    set_up = {f"python{project['requires-python']}", "pip", "--editable ."}
    assert named | set(through_pip["pip"]) == wanted | set_up


def test_pip_is_upgraded_wherever_it_has_to_read_pytorchs_index():
    for name in ["README.md", ".github/workflows/book.yml"]:
        text = (ROOT / name).read_text("utf-8")
        making = re.findall(r"-m venv (.*)\n.*download\.pytorch\.org", text)
        assert len(making) == text.count("download.pytorch.org") == 1
        assert making[0].startswith("--upgrade-deps")


def test_the_workflow_caches_its_packages_and_uses_no_action_on_node_20():
    first_on_node_24 = {
        "checkout": 5,
        "setup-python": 6,
        "upload-pages-artifact": 5,
        "deploy-pages": 5,
    }
    text = (ROOT / ".github" / "workflows" / "book.yml").read_text("utf-8")
    used = dict(re.findall(r"uses: actions/(.+)@v(\d+)", text))
    assert len(used) == text.count("uses:")
    assert all(int(version) >= first_on_node_24[name] for name, version in used.items())
    assert "cache: pip" in text


def test_a_checkout_on_windows_has_the_same_bytes(tmp_path):
    (tmp_path / ".gitattributes").write_bytes((ROOT / ".gitattributes").read_bytes())
    contents = {"run": b"#!/bin/sh\ntrue\n", "weights.safetensors": b"\r\n\n"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for words in ["init", "add .", "checkout-index --all --prefix=copy/"]:
        git = ["git", "-c", "core.autocrlf=true", *words.split()]
        subprocess.run(git, cwd=tmp_path, check=True, capture_output=True)
    assert {name: (tmp_path / "copy" / name).read_bytes() for name in contents} == contents


def test_published_results_stay_under_50_megabytes():
    files = [path for path in (ROOT / "book" / "results").rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in files) < 50e6


@pytest.mark.parametrize(
    ("device", "status", "printed"),
    [("cpu", 0, "4 runs of two-layer on cpu, against a plain loop"), ("cuda:99", 1, "device cpu")],
)
def test_the_gpus_benchmark_runs_or_says_that_there_is_no_such_device(device, status, printed):
    script = ROOT / "tests" / "benchmarks" / "gpu.py"
    command = [sys.executable, script, "--scale", "smoke", "--device", device]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stderr
    assert printed in done.stdout + done.stderr


def test_the_readmes_example_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    torch.manual_seed(0)
    exec(example, {})
    assert len(example.splitlines()) < 15
    assert 0.1 < float(capsys.readouterr().out) < 2.3  # A barrier, and lower than guessing.


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("library", "supported ("),
        ("algorithms", "Personal: "),
        ("scoring", "R²: 1.00"),
        ("geometry", "(2, 5, 5)"),
        ("results", "PerFedAvg"),
    ],
)
def test_the_manuals_examples_run(name, shown, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "book" / "manual" / f"{name}.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {"__name__": "__main__"})
    assert shown in capsys.readouterr().out
