"""The parameters that a reader has set, through papermill or by typing in the notebook."""

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fltools.checks import BadSetting, check_device, suggestion
from fltools.datasets.loading import dataset_of
from fltools.datasets.options import OPTIONS, Options
from fltools.publishing.values import count, one_of, reader
from fltools.store import settings

_INJECTED = "# Parameters\n"  # papermill runs its values as a cell of their own, under this.


def _assigned(cell: str) -> dict[str, str]:
    """What a cell of parameters sets, as it is written. A cell that calls `parameters` is none."""
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return {}
    if any("parameters(" in ast.unparse(line) for line in statements):
        return {}
    found = {}
    for line in statements:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            for target in line.targets if isinstance(line, ast.Assign) else [line.target]:
                if isinstance(target, ast.Name) and not target.id.startswith(("_", "PAPERMILL_")):
                    found[target.id] = ast.unparse(line.value)
    return found


def _written(cells: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """What the parameters cell, as it last ran, and papermill's cell have set."""
    typed, injected = dict[str, str](), dict[str, str]()
    for cell in cells:
        assigned = _assigned(cell)
        if cell.startswith(_INJECTED):
            injected = assigned
        elif 2 * len(assigned.keys() & set(known)) > len(known):
            typed = assigned
    return typed | injected


def _options(namespace: Mapping[str, Any], names: Collection[str]) -> Options:
    given = {name: namespace.get(name) for name in OPTIONS if name in names}
    if given.get("image_size") is not None:
        given["image_size"] = count("image_size", given["image_size"])
    return Options(**given)


def read_given(
    namespace: Mapping[str, Any],
    known: Mapping[str, Any],
    choices: Mapping[str, Sequence[str]],
    least: Mapping[str, int],
) -> tuple[dict[str, Any], Options]:
    """The parameters that are set, each read and checked, and the options for the reader's data."""
    extra = [name for name in OPTIONS if "dataset" in known and name not in known]
    written = _written(namespace.get("In", []), known)
    for name in sorted(written.keys() - {*known, *extra}):
        others = suggestion(name, [*known, *extra])
        raise BadSetting(f"This chapter has no parameter {name!r}. {others}")
    if "In" in namespace:  # A `label` that no cell of parameters has set is some other variable.
        extra = [name for name in extra if written.get(name, "None") != "None"]
    options = _options(namespace, extra)

    given: dict[str, Any] = {}
    for name, example in known.items():
        if namespace.get(name) is None:
            continue
        if name == "dataset" and name not in choices:
            given[name] = dataset_of(namespace[name], options, quiet=True)
        elif name in choices:
            given[name] = one_of(choices[name])(name, namespace[name])
        else:
            read = reader(name, example, least=min(1, least.get(name, 1)))
            given[name] = read(name, namespace[name])
    if "dataset" not in given:
        options.check(None)
    if not (given.get("scheduler") or settings.current().scheduler):
        check_device(given.get("device", "cpu"))
    return given, options
