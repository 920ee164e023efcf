"""Write Stata, SPSS and SAS files, with the input's labels and codes where it has them."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat
from pandas.api.types import is_numeric_dtype

from mcr_core import MCRError, MCRWarning, listed
from mcr_tabular.files import arrow, formats
from mcr_tabular.files.labelled import ERRORS, Labelled, spell
from mcr_tabular.files.packages import PACKAGES, SAS, SPSS, STATA, Package, clip

MAX_LONG = 2_147_483_620  # Stata's larger integers are its missing values.
MAX_TEXT_BYTES = 32_767
# The smallest and largest magnitudes. Transport files hold IBM's floating point.
RANGES = {".dta": (0.0, 8.9e307), ".xpt": (5.4e-79, 7.2e75)}


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > formats.MAX_CELLS:
        raise MCRError(
            f"This format is written from memory, up to {formats.MAX_CELLS:,} cells, and the "
            f"table has {n_rows * n_columns:,}. Write .csv or .parquet."
        )


@contextmanager
def labelled_writer(
    path: Path, source: Labelled | None
) -> Iterator[Callable[[pa.Table, pd.DataFrame], None]]:
    """Yield a function that adds rows, given as values and as the frame that had the gaps."""
    package = PACKAGES[formats.format_of(path)]
    kept = [name for name in source.stored if _keeps_codes(source, name, package)] if source else []
    tables: list[pa.Table] = []
    codes: list[dict[str, pd.Series]] = []

    def write(values: pa.Table, frame: pd.DataFrame) -> None:
        tables.append(values)
        check_shape(sum(map(len, tables)), values.num_columns)
        if source:
            codes.append({n: _codes(source, n, frame[n], values[n], package) for n in kept})

    yield write
    whole = pa.concat_tables(
        (arrow.retype_empty(table, tables[-1].schema) for table in tables),
        promote_options="permissive",
    )
    columns, labels = {}, {}
    for name in whole.column_names:
        if source and name in kept:
            joined = pd.concat([part.pop(name) for part in codes], ignore_index=True)
            columns[name] = _as_stored(joined, source.meta.readstat_variable_types[name])
            labels[name] = _labels(source, name, package)
        else:
            columns[name], labels[name] = _convert(whole[name], package)
    _save(path, pd.DataFrame(columns, copy=False), labels, source)


def _keeps_codes(source: Labelled, name: str, package: Package) -> bool:
    """A package that cannot hold a category's labels gets them as text instead of its codes."""
    if package is source.package:
        return True
    codes = source.levels(name)
    if package is SAS or not codes or pa.types.is_temporal(source.values[name].type):
        return False
    is_long = (not isinstance(c, str) and c % 1 == 0 and abs(c) <= MAX_LONG for c in codes)
    return package is SPSS or all(is_long)


def _codes(
    source: Labelled, name: str, before: pd.Series, after: pa.ChunkedArray, package: Package
) -> pd.Series:
    """The stored column, with the codes of its fills."""
    stored = source.stored[name]
    if package is not source.package:  # Whose missing codes would pass for values there.
        stored = stored.mask(source.values[name].is_null().to_numpy())
    if not (gaps := before.isna().to_numpy() & after.is_valid().to_numpy()).any():
        return stored
    # A marker such as NA that stays a gap is valid too, and comes back here as it was.
    fills = after.filter(gaps).to_pandas()
    if not is_numeric_dtype(fills):
        by_label = {label: code for code, label in source.levels(name).items()}
        is_coded = pa.types.is_dictionary(after.type) or not source.is_text(name)
        fills = fills.astype(object).map(lambda x: by_label.get(x, x) if is_coded else x)
    if source.is_text(name):
        fills = fills.map(spell)
    else:
        fills = _numbers(source, name, fills, stored[before.notna().to_numpy()])
    filled = stored.astype(object) if source.is_text(name) else stored.copy()
    filled[gaps] = fills.to_numpy()
    return filled


def _numbers(source: Labelled, name: str, fills: pd.Series, observed: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(fills, errors="coerce").astype(float)
    if len(unknown := fills[numbers.isna()]):
        raise MCRError(
            f"Column {name!r} has no code for its fill {unknown.iloc[0]!r}. Label the values as "
            "in the file that the model learned from, or write .csv or .parquet."
        )
    # A fill that is one of SPSS's missing codes would be a gap again.
    if (is_code := source.is_declared_missing(name, numbers)).any() and len(observed):
        values = pd.Index(np.unique(observed.astype(float)))
        numbers[is_code] = values[values.get_indexer(numbers[is_code], "nearest")]
    return numbers


def _as_stored(codes: pd.Series, kind: str) -> pd.Series:
    if kind == "string":
        return codes.fillna("")
    numbers = pd.to_numeric(codes, errors="coerce").astype(float)
    known = numbers.dropna()
    if kind.startswith("int") and ((known % 1 == 0) & (known.abs() <= MAX_LONG)).all():
        numbers = numbers.astype("Int32")
    is_letter = numbers.isna() & codes.notna()
    return numbers.astype(object).mask(is_letter, codes) if is_letter.any() else numbers


def _labels(source: Labelled, name: str, package: Package) -> dict[Any, str]:
    return {
        int(code) if isinstance(code, float) and code.is_integer() else code: label
        for code, label in source.meta.variable_value_labels.get(name, {}).items()
        if package is source.package or code in source.levels(name)
    }


def _convert(column: pa.ChunkedArray, package: Package) -> tuple[pd.Series, dict[Any, str]]:
    """A column as one of the package's types, or else as text, with its value labels."""
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        if package is SAS or kind.value_type not in arrow.STRINGS:
            return _convert(column.cast(kind.value_type), package)
        whole = column.combine_chunks()
        codes = pc.add(whole.indices.cast(pa.int32()), 1).to_pandas().astype("Int32")
        return codes, dict(enumerate(whole.dictionary.to_pylist(), 1))
    if types.is_integer(kind) or types.is_boolean(kind):
        largest = max(abs(end or 0) for end in pc.min_max(column).as_py().values())
        if largest <= 2**53:
            numbers = column.cast(pa.float64()).to_pandas()
            return numbers.astype("Int32") if largest <= MAX_LONG else numbers, {}
    elif types.is_floating(kind) or types.is_null(kind):
        return column.cast(pa.float64()).to_pandas(), {}
    elif types.is_decimal(kind):
        if all(Decimal(f"{value:.15g}") == value for value in column.drop_null().to_pylist()):
            return column.to_pandas().astype(float), {}
    elif types.is_timestamp(kind) and not kind.tz:
        return column.cast(pa.timestamp("ms") if kind.unit == "s" else kind).to_pandas(), {}
    elif types.is_date(kind) or kind in (pa.time32("s"), pa.time32("ms"), pa.time64("us")):
        return column.to_pandas(), {}
    return arrow.to_strings(column).fillna("").astype(object), {}


def _save(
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
    try:
        write(frame.rename(columns=names), path, **options)
    except ERRORS as error:
        raise MCRError(
            f"{error}. Check that the disk has room, or write .csv or .parquet."
        ) from error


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
