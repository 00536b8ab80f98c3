"""Figures, tables and sentences as cell outputs, so that they follow a rerun's parameters."""

import base64
import io
from collections.abc import Iterable, Mapping
from fractions import Fraction
from html import escape
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from fltools.checks import BadSetting
from fltools.datasets.loading import OwnData, source_of
from fltools.datasets.named import DATASETS
from fltools.display.names import read_escapes
from fltools.display.saving import figure_links, slug, table_links
from fltools.display.seeds import name_seeds
from fltools.models.deep import FULL_WIDTH
from fltools.runs.own_code import OwnModel
from fltools.runs.run import Run
from fltools.tabular.cells import Columns, as_numbers, columns_of, printed
from fltools.tabular.scraps import COLUMNS, scraps

TITLE = "fltools/title"  # In an output's metadata, for the index of figures.
_MODELS = {
    "lenet5": "LeNet-5",
    "two-layer": "two-layer net",
    "mlp": "MLP",
    "shallow-cnn": "shallow CNN",
    "vgg11": "VGG11",
    "resnet18": "ResNet-18",
}


def bundle_of(html: str, text: str) -> dict[str, Any]:
    """Finished HTML, with plain text for readers that cannot show it."""
    # In Jupyter, MathJax would take a name such as $5-$10 for mathematics.
    guarded = f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
    return {"text/html": guarded, "text/plain": text}


def show_html(html: str, text: str) -> None:
    """Display finished HTML."""
    display(bundle_of(html, text), raw=True)


def show_data(html: str, text: str, tables: dict[str, Columns], metadata: dict[str, Any]) -> None:
    """Display finished HTML, and keep the named tables behind it for ``read_tables``."""
    orders = {name: list(columns) for name, columns in tables.items()}
    bundle = bundle_of(html, text) | scraps(tables)
    display(bundle, raw=True, metadata=metadata | {COLUMNS: orders})


def anchor(title: str) -> str:
    """The id of a figure or a table in its page."""
    return f"show-{slug(title)}"


def _caption(title: str, caption: str) -> str:
    return f'<p class="fl-caption"><strong>{escape(title)}.</strong> {escape(caption)}</p>'


def show_caption(title: str, caption: str, links: str = "") -> None:
    """The caption below a figure, after any links that save it."""
    show_html(links + _caption(title, caption), f"{title}. {caption}")


def say(text: str) -> None:
    """A paragraph of plain text, for sentences that hold measured numbers."""
    show_html(f'<p class="fl-prose">{escape(text)}</p>', text)


def show(figure: Figure, title: str, caption: str, *, alt: str) -> None:
    """A figure with its alternative text, and its caption below it."""
    png = io.BytesIO()
    read_escapes(figure)
    figure.savefig(png, format="png", dpi=160)
    image = {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": alt}
    display(image, raw=True, metadata={"image/png": {"alt": alt, "width": 680}, TITLE: title})
    figure.set_layout_engine("none")  # It is laid out by now.
    show_caption(title, caption, figure_links(title, figure))


def table(
    rows: Iterable[Mapping[str, object]],
    title: str = "Table",
    caption: str = "",
    *,
    formats: Mapping[str, str] | None = None,
) -> None:
    """A table with one dictionary a row, and its caption.

    Give numbers as numbers, so that the CSV file and ``read_tables`` have them in full. A float
    is printed with two decimals, or with more below 0.1 and among settings such as 0.999.

    Args:
        formats: Python's format for some columns' numbers, as in ``{"α": "g", "Loss": ".3f"}``.
    """
    columns, formats = columns_of(rows), formats or {}
    if columns and (unknown := formats.keys() - columns.keys()):
        raise BadSetting(f"formats names {min(unknown)!r}. Choose from: {', '.join(columns)}.")
    texts = {name: printed(cells, formats.get(name)) for name, cells in columns.items()}
    frame = pd.DataFrame(texts)
    body = frame.to_html(index=False, border=0)
    html = f'<div class="fl-table" id="{anchor(title)}">{body}</div>'
    html += table_links(title, columns, texts) + _caption(title, caption)
    text = f"{frame.to_string(index=False)}\n{title}. {caption}"
    numbers = {name: as_numbers(cells) for name, cells in columns.items()}
    show_data(html, text, {title: numbers}, {TITLE: title})


def entries(texts: Mapping[str, Mapping[str, str]]) -> None:
    """Headings, each above its labelled lines. This is for text that is too long for a table."""
    html, plain = [], []
    for heading, lines in texts.items():
        body = "".join(f"<br><em>{escape(k)}:</em> {escape(text)}" for k, text in lines.items())
        html.append(f'<p class="fl-entry"><strong>{escape(heading)}</strong>{body}</p>')
        plain += [heading, *(f"  {label}: {text}" for label, text in lines.items())]
    show_html("".join(html), "\n".join(plain))


def _listed(values: Iterable[object]) -> str:
    return ", ".join(str(value) for value in dict.fromkeys(values))


def title_of(name: str | OwnData | OwnModel) -> str:
    """A data set's or a model's name as it is written in prose."""
    if isinstance(name, OwnData) or name in DATASETS:
        return source_of(name).title
    return _MODELS.get(str(name), str(name))


def _model(run: Run, runs: list[Run]) -> str:
    name = ("mean-field " if run.scaling == "mean-field" else "") + title_of(run.model)
    widths = sorted({other.width or 0 for other in runs if other.model == run.model} - {0})
    if run.width is not None and run.model in ("two-layer", "mlp"):
        name += f" of {widths[0]:,}{f' to {widths[-1]:,}' * (len(widths) > 1)} neurons"
        name += " a layer" * (run.model == "mlp")
    elif run.width is not None and len(widths) > 1:
        name += f" of widths {_listed(widths)}"
    elif run.width is not None and isinstance(run.model, OwnModel):
        name += f" of width {run.width:,}"
    elif run.width not in (None, FULL_WIDTH):
        name += f" with {Fraction(run.width or 0, FULL_WIDTH)} of the channels"
    return name + ("" if run.norm == "none" else f" and {run.norm.title()}Norm")


def _step(run: Run) -> str:
    lr = getattr(run.algorithm, "lr", None)
    if lr is None:
        return f"as {type(run.algorithm).__name__} sets it"
    if run.scaling == "mean-field" and run.width:
        return f"{lr / run.width:g} N"
    return str(lr)


def _samples(run: Run) -> str:
    return "images" if len(source_of(run.dataset).shape) == 3 else "samples"


def _data(run: Run) -> str:
    is_part = run.subset or run.reserved
    return title_of(run.dataset) + (
        f" ({run.training_samples:,} training {_samples(run)})" if is_part else ""
    )


def _clients(runs: list[Run]) -> str:
    counts = _listed(run.clients for run in runs)
    if all(run.partition == "natural" for run in runs):
        return f"the data's own {counts} clients"
    sizes = _listed(f"{run.client_size:,}" for run in runs if run.client_size)
    return f"{counts} clients" + (f" of {sizes} {_samples(runs[0])}" if sizes else "")


def describe(runs: Iterable[Run], *, bands: bool = True) -> str:
    """A sentence that states the data, model, clients, rounds and seeds behind a figure."""
    runs = list(runs)
    seeds = {run.seed for run in runs}
    parts = [
        _listed(map(_data, runs)),
        _listed(_model(run, runs) for run in runs),
        _clients(runs),
        f"{' or '.join(dict.fromkeys(f'{run.rounds:,}' for run in runs))} rounds",
        f"step size {_listed(map(_step, runs))}",
        name_seeds(seeds) + " alone" * (len(seeds) == 1),
    ]
    spread = " Lines are means over seeds, and bands span the seeds." * (bands and len(seeds) > 1)
    return f"Setting: {', '.join(parts)}.{spread}"
