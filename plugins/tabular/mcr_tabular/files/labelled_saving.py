"""Hand columns and their labels to pyreadstat, within the limits of each format."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyreadstat
from pandas.api.types import is_numeric_dtype

from mcr_core import MCRError, MCRWarning, listed
from mcr_tabular.files import case_weights, formats
from mcr_tabular.files.labelled import ERRORS, READERS, Labelled
from mcr_tabular.files.packages import PACKAGES, SPSS, STATA, clip

MAX_TEXT_BYTES = 32_767
# The smallest and largest magnitudes. Transport files hold IBM's floating point.
RANGES = {".dta": (0.0, 8.9e307), ".xpt": (16.0**-65, 7.2e75)}


def save(
    path: Path, frame: pd.DataFrame, labels: dict[str, dict[Any, str]], source: Labelled | None
) -> None:
    suffix = formats.format_of(path)
    package, meta = PACKAGES[suffix], source.meta if source else pyreadstat.metadata_container()
    widest = max(_check_column(name, column, suffix) for name, column in frame.items())
    names = package.legal_names(frame)
    changed = {old: new for old, new in names.items() if old != new}
    if changed:
        pairs = listed(f"{old!r} is {new}" for old, new in changed.items())
        warnings.warn(f"{package.name} limits names, so {pairs}.", MCRWarning, stacklevel=2)

    def renamed(settings: dict[str, Any]) -> dict[str, Any]:
        return {names[name]: value for name, value in settings.items() if value}

    titles = {n: meta.column_names_to_labels.get(n) or n * (n in changed) for n in frame}
    titles = {name: clip(title, package.label_bytes) for name, title in titles.items()}
    options: dict[str, Any] = {"column_labels": renamed(titles)}
    if not (source and source.package is package):
        meta = pyreadstat.metadata_container(file_label=clip(meta.file_label or "", 40))
    # The width in SPSS's format of a string must be the one that the writer works out.
    displays = meta.original_variable_types.items()
    options["variable_format"] = renamed(
        {name: f for name, f in displays if not re.fullmatch("A[0-9]+", f or "")}
    )
    options["file_label"] = meta.file_label or ""
    letters = {name: list(found) for name, found in meta.missing_user_values.items()}
    write: Callable[..., None]
    if package is STATA:
        for name, codes in labels.items():  # A letter may have a label and no rows.
            letters.setdefault(name, []).extend(code for code in codes if isinstance(code, str))
        write = pyreadstat.write_dta
        options |= {
            "version": 14,  # The first with UTF-8.
            "variable_value_labels": renamed(labels),
            "missing_user_values": renamed(letters),
        }
    elif package is SPSS:
        short = {n: {code: clip(x, 120) for code, x in each.items()} for n, each in labels.items()}
        write = pyreadstat.write_sav
        options |= {
            "compress" if suffix == ".zsav" else "row_compress": True,
            "note": [clip(line, 80) for line in meta.notes],
            "variable_value_labels": renamed(short),
            "missing_ranges": renamed(meta.missing_ranges),
            "variable_display_width": renamed(meta.variable_display_width),
            "variable_measure": renamed(meta.variable_measure),
        }
    else:
        options["table_name"] = meta.table_name
        options["variable_informat"] = renamed(meta.original_variable_informats)
        if suffix == ".sas7bdat":
            write = pyreadstat.write_sas7bdat
            options["missing_user_values"] = renamed(letters)
        else:
            # Version 5 is the one that regulators ask for, and that every program reads.
            short_names = max(map(len, [*names.values(), meta.table_name or ""])) <= 8
            short_titles = all(title == clip(title, 40) for title in titles.values())
            write = pyreadstat.write_xport
            fits = short_names and short_titles and widest <= 200
            options["file_format_version"] = 5 if fits else 8
            frame = frame.assign(**{n: pd.to_numeric(frame[n], errors="coerce") for n in letters})
    _write_whole(partial(write, **options), frame.rename(columns=names), path)
    if source and source.weight:
        _keep_weight(path, names[source.weight])


def _keep_weight(path: Path, weight: str) -> None:
    if PACKAGES[formats.format_of(path)] is not SPSS:
        return  # Stata and SAS take a weight in each command, and keep none in the file.
    _, meta = pyreadstat.read_sav(path, metadataonly=True)
    kinds = meta.readstat_variable_types
    numeric_names = [name for name in meta.column_names if kinds[name] != "string"]
    case_weights.write_weight(path, numeric_names, weight)


def _write_whole(write: Callable[..., None], frame: pd.DataFrame, path: Path) -> None:
    """ReadStat takes a write that fails outright for a success, and never says why one failed."""
    try:
        try:
            write(frame, path)
        finally:
            with path.open("ab", buffering=0) as file:  # One more byte shows a full disk.
                size = file.tell()
                file.write(b"\0")
                file.truncate(size)
        read = READERS[formats.format_of(path)]
        column, _ = read(path, usecols=[frame.columns[-1]], disable_datetime_conversion=True)
    except ERRORS as error:
        raise MCRError(f"{error}. Check the disk, or write .csv or .parquet.") from error
    if len(column) != len(frame):
        raise MCRError(
            f"Only {len(column):,} of its {len(frame):,} rows could be read back. "
            "Check the disk, or write .csv or .parquet."
        )


def _check_column(name: str, column: pd.Series, suffix: str) -> int:
    """Refuse what the writer would change without a word. Return the bytes of the longest text."""
    if column.dtype == float and suffix in RANGES:
        sizes = column[column.notna() & (column != 0)].abs()
        if len(outside := sizes[~sizes.between(*RANGES[suffix])]):
            raise MCRError(
                f"Column {name!r} has {column[outside.index[0]]}, which a {suffix} file cannot "
                "hold. Write .csv or .parquet."
            )
    texts = () if is_numeric_dtype(column) else (x for x in column if isinstance(x, str))
    widest = max((len(text.encode()) for text in texts), default=0)
    if widest > MAX_TEXT_BYTES and suffix != ".dta":
        raise MCRError(
            f"Column {name!r} has text of more than the {MAX_TEXT_BYTES:,} bytes that a {suffix} "
            "file holds. Write .csv or .parquet."
        )
    return widest
