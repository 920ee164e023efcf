"""Which candidates compete for a recording."""

from collections.abc import Mapping
from dataclasses import replace

from mcr_core import Candidate, PenalisedNetwork, network_candidates
from mcr_sensor.candidates.base import SeriesImputer
from mcr_sensor.candidates.boosting import BoostedAutoregressionImputer
from mcr_sensor.candidates.network import SensorNetwork
from mcr_sensor.candidates.roots import RootAutoregressionImputer
from mcr_sensor.candidates.rows import EachSetImputer, RowLinearImputer, as_series_imputer
from mcr_sensor.candidates.simple import LineImputer
from mcr_sensor.candidates.smoothers import AutoregressionImputer, KrigingImputer
from mcr_sensor.stacking.task import SeriesTask

BOOSTING = "boosted-autoregression"
ROOTS = "root-autoregression"
#: The names that `candidates` may hold, besides those of registered imputers. Naming one matters
#: only for the roots and the trees: the others always take part, if the recording suits them.
BUILTIN: dict[str, SeriesImputer] = {
    "autoregression": AutoregressionImputer(),
    ROOTS: RootAutoregressionImputer(),
    BOOSTING: BoostedAutoregressionImputer(),
    "regression": RowLinearImputer(),
    "kriging": KrigingImputer(),
    "interpolation": LineImputer(),
}
#: The stack falls back on the first of these that suits the recording.
FIRST = ("autoregression", "regression", "kriging")
#: Beside the models of time, these cost much and add little, unless the gaps keep to patterns.
FOR_PATTERNS = ("mixture", "kernel-ridge")
#: These extrapolate gently, and are tried where there are far folds to show whether that pays.
FOR_SHIFTS = {"trend-and-kernel": "core:kriging", "shrunk-trend": "core:shrunk-trend"}


def plan_candidates(
    task: SeriesTask,
    named: Mapping[str, Candidate],
    network: SensorNetwork,
    *,
    are_defaults: bool,
    screened: bool,
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """The candidates in their order, and the reason for each that is skipped.

    Parameters
    ----------
    task : SeriesTask
    named : dict
        What the setting `candidates` stands for.
    network : SensorNetwork
    are_defaults : bool
        Whether the user left that setting as it is.
    screened : bool
        Try the network's penalty only where it may pay.
    """
    has_times = task.recording.has_times
    skipped = {}
    if are_defaults and has_times and not task.shift and not task.has_patterns():
        skipped = dict.fromkeys(FOR_PATTERNS, "the gaps keep to no pattern")

    candidates = {
        name: Candidate(BUILTIN[name], required=True)
        for name in FIRST
        if has_times or not BUILTIN[name].needs_times
    }
    if has_times and BOOSTING in named:
        candidates[BOOSTING] = named[BOOSTING]
    if ROOTS in named and BUILTIN[ROOTS].suits(task.training):
        candidates[ROOTS] = replace(named[ROOTS], costly=True)
    for name, candidate in named.items():
        if name not in BUILTIN and name not in skipped:
            candidates[name] = replace(candidate, estimator=as_series_imputer(candidate.estimator))

    if are_defaults and task.n_folds > 1:
        for name, target in FOR_SHIFTS.items():
            candidates[name] = Candidate(EachSetImputer(target))

    candidates |= network_candidates(network, screened=screened)
    # `embed` needs the network, whatever weight it earns.
    candidates[PenalisedNetwork.PLAIN] = replace(candidates[PenalisedNetwork.PLAIN], required=True)
    missing = task.training.recording.missing
    if network.weight and not (missing.any(axis=1) & ~missing.all(axis=1)).any():
        del candidates[PenalisedNetwork.PENALISED]
        skipped[PenalisedNetwork.PENALISED] = "it learns from rows with gaps, and there were none"

    for name, method in task.simple_methods.items():
        candidates[name] = Candidate(method, required=True)
    return candidates, skipped
