"""The reference tables say what the code does."""

import json
import re
from pathlib import Path

import pytest

from playground.config.loading import load_config
from playground.config.presets import lineups_of, presets_of
from playground.config.providers import ServerConfig
from playground.core.embedding import Embedded
from playground.core.notices import Code
from playground.core.params import PARAMS, Kind
from playground.core.request import ModelRef
from playground.providers.catalog import catalog
from playground.reports.embeddings import embedding_json
from playground.reports.formats import FORMATS
from playground.reports.results import result_json
from playground.runs import open_export
from playground.runs.verify.report import verify_json
from playground.tui.actions import ACTIONS, Where
from playground.tui.keymap import key_label
from tests.config.test_settings import load_all
from tests.history.test_migration import FORMATS as SAMPLES
from tests.support.bench import ask
from tests.support.faults import MODELFILE

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def json_example(name):
    return json.loads(re.search(r"```json\n(.*?)```", page(name), re.DOTALL)[1])


def test_every_key_is_listed():
    rows = re.findall(r"^\| (`.*`|none) \| `(\w+)` \| (.*) \|$", page("keys.md"), re.MULTILINE)
    assert rows == [
        (
            ", ".join(f"`{key_label(key)}`" for key in a.keys.split(",") if key) or "none",
            a.id,
            a.description,
        )
        for a in sorted(ACTIONS.values(), key=lambda a: list(Where).index(a.where))
    ]


@pytest.mark.parametrize("param", PARAMS.values(), ids=PARAMS)
def test_every_parameter_is_listed_with_its_limits(param):
    limits = "" if param.kind in (Kind.STRINGS, Kind.CHOICE) else f"{param.low} to {param.high} |"
    assert f"| `{param.flag}` | {limits}" in page("command-line.md")


async def test_the_json_example_has_the_real_fields(bench):
    (example,) = json_example("command-line.md")["results"]
    real = result_json(await ask(bench("demo:bigram", max_tokens=1, temperature=0)))
    assert set(example) == set(real)
    assert set(example["parts"][0]) == set(real["parts"][0])
    assert set(example["tokens"][0]) == set(real["tokens"][0])


def anchors(path):
    headings = re.findall(r"^#+ (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "path", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = path.parent / name if name else path
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_notice_code_and_export_format_is_listed():
    assert [code for code in Code if f"`{code}`" not in page("command-line.md")] == []
    assert [name for name in FORMATS if f"| `{name}` |" not in page("history.md")] == []


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`(\w+/[\w/]+\.\w+)`", page("architecture.md"))
    roots = (ROOT, ROOT / "src/playground")
    missing = [name for name in names if not any((root / name).exists() for root in roots)]
    assert names
    assert [name for name in missing if "NAME" not in name] == []


def test_every_provider_and_key_of_a_server_is_listed():
    providers = catalog().keys() - {"openai-compatible"}
    assert set(re.findall(r"^\| \[?`([\w-]+)`", page("providers.md"), re.MULTILINE)) == providers
    keys = set(ServerConfig.__struct_fields__) - {"models"}
    assert [key for key in keys if f"`{key}`" not in page("servers.md")] == []


@pytest.mark.parametrize("name", ["config.md", "conversations.md", "keys.md", "servers.md"])
def test_the_config_examples_load(name, home):
    example = "\n".join(re.findall(r"```toml\n(.*?)```", page(name), re.DOTALL))
    (home / "c.toml").write_text(example)
    registry, keymap = load_all(home / "c.toml")
    config = load_config(home / "c.toml")
    named = [
        each.load(n) for each in (presets_of(config), lineups_of(config)) for n in each.names()
    ]
    assert registry.configured or keymap.changes or named


def test_the_example_of_embed_has_the_real_fields():
    real = embedding_json(ModelRef("lab", "m"), "", Embedded([[1.0]]))
    assert set(json_example("embeddings.md")["results"][0]) == set(real)


def test_the_example_of_shrink_has_the_real_fields(python_client):
    real = python_client().shrink("demo:bigram", "The keeper", check="regex:.", max_tokens=2)
    assert set(json_example("shrink.md")) == set(real.to_dict())


def test_the_example_of_verify_has_the_real_fields():
    saved, example = open_export(SAMPLES / "verify-1.json"), json_example("verify.md")
    real = verify_json(saved.record, None)
    for path in (lambda x: x, lambda x: x["results"][0], lambda x: x["results"][0]["findings"][0]):
        assert set(path(example)) == set(path(real))


def test_the_modelfile_in_the_docs_is_the_one_that_is_tested():
    assert "".join(f"{key} {value}\n" for key, value in MODELFILE.items()) in page("verify.md")


def test_the_examples_of_why_and_diff_have_the_real_fields(python_client):
    client, text = python_client(), "The keeper of the boats."
    why, example = client.why("demo:bigram", text, reply="The").to_dict(), json_example("why.md")
    assert (set(example), set(example["sources"][0])) == (set(why), set(why["sources"][0]))
    diff, example = (
        client.diff("demo:trigram", "demo:bigram", text).to_dict(),
        json_example("diff.md"),
    )
    assert (set(example), set(example["results"][0])) == (set(diff), set(diff["results"][0]))
