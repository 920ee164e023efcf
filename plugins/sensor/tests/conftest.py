from functools import partial

import numpy as np
import pandas as pd
import pytest

from mcr_sensor import SensorFusion


def record(rows=720, seed=0):
    """Two slow causes. `acc` sees both, `gyro` sees them through a drift, and `mic` neither."""
    rng, hours = np.random.default_rng(seed), np.arange(rows)
    first, second, drift = (
        np.convolve(rng.normal(size=rows + width - 1), np.hanning(width), "valid") / width**0.5
        for width in (9, 13, 150)
    )
    channels = {
        "acc_x": first + second,
        "acc_y": first - second,
        "gyro_x": 20 + 2 * first + drift,
        "gyro_y": second - drift / 2,
        "mic": rng.normal(size=rows),
    }
    frame = pd.DataFrame(channels) + 0.05 * rng.normal(size=(rows, 5))
    return frame.assign(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, "h"), note="ok")


@pytest.fixture(scope="session")
def recorder():
    return record


@pytest.fixture(scope="session")
def quick():
    """A small network beside the linear model."""
    return partial(SensorFusion, candidates=(), max_steps=10, random_state=0)


@pytest.fixture(scope="session")
def truth():
    return record()


@pytest.fixture(scope="session")
def holed(truth):
    """`gyro` is out for 10 hours in every 45."""
    frame = truth.copy()
    frame.loc[(frame.index + 20) % 45 < 10, ["gyro_x", "gyro_y"]] = np.nan
    return frame


@pytest.fixture(scope="session")
def model(holed):
    return SensorFusion(time="time", weight=0.03, max_steps=60, random_state=0).fit(holed)
