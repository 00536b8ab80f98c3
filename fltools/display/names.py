"""Names from a reader's data, as Matplotlib must be given them to draw them as they are."""

from matplotlib.figure import Figure
from matplotlib.text import Text

_MARK = "\N{ZERO WIDTH SPACE}"


def literal(name: object) -> str:
    """The name of a class, a client, a file or a model, for a label, a tick or a title.

    Matplotlib would take ``$5-$10`` for mathematics, and leave ``_other`` out of a legend.
    """
    text = str(name)
    if text and not text.startswith("_") and "$" not in text:
        return text
    return _MARK + text.replace("$", r"\$")


def read_escapes(figure: Figure) -> None:
    """A text with ``parse_math=False`` would show the backslashes that ``literal`` adds."""
    for text in figure.findobj(Text):
        if text.get_text().startswith(_MARK):
            text.set_parse_math(True)
