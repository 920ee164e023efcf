"""Print a pin to the lower bound of each dependency of our distributions."""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
#: Another torch would be several gigabytes more to download.
UNPINNED = ("mcr-", "torch")


def requirements() -> list[Requirement]:
    texts = []
    for file in [ROOT / "pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml")]:
        project = tomllib.loads(file.read_text("utf-8"))["project"]
        texts += project["dependencies"]
        texts += project.get("optional-dependencies", {}).get("dask", [])
    return [Requirement(text) for text in texts if not text.startswith(UNPINNED)]


def pin(requirement: Requirement) -> str:
    bounds = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
    if not bounds:
        sys.exit(f"{requirement} has no lower bound. Give it one.")
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}=={max(bounds)}"


if __name__ == "__main__":
    # Two distributions that differ on a bound give two pins, which the installer refuses.
    print("\n".join(sorted(set(map(pin, requirements())))))
