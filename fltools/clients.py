"""Turn a partition into clients, each with a test set that matches its training set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fltools.checks import BadSetting, whole
from fltools.samples import Client, Data, Samples
from fltools.seeding import stream


def cells_of(samples: Samples, classes: int) -> np.ndarray:
    """One number for each pair of class and domain. With ``classes`` 0, for each class."""
    labels = samples.labels.cpu().numpy() if samples.has_classes else np.zeros(len(samples), int)
    domains = 0 if samples.domains is None else samples.domains.cpu().numpy()
    return labels + classes * domains


def _matched(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The cell of each training sample and of each test sample."""
    classes = max(1, len(data.classes))
    train, test = cells_of(data.train, classes), cells_of(data.test, classes)
    if np.isin(train, test).mean() < 0.95:  # The domains are too small to match class by class.
        return cells_of(data.train, 0), cells_of(data.test, 0)
    return train, test


def _scarce(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """For each cell, whether it has a test sample or two in many, or far less than its due."""
    cells = max(train.max(), test.max()) + 1
    stock = np.bincount(test, minlength=cells)
    due = np.bincount(train, minlength=cells) * len(test) / len(train)
    return (stock > 0) & ((stock <= min(2, len(test) / 50)) | (stock < due / 4))


def has_scarce_classes(data: Data) -> bool:
    """Whether ``split`` will let some class fall short in the clients' test sets."""
    return bool(_scarce(*_matched(data)).any())


def _members(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions of each group's members."""
    ends = np.bincount(groups, minlength=count).cumsum()
    return np.split(np.argsort(groups, kind="stable"), ends[:-1])


def _checked(part: ArrayLike, client: int, samples: int) -> np.ndarray:
    if isinstance(part, Client):
        raise BadSetting("These are clients already. Give them to federate, without split.")
    rows = np.asarray(part)
    if not rows.size:
        raise BadSetting(f"Client {client} has no samples. Remove it from the partition.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= samples:
        raise BadSetting(
            f"Client {client} needs a list of whole indices from 0 to {samples - 1}. If they count "
            "samples that load held out, give it a test set."
        )
    return rows.astype(np.int64)


def _apportion(held: np.ndarray, stock: np.ndarray, scarce: np.ndarray, most: int) -> np.ndarray:
    """At most ``most`` items out of ``stock``, in the proportions ``held`` (largest remainder).

    A scarce cell may fall short, as it would shrink all the others with it. If such cells are
    most of what is held, the rest could not stand for it, so the proportions are kept.
    """
    whole_held = held.sum()
    used = held > 0
    if 2 * held[scarce].sum() <= whole_held:
        used &= ~scarce
    size = min(most, (stock[used] * whole_held // held[used]).min())
    counts, remainders = np.divmod(held * size, whole_held)
    counts[np.argsort(-remainders, kind="stable")[: size - counts.sum()]] += 1
    return np.minimum(counts, stock)


def split(
    data: Data,
    partition: Sequence[ArrayLike] | Mapping[Any, ArrayLike],
    *,
    test_size: int | None = None,
    seed: int = 0,
) -> list[Client]:
    """One client for each list of training indices, in a list or a dictionary.

    A client's test set is drawn from ``data.test`` in the client's own class and domain
    proportions. It has ``test_size`` samples (by default an equal share, and at least 100), or
    fewer if a class would run out. A class with hardly any test samples gives those that it has,
    and shrinks no other. No sample is drawn twice; two clients may share samples. If over 5% of
    the training samples have no test sample of their class and domain, domains are ignored.
    """
    if not len(partition):
        raise BadSetting("The partition is empty. Give one list of indices for each client.")
    most = max(100, len(data.test) // len(partition))
    most = most if test_size is None else whole("test_size", test_size)
    train, test = _matched(data)
    scarce = _scarce(train, test)
    pools = _members(test, max(train.max(), test.max()) + 1)
    stock = np.array([len(pool) for pool in pools])
    clients = []
    for k, part in enumerate(partition.values() if isinstance(partition, Mapping) else partition):
        rows = _checked(part, k, len(data.train))
        held = np.bincount(train[rows], minlength=len(pools)) * (stock > 0)
        if not held.any():
            raise BadSetting(f"The test set has none of client {k}'s classes. Add some to it.")
        rng = stream(seed, "test set", k)
        counts = _apportion(held, stock, scarce, most)
        drawn = [rng.choice(p, n, replace=False) for p, n in zip(pools, counts, strict=True) if n]
        own_test = data.test.subset(np.sort(np.concatenate(drawn)))
        clients.append(Client(data.train.subset(rows), own_test))
    return clients


def natural(data: Data) -> list[Client]:
    """One client for each of ``data.domains``, with that domain's own training and test samples.

    A CSV file's client column and a folder's domains both become ``data.domains``.
    """
    if data.train.domains is None or data.test.domains is None:
        raise BadSetting(
            "This data has no clients of its own. Name their column with client=NAME or a "
            "chapter's -p client NAME, or partition the data."
        )
    train = _members(data.train.domains.cpu().numpy(), len(data.domains))
    test = _members(data.test.domains.cpu().numpy(), len(data.domains))
    clients = []
    for name, train_rows, test_rows in zip(data.domains, train, test, strict=True):
        if not len(train_rows):
            raise BadSetting(f"Client {name!r} has test samples alone. Give it some to train on.")
        clients.append(Client(data.train.subset(train_rows), data.test.subset(test_rows)))
    return clients


def holding_out(client: Client, share: float, rng: np.random.Generator) -> Client:
    """The client with a random share of its training samples, and at least one, set aside."""
    if len(client.train) < 2:
        raise BadSetting("A client of one sample can hold none out. Use fewer, larger clients.")
    count = min(max(1, round(share * len(client.train))), len(client.train) - 1)
    order = rng.permutation(len(client.train))
    held, kept = np.sort(order[:count]), np.sort(order[count:])
    return Client(client.train.subset(kept), client.test, client.train.subset(held))
