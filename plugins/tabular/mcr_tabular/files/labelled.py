"""Read Stata, SPSS and SAS files: labelled values are categories, and missing codes are gaps."""

import mmap
import re
import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
from pandas.api.types import is_float_dtype

from mcr_core import MCRError, listed
from mcr_tabular.files import arrow, case_weights, formats
from mcr_tabular.files.columns import ColumnReader
from mcr_tabular.files.layout import check_names
from mcr_tabular.files.packages import PACKAGES, SAS, SPSS, Package
from mcr_tabular.schema import level_key
from mcr_tabular.schema.codes import is_sentinel, suspected_numbers
from mcr_tabular.schema.decisions import flag

READERS: dict[str, Any] = {
    ".dta": partial(pyreadstat.read_dta, user_missing=True),
    ".sav": partial(pyreadstat.read_sav, user_missing=True),
    ".zsav": partial(pyreadstat.read_sav, user_missing=True),
    ".sas7bdat": partial(pyreadstat.read_sas7bdat, user_missing=True),
    ".xpt": pyreadstat.read_xport,
}
ERRORS = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
LABELLED_SHARE = 0.95  # Of a category's values; the rest are codes that nobody labelled.
SCALE_POINTS = 11


@dataclass
class Labelled:
    package: Package
    meta: Any  # pyreadstat's labels, display formats and missing codes.
    stored: pd.DataFrame  # Codes as in the file, with a letter for a missing value such as .a
    values: pa.Table  # What they mean: labels, dates, and null for each kind of missing value.
    weight: str | None = None  # The variable that SPSS weights the cases by.

    def is_text(self, name: str) -> bool:
        return self.meta.readstat_variable_types[name] == "string"

    def is_declared_missing(self, name: str, codes: pd.Series) -> pd.Series:
        found = pd.Series(False, codes.index)
        for span in self.meta.missing_ranges.get(name, ()):
            found |= codes.between(span["lo"], span["hi"])
        return found

    def levels(self, name: str) -> dict[Any, str]:
        """Each labelled code's name as a category. Codes that share a label stay apart."""
        labels = {
            code: label.strip() or spell(code)
            for code, label in self.meta.variable_value_labels.get(name, {}).items()
            if isinstance(code, str) == self.is_text(name)
        }
        uses = Counter(map(level_key, labels.values()))
        return {
            code: label if uses[level_key(label)] == 1 else f"{label} ({spell(code)})"
            for code, label in labels.items()
        }

    def filled_values(self, frame: pd.DataFrame, filled: pd.DataFrame) -> pa.Table:
        table = self.values
        for position, field in enumerate(table.schema):
            # Numbers that happen to be whole here may be filled with fractions by a saved model.
            if pa.types.is_integer(field.type) and is_float_dtype(filled[field.name]):
                table = table.set_column(position, field.name, table[position].cast(pa.float64()))
        return arrow.fill_table(table, frame, filled)


def read_labelled(
    path: Path, reader: ColumnReader, text_columns: Collection[str], encoding: str | None
) -> tuple[pd.DataFrame, Labelled]:
    suffix = formats.format_of(path)
    package = PACKAGES[suffix]
    # Dates stay the numbers that they are stored as, so that they are written back exactly.
    read = partial(READERS[suffix], path, encoding=encoding, disable_datetime_conversion=True)
    formats.check_size(n_bytes=path.stat().st_size)
    try:
        _, meta = read(metadataonly=True)
        if suffix == ".xpt":
            _check_one_member(path)
        check_names(meta.column_names)
        formats.check_size(n_cells=(meta.number_rows or 0) * meta.number_columns)
        stored, meta = read()
        if lettered := list(meta.missing_user_values):
            # In a frame, pyreadstat gives a number for an integer's gap that follows a letter.
            for name, cells in read(usecols=lettered, output_format="dict")[0].items():
                stored[name] = pd.Series(cells, dtype=object)
        if package is SAS:
            meta.variable_value_labels = _catalog_labels(path, meta, encoding, reader.notes)
    except (*ERRORS, UnicodeDecodeError) as error:
        # ReadStat has one class for all its errors, so only the message tells them apart.
        if isinstance(error, UnicodeDecodeError) or re.search("encoding|character set", str(error)):
            raise MCRError(
                f"Its text cannot be decoded ({error}). Name its encoding, as in "
                "--encoding latin1, or save it in UTF-8."
            ) from error
        raise MCRError(
            f"It cannot be opened as a {package.name} file ({error}). Save it again."
        ) from error
    if stored.empty:
        raise MCRError("It has no rows. Add the data.")

    reader.codes.check_columns(stored)
    source = Labelled(package, meta, stored, pa.table({}))
    if package is SPSS:
        numeric_names = [name for name in stored if not source.is_text(name)]
        source.weight = case_weights.read_weight(path, numeric_names)
    if source.weight:
        reader.notes.append(
            f"The cases are weighted by {source.weight!r}. A .sav or .zsav output is too."
        )
    source.values = pa.table({n: _values(source, n, reader, n in text_columns) for n in stored})
    columns = {
        # A label such as "N/A" is an answer: the file has its own way to mark a gap.
        name: column.to_pandas()
        if pa.types.is_dictionary(column.type)
        else arrow.to_series(name, column, reader, name in text_columns)
        for name, column in zip(stored, source.values.columns, strict=True)
    }
    return pd.DataFrame(columns), source


def spell(code: Any) -> str:
    return code if isinstance(code, str) else str(float(code)).removesuffix(".0")


def _check_one_member(path: Path) -> None:
    """pyreadstat would read a second data set's header and rows as rows of the first."""
    header = b"HEADER RECORD*******MEMB"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(header) != content.rfind(header):
            raise MCRError("It holds several data sets. Export each to a file of its own.")


def _catalog_labels(
    path: Path, meta: Any, encoding: str | None, notes: list[str]
) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a file of their own, as formats."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if not (catalog := next(filter(Path.is_file, beside), None)):
        return {}
    notes.append(f"Value labels are read from {catalog}.")
    labels = pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
    used = {n: (f or "").rstrip("0123456789.") for n, f in meta.original_variable_types.items()}
    return {name: labels[format_] for name, format_ in used.items() if format_ in labels}


def _values(source: Labelled, name: str, reader: ColumnReader, as_text: bool) -> pa.Array:
    meta, codes, levels = source.meta, source.stored[name], source.levels(name)
    if not source.is_text(name):
        codes = pd.to_numeric(codes, errors="coerce").astype(float)

    given = _given_codes(source, name, codes, reader)

    def is_gap(codes: pd.Series) -> pd.Series:
        return source.is_declared_missing(name, codes) | codes.isin(given)

    known = codes.mask(is_gap(codes))
    labelled = pd.Series(list(levels), dtype=codes.dtype)
    labels = {code: levels[code] for code in labelled[~is_gap(labelled)]}
    if not source.is_text(name):
        times = source.package.to_times(known, meta.original_variable_types[name] or "")
        if times is not None:
            return times
    if labels and (as_text or _is_category(known.dropna(), labels)):
        taken = set(labels.values())
        for code in set(known.dropna()) - set(labels):
            labels[code] = spell(code) + " (no label)" * (spell(code) in taken)
        order = sorted(labels)
        ordered = meta.variable_measure.get(name) == "ordinal"
        categories = pd.Categorical(known.map(labels), [labels[c] for c in order], ordered)
        return pa.array(categories)
    if source.is_text(name):
        return pa.array(known, pa.string(), from_pandas=True)
    if not reader.codes.is_left(name):
        _check_labelled_numbers(name, known.dropna(), labels, reader)
    if not known.count():
        return pa.nulls(len(known))
    if ((known.dropna() % 1 == 0) & (known.dropna().abs() < 2**53)).all():
        return pa.array(known).cast(pa.int64())
    is_single = meta.readstat_variable_types[name] == "float"
    return pa.array(known, pa.float32() if is_single else pa.float64())


def _given_codes(source: Labelled, name: str, codes: pd.Series, reader: ColumnReader) -> list[Any]:
    """The stored codes that --na names, by themselves or by their labels."""
    words = reader.codes.words(name)
    given: list[Any] = [code for code, label in source.levels(name).items() if label in words]
    numbers = pd.to_numeric(codes.mask(source.is_declared_missing(name, codes)), errors="coerce")
    if source.is_text(name):
        found = reader.codes.numbers(name, numbers.to_numpy(float), codes)
        return [*given, *words, "", *codes[numbers.isin(found)].unique()]
    is_single = source.meta.readstat_variable_types[name] == "float"
    return given + reader.codes.numbers(name, numbers.to_numpy(np.float32 if is_single else float))


def _is_category(known: pd.Series, labels: dict[Any, str]) -> bool:
    """Not an age with a label for 99, nor a rating with labels for its two ends."""
    has_label = known.isin(list(labels))
    if known.empty or len(labels) < 2 or has_label.mean() < LABELLED_SHARE:
        return False
    return known[has_label].nunique() > known[~has_label].nunique()


def _check_labelled_numbers(
    name: str, known: pd.Series, labels: dict[Any, str], reader: ColumnReader
) -> None:
    """Among plain numbers, a label may mark a gap ("not asked") or a limit ("90 or more")."""
    real = reader.codes.declared.real_numbers(name)
    special = [code for code in labels if code not in real and (known == code).any()]
    points = np.unique(known)
    if not special or (
        points[0] >= 0 and len(points) <= SCALE_POINTS and np.ptp(points) < len(points)
    ):
        return
    suspected = suspected_numbers(known.to_numpy())
    for code in special:
        if code not in suspected and is_sentinel(np.array(code)):
            raise MCRError(
                f"In column {name!r}, {spell(code)} is labelled {labels[code]!r}, and may be a "
                f"number or mark a gap. Pass --na {shlex.quote(labels[code])} if it is a gap, or "
                f"{flag('--not-na', name, code)} if it is a number."
            )
    found = listed(f"{spell(code)} ({labels[code]})" for code in special)
    reader.notes.append(
        f"Column {name!r} holds numbers, with labels for {found}. If one marks a gap, pass its "
        f"label, as in --na {shlex.quote(labels[special[-1]])}."
    )
