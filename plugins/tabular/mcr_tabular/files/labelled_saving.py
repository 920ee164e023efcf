"""Hand columns and their labels to pyreadstat, within the limits of each format."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyreadstat
from pandas.api.types import is_numeric_dtype

from mcr_core import MCRError, MCRWarning, listed
from mcr_tabular.files import case_weights, formats
from mcr_tabular.files.labelled import ERRORS, READERS, Labelled, Labels, Metadata
from mcr_tabular.files.packages import PACKAGES, SPSS, STATA, Package, clip

# The longest text in a cell, in SPSS and SAS.
MAX_TEXT_BYTES = 32_767
# The smallest and largest magnitudes. Transport files hold IBM's floating point.
RANGES = {".dta": (0.0, 8.9e307), ".xpt": (16.0**-65, 7.2e75)}


#: Keyword arguments for one of pyreadstat's writers.
Options = dict[str, Any]


def save(
    path: Path, frame: pd.DataFrame, labels: dict[str, Labels], source: Labelled | None
) -> None:
    """Write the frame of codes with its value labels, in the format that the suffix names.

    Variable labels come from `source`, the input. Its display formats and missing codes are kept
    only if it is of the same package.
    """
    suffix = formats.format_of(path)
    package = PACKAGES[suffix]
    widest = max(_check_column(name, column, suffix) for name, column in frame.items())
    names = package.legal_names(frame)
    _warn_of_new_names(names, package)

    meta = source.meta if source else pyreadstat.metadata_container()
    titles = _variable_labels(names, meta, package)
    if not (source and source.package is package):
        meta = pyreadstat.metadata_container(file_label=clip(meta.file_label or "", 40))
    # The width in SPSS's format of a string must be the one that the writer works out.
    displays = {
        name: display
        for name, display in meta.original_variable_types.items()
        if not re.fullmatch("A[0-9]+", display or "")
    }
    options: Options = {
        "column_labels": _renamed(titles, names),
        "variable_format": _renamed(displays, names),
        "file_label": meta.file_label or "",
    }

    write: Callable[..., None]
    if package is STATA:
        write = pyreadstat.write_dta
        options |= _stata_options(meta, labels, names)
    elif package is SPSS:
        write = pyreadstat.write_sav
        options |= _spss_options(meta, labels, names)
        options["compress" if suffix == ".zsav" else "row_compress"] = True
    elif suffix == ".sas7bdat":
        write = pyreadstat.write_sas7bdat
        options |= _sas_options(meta, names)
        options["missing_user_values"] = _renamed(_missing_letters(meta), names)
    else:
        write = pyreadstat.write_xport
        options |= _sas_options(meta, names)
        all_names = [*names.values(), meta.table_name or ""]
        options["file_format_version"] = _transport_version(all_names, titles.values(), widest)
        frame = frame.copy(deep=False)
        for name in meta.missing_user_values:  # This writer takes no letters for missing values.
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
    _write_whole(partial(write, **options), frame.rename(columns=names), path)
    if source and source.weight:
        _keep_weight(path, names[source.weight])


def _warn_of_new_names(names: dict[str, str], package: Package) -> None:
    changes = [f"{old!r} is {new}" for old, new in names.items() if old != new]
    if changes:
        message = f"{package.name} does not allow some names, so in the output {listed(changes)}."
        warnings.warn(message, MCRWarning, stacklevel=3)


def _variable_labels(names: dict[str, str], meta: Metadata, package: Package) -> dict[str, str]:
    """Each variable's label. One that has none, and had to be renamed, gets its old name."""
    titles = {}
    for old, new in names.items():
        fallback = "" if old == new else old
        titles[old] = clip(meta.column_names_to_labels.get(old) or fallback, package.label_bytes)
    return titles


def _renamed(settings: Mapping[str, object], names: dict[str, str]) -> dict[str, object]:
    """The settings of each variable that has any, under its new name."""
    return {names[name]: value for name, value in settings.items() if value}


def _missing_letters(meta: Metadata) -> dict[str, list[str]]:
    """For each variable, the letters of its missing values, such as .a"""
    return {name: list(letters) for name, letters in meta.missing_user_values.items()}


def _stata_options(meta: Metadata, labels: dict[str, Labels], names: dict[str, str]) -> Options:
    letters = _missing_letters(meta)
    for name, codes in labels.items():  # A letter may have a label and no rows.
        letters.setdefault(name, []).extend(code for code in codes if isinstance(code, str))
    return {
        "version": 14,  # The first with UTF-8.
        "variable_value_labels": _renamed(labels, names),
        "missing_user_values": _renamed(letters, names),
    }


def _spss_options(meta: Metadata, labels: dict[str, Labels], names: dict[str, str]) -> Options:
    """SPSS allows 120 bytes for a value's label, and 80 for a line of the notes."""
    clipped = {}
    for name, value_labels in labels.items():
        clipped[name] = {code: clip(label, 120) for code, label in value_labels.items()}
    return {
        "note": [clip(line, 80) for line in meta.notes],
        "variable_value_labels": _renamed(clipped, names),
        "missing_ranges": _renamed(meta.missing_ranges, names),
        "variable_display_width": _renamed(meta.variable_display_width, names),
        "variable_measure": _renamed(meta.variable_measure, names),
    }


def _sas_options(meta: Metadata, names: dict[str, str]) -> Options:
    return {
        "table_name": meta.table_name,
        "variable_informat": _renamed(meta.original_variable_informats, names),
    }


def _transport_version(names: Iterable[str], titles: Iterable[str], widest_text: int) -> int:
    """5 if everything fits in it, since regulators ask for it and every program reads it. Or 8."""
    names_fit = all(len(name) <= 8 for name in names)
    titles_fit = all(len(title.encode()) <= 40 for title in titles)
    return 5 if names_fit and titles_fit and widest_text <= 200 else 8


def _keep_weight(path: Path, weight: str) -> None:
    if PACKAGES[formats.format_of(path)] is not SPSS:
        return  # Stata and SAS take a weight in each command, and keep none in the file.
    _, meta = pyreadstat.read_sav(path, metadataonly=True)
    kinds = meta.readstat_variable_types
    numeric_names = [name for name in meta.column_names if kinds[name] != "string"]
    case_weights.write_weight(path, numeric_names, weight)


def _write_whole(write: Callable[..., None], frame: pd.DataFrame, path: Path) -> None:
    """Write the file, and check that all of it was written.

    ReadStat takes a write that fails outright for a success, and never says why one failed.
    """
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
        outside = sizes[~sizes.between(*RANGES[suffix])]
        if len(outside):
            raise MCRError(
                f"Column {name!r} has {column[outside.index[0]]}, which a {suffix} file cannot "
                "hold. Write .csv or .parquet."
            )
    if is_numeric_dtype(column):
        return 0
    widest = max((len(cell.encode()) for cell in column if isinstance(cell, str)), default=0)
    if widest > MAX_TEXT_BYTES and suffix != ".dta":
        raise MCRError(
            f"Column {name!r} has text of more than the {MAX_TEXT_BYTES:,} bytes that a {suffix} "
            "file holds. Write .csv or .parquet."
        )
    return widest
