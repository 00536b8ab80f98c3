"""Max-pooling that has a second derivative on Apple's GPUs.

In PyTorch's ``derivatives.yaml``, ``max_pool2d`` has a kernel of its own on ``mps``, whose second
derivative raises an error. The form that also returns the winners' indices has one on any device.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class IndexedPooling(TorchFunctionMode):
    """In this block, any model's ``max_pool2d`` goes by way of the indices."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function not in (F.max_pool2d, torch.max_pool2d):
            return function(*arguments, **(options or {}))
        pooled, _ = F.max_pool2d_with_indices(*arguments, **(options or {}))
        return pooled
