"""How the time to fit and fill grows with the rows of a recording.

python benchmarks/sensors/scaling.py [--rows 4000 40000 400000]
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from gaps import hidden_cells
from mcr_sensor import SensorFusion


def recording(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Six hourly channels that mix three slow causes and a daily cycle."""
    causes = lfilter([0.3], [1, -0.95], rng.normal(size=(rows, 3)), axis=0)
    causes = np.column_stack([causes, np.sin(np.arange(rows) * np.pi / 12)])
    values = causes @ rng.normal(size=(4, 6)) + 0.2 * rng.normal(size=(rows, 6))
    truth = pd.DataFrame(values, pd.date_range("1980", periods=rows, freq="h"))
    return truth.mask(hidden_cells(truth, "live", rng))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 40_000, 400_000])
    print("| rows | CPU seconds to fit | to fill | both, over the size before | peak MB |")
    SensorFusion(time=True, max_steps=1).fit(recording(200, np.random.default_rng(0)))  # imports
    before = np.nan
    for rows in parser.parse_args().rows:
        frame = recording(rows, np.random.default_rng(0))
        started = time.process_time()
        model = SensorFusion(time=True, random_state=0).fit(frame)
        fitting = time.process_time() - started
        model.transform(frame)
        both = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        seconds = f"{fitting:.0f} | {both - fitting:.1f} | {both / before:.1f}"
        print(f"| {rows:,} | {seconds} | {peak // 1024} |", flush=True)
        before = both
