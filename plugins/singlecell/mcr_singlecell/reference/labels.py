"""Carry a reference's labels, such as cell types, over to the query."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from sklearn.preprocessing import normalize

from mcr_core import MCRError, stored
from mcr_singlecell.alignment.placement import Placement
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.naming import MARK, is_result
from mcr_singlecell.reference.regression import DirectionRidge


@stored("singlecell-labels")
@dataclass(frozen=True)
class LabelModel:
    """A reference's labels, by a regression of their indicators on the cells' directions."""

    key: str
    names: np.ndarray
    regression: DirectionRidge
    placement: Placement  #: of the query

    @classmethod
    def fit(
        cls, labels: pd.Series, directions: np.ndarray, weights: np.ndarray, placement: Placement
    ) -> "LabelModel":
        """From the labels, directions and weights of reference cells."""
        codes, names = pd.factorize(labels, sort=True)
        indicators = sparse.eye_array(len(names), format="csr", dtype=np.float32)[codes]
        regression = DirectionRidge(max_codes=len(names)).fit(directions, indicators, weights)
        return cls(str(labels.name), names.to_numpy(object), regression, placement)

    def probabilities(self, logs: np.ndarray) -> np.ndarray:
        """Of query cells. The fitted indicators sum to 1, but some fall below 0."""
        return normalize(self.regression.predict(self.placement.directions(logs)).clip(0), "l1")

    def add_to(self, frame: AnnData, probabilities: np.ndarray) -> None:
        """A cell with no count gets no label."""
        key, probability_key = keys_of(self.key)
        is_empty = frame.obs["empty_source"].to_numpy()
        probabilities = np.where(is_empty[:, None], np.float32("nan"), probabilities)
        best = np.where(is_empty, -1, probabilities.argmax(axis=1))
        frame.obs[key] = pd.Categorical.from_codes(best, self.names)
        frame.obs[probability_key] = probabilities.max(axis=1)
        frame.obsm[key] = probabilities
        frame.uns[key] = {MARK: frame.uns["mcr"][MARK], "labels": self.names}


def keys_of(label_key: str) -> tuple[str, str]:
    """The columns of `obs` for the best label and for its probability.

    The first is also the key of all the probabilities in `obsm`, and of their labels in `uns`.
    """
    name = label_key.replace("/", "_")  # HDF5 would read a slash as a path.
    return f"{name}_imputed", f"{name}_probability"


def check_label_keys(holder: Data, label_key: str) -> None:
    """Refuse to write over anything but labels that were carried over before."""
    key, probability_key = keys_of(label_key)
    if is_result(holder.uns.get(key)):
        return
    for name in (key, probability_key):
        if name in holder.obs or name in holder.obsm or name in holder.uns:
            raise MCRError(f"The data already have {name!r}, which the labels need. Rename it.")


def copy_labels(result: AnnData, holder: Data, label_key: str) -> None:
    """A cell of the holder that the result lacks gets no label."""
    key, probability_key = keys_of(label_key)
    for name in (key, probability_key):
        holder.obs[name] = result.obs[name].reindex(holder.obs_names)
    probabilities = pd.DataFrame(result.obsm[key], result.obs_names)
    holder.obsm[key] = probabilities.reindex(holder.obs_names).to_numpy()
    holder.uns[key] = result.uns[key]
