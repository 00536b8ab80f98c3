import subprocess
import sys

import pytest
import torch
from torch.backends import cudnn

import fltools


def settings():
    return [torch.get_num_threads(), cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32]


@fltools.stored("arithmetic")
def arithmetic():
    return {"settings": settings()}


def test_a_measurement_rounds_one_way_and_leaves_the_callers_settings(monkeypatch, request):
    monkeypatch.setattr(cudnn, "benchmark", True)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    (found,) = fltools.sweep(arithmetic, {0: ()}, jobs=1).values()
    assert found["settings"].tolist() == [1, True, False, False]
    assert settings() == [2, False, True, True]


@pytest.mark.skipif(not hasattr(cudnn, "conv"), reason="needs PyTorch 2.9")
def test_a_precision_chosen_by_operator_is_kept():
    program = """
from torch.backends import cudnn
from fltools.seeding import fixed_arithmetic
cudnn.rnn.fp32_precision = "ieee"
with fixed_arithmetic():
    print(cudnn.deterministic, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], encoding="utf-8")
    assert printed.split() == ["True", "tf32", "ieee"]
