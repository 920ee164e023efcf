"""Turn what earlier formats saved into the present state. `plugin.py` lists these by name."""

from dataclasses import replace

from mcr_core import Saved
from mcr_singlecell.auto.method import ReducedBlend
from mcr_singlecell.method import CellMethod
from mcr_singlecell.model import stack_of, without_errors
from mcr_singlecell.multivi.method import CalibratedMultiVI, TrainedMultiVI
from mcr_singlecell.reader import CellReader
from mcr_singlecell.view import CellView, HeldOutCells


def assay(saved: Saved) -> None:
    saved.fields.setdefault("continuous", False)


def embedding(saved: Saved) -> None:
    saved.fields.setdefault("units", 1.0)


def batch_shifts(saved: Saved) -> None:
    saved.fields.setdefault("precision", None)


def covariate_encoder(saved: Saved) -> None:
    saved.fields.setdefault("expectation", None)


def calibration(saved: Saved) -> None:
    saved.rename(trust="exponent")


def cell_imputer(saved: Saved) -> None:
    """Format 1 has one target, and no joint embedding."""
    state = saved.fields
    state["models_"] = [state.pop("fitted_"), *state.pop("others_", ())]
    state.setdefault("embedding_", None)


def target_model(saved: Saved) -> None:
    """Up to format 5 it keeps a method and (from format 2) its errors, in place of a stack."""
    old = saved.fields
    is_auto = old["model"].name == "singlecell-auto"
    method = _reduced_blend(old["model"]) if is_auto else _calibrated_multivi(old["model"])
    settings = dict(old["settings"])
    report = without_errors(method.report, len(old["average"]))
    held_out = None
    seed = 0
    if old.get("uncertainty") is not None:
        uncertainty = old["uncertainty"].fields
        seed = uncertainty.pop("seed")
        errors = uncertainty.pop("errors").fields
        held_out = HeldOutCells(**uncertainty)
        report = replace(report, **errors["report_fields"])
        settings["rmse_standard_error"] = errors["standard_error"]
        settings["n_held_out"] = errors["n_cells"]
    sources = [old["source"], *old.get("others", ())]
    saved.name = "singlecell-target-model"
    saved.fields = {
        "reader": CellReader(sources, old["target"], old["design"], settings),
        "stack": stack_of(method, CellView(old["target"].scale, old["average"], held_out)),
        "measured": report,
        "seed": seed,
    }


def _reduced_blend(saved: Saved) -> CellMethod:
    old = saved.fields
    sources = [(old["source"], old["width"]), *old.get("others", ())]
    method = ReducedBlend(batch_key=old["source"].batch_key)
    method.encoders_ = [encoder for encoder, _ in sources]
    method.widths_ = [width for _, width in sources]
    method.blend_ = old["blend"]
    method.covariates_ = old["effects"]
    method.code_effects_ = old["code_effects"]
    method.origin_ = old["origin"]
    method.loadings_ = old["loadings"]
    method.peaks_ = old["peaks"]
    return method


def _calibrated_multivi(saved: Saved) -> CellMethod:
    saved.rename(model="scvi_state")
    old = saved.fields
    trained = TrainedMultiVI(
        old["arguments"], old["weights"], old["kinds"], old["design"], old["scvi_state"]
    )
    method = CalibratedMultiVI(trained)
    method.source_levels_ = old["source_levels"]
    method.target_levels_ = old["target_levels"]
    method.shares_ = old["shares"]
    method.depth_ = old["depth"]
    method.calibration_ = old["calibration"]
    return method
