import pytest
from rich.color import Color, ColorSystem

from playground.cli.options import build_registry
from playground.core.errors import UsageError
from playground.store.config import load_config
from playground.store.files import bundled
from playground.store.themes import chosen_theme, load_themes
from playground.tui.keys import Keymap

LAB = '[providers.lab]\nkind = "openai-compatible"\nbase_url = "http://127.0.0.1:1/v1"\n'


def load_all(path=None):
    config = load_config(path)
    chosen_theme(config, load_themes())
    return build_registry(config), Keymap(config.keys)


def test_the_example_loads():
    registry, keymap = load_all(bundled("config.example.toml"))
    assert {"lab", "exact"} <= set(registry.names())
    assert keymap.keys("run_again") == ["ctrl+r", "f5"]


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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, home):
    (home / "c.toml").write_bytes(LAB.replace("\n", "\r\n").encode(encoding))
    assert "lab" in load_all(home / "c.toml")[0].names()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[providers.lab", "not valid TOML"),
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
        ('[keys]\ncancel = "d"', "which duplicate has"),
    ],
)
def test_a_fault_names_the_file_and_the_cure(text, words, home):
    (home / "c.toml").write_text(text)
    with pytest.raises(UsageError, match=r"c\.toml") as raised:
        load_all(home / "c.toml")
    assert words in str(raised.value)
    assert "sk-secret" not in str(raised.value)


def luminance(colour):
    linear = [((c / 255 + 0.055) / 1.055) ** 2.4 for c in bytes.fromhex(colour[1:])]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(one, other):
    low, high = sorted(map(luminance, (one, other)))
    return (high + 0.05) / (low + 0.05)


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("theme", load_themes().values(), ids=lambda theme: theme.name)
def test_the_ramp_is_legible_and_ordered_by_lightness_alone(theme, reduced):
    theme = theme.for_256_colours() if reduced else theme
    steps = [theme.colours["background"], *theme.ramp]
    contrasts = [contrast(theme.colours["foreground"], step) for step in steps]
    assert min(contrasts) >= 4.5
    assert contrasts == sorted(contrasts, reverse=True)
    if reduced:
        numbers = {Color.parse(step).downgrade(ColorSystem.EIGHT_BIT).number for step in steps}
        assert len(numbers) == len(steps)
