"""What this package needs of `SensorFusion`, which imports it and so cannot be imported here."""

from collections.abc import Collection, Hashable
from typing import Protocol

import numpy as np
import pandas as pd

from mcr_core import ReferenceRange, Stack
from mcr_sensor.data.absent import Absences
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.data.kinds import ChannelKinds
from mcr_sensor.data.pivot import Pivot
from mcr_sensor.data.timeline import ColumnNames, Timeline
from mcr_sensor.stacking.view import SeriesView
from mcr_tabular.schema import Schema


class FusionModel(Protocol):
    leave: Collection[Hashable]
    pivot: ColumnNames
    progress: bool

    stack_: Stack
    schema_: Schema
    pivot_: Pivot | None
    kinds_: ChannelKinds
    reference_: ReferenceRange
    scale_: np.ndarray
    seed_: int

    @property
    def random_state(self) -> int | None: ...

    def embed(self, X: pd.DataFrame) -> pd.DataFrame: ...

    @property
    def _view(self) -> SeriesView: ...

    @property
    def _outer_timeline(self) -> Timeline: ...

    def _timeline(self, frame: pd.DataFrame) -> Timeline: ...

    def _encoded(self, X: pd.DataFrame) -> EncodedFrame: ...

    def _check_range(self, encoded: EncodedFrame) -> None: ...

    def _absences(self, frame: pd.DataFrame, timeline: Timeline) -> Absences: ...
