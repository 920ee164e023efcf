"""Decide whether a matrix's gaps lie below detection limits, and who owns each limit.

A feature, such as a protein or an analyte, is a column or a row. There are two kinds of evidence.
Among features on one scale, the scarce ones have the most gaps: the limits are the samples'. Or
each feature's values end at a cliff, with its gaps beyond: the limits are the features' own.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mcr_tabular.detection.abundance import gaps_follow_observed, low_rows_lack_most
from mcr_tabular.detection.cliffs import CENSORED_SHARES, Shapes, shape_likelihoods
from mcr_tabular.detection.features import (
    MANY_FEATURES,
    MIN_SAMPLES,
    are_raw,
    is_continuous,
    is_positive,
    rows_end_at_cliffs,
    sample_columns,
    starts_at_zero,
)
from mcr_tabular.detection.powers import POWERS, transformed
from mcr_tabular.detection.proxies import trend_likelihoods
from mcr_tabular.factors.censoring import Censoring

TESTED_ROWS = 2000
TESTED_FEATURES = 2000
MIN_SHAPED_ROWS = 300  # fewer rows are more likely subjects than features with limits
MIN_VALUES = 4  # of a feature, to show any shape
MIN_RANGE = 1.5  # the highest value over the lowest; within less, all powers are much alike
MAX_VALUE = 1e100  # squares of larger ones overflow

# These are in log-likelihood. One feature must show both a cliff and a trend to pass alone.
DECISIVE = 6
CHANCE_CLIFF = 5  # a natural bound may happen to cut off as much as is missing
CHANCE_TREND = 4  # gaps that follow another column may happen to continue the trend
OTHER_CLIFF = 3  # a censored feature may not be normal on any scale


class Detection(NamedTuple):
    columns: np.ndarray  #: True for those whose gaps are censored
    powers: np.ndarray  #: that bring each column nearest to normal: 0 for its logarithm
    by_row: bool  #: whether each row has a limit; otherwise each column has
    by_sample: bool  #: whether the limits are the samples', and not the features'
    floor: float = 0.0  #: a first guess at the rate of gaps at random


def detect(values: np.ndarray, is_level: np.ndarray) -> Detection | None:
    """None unless the data plainly show it."""
    values = values[:: 1 + (len(values) - 1) // TESTED_ROWS]
    values = np.where(np.abs(values) > MAX_VALUE, MAX_VALUE, values)
    gaps = np.isnan(values)
    measured = ~is_level & ~gaps.all(axis=0)
    if len(values) < MIN_SAMPLES or not gaps[:, measured].any():
        return None
    if found := _scarce_columns(values, measured):
        return found
    evidence, found = _own_limits(values, measured)
    samples = sample_columns(values, measured)
    if samples is None:
        return found and _with_owner(values, found)

    # The rows may be the features.
    columns, powers = samples
    table = transformed(values, powers)[:, columns]
    if low_rows_lack_most(table):
        have_cliffs = found and found.columns[columns].mean() > 0.5
        if have_cliffs or not gaps_follow_observed(table, values[:, ~gaps.any(axis=0)]):
            return _joined(Detection(columns, powers, by_row=False, by_sample=True), found)
    if len(table) < MIN_SHAPED_ROWS:
        return found
    table -= np.nanmedian(table, axis=0)  # or the columns' levels would give every row a shape
    row_evidence, of_rows = _own_limits(table.T, np.ones(len(table), bool))
    if of_rows and of_rows.columns.sum() >= MANY_FEATURES and row_evidence > evidence:
        return Detection(columns, powers, by_row=True, by_sample=False)
    return found


def _with_owner(values: np.ndarray, found: Detection) -> Detection:
    """Centred features hide the samples' limits, which then pass for soft ones of their own."""
    table = values[:, found.columns]
    raw = is_positive(table).all() and are_raw(table)
    powers = np.where(found.columns & raw, 0, 1)
    if rows_end_at_cliffs(transformed(values, powers)[:, found.columns]):
        return Detection(found.columns, powers, by_row=True, by_sample=True)
    return found


def _joined(samples: Detection, features: Detection | None) -> Detection:
    """Analytes that happen to share a scale pass for samples, and must not shut out the others."""
    if features is None or not (features.columns & ~samples.columns).any():
        return samples
    powers = np.where(features.columns, features.powers, samples.powers)
    return features._replace(columns=features.columns | samples.columns, powers=powers)


def _scarce_columns(values: np.ndarray, measured: np.ndarray) -> Detection | None:
    """With the samples in rows."""
    positive = is_positive(values) & measured
    raw = positive.sum() > measured.sum() / 2 and are_raw(values[:, positive])
    powers = np.where(positive & raw, 0, 1)
    censoring = Censoring.find(transformed(values, powers), ~(positive if raw else measured))
    if censoring is None or is_continuous(values[:, censoring.columns]).mean() < 0.5:
        return None
    # A few features cannot show a sample's limit, which then is taken to be the same for all.
    by_row = bool(censoring.columns.sum() >= MANY_FEATURES)
    return Detection(censoring.columns, powers, by_row=by_row, by_sample=True)


def _own_limits(values: np.ndarray, measured: np.ndarray) -> tuple[float, Detection | None]:
    """The evidence that columns have limits of their own; and, if it is decisive, which have.

    Each column is censored, or has some ordinary shape and gaps. The evidence is how much better a
    mixture of these explanations fits the columns with the first among them than without.
    """
    counts = (~np.isnan(values)).sum(axis=0)
    eligible = measured & (counts < len(values)) & is_continuous(values)
    features = np.flatnonzero(eligible & (counts >= MIN_VALUES))
    features = features[:: 1 + len(features) // TESTED_FEATURES]
    many = len(features) >= MANY_FEATURES
    if len(features) and not many:
        features = features[~starts_at_zero(values[:, features])]
    if not len(features) or (many and _is_one_block(np.isnan(values[:, features]))):
        return 0, None
    shapes = shape_likelihoods(values[:, features])
    if not many and (shapes.cliff_evidence < -CHANCE_TREND).all():
        return 0, None

    censored, ordinary = _explanations(values, features, shapes, many)
    with_limits, weights = _mixture(np.hstack([censored, ordinary]))
    gain = with_limits - _mixture(ordinary)[0]
    # Features that are alike are not independent, so many of them need a little more.
    if gain < DECISIVE + len(features) / 500:
        return 0, None
    if many and (_are_at_random(values, features) or weights[: censored.shape[1]].sum() < 0.5):
        return 0, None

    evidence = censored.max(axis=1) - ordinary.max(axis=1)
    columns = eligible & many
    columns[features] = evidence > (-DECISIVE if many else -1)
    powers = _powers(values, columns, features, shapes)
    places = (powers[features, None] == POWERS).argmax(axis=1)
    fits = shapes.censored[np.arange(len(features)), places][columns[features]].sum(axis=0)
    share = CENSORED_SHARES[int(fits[1] > fits[0] + 1)]
    floor = (1 - share) * float(np.isnan(values[:, features]).mean())
    return gain, Detection(columns, powers, by_row=False, by_sample=False, floor=floor)


def _explanations(
    values: np.ndarray, features: np.ndarray, shapes: Shapes, many: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Log-likelihoods of shape (features, explanations): the censored ones, then the ordinary."""
    trends = trend_likelihoods(values, features, pooled=many, centred=many)
    normal = shapes.censored.reshape(len(features), -1)
    censored = [normal, shapes.bounded - OTHER_CLIFF]
    if (
        many
    ):  # A soft limit leaves no cliff. Only many features tell it from gaps that follow others.
        censored.append(shapes.smooth)
    ordinary = [shapes.smooth, shapes.bounded, normal - CHANCE_CLIFF]
    ordinary_trend = np.maximum(trends.unrelated, trends.continued - CHANCE_TREND)
    return (
        np.hstack(censored) + trends.continued[:, None],
        np.hstack(ordinary) + ordinary_trend[:, None],
    )


def _is_one_block(gaps: np.ndarray) -> bool:
    """Then the columns' gaps are one piece of evidence, however many they are."""
    shared = gaps.mean(axis=1, keepdims=True) > 0.5
    return bool((gaps != shared).sum() < gaps.sum() / 10)


def _are_at_random(values: np.ndarray, features: np.ndarray) -> bool:
    """What many features' gaps have in common is no evidence for limits, but it may be against."""
    trends = trend_likelihoods(values, features, pooled=True)
    return bool((trends.absent - trends.continued).mean() > 0.25)


def _mixture(likelihoods: np.ndarray, steps: int = 100) -> tuple[float, np.ndarray]:
    """The log-likelihood of the best mixture of the explanations, and its weights, by EM."""
    relative = np.exp(likelihoods - likelihoods.max(axis=1, keepdims=True))
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(steps):
        weights *= (1 / (relative @ weights)) @ relative / len(relative)
    return float(logsumexp(likelihoods, axis=1, b=weights).sum()), weights


def _powers(
    values: np.ndarray, columns: np.ndarray, features: np.ndarray, shapes: Shapes
) -> np.ndarray:
    """A censored column takes the power that suits the table, unless it plainly needs another."""
    fits = np.zeros((len(columns), len(POWERS)))
    # Gaps at random or heavy tails can make up for the wrong power, so they must earn their place.
    fits[features] = (shapes.censored - [0, OTHER_CLIFF, OTHER_CLIFF]).max(axis=2)
    fits = (fits - fits.max(axis=1, keepdims=True)).clip(-DECISIVE)
    positive = columns & is_positive(values)
    if positive.sum() >= max(MANY_FEATURES, columns.sum() / 2) and are_raw(values[:, positive]):
        return np.where(positive, 0, 1)
    fits[:, fits[positive].sum(axis=0).argmax()] += DECISIVE / 2
    varied = np.fmax.reduce(values, axis=0) > MIN_RANGE * np.fmin.reduce(values, axis=0)
    return np.where(positive & varied, np.take(POWERS, fits.argmax(axis=1)), 1)
