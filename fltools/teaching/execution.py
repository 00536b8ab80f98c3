"""Execute a submission so that one bad cell costs only its own marks."""

import math
import time
from typing import Any

from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpecManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.preprocessors import Execute

STOPPED = "Stopped"
_CELLS_IN_ALL = 8  # After the time of so many cells, those that a student added are skipped.
_KERNEL_ARGUMENTS = [
    "--IPKernelApp.log_level=ERROR",
    # `exit()` would end the kernel a moment later, and the cell after it would get the blame.
    "--IPKernelApp.exec_lines=get_ipython().unobserve_all('exit_now')",
]


class _Restart(Exception):
    pass


class Restarting(Execute):
    """After a cell hangs or kills its kernel, start again without that cell."""

    def create_kernel_manager(self) -> Any:
        manager = super().create_kernel_manager()
        if manager.kernel_name == NATIVE_KERNEL_NAME:  # This Python, and no other of that name.
            manager.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
        return manager

    def preprocess(self, nb: NotebookNode, resources: Any = None, km: Any = None) -> Any:
        self.interrupt_on_timeout, self.shutdown_kernel = False, "immediate"
        self.raise_on_iopub_timeout = True
        self.extra_arguments: list[str] = [*_KERNEL_ARGUMENTS, *self.extra_arguments]
        self._stopped: dict[int, str] = {}
        limited = self.timeout is not None and self.timeout > 0
        self._deadline = time.monotonic() + (_CELLS_IN_ALL * self.timeout if limited else math.inf)
        while True:
            try:
                return super().preprocess(nb, resources)
            except _Restart:
                continue

    def preprocess_cell(self, cell: NotebookNode, resources: Any, index: int) -> Any:
        if cell.cell_type != "code":
            return cell, resources
        is_extra = "nbgrader" not in cell.metadata and index > max(self._stopped, default=-1)
        if is_extra and time.monotonic() > self._deadline:
            self._stopped[index] = "the notebook had used up its time"
        if why := self._stopped.get(index):
            lines = [f"{STOPPED}: {why}"]
            cell.outputs = [new_output("error", ename=STOPPED, evalue=why, traceback=lines)]
            return cell, resources
        try:
            cell, resources = super().preprocess_cell(cell, resources, index)
        except CellTimeoutError:
            self._stopped[index] = f"it ran for over {self.timeout} seconds"
            raise _Restart from None
        except DeadKernelError:
            self._stopped[index] = "it crashed Python"
            raise _Restart from None
        for output in cell.outputs:  # nbgrader would fail a test for a warning or a progress bar.
            if output.get("name") == "stderr":
                output.name = "stdout"
        return cell, resources
