"""Which candidates compete for a recording."""

from collections.abc import Mapping
from dataclasses import replace

from mcr_core import Candidate, PenalisedNetwork
from mcr_sensor.network.training import NetworkSettings
from mcr_sensor.stacking.task import LINEAR, MEAN, RowTask
from mcr_sensor.stacking.time_task import BOOSTING, TimeTask
from mcr_sensor.temporal.blend import AUTOREGRESSION, KRIGING

#: The names that `candidates` may hold besides those of imputers. Only the trees can be left out.
BUILTIN = {name: name for name in (AUTOREGRESSION, BOOSTING, LINEAR, KRIGING, "interpolation")}
FOR_PATTERNS = "mixture", "kernel-ridge"


def plan_candidates(
    task: RowTask | TimeTask,
    named: Mapping[str, Candidate],
    chosen: bool,
    network: NetworkSettings,
    screened: bool,
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """The candidates in order, and those that are skipped, with the reason.

    `named` are the user's if `chosen`, or else the defaults. The network has the MCR weight.
    """
    learners, skipped = {name: each for name, each in named.items() if name not in BUILTIN}, {}
    first = [LINEAR]
    last: Mapping[str, object] = {MEAN: MEAN}
    if isinstance(task, TimeTask):
        first, last = [AUTOREGRESSION, LINEAR, KRIGING], task.baselines
        if not (chosen or task.patterned):  # they would cost much and add little
            skipped = dict.fromkeys(FOR_PATTERNS, "the gaps keep to no pattern")
        learners = {name: named[name] for name in named if name == BOOSTING} | {
            name: each for name, each in learners.items() if name not in skipped
        }
    candidates = {name: Candidate(name, required=True) for name in first} | learners
    # `embed` needs the network, whatever weight it earns.
    candidates[PenalisedNetwork.PLAIN] = Candidate(
        replace(network, weight=0), costly=True, required=True
    )
    gaps = task.training.recording.missing
    if network.weight and (gaps.any(axis=1) & ~gaps.all(axis=1)).any():
        candidates[PenalisedNetwork.PENALISED] = Candidate(
            network, costly=True, screened=screened, control=PenalisedNetwork.PLAIN
        )
    elif network.weight:
        skipped[PenalisedNetwork.PENALISED] = (
            "it learns from rows with gaps, and none could be used"
        )
    return candidates | {
        name: Candidate(each, required=True) for name, each in last.items()
    }, skipped
