"""Refuse a bad setting of a `CellImputer`, or one that its method would ignore."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from mcr_core import require

DISCREPANCY = "core:sinkhorn"
STOPPER = "core:validation"


def check_settings(settings: Mapping[str, Any], has_reference: bool) -> None:
    weight = settings["weight"]
    require(0 <= (weight or 0) < math.inf, "weight", weight, "a number from 0 up")
    if has_reference:
        _check_for_reference(settings)
    epochs = settings["max_epochs"]
    if settings["method"] == "auto":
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


def _check_for_reference(settings: Mapping[str, Any]) -> None:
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
