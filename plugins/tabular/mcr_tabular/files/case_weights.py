"""SPSS's WEIGHT BY, which pyreadstat neither reports nor writes.

The file's header gives the weight as a position among the variable records that follow it. Both
are laid out alike in .sav and .zsav, and are never compressed.
"""

import struct
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO

# Places in the header, in bytes.
LAYOUT_CODE = 64
WEIGHT_INDEX = 76
HEADER_SIZE = 176

VARIABLE_RECORD = 2  # The number that starts such a record.


def read_weight(path: Path, numeric_names: list[str]) -> str | None:
    """The variable that weights the cases, given the file's numeric variables in their order."""
    with path.open("rb") as file:
        order = _byte_order(file)
        file.seek(WEIGHT_INDEX)
        [index] = struct.unpack(f"{order}i", file.read(4))
        names = dict(zip(_numeric_indices(file, order), numeric_names, strict=False))
    return names.get(index)


def write_weight(path: Path, numeric_names: list[str], weight: str) -> None:
    """Make `weight` the variable that weights the cases of a file that is already written."""
    with path.open("r+b") as file:
        order = _byte_order(file)
        indices = dict(zip(numeric_names, _numeric_indices(file, order), strict=True))
        file.seek(WEIGHT_INDEX)
        file.write(struct.pack(f"{order}i", indices[weight]))


def _byte_order(file: BinaryIO) -> str:
    """The layout code is 2 or 3, so its first byte is 0 only in a big-endian file."""
    file.seek(LAYOUT_CODE)
    return ">" if file.read(1) == b"\0" else "<"


def _numeric_indices(file: BinaryIO, order: str) -> Iterator[int]:
    """Where the records of numeric variables stand, from 1. Text has a record for each 8 bytes."""
    file.seek(HEADER_SIZE)
    for index in count(1):
        if struct.unpack(f"{order}i", file.read(4)) != (VARIABLE_RECORD,):
            return
        text_width, has_label, n_missing = struct.unpack(f"{order}3i16x", file.read(28))
        if has_label:
            [length] = struct.unpack(f"{order}i", file.read(4))
            padding = -length % 4
            file.read(length + padding)
        file.read(8 * abs(n_missing))  # The count is negative if it includes a range.
        if text_width == 0:
            yield index
