"""Tools, in scanpy's manner."""

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, require
from mcr_singlecell import evaluation
from mcr_singlecell.data.combining import add_modality
from mcr_singlecell.data.finding import Data, Layer
from mcr_singlecell.data.naming import Names, is_result
from mcr_singlecell.data.writing import Output, quiet_mudata
from mcr_singlecell.imputation import EMBEDDING
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.plan import ImputationPlan, TargetRequest
from mcr_singlecell.reference.labels import check_label_keys, copy_labels
from mcr_singlecell.reference.pair import Reference

__all__ = ["evaluate", "impute"]

#: A wider result goes into `obsm` as an array: h5ad writes each column of a DataFrame apart.
MAX_NAMED_COLUMNS = 1000


def impute(
    data: Data,
    other: AnnData | None = None,
    *,
    reference: Data | None = None,
    annotation: str | os.PathLike[str] | None = None,
    label_key: str | None = None,
    source: Names = None,
    target: Names = None,
    method: str = "auto",
    layer: Layer = None,
    batch_key: str | None = None,
    features: Sequence[str] | None = None,
    output: Output | None = None,
    model: CellImputer | str | os.PathLike[str] | None = None,
    key_added: str | None = None,
    copy: bool = False,
    random_state: int | None = 0,
    **settings: Any,
) -> Data | None:
    """Impute each missing modality for every cell that has another. Counts are never changed.

    Parameters
    ----------
    data, other : MuData or AnnData
        A MuData; two AnnData objects; or one with feature types, or with proteins in `obsm`.
    reference, annotation, label_key
        As for `CellImputer.fit`. The reference gains `obsm["X_mcr"]`, unless `copy` is True.
    source, target, method, layer, batch_key, random_state, **settings
        As for `CellImputer`.
    features : list of str, optional
        The target's features to impute; by default all.
    output : path-like, optional
        An h5ad file to stream the values to, for a result too large for memory.
    model : CellImputer or path-like, optional
        A fitted imputer or its file, to apply in place of fitting.
    key_added : str, optional
        By default the target's name with "_imputed".
    copy : bool
        Return a changed copy, and leave the data alone.

    Returns
    -------
    None, MuData or AnnData
        None, or the copy. A MuData gains the modality `key_added`; otherwise the source's AnnData
        gains `obsm[key_added]`, and `obs[key_added]`, True where the target was not measured.
        The settings go to `uns[key_added]`, and the cells' embedding to `obsm["X_mcr"]`. A modality
        with gaps in its panel gains `layers["mcr_filled"]`. With `features`, `output` or
        `key_added`, only the first target is filled. With a reference, each gene's verdict is in
        the new modality's `var`, or in `uns[key_added]["scores"]`, and the labels are in `obs`.

    Examples
    --------
    >>> from mcr_singlecell import simulate
    >>> mdata = simulate(n_cells=100, n_paired=60)
    >>> impute(mdata, source="rna", target="protein")
    >>> mdata["protein_imputed"].shape
    (100, 12)
    """
    imputer = CellImputer(source, target, method, layer=layer, batch_key=batch_key, **settings)
    imputer.set_params(random_state=random_state)
    # Each of these options allows only one result.
    options = {"output": output, "key_added": key_added, "copy": copy and other is not None}
    single = next((name for name, value in options.items() if value), None)
    given = Reference.given(reference, annotation, label_key)
    plan = ImputationPlan.of(imputer, data, other, model, features, single, given)

    def holder_of(request: TargetRequest) -> Data:
        return data if isinstance(data, MuData) else request.cells.source.owner

    def key_of(request: TargetRequest) -> str:
        return key_added or f"{request.name}_imputed"

    for request in plan.requests:
        check_holder(holder_of(request), key_of(request), copy)
    label_key = plan.label_key
    if label_key:
        check_label_keys(holder_of(plan.requests[0]), label_key)
    plan.check_room(output, named=target is not None)
    plan.fit(features)
    imputations, embedding = plan.impute()
    results = [imputation.result(output) for imputation in imputations]

    with quiet_mudata():
        copied = holder_of(plan.requests[0]).copy() if copy else None
        for request, result in zip(plan.requests, results, strict=True):
            _store(copied if copy else holder_of(request), key_of(request), result)
        for holder in [copied] if copy else [data, other]:
            if holder is not None:
                plan.annotate(holder, embedding)
        if label_key:
            copy_labels(results[0], copied if copy else holder_of(plan.requests[0]), label_key)
        if reference is not None and not copy:
            _embed_reference(plan.imputer, reference)
    return copied


def evaluate(
    data: Data,
    other: AnnData | None = None,
    *,
    reference: Data | None = None,
    annotation: str | os.PathLike[str] | None = None,
    source: Names = None,
    target: str | None = None,
    method: str = "auto",
    layer: Layer = None,
    batch_key: str | None = None,
    features: Sequence[str] | None = None,
    holdout: float = 0.25,
    group_key: str | None = None,
    random_state: int | None = 0,
    **settings: Any,
) -> pd.DataFrame:
    """Which imputed features can be believed? Hide some paired cells, refit, and score them.

    Parameters
    ----------
    data, other, source, target, method, layer, batch_key, features, random_state, **settings
        As for `impute`. The data are not changed.
    reference, annotation
        As for `impute`. Then shared genes are hidden in place of cells.
    holdout : float
        The share of the paired cells to hide, or of the groups.
    group_key : str, optional
        A column of `obs`, such as the donor, whose groups are hidden whole.

    Returns
    -------
    DataFrame
        A row for each feature, with `rmse`, `r` and (for peaks) `auprc` for each of `mcr`, the
        `mean`, a curve in sequencing `depth`, `knn` and `ridge`, in columns such as
        `mcr_r`. Peaks are scored as open or closed, and counts as log1p. A feature is `reliable`
        if its error is below those of `mean` and `depth`, and it tells more than the cell's level
        of staining, at a false discovery rate of 5% (`q_value`).

        With a reference, a row for each imputed gene, and then one for each shared gene that was
        `hidden`. All have an `expected_r` and a `verdict`, and the hidden ones their real `r`.

    Examples
    --------
    >>> from mcr_singlecell import simulate
    >>> scores = evaluate(simulate(n_cells=150, n_paired=120), source="rna", target="protein")
    >>> bool(scores.loc["protein_1", "mcr_rmse"] < scores.loc["protein_1", "mean_rmse"])
    True
    """
    imputer = CellImputer(source, target, method, layer=layer, batch_key=batch_key, **settings)
    imputer.set_params(random_state=random_state)
    given = Reference.given(reference, annotation, None)
    if given:
        require(group_key is None, "group_key", group_key, "left out with a reference")
        plan = ImputationPlan.of(imputer, data, other, None, features, None, given)
        plan.fit(features)
        return plan.reference_scores()
    cells = imputer._find_training_cells(data, other)[0]
    return evaluation.evaluate(imputer, cells, holdout, group_key, features)


def check_holder(holder: Data, key: str, copy: bool) -> None:
    """Refuse data that cannot take a result under this key."""
    require("/" not in key, "key_added", key, "a name without a slash")
    if isinstance(holder, MuData):
        taken = key in holder.mod and not is_result(holder.mod[key].uns.get("mcr"))
    else:
        taken = (key in holder.obsm or key in holder.obs) and not is_result(holder.uns.get(key))
    if taken or (key in holder.uns and not is_result(holder.uns[key])):
        raise MCRError(f"The data already have {key!r}, which is not an imputation. Set key_added.")
    parts = holder.mod.values() if isinstance(holder, MuData) else [holder]
    if copy and any(part.isbacked for part in parts):
        raise MCRError("Backed data cannot be copied. Use copy=False: the file is not changed.")
    if holder.is_view and not copy and (isinstance(holder, MuData) or holder.isbacked):
        raise MCRError("The data are a view of another object. Call .copy(), or use copy=True.")


def _embed_reference(imputer: CellImputer, reference: Data) -> None:
    """A view cannot take it without becoming a copy, which may be large."""
    if not reference.is_view:
        embedding = imputer.embed_reference(reference)
        reference.obsm[EMBEDDING] = embedding.reindex(reference.obs_names, fill_value=0).to_numpy()


def _store(holder: Data, key: str, result: AnnData) -> None:
    """Put a result where `impute` says that it goes."""
    settings = dict(result.uns["mcr"])
    if result.isbacked:
        settings["output"] = str(result.filename)
    if isinstance(holder, MuData):
        add_modality(holder, key, result)
    else:
        settings["features"] = result.var_names.to_numpy(object)
        if "verdict" in result.var:
            settings["scores"] = result.var.copy()
        holder.obs[key] = result.obs["imputed"]
        if result.isbacked:
            holder.obsm.pop(key, None)
            result.file.close()
        else:
            has_slash = result.var_names.str.contains("/").any()  # HDF5 would read it as a path.
            has_repeats = not result.var_names.is_unique
            as_array = has_slash or has_repeats or result.n_vars > MAX_NAMED_COLUMNS
            holder.obsm[key] = result.X if as_array else result.to_df()
    holder.uns[key] = settings
