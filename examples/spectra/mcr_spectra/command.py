from pathlib import Path

import numpy as np
import typer

from mcr_core import MCRError, OutputClaim, atomic_path, closing_warnings, options
from mcr_spectra.imputer import SpectraImputer


def spectra(
    data: Path,
    output: Path,
    candidates: options.Candidates = None,
    seed: options.Seed = 0,
) -> None:
    """Fill the NaNs of a .npy file that holds one spectrum a row."""
    try:
        values = np.load(data).astype(float)
    except (EOFError, ValueError) as error:
        raise MCRError(f"{data} is no array of numbers. Write it with numpy.save.") from error
    if values.ndim != 2:
        raise MCRError(f"{data} has the shape {values.shape}. Give one spectrum a row.")
    model = SpectraImputer(candidates or ["default"], random_state=seed)
    with closing_warnings(), OutputClaim([data]) as claim:
        claim.add_files(output)
        with atomic_path(output) as scratch, scratch.open("wb") as file:
            np.save(file, model.fit_transform(values))
    typer.echo(model.summary())
