"""Read a table for a command, and print what was assumed in reading it."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import typer

from mcr_tabular.files.reading import Table, TableFile, read_table
from mcr_tabular.schema import Declared, check_finite

FROM_THE_FIT = "The errors below are from the model's fit, and hold for data and gaps like those."


def read_whole(
    data: Path,
    na: list[str] | None,
    separator: str | None,
    decimal: str | None,
    sheet: str | None,
    left: list[str],
    encoding: str | None = None,
    declared: Declared | None = None,
) -> Table:
    """The table in memory. What was assumed in reading it is printed."""
    table = read_table(
        data,
        na=na or (),
        separator=separator,
        decimal=decimal,
        sheet=sheet,
        left_columns=left,
        encoding=encoding,
        declared=declared,
    )
    return _announced(table, left)


def whole_table(file: TableFile) -> Table:
    """As `read_whole`, from a file with its options."""
    [table] = file.read(in_parts=False)
    return _announced(table, list(file.left_columns))


def _announced(table: Table, left: Sequence[Hashable]) -> Table:
    echo_notes(table.notes)
    check_finite(table.frame.drop(columns=left, errors="ignore"), table.locate)
    return table


def echo_notes(notes: list[str]) -> None:
    """Print each note once, to standard error."""
    for note in dict.fromkeys(notes):
        typer.echo(f"Note: {note}", err=True)
