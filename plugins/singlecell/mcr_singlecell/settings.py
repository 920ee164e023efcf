"""The settings of a `CellImputer`: which are valid, and the blends that they describe."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias

from mcr_core import BlendImputer, MCRImputer, create, require
from mcr_singlecell.multivi.method import MULTIVI_WEIGHT
from mcr_singlecell.reference.alignments import Transported
from mcr_singlecell.reference.task import AlignmentBlend

#: Each method's weight of the penalty, unless the user gives one.
DEFAULT_WEIGHTS = {"auto": 0.03, "multivi": MULTIVI_WEIGHT}
DISCREPANCY = "core:sinkhorn"
STOPPER = "core:validation"

#: What the imputer's `get_params` gives.
Settings: TypeAlias = Mapping[str, Any]


def cell_blend(settings: Settings, weight: float) -> BlendImputer:
    """For paired cells, with this weight of the penalty."""
    predictor = settings["predictor"] or "core:mlp"
    stopper = settings["stopper"] if "stopper" in _chosen_parts(settings) else None
    return BlendImputer(
        settings["candidates"],
        MCRImputer(predictor, settings["discrepancy"], stopper, weight, device=settings["device"]),
        screen_network=_is_screened(settings),
        domain="cells",
        **_of_stacking(settings),
    )


def alignment_blend(settings: Settings) -> AlignmentBlend:
    """For a reference."""
    return AlignmentBlend(
        settings["candidates"],
        None if settings["weight"] == 0 else Transported(settings["discrepancy"]),
        screen_transport=_is_screened(settings),
        **_of_stacking(settings),
    )


def check_settings(settings: Settings, has_reference: bool) -> None:
    """Refuse a bad setting before any data are read. With the defaults, no torch is loaded."""
    method = settings["method"]
    require(method in DEFAULT_WEIGHTS, "method", method, "'auto' or 'multivi'")
    weight = settings["weight"]
    require(0 <= (weight or 0) < math.inf, "weight", weight, "a number from 0 up")
    if has_reference:
        _check_for_reference(settings)
    epochs = settings["max_epochs"]
    if method == "auto":
        require(epochs is None, "max_epochs", epochs, "None for 'auto'")
    else:
        predictor = settings["predictor"]
        require(predictor is None, "predictor", predictor, "None for 'multivi'")
        candidates = settings["candidates"]
        valid = list(candidates) == ["default"]
        require(valid, "candidates", candidates, "left out for 'multivi', which has none")
        valid = epochs is None or (isinstance(epochs, Integral) and int(epochs) >= 1)
        require(valid, "max_epochs", epochs, "a whole number from 1 up")
    _check_device(settings["device"])
    blend = alignment_blend(settings) if has_reference else cell_blend(settings, 0)
    _ = blend.seconds  # This checks the time budget,
    blend.named_candidates()  # and this the candidates and `n_jobs`.
    for kind in _chosen_parts(settings):
        create(kind, settings[kind])


def _of_stacking(settings: Settings) -> Settings:
    return {name: settings[name] for name in ("time_budget", "n_jobs", "progress")}


def _chosen_parts(settings: Settings) -> list[str]:
    """The parts of measure consistency that the user has changed."""
    defaults = {"predictor": None, "discrepancy": DISCREPANCY, "stopper": STOPPER}
    return [kind for kind, default in defaults.items() if settings[kind] != default]


def _is_screened(settings: Settings) -> bool:
    """Whether measure consistency is tried only where it may help."""
    return not (settings["weight"] or _chosen_parts(settings))


def _check_for_reference(settings: Settings) -> None:
    """No network is trained, and a covariate of the query has no effect that a reference shows."""
    defaults = {"method": "auto", "predictor": None, "stopper": STOPPER}
    for name, default in defaults.items():
        require(settings[name] == default, name, settings[name], "left out with a reference")
    keys = settings["covariate_keys"]
    require(not len(keys), "covariate_keys", keys, "left out with a reference")


def _check_device(device: str) -> None:
    devices = ["auto", "cpu"]
    if device in devices:
        return
    import torch

    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    require(device in devices, "device", device, f"one of {', '.join(devices)}")
