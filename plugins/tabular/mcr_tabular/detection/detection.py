"""Decide whether a matrix's gaps lie below detection limits, and what each limit belongs to.

A feature, such as a protein or an analyte, is a column or a row. There are two kinds of evidence.
Among features on one scale, the scarce ones have the most gaps: the limits are the samples'. Or
each feature's values end at a cliff, with its gaps beyond: the limits are the features'.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mcr_tabular.detection.abundance import gaps_follow_observed, low_rows_lack_most
from mcr_tabular.detection.cliffs import CENSORED_SHARES, ShapeLikelihoods, shape_likelihoods
from mcr_tabular.detection.features import (
    MIN_SAMPLES,
    are_raw,
    is_continuous,
    is_positive,
    rows_end_at_cliffs,
    sample_columns,
    starts_at_zero,
)
from mcr_tabular.detection.powers import POWERS, logarithms_of, transformed
from mcr_tabular.detection.proxies import trend_likelihoods
from mcr_tabular.factors.censoring import Censoring

#: So many features share one verdict, as each alone may show little.
MANY_FEATURES = 30
#: The squares of larger values overflow.
MAX_VALUE = 1e100

# The other constants are in log-likelihood.
#: The evidence that it takes. One feature must show both a cliff and a trend to reach it alone.
DECISIVE = 6
#: A natural bound may happen to cut off as much as is missing.
CHANCE_CLIFF = 5
#: Gaps that follow another column may happen to continue the trend.
CHANCE_TREND = 4
#: A censored feature may not be normal on any scale.
OTHER_CLIFF = 3


class DetectedLimits(NamedTuple):
    """Which gaps are censored, and how."""

    columns: np.ndarray  #: True for those whose gaps are censored
    powers: np.ndarray  #: that bring each column nearest to normal: 0 for its logarithm
    by_row: bool  #: whether each row has a limit; otherwise each column has
    by_sample: bool  #: whether the limits are the samples', and not the features'
    floor: float = 0.0  #: a first guess at the rate of gaps at random


def detect(
    values: np.ndarray, is_level: np.ndarray, *, max_rows: int = 2000, min_feature_rows: int = 300
) -> DetectedLimits | None:
    """The limits that the data plainly show, or None.

    Up to `max_rows` are tested. Under `min_feature_rows` are more likely to be subjects, so they
    are not tried as features with a limit each.
    """
    values = values[:: 1 + (len(values) - 1) // max_rows]
    values = np.where(np.abs(values) > MAX_VALUE, MAX_VALUE, values)
    gaps = np.isnan(values)
    is_measured = ~is_level & ~gaps.all(axis=0)
    if len(values) < MIN_SAMPLES or not gaps[:, is_measured].any():
        return None
    if _are_unmeasured(gaps[:, is_measured]):
        return None

    # First the columns are taken for the features.
    of_samples = _limits_of_samples(values, is_measured)
    if of_samples:
        return of_samples
    column_evidence, of_columns = _limits_of_features(values, is_measured)
    samples = sample_columns(values, is_measured)
    if samples is None:
        return of_columns and _unless_rows_have_them(values, of_columns)

    # Then the rows are.
    is_sample, powers = samples
    table = transformed(values, powers)[:, is_sample]
    if low_rows_lack_most(table):
        have_cliffs = of_columns and of_columns.columns[is_sample].mean() > 0.5
        if have_cliffs or not gaps_follow_observed(table, values[:, ~gaps.any(axis=0)]):
            of_samples = DetectedLimits(is_sample, powers, by_row=False, by_sample=True)
            return _joined(of_samples, of_columns)
    if len(table) < min_feature_rows:
        return of_columns
    table -= np.nanmedian(table, axis=0)  # Or the columns' levels would give every row a shape.
    row_evidence, of_rows = _limits_of_features(table.T, np.ones(len(table), bool))
    if not (of_rows and of_rows.columns.sum() >= MANY_FEATURES and row_evidence > column_evidence):
        return of_columns
    if not _rows_differ_in_gaps(np.isnan(table)) and _rests_on_one_column(table):
        return of_columns
    return DetectedLimits(is_sample, powers, by_row=True, by_sample=False)


def _rows_differ_in_gaps(gaps: np.ndarray, *, min_z: float = 3) -> bool:
    """Whether the rows' numbers of gaps vary more than those of gaps at random would."""
    ratio = gaps.sum(axis=1).var() / (gaps.var(axis=0).sum() + 1e-12)
    return bool(ratio > 1 + min_z * np.sqrt(2 / len(gaps)))


def _rests_on_one_column(table: np.ndarray, *, few_columns: int = 12) -> bool:
    """Among few columns, one of an unusual shape, such as two peaks, gives every row a cliff."""
    if table.shape[1] > few_columns:
        return False
    every_row = np.ones(len(table), bool)
    without_each = (np.delete(table, column, axis=1) for column in range(table.shape[1]))
    return any(_limits_of_features(rest.T, every_row)[1] is None for rest in without_each)


def _unless_rows_have_them(values: np.ndarray, of_columns: DetectedLimits) -> DetectedLimits:
    """Centred features hide the samples' limits, which then pass for soft ones of the features."""
    table = values[:, of_columns.columns]
    raw = is_positive(table).all() and are_raw(table)
    powers = logarithms_of(of_columns.columns & raw)
    if rows_end_at_cliffs(transformed(values, powers)[:, of_columns.columns]):
        return DetectedLimits(of_columns.columns, powers, by_row=True, by_sample=True)
    return of_columns


def _joined(samples: DetectedLimits, features: DetectedLimits | None) -> DetectedLimits:
    """Analytes that happen to share a scale pass for samples, and must not shut out the others."""
    if features is None or not (features.columns & ~samples.columns).any():
        return samples
    powers = np.where(features.columns, features.powers, samples.powers)
    return features._replace(columns=features.columns | samples.columns, powers=powers)


def _limits_of_samples(values: np.ndarray, is_measured: np.ndarray) -> DetectedLimits | None:
    """With the samples in rows: the limits that show in the scarce columns having the most gaps."""
    positive = is_positive(values) & is_measured
    raw = positive.sum() > is_measured.sum() / 2 and are_raw(values[:, positive])
    powers = logarithms_of(positive & raw)
    is_feature = positive if raw else is_measured
    censoring = Censoring.find(transformed(values, powers), ~is_feature)
    if censoring is None or is_continuous(values[:, censoring.columns]).mean() < 0.5:
        return None
    # A few features cannot show a sample's limit, which then is taken to be the same for all.
    by_row = bool(censoring.columns.sum() >= MANY_FEATURES)
    return DetectedLimits(censoring.columns, powers, by_row=by_row, by_sample=True)


def _limits_of_features(
    values: np.ndarray, is_measured: np.ndarray, *, min_values: int = 4, max_features: int = 2000
) -> tuple[float, DetectedLimits | None]:
    """The evidence that columns have a limit each; and, if it is decisive, which have.

    Each column is censored, or has some ordinary shape and gaps. The evidence is how much better a
    mixture of these explanations fits the columns with the first among them than without. Up to
    `max_features` are tested, of those that have the `min_values` to show any shape.
    """
    n_known = (~np.isnan(values)).sum(axis=0)
    is_eligible = is_measured & (n_known < len(values)) & is_continuous(values)
    features = np.flatnonzero(is_eligible & (n_known >= min_values))
    features = features[:: 1 + len(features) // max_features]
    are_many = len(features) >= MANY_FEATURES
    if len(features) and not are_many:
        features = features[~starts_at_zero(values[:, features])]
    gaps = np.isnan(values[:, features])
    if not len(features) or (are_many and _is_one_block(gaps)):
        return 0, None
    shapes = shape_likelihoods(values[:, features])
    if not are_many and (shapes.cliff_evidence < -CHANCE_TREND).all():
        return 0, None

    censored, ordinary = _explanations(values, features, shapes, are_many)
    with_limits, weights = _fit_mixture(np.hstack([censored, ordinary]))
    without_limits, _ = _fit_mixture(ordinary)
    evidence = with_limits - without_limits
    # Features that are alike are not independent, so many of them need a little more.
    if evidence < DECISIVE + len(features) / 500:
        return 0, None
    censored_share = weights[: censored.shape[1]].sum()
    if are_many and (censored_share < 0.5 or _are_at_random(values, features)):
        return 0, None

    # Among many features, each is censored unless it plainly is not.
    by_feature = censored.max(axis=1) - ordinary.max(axis=1)
    is_censored = is_eligible & are_many
    is_censored[features] = by_feature > (-DECISIVE if are_many else -1)
    powers = _powers(values, is_censored, features, shapes)
    share = _share_below_limits(shapes, powers[features], is_censored[features])
    floor = (1 - share) * float(gaps.mean())
    return evidence, DetectedLimits(is_censored, powers, by_row=False, by_sample=False, floor=floor)


def _explanations(
    values: np.ndarray, features: np.ndarray, shapes: ShapeLikelihoods, are_many: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Log-likelihoods of shape (features, explanations): the censored ones, then the ordinary."""
    trends = trend_likelihoods(values, features, pooled=are_many, centred=are_many)
    truncated = shapes.censored.reshape(len(features), -1)
    censored = [truncated, shapes.bounded - OTHER_CLIFF]
    # A soft limit leaves no cliff. Only many features tell it from gaps that follow other columns.
    if are_many:
        censored.append(shapes.smooth)
    ordinary = [shapes.smooth, shapes.bounded, truncated - CHANCE_CLIFF]
    ordinary_trend = np.maximum(trends.unrelated, trends.continued - CHANCE_TREND)
    return (
        np.hstack(censored) + trends.continued[:, None],
        np.hstack(ordinary) + ordinary_trend[:, None],
    )


def _are_unmeasured(gaps: np.ndarray, *, min_columns: int = 3, min_rows: int = 10) -> bool:
    """Whether all the gaps are of several columns in just the same rows.

    Limits would not cut them so alike, however low those rows are: the assay was not run there.
    """
    gapped = gaps[:, gaps.any(axis=0)]
    is_large = gapped.shape[1] >= min_columns and gapped[:, 0].sum() >= min_rows
    return bool(is_large and (gapped == gapped[:, :1]).all())


def _is_one_block(gaps: np.ndarray) -> bool:
    """If so, the columns' gaps are one piece of evidence, however many they are."""
    lacks_block = gaps.mean(axis=1, keepdims=True) > 0.5
    return bool((gaps != lacks_block).sum() < gaps.sum() / 10)


def _are_at_random(values: np.ndarray, features: np.ndarray, *, margin: float = 0.25) -> bool:
    """What many features' gaps have in common is no evidence for limits, but it may be against."""
    trends = trend_likelihoods(values, features, pooled=True)
    return bool((trends.absent - trends.continued).mean() > margin)


def _fit_mixture(likelihoods: np.ndarray, *, n_steps: int = 100) -> tuple[float, np.ndarray]:
    """The log-likelihood of the best mixture of the explanations, and its weights, by EM."""
    relative = np.exp(likelihoods - likelihoods.max(axis=1, keepdims=True))
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(n_steps):
        weights *= (1 / (relative @ weights)) @ relative / len(relative)
    return float(logsumexp(likelihoods, axis=1, b=weights).sum()), weights


def _share_below_limits(
    shapes: ShapeLikelihoods, powers: np.ndarray, is_censored: np.ndarray
) -> float:
    """The share of the censored features' gaps that their limits account for: all, or most."""
    power_index = (powers[:, None] == POWERS).argmax(axis=1)
    by_feature = shapes.censored[np.arange(len(powers)), power_index]
    with_all, with_most, _ = by_feature[is_censored].sum(axis=0)
    return CENSORED_SHARES[1] if with_most > with_all + 1 else CENSORED_SHARES[0]


def _powers(
    values: np.ndarray,
    is_censored: np.ndarray,
    features: np.ndarray,
    shapes: ShapeLikelihoods,
    *,
    min_ratio: float = 1.5,
) -> np.ndarray:
    """A censored column takes the power that suits the table, unless it plainly needs another.

    One whose highest value is within `min_ratio` of its lowest takes none, as all are alike there.
    """
    positive = is_censored & is_positive(values)
    are_most = positive.sum() >= max(MANY_FEATURES, is_censored.sum() / 2)
    if are_most and are_raw(values[:, positive]):
        return logarithms_of(positive)
    fits = np.zeros((len(is_censored), len(POWERS)))
    # Gaps at random or heavy tails can make up for the wrong power, so they must earn their place.
    fits[features] = (shapes.censored - [0, OTHER_CLIFF, OTHER_CLIFF]).max(axis=2)
    fits = (fits - fits.max(axis=1, keepdims=True)).clip(-DECISIVE)
    best_for_table = fits[positive].sum(axis=0).argmax()
    fits[:, best_for_table] += DECISIVE / 2
    is_varied = np.fmax.reduce(values, axis=0) > min_ratio * np.fmin.reduce(values, axis=0)
    return np.where(positive & is_varied, np.take(POWERS, fits.argmax(axis=1)), 1)
