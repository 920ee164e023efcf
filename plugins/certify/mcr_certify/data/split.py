"""Split a table in two: rows that fix every choice, and rows on which the bound is proved."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mcr_certify.data import assumptions
from mcr_certify.data.assumptions import Assumption, Refusal
from mcr_certify.data.independence.groups import (
    Groups,
    GroupsArgument,
    declared_groups,
    independent_groups,
)
from mcr_certify.data.space import FeatureSpace, check_bounds, encode, without_codes
from mcr_core import MCRError, listed, require
from mcr_tabular.schema import (
    Bounds,
    Declared,
    Schema,
    as_frame,
    as_names,
    check_finite,
    check_named,
)

#: Each part of the split needs this many rows, or groups of rows.
MIN_ROWS = 10


@dataclass(frozen=True)
class Split:
    """A table's rows, divided at random into `fitting` and `held_out` ones.

    The fitting rows set the columns' types, ranges and scales, and train the imputer. All of that
    is fixed before the held-out rows are looked at, which is what the proofs need.

    Groups of dependent rows are not divided, and one row stands for each held-out group. So the
    held-out rows are always independent, and every bound that counts them counts groups.
    """

    frame: pd.DataFrame  #: the modelled features, and never the target
    target: pd.Series | None
    values: np.ndarray  #: encoded, in the table's own units
    space: FeatureSpace
    bounds: Bounds
    standardised: bool
    fitting: np.ndarray
    held_out: np.ndarray
    groups: Groups
    representatives: np.ndarray  #: one row of each group, fitting or held-out
    seed: int  #: for the fits
    notes: list[str]  #: on the rows and columns that were left out

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        target: Hashable,
        features: Collection[Hashable] | None,
        leave: Collection[Hashable],
        declared: Declared,
        bounds: Bounds | None,
        standardise: bool,
        random_state: int | None,
        holdout: float = 0.5,
        groups: GroupsArgument = None,
        *,
        needs_independence: bool = True,
    ) -> "Split":
        """Check the user's table and settings, which are those of `certify`, and split it."""
        require(0 < holdout < 1, "holdout", holdout, "between 0 and 1, such as 0.5")
        frame = as_frame(frame)
        bounds = bounds or {}
        given = declared_groups(frame, groups)
        names = _feature_names(frame, target, features, leave)
        check_named(frame, bounds, "to bound")
        check_bounds(frame, bounds)
        declared.check_columns(frame)
        notes = []
        if target is not None:
            check_finite(frame[[target]])
            n_unlabelled = frame[target].isna().sum()
            if n_unlabelled:
                notes.append(
                    f"Left out {n_unlabelled:,} rows with no {target}: the bound is for the rest."
                )
                is_labelled = frame[target].notna().to_numpy()
                frame = frame[is_labelled]
                if given:
                    given = replace(given, labels=pd.factorize(given.labels[is_labelled])[0])

        units = Groups(np.arange(len(frame)))
        _check_sizes(units, holdout)
        check_finite(frame[names])
        if needs_independence:
            units = independent_groups(
                frame, names, declared, target=target, leave=as_names(leave), given=given
            )
            _check_sizes(units, holdout)
            identifiers = [name for name in units.columns if name in frame]
            names = _feature_names(frame, target, names, identifiers)

        # Without a stream of its own, the split would follow a table simulated from the same seed.
        rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
        order = rng.permutation(units.count)
        held_out = order[: round(holdout * units.count)]
        representatives = units.representatives(rng)
        places = np.argsort(order)[units.labels]
        fitting = np.argsort(places, kind="stable")[np.sum(places < len(held_out)) :]

        schema = Schema.infer(frame[names].iloc[fitting], (), declared.within(names))
        modelled = without_codes(schema, frame[schema.names])
        values = encode(schema, modelled)
        return cls(
            frame=modelled,
            target=None if target is None else frame[target],
            values=values,
            space=FeatureSpace.fit(schema, values[fitting], bounds, standardise),
            bounds=bounds,
            standardised=standardise,
            fitting=fitting,
            held_out=representatives[held_out],
            groups=units,
            representatives=representatives,
            seed=int(rng.integers(2**31 - 1)),
            notes=notes + _notes_on_columns(schema),
        )

    @cached_property
    def points(self) -> np.ndarray:
        """Every row as a point of the space, with NaN in its gaps."""
        return self.space.transform(self.values)

    @cached_property
    def gaps(self) -> np.ndarray:
        """(rows, variables)."""
        return np.isnan(self.values[:, self.space.schema.starts])

    @cached_property
    def has_gaps(self) -> np.ndarray:
        """For each variable, whether any row lacks it."""
        return np.any(self.gaps, axis=0)

    @cached_property
    def is_incomplete(self) -> np.ndarray:
        """For each held-out row, whether it has a gap."""
        return self.gaps[self.held_out].any(axis=1)

    @cached_property
    def blocks(self) -> np.ndarray:
        """Each block's members, as (blocks, variables). They have exactly the same gaps."""
        patterns = pd.factorize(pd.Series([column.tobytes() for column in self.gaps.T]))[0]
        members = [patterns == pattern for pattern in dict.fromkeys(patterns[self.has_gaps])]
        return np.array(members, bool).reshape(-1, len(patterns))

    @cached_property
    def block_gaps(self) -> np.ndarray:
        """(rows, blocks)."""
        return self.gaps[:, self.blocks.argmax(axis=1)]

    @cached_property
    def observed_blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each block's members, and the held-out rows that have it."""
        pairs = zip(self.blocks, self.block_gaps[self.held_out].T, strict=True)
        return [(block, self.held_out[~is_missing]) for block, is_missing in pairs]

    @property
    def diameter(self) -> float:
        """The farthest that a row can be from its imputed copy."""
        return float(np.sqrt(self.space.squared_widths[self.has_gaps].sum()))

    @cached_property
    def intercept_scaling(self) -> float:
        """The constant feature that carries an intercept. It is as large as the largest other."""
        return float(np.sqrt(np.nanmean(self.points[self.fitting] ** 2, axis=0).max())) or 1.0

    @property
    def range_source(self) -> str:
        """It is "given" if the user gave both bounds of every number with gaps, or "estimated"."""
        numbers = np.flatnonzero(self.has_gaps & ~self.space.is_category)
        bounds = [self.bounds.get(self.space.names[index], (None, None)) for index in numbers]
        return "given" if bounds and all(None not in ends for ends in bounds) else "estimated"

    @cached_property
    def basic_assumptions(self) -> list[Assumption]:
        """What every bound assumes."""
        structure = "No column has gaps."
        if len(self.blocks):
            blocks = listed(f"({name})" if "," in name else name for name in self._block_names)
            structure = f"Gaps fall only in these columns or blocks: {blocks}."
        n_clipped = ((self.values < self.space.low) | (self.values > self.space.high)).sum()
        clipping = (
            "Values and fills are clipped to each column's range: the one that you gave, or else "
            f"that of the fitting rows. This moves {n_clipped:,} of the observed values."
        )
        return [
            self.groups.assumption,
            Assumption("assumed", structure),
            Assumption("holds", clipping),
        ]

    def check_random_gaps(self) -> Assumption:
        """Raise `Refusal` unless the values may be missing completely at random."""
        values = self.values
        names = self.space.schema.labels
        if self.target is not None:
            # The target is evidence about the gaps, though no imputer ever sees it.
            labels = self.target if self.target.dtype.kind in "iuf" else self.target.astype(str)
            values = np.column_stack([values, pd.factorize(labels, sort=True)[0]])
            names = [*names, str(self.target.name)]
        rows = self.representatives
        return assumptions.random_gaps(
            self.block_gaps[rows], self._block_names, values[rows], names
        )

    def check_independent_blocks(self) -> Assumption:
        """Raise `Refusal` unless the blocks may go missing independently of each other."""
        gaps = self.block_gaps[self.representatives]
        return assumptions.independent_blocks(gaps, self._block_names)

    @property
    def _block_names(self) -> list[str]:
        names = self.space.names
        return [listed((names[i] for i in np.flatnonzero(block)), 3) for block in self.blocks]


def _check_sizes(groups: Groups, holdout: float) -> None:
    n_held_out = round(holdout * groups.count)
    n_fitting = groups.count - n_held_out
    if min(n_held_out, n_fitting) >= MIN_ROWS:
        return
    parts = (
        f"{n_fitting} to fit on and {n_held_out} to hold out. Each part needs at least {MIN_ROWS}"
    )
    if groups.are_rows:
        raise MCRError(f"{groups.count} usable rows leave {parts}: give more rows.")
    raise Refusal(
        f"the rows are not independent. The {groups.description}, which leaves {parts}. "
        f"{groups.remedy}"
    )


def _feature_names(
    frame: pd.DataFrame,
    target: Hashable,
    features: Collection[Hashable] | None,
    leave: Collection[Hashable],
) -> list[Hashable]:
    named = list(frame) if features is None else as_names(features)
    check_named(frame, [] if target is None else [target], "to predict")
    check_named(frame, named, "to use")
    check_named(frame, as_names(leave), "to leave alone")
    names = [name for name in dict.fromkeys(named) if name not in (target, *as_names(leave))]
    if not names:
        raise MCRError("No column is left to learn from. Name more features, or leave out fewer.")
    return names


def _notes_on_columns(schema: Schema) -> list[str]:
    notes = []
    if schema.passed:
        unused = listed(f"{name} ({reason})" for name, reason in schema.passed.items())
        notes.append(f"Not used: {unused}.")
    coded = [column.name for column in schema.columns if column.suspected]
    if coded:
        notes.append(f"Values that look like codes for a gap count as gaps, in {listed(coded)}.")
    return notes
