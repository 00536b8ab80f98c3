import torch

from fltools import FedAvg, Run
from fltools.publishing.replay import recorded, replayed


def test_a_replay_rounds_as_the_training_did_however_many_threads_the_caller_has():
    run = Run(algorithm=FedAvg(steps=2), rounds=3, model="shallow-cnn", norm="batch", clients=2)
    sketch = recorded(run)
    torch.set_num_threads(4)
    try:
        assert replayed(run) == sketch
    finally:
        torch.set_num_threads(1)
