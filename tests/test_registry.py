import json
import shlex
import tomllib

import pytest

from mcr_core import MCRError
from mcr_core.registry import catalogue, discovery, lookup

ROOT = catalogue.REGISTRY.parent
ENTRY = {
    "name": "radar",
    "summary": "Weather sweeps with blocked beams",
    "components": {"imputer": ["beam"]},
    "api_version": 1,
    "source": "git+https://example.org/radar.git#subdirectory=a b; rm x",
    "licence": "MIT",
}


@pytest.fixture
def index(tmp_path):
    def write(**changes):
        path = tmp_path / "team.json"
        path.write_text(json.dumps({"extensions": [ENTRY | changes]}), "utf-8-sig")
        return path

    return write


def test_the_index_follows_its_schema_and_lists_every_plugin_of_ours():
    names = [entry["name"] for entry in catalogue.read_index(ROOT / "registry" / "index.json")]
    assert names == sorted(set(names))
    assert set(names) >= {path.parent.name for path in ROOT.glob("plugins/*/pyproject.toml")}


@pytest.mark.parametrize("path", sorted(ROOT.glob("plugins/*/pyproject.toml")), ids=str)
def test_an_entry_says_what_its_plugin_registers_and_needs(path):
    entry, project = catalogue.extensions()[path.parent.name], tomllib.loads(path.read_text())
    [plugin] = [plugin for plugin in discovery.plugins() if plugin.name == entry.name]
    listed = {(kind, name) for kind, names in entry.components.items() for name in names}
    assert listed == {record[:2] for record in plugin.records}
    assert (ROOT / entry.source, entry.api_version) == (path.parent, discovery.API_VERSION)
    ours = {need for need in project["project"]["dependencies"] if need.startswith("mcr-")}
    assert ours == {f"mcr-{name}==0.1.0+src" for name in ["core", *entry.requires]}


def test_what_is_not_installed_is_offered_with_all_it_needs(core_alone, mcr, index):
    printed = mcr("plugins", "--index", index(requires=["tabular"], source="./radar"))[1]
    assert "in a clone of MCR: pip install ./plugins/ipm\n" in printed
    assert "To install it: pip install ./plugins/tabular ./radar\n" in printed
    with pytest.raises(MCRError, match=r"pip install \./plugins/tabular"):
        lookup.find("command", "impute")


def test_a_source_stays_one_argument(mcr, index):
    [offer] = json.loads(mcr("plugins", "--json", "--index", index())[1])["available"]
    assert shlex.split(offer["install"]) == ["pip", "install", ENTRY["source"]]


def test_the_variable_gives_a_teams_index_to_every_command(monkeypatch, index):
    monkeypatch.setenv("MCR_INDEX", str(index(api_version=2)))
    with pytest.raises(MCRError, match=r"The radar plugin has it\. It needs plugin API 2"):
        lookup.find("imputer", "beam")


def test_search_by_word_and_kind(mcr, index):
    def found(*arguments):
        listing = json.loads(mcr("plugins", "--json", "--index", index(), *arguments)[1])
        names = [c["name"] for plugin in listing["installed"] for c in plugin["components"]]
        return names + [extension["name"] for extension in listing["available"]]

    assert found("WEATHER", "beams") == found("sweeps", "--kind", "Imputer") == ["radar"]
    assert found("weather", "--kind", "critic") == []
    assert found("entropic") == ["sinkhorn"]
    assert found("--kind", "stopper")[:2] == ["duality-gap", "validation"]
    assert mcr("plugins", "zebra")[1].startswith("Nothing matches")


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"source": "--index-url=x"}, "$.extensions[0].source"),
        ({"summary": "\x1b[2J"}, "$.extensions[0].summary"),
        ({"components": {"lens": ["x"]}}, "'lens' is not one of"),
        ({"license": "MIT"}, "'license' was unexpected"),
        ({"requires": ["absent"]}, "requires absent, which no index lists"),
    ],
)
def test_a_wrong_index_is_refused_with_the_place(mcr, index, changes, cause):
    status, printed = mcr("plugins", "--index", index(**changes))
    assert status == 1 and cause in printed and "\x1b" not in printed


def test_an_index_that_is_absent_or_not_json_is_named(mcr, tmp_path):
    assert "no index file" in mcr("plugins", "--index", tmp_path / "x")[1]
    (tmp_path / "x").write_text("{,}")
    assert "is not JSON (Expecting" in mcr("plugins", "--index", tmp_path / "x")[1]
