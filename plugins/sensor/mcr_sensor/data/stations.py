"""Estimate a site that has no readings from a network's other stations, by ordinary kriging."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from mcr_core import MCRError, listed, stored

#: A row for each station: a frame, or a dict of pairs.
Coordinates: TypeAlias = pd.DataFrame | Mapping[Hashable, Any]
#: With fewer, leaving one out says nothing of the error.
MIN_STATIONS = 4
EARTH_RADIUS = 6371  # km


@stored("sensor-stations")
@dataclass(frozen=True)
class Stations:
    """Its methods take the completed values of all channels, in the user's units.

    An error is measured in a row's spread between the stations, times the kriging deviation.
    """

    sites: list[Hashable]  #: the empty columns
    channels: np.ndarray  #: those of the stations that have readings
    weights: np.ndarray  #: (sites, stations)
    deviations: np.ndarray  #: (sites,)
    left_out_weights: np.ndarray  #: (stations, stations): of each station from the others
    left_out_deviations: np.ndarray
    scores: np.ndarray  #: evenly spaced quantiles of the left-out stations' errors, in those units
    floor: float  #: added to the spread
    site_errors: np.ndarray  #: (sites,): the RMSE to expect

    @classmethod
    def fit(
        cls,
        coordinates: pd.DataFrame,
        names: list[Hashable],
        values: np.ndarray,
        *,
        max_rows: int = 5000,
    ) -> "Stations | None":
        """From the readings of the channels with these `names`. None if no station lacks them.

        The range and the nugget of an exponential covariance are those that predict left-out
        stations best.
        """
        is_read = coordinates.index.isin(names)
        if is_read.all():
            return None
        if is_read.sum() < MIN_STATIONS:
            raise MCRError(
                f"To estimate {listed(coordinates.index[~is_read])}, the coordinates must name at "
                f"least {MIN_STATIONS} stations that have readings. They name {is_read.sum()}."
            )
        channels = np.array([names.index(name) for name in coordinates.index[is_read]])
        readings = pd.DataFrame(values[:: 1 + len(values) // max_rows, channels]).dropna(thresh=2)
        # A row's mean and the station's usual difference from it stand in for the stack's fill.
        row_means = readings.mean(axis=1).to_numpy()[:, None]
        offsets = np.nan_to_num((readings - row_means).mean().to_numpy())
        completed = np.where(readings.isna(), row_means + offsets, readings)
        distances = _distances(coordinates)
        between = distances[np.ix_(is_read, is_read)]

        def covariance(setting: tuple[float, float], apart: np.ndarray) -> np.ndarray:
            reach, nugget = setting
            return (1 - nugget) * np.exp(-apart / (reach * between.mean() + 1e-12))

        def left_out(setting: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
            """By the inverse of the whole system, without a refit (Dubrule, 1983)."""
            inverse = np.linalg.inv(_system(covariance(setting, between)))[:-1, :-1]
            precisions = inverse.diagonal()
            return np.eye(len(inverse)) - inverse / precisions[:, None], precisions**-0.5

        def residuals(setting: tuple[float, float]) -> np.ndarray:
            return readings.to_numpy() - completed @ left_out(setting)[0].T

        settings = [(reach, nugget) for reach in (0.3, 1, 3) for nugget in (0.01, 0.05, 0.2, 0.5)]
        best = min(settings, key=lambda setting: np.nanmean(residuals(setting) ** 2))
        to_sites = covariance(best, distances[np.ix_(is_read, ~is_read)])
        targets = np.vstack([to_sites, np.ones(to_sites.shape[1])])
        solution = np.linalg.solve(_system(covariance(best, between)), targets)
        deviations = np.sqrt(1 - (solution * targets).sum(axis=0))

        left_out_weights, left_out_deviations = left_out(best)
        relative = residuals(best) / left_out_deviations
        spreads = completed.std(axis=1, keepdims=True)
        floor = 0.1 * float(spreads.mean()) + 1e-12
        return cls(
            coordinates.index[~is_read].tolist(),
            channels,
            solution[:-1].T,
            deviations,
            left_out_weights,
            left_out_deviations,
            scores=np.nanquantile(relative / (spreads + floor), np.linspace(0, 1, 1001)),
            floor=floor,
            site_errors=deviations * np.sqrt(np.nanmean(relative**2)),
        )

    def estimates(self, completed: np.ndarray) -> np.ndarray:
        """(rows, sites)"""
        return completed[:, self.channels] @ self.weights.T

    def quantiles(self, completed: np.ndarray, level: float) -> np.ndarray:
        score = np.interp(level, np.linspace(0, 1, len(self.scores)), self.scores)
        return self.estimates(completed) + score * self._units(completed)

    def errors(self, completed: np.ndarray) -> np.ndarray:
        return np.sqrt(np.mean(self.scores[1:-1] ** 2)) * self._units(completed)

    def draw(self, completed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each site borrows one station's errors over all the rows, with either sign.

        So a site that is always higher than its neighbours is as likely as it is among them.
        """
        values = completed[:, self.channels]
        donors = rng.integers(len(self.channels), size=len(self.sites))
        errors = values[:, donors] - values @ self.left_out_weights[donors].T
        factors = (
            rng.choice([-1, 1], len(donors)) * self.deviations / self.left_out_deviations[donors]
        )
        return self.estimates(completed) + errors * factors

    def _units(self, completed: np.ndarray) -> np.ndarray:
        spreads = completed[:, self.channels].std(axis=1, keepdims=True) + self.floor
        return spreads * self.deviations


def as_coordinates(given: Coordinates) -> pd.DataFrame:
    """A frame of numbers, with the columns "latitude" and "longitude" if it is of those."""
    table = given if isinstance(given, pd.DataFrame) else pd.DataFrame.from_dict(given, "index")
    latitudes = table.filter(regex=r"(?i)^lat(itude)?$")
    longitudes = table.filter(regex=r"(?i)^(lon|lng|long|longitude)$")
    if latitudes.shape[1] == longitudes.shape[1] == 1:
        table = pd.concat([latitudes, longitudes], axis=1).set_axis(
            ["latitude", "longitude"], axis=1
        )
    numbers = table.apply(pd.to_numeric, errors="coerce").astype(float)
    is_whole = table.index.is_unique and np.isfinite(numbers).all(axis=None)
    if not (is_whole and 1 <= table.shape[1] <= 3):
        raise MCRError(
            "The coordinates need one row for each station, with numbers in the columns latitude "
            "and longitude, or in up to three columns such as x and y."
        )
    return numbers


def _distances(coordinates: pd.DataFrame) -> np.ndarray:
    if list(coordinates) == ["latitude", "longitude"]:
        return EARTH_RADIUS * haversine_distances(np.radians(coordinates))
    return cdist(coordinates, coordinates)


def _system(covariance: np.ndarray) -> np.ndarray:
    """That of ordinary kriging, whose weights sum to 1. Each station's variance is 1."""
    system = np.pad(covariance, (0, 1), constant_values=1)
    np.fill_diagonal(system, 1)
    system[-1, -1] = 0
    return system
