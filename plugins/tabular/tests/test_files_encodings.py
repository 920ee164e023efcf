"""Files that are not in UTF-8 are read, and text is written back, in the encoding that is named."""

import codecs
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

from mcr_core import MCRError
from mcr_tabular.files import TableFile, text, write_table
from mcr_tabular.files.reading import read_table

TOWNS = "Ort;Größe\r\nKöln;1,5 €\r\n;2,5 €\r\n"
FILLED = TOWNS.replace("\n;", "\nKöln;")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("Windows-1252", b""),
        ("utf-16", b""),
        ("utf-16-le", b""),
        ("utf_16_be", codecs.BOM_UTF16_BE),
        ("utf-8-sig", b""),
    ],
)
def test_text_comes_back_in_its_encoding(encoding, mark, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 33)  # which cuts a character of UTF-16 in two
    Path("in.csv").write_bytes(mark + TOWNS.encode(encoding))
    table = read_table("in.csv", separator=";", encoding=encoding)
    assert table.frame["Größe"].tolist() == [1.5, 2.5]
    write_table(table, table.frame.fillna({"Ort": "Köln"}), "out.csv")
    assert Path("out.csv").read_bytes() == mark + FILLED.encode(encoding)


@pytest.mark.parametrize(
    ("saved", "named"),
    [("cp1252", None), ("utf-16", None), ("utf-16-le", "utf-16"), ("cp1252", "ascii")],
)
def test_text_that_cannot_be_decoded_names_the_flag(saved, named):
    Path("in.csv").write_bytes(TOWNS.encode(saved))
    with pytest.raises(MCRError, match=r"Line 1 is not .* --encoding"):
        read_table("in.csv", encoding=named)


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(MCRError, match="--encoding takes a name"):
        TableFile(Path("in.csv"), encoding=name)


def test_a_fill_that_the_encoding_lacks_is_refused():
    Path("in.csv").write_bytes(TOWNS.encode("cp1252"))
    table = read_table("in.csv", encoding="cp1252")
    with pytest.raises(MCRError, match="'Ł', which cp1252 lacks"):
        write_table(table, table.frame.fillna({"Ort": "Łeba"}), "out.csv")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("encoding", ["latin-1", "latin1", "ISO-8859-1", "cp1252"])
def test_a_transport_file_in_latin_1(encoding):
    frame = pd.DataFrame({"town": ["K?ln", "Ayr"], "size": [1.5, None]})
    pyreadstat.write_xport(frame, "in.xpt", column_labels={"size": "H?he"})
    content = Path("in.xpt").read_bytes()
    Path("in.xpt").write_bytes(content.replace(b"K?ln", b"K\xf6ln").replace(b"H?he", b"H\xf6he"))
    for wrong in (None, "utf-8"):
        with pytest.raises(MCRError, match="--encoding latin1"):
            read_table("in.xpt", encoding=wrong)
    table = read_table("in.xpt", encoding=encoding)
    assert table.frame["town"].tolist() == ["Köln", "Ayr"]
    write_table(table, table.frame.fillna({"size": 2.0}), "out.sav")
    written, meta = pyreadstat.read_sav("out.sav")
    assert written["town"].tolist() == ["Köln", "Ayr"]
    assert meta.column_names_to_labels["size"] == "Höhe"
