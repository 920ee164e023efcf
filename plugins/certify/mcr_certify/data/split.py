"""Split a table in two: rows that fix every choice, and rows on which the bound is proved."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.data import assumptions
from mcr_certify.data.assumptions import Assumption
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

MIN_ROWS = 10


@dataclass(frozen=True)
class Split:
    """The `fitting` rows set the columns' types, ranges and scales, and train the imputer. All of
    that is fixed before the `held_out` rows are looked at, which is what the proofs need.
    """

    frame: pd.DataFrame  #: the modelled features, and never the target
    target: pd.Series | None
    values: np.ndarray  #: encoded, in the table's own units
    space: FeatureSpace
    bounds: Bounds
    standardised: bool
    fitting: np.ndarray
    held_out: np.ndarray
    seed: int
    notes: list[str]

    @classmethod
    def of(
        cls,
        frame: Any,
        target: Any,
        features: Collection[Any] | None,
        leave: Collection[Any],
        declared: Declared,
        bounds: Bounds | None,
        standardise: bool,
        random_state: Any,
        holdout: float = 0.5,
    ) -> "Split":
        require(0 < holdout < 1, "holdout", holdout, "between 0 and 1, such as 0.5")
        frame, bounds, notes = as_frame(frame), bounds or {}, []
        # A stream of its own, or a table drawn with the same seed would share its luck.
        rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
        names = _features(frame, target, features, leave)
        check_named(frame, bounds, "to bound")
        check_bounds(frame, bounds)
        if target is not None:
            check_finite(frame[[target]])
            if unlabelled := frame[target].isna().sum():
                notes.append(
                    f"Left out {unlabelled:,} rows with no {target}: the bound is for the rest."
                )
                frame = frame[frame[target].notna().to_numpy()]
        held_out, fitting = np.split(rng.permutation(len(frame)), [round(holdout * len(frame))])
        if min(len(held_out), len(fitting)) < MIN_ROWS:
            raise MCRError(
                f"{len(frame)} usable rows leave {len(fitting)} to fit on and {len(held_out)} to "
                f"hold out. Each part needs at least {MIN_ROWS}: give more rows."
            )
        declared.check_columns(frame)
        schema = Schema.infer(frame[names].iloc[fitting], (), declared.within(names))
        if schema.passed:
            notes.append(
                f"Not used: {listed(f'{name} ({why})' for name, why in schema.passed.items())}."
            )
        if coded := [column.name for column in schema.columns if column.suspected]:
            notes.append(f"Suspected codes count as gaps, in {listed(coded)}.")
        used = without_codes(schema, frame[schema.names])
        values = encode(schema, used)
        space = FeatureSpace.fit(schema, values[fitting], bounds, standardise)
        labels = None if target is None else frame[target]
        seed = int(rng.integers(2**31 - 1))
        return cls(used, labels, values, space, bounds, standardise, fitting, held_out, seed, notes)

    @cached_property
    def points(self) -> np.ndarray:
        return self.space.transform(self.values)

    @cached_property
    def gaps(self) -> np.ndarray:
        """By row and variable."""
        return np.isnan(self.values[:, self.space.schema.starts])

    @cached_property
    def gapped(self) -> np.ndarray:
        return np.any(self.gaps, axis=0)

    @cached_property
    def incomplete(self) -> np.ndarray:
        """By held-out row: whether it has a gap."""
        return self.gaps[self.held_out].any(axis=1)

    @cached_property
    def blocks(self) -> np.ndarray:
        """By block and variable: the variables that have exactly the same gaps."""
        keys = pd.factorize(pd.Series([column.tobytes() for column in self.gaps.T]))[0]
        members = [keys == key for key in dict.fromkeys(keys[self.gapped])]
        return np.array(members, bool).reshape(-1, len(keys))

    @cached_property
    def block_gaps(self) -> np.ndarray:
        """By row and block."""
        return self.gaps[:, self.blocks.argmax(axis=1)]

    @cached_property
    def observed(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each block, with the held-out rows that know it."""
        pairs = zip(self.blocks, self.block_gaps[self.held_out].T, strict=True)
        return [(block, self.held_out[~lacking]) for block, lacking in pairs]

    @property
    def diameter(self) -> float:
        """The farthest that a row can be from its imputed copy."""
        return float(np.sqrt(self.space.squared_widths[self.gapped].sum()))

    @cached_property
    def intercept_scaling(self) -> float:
        """The constant feature that carries an intercept. It is as large as the largest other."""
        return float(np.sqrt(np.nanmean(self.points[self.fitting] ** 2, axis=0).max())) or 1.0

    @property
    def range_source(self) -> str:
        """Whether the diameter rests on bounds that were given."""
        numbers = np.flatnonzero(self.gapped & ~self.space.is_category)
        ends = [end for i in numbers for end in self.bounds.get(self.space.names[i], [None])]
        return "given" if ends and None not in ends else "estimated"

    @cached_property
    def basic_assumptions(self) -> list[Assumption]:
        """What every bound assumes."""
        beyond = (self.values < self.space.low) | (self.values > self.space.high)
        clipping = (
            "Values and fills are clipped to each column's range: the one given, or else that of "
            f"the fitting rows. Known values that this moves: {beyond.sum():,}."
        )
        structure = "No column has gaps."
        if len(self.blocks):
            blocks = listed(f"({name})" if "," in name else name for name in self._block_names)
            structure = f"Gaps fall only in these columns or blocks: {blocks}."
        return [
            assumptions.independent_rows(self.points),
            Assumption("assumed", structure),
            Assumption("holds", clipping),
        ]

    @cached_property
    def random_gaps(self) -> Assumption:
        values, names = self.values, self.space.schema.labels
        if self.target is not None:
            # The target is evidence about the gaps, though no imputer ever sees it.
            labels = self.target if self.target.dtype.kind in "iuf" else self.target.astype(str)
            values = np.column_stack([values, pd.factorize(labels, sort=True)[0]])
            names = [*names, str(self.target.name)]
        return assumptions.random_gaps(self.block_gaps, self._block_names, values, names)

    @cached_property
    def independent_blocks(self) -> list[Assumption]:
        several = len(self.blocks) > 1
        return (
            [assumptions.independent_blocks(self.block_gaps, self._block_names)] if several else []
        )

    @property
    def _block_names(self) -> list[str]:
        names = self.space.names
        return [listed((names[i] for i in np.flatnonzero(block)), 3) for block in self.blocks]


def _features(
    frame: pd.DataFrame, target: Any, features: Collection[Any] | None, leave: Collection[Any]
) -> list[Any]:
    named = list(frame) if features is None else as_names(features)
    check_named(frame, [] if target is None else [target], "to predict")
    check_named(frame, named, "to use")
    check_named(frame, as_names(leave), "to leave alone")
    names = [name for name in dict.fromkeys(named) if name not in (target, *as_names(leave))]
    if not names:
        raise MCRError("No column is left to learn from. Name more features, or leave out fewer.")
    return names
