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

    As a candidate it is given an array of floats in which NaN marks a gap, one sample a row. One
    that serves a single domain may take that domain's own kind of data.

    Attributes
    ----------
    domains : tuple of str
        Where it may be a candidate: "table", "series", "cells", "image", or a plugin's own domain.
    costly : bool
        If True, it is validated on one fold only, and refitted only if it earns much weight.
    trains_network : bool
        If True, the processes that torchrun starts fit it together.
    history_, stop_reason_ : optional
        Of its training, if it has any. A stack's report gathers them.
    min_pooled_rows : int
        In a model that holds no rows, the fewest rows that any stored figure may rest on.
    """

    kind = "imputer"
    domains: ClassVar[tuple[str, ...]] = ("table", "series", "cells")
    costly: ClassVar[bool] = False
    trains_network: ClassVar[bool] = False
    min_pooled_rows: ClassVar[int] = 5  # a usual threshold for the cells of published tables

    @property
    def holds_rows(self) -> bool:
        """Whether rows of the data may be read from the fitted state. True unless overridden.

        A model that must hold no rows uses only the candidates that say False. One that has a
        `keep_rows` argument is asked after that is set to False.
        """
        return True

    def may_improve_on(self, control: "Imputer", share: float) -> bool:
        """As a screened candidate: whether it is worth trying, now that its `control` is fitted and
        has earned this share of the weight.
        """
        return False

    @abstractmethod
    def fit(self, X: Any, y: Any = None) -> Self: ...

    @abstractmethod
    def transform(self, X: Any) -> Any: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `mcr_core.load` opens."""
        check_is_fitted(self)
        save(self, path)

    def sharing_note(self, path: str | os.PathLike[str]) -> str:
        """One sentence on whether the model, saved at `path`, holds rows of the data."""
        check_is_fitted(self)
        if not self.holds_rows:
            return f"{path} holds no row of the data."
        remedy = ", or fit it with --no-rows" if "keep_rows" in self.get_params(deep=False) else ""
        return f"{path} holds {self._held_data()}: share it as you would the data{remedy}."

    def _held_data(self) -> str:
        """In words."""
        return "rows of the data"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
