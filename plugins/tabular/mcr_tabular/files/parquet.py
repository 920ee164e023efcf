"""Read a Parquet file or a folder of them as Arrow tables, and write such tables."""

import base64
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from mcr_core import MCRError, files_in, record_file
from mcr_tabular.files import arrow, formats
from mcr_tabular.files.layout import check_names

Partition = dict[str, str | int | None]  # What the folders above a file say of all its rows.


class RowGroup(NamedTuple):
    file: Path
    number: int  #: within that file


class Cursor(NamedTuple):
    """Where the last read stopped: within `batch`, which starts at row `start` of the table."""

    start: int
    batch: pa.Table
    later_batches: Iterator[pa.Table]


class ParquetTable:
    """A Parquet file or folder, which gives any stretch of rows and holds no more than those.

    It can be pickled, and so sent to other processes.
    """

    def __init__(self, path: Path, in_parts: bool, notes: list[str]) -> None:
        path = path.absolute()  # Workers have their own directories.
        self.groups: list[RowGroup] = []
        self.starts = [0]  #: the first row of each group, and then the number of rows
        n_cells = 0
        with _opening():
            self.files = _partitions(path, notes) if path.is_dir() else {path: {}}
            for file in self.files:
                with _opening(file if file != path else None), _open(file) as opened:
                    metadata = opened.metadata
                n_cells += metadata.num_rows * metadata.num_columns
                for number in range(metadata.num_row_groups):
                    self.groups.append(RowGroup(file, number))
                    self.starts.append(self.starts[-1] + metadata.row_group(number).num_rows)
            formats.check_size(n_cells=n_cells, in_parts=in_parts)
            if not n_cells:
                raise MCRError("It has no rows. Add the data.")
            self.n_rows = self.starts[-1]
            self.part_rows = formats.part_rows(n_cells // self.n_rows)
            self.schema = _common_schema(self.files, self.part_rows)

    @property
    def keys(self) -> list[str]:
        """The columns that its folders are named after."""
        return _key_names(self.files)

    def rows(self, start: int, stop: int) -> pa.Table:
        """The rows from `start` up to `stop`.

        A row group can be read only from its beginning. So a call goes on from where the last one
        stopped, if that saves reading.
        """
        stop = min(stop, self.n_rows)
        group = bisect_right(self.starts, start) - 1
        # The cursor is taken in one step, so that no two threads get the same one.
        cursor: Cursor | None = vars(self).pop("_cursor", None)
        if (
            cursor
            and cursor.start <= start
            and cursor.start + len(cursor.batch) > self.starts[group]
        ):
            position = cursor.start
            held = [cursor.batch]
            batches = cursor.later_batches
        else:
            position = self.starts[group]
            held = []
            batches = self._batches(group)

        pieces = []
        with _opening():
            for batch in chain(held, batches):
                if position + len(batch) > start:
                    pieces.append(batch[max(start - position, 0) : stop - position])
                if position + len(batch) >= stop:
                    break
                position += len(batch)
        if stop < self.n_rows:
            self._cursor = Cursor(position, batch, batches)
        return pa.concat_tables(pieces)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cursor"}

    def _batches(self, first_group: int) -> Iterator[pa.Table]:
        for file, groups in groupby(self.groups[first_group:], lambda group: group.file):
            numbers = [group.number for group in groups]
            yield from _read(file, numbers, self.files[file], self.schema, self.part_rows)


def write_part(table: pa.Table, folder: Path, name: str, keys: Sequence[str]) -> None:
    """Add files to a folder, in subfolders by the keys' values. A second call replaces them."""
    base, filesystem = _located(folder)
    written: list[str] = []
    ds.write_dataset(
        table,
        base,
        filesystem=filesystem,
        basename_template=f"{name}-{{i}}.parquet",
        format="parquet",
        partitioning=ds.HivePartitioning(table.select(keys).schema) if keys else None,
        max_partitions=len(table) + 1,
        existing_data_behavior="overwrite_or_ignore",
        use_threads=False,  # which keeps the rows' order
        min_rows_per_group=min(len(table), 1 << 20),
        file_visitor=lambda file: written.append(file.path),  # from one of Arrow's threads
    )
    for file in written:
        record_file(folder / PurePath(file).relative_to(base).as_posix())


@contextmanager
def parquet_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that adds rows to a new file.

    The file is opened only when a second table comes, or at the end. A column that is empty in the
    first table can so take its type from the second.
    """
    waiting: list[pa.Table] = []
    file = None

    def flush() -> None:
        nonlocal file
        if file is None:
            schema = arrow.retype_empty(waiting[0], waiting[-1].schema).schema
            schema = schema.with_metadata(waiting[-1].schema.metadata or {})
            file = stack.enter_context(pq.ParquetWriter(path, schema))
        while waiting:
            file.write_table(_conform(waiting.pop(0), file.schema))

    def write(table: pa.Table) -> None:
        waiting.append(table)
        if file or len(waiting) > 1:
            flush()

    with ExitStack() as stack:
        yield write
        flush()


@contextmanager
def _opening(file: Path | None = None) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        subject = f"Its file {file}" if file else "It"
        raise MCRError(
            f"{subject} cannot be opened as Parquet ({error}). Export it again."
        ) from error


def _located(path: Any) -> tuple[Path | str, Any]:
    """A path or a URL as Arrow takes it: a path, and the URL's file system or None."""
    if isinstance(path, Path):
        return path, None
    return path.path, path.fs


def _open(path: Path, int96_unit: str = "us") -> pq.ParquetFile:
    source, filesystem = _located(path)
    # With a buffer and no read-ahead, a row group is not read whole.
    return pq.ParquetFile(
        source,
        filesystem=filesystem,
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _partitions(folder: Path, notes: list[str]) -> dict[Path, Partition]:
    """A folder's files, each with what its subfolders' names say. month=2 comes before month=10."""
    if (folder / "_delta_log").exists():
        raise MCRError("It is a Delta table, whose files hold deleted rows. Export it as Parquet.")
    paths = []
    for file in files_in(folder):
        parts = file.parts[len(folder.parts) :]
        # As in Arrow and Spark, which keep checksums and marks of success under such names.
        if not any(part.startswith((".", "_")) for part in parts):
            paths.append(PurePath(*parts))
    if not paths:
        raise MCRError("The folder holds no Parquet files. Give the path of a table.")
    paths.sort(key=_natural_order)

    subfolders = [part for path in paths for part in path.parent.parts]
    names = dict.fromkeys(part.split("=")[0] for part in subfolders if "=" in part)
    # As text first: Arrow would read zip=01234 as 1234.
    hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    files = {
        folder / path.as_posix(): ds.get_partition_keys(hive.parse(f"/{path.parent.as_posix()}/"))
        for path in paths
    }
    for name in names:
        with_value = [keys for keys in files.values() if keys.get(name) is not None]
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", keys[name]) for keys in with_value):
            for keys in with_value:
                keys[name] = int(keys[name])
    added = f", with its folders' {', '.join(names)} as columns" if names else ""
    notes.append(f"The folder is read as one table{added}. Files in it: {len(paths):,}.")
    return files


def _key_names(files: dict[Path, Partition]) -> list[str]:
    return list(dict.fromkeys(name for keys in files.values() for name in keys))


def _natural_order(path: PurePath) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix())


def _common_schema(files: dict[Path, Partition], batch_rows: int) -> pa.Schema:
    """One schema for all the files, with the columns that their folders' names give."""
    schemas = [_schema(file, batch_rows) for file in files]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise MCRError(f"Its files disagree ({error}). Give each column one type.") from error
    for name in _key_names(files):
        if name not in schema.names:
            kind = pa.array([keys.get(name) for keys in files.values()]).type
            schema = schema.append(pa.field(name, kind))
    for position, field in enumerate(schema):  # A column that some file lacks has gaps.
        if len(files) > 1 and any(field.name not in other.names for other in schemas):
            schema = schema.set(position, field.with_nullable(True))
    return schema


def _schema(path: Path, batch_rows: int) -> pa.Schema:
    """The file's schema, with the nanoseconds and dictionaries that Arrow's reader would lose."""
    with _open(path) as file, _open(path, "ns") as in_nanoseconds:
        schema = file.schema_arrow
        check_names(name.strip() for name in schema.names)
        dictionaries = _written_dictionaries(file)
        fields = zip(schema, in_nanoseconds.schema_arrow, strict=True)
        for position, (field, finer) in enumerate(fields):
            is_int96 = field.type != finer.type
            if is_int96 and _has_nanoseconds(file, in_nanoseconds, field.name, batch_rows):
                schema = schema.set(position, finer)
            elif field.name in dictionaries and not pa.types.is_dictionary(field.type):
                written = dictionaries[field.name]
                kind = pa.dictionary(written.index_type, field.type, written.ordered)
                schema = schema.set(position, field.with_type(kind))
    return schema


def _written_dictionaries(file: pq.ParquetFile) -> dict[str, pa.DictionaryType]:
    """The columns that were written as dictionaries. Arrow reads only those of text back so."""
    encoded = (file.metadata.metadata or {}).get(b"ARROW:schema")
    if not encoded:
        return {}
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
    return {field.name: field.type for field in schema if pa.types.is_dictionary(field.type)}


def _has_nanoseconds(
    file: pq.ParquetFile, in_nanoseconds: pq.ParquetFile, name: str, batch_rows: int
) -> bool:
    """Whether an INT96 column needs nanoseconds, which Arrow holds only from 1677 to 2262."""
    found = False
    fits = True
    coarse = file.iter_batches(batch_rows, columns=[name])
    fine = in_nanoseconds.iter_batches(batch_rows, columns=[name])
    for micro, nano in zip(coarse, fine, strict=True):
        wrapped = micro[0].cast(nano[0].type, safe=False)
        found |= not wrapped.equals(nano[0])
        fits &= wrapped.cast(micro[0].type, safe=False).equals(micro[0])
    if found and not fits:
        raise MCRError(
            f"Column {name!r} has both nanoseconds and years outside 1677 to 2262, which no Arrow "
            "type holds. Round it to microseconds, or store it as text."
        )
    return found


def _read(
    path: Path, groups: list[int], keys: Partition, schema: pa.Schema, batch_rows: int
) -> Iterator[pa.Table]:
    """Some row groups of one file, in batches that have the whole table's schema."""
    with _open(path) as file, _open(path, "ns") as in_nanoseconds:
        fine_names = [
            finer.name
            for field, finer in zip(file.schema_arrow, in_nanoseconds.schema_arrow, strict=True)
            if field.type != finer.type and finer.type == schema.field(finer.name).type
        ]
        fine_batches = in_nanoseconds.iter_batches(batch_rows, groups, columns=fine_names)
        for batch in file.iter_batches(batch_rows, groups):
            columns = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
            columns |= zip(batch.schema.names, batch.columns, strict=True)
            if fine_names:
                fine = next(fine_batches)
                columns |= zip(fine.schema.names, fine.columns, strict=True)
            yield _conform(pa.table(columns), schema)


def _conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with the schema's columns and types. A column that it lacks is null."""
    return pa.table([_conformed_column(table, field) for field in schema], schema=schema)


def _conformed_column(table: pa.Table, field: pa.Field) -> pa.ChunkedArray | pa.Array:
    kind = field.type
    if field.name not in table.schema.names:
        return pa.nulls(len(table), kind)
    column = table[field.name]
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(table), kind)
    if not pa.types.is_dictionary(kind):
        return column.cast(kind)
    values = column.cast(kind.value_type).combine_chunks()
    levels = values.unique().drop_null().sort()
    codes = pc.index_in(values, levels).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
