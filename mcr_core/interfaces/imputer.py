"""The Imputer interface. It needs no torch, and so neither does a fit without a network."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mcr_core.storage.saving import save
from mcr_core.storage.state import Component


class Imputer(OneToOneFeatureMixin, TransformerMixin, Component, ABC):
    """A scikit-learn transformer that fills gaps and leaves observed values as they are.

    As a candidate it is given an array of floats in which NaN marks a gap, one sample a row.

    Attributes
    ----------
    domains : tuple of str
        Where it may be a candidate: "table", "series", "cells", "image", or a plugin's own domain.
    costly : bool
        If True, it is validated on one fold only, and refitted only if it earns much weight.
    """

    kind = "imputer"
    domains: ClassVar[tuple[str, ...]] = ("table", "series", "cells")
    costly: ClassVar[bool] = False

    @abstractmethod
    def fit(self, X: Any, y: Any = None) -> Self: ...

    @abstractmethod
    def transform(self, X: Any) -> Any: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `mcr_core.load` opens."""
        check_is_fitted(self)
        save(self, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
