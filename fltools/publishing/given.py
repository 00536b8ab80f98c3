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


def _assigned(cell: str) -> set[str]:
    """The names that a cell of parameters sets. A cell that also calls `parameters` is none."""
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return set()
    if any("parameters(" in ast.unparse(line) for line in statements):
        return set()
    targets: list[ast.expr] = [
        line.target for line in statements if isinstance(line, ast.AnnAssign)
    ]
    targets += [t for line in statements if isinstance(line, ast.Assign) for t in line.targets]
    names = {target.id for target in targets if isinstance(target, ast.Name)}
    return {name for name in names if not name.startswith(("_", "PAPERMILL_"))}


def _names_set(namespace: Mapping[str, Any], known: Collection[str]) -> set[str]:
    """What the parameters cell, as it last ran, and papermill's cell have set."""
    cells = namespace.get("In", [])
    injected = [_assigned(cell) for cell in cells if cell.startswith(_INJECTED)]
    typed = [_assigned(cell) for cell in cells if not cell.startswith(_INJECTED)]
    typed = [names for names in typed if 2 * len(names & set(known)) > len(known)]
    return set().union(*injected[-1:], *typed[-1:])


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
    names = _names_set(namespace, known)
    for name in sorted(names - {*known, *extra}):
        others = suggestion(name, [*known, *extra])
        raise BadSetting(f"This chapter has no parameter {name!r}. {others}")
    # In a notebook, a `label` that no cell of parameters has set is some other variable.
    options = _options(namespace, names & set(extra) if "In" in namespace else extra)

    given: dict[str, Any] = {}
    for name, example in known.items():
        if namespace.get(name) is None:
            continue
        if name == "dataset" and name not in choices:
            given[name] = dataset_of(namespace[name], options, tell=lambda report: None)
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
