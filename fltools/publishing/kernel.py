"""A Jupyter kernel in the Python that is running, whichever kernels the user has registered.

``kernel.json`` does the same for plain papermill and Jupyter, as the chapters name it.
This file imports nothing of ``fltools``, so papermill's process loads it without PyTorch.
"""

import sys

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager


class ThisPython(AsyncKernelManager):
    """A ``kernel_manager_class`` for nbclient. It passes over the kernel that a notebook names."""

    @property
    def kernel_spec(self) -> KernelSpec:
        """How to start the kernel."""
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=command, language="python")
