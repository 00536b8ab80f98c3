"""Plots that several chapters share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fltools.display.names import literal
from fltools.display.style import CLASS_COLOURS


def plot_seeds(axes: Axes, x: ArrayLike, by_seed: ArrayLike, **line: Any) -> None:
    """The mean over seeds (the first axis) as a line, in a band from the lowest to the highest."""
    points, values = np.asarray(x), np.asarray(by_seed)
    if points.dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if len(points) < 3:
        line.setdefault("marker", "o")
    (drawn,) = axes.plot(points, values.mean(0), **line)
    if len(values) > 1:
        low, high = values.min(0), values.max(0)
        axes.fill_between(points, low, high, color=drawn.get_color(), alpha=0.18, linewidth=0)


def plot_mixes(
    axes: Axes, counts: ArrayLike, classes: Sequence[str], *, shares: bool = False
) -> None:
    """One bar a client, divided by class, from a table of clients by classes."""
    table = np.asarray(counts, float)
    table = table / table.sum(1, keepdims=True) if shares else table
    clients, ends = np.arange(len(table)), table.cumsum(1)
    for c, name in enumerate(classes):
        shade = CLASS_COLOURS[c % len(CLASS_COLOURS)]
        look = {"color": shade, "label": literal(name), "linewidth": 0}
        if len(table) <= 100:
            axes.barh(clients, table[:, c], left=ends[:, c] - table[:, c], height=0.86, **look)  # type: ignore[arg-type]
        else:  # Thousands of bars would take minutes to draw.
            axes.fill_betweenx(clients, ends[:, c] - table[:, c], ends[:, c], step="mid", **look)  # type: ignore[arg-type]
    axes.set(xlabel="Share of the client's data" if shares else "Samples", ylabel="Client")
    axes.set(xlim=(0, ends.max()), ylim=(len(table) - 0.4, -0.6))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.grid(False)
