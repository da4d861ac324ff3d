import re

import pytest

from playground.cli.options import build_registry
from playground.config.files import bundled
from playground.config.loading import load_config
from playground.config.providers import ServerConfig
from playground.core.errors import UsageError
from playground.tui.keymap import Keymap
from playground.tui.themes import Themes

LAB = '[providers.lab]\nkind = "openai-compatible"\nbase_url = "http://127.0.0.1:1/v1"\n'


def load_all(path=None):
    config = load_config(path)
    Themes().chosen(config)
    return build_registry(config), Keymap(config.keys)


def test_the_example_loads():
    registry, keymap = load_all(bundled("config.example.toml"))
    assert {"lab", "exact"} <= set(registry.names())
    assert keymap.keys("run_again") == ["ctrl+r", "alt+r"]


def test_where_the_config_is_looked_for(home, monkeypatch):
    assert "lab" not in load_all()[0].names()
    default = home / ".config/playground/config.toml"
    default.parent.mkdir(parents=True)
    default.write_text(LAB)
    assert "lab" in load_all()[0].names()
    (home / "other.toml").write_text(LAB.replace("lab", "other"))
    monkeypatch.setenv("PLAYGROUND_CONFIG", "~/other.toml")
    assert "other" in load_all()[0].names()
    assert "lab" in load_all(default)[0].names()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows(encoding, home):
    (home / "c.toml").write_bytes(f"\ufeff{LAB}".replace("\n", "\r\n").encode(encoding))
    assert "lab" in load_all(home / "c.toml")[0].names()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[providers.lab", "not valid TOML"),
        ("a = " + "[" * 900 + "]" * 900, "nested more than 100"),
        (LAB + "body" + ".a" * 900 + " = 1", "nested more than 100"),
        (LAB + "retries = 1.5", "retries must be a whole number from 0 to 100"),
        (LAB + "headers = { X-Key = 7 }", "headers.X-Key must be text in quotes"),
        (LAB + "price = { input = 1 }", "price.output is missing"),
        ("theme = dark\n", 'in "quotes"'),
        ("theme: dark\n", "key = value"),
        ("[providers.transformers]\ntrust_remote_code = True\n", "lower case"),
        ('[providers.llama]\nfolders = ["C:\\models"]\n', "single quotes"),
        ('[providers.llama]\nfolders = ["C:\\new"]\n', "single quotes"),
        ('theme = "dark"\nTheme = "light"', "a second time"),
        ("version = 2", "Upgrade playground"),
        ("[provider.lab]", 'Did you mean "providers"'),
        ("providers = 3", "must be a table"),
        ('theme = "drak"', 'Did you mean "dark"'),
        ("[providers.lab]", "providers.lab.kind is missing"),
        ('[providers.lab]\nkind = "openai-compatble"', 'Did you mean "openai-compatible"'),
        ('[providers.lab]\nkind = "openai-compatible"', "base_url is missing"),
        (LAB.replace("http://", ""), "must be a URL"),
        (LAB.replace(":1/", ":port/"), "must be a URL"),
        (LAB + 'api_key_evn = "K"', 'Did you mean "api_key_env"'),
        (LAB + 'api_key_env = "sk-secret"', "must name an environment variable"),
        ('[providers.transformers]\ndtype = "float23"', 'Did you mean "float32"'),
        ('[providers.transformers]\ntrust_remote_code = "no"', "true or false"),
        ('[keys]\ncancle = "k"', 'Did you mean "cancel"'),
        ('[keys]\ncancel = "ctrl+escpe"', "no key"),
        ('[keys]\ncancel = "d"\nduplicate = "d"', "which duplicate has"),
    ],
)
def test_a_fault_names_the_file_and_the_cure(text, words, home):
    (home / "c.toml").write_text(text)
    with pytest.raises(UsageError, match=r"c\.toml") as raised:
        load_all(home / "c.toml")
    assert words in str(raised.value)
    assert "sk-secret" not in str(raised.value)


def test_keys_in_any_case_and_text_from_a_word_processor(home):
    (home / "c.toml").write_text(
        'Theme = " High Contrast "\n[Providers.Lab]\nKIND\u00a0= \u201cOpenAI-Compatible\u201d\n'
        'Base-URL = " HTTP://box:1/ "\nretries = "2"\nBody = { camelCase = 1 }\n'
        "[providers.OpenAI]\nretries = 0"
    )
    registry, _ = load_all(home / "c.toml")
    lab = registry.provider(registry.resolve("LAB:m").provider).settings
    assert (lab["base_url"], lab["retries"], lab["body"]) == (
        "http://box:1/v1",
        2,
        {"camelCase": 1},
    )
    assert registry.provider("openai").settings["retries"] == 0


def test_the_example_has_every_key():
    text = bundled("config.example.toml").read_text()
    local = ("device", "dtype", "trust_remote_code", "folders", "context", "threads", "gpu_layers")
    keys = ("kind", "like", "theme", "path", "hub", *local, *ServerConfig.__struct_fields__)
    assert [key for key in keys if not re.search(rf"\b{key}( = |\.)", text)] == []
