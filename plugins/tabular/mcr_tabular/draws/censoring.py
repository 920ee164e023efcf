"""Draws between limits where no donor lies, as below a detection limit."""

import numpy as np
from scipy import stats

from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.regression import ridge

AUGMENTATIONS = 5


def redraw_censored(
    tables: list[Completion], index: int, inputs: list[np.ndarray], rng: np.random.Generator
) -> None:
    """Tobit's model, by data augmentation. A column that cannot be negative is log-normal."""
    rules, known = tables[0].plan.rules, tables[0].known[:, index]
    logged = getattr(rules.schema.columns[index], "low", -1) >= 0 and np.nanmin(known) > 0

    def forward(values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if logged else values

    centre, scale = np.nanmean(forward(known)), np.nanstd(forward(known)) or 1.0
    latest = [forward(table.values[table.units(index), index]) for table in tables]
    latest[0] = np.where(np.isfinite(latest[0]), latest[0], centre - scale)
    for _ in range(AUGMENTATIONS):
        fit = ridge(inputs[0], (latest[0][:, None] - centre) / scale)
        deviation = fit.posterior(rng)
        noise = np.sqrt((fit.residuals**2).sum() / rng.chisquare(len(fit.rows))) + 1e-9
        level = noise * rng.normal() / np.sqrt(len(fit.rows))
        for table, own, values in zip(tables, inputs, latest, strict=True):
            units = table.recipients(index)
            mean = (fit.predict(own[units]) + deviation(own[units]))[:, 0] + level
            low, high = map(forward, rules.limits(index, table.shown[table.units(index)[units]].T))
            values[units] = truncated_normal(
                centre + scale * mean, scale * noise, low, high, table.rng
            )
    for table, values in zip(tables, latest, strict=True):
        units = table.recipients(index)
        table.put(index, units, np.exp(values[units]) if logged else values[units])


def truncated_normal(
    mean: np.ndarray,
    spread: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    ends = ((end - mean) / spread for end in (low, high))
    drawn = mean + spread * stats.truncnorm.ppf(rng.random(len(mean)), *ends)
    return np.where(np.isnan(drawn), mean, drawn).clip(low, high)
