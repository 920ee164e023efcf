import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = "--imputer", "regression"


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300))
    frame = pd.DataFrame({"a": a, "b": np.where(rng.random(300) < 0.2, -200, a + b)})
    frame.assign(**{"$y^$": np.where(a > 0, "yes", "no")}).to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


def parsed(printed):
    return json.JSONDecoder().raw_decode(printed)[0]


def test_the_words_and_the_json_agree(mcr, path):
    command = "certify", path, "--na", "-200", "--target", "$y^$", *QUICK
    status, printed = mcr(*command, "--json", "--stability", "--guide")
    found = parsed(printed)
    assert status == 0 and found["bound"] == pytest.approx(
        sum(term["value"] for term in found["terms"].values())
    )
    assert found["constants"]["epsilon"]["value"] == found["noise"]["bound"]
    assert len(found["stability"]["difference"]) == 5 and found["guide"]["n"] > 200
    words = " ".join(mcr(*command)[1].split())
    assert 0 <= float(words.split("is at most ")[1].split(". ")[0]) - found["bound"] < 0.01
    assert all(f"{a['status']} {a['text']}" in words for a in found["assumptions"])
    assert {a["status"] for a in found["assumptions"]} == {"holds", "tested", "assumed"}


def test_imputers_are_compared_in_a_table_and_a_plot(mcr, path):
    plot = path.with_name("terms.svg")
    several = *QUICK, "--imputer", "constant", "--plot", plot
    status, printed = mcr("certify", path, "--na", "-200", "--target", "$y^$", *several)
    assert status == 0 and "simultaneously with 95%" in printed and "With 97.5%" in printed
    assert "constant prediction" in plot.read_text() and "regression" in plot.read_text()


def test_without_a_target_it_bounds_the_noise(mcr, path):
    status, printed = mcr("certify", path, "--na", "-200", "--noise", "constant", "--json")
    assert status == 0 and list(parsed(printed)["terms"]) == ["measured", "margin"]


def test_a_refusal_has_a_reason_and_no_number(mcr, path):
    plot = path.with_name("terms.png")
    status, printed = mcr("certify", path, "--bounds", "b=-9:9", "--json", "--plot", plot)
    assert status == 1 and list(parsed(printed)) == ["refused"] and not plot.exists()
    assert "No certificate: column 'b' has -200" in printed


@pytest.mark.parametrize(
    "options, message",
    [
        (["--learner", "ridge"], "need a --target"),
        (["--generalisation", "uniform"], "need a --target"),
        (["--target", "a", "--learner", "forest"], "(--learner) must be"),
        (["--target", "a", "--generalisation", "none"], "(--generalisation) must be"),
        (["--plot", "absent/terms.png"], "a folder that exists"),
        (["--plot", "terms.csv"], "--plot writes"),
        (["--simulate", "mar"], "Add --stability"),
        (["--imputer", "regresion", "--imputer", "mcr"], "Did you mean regression"),
    ],
)
def test_bad_options_are_named(mcr, path, options, message):
    status, printed = mcr("certify", path, *options)
    assert status == 1 and message in printed


def test_the_learner_and_its_bound_can_be_chosen(mcr, path):
    command = "certify", path, "--na", "-200", "--target", "$y^$", *QUICK
    status, printed = mcr(*command, "--learner", "kernel", "--generalisation", "uniform")
    assert status == 0 and "KernelRidge" in printed and "for overfitting" in printed


def test_a_plot_is_checked_first_and_is_as_private_as_the_data(mcr, path, tmp_path):
    data = Path(shutil.copy(path, tmp_path / "private.csv"))
    data.chmod(0o600)
    plot = tmp_path / "terms.png"
    plot.touch(0o444)
    command = "certify", data, "--na", "-200", *QUICK, "--plot", plot
    status, printed = mcr(*command)
    assert status == 1 and "read-only" in printed and "Certifying" not in printed
    assert mcr(*command, "--overwrite")[0] == 0
    assert plot.stat().st_size and plot.stat().st_mode & 0o077 == 0


def imported_by(*arguments):
    code = (
        "import atexit, sys; from mcr_core.cli import main; "
        "atexit.register(lambda: print(*sys.modules)); main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    modules = imported_by("certify", "--help")
    assert "mcr_certify.cli.command" in modules
    assert not {"matplotlib", "numpy", "pandas", "sklearn", "torch"} & modules


@pytest.mark.slow
def test_a_certificate_with_no_plot_does_not_import_matplotlib(path):
    command = "certify", path, "--na", "-200", "--target", "$y^$", *QUICK, "--stability"
    modules = imported_by(*command)
    assert "sklearn" in modules and "matplotlib" not in modules


def test_the_census_table_is_refused_until_nothing_is_assumed(mcr, real_data):
    command = "certify", real_data / "tables/adult.csv", "--na", "?", "--target", "Salary"
    assert "not missing completely at random" in mcr(*command)[1]
    printed = mcr(*command, "--noise", "worst-case", "--imputer", "constant", "--json")[1]
    assert parsed(printed)["informative"]
