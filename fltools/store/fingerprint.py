"""A description of a value, with every definition and variable of the reader's that it reaches.

A stored function runs on a copy, so only what ``copies.packed`` takes along can reach it. All of
that is described here, or refused. Installed libraries count by name.

A description has two parts. Its *outline* is all that format 1 knew, and is what finds a result in
that format, so it must never change. The *details* hold the rest, such as types.
"""

import copyreg
import dataclasses
import hashlib
import logging
import sys
import weakref
from collections.abc import Mapping
from enum import Enum
from functools import cached_property, partial
from itertools import takewhile
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from fltools.checks import BadSetting
from fltools.copies import is_library, place_in_library
from fltools.samples import Data
from fltools.store import reach, syntax
from fltools.store.files import checksum
from fltools.store.keys import (
    Own,
    canonical,
    counted,
    digest,
    in_format_1,
    is_ours,
    short_hash,
    to_json,
)

_PRINTED = range | slice | bytes | complex | PurePath | Enum | torch.dtype | torch.device | np.dtype
_WHOLE_IN_OUTLINE = {list, tuple, set, frozenset, dict, np.ndarray, np.random.Generator}


class Description(NamedTuple):
    """Digests of a value, and the strings and paths in it, any of which may name a file."""

    outline: str
    fingerprint: str
    texts: frozenset[str]


def _home(value: Any) -> str:
    """A library object's module, up to its first private part, as libraries move those."""
    module = getattr(value, "__module__", None) or type(value).__module__
    public = ".".join(takewhile(lambda part: not part.startswith("_"), module.split(".")))
    return "" if public.startswith("fltools") else public


def _is_the_librarys_own(value: Any) -> bool:
    """Whether a callable is a fixed part of a library, and not made from the reader's values."""
    if isinstance(value, FunctionType):
        members = vars(sys.modules.get(value.__module__, sys)).values()
        is_top_level = "<locals>" not in value.__code__.co_qualname
        return is_top_level or any(member is value for member in members)
    bound_to = getattr(value, "__self__", None)
    return is_library(type(value).__module__) and isinstance(bound_to, ModuleType | type | None)


class _Walk:
    """Turns objects into plain data, and remembers those that it is inside of."""

    def __init__(self) -> None:
        self.inside: list[int] = []
        self.details: list[object] = []
        self.texts: set[str] = set()

    def describe(self, value: Any) -> object:
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Own):
            self.details.append(value.content)
            return value.content.partition(".")[0]
        if id(value) in self.inside:
            return ["cycle", self.inside.index(id(value))]
        self.inside.append(id(value))
        try:
            return self._code(value) or self._data(value)
        finally:
            self.inside.pop()

    def named(self, variables: Mapping[str, Any]) -> dict[str, object]:
        described = {}
        for name in sorted(variables):
            try:
                described[name] = self.describe(variables[name])
            except BadSetting as error:
                raise BadSetting(f"{name}: {error}") from None
        return described

    def _code(self, value: Any) -> object:
        """A description of a module, class or function, and None for anything else."""
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, type) and not is_library(value.__module__):
            return self._class(value)
        if isinstance(value, MethodType):
            return ["method", self.describe(value.__func__), self.describe(value.__self__)]
        if isinstance(value, weakref.ref):
            return ["weak", self.describe(value())]
        if isinstance(value, partial):
            return ["partial", self.describe([value.func, value.args, value.keywords])]
        if isinstance(value, property):
            return ["property", self.describe([value.fget, value.fset])]
        if isinstance(value, cached_property):
            return ["property", self.describe(value.func)]
        if isinstance(value, classmethod) or (callable(value) and hasattr(value, "__name__")):
            return self._library_callable(value)
        return None

    def _library_callable(self, value: Any) -> object:
        if not is_library(type(value).__module__):  # An object of the reader's, with a name.
            return None
        if not _is_the_librarys_own(value):  # Such as torch.func.grad(loss), or table.get.
            is_closure = isinstance(value, FunctionType)
            made_from = reach.closure(value) if is_closure else {"self": value.__self__}
            if is_closure:
                made_from["defaults"] = [value.__defaults__, value.__kwdefaults__]
            maker = value.__code__.co_qualname if is_closure else value.__name__
            return ["made", maker, self.named(made_from)]
        if hasattr(value, "__wrapped__"):
            return ["wrapped", self.describe(value.__wrapped__)]
        self.details.append(_home(value))
        if not isinstance(value, FunctionType | type):  # Such as np.vectorize(helper).
            held = getattr(value, "__dict__", {})
            held = {name: item for name, item in held.items() if not name.startswith("_")}
            self.details += [self.named(held)] if held else []
        package = value.__module__.partition(".")[0] if isinstance(value, type) else ""
        return ["library", package, value.__name__]

    def _module(self, module: ModuleType) -> object:
        if is_library(module.__name__):
            return ["library", module.__name__]
        public = {name: value for name, value in vars(module).items() if not name.startswith("__")}
        return ["module", self.named(public)]

    def _function(self, function: FunctionType) -> object:
        reached = reach.variables(function)
        self.texts |= syntax.texts(function.__code__)
        attributes = {name: item for name, item in vars(function).items() if name[:2] != "__"}
        if attributes:
            self.details.append(self.named(attributes))
        defaults = self.describe([function.__defaults__, function.__kwdefaults__])
        return ["function", syntax.definition(function), defaults, self.named(reached)]

    def _class(self, kind: type) -> object:
        members = reach.members(kind)
        if dataclasses.is_dataclass(kind):
            self.details.append([field.name for field in dataclasses.fields(kind)])
        return ["class", kind.__name__, self.describe(kind.__bases__), self.named(members)]

    def _data(self, value: Any) -> object:
        if not isinstance(value, _PRINTED) and (place := place_in_library(value)):
            return ["library", _home(value), place[1]]
        own_class = [] if is_library(type(value).__module__) else [self.describe(type(value))]
        contents = self._contents(value)
        if not (is_ours(value) and contents):
            self.details.append([type(value).__name__, self._rest(value)])
        return [*own_class, contents]

    def _contents(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return [str(value.dtype), list(value.shape), checksum({"": value.detach().to_dense()})]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, np.ndarray | np.generic):
            return self.describe(value.tolist())
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self.describe(item) for item in sorted(value, key=repr)), key=to_json)
        if isinstance(value, Mapping):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, _PRINTED):
            return str(value)
        if isinstance(value, np.random.Generator):
            return self.describe(value.bit_generator.state)
        if isinstance(value, logging.Logger):
            return value.name
        if _is_table(value):
            return value.to_csv()
        if is_ours(value) and _has_key(value):
            self.details.append(digest(value))  # A setting that is added later changes no digest.
            return digest(in_format_1(canonical(value)))
        if getattr(value, "__dict__", None) and not hasattr(value, "__next__"):
            attributes = counted(value) if is_ours(value) else vars(value)
            if isinstance(value, Data):  # Format 1 knew only its samples and their names.
                later = {
                    f.name: attributes.pop(f.name)
                    for f in dataclasses.fields(value)
                    if not f.compare
                }
                self.details.append(self.named(later))
            return [type(value).__name__, self.named(attributes)]
        if dataclasses.is_dataclass(value):
            return self.named(counted(value))
        return []  # All that there is to it comes with `_rest`.

    def _rest(self, value: Any) -> object:
        """What a copy of the value would take along, besides its ``_contents``."""
        if type(value) in _WHOLE_IN_OUTLINE or isinstance(value, _PRINTED | np.generic):
            return None
        if isinstance(value, torch.Tensor):
            return [value.requires_grad, self.named(vars(value))]
        if _is_table(value):
            return [value.dtypes.__repr__(), repr(value.index.dtype), self.describe(value.attrs)]
        try:
            registered = copyreg.dispatch_table.get(type(value))
            reduced: Any = registered(value) if registered else value.__reduce_ex__(4)
        except TypeError:
            raise _unfollowable(value) from None
        parts: list[Any] = [*reduced, None, None]
        _, arguments, state, items = parts[:4]
        arguments = [argument for argument in arguments if argument is not type(value)]
        if isinstance(state, dict) and not isinstance(value, Mapping | list | tuple | set):
            attributes = getattr(value, "__dict__", {})
            state = {
                k: v for k, v in state.items() if k not in attributes or attributes[k] is not v
            }
        items = [] if isinstance(value, list) else list(items or [])
        return self.describe([arguments, state, items])


def _is_table(value: object) -> bool:
    return type(value).__module__.startswith("pandas") and hasattr(value, "to_csv")


def _unfollowable(value: object) -> BadSetting:
    return BadSetting(
        f"your code reads this {type(value).__name__}, and a change to it could not be noticed. "
        "Make it inside the function instead."
    )


def _has_key(value: object) -> bool:
    try:
        return bool(digest(value))
    except BadSetting:
        return False


def describe(value: object) -> Description:
    """Digests that change with anything that could change what the value computes."""
    walk = _Walk()
    try:
        outline = walk.describe(value)
    except BadSetting as error:
        raise BadSetting(f"Cannot store the results of this code. {error}") from None
    whole = short_hash(to_json([outline, walk.details]))
    return Description(digest(outline), whole, frozenset(walk.texts))
