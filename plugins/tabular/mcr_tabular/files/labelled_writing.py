"""Turn a filled table into Stata, SPSS or SAS variables, with the input's codes and labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype

from mcr_core import MCRError
from mcr_tabular.files import arrow, formats
from mcr_tabular.files.labelled import Labelled, spell
from mcr_tabular.files.labelled_saving import save
from mcr_tabular.files.packages import PACKAGES, SAS, SPSS, STATA, Package

MAX_LONG = 2_147_483_620  # Stata's larger integers are its missing values.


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
            first, *draws = (part.pop(name) for part in codes)
            if draws and package is STATA:  # Its mi takes only a plain missing value for imputed.
                first = first.mask(source.values[name].is_null().to_numpy() & (first != draws[-1]))
            joined = pd.concat([first, *draws], ignore_index=True)
            columns[name] = _as_stored(joined, source.meta.readstat_variable_types[name])
            labels[name] = _labels(source, name, package)
        else:
            columns[name], labels[name] = _convert(whole[name], package)
    save(path, pd.DataFrame(columns, copy=False), labels, source)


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
