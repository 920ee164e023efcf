"""The extensions that exist, installed or not: our index, and a team's own."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mcr_core.errors import MCRError
from mcr_core.registry.discovery import API_VERSION, plugins

# The wheel carries the registry's files inside the package; an editable install has them alongside.
_PACKED = Path(__file__).with_name("files")
REGISTRY = _PACKED if _PACKED.is_dir() else _PACKED.parents[2] / "registry"
# An index is read whole, so a larger file is refused.
MAX_BYTES = 10_000_000


@dataclass(frozen=True)
class Extension:
    """One entry of an index. `schema.json` describes the fields."""

    name: str
    summary: str
    components: dict[str, list[str]]
    api_version: int
    source: str
    licence: str
    requires: list[str] = field(default_factory=list)

    def install_command(self, known: Mapping[str, "Extension"]) -> str:
        installed = {plugin.name for plugin in plugins()}
        needed = [known[name].source for name in self.requires if name not in installed]
        return shlex.join(["pip", "install", *needed, self.source])

    def how_to_install(self, known: Mapping[str, "Extension"]) -> str:
        if self.api_version != API_VERSION:
            return f"It needs plugin API {self.api_version}, and this core has {API_VERSION}."
        place = ", in a clone of MCR" if self.source.startswith("./plugins/") else ""
        return f"To install it{place}: {self.install_command(known)}"


def extensions(index: Path | None = None) -> dict[str, Extension]:
    """Every known extension by name, with those of `index` or of the variable MCR_INDEX."""
    entries = json.loads((REGISTRY / "index.json").read_bytes())["extensions"]
    team_index = index or os.environ.get("MCR_INDEX")
    if team_index:
        entries += read_index(Path(team_index))
    known = {entry["name"]: Extension(**entry) for entry in entries}
    for extension in known.values():
        unknown = [name for name in extension.requires if name not in known]
        if unknown:
            raise MCRError(
                f"{extension.name} requires {unknown[0]}, which no index lists. "
                f"Add it to {team_index}."
            )
    return known


def read_index(path: Path) -> list[dict]:
    """The entries of an index file, checked against the schema."""
    from jsonschema import ValidationError, validate  # slow to import

    if not path.is_file():
        raise MCRError(f"There is no index file at {path}. Check the path, or unset MCR_INDEX.")
    if path.stat().st_size > MAX_BYTES:
        raise MCRError(f"{path} is past an index's limit of {MAX_BYTES:,} bytes. Split it.")
    remedy = f"Make it follow {REGISTRY / 'schema.json'}"
    try:
        content = json.loads(path.read_bytes())
        validate(content, json.loads((REGISTRY / "schema.json").read_bytes()))
    except ValidationError as error:
        cause = error.message if len(error.message) < 200 else f"it fails {error.validator!r}"
        raise MCRError(f"{path} is wrong at {error.json_path}: {cause}. {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise MCRError(f"{path} is not JSON ({error}). {remedy}") from None
    return content["extensions"]
