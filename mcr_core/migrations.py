"""Turn what earlier formats saved into the present state. `plugin.py` lists these by name."""

from dataclasses import replace
from inspect import signature

import numpy as np

from mcr_core.imputers.perceptron import Perceptron
from mcr_core.matrix.blend import BlendImputer
from mcr_core.matrix.rows import FilledRows, HeldOutRows
from mcr_core.matrix.view import MatrixView
from mcr_core.stacking.error_model import ErrorModel, TabulatedErrorModel
from mcr_core.stacking.ratios import Ratios
from mcr_core.stacking.stack import Stack
from mcr_core.stacking.tabulated import LinearSpread
from mcr_core.storage.state import Saved


def file_header(saved: Saved) -> None:
    saved.fields.setdefault("framework", "torch")
    saved.fields["with_dtypes"] = saved.version > 1  # in the checksum


def network(saved: Saved) -> None:
    """Formats 1 to 3 keep every network as a torch module."""
    if "predictor_" in saved.fields:
        predictor = saved.fields.pop("predictor_")
        saved.fields["network_"] = Perceptron.of(predictor) or predictor


def mixture(saved: Saved) -> None:
    """In format 1 a fitted one follows its components' slopes beyond the range of the data."""
    if "mixtures_" in saved.fields:
        saved.fields.setdefault("reach_", np.inf)


def coupling(saved: Saved) -> None:
    """Up to format 6 it is solved at four temperatures, which it does not record."""
    saved.fields.setdefault("sharpness", (1.5, 3, 6, 12))


def intervals(saved: Saved) -> None:
    """Its settings are now fixed."""
    for name in ("seed", "freedom", "grid"):
        saved.fields.pop(name, None)


def filled_rows(saved: Saved) -> None:
    saved.rename(trial="pattern")


def held_out_rows(saved: Saved) -> None:
    saved.name = "held-out-rows"
    saved.rename(probes="tested", trial_of="pattern_of")
    for name in ("n_inputs", "freedom", "grid"):
        saved.fields.pop(name, None)
    saved.fields["inputs"] = np.zeros(0, int)
    saved.fields["units"] = saved.fields["origins"]
    saved.fields["far"] = np.zeros(len(saved.fields["origins"]), bool)


def matrix_view(saved: Saved) -> None:
    """Up to format 7 it keeps the fills of its incomplete rows, and may draw with a network."""
    saved.fields.pop("allows_network", None)
    saved.fields["incomplete"] = _unfilled(saved.fields["incomplete"])


def _unfilled(rows: FilledRows | np.ndarray | None) -> np.ndarray | None:
    return rows.unfilled if isinstance(rows, FilledRows) else rows


def blend(saved: Saved) -> None:
    """Up to format 5 it keeps its models, weights and calibration in place of a stack.

    Where the calibration is a plugin's, the stack has no view yet, and that plugin's migration
    completes it.
    """
    for name in saved.settings.keys() - signature(BlendImputer).parameters.keys():
        value = saved.settings.pop(name)
        if value is not None:
            saved.settings.setdefault("task_options", {})[name] = value
    if "calibration_" not in saved.fields:  # It is a setting of another imputer, and unfitted.
        return
    saved.rename(companies_="co_missing_")
    state = {name: value for name, value in saved.fields.items() if value is not None}
    saved.fields = state
    state.pop("shifted_", None)
    state.setdefault("rows_", None)
    state.setdefault("reference_", None)

    # The weights had the shape (isolated or whole, models, columns).
    weights = state.pop("weights_")
    _, n_models, width = weights.shape
    models = state.pop("imputers_")
    model_weights = weights.mT.reshape(-1, n_models)
    co_missing = state.pop("co_missing_")
    calibration = state["calibration_"]
    if calibration.name not in ("calibration", "row-free-calibration"):
        state["stack_"] = Stack(None, models, model_weights, None)  # type: ignore[arg-type]
        return

    del state["calibration_"]
    calibration.rename(evidence="residuals")
    old = calibration.fields
    errors: ErrorModel | TabulatedErrorModel
    if calibration.name == "calibration":
        rows = old["residuals"].with_inputs()
        errors = ErrorModel(rows)
    else:
        rows, errors = _without_rows(calibration)
    view = MatrixView(
        blocks=state["blocks_"],
        co_missing=co_missing,
        group_of=np.arange(2 * width).reshape(2, width),
        extremes=state.pop("extremes_", None),
        validation=rows,
        penalty_weight=old.get("weight", 0),
        incomplete=_unfilled(old.get("incomplete")),
    )
    state["stack_"] = Stack(view, models, model_weights, errors)
    state["seed_"] = rows.seed
    state["wide_"] = False
    state["is_empty_"] = np.isnan(rows.linear.scaler.centre)


def _without_rows(calibration: Saved) -> tuple[HeldOutRows, TabulatedErrorModel]:
    scale = calibration.fields["scale"].fields
    by_pattern = scale["ratios"][:-1].ravel()
    ratios = Ratios(np.arange(len(by_pattern)), np.append(by_pattern, scale["ratios"][-1, 0]))
    table = calibration.fields["intervals"]
    models = {stratum: _in_present_features(old) for stratum, old in table.spread_models.items()}
    errors = TabulatedErrorModel(replace(table, spread_models=models), ratios)
    return replace(scale["held_out"], inputs=scale["inputs"]), errors


def _in_present_features(old: LinearSpread) -> LinearSpread:
    """The last four were log(ratio * scale), log(scale), one that is gone, and the column.

    They are now log(scale), the column and log(ratio).
    """
    centre = old.centre.copy()
    slopes = old.slopes.copy()
    centre[-4] -= old.centre[-3]
    slopes[-3] += old.slopes[-4] * old.scale[-3] / old.scale[-4]
    order = [*range(len(slopes) - 4), -3, -1, -4]
    return LinearSpread(centre[order], old.scale[order], slopes[order])
