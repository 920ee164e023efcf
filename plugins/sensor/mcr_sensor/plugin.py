"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {
    "mcr_sensor.data.kinds": ["sensor-kinds"],
    "mcr_sensor.data.pivot": ["sensor-pivot"],
    "mcr_sensor.data.sensors": ["sensor-state-column"],
    "mcr_sensor.data.timeline": ["sensor-timeline"],
    "mcr_sensor.model.blend": ["sensor-blend"],
    "mcr_sensor.model.cases": ["sensor-cases"],
    "mcr_sensor.model.format1": ["sensor-uncertainty"],
    "mcr_sensor.model.kriging": ["sensor-covariances"],
    "mcr_sensor.model.learners": [
        "sensor-any-pattern",
        "sensor-each-set",
        "sensor-network",
        "sensor-panel",
    ],
    "mcr_sensor.model.residual_kriging": ["sensor-guesser"],
    "mcr_sensor.model.uncertainty": ["sensor-pool", "sensor-intervals"],
    "mcr_sensor.stacking.report": ["sensor-report"],
    "mcr_sensor.temporal.autoregression": ["sensor-autoregression"],
    "mcr_sensor.temporal.baselines": ["sensor-baseline"],
    "mcr_sensor.temporal.blend": ["sensor-time-blend"],
    "mcr_sensor.temporal.boosting": ["sensor-boosting"],
    "mcr_sensor.temporal.seasonality": ["sensor-seasonality"],
    "mcr_sensor.temporal.state_space": ["sensor-state-space"],
    "mcr_sensor.temporal.uncertainty": ["sensor-floor", "sensor-time-uncertainty"],
}

COMPONENTS = {
    "predictor": [
        ("sensor-vae", "network.vae:SensorVAE", "An encoder and a decoder for each sensor"),
        ("plain-vae", "network.vae:PlainVAE", "The paper's variational autoencoder"),
    ],
    "imputer": [("sensor-fusion", "fusion:SensorFusion", "Any sensors from the others and time")],
    "command": [("sensor", "cli.command:sensor", "Restore dead sensors in a table or HDF5 file.")],
}


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_sensor.{target}", summary)
