"""The correlation to expect of each imputed gene, judged from the hidden genes that are like it."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from mcr_core import stored

#: A gene gets the first verdict whose correlation, beyond depth, it is expected to reach.
VERDICTS = {"good": 0.4, "fair": 0.2, "poor": 0.0}
UNTESTED = "untested"


def without_depth(values: np.ndarray, log_depths: np.ndarray) -> np.ndarray:
    """The residuals of each column from a parabola in the cells' log depths."""
    basis = np.vander(log_depths - log_depths.mean(), 3)
    return values - basis @ np.linalg.lstsq(basis, values)[0]


def standardised(values: np.ndarray) -> np.ndarray:
    """A column that is constant but for rounding error becomes nearly 0."""
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-4)


def correlations(truth: np.ndarray, fills: np.ndarray, log_depths: np.ndarray) -> np.ndarray:
    """(genes, 2): Pearson's as it is, and with the cells' depth taken out of both sides."""
    beyond_depth = without_depth(truth, log_depths), without_depth(fills, log_depths)
    sides = (truth, fills), beyond_depth
    return np.column_stack([np.mean(standardised(a) * standardised(b), axis=0) for a, b in sides])


def signal_shares(fills: np.ndarray, log_depths: np.ndarray) -> np.ndarray:
    """(genes, 2): the `correlations` that right fills would have with counts, which are noisy."""
    # Roughly the variance of log1p of a count. Dispersion keeps it up where Poisson's would fall.
    noise = -np.expm1(-fills).mean(axis=0) / 2 + 1e-6
    signals = np.column_stack([fills.var(axis=0), without_depth(fills, log_depths).var(axis=0)])
    return np.sqrt(signals / (signals + noise[:, None]))


@stored("singlecell-gene-signs")
@dataclass(frozen=True)
class GeneSigns:
    """What is known of how well genes are imputed, without their counts in the query."""

    signal_shares: np.ndarray
    in_reference: np.ndarray  #: (genes,): as `DirectionRidge.correlations_`

    @classmethod
    def joined(cls, parts: list["GeneSigns"]) -> "GeneSigns":
        return cls(
            *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls))
        )

    def predictors(self, column: int) -> np.ndarray:
        """(genes, 2), for one column of `correlations`."""
        return np.c_[self.signal_shares[:, column], self.in_reference]


@stored("singlecell-hidden-genes")
@dataclass(frozen=True)
class HiddenScores:
    """How well the shared genes were imputed, when they were hidden in the query."""

    names: np.ndarray
    signs: GeneSigns
    measured: np.ndarray  #: as `correlations`

    def expected(self, signs: GeneSigns) -> np.ndarray:
        """The `correlations` to expect of genes with these signs.

        The regression goes through the origin. A panel's genes are chosen as good markers, and an
        intercept would lend their success to a gene that shows nothing.
        """
        columns = []
        for column, measured in enumerate(self.measured.T):
            predictors = self.signs.predictors(column)
            slopes, _ = nnls(predictors, measured)
            # With no intercept, the mean has to be matched apart.
            slopes *= max(measured.mean(), 0) / max((predictors @ slopes).mean(), 1e-9)
            columns.append(signs.predictors(column) @ slopes)
        return np.column_stack(columns).clip(0, self.measured.max(axis=0).clip(0))

    @property
    def typical_miss(self) -> float:
        """The root mean square difference of a gene's expected correlation from its real one."""
        return float(np.sqrt(np.mean((self.expected(self.signs) - self.measured)[:, 0] ** 2)))

    def judged(self, signs: GeneSigns) -> pd.DataFrame:
        """A row for each gene with these signs."""
        expected, beyond_depth = self.expected(signs).T
        verdicts = np.select(
            [beyond_depth >= least for least in VERDICTS.values()], [*VERDICTS], ""
        )
        return score_table(expected, beyond_depth, signs.in_reference, verdicts)

    def table(self) -> pd.DataFrame:
        """The hidden genes, with what would have been expected of them and what was measured."""
        table = self.judged(self.signs).set_axis(pd.Index(self.names))
        return table.assign(r=self.measured[:, 0], r_beyond_depth=self.measured[:, 1])


def score_table(
    expected: np.ndarray | float,
    beyond_depth: np.ndarray | float,
    in_reference: np.ndarray,
    verdicts: np.ndarray | str,
) -> pd.DataFrame:
    """The columns that a result's `var` gains."""
    table = pd.DataFrame(
        {
            "expected_r": expected,
            "expected_r_beyond_depth": beyond_depth,
            "reference_r": in_reference.astype(float),
            "verdict": verdicts,
        }
    )
    return table.astype({"verdict": pd.CategoricalDtype([*VERDICTS, UNTESTED])})
