"""Figures with sliders: live widgets in Jupyter, and ready-made frames where no kernel runs."""

import base64
import io
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any

from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from fltools.display.outputs import bundle_of, show_caption
from fltools.runs.progress import is_unattended

Controls = Mapping[str, Iterable[Any]]
_WIDGET = "application/vnd.jupyter.widget-view+json"
_ON_INPUT = """let frame = 0;
for (const slider of this.querySelectorAll('input')) {
  const text = JSON.parse(slider.dataset.texts)[slider.value];
  slider.nextElementSibling.textContent = text;
  slider.setAttribute('aria-valuetext', text);
  frame = frame * (+slider.max + 1) + +slider.value;
}
this.querySelectorAll('img').forEach((image, i) => image.hidden = i != frame);"""


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _frame(draw: Callable[..., Figure], values: dict[str, Any], alt: str, hidden: bool) -> str:
    """One picture as HTML. With a palette, it is a third of the size."""
    raw, small = io.BytesIO(), io.BytesIO()
    draw(*values.values()).savefig(raw, format="png", dpi=130, pil_kwargs={"compress_level": 0})
    Image.open(raw).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    where = ", ".join(f"{name} {_text(value)}" for name, value in values.items())
    return (
        f'<img src="data:image/png;base64,{base64.b64encode(small.getvalue()).decode()}" '
        f'width="680" alt="{escape(f"{alt} {where}.")}"{" hidden" * hidden}>'
    )


def _slider(name: str, values: list[Any]) -> str:
    texts = [_text(value) for value in values]
    listed, first = escape(json.dumps(texts)), escape(texts[0])
    return (
        f'<label><span>{escape(name)}</span> <input type="range" min="0" max="{len(values) - 1}" '
        f'value="0" autocomplete="off" data-texts="{listed}" aria-valuetext="{first}">'
        f"<output>{first}</output></label>"
    )


def _page(draw: Callable[..., Figure], controls: dict[str, list[Any]], alt: str) -> str:
    """Every frame is in the page, and the sliders choose which is shown."""
    frames = [
        _frame(draw, dict(zip(controls, values, strict=True)), alt, hidden=number > 0)
        for number, values in enumerate(itertools.product(*controls.values()))
    ]
    sliders = "".join(_slider(name, values) for name, values in controls.items())
    return (
        f'<div class="fl-explorer" oninput="{escape(_ON_INPUT)}">{sliders}{"".join(frames)}</div>'
    )


def _widget(draw: Callable[..., Figure], controls: dict[str, list[Any]], alt: str) -> Any:
    import ipywidgets

    sliders = [
        ipywidgets.SelectionSlider(
            options=[(_text(value), value) for value in values],
            description=name,
            continuous_update=False,
            style={"description_width": "initial"},
        )
        for name, values in controls.items()
    ]
    picture = ipywidgets.HTML()

    def redraw(change: object = None) -> None:
        picture.value = _frame(draw, {s.description: s.value for s in sliders}, alt, hidden=False)

    for slider in sliders:
        slider.observe(redraw, "value")
    redraw()
    return ipywidgets.VBox([*sliders, picture])


def explore(
    draw: Callable[..., Figure],
    controls: Controls,
    title: str,
    caption: str,
    *,
    alt: str,
    live: Controls | None = None,
) -> None:
    """Show ``draw(*values)`` under one slider for each control.

    In Jupyter, a move calls ``draw`` again. For the built site and for papermill, every
    combination is drawn at once, so keep them to a few dozen.

    Args:
        controls: Each slider's label and values, in the order of ``draw``'s arguments.
        live: Finer values for some of the sliders, used where there is a kernel.
    """
    coarse = {name: list(values) for name, values in controls.items()}
    bundle = bundle_of(_page(draw, coarse, alt), alt)
    if not is_unattended():
        fine = coarse | {name: list(values) for name, values in (live or {}).items()}
        bundle[_WIDGET] = _widget(draw, fine, alt)._repr_mimebundle_()[_WIDGET]
    display(bundle, raw=True)
    show_caption(f"Explorer: {title}", caption)
