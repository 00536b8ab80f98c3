import pytest
import torch
from torch.profiler import profile

import fltools


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, 2)])
def test_indexing_the_inputs_costs_a_batch(rows):
    whole = fltools.Samples(torch.randn(1000, 1000), torch.zeros(1000))
    samples = whole.subset(torch.arange(1000)[rows])
    samples.inputs[[0]]
    with profile(profile_memory=True) as seen:
        batch = samples.inputs[torch.tensor([1, 3])]
    assert 0 < max(event.cpu_memory_usage for event in seen.events()) < 2 * batch.nbytes


@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 2]])
def test_editing_the_inputs_never_reaches_the_samples(rows):
    samples = fltools.Samples(torch.zeros(3, 2), torch.zeros(3)).subset(rows)
    samples.inputs.add_(1)
    samples.inputs.numpy()[:] = 2
    assert not samples.inputs.any()
    assert not samples.batch([0])[0].any()


def test_at_most_is_evenly_spaced_unless_that_is_in_step_with_the_classes():
    rows = torch.arange(1000)
    shuffled = fltools.Samples(
        rows, torch.randperm(1000, generator=torch.Generator().manual_seed(0)) % 10
    )
    assert torch.equal(shuffled.at_most(100).inputs, rows[::10])
    for count in (100, 200, 500):
        assert (
            fltools.Samples(rows, rows % 10).at_most(count).labels.bincount().tolist()
            == [count / 10] * 10
        )
