from pathlib import Path

from mcr_core import create, options


@options.expand_groups()
def spectra(data: Path, output: Path, flags: options.JobFlags) -> None:
    """Fill the NaNs of a .npy file that holds one spectrum a row."""
    # These import NumPy, which `--help` should not wait for.
    from mcr_core import ArrayJob
    from mcr_spectra.files import read, write

    imputer = create("imputer", "spectra")
    ArrayJob(imputer, data, output, flags, reader=read, writer=write).run()
