import numpy as np
import pandas as pd
import pytest

from mcr_tabular.files import formats

QUICK = "--imputer", "regression", "--sweeps", 3


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, site = np.random.default_rng(0), np.arange(120) % 20
    frame = pd.DataFrame({"site": site, "size": site**2, "arm": ["new", "old", "old"] * 40})
    frame["a"], frame["y"] = (
        rng.normal(size=120),
        rng.normal(size=120) + 2 * (frame["arm"] == "old"),
    )
    frame = frame.assign(
        twice=2 * frame["a"], dose=np.where(frame["arm"] == "new", rng.random(120), np.nan)
    )
    gaps = (rng.random(frame.shape) < 0.2) & ~frame.columns.isin(["site", "arm"])
    frame = frame.mask(gaps).assign(size=lambda own: own["size"].mask(site < 3))
    frame.to_csv("in.csv", index=False)
    return frame


def test_the_whole_job(mcr, frame, tmp_path):
    status, printed = mcr(
        *("impute", "in.csv", "-o", "out.csv", "--draws", 12, "--long", "long.csv", *QUICK),
        *("--derived", "twice = 2*a", "--only-if", "dose=arm=='new'", "--bounds", "dose=0:site+1"),
        *("--formula", "y ~ arm * a", "--predictors", "size=site", "--save", "model.mcr"),
        *("--column-imputer", "size=constant", "--report", "report.html"),
        *("--delta", "y=arm=='old'", "--tipping-point", "arm[old]"),
    )
    assert status == 0 and "Gaps left: 80, in dose" in printed, printed
    assert "arm[old]:a" in printed and "largest R-hat" in printed and "Tipping point: -" in printed
    long = pd.read_csv("long.csv")
    pd.testing.assert_frame_equal(long[long[".imp"] == 0][list(frame)], frame)
    draws = long[long[".imp"] > 0]
    assert draws[".id"].tolist() == [*range(1, 121)] * 12
    assert draws.groupby(".imp")["y"].sum().nunique() == 12
    assert draws["dose"].notna().equals(draws["arm"] == "new")
    np.testing.assert_allclose(draws["twice"], 2 * draws["a"], atol=1e-3)
    report = (tmp_path / "report.html").read_text()
    assert "draws of y were then shifted" in report and "12 shifted draws" in printed
    assert "imputed 12 times" in report and "twice was recomputed as 2*a" in report
    assert (
        mcr("apply", "model.mcr", "in.csv", "-o", "again.csv", "--draws", 2, "--long", "l.dta")[0]
        == 0
    )
    assert pd.read_stata("l.dta").groupby("_mj")["_mi"].max().tolist() == [120] * 3


def test_an_order_carries_draws_beyond_the_data(mcr):
    age = np.linspace(0, 20, 300)
    stage = pd.cut(age + np.sin(9 * age), [-9, 10, 13, 16, 99], labels=["I", "II", "III", "IV"])
    pd.DataFrame({"age": age, "stage": pd.Series(stage).mask(age < 9)}).to_csv("b.csv", index=False)
    options = "--ordered", "stage=I,II,III,IV", "--draws", 1, *QUICK
    assert mcr("impute", "b.csv", "-o", "out.csv", *options)[0] == 0
    assert set(pd.read_csv("out.draw-1.csv")["stage"][age < 6]) == {"I"}


def test_a_group_that_spans_parts_stays_whole(mcr, frame, monkeypatch):
    frame.to_parquet("in.parquet", index=False)
    monkeypatch.setattr(formats, "part_rows", lambda width: 60)
    options = "--group", "site", "--draws", 1, *QUICK
    assert mcr("impute", "in.parquet", "-o", "out.parquet", *options)[0] == 0
    for name in ("out.parquet", "out.draw-1.parquet"):
        filled = pd.read_parquet(name)
        assert len(filled) == 120 and (filled.groupby("site")["size"].nunique() == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--long", "long.csv"], "Add --draws"),
        (["--derived", "twice"], "then ="),
        (["--only-if", "arm=='new'"], "then ="),
        (["--draws", 2, "--tipping-point", "a"], "a --delta"),
        (["--draws", 2, "--tipping-point", "a", "--delta", "y=1"], "needs an analysis"),
        (
            ["--draws", 2, "--tipping-point", "b", "--delta", "y=1", "--formula", "y~a"],
            "no term 'b'",
        ),
        (["--draws", 2, "--delta", "arm=new:0.1"], "has no gaps"),
        (["--ordered", "arm=new"], "leaves out old"),
        (["--draws", 2, "--long", "in.csv"], "in.csv"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(mcr, tmp_path, options, message):
    status, printed = mcr("impute", "in.csv", "-o", "out.csv", *options, *QUICK)
    assert status == 1 and message in printed
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("hours", "regular"),
    [(np.arange(120), True), (np.arange(120) // 4, False), (np.arange(120) ** 2, False)],
)
def test_a_regular_time_column_points_to_the_sensor_command(mcr, frame, hours, regular):
    frame.assign(when=pd.Timestamp("2024") + pd.to_timedelta(hours, "h")).to_csv(
        "in.csv", index=False
    )
    assert ("mcr sensor in.csv" in mcr("impute", "in.csv", "-o", "out.csv", *QUICK)[1]) == regular
