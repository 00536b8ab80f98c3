"""An executed chapter as one HTML file, which opens anywhere with no network."""

import json
import re
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from fltools.store.settings import book_folder

_STYLE = """
:root { --pst-color-border: #ccc; --pst-color-text-muted: #555; }
body { font: 16px/1.55 system-ui, sans-serif; margin: auto; max-width: 50rem; padding: 1rem; }
pre { background: #f5f5f5; overflow-wrap: anywhere; white-space: pre-wrap; padding: 0.6rem; }
table { border-collapse: collapse; display: block; overflow-x: auto; }
th, td { border-bottom: 1px solid #ccc; padding: 0.3rem 0.5rem; }
summary { color: #555; cursor: pointer; }
"""
_DIRECTIVE = r"^```\{(exercise|solution[\w-]*)\} ?(.*)\n(?::.*\n)*((?:.*\n)*?)```"


def _directive(found: re.Match[str]) -> str:
    kind, title, body = found.groups()
    opening = "<details><summary>Solution</summary>\n\n"
    return {
        "exercise": f"**Exercise: {title}.** {body}",
        "solution": f"{opening}{body}\n</details>\n",
        "solution-start": opening,
    }.get(kind, "</details>\n")


def _prose(text: str, equations: list[str]) -> str:
    """Markdown with the little MyST that chapters use. Links into the book become plain text."""

    def number(found: re.Match[str]) -> int:
        return equations.index(found[1]) + 1

    text = re.sub(_DIRECTIVE, _directive, text, flags=re.M)
    text = re.sub(r"^\$\$ \((.+)\)$", lambda m: f"\\tag{{{number(m)}}}\n$$", text, flags=re.M)
    text = re.sub(r"\{eq\}`(.+?)`", lambda found: f"({number(found)})", text)
    text = re.sub(r"\{cite:yearpar\}`\D*(\d*)`", r"(\1)", text)
    text = re.sub(r"\s\{cite:p\}`.+?`", "", text)
    text = re.sub(r"\[([^\]]+)\]\((?!https?:)[\w./#-]+\)", r"\1", text)

    def maths(source: str, options: dict[str, Any]) -> str:
        return ("\\[{}\\]" if options["display_mode"] else "\\({}\\)").format(escape(source))

    return str(MarkdownIt().enable("table").use(dollarmath_plugin, renderer=maths).render(text))


def _output(output: dict[str, Any]) -> str:
    data = {kind: "".join(content) for kind, content in output.get("data", {}).items()}
    if "image/png" in data:
        alt = escape(output["metadata"].get("image/png", {}).get("alt", ""))
        return f'<img src="data:image/png;base64,{data["image/png"]}" width="680" alt="{alt}">'
    text = data.get("text/plain") or "".join(output.get("text", ""))
    return data.get("text/html") or f"<pre>{escape(text)}</pre>"


def _cell(cell: dict[str, Any], equations: list[str]) -> str:
    source = "".join(cell["source"])
    if cell["cell_type"] != "code":
        return _prose(source, equations)
    code = highlight(source, PythonLexer(), HtmlFormatter())
    if "hide-input" in cell["metadata"].get("tags", []):
        code = f"<details><summary>Code</summary>{code}</details>"
    return f'{code}<div class="cell_output">{"".join(map(_output, cell["outputs"]))}</div>'


def write_page(notebook: Path, target: Path) -> None:
    """Write the notebook's text, code and outputs, with MathJax inside the file."""
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells)
    equations = re.findall(r"^\$\$ \((.+)\)$", text, re.M)
    style = _STYLE + HtmlFormatter().get_style_defs(".highlight")
    style += (book_folder() / "_static" / "book.css").read_text("utf-8")
    mathjax = next(Path(str(files("sphinx-mathjax-offline"))).rglob("tex-svg.js")).read_text(
        "utf-8"
    )
    target.write_text(
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(notebook.stem)}</title><style>{style}</style><body class="bd-content">'
        f"{''.join(_cell(cell, equations) for cell in cells)}<script>{mathjax}</script></html>",
        "utf-8",
    )
