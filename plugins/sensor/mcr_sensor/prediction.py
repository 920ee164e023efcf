"""A fitted model's fills, limits and draws for one recording, in the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import MCRError, generator, progress_bar, threads_for
from mcr_sensor.data.encoding import Encoded
from mcr_sensor.data.neighbours import bands
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Blend, Fills, chunks
from mcr_sensor.temporal.blend import TimeBlend

COMPARED_ROWS, LIMIT_DRAWS = 2000, 96


@dataclass(frozen=True)
class Prediction:
    encoded: Encoded
    blend: Blend | TimeBlend
    uncertainty: Any
    fills: Fills

    @classmethod
    def of(
        cls,
        encoded: Encoded,
        blend: Blend | TimeBlend,
        uncertainty: Any,
        progress: bool,
        asked: np.ndarray | bool = True,
    ) -> "Prediction":
        """Gaps stay empty outside the recording's rows that are `asked` for."""
        recording, parts = encoded.recording, []
        rows = np.flatnonzero(recording.missing.any(axis=1) & asked)
        cells = 0 if isinstance(blend, TimeBlend) else recording.values.size
        with threads_for(cells), progress_bar(len(recording), progress) as show:
            for part in blend.fills(recording, rows):
                show(part.rows[-1], "Filling")
                parts.append(part)
        return cls(encoded, blend, uncertainty, Fills.join(parts))

    def best(self) -> np.ndarray:
        return self._completed(self.uncertainty.best(self.fills))

    def limits(self, coverage: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """An angle or a meter depends on several errors at once, so its limits come from draws."""
        lower, upper = map(self._completed, self.uncertainty.limits(self.fills, coverage))
        kinds = self.encoded.encoding.kinds
        if (gaps := self.encoded.gaps[:, kinds.special]).any():
            best = self.best()
            draws = islice(self.draws(seed), LIMIT_DRAWS)
            apart = [kinds.departures(draw, best)[gaps] for draw in draws]
            low, high = np.quantile(
                apart, [0.5 - coverage / 2, 0.5 + coverage / 2], axis=0, method="weibull"
            )
            for limit, own in ((lower, low.clip(max=0)), (upper, high.clip(0))):
                special = best[:, kinds.special]
                special[gaps] += own
                limit[:, kinds.special] = special
        return lower, upper

    def draws(self, seed: int | np.random.Generator) -> Iterator[np.ndarray]:
        draws = self.uncertainty.draws(
            self.fills, self.blend, self.encoded.recording, generator(seed)
        )
        while True:
            with threads_for(0):
                draw = next(draws) if len(self.fills.rows) else self.fills.values
            yield self._completed(draw)

    def _completed(self, values: np.ndarray) -> np.ndarray:
        return self.encoded.completed((self.fills.rows, self.fills.channels), values)


def embedding(encoded: Encoded, blend: Blend | TimeBlend, network: Any) -> pd.DataFrame:
    recording, order = encoded.recording, encoded.order
    if not hasattr(network.predictor, "embed"):
        raise MCRError("The predictor has no latent space. Fit with 'sensor-vae' or 'plain-vae'.")
    cleaned = blend.kriging.base.without_outliers
    rows = chunks(np.argsort(order), recording.width) or [order]
    latent = np.vstack([network.call("embed", cleaned(recording.features(r))) for r in rows])
    latent = latent[encoded.wide.rows] if encoded.wide else latent
    return pd.DataFrame(latent, encoded.frame.index).add_prefix("embedding_")


def statistics(recording: Recording) -> np.ndarray:
    """What data are compared in. For some rows: the readings, the number of gaps, and the band of
    the first gap.
    """
    rows = np.arange(0, len(recording), 1 + len(recording) // COMPARED_ROWS)
    gaps = recording.missing[rows]
    kinds = np.column_stack([gaps.sum(axis=1), bands(recording, rows, gaps.argmax(axis=1))])
    return np.hstack([recording.values[rows], np.where(kinds[:, :1], kinds, np.nan)])
