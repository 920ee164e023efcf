"""Read a table for a command, and print what was assumed in reading it."""

import typer

from mcr_tabular.files.reading import Table, TableFile
from mcr_tabular.schema import check_finite


def whole_table(file: TableFile) -> Table:
    """The table in memory. What was assumed in reading it is printed."""
    [table] = file.read(in_parts=False)
    echo_notes(table.notes)
    check_finite(table.frame.drop(columns=list(file.left_columns), errors="ignore"), table.locate)
    return table


def echo_notes(notes: list[str]) -> None:
    """Print each note once, to standard error."""
    for note in dict.fromkeys(notes):
        typer.echo(f"Note: {note}", err=True)
