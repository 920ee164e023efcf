"""Nearest-neighbour distance matching (Mila et al., 2022; Linnenbrink et al., 2024).

Random folds flatter a model whenever held-out rows lie nearer to the training rows than the real
gaps do. That has two remedies, which are tried in turn:

1. Rows that have near twins, in their values or in the order of the file, are held out with them.
2. If the gaps still lie farther, *far folds* are added. Each holds out a large part of the known
   rows, so that the candidates must extrapolate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcr_core.validation import ways
from mcr_core.validation.target import FarShares, Target

#: Ordinary folds need this many units' worth of known rows. Fewer make far folds.
MIN_UNITS = 10
#: With fewer known rows, or fewer gaps, no shift can be told from chance.
MIN_KNOWN = 20
MIN_GAPS = 5
#: Under a shift, this many regions of the known rows are taken to err independently.
N_REGIONS = 9


@dataclass(frozen=True)
class Design:
    """How known rows are to be held out, so that they stand to the rest as the gaps do.

    Attributes
    ----------
    units : array of int, of shape (rows,)
        Rows with one label are held out together, in the ordinary folds.
    shares : list of FarShares
        For each target, the share of its gaps that the ordinary folds do not resemble.
    far_folds : list of arrays of int
        The rows that each holds out. There are none without a shift.
    regions : array of int, of shape (rows,)
        Under a shift, neighbouring rows err together. Those with different labels here do not.
    ways : list of str
        How rows are held out besides at random, in words.

    Examples
    --------
    Every known row has a copy, and no gap has one:

    >>> points = np.random.default_rng(0).normal(size=(200, 4)).repeat(2, axis=0)
    >>> known, gaps = np.arange(200), np.arange(200, 400)
    >>> noise = np.random.default_rng(1).normal(size=(200, 1))
    >>> samples = known, gaps, points[known], points[gaps]
    >>> design = Design.choose([Target(points, np.arange(400), known, noise, *samples)], 400)
    >>> design.ways, bool(design.units[0] == design.units[1])
    (['copies and neighbours'], True)
    """

    units: np.ndarray
    shares: list[FarShares]
    regions: np.ndarray
    far_folds: list[np.ndarray] = field(default_factory=list)
    ways: list[str] = field(default_factory=list)

    @classmethod
    def choose(
        cls, targets: Sequence[Target], n_rows: int, groups: np.ndarray | None = None
    ) -> "Design":
        """The targets come in order of their number of gaps. No way splits one of the `groups`."""
        units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        shares = _far_shares(targets, units)
        names = []
        for name, find in ((ways.NEIGHBOURS, _twins), (ways.STRETCHES, _outages)):
            shifted = _shifted(targets, shares)
            labels = find(shifted, units) if shifted else None
            if labels is None:
                continue
            coarser = ways.merged(units, labels)
            if all(effective_number(coarser[target.known]) >= MIN_UNITS for target in shifted):
                tried = targets
                if name == ways.NEIGHBOURS:
                    tried = [replace(target, twins=coarser) for target in targets]
                # As measured: a small share would vanish at the least change, by chance.
                left = [target.measured_shares(coarser) for target in _shifted(tried, shares)]
                was_far = np.array([share for share in shares if any(share)]) > 0
                if np.sum(np.clip(left, 0, None) * was_far) < np.sum(shares) / 2:
                    targets = tried
                    units = coarser
                    shares = _far_shares(tried, coarser)
                    names.append(name)
        if not np.any(shares):
            return cls(units, shares, regions=units, ways=names)
        return cls._with_far_folds(_shifted(targets, shares), units, shares, names)

    @property
    def far_shares(self) -> np.ndarray:
        """Of each target, in values or in order."""
        return np.array([max(shares) for shares in self.shares])

    @classmethod
    def _with_far_folds(
        cls, shifted: list[Target], units: np.ndarray, shares: list[FarShares], names: list[str]
    ) -> "Design":
        main = shifted[0]
        rows = _known_rows(shifted)
        points = ways.unit_means(main.points[np.ix_(rows, _inputs(main))], units[rows])
        positions = ways.unit_means(main.positions[rows], units[rows])
        is_ordered = any(target.is_ordered for target in shifted)

        labellings = []
        if is_ordered:
            labellings += [(ways.STRETCHES, ways.stretches(positions, count)) for count in (4, 2)]
        if any(share.in_values for share in shares):
            labellings += [(ways.CLUSTERS, ways.clusters(points, count)) for count in (4, 2)]
            gaps = main.points[np.ix_(main.gaps, _inputs(main))]
            direction = gaps.mean(axis=0) - points.mean(axis=0)
            labellings.append((ways.CLUSTERS, ways.stretches(points @ direction, 2)))

        folds = {}  # by their rows, since two ways may agree
        for name, labels in labellings:
            for held_out in _parts(rows, labels):
                if any(is_learnable(target.known, held_out) for target in shifted):
                    folds[held_out.tobytes()] = held_out
                    names = [*names, name]
        regions = np.zeros(len(units), int)
        if is_ordered:
            regions[rows] = ways.stretches(positions, N_REGIONS)
        else:
            regions[rows] = ways.clusters(points, N_REGIONS)
        return cls(units, shares, regions, list(folds.values()), list(dict.fromkeys(names)))


def is_learnable(known: np.ndarray, held_out: np.ndarray, *, min_share: float = 0.05) -> bool:
    """Whether a far fold holds out some of a target's known rows, and leaves enough of them."""
    n_left = len(np.setdiff1d(known, held_out, assume_unique=True))
    return max(MIN_KNOWN / 2, min_share * len(known)) <= n_left < len(known)


def _far_shares(targets: Sequence[Target], units: np.ndarray) -> list[FarShares]:
    def is_testable(target: Target) -> bool:
        n_compared = min(len(target.probes), len(target.gaps))
        return len(target.known) >= MIN_KNOWN and n_compared >= MIN_GAPS

    return [t.far_shares(units) if is_testable(t) else FarShares(0, 0) for t in targets]


def _shifted(targets: Sequence[Target], shares: list[FarShares]) -> list[Target]:
    return [target for target, share in zip(targets, shares, strict=True) if any(share)]


def _twins(shifted: list[Target], units: np.ndarray, *, level: float = 0.1) -> np.ndarray:
    """Join known rows that are nearer to each other than all but a `level` of the gaps are."""
    main = shifted[0]
    rows = _known_rows(shifted)
    _, of_gaps = main.distances(units, count=1)
    points = main.points[np.ix_(rows, _inputs(main))]
    return _among_all(ways.neighbourhoods(points, np.quantile(of_gaps, level)), rows, len(units))


def _outages(shifted: list[Target], units: np.ndarray) -> np.ndarray | None:
    """Cut the file into stretches as long as the runs of gaps. None if its order means nothing."""
    main = next((target for target in shifted if target.is_ordered), None)
    if main is None:
        return None
    # A row of a run lies, on average, a quarter of its length from the nearer end.
    length = int(4 * main.lags(units)[1].mean())
    return main.positions // length


def _known_rows(targets: list[Target]) -> np.ndarray:
    return np.unique(np.concatenate([target.known for target in targets]))


def _inputs(target: Target) -> np.ndarray:
    """All dimensions, if its gaps mostly come with nothing else."""
    return target.inputs if len(target.inputs) else np.arange(target.points.shape[1])


def _among_all(labels: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Labels for all the rows: those given for some, and one of its own for each other."""
    extended = np.arange(n_rows)
    extended[rows] = n_rows + labels
    return extended


def effective_number(labels: np.ndarray) -> float:
    """How many units of equal size would hold as much (Kish, 1965)."""
    return len(labels) ** 2 / np.square(np.bincount(labels)).sum()


def _parts(rows: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[labels == label] for label in np.unique(labels))
