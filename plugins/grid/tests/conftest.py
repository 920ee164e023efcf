import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from mcr_grid import GridImputer, task


def field(rng, shape, widths):
    noise = gaussian_filter(rng.normal(size=shape), widths, mode="wrap")
    return noise / noise.std()


def make_sea(shape=(12, 40, 50), seed=0):
    """Fixed currents, eddies that drift, a coast in the west, and clouds over a third."""
    rng = np.random.default_rng(seed)
    values = 15 + field(rng, shape[1:], 2) + field(rng, shape, (1, 5, 5))
    values += 0.05 * rng.normal(size=shape)
    values[:, :, :4] = np.nan
    coordinates = {
        "time": np.datetime64("2024-01-01", "ns") + np.arange(shape[0]) * np.timedelta64(1, "D"),
        "lat": np.linspace(38, 34, shape[1]),
        "lon": np.linspace(-6, 0, shape[2]),
    }
    truth = xr.DataArray(values, coordinates, name="sst", attrs={"units": "degC"})
    return truth, truth.where(field(rng, shape, (0, 4, 4)) < 0.5)


@pytest.fixture(scope="session")
def sea():
    return make_sea


@pytest.fixture(scope="session")
def quick():
    """Without trees, and with few stagings."""

    def fit(data, region=None, **settings):
        candidates = ["dates and edges", "edges", "regression"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(task, "MAX_STAGINGS", 6)
            settings = {"candidates": candidates, "random_state": 0, **settings}
            return GridImputer(region, **settings).fit(data)

    return fit


@pytest.fixture(scope="session")
def truth():
    return make_sea()[0]


@pytest.fixture(scope="session")
def cloudy():
    return make_sea()[1]


@pytest.fixture(scope="session")
def model(quick, cloudy):
    return quick(cloudy)
