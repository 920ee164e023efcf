"""Read a Parquet file or a folder of them as Arrow tables, and write such tables."""

import base64
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from mcr_core import MCRError, files_in, record_file
from mcr_tabular.files import arrow, formats
from mcr_tabular.files.layout import check_names

Partition = dict[str, str | int | None]  # What the folders above a file say of all its rows.


class ParquetTable:
    """Gives any stretch of rows, and holds no more than those. Other processes can be sent one."""

    def __init__(self, path: Path, in_parts: bool, notes: list[str]) -> None:
        path = path.absolute()  # Workers have their own directories.
        with _opening():
            self.files = _partitions(path, notes) if path.is_dir() else {path: {}}
            self.groups: list[tuple[Path, int]] = []
            self.starts, n_cells = [0], 0
            for file in self.files:
                with _opening(file if file != path else None), _open(file) as opened:
                    metadata = opened.metadata
                n_cells += metadata.num_rows * metadata.num_columns
                for index in range(metadata.num_row_groups):
                    self.groups.append((file, index))
                    self.starts.append(self.starts[-1] + metadata.row_group(index).num_rows)
            formats.check_size(n_cells=n_cells, in_parts=in_parts)
            if not n_cells:
                raise MCRError("It has no rows. Add the data.")
            self.n_rows = self.starts[-1]
            self.part_rows = formats.part_rows(n_cells // self.n_rows)
            self.schema = _common_schema(self.files, self.part_rows)

    @property
    def keys(self) -> list[str]:
        """The columns that its folders are named after."""
        return list(dict.fromkeys(name for keys in self.files.values() for name in keys))

    def rows(self, start: int, stop: int) -> pa.Table:
        """A row group is read from its beginning. So the next call goes on from here, if it can."""
        group, stop = bisect_right(self.starts, start) - 1, min(stop, self.n_rows)
        position, held, tables = vars(self).pop(
            "_cursor", (-1, [], None)
        )  # in one step, for threads
        if not (position <= start and position + sum(map(len, held)) > self.starts[group]):
            position, held, tables = self.starts[group], [], self._tables(group)
        pieces = []
        with _opening():
            for table in chain(held, tables):
                if position + len(table) > start:
                    pieces.append(table[max(start - position, 0) : stop - position])
                if position + len(table) >= stop:
                    break
                position += len(table)
        if stop < self.n_rows:
            self._cursor = position, [table], tables
        return pa.concat_tables(pieces)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cursor"}

    def _tables(self, first: int) -> Iterator[pa.Table]:
        for file, groups in groupby(self.groups[first:], itemgetter(0)):
            numbers = [index for _, index in groups]
            yield from _read(file, numbers, self.files[file], self.schema, self.part_rows)


def write_part(table: pa.Table, folder: Any, name: str, keys: Sequence[str]) -> None:
    """Add files to a folder, in subfolders by the keys' values. A second call replaces them."""
    written: list[str] = []
    ds.write_dataset(
        table,
        **_located(folder, "base_dir"),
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
        record_file(folder / PurePath(file).relative_to(_located(folder)["source"]).as_posix())


@contextmanager
def parquet_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that adds rows. The second table types what the first leaves empty."""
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


def _located(path: Any, argument: str = "source") -> dict[str, Any]:
    """A path or a URL, as Arrow takes it."""
    local = isinstance(path, Path)
    return {argument: path} if local else {argument: path.path, "filesystem": path.fs}


def _open(path: Path, int96_unit: str = "us") -> pq.ParquetFile:
    # With a buffer and no read-ahead, a row group is not read whole.
    return pq.ParquetFile(
        **_located(path),
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _partitions(folder: Path, notes: list[str]) -> dict[Path, Partition]:
    """A folder's files, with month=2 before month=10."""
    if (folder / "_delta_log").exists():
        raise MCRError("It is a Delta table, whose files hold deleted rows. Export it as Parquet.")
    inside = (PurePath(*file.parts[len(folder.parts) :]) for file in files_in(folder))
    # As in Arrow and Spark, which keep checksums and marks of success under such names.
    visible = (path for path in inside if not any(p.startswith((".", "_")) for p in path.parts))
    if not (paths := sorted(visible, key=_natural_order)):
        raise MCRError("The folder holds no Parquet files. Give the path of a table.")
    folders = [path.parent for path in paths]
    names = dict.fromkeys(p.split("=")[0] for each in folders for p in each.parts if "=" in p)
    # As text first: Arrow would read zip=01234 as 1234.
    hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    keys = [ds.get_partition_keys(hive.parse(f"/{each.as_posix()}/")) for each in folders]
    for name in names:
        known = [each for each in keys if each.get(name) is not None]
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", each[name]) for each in known):
            for each in known:
                each[name] = int(each[name])
    added = f", with its folders' {', '.join(names)} as columns" if names else ""
    notes.append(f"The folder is read as one table{added}. Files in it: {len(paths):,}.")
    return {folder / path.as_posix(): own for path, own in zip(paths, keys, strict=True)}


def _natural_order(path: PurePath) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix())


def _common_schema(files: dict[Path, Partition], size: int) -> pa.Schema:
    schemas = [_schema(file, size) for file in files]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise MCRError(f"Its files disagree ({error}). Give each column one type.") from error
    for name in dict.fromkeys(name for keys in files.values() for name in keys):
        if name not in schema.names:
            kind = pa.array([keys.get(name) for keys in files.values()]).type
            schema = schema.append(pa.field(name, kind))
    for position, field in enumerate(schema):  # A column that some file lacks has gaps.
        if len(files) > 1 and any(field.name not in each.names for each in schemas):
            schema = schema.set(position, field.with_nullable(True))
    return schema


def _schema(path: Path, size: int) -> pa.Schema:
    """The file's schema, with what Arrow's reader would lose of it."""
    with _open(path) as file, _open(path, "ns") as fine:
        schema, stored = file.schema_arrow, (file.metadata.metadata or {}).get(b"ARROW:schema")
        check_names(name.strip() for name in schema.names)
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else []
        # Only dictionaries of text are read back as dictionaries.
        dictionaries = {f.name: f.type for f in written if pa.types.is_dictionary(f.type)}
        for position, (field, other) in enumerate(zip(schema, fine.schema_arrow, strict=True)):
            if field.type != other.type and _has_nanoseconds(file, fine, field.name, size):
                schema = schema.set(position, other)
            elif (kind := dictionaries.get(field.name)) and not pa.types.is_dictionary(field.type):
                kind = pa.dictionary(kind.index_type, field.type, kind.ordered)
                schema = schema.set(position, field.with_type(kind))
    return schema


def _has_nanoseconds(file: pq.ParquetFile, fine: pq.ParquetFile, name: str, size: int) -> bool:
    """INT96 holds any year to the nanosecond. Arrow holds those only from 1677 to 2262."""
    found, fits = False, True
    batches = (each.iter_batches(size, columns=[name]) for each in (file, fine))
    for micro, nano in zip(*batches, strict=True):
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
    path: Path, groups: list[int], keys: Partition, schema: pa.Schema, size: int
) -> Iterator[pa.Table]:
    with _open(path) as file, _open(path, "ns") as fine:
        pairs = zip(file.schema_arrow, fine.schema_arrow, strict=True)
        exact = [b.name for a, b in pairs if a.type != b.type == schema.field(b.name).type]
        nanoseconds = fine.iter_batches(size, groups, columns=exact)
        for batch in file.iter_batches(size, groups):
            columns = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
            for source in (batch, next(nanoseconds)) if exact else (batch,):
                columns |= zip(source.schema.names, source.columns, strict=True)
            yield _conform(pa.table(columns), schema)


def _conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def conform(field: pa.Field) -> pa.ChunkedArray | pa.Array:
        kind = field.type
        if field.name not in table.schema.names:
            return pa.nulls(len(table), kind)
        if (column := table[field.name]).type == kind:
            return column
        if column.null_count == len(column):
            return pa.nulls(len(table), kind)
        if not pa.types.is_dictionary(kind):
            return column.cast(kind)
        values = column.cast(kind.value_type).combine_chunks()
        levels = values.unique().drop_null().sort()
        codes = pc.index_in(values, levels).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)

    return pa.table([conform(field) for field in schema], schema=schema)
