"""A part written several times over, as the long form of multiple imputations needs."""

import pandas as pd
import pytest

from mcr_tabular.files import formats, text, write_table
from mcr_tabular.files.reading import TableFile, read_table
from mcr_tabular.files.writing import TableWriter


def stack(parts, path, void="v"):
    with TableWriter(path) as writer:
        for draw in range(3):
            for part in parts:
                frame = part.frame.fillna({"x": draw + 0.5}).assign(void=void)
                writer.write(part, (frame if draw else part.frame).assign(imp=draw))


@pytest.fixture(scope="module", params=[".csv", ".parquet", ".xlsx", ".dta"])
def table(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "a.csv").write_text("Title\nid,x,void\na,0.5,\nb,,\nTotal,0.5,\n")
    first = read_table(folder / "a.csv")
    write_table(first, first.frame, folder / f"b{request.param}")
    return read_table(folder / f"b{request.param}")


@pytest.mark.parametrize("target", [".csv.gz", ".parquet", ".xlsx", ".dta", ".sav", ".xpt"])
def test_every_format_stacks(tmp_path, table, target):
    # A typed column of numbers takes no text.
    stack([table], tmp_path / f"c{target}", void=7.5 if table.path.suffix == ".parquet" else "7")
    out = read_table(tmp_path / f"c{target}").frame
    assert out["id"].tolist() == ["a", "b"] * 3 and out["imp"].tolist() == [0, 0, 1, 1, 2, 2]
    assert out["x"].fillna(0).tolist() == [0.5, 0, 0.5, 1.5, 0.5, 2.5]


@pytest.mark.parametrize("footer", ["", "\r\nTotal;0,5;;\r\n"])
def test_text_has_one_header_and_one_footer(tmp_path, footer):
    content = "\ufeffTitle\r\nid;x;void\r\na;0,5;\r\n\r\nb;NA;" + footer.replace(";;", ";")
    (tmp_path / "in.csv").write_bytes(content.encode())
    stack([read_table(tmp_path / "in.csv")], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().decode() == (
        "\ufeffTitle\r\nid;x;void;imp\r\na;0,5;;0\r\n\r\nb;NA;;0\r\n"
        f"a;0,5;v;1\r\nb;1,5;v;1\r\na;0,5;v;2\r\nb;2,5;v;2{footer}"
    )


def test_a_file_in_parts_stacks(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "part_rows", lambda width: 4)
    monkeypatch.setattr(text, "BATCH_CELLS", 6)
    rows = "".join(f"r{row},{row}.5,\n" for row in range(9))
    (tmp_path / "in.csv").write_text(f"id,x,void\n{rows}Total,1,\n")
    parts = list(TableFile(tmp_path / "in.csv").read(in_parts=True))
    stack(parts, tmp_path / "out.csv")
    assert len(parts) > 1
    ids = pd.read_csv(tmp_path / "out.csv")["id"].tolist()
    assert ids == [f"r{row}" for row in range(9)] * 3 + ["Total"]
