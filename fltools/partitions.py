"""Partitioners: labels and a seed go in, and one sorted array of indices a client comes out.

No index appears twice. Labels may be numbers or strings, and renaming them changes nothing
(except in ``fallah``, which needs to know which classes come first).
"""

import contextlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fltools.checks import BadSetting, choice, positive, whole
from fltools.seeding import stream

Indices = NDArray[np.int64]
Partition = list[Indices]
SCHEMES = ("class", "client", "prior")


def _column(labels: ArrayLike) -> np.ndarray:
    values = np.asarray(labels)
    if values.ndim != 1 or not len(values):
        raise BadSetting(f"The labels have shape {values.shape}. Give one label for each sample.")
    if any(v is None or v != v for v in set(values.tolist())):
        raise BadSetting("Some labels are missing (None or NaN). Remove those samples first.")
    return values


def _groups(labels: ArrayLike) -> list[Indices]:
    """The indices of each class, in order of first appearance."""
    names, codes, counts = np.unique(_column(labels), return_inverse=True, return_counts=True)
    if names.dtype.kind == "f" and 2 * len(names) > len(codes) > 20:
        raise BadSetting(
            "These labels are measurements, not classes. Use iid, or cut them into bands first, "
            "as with pandas.qcut(labels, 10, labels=False)."
        )
    groups = np.split(np.argsort(codes, kind="stable"), counts.cumsum()[:-1])
    return sorted(groups, key=lambda group: group[0])


def _check_room(samples: int, clients: int, each: int = 1) -> int:
    clients = whole("clients", clients)
    if clients * each > samples:
        raise BadSetting(
            f"{clients:,} clients of at least {each:,} each need {clients * each:,} samples, "
            f"and there are {samples:,}. Use fewer or smaller clients."
        )
    return clients


def _deal(groups: list[Indices], counts: Indices, rng: np.random.Generator) -> Partition:
    """Give client ``k`` a random ``counts[k, c]`` of group ``c``."""
    ids = np.arange(len(counts))
    drawn, owners = [], []
    for group, wanted in zip(groups, counts.T, strict=True):
        drawn.append(rng.permutation(group)[: wanted.sum()])
        owners.append(ids.repeat(wanted))
    dealt = np.concatenate(drawn)
    by_owner = dealt[np.lexsort((dealt, np.concatenate(owners)))]
    return np.split(by_owner, counts.sum(1).cumsum()[:-1])


def iid(labels: ArrayLike, *, clients: int, seed: int = 0) -> Partition:
    """Shuffle the samples and cut them into equal parts."""
    is_sequences = np.asarray(labels).ndim > 1
    samples = len(np.asarray(labels) if is_sequences else _column(labels))
    order = stream(seed, "partition").permutation(samples)
    return [np.sort(part) for part in np.array_split(order, _check_room(samples, clients))]


def _counts_by_class(
    stock: Indices, clients: int, alpha: float, min_size: int, rng: np.random.Generator
) -> Indices:
    shares = rng.dirichlet(np.full(clients, alpha), size=len(stock))
    counts = rng.multinomial(stock, shares).T  # By client and class.
    sizes = counts.sum(1)
    # A client that is too small is topped up from the largest client's largest class.
    for small in np.flatnonzero(sizes < min_size):
        while sizes[small] < min_size:
            large = sizes.argmax()
            label = counts[large].argmax()
            moved = min(min_size - sizes[small], sizes[large] - min_size, counts[large, label])
            counts[[small, large], label] += [moved, -moved]
            sizes[[small, large]] += [moved, -moved]
    return counts


def _counts_by_client(
    stock: Indices, sizes: list[int], concentration: np.ndarray, rng: np.random.Generator
) -> Indices:
    mixes = rng.dirichlet(concentration, size=len(sizes))
    counts = np.zeros(mixes.shape, np.int64)  # By client and class.
    left = stock.copy()
    for row, mix, size in zip(counts, mixes, sizes, strict=True):
        while missing := size - row.sum():  # Each further pass has emptied a class.
            odds = mix * (left > 0)
            odds = odds if odds.sum() > 0 else left.astype(float)
            taken = np.minimum(rng.multinomial(missing, odds / odds.sum()), left)
            row += taken
            left -= taken
    return counts


def dirichlet(
    labels: ArrayLike,
    *,
    clients: int,
    alpha: float,
    scheme: str = "class",
    size: int | None = None,
    min_size: int = 1,
    seed: int = 0,
) -> Partition:
    r"""Label skew from a Dirichlet distribution. A smaller ``alpha`` gives more skew.

    Args:
        scheme: ``"class"`` divides each class among the clients by
            :math:`\mathrm{Dir}(\alpha \mathbf 1)`, so clients differ in size. ``"client"``
            draws each client's class mix from :math:`\mathrm{Dir}(\alpha \mathbf 1)`, and
            ``"prior"`` from :math:`\mathrm{Dir}(\alpha p)`, where :math:`p` holds the classes'
            frequencies. In these two, clients are served in turn, and one that finds a class
            used up draws the shortfall from the remaining classes, by its own mix.
        size: Samples a client, for ``"client"`` and ``"prior"``. By default every sample is used.
        min_size: No client gets fewer. Under ``"class"``, a client that drew fewer is topped up
            from the largest client's largest class; nothing is drawn again.

    >>> [len(part) for part in dirichlet(list("ab") * 50, clients=4, alpha=0.1, scheme="client")]
    [25, 25, 25, 25]
    """
    groups = _groups(labels)
    rng = stream(seed, "partition")
    stock = np.array([len(group) for group in groups])
    alpha = positive("alpha", alpha, most=1e12)
    scheme = choice("scheme", scheme, SCHEMES)
    min_size = whole("min_size", min_size)
    size = None if size is None else whole("size", size, least=min_size)
    clients = _check_room(int(stock.sum()), clients, size or min_size)
    if scheme == "class":
        if size is not None:
            raise BadSetting("Scheme 'class' draws the sizes. Leave size out, or use 'client'.")
        return _deal(groups, _counts_by_class(stock, clients, alpha, min_size, rng), rng)
    each, spare = (size, 0) if size else divmod(int(stock.sum()), clients)
    sizes = [each + (k < spare) for k in range(clients)]
    prior = stock / stock.sum() if scheme == "prior" else np.ones(len(stock))
    return _deal(groups, _counts_by_client(stock, sizes, alpha * prior, rng), rng)


def shards(labels: ArrayLike, *, clients: int, per_client: int = 2, seed: int = 0) -> Partition:
    """Sort by label, cut into equal shards, and deal ``per_client`` shards to each client.

    A shard that straddles two classes holds both.
    """
    rng = stream(seed, "partition")
    per_client = whole("per_client", per_client)
    order = np.concatenate([rng.permutation(group) for group in _groups(labels)])
    pieces = np.array_split(order, _check_room(len(order), clients, per_client) * per_client)
    hands = rng.permutation(len(pieces)).reshape(-1, per_client)
    return [np.sort(np.concatenate([pieces[i] for i in hand])) for hand in hands]


def fallah(
    labels: ArrayLike, *, clients: int, a: int | None = None, altered: bool = False, seed: int = 0
) -> Partition:
    """The split of Fallah et al., for classes in sorted order.

    Half the clients hold ``a`` samples of each class in the first half. Each of the others holds
    ``a / 2`` of one such class (none if ``altered``), and ``2 a`` of one class in the second
    half. By default ``a`` is the largest even number that the data allow. The rest is unused.
    """
    values = _column(labels)
    with contextlib.suppress(ValueError, TypeError):
        values = values.astype(float)  # So that "10" sorts after "9".
    groups = sorted(_groups(values), key=lambda group: values[group[0]])
    clients = _check_room(len(values), clients)
    first = len(groups) // 2  # The classes in the first half.
    if clients < 2 or not first:
        raise BadSetting("Fallah's split needs two clients and two classes or more.")
    halves = np.zeros((clients, len(groups)), np.int64)  # In units of a / 2.
    halves[: clients // 2, :first] = 2
    for turn, row in enumerate(halves[clients // 2 :]):
        row[turn % first] = 1
        row[first + (turn + turn // first) % (len(groups) - first)] = 4
    stock = np.array([len(group) for group in groups])
    needed = halves.sum(0)
    most = 2 * int((stock[needed > 0] // needed[needed > 0]).min())
    a = most if a is None else whole("a", a, least=2)
    if a % 2 or not 0 < a <= most:
        raise BadSetting(
            f"a must be even and at least 2, and {clients} clients leave room for a = {most}. "
            "Lower a, or use fewer clients."
        )
    parts = _deal(groups, halves * (a // 2), stream(seed, "partition"))
    if altered:  # The same deal, less the small share.
        early = np.concatenate(groups[:first])
        parts[clients // 2 :] = [np.setdiff1d(part, early) for part in parts[clients // 2 :]]
    return parts


def by_domain(
    labels: ArrayLike,
    domains: ArrayLike | None,
    *,
    clients: int,
    alpha: float | None = None,
    seed: int = 0,
) -> Partition:
    """Give client ``k`` samples of domain ``k`` modulo the number of domains, and no other.

    A domain's clients share it evenly or, given ``alpha``, by ``dirichlet``'s class scheme.
    """
    values = _column(labels)
    if domains is None or len(_column(domains)) != len(values):
        raise BadSetting("A split by domain needs a domain for each sample. PACS has them.")
    groups = _groups(domains)
    clients = whole("clients", clients, least=len(groups), most=len(values))
    parts: dict[int, Indices] = {}
    for d, group in enumerate(groups):
        ids = range(d, clients, len(groups))
        inner = int(stream(seed, "domain", d).integers(2**31))
        if alpha is None:
            local = iid(values[group], clients=len(ids), seed=inner)
        else:
            local = dirichlet(values[group], clients=len(ids), alpha=alpha, seed=inner)
        for k, part in zip(ids, local, strict=True):
            parts[k] = group[part]
    return [parts[k] for k in range(clients)]
