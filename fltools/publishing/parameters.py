"""A chapter's parameters: a scale's values, overridden by those given, and all checked."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from fltools.checks import BadSetting, whole
from fltools.claims.judging import FAILS, Claim, Values, judge
from fltools.claims.readings import Reading
from fltools.datasets.loading import OwnData, source_of
from fltools.federated.algorithm import Algorithm
from fltools.publishing.fitting import (
    NoAlpha,
    choose_partition,
    fit_clients,
    fit_partition,
    fit_presets,
    tell_what_was_read,
)
from fltools.publishing.given import read_given
from fltools.publishing.methods import Method, methods_named
from fltools.publishing.plan import change_of
from fltools.publishing.search import Trial, search
from fltools.runs.planning import forecast
from fltools.runs.progress import announce
from fltools.runs.run import Run
from fltools.runs.sweep import Label, sweep
from fltools.store import settings
from fltools.store.library import current_code
from fltools.store.results import Result
from fltools.store.stored import Stored

COMMON = {
    "scale": "published",
    "device": "cpu",
    "jobs": None,
    "scheduler": None,
    "recompute": False,
}
# These tell a chapter's runs apart, so `Parameters.run` must be given them.
_PER_RUN = {"start", "shuffle", "reserved", "depth"}
_RUN_FIELDS = {field.name for field in dataclasses.fields(Run)} - _PER_RUN


class Parameters(SimpleNamespace):
    """The checked values as attributes.

    ``departure`` says how they differ from the paper's scale, and is empty if they do not.
    ``side_departure`` also lists the parameters of side experiments.
    """

    @property
    def chance(self) -> float:
        """The accuracy of guessing, in percent."""
        return 100 / self.classes

    @property
    def classes(self) -> int:
        """How many classes the data set has."""
        return source_of(self.dataset).classes

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one of its inputs."""
        return source_of(self.dataset).shape

    def identity(self) -> dict[str, Any]:
        """What a stored function that reads ``p`` counts by: not where or how often it runs."""
        counted = {
            name: value for name, value in vars(self).items() if name not in ("device", "jobs")
        }
        return counted | {"scheduler": None, "recompute": False}

    def run(self, algorithm: Algorithm, **given: Any) -> Run:
        """A ``Run`` that takes from the parameters every setting that is not given here.

        ``start``, ``shuffle``, ``reserved`` and ``depth`` are never taken from them.
        """
        own = {name: value for name, value in vars(self).items() if name in _RUN_FIELDS}
        own.update(given, algorithm=algorithm)
        if isinstance(own.get("alpha"), NoAlpha):
            own["alpha"] = None
        return Run(**own)

    def sweep(self, function: Stored, calls: Mapping[Label, Any]) -> dict[Label, Result]:
        """``fltools.sweep`` with the chapter's ``jobs``, ``scheduler`` and ``recompute``."""
        where = {"jobs": self.jobs, "scheduler": self.scheduler}
        with settings.using(trust_book=self.scale == "published"):
            return sweep(function, calls, **where, recompute=self.recompute)

    def methods(self, **settings: Any) -> dict[str, Method]:
        """FedAvg, the ``algorithms`` and the ``extra_algorithms``, under their titles.

        Each is its class, with those of the settings that it takes filled in.
        """
        return methods_named(["FedAvg", *self.algorithms, *self.extra_algorithms], **settings)

    def search(
        self, function: Stored, methods: Mapping[str, Method], *arguments: Any, **given: Any
    ) -> dict[str, list[Trial]]:
        """Each method's trials, best first. It is tried at each of ``lrs``.

        With ``refine``, half and twice its best step size come next. Then, if it has a ``mu``, come
        a tenth and ten times its default.

        Args:
            function: Takes a run and the ``arguments``, and gives its ``accuracy``, or NaN.
            given: Settings of the runs, as for ``run``. Their seed must be none of ``seeds``.
        """
        if given.get("seed") in self.seeds:
            raise BadSetting(
                f"Seed {given['seed']} tunes the methods, so it cannot also judge them. "
                "Leave it out of seeds, or give another pilot_seed."
            )

        def measure(algorithms: dict[Any, Algorithm]) -> dict[Any, Result]:
            runs = {label: self.run(algorithm, **given) for label, algorithm in algorithms.items()}
            return self.sweep(function, {label: (run, *arguments) for label, run in runs.items()})

        return search(methods, measure, self.lrs, refine=self.refine)

    def forecast(self, runs: Iterable[Run], *, scored: float = 0, stepped: float = 0) -> None:
        """At ``paper`` scale, fetch what the whole chapter needs and say how long it will take."""
        if self.scale == "paper" and not (self.scheduler or settings.current().scheduler):
            forecast(list(runs), scored=scored, stepped=stepped)

    def judge(
        self, id: str, claim: str, values: Values | Mapping[str, Values], **test: Any
    ) -> Claim:
        """``fltools.judge`` with the chapter's level of chance and its departure.

        An exploratory test gets its history from the book's plan.
        """
        options = {"chance": self.chance, "departure": self.departure}
        if test.get("exploratory"):
            options["change"] = change_of(id)
        return judge(id, claim, values=values, **options | test)

    def judge_gap(
        self, id: str, claim: str, accuracy: Mapping[str, Sequence[float]], **test: Any
    ) -> Claim:
        """``judge`` on the first of two named accuracies minus the second: ``Reading.gap``."""
        return self.judge(id, claim, Reading.gap(accuracy), **test)

    def absent(self, barriers: Sequence[float], bar: float) -> bool:
        """Whether the seeds speak against a barrier of over ``bar``. An open case is not absent."""
        return judge("", "", paper="", values=barriers, above=bar).verdict in FAILS


def _selects(name: str, example: object) -> bool:
    """Whether a parameter chooses which parts are run, and leaves each at the paper's scale."""
    return isinstance(example, list | tuple | bool) and name not in _RUN_FIELDS


def _departure(values: Mapping[str, Any], names: list[str], *, reduced: bool) -> str:
    listed = ", ".join(f"{name} {values[name]}" for name in names)
    return listed and f"{'reduced scale' if reduced else 'changed settings'}: {listed}"


def parameters(
    namespace: Mapping[str, Any],
    *,
    published: Mapping[str, Any],
    laptop: Mapping[str, Any],
    smoke: Mapping[str, Any],
    paper: Mapping[str, Any] | None = None,
    own_data: Mapping[str, Any] | None = None,
    least: Mapping[str, int] | None = None,
    choices: Mapping[str, Sequence[str]] | None = None,
    sides: tuple[str, ...] = (),
    like_seeds: tuple[str, ...] = (),
) -> Parameters:
    """Check a chapter's parameters, and fill in those left at None from the chosen scale.

    Args:
        namespace: The notebook's ``globals()``, after its parameters cell.
        published: Every parameter of the chapter's own, with its published value.
        laptop: What differs at ``laptop`` scale. Likewise ``smoke`` and ``paper``.
        own_data: What differs on a reader's data, at any scale.
        least: The smallest value of a count, or of each in a list, that the chapter can use.
        choices: The values that a parameter may take.
        sides: The prefixes of side experiments' parameters, on which most claims do not depend.
        like_seeds: Lists of seeds that follow ``seeds`` wherever those are not the published ones.
    """
    known = {**COMMON, **published}
    given, options = read_given(namespace, known, choices or {}, least or {})
    scales = {"published": {}, "laptop": laptop, "smoke": smoke, "paper": paper or {}}
    preset = {**known, **scales[given.get("scale", "published")]}
    usual = {**published, **scales["paper"]}
    reduced = any(preset[name] != usual[name] for name in usual)
    if isinstance(given.get("dataset"), OwnData):
        preset.update(own_data or {})

    values = preset | given
    for name in like_seeds:
        if name not in given and values["seeds"] != published["seeds"]:
            values[name] = list(values["seeds"])
    free = values.keys() - given.keys() - set(choices or {})
    fit_presets(values, free, preset.get("model"), published)
    for name, fewest in (least or {}).items():
        for value in values[name] if isinstance(values[name], list) else [values[name]]:
            if isinstance(value, int):
                whole(name, value, least=fewest)
    choose_partition(values, given, has_clients=options.client is not None)
    tell_what_was_read(values)
    fit_partition(values, given)
    fit_clients(values)
    fit_clients(usual)

    changed = [n for n in usual if values[n] != usual[n] and not _selects(n, published[n])]
    changed = [n for n in changed if not (n == "client_size" and values[n] is None)]
    main = [name for name in changed if not name.startswith(sides)]
    if values["scale"] == "published" and not values["recompute"]:
        _warn_of_other_code()
    if "In" in namespace:  # It is a notebook's.
        _show_settings(values, dict(published))
    return Parameters(
        **values,
        departure=_departure(values, main, reduced=reduced),
        side_departure=_departure(values, changed, reduced=reduced),
    )


def _show_settings(values: Mapping[str, Any], published: dict[str, Any]) -> None:
    from fltools.display.setting import show_settings  # `fltools list` runs without IPython.

    fit_clients(published)
    own = {name: values[name] for name in published}
    changed = {name for name in published if own[name] != published[name]}
    is_published = not changed and not values["recompute"]
    show_settings(own, changed, scale=values["scale"], is_published=is_published)


def _warn_of_other_code() -> None:
    if settings.current().mode != "unpublished-only" and not current_code().is_vouched:
        announce(
            "You have edited fltools, so the published numbers shown here are not your code's. "
            "For its own, set recompute or choose another scale. If your edit changes no result, "
            "run `fltools verify --vouch`."
        )
