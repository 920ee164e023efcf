"""Read a table file into typed frames, and write it back with only its gaps changed."""

from mcr_tabular.files.console import FROM_THE_FIT, draw_paths, read_whole
from mcr_tabular.files.reading import Table
from mcr_tabular.files.writing import check_output, write_table

__all__ = ["FROM_THE_FIT", "Table", "check_output", "draw_paths", "read_whole", "write_table"]
