"""Read a table file into typed frames, and write it back with only its gaps changed.

Start at `reading` and `writing`, which choose by format:

- Text (`text`) and workbooks (`excel`) become a `grid` of cells. `sheets` finds the records in
  it, `columns` types them, and `filling` puts the fills back among the cells.
- Parquet (`parquet`) is held as an Arrow table, which `arrow` shows as a frame and fills.
- Stata, SPSS and SAS files are read by `labelled`, and written by `labelled_writing`.
"""

from mcr_core import draw_paths
from mcr_tabular.files.console import echo_notes, whole_table
from mcr_tabular.files.given_codes import GivenCodes
from mcr_tabular.files.reading import Table, TableFile
from mcr_tabular.files.writing import FolderWriter, check_output, is_folder, write_table

__all__ = [
    "FolderWriter",
    "GivenCodes",
    "Table",
    "TableFile",
    "check_output",
    "draw_paths",
    "echo_notes",
    "is_folder",
    "whole_table",
    "write_table",
]
