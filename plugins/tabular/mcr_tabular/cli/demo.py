"""`mcr demo`: hide blocks of real data, fill it, and compare."""

import time
import warnings

import numpy as np
import typer
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer

from mcr_core import closing_warnings
from mcr_tabular.imputer import TableImputer


def compare_on_digits(seed: int, *, n_whole: int = 50) -> None:
    """Print each method's error on digits of which all but `n_whole` have lost a half."""
    truth = load_digits(as_frame=True).data.sample(frac=1, random_state=seed)
    holed = truth.copy()
    half = truth.shape[1] // 2
    holed.iloc[n_whole::2, half:] = np.nan
    holed.iloc[n_whole + 1 :: 2, :half] = np.nan
    hidden = holed.isna().to_numpy()
    typer.echo(
        f"{len(truth):,} handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak; UCI). "
        f"Only {n_whole} are whole:\nthe others have lost their upper half or their lower half.\n"
    )
    ours = TableImputer(random_state=seed)
    imputers = {
        "column mean": SimpleImputer(),
        "IterativeImputer": IterativeImputer(random_state=seed),
        "MCR off": TableImputer(weight=0, random_state=seed),
        "MCR": ours,
    }
    with closing_warnings():
        # IterativeImputer runs with its default number of rounds, and warns when they run out.
        warnings.simplefilter("ignore", ConvergenceWarning)
        typer.echo(f"{'':<18}{'RMSE':>6}{'seconds':>9}")
        for name, imputer in imputers.items():
            started = time.perf_counter()
            errors = (np.asarray(imputer.fit_transform(holed)) - truth.to_numpy())[hidden]
            seconds = time.perf_counter() - started
            typer.echo(f"{name:<18}{np.sqrt(np.mean(errors**2)):>6.2f}{seconds:>9.1f}")
        typer.echo(f"\nMCR's summary, made without the hidden pixels:\n{ours.summary()}")
