"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {
    "mcr_sensor.candidates.gaps": ["sensor-time-models"],
    "mcr_sensor.data.cases": ["sensor-cases"],
    "mcr_sensor.data.checks": ["sensor-checks"],
    "mcr_sensor.data.kinds": ["sensor-kinds"],
    "mcr_sensor.data.pivot": ["sensor-pivot"],
    "mcr_sensor.data.regression": ["sensor-regression"],
    "mcr_sensor.data.sensors": ["sensor-state-column"],
    "mcr_sensor.data.stations": ["sensor-stations"],
    "mcr_sensor.data.timeline": ["sensor-timeline"],
    "mcr_sensor.migrations": ["sensor-case-view"],
    "mcr_sensor.stacking.floors": ["sensor-floor"],
    "mcr_sensor.stacking.live_tests": ["sensor-live-tests"],
    "mcr_sensor.stacking.remoteness": ["sensor-remoteness"],
    "mcr_sensor.stacking.report": ["sensor-report"],
    "mcr_sensor.stacking.slow_errors": ["sensor-slow-errors"],
    "mcr_sensor.stacking.view": ["sensor-view"],
    "mcr_sensor.temporal.autoregression": ["sensor-autoregression"],
    "mcr_sensor.temporal.kriging": ["sensor-covariances"],
    "mcr_sensor.temporal.residual_kriging": ["sensor-kriging"],
    "mcr_sensor.temporal.seasonality": ["sensor-seasonality"],
    "mcr_sensor.temporal.state_space": ["sensor-state-space"],
}
MCR_MIGRATIONS = {
    "sensor:sensor-fusion": "mcr_sensor.migrations:fusion",
    "sensor-cases": "mcr_sensor.migrations:cases",
    "sensor-report": "mcr_sensor.migrations:report",
    "sensor-any-pattern": None,
    "sensor-baseline": None,
    "sensor-blend": None,
    "sensor-boosting": None,
    "sensor-each-set": None,
    "sensor-guesser": None,
    "sensor-intervals": None,
    "sensor-network": None,
    "sensor-panel": None,
    "sensor-pool": None,
    "sensor-time-blend": None,
    "sensor-time-uncertainty": None,
    "sensor-uncertainty": None,
}

COMPONENTS = {
    "predictor": [
        ("sensor-vae", "network.vae:SensorVAE", "An encoder and a decoder for each sensor"),
        ("plain-vae", "network.vae:PlainVAE", "The paper's variational autoencoder"),
    ],
    "imputer": [("sensor-fusion", "fusion:SensorFusion", "Any sensors from the others and time")],
    "command": [
        ("sensor", "cli.command:sensor", "Restore dead sensors in a table, HDF5 or netCDF.")
    ],
}
#: These imputers take a recording's own data, and so serve only within `SensorFusion`.
CANDIDATES = [
    ("sensor-autoregression", "smoothers:AutoregressionImputer", "A Kalman smoother"),
    ("sensor-roots", "roots:RootAutoregressionImputer", "The same, on square roots"),
    ("sensor-kriging", "smoothers:KrigingImputer", "A Gaussian process for each channel"),
    ("sensor-boosting", "boosting:BoostedAutoregressionImputer", "Trees on the smoother's errors"),
    ("sensor-regression", "rows:RowLinearImputer", "Linear, from the other sensors"),
    ("sensor-network", "network:SensorNetwork", "A network, from the other sensors"),
    ("sensor-any-pattern", "rows:AnyPatternImputer", "Adapts an imputer for any gaps"),
    ("sensor-each-set", "rows:EachSetImputer", "Adapts an imputer for blocks"),
    ("sensor-line", "simple:LineImputer", "Linear interpolation in time"),
    ("sensor-last-value", "simple:LastValueImputer", "The last reading, or that a cycle ago"),
    ("sensor-mean", "simple:SeasonalMeanImputer", "The mean for the time of day and week"),
]


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_sensor.{target}", summary)
    for name, target, summary in CANDIDATES:
        yield Record("imputer", name, f"mcr_sensor.candidates.{target}", summary)
