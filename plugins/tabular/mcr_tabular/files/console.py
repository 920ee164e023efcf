"""Read a table for a command, and name the files that it writes."""

from pathlib import Path

import typer

from mcr_tabular.files.reading import Table, read_table
from mcr_tabular.schema import check_finite

FROM_THE_FIT = "The errors below are from the model's fit, and hold for data and gaps like those."


def read_whole(
    data: Path,
    na: list[str] | None,
    separator: str | None,
    decimal: str | None,
    sheet: str | None,
    left: list[str],
    encoding: str | None = None,
) -> Table:
    """The table in memory. What was assumed in reading it is printed."""
    table = read_table(data, na or (), separator, decimal, sheet, (), left, encoding)
    echo_notes(table.notes)
    check_finite(table.frame.drop(columns=left, errors="ignore"), table.locate)
    return table


def echo_notes(notes: list[str]) -> None:
    for note in dict.fromkeys(notes):
        typer.echo(f"Note: {note}", err=True)


def draw_paths(path: Path, count: int) -> list[Path]:
    """filled.csv.gz gives filled.draw-01.csv.gz and so on."""
    suffix = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    stem, digits = path.name.removesuffix(suffix), len(str(count))
    return [path.with_name(f"{stem}.draw-{n:0{digits}}{suffix}") for n in range(1, count + 1)]
