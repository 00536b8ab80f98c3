"""Fit a scale's values to the data set, the model and the partition that a reader has chosen."""

from collections.abc import Collection, Mapping
from typing import Any

from fltools.checks import whole
from fltools.clients import natural
from fltools.datasets.loading import OwnData, shared, source_of
from fltools.publishing.values import setting_of
from fltools.runs.progress import announce
from fltools.runs.run import WITH_ALPHA, WITH_CLIENT_SIZE, Run


class NoAlpha(float):
    """Stands for α where the partition has none. It equals no α, so no claim on one is run."""

    def __format__(self, _: str) -> str:
        return "none"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NoAlpha)

    def __hash__(self) -> int:
        return 0


_NO_ALPHA = NoAlpha("nan")


def choose_partition(values: dict[str, Any], given: Collection[str], *, has_clients: bool) -> None:
    """Use the clients that the reader has named, unless another parameter asks for new ones."""
    asks_for_new = {"partition", "clients", "alpha", "alphas"} & set(given)
    if has_clients and "partition" in values and not asks_for_new:
        values["partition"] = "natural"


def fit_partition(values: dict[str, Any], given: Collection[str]) -> None:
    """Void what the partition has no use for."""
    if "partition" not in values:
        return
    partition, voided = values["partition"], dict[str, Any]()
    if partition not in WITH_ALPHA:
        voided |= {"alpha": _NO_ALPHA, "alphas": [_NO_ALPHA]}
    if partition not in WITH_CLIENT_SIZE:
        voided["client_size"] = None
    if partition == "natural":
        voided["clients"] = len(natural(shared(values.get("dataset", Run.dataset))))
    values.update({name: voided[name] for name in voided.keys() & values.keys()})
    if unused := sorted(voided.keys() & set(given)):
        announce(f"The {partition} partition does not use {' or '.join(unused)}.")
    if partition not in WITH_ALPHA:
        announce(
            f"The {partition} partition has no α, so the claims about one will read 'not run'. "
            "To test them, pass -p partition dirichlet-client."
        )


def tell_what_was_read(values: Mapping[str, Any]) -> None:
    for dataset in dict.fromkeys(v for v in values.values() if isinstance(v, OwnData)):
        lines = [dataset.report]
        uses_them = values.get("partition") in ("natural", "domain")
        if shared(dataset).domains and "clients" in values and not uses_them:
            remedy = " To use yours, pass -p partition natural." * ("partition" in values)
            lines.append(f"This chapter ignores your clients, and draws its own.{remedy}")
        announce("\n  ".join(lines))


def fit_clients(values: dict[str, Any]) -> None:
    """Refuse more clients than samples, and give them half the data unless told otherwise."""
    if not {"dataset", "clients"} <= values.keys():
        return
    samples = source_of(values["dataset"]).training_samples
    whole(f"clients (for {samples:,} training samples)", values["clients"], most=samples)
    has_sizes = values.get("partition", WITH_CLIENT_SIZE[0]) in WITH_CLIENT_SIZE
    if values.get("client_size", 0) is None and has_sizes:
        values["client_size"] = max(1, samples // 2 // values["clients"])


def fit_presets(
    values: dict[str, Any], free: Collection[str], model: str | None, published: Mapping[str, Any]
) -> None:
    """Adapt the ``free`` values, which a scale set, to the reader's model or data set."""
    dataset = values.get("dataset")
    if isinstance(dataset, OwnData) and len(dataset.source.shape) != 3:
        for name in free:
            if setting_of(name) == "model":
                values[name] = "two-layer"  # The others need images.
    if "width" in free and values.get("model") != model:
        family = {values["model"], published["model"]}
        alike = len(family) == 1 or family <= {"vgg11", "shallow-cnn"}
        values["width"] = published["width"] if alike else None
    for name in free:
        is_subset = setting_of(name) == "subset" and values[name]
        if is_subset and values[name] >= source_of(values["dataset"]).training_samples:
            values[name] = None
