"""Draws between limits where no observed value lies, as below a detection limit."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.regression import ridge
from mcr_tabular.learners.tobit import is_log_normal


def redraw_censored(
    tables: list[Completion],
    index: int,
    inputs: list[np.ndarray],
    rng: np.random.Generator,
    *,
    n_iterations: int = 5,
) -> None:
    """Draw a censored column's gaps again in each table, from a Tobit model (Tobin, 1958).

    The model is fitted to the first table by data augmentation (Chib, 1992): `n_iterations` times,
    the parameters are drawn given the completed column, and the gaps given the parameters.
    `inputs` has each table's predictors.
    """
    rules = tables[0].plan.rules
    known = tables[0].known[:, index]
    logged = is_log_normal(rules.schema.columns[index], known)

    def to_normal_scale(values: float | np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if logged else np.asarray(values)

    centre = np.nanmean(to_normal_scale(known))
    scale = np.nanstd(to_normal_scale(known)) or 1.0
    latent = [to_normal_scale(table.values[table.unit_rows(index), index]) for table in tables]
    latent[0] = np.where(np.isfinite(latent[0]), latent[0], centre - scale)

    for _ in range(n_iterations):
        fit = ridge(inputs[0], (latent[0][:, None] - centre) / scale)
        deviation = fit.draw_deviation(rng)
        noise = np.sqrt((fit.residuals**2).sum() / rng.chisquare(len(fit.rows))) + 1e-9
        intercept_deviation = noise * rng.normal() / np.sqrt(len(fit.rows))
        for table, table_inputs, values in zip(tables, inputs, latent, strict=True):
            units = table.missing_units(index)
            predicted = fit.predict(table_inputs[units]) + deviation(table_inputs[units])
            mean = centre + scale * (predicted[:, 0] + intercept_deviation)
            low, high = rules.limits(index, table.shown[table.unit_rows(index)[units]].T)
            values[units] = truncated_normal(
                mean, scale * noise, to_normal_scale(low), to_normal_scale(high), table.rng
            )

    for table, values in zip(tables, latent, strict=True):
        units = table.missing_units(index)
        table.put(index, units, np.exp(values[units]) if logged else values[units])


def truncated_normal(
    mean: np.ndarray,
    spread: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """One draw for each `mean`, from a normal distribution between `low` and `high`."""
    levels = rng.random(len(mean))
    # The lower tail is the precise one, so an interval above the mean is mirrored.
    signs = np.where(low > mean, -1, 1)
    ends = log_ndtr(signs * np.array([low - mean, high - mean]) / spread)
    with np.errstate(divide="ignore"):
        standard = signs * ndtri_exp(np.logaddexp(*(ends + np.log([1 - levels, levels]))))
    drawn = mean + spread * standard
    return np.where(np.isnan(drawn), mean, drawn).clip(low, high)
