"""The book's plot style, shared plots, and outputs that read alike in Jupyter and on the site."""

from fltools.display.comparisons import plot_intervals, plot_trials, trial_rows
from fltools.display.diagrams import arrow, box, sheet
from fltools.display.explorers import explore
from fltools.display.names import literal
from fltools.display.outputs import describe, entries, say, show, table, title_of
from fltools.display.plots import plot_mixes, plot_seeds
from fltools.display.seeds import name_seeds, other_seeds
from fltools.display.setting import set_up
from fltools.display.sources import show_source
from fltools.display.style import alpha_colour, client_colour, colour, panels
from fltools.display.verdicts import verdicts

__all__ = [
    "alpha_colour",
    "arrow",
    "box",
    "client_colour",
    "colour",
    "describe",
    "entries",
    "explore",
    "literal",
    "name_seeds",
    "other_seeds",
    "panels",
    "plot_intervals",
    "plot_mixes",
    "plot_seeds",
    "plot_trials",
    "say",
    "set_up",
    "sheet",
    "show",
    "show_source",
    "table",
    "title_of",
    "trial_rows",
    "verdicts",
]
