"""The rules for an Imputer."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from mcr_core.interfaces.imputer import Imputer
from mcr_core.registry.lookup import registered_name
from mcr_core.storage.saving import load
from mcr_core.testing.common import (
    ContractError,
    block_mask,
    example_rows,
    expect,
    restored,
    row_shape,
    same,
)


def fills(imputer: Imputer) -> None:
    """`fit` and `transform` must fill every NaN, and keep observed values and their input."""
    data = _holed(imputer)
    expect(_quiet(imputer).fit(data) is imputer, "fit did not return the imputer")
    _expect_complete(imputer.transform(data), data, "the result")
    expect(same(data, _holed(imputer), 0), "the caller's array changed")


def is_repeatable(imputer: Imputer) -> None:
    """A row's fills must be the same after another fit with the same `random_state`, in a smaller
    batch, and after saving and loading.
    """
    data = _holed(imputer)
    first, second = (clone(_quiet(imputer)).fit(data) for _ in range(2))
    filled = np.asarray(first.transform(data))
    expect(same(filled, second.transform(data)), "a second fit gave others")
    expect(same(filled[-2:], first.transform(data[-2:])), "a smaller batch gave others")
    expect(same(filled, _reloaded(first).transform(data)), "a loaded copy gave others")


def states_its_uncertainty(imputer: Imputer) -> None:
    """Any `sample` must give completed copies, and any `predict_interval` ordered limits."""
    data = _holed(imputer)
    if hasattr(imputer, "sample") or hasattr(imputer, "predict_interval"):
        _quiet(imputer).fit(data)
    if hasattr(imputer, "sample"):
        draws = imputer.sample(data, n_draws=2)
        expect(len(draws) == 2, f"it gave {len(draws)} draws where two were asked for")
        for draw in draws:
            _expect_complete(draw, data, "a draw")
        expect(not same(*draws), "two draws were the same")
    if hasattr(imputer, "predict_interval"):
        lower, upper = map(np.asarray, imputer.predict_interval(data, coverage=0.5))
        expect(lower.shape == data.shape and (lower <= upper).all(), "the limits were not ordered")


def needs_fitting(imputer: Imputer) -> None:
    """`transform` before `fit` must raise scikit-learn's NotFittedError, or another ValueError."""
    try:
        imputer.transform(_holed(imputer))
    except ValueError:
        return
    raise ContractError("it gave a result")


def _holed(imputer: Imputer) -> np.ndarray:
    data = example_rows(imputer, 60).double().numpy()
    data[40:, block_mask(row_shape(imputer))] = np.nan
    return data


def _quiet(imputer: Imputer) -> Imputer:
    wanted = {"random_state": 0, "progress": False}
    return imputer.set_params(**{k: v for k, v in wanted.items() if k in imputer.get_params()})


def _expect_complete(result: ArrayLike, data: np.ndarray, what: str) -> None:
    result = np.asarray(result)
    known = ~np.isnan(data)
    expect(result.shape == data.shape, f"{what} had the shape {result.shape}")
    expect(np.isfinite(result).all(), f"{what} had gaps")
    expect((result[known] == data[known]).all(), f"{what} had other observed values")


def _reloaded(imputer: Imputer) -> Imputer:
    if not registered_name(imputer):
        return restored(imputer)
    with tempfile.TemporaryDirectory() as folder:
        imputer.save(Path(folder, "model.mcr"))
        return load(Path(folder, "model.mcr"))


RULES = (needs_fitting, fills, is_repeatable, states_its_uncertainty)
