import pytest

from playground.config.folders import config_folder
from playground.config.loading import load_config
from playground.config.presets import lineups_of, presets_of
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import UsageError
from playground.core.request import Mode, ModelRef

PARAMS = {"temperature": 0.3, "seed": 2**63 - 1, "stop": ("\n", "# a, b"), "logit_bias": {5: -1.5}}


def config(text):
    config_folder().mkdir(parents=True, exist_ok=True)
    (config_folder() / "config.toml").write_text(text)
    return load_config()


def test_both_kinds_come_back_as_they_were_saved():
    own = PaneSetup(ModelRef("lab", "a:b"), False, params={"seed": None, "top_k": 3}, system="")
    lineup = Lineup(
        [PaneSetup(ModelRef("demo", "x")), own], PARAMS, Mode.COMPLETION, " s\n", "p ", True
    )
    for store, kept in ((presets_of(load_config()), PARAMS), (lineups_of(load_config()), lineup)):
        store.save("My Best", kept)
        store.save("my best", kept)
        assert (store.names(), store.load("MY BEST ")) == (["my best"], kept)
    assert not list(config_folder().glob("*/*.bak"))


def test_saving_destroys_no_comment():
    text = "# mine\n[Presets.Cold]\nTop-P = '0.5'  # why\n"
    presets = presets_of(config(text))
    assert presets.load("cold") == {"top_p": 0.5}
    with pytest.raises(UsageError, match="never writes"):
        presets.save("cold", {})
    presets.save("warm", PARAMS)
    saved = config_folder() / "presets" / "warm.toml"
    saved.write_text(edited := saved.read_text() + "# a note\n")
    assert "is kept as" in presets.save("warm", {})
    assert [path.read_text() for path in saved.parent.glob("*.bak")] == [edited]
    assert (config_folder() / "config.toml").read_text() == text


@pytest.mark.parametrize("name", ["../x", "a/b", "", ".hidden", "x" * 300])
def test_a_name_cannot_be_a_path(name):
    with pytest.raises(UsageError, match="Name it"):
        presets_of(load_config()).save(name, {})


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("", r"lineups.a.panes must list"),
        ("panes = ['gpt']", r"panes\[1\].model is wrong"),
        ("panes = ['a:b']\nparams = {temprature = 1}", 'Did you mean "temperature"'),
        ("panes = [{model = 'a:b', params = {top_p = 7}}]", "from 0 to 1"),
        ("panes = [{model = 'a:b', unset = ['sed']}]", 'Did you mean "seed"'),
    ],
)
def test_a_wrong_line_up_names_the_key(table, words):
    with pytest.raises(UsageError, match=words):
        lineups_of(config(f"[lineups.a]\n{table}")).load("a")
