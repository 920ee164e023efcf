"""Read a table file into typed frames, and write it back with only its gaps changed."""

from mcr_core import draw_paths
from mcr_tabular.files.console import FROM_THE_FIT, echo_notes, read_whole, whole_table
from mcr_tabular.files.given_codes import GivenCodes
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
    "GivenCodes",
    "Table",
    "TableFile",
    "check_folder",
    "check_output",
    "draw_paths",
    "echo_notes",
    "is_folder",
    "read_whole",
    "whole_table",
    "write_table",
]
