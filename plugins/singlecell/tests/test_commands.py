import gzip
import subprocess
import sys

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import mmwrite

from mcr_core import load
from mcr_singlecell import read

pytestmark = pytest.mark.filterwarnings("ignore:::(mudata|anndata)")
PAIR = "--source", "rna", "--target", "protein"


@pytest.fixture
def folder(cells, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells.write("cells.h5mu")
    for name in ("rna", "protein"):
        cells[name].write_h5ad(f"{name}.h5ad")
    return tmp_path


def test_fit_save_and_apply(mcr, folder, cells, fitted):
    status, text = mcr(
        "singlecell",
        "cells.h5mu",
        *PAIR,
        "--batch-key",
        "batch",
        "-o",
        "out.h5mu",
        "--save",
        "m.mcr",
    )
    assert status == 0 and "120 paired cells, and 180 with rna alone" in text
    written, expected = mudata.read_h5mu("out.h5mu"), fitted.transform(cells).X
    assert (written["atac"].X != cells["atac"].X).nnz == 0
    assert_allclose(written["protein_imputed"].X, expected, rtol=1e-4)

    (folder / "wanted.txt").write_text("\ufeffprotein_4\r\n\r\n", "utf-8")
    applying = "singlecell", "rna.h5ad", "--model", "m.mcr"
    assert mcr(*applying, "--features", "wanted.txt", "-o", "new.h5ad")[0] == 0
    assert_allclose(anndata.read_h5ad("new.h5ad").X, expected[:, [3]], rtol=1e-4)
    assert mcr(*applying, "-o", "new.h5mu", "--report", "report.html")[0] == 0
    assert "Error alone" in (folder / "report.html").read_text()
    assert list(mudata.read_h5mu("new.h5mu").mod) == ["rna", "protein_imputed"]


@pytest.mark.slow
def test_evaluate_two_files(mcr, folder, cells):
    cells["protein"].var_names = ["=CD3", *cells["protein"].var_names[1:]]
    cells["protein"].write_h5ad("protein.h5ad")
    outputs = "--evaluate", "s.csv", "--plot", "s.png", "--report", "report.html"
    status, text = mcr("singlecell", "rna.h5ad", "protein.h5ad", *outputs)
    page = (folder / "report.html").read_text()
    assert "120 paired cells" in page and "<svg" in page and "Error alone" in page
    assert status == 0 and "of 12 features are reliable" in text
    assert pd.read_csv("s.csv")["feature"][0] == "'=CD3"
    assert (folder / "s.png").read_bytes().startswith(b"\x89PNG")


def test_a_10x_folder_keeps_its_antibodies(truth, tmp_path):
    types = ["Gene Expression"] * 200 + ["Antibody Capture"] * 12
    names = [*truth["rna"].var_names, *truth["protein"].var_names]
    pd.DataFrame([names, names, types]).T.to_csv(
        tmp_path / "GSM1_features.tsv.gz", sep="\t", header=False, index=False
    )
    pd.Series(truth.obs_names).to_csv(tmp_path / "GSM1_barcodes.tsv.gz", header=False, index=False)
    joined = anndata.concat([truth["rna"], truth["protein"]], axis=1)
    with gzip.open(tmp_path / "GSM1_matrix.mtx.gz", "wb") as file:
        mmwrite(file, joined.X.T)
    adata = read(tmp_path)
    assert list(adata.var["feature_types"]) == types and (adata.X != joined.X).nnz == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cells.h5mu"], "Say what to write"),
        (["absent.h5mu", "-o", "o.h5ad"], "no file or folder"),
        (["cut.h5ad", "-o", "o.h5ad"], "Cannot read cut.h5ad"),
        (["cells.rds", "-o", "o.h5ad"], "export it as h5ad"),
        ([".", "-o", "o.h5ad"], "0 matrix.mtx files"),
        (["rna.h5ad", "-o", "o.h5ad"], "only rna"),
        (["cells.h5mu", "-o", "o.csv"], ".h5ad or .h5mu"),
        (["cells.h5mu", "-o", "cells.h5mu"], "named twice"),
        (["cells.h5mu", "-o", "nowhere/o.h5ad"], "folder that exists"),
        (["rna.h5ad", "--model", "cells.rds", "-o", "o.h5ad"], "not an MCR model"),
    ],
)
def test_faults_are_explained(mcr, folder, arguments, message):
    (folder / "cut.h5ad").write_bytes((folder / "rna.h5ad").read_bytes()[:5000])
    (folder / "cells.rds").write_text("R")
    status, text = mcr("singlecell", *arguments)
    assert status == 1 and message in text
    assert not (folder / "o.h5ad").exists()


def test_the_shared_flags_reach_the_model(mcr, folder):
    flags = "--candidate regression --time-budget 90 --jobs 2 --seed 3 --save m.mcr"
    status, text = mcr(
        "singlecell", "cells.h5mu", *PAIR, *flags.split(), "--modality", "protein=rna"
    )
    assert status == 0 and "RMSE of protein, as log1p counts" in text
    model = load("m.mcr")
    assert model.candidates == ["regression"] and model.fitted_.reader.target.kind == "rna"
    assert (model.time_budget, model.n_jobs, model.random_state) == (90, 2, 3)


HELP = """
import atexit, os, sys
from mcr_core.cli import main

heavy = {"torch", "pandas", "sklearn", "anndata", "scvi"}
atexit.register(lambda: heavy & set(sys.modules) and os._exit(9))
main(["singlecell", "--help"])
"""


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-c", HELP], check=True, capture_output=True, text=True)
    assert "batch" in done.stdout


@pytest.mark.parametrize(
    ("files", "options", "shape", "message"),
    [
        ("10x_mtx_rna_protein", "", (1024, 17), "to protein"),
        ("muon_multiome_old.h5mu", "", (1000, 174), "19 cells have no count in atac"),
        ("midas_mosaic_rna_adt.h5mu", "--target adt --batch-key batch", (1200, 224), "the 400"),
        ("midas_mosaic_rna_adt.h5mu", "--target rna --batch-key batch", (1200, 500), "the 400"),
        ("scvi_pbmc10k_protein_obsm.h5ad", "", (200, 14), "Every cell is paired"),
        (
            "neurips_multiome_rna.h5ad neurips_multiome_atac.h5ad",
            "--layer counts",
            (500, 600),
            "to atac",
        ),
        ("neurips_multiome_rna.h5ad neurips_multiome_atac.h5ad", "", (500, 600), "--layer counts"),
        ("pbmc68k_reduced_anndata_0.6.h5ad", "", None, "only rna"),
        ("10x_mtx_legacy", "", None, "only rna"),
        ("10x_v2_legacy_rna_only.h5", "", None, "only rna"),
        ("10x_v3_rna_only.h5", "", None, "only rna"),
    ],
)
def test_real_files(mcr, real_data, tmp_path, files, options, shape, message):
    paths = [real_data / "singlecell" / "reader_files" / name for name in files.split()]
    status, text = mcr("singlecell", *paths, *options.split(), "-o", tmp_path / "out.h5ad")
    assert message in text and status == (shape is None)
    if shape:
        values = anndata.read_h5ad(tmp_path / "out.h5ad").X
        assert values.shape == shape and np.isfinite(values).all()
