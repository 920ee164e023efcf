"""From `mcr new-plugin` to a filled table, with pip, outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mcr_core import load
from mcr_core.cli.new_plugin import KINDS, new_plugin
from mcr_core.registry import discovery

ROOT = Path(__file__).parents[1]
NAMES = {kind: f"My-{kind}" if kind == "critic" else f"my_{kind}" for kind in KINDS}


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """A folder of new plugins, installed in an environment of its own that also sees this one."""
    folder = tmp_path_factory.mktemp("outside")
    for kind, name in NAMES.items():
        new_plugin(folder / name, kind)
    shutil.copytree(ROOT / "examples" / "spectra", folder / "spectra")
    projects = list(folder.iterdir())
    venv.create(folder / "env")
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "env"}))
    ours = sysconfig.get_path("purelib")
    (site / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
    python = shutil.which(
        "python", path=sysconfig.get_path("scripts", "venv", {"base": folder / "env"})
    )
    run(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", *projects)
    return folder, python, site


@pytest.fixture
def installed(outside, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(outside[2])
    monkeypatch.chdir(tmp_path)
    discovery.plugins.cache_clear()
    yield
    discovery.plugins.cache_clear()


@pytest.fixture
def table(installed):
    x = np.random.default_rng(0).normal(size=120).round(3)
    pd.DataFrame({"x": x, "y": np.where(np.arange(120) < 80, 2 * x, np.nan)}).to_csv(
        "data.csv", index=False
    )
    return x


def test_the_new_plugins_pass_their_own_tests_and_ruff(outside):
    folder, python, _ = outside
    projects = [*NAMES.values(), "spectra"]
    assert "9 passed" in run(python, "-m", "pytest", "-q", *projects, cwd=folder)
    run(
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--config",
        ROOT / "pyproject.toml",
        *projects,
        cwd=folder,
    )


@pytest.mark.parametrize("name", [*NAMES.values(), "spectra"])
def test_they_pass_mcr_check(installed, mcr, name):
    status, printed = mcr("check", name)
    assert status == 0 and printed.startswith("ok") and f" {name}:" in printed


@pytest.mark.parametrize("kind", ["discrepancy", "critic", "stopper", "predictor"])
def test_a_part_of_the_network_fills_a_table(table, mcr, kind):
    options = f"--{kind}", NAMES[kind], "--imputer", "mcr", "--save", "model.mcr"
    assert mcr("impute", "data.csv", "-o", "filled.csv", *options)[0] == 0
    assert np.abs(pd.read_csv("filled.csv")["y"] - 2 * table)[80:].mean() < 0.6
    network = load("model.mcr").blend_.imputers_["mcr"]
    assert NAMES[kind] in repr(network) or "MyCritic" in repr(network)


def test_a_discrepancy_works_in_the_default_blend(table, mcr):
    status, printed = mcr("impute", "data.csv", "-o", "f.csv", "--discrepancy", "my_discrepancy")
    assert status == 0 and "the network's error" in printed
    np.testing.assert_allclose(pd.read_csv("f.csv")["y"], 2 * table, atol=0.01)


def test_an_imputer_fills_a_table(table, mcr):
    assert mcr("impute", "data.csv", "-o", "filled.csv", "--imputer", "my_imputer")[0] == 0
    known = 2 * table[:80]
    expected = known.clip(*np.quantile(known, [0.1, 0.9])).mean()
    np.testing.assert_allclose(pd.read_csv("filled.csv")["y"][80:], expected, atol=1e-3)


def test_a_predictor_survives_saving_and_names_its_plugin_if_absent(
    outside, table, mcr, monkeypatch
):
    options = "--predictor", "my_predictor", "--imputer", "mcr", "--save", "model.mcr"
    mcr("impute", "data.csv", "-o", "filled.csv", *options)
    program = "from mcr_core.cli import main; main()"
    run(outside[1], "-c", program, "apply", "model.mcr", "data.csv", "-o", "again.csv")
    assert Path("again.csv").read_text() == Path("filled.csv").read_text()
    monkeypatch.setattr(sys, "path", sys.path[1:])
    discovery.plugins.cache_clear()
    status, printed = mcr("apply", "model.mcr", "data.csv", "-o", "again.csv")
    assert status == 1 and "Install the plugin 'my_predictor'" in printed


def test_a_command_runs(installed, mcr):
    np.save("data.npy", [1, np.nan])
    assert mcr("my_command", "data.npy") == (0, "1 of 2 values are missing.\n")
    assert "my_command" in mcr("--help")[1]


def test_the_tutorials_domain_plugin_fills_spectra(installed, mcr):
    rng = np.random.default_rng(0)
    truth = np.sin(np.linspace(0, 6, 30) + rng.normal(size=(60, 1)))
    np.save("data.npy", np.where(rng.random(truth.shape) < 0.1, np.nan, truth))
    status, printed = mcr("spectra", "data.npy", "filled.npy")
    assert status == 0 and "Expected error: over 99% less" in printed
    assert np.abs(np.load("filled.npy") - truth).max() < 0.2

    extras = "--intervals", "--draws", 1
    assert mcr("spectra", "data.npy", "a.npy", *extras, "--save", "m", "--report", "r.html")[0] == 0
    assert mcr("spectra", "data.npy", "b.npy", *extras, "--model", "m", "--workers", 2)[0] == 0
    for label in ("", ".lower", ".upper", ".draw-1"):
        np.testing.assert_array_equal(np.load(f"a{label}.npy"), np.load(f"b{label}.npy"))
    assert ">interpolation</th>" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["2fast"], "a letter first"),
        (["my plugin"], "a letter first"),
        (["mine", "--kind", "lens"], "one of predictor, critic"),
        (["mmd"], "named 'mmd' already"),
        (["Tabular", "--kind", "stopper"], "named 'Tabular' already"),
        (["taken"], "must be a new folder"),
    ],
)
def test_a_bad_name_or_kind_writes_nothing(mcr, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("taken").mkdir()
    status, printed = mcr("new-plugin", *arguments)
    assert status == 1 and cause in printed
    assert [path.name for path in tmp_path.rglob("*")] == ["taken"]
