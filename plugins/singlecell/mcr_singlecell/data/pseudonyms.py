"""Batches and covariates are often donors, whose names must not travel with a saved model.

A model only has to recognise a label when it meets it again, and a hash is enough for that.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

PREFIX = "sha256:"


def pseudonym(label: str) -> str:
    """The hash of a label. A label that is a pseudonym already is returned as it is."""
    if label.startswith(PREFIX):
        return label
    return PREFIX + hashlib.sha256(label.encode(errors="surrogatepass")).hexdigest()


def pseudonyms(labels: Iterable[str]) -> np.ndarray:
    """The pseudonym of each label. Each distinct one is hashed once."""
    places, distinct = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    return np.array([pseudonym(str(label)) for label in distinct], object)[places]
