"""An account of a stack, in which every figure comes from values that were hidden from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mcr_core.errors import listed
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.task import HeldOut, Task
from mcr_core.stacking.weights import Stacker
from mcr_core.storage.state import stored

OUT_OF_TIME = "out of time"


@stored("gain")
@dataclass(frozen=True)
class Gain:
    """The share by which an error fell (below 0: rose), and the standard error of that share."""

    share: float
    standard_error: float

    def verdict(self, blend: "Gain") -> str:
        """A sentence on what MCR did, from this gain of a network and that of its blend."""
        # A blend can gain from any second network, so the network itself must have gained too.
        clear = self.share > 0 and blend.share > max(2 * blend.standard_error, 0.001)
        return (
            f"MCR {self._change('network')} and {blend._change('blend')}: "
            f"{'it helps' if clear else 'no clear gain'} here."
        )

    def _change(self, owner: str) -> str:
        if abs(self.share) < 0.0005:
            return f"left the {owner}'s error as it was"
        verb = "lowered" if self.share > 0 else "raised"
        spread = "" if np.isnan(self.standard_error) else f" (+/- {self.standard_error:.1%})"
        return f"{verb} the {owner}'s error by {abs(self.share):.1%}{spread}"


@stored("unpaired-rows")
@dataclass(frozen=True)
class UnpairedRows:
    """What a mosaic's rows with a single block bought, measured on held-out pairs.

    Attributes
    ----------
    n_pairs, n_unpaired : int
        The rows with two blocks or more, and those with one.
    gain : Gain or None
        Of the blend, from measure consistency. None if that was turned off.
    curve : dict
        For each number of pairs, the error as a multiple of the mean's: of kernel ridge on those
        pairs and then, unless it was off, of its transport.
    shifted : bool
        Whether a permutation test found the unpaired rows unlike the pairs.
    chained : bool
        Whether some blocks are never seen together, and were joined through a third.
    """

    n_pairs: int
    n_unpaired: int
    gain: Gain | None
    curve: dict[int, list[float]]
    shifted: bool
    chained: bool

    def lines(self) -> list[str]:
        rows = f"the {self.n_unpaired:,} unpaired rows"
        lines = [f"MCR is off, so the fills were not matched to {rows}."]
        if self.gain:
            clear = self.gain.share > max(2 * self.gain.standard_error, 0.001)
            lines = [
                f"MCR: {rows} {self.gain._change('blend')} on {self.n_pairs:,} held-out pairs: "
                f"{'it helps' if clear else 'no clear gain'} here."
            ]
        if self.shifted:
            lines.append(
                "Those rows differ from the pairs (permutation test), so MCR matched their measure "
                "loosely or not at all."
            )
        if self.chained:
            lines.append(
                "Some blocks are never seen together, and were joined through a third. No pair can "
                "test those fills: expect more error there than is stated."
            )
        if len(self.curve) > 1:
            points = (
                f"{size:,} pairs {errors[-1]:.2f}" + f" ({errors[0]:.2f})" * bool(self.gain)
                for size, errors in self.curve.items()
            )
            without = " (and without MCR)" * bool(self.gain)
            lines.append(
                f"Error as pairs are added, times the mean's{without}: {', '.join(points)}."
            )
        return lines


@stored("without-rows")
@dataclass(frozen=True)
class WithoutRows:
    """What it cost to hold no rows.

    Attributes
    ----------
    gain : Gain or None
        Against the blend that may keep rows, on the same held-out cells; so below 0 for a cost.
        None if no cell could show it.
    usual_errors : array of shape (columns,)
        That blend's, to compare with the report's `errors`.
    """

    gain: Gain | None
    usual_errors: np.ndarray

    @classmethod
    def measure(cls, task: Task, fills: np.ndarray, usual_fills: np.ndarray) -> "WithoutRows":
        usual_loss = task.loss(usual_fills)
        usual_errors, _ = _column_errors(task, usual_loss)
        return cls(gain(task.held_out, task.loss(fills), usual_loss), usual_errors)

    def line(self, error_is_known: bool = True) -> str:
        if self.gain is None or not error_is_known:
            return "The model holds no rows. No held-out values can show what that cost."
        return (
            f"The model holds no rows. That {self.gain._change('blend')}, against the blend that "
            "may keep them."
        )


@stored("report")
@dataclass(frozen=True, kw_only=True)
class Report:
    """The errors to expect of a stack, its weights, and what MCR added.

    Attributes
    ----------
    errors, standard_errors, baseline_errors : array of shape (columns,)
        Each column's RMSE in its own units, the standard error of that, and the baseline's RMSE.
    relative_error, relative_standard_error : float
        The standardised RMSE over all gaps as a multiple of the baseline's, and its standard error.
    weights, candidate_errors : dict
        Each candidate's mean weight over the gaps, and its standardised RMSE alone.
    skipped : dict
        The candidates that were not tried, with the reason.
    network_gain, blend_gain : Gain or None
        What the MCR penalty did for the network, and what that network did for the blend.
    histories : dict
        The training history of each candidate that has one.
    unpaired : UnpairedRows or None
        For a mosaic: the `gain` from its unpaired rows, and the `curve` of error against pairs.
    caveat : str
        Why hidden values cannot show all of the error, where that is so.
    without_rows : WithoutRows or None
        For a model that holds no rows: the `gain` from that, which is below 0 where it cost.
    """

    errors: np.ndarray
    weights: dict[str, float]
    network_gain: Gain | None
    blend_gain: Gain | None
    standard_errors: Any = None
    baseline_errors: Any = None
    relative_error: float = math.nan
    relative_standard_error: float = math.nan
    candidate_errors: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    histories: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    unpaired: UnpairedRows | None = None
    caveat: str = ""
    without_rows: WithoutRows | None = None

    def __post_init__(self) -> None:
        if self.standard_errors is None:  # format 1 has none
            object.__setattr__(self, "standard_errors", np.full(len(self.errors), np.nan))

    def summary(
        self,
        baseline: str = "the mean",
        source: str = "known values that were hidden",
        details: Sequence[str] = (),
    ) -> str:
        """The report in words, with a domain's `details` below the error to expect."""
        weights = sorted(self.weights.items(), key=lambda item: -item[1])
        blend = ", ".join(f"{name} {share:.0%}" for name, share in weights if share >= 0.005)
        caveats = [self.caveat] * bool(self.caveat)
        lines = [self._headline(baseline, source), *caveats, *details, f"Blend: {blend}."]
        if self.without_rows:
            lines.append(self.without_rows.line(not math.isnan(self.relative_error)))
        if late := [name for name, reason in self.skipped.items() if reason == OUT_OF_TIME]:
            lines.append(f"Not tried, for lack of time: {listed(late)}.")
        return "\n".join(lines + self._of_mcr())

    def _of_mcr(self) -> list[str]:
        lines = self.unpaired.lines() if self.unpaired else []
        if self.network_gain and self.blend_gain:
            return [*lines, self.network_gain.verdict(self.blend_gain)]
        if reason := self.skipped.get(Candidate.MCR):
            return lines or [f"MCR: not measured ({reason})."]
        return lines or ["MCR: not measured, as no network was trained both with and without it."]

    def _headline(self, baseline: str, source: str) -> str:
        if math.isnan(self.relative_error):
            reason = "" if self.caveat else ", as too few held-out values vary"
            return f"Error to expect: unknown{reason}."
        spread = self.relative_standard_error
        doubt = f" (+/- {spread:.2f})" if spread >= 0.005 else ""
        verdict = "; the other values say little about the gaps" * (self.relative_error > 0.95)
        return (
            f"Error to expect: {self.relative_error:.2f} times {baseline}'s{doubt}, "
            f"on {source}{verdict}."
        )


def measure(stacker: Stacker, names: list[str], fills: np.ndarray) -> dict:
    """The fields of a report that follow from the blend's cross-fitted `fills`."""
    task, cells = stacker.task, stacker.task.held_out
    losses = task.loss(fills), task.loss(cells.baseline)
    (errors, standard_errors), (baseline, _) = (_column_errors(task, loss) for loss in losses)
    relative, relative_standard_error = root_ratio(cells, *losses)
    own = dict(zip(names, (stacker.fills.T - cells.truth) ** 2, strict=True))
    network_gain = blend_gain = None
    if Candidate.NETWORK in own and Candidate.MCR in own:
        without = stacker.cross_fitted(np.not_equal(names, Candidate.MCR))
        pair = np.where(np.isfinite(own[Candidate.MCR]), [fills, without], np.nan)
        network_gain = gain(cells, own[Candidate.MCR], own[Candidate.NETWORK])
        blend_gain = gain(cells, *(pair - cells.truth) ** 2)
    return {
        "errors": errors,
        "standard_errors": standard_errors,
        "baseline_errors": baseline,
        "relative_error": relative,
        "relative_standard_error": relative_standard_error,
        "candidate_errors": {name: root_ratio(cells, loss, 1.0)[0] for name, loss in own.items()},
        "network_gain": network_gain,
        "blend_gain": blend_gain,
    }


def root_ratio(cells: HeldOut, above: np.ndarray, below: np.ndarray | float) -> tuple[float, float]:
    """The root of the ratio of two mean losses, over the cells that have both, and its error."""
    weights = cells.importance * np.isfinite(above + below)
    top, bottom = (weights * np.where(weights > 0, loss, 0) for loss in (above, below))
    root, error = _root_ratios(top, bottom, cells.unit, np.zeros(len(weights), int), 1)
    return float(root[0]), float(error[0])


def gain(cells: HeldOut, after: np.ndarray, before: np.ndarray) -> Gain | None:
    ratio, standard_error = root_ratio(cells, after, before)
    return None if math.isnan(ratio) else Gain(1 - ratio, standard_error)


def _column_errors(task: Task, loss: np.ndarray) -> np.ndarray:
    cells = task.held_out
    parts = cells.importance * loss, cells.importance, cells.unit, cells.column, len(task.scale)
    return np.round(_root_ratios(*parts), 12) * task.scale  # rounded so that exact reads 0


def _root_ratios(
    above: np.ndarray, below: np.ndarray, unit: np.ndarray, column: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the root of a ratio of two sums, and its standard error over the units by
    the delta method.
    """
    totals = np.bincount(column, below, width)
    totals = np.where(totals > 0, totals, np.nan)
    ratios, shape = np.bincount(column, above, width) / totals, (unit.max(initial=0) + 1, width)
    excess, tested = (
        csr_array((terms, (unit, column)), shape)
        for terms in (above - ratios[column] * below, 1.0 * (below > 0))
    )
    count = (tested > 0).sum(axis=0)
    variance = excess.power(2).sum(axis=0) * count / np.where(count > 1, count - 1, np.nan)
    return np.sqrt(ratios), np.sqrt(variance) / totals / np.maximum(2 * np.sqrt(ratios), 1e-12)
