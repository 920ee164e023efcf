"""Read a table file into typed frames, and write it back with only its gaps changed."""

from mcr_tabular.files.console import FROM_THE_FIT, draw_paths, echo_notes, read_whole
from mcr_tabular.files.reading import Table, TableFile
from mcr_tabular.files.writing import (
    FolderWriter,
    check_folder,
    check_output,
    is_folder,
    write_table,
)

__all__ = [
    "FROM_THE_FIT",
    "FolderWriter",
    "Table",
    "TableFile",
    "check_folder",
    "check_output",
    "draw_paths",
    "echo_notes",
    "is_folder",
    "read_whole",
    "write_table",
]
