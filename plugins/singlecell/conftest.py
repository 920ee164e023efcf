"""scvi-tools takes seconds to import, so the quick tests do not even collect what needs it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent
MODULES = ["model", "module", "penalty", "plan", "registry", "resuming", "training"]
TESTS = ["multivi", "placement", "resuming", "scvi_versions"]
NEED_SCVI = {
    *(ROOT / "mcr_singlecell" / "multivi" / f"{name}.py" for name in MODULES),
    *(ROOT / "tests" / f"test_{name}.py" for name in TESTS),
}


def pytest_ignore_collect(collection_path, config):
    if collection_path in NEED_SCVI and config.getoption("markexpr") == "not slow":
        return True
    return None  # Other hooks decide.


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path in NEED_SCVI:
            item.add_marker("slow")
