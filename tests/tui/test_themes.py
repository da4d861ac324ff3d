import errno
import json
import os
import shutil
import tempfile
import threading

import pytest

from playground.cli.config import main as show_config
from playground.config.loading import load_config
from playground.config.saved_theme import note_config_edit, save_theme, saved_theme_path
from playground.core.errors import UsageError
from playground.tui.themes import Themes
from tests.history.test_migration import FORMATS
from tests.support.bench import config_of

pytestmark = pytest.mark.slow


def background(user):
    return user.main.get_style_at(3, 10).bgcolor.triplet.hex


async def test_a_theme_is_tried_on_then_kept_or_taken_off(open_app):
    async with open_app("demo:bigram", config={"theme": "Nord"}) as user:
        assert background(user) == "#2e3440"
        await user.press("f4", *"light")
        assert user.app.theme == "light"
        await user.press("escape")
        assert (user.app.theme, background(user)) == ("nord", "#2e3440")
        await user.press("f4", *"high", "enter")
        await user.see("Saved the theme")
        assert background(user) == "#000000"


async def test_a_users_theme_is_read_afresh_and_a_broken_one_only_complains(open_app, home):
    path = home / ".config/playground/themes/mine.toml"
    path.parent.mkdir(parents=True)
    path.write_text("[colours]")
    async with open_app("demo:bigram") as user:
        await user.press("f4", *"mine", "enter")
        await user.see("missing.")  # one word, since the path before it decides where lines wrap
        await user.press("escape")
        for colour in ("#102030", "#302010"):
            path.write_text(f'[colours]\nbackground = "{colour}"\nforeground = "#fff"')
            await user.press("f4", *"mine", "enter")
            assert user.app.screen is user.main
            assert background(user) == user.main.styles.background.hex.lower() == colour


async def test_the_terminals_own_colours_get_underlines(open_app):
    async with open_app(
        "demo:bigram", config={"theme": "ansi-dark"}, temperature=0, max_tokens=3
    ) as user:
        await user.ask()
        assert user.style_at("keeper").underline


def notices(user):
    return [notice.message for notice in user.app._notifications]


@pytest.fixture
def config_file(home):
    """Writes a config that names a theme, or none, and reads it back."""

    def config_file(theme, name="config.toml"):
        (home / name).write_text("# mine\n" + (f'theme = "{theme}"  # too\n' if theme else ""))
        return load_config(home / name)

    return config_file


def launch(config):
    """Choose a theme as the app does when it starts."""
    name = Themes().chosen(config).name
    note_config_edit(config)
    return name


async def test_the_later_of_f4_and_the_config_wins_and_says_so(open_app):
    async with open_app("demo:bigram", config={"theme": "light"}) as user:
        await user.press("f4", *"nord", "enter")
        assert notices(user) == [
            'Saved the theme "nord". It replaces the config\'s "light" until you change that.'
        ]
        await user.press("f4", *"dracula", "escape")
    changed = 'The config\'s theme has changed, so "gruvbox" replaces "nord".'
    for named, used, said in [
        ("Light", "nord", []),
        ("gruvbox", "gruvbox", [changed]),
        ("gruvbox", "gruvbox", []),
        ("light", "light", []),
    ]:
        async with open_app("demo:bigram", config={"theme": named}) as user:
            assert (user.app.theme, notices(user)) == (used, said)


def test_taking_the_theme_out_of_the_config_and_putting_it_back(config_file):
    save_theme("nord", config_file("light"))
    assert [launch(config_file(name)) for name in (None, "light")] == ["nord", "light"]


def test_a_config_edited_before_f4_in_the_same_visit_loses_and_is_untouched(config_file):
    at_launch, edited = config_file("light"), config_file("gruvbox")
    text = edited.path.read_bytes()
    assert save_theme("nord", at_launch) == "gruvbox"
    assert (launch(edited), edited.path.read_bytes()) == ("nord", text)


def test_another_config_keeps_its_theme_and_does_not_undo_the_choice(config_file):
    usual, other = config_file("light"), config_file("gruvbox", "other.toml")
    save_theme("nord", usual)
    configs = (other, config_file(None, "plain.toml"), usual)
    assert [launch(config) for config in configs] == ["gruvbox", "nord", "nord"]
    save_theme("dracula", other)
    assert [launch(config) for config in configs] == ["dracula"] * 3


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
async def test_a_theme_that_cannot_be_saved_lasts_for_the_visit(code, open_app, monkeypatch):
    threads = []

    def refuse(**options):
        threads.append(threading.current_thread())
        raise OSError(code, os.strerror(code))

    save_theme("light", config_of())
    async with open_app("demo:bigram") as user:
        monkeypatch.setattr(tempfile, "mkstemp", refuse)
        await user.press("f4", *"nord", "enter")
        (notice,) = notices(user)
        assert notice.startswith("The theme is not saved")
        assert os.strerror(code).lower() in notice
        assert (user.app.theme, Themes().chosen(config_of()).name) == ("nord", "light")
        assert threads != [threading.main_thread()]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is damaged"),
        (b'{"version":1,"name":"\xff","configs":{}}', "is damaged"),
        (b'{"version":1,"name":"gone","configs":{}}', 'no theme "gone"'),
        (b'{"version":1,"name":"broken","configs":{}}', "broken.toml"),
    ],
)
async def test_an_unusable_saved_theme_warns_until_another_is_chosen(
    content, problem, open_app, home
):
    theme = home / ".config/playground/themes/broken.toml"
    for path, data in ((theme, b"[colours]"), (saved_theme_path(), content)):
        path.parent.mkdir(parents=True)
        path.write_bytes(data)
    async with open_app("demo:bigram") as user:
        assert user.app.theme == "dark"
        assert problem in notices(user)[0]
        await user.press("f4", "enter")
    assert Themes().chosen(config_of()) == ("dark", True, "")


def test_a_saved_theme_from_a_later_release_is_left_alone():
    path = saved_theme_path()
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 2}')
    assert "newer playground" in Themes().chosen(config_of()).notice
    with pytest.raises(UsageError, match="newer playground"):
        save_theme("nord", config_of())
    assert json.loads(path.read_text()) == {"version": 2}


def test_the_first_format_of_the_saved_theme_is_read(capsys):
    saved_theme_path().parent.mkdir(parents=True)
    shutil.copy(FORMATS / "theme-1.json", saved_theme_path())
    assert show_config([]) == 0
    shown = capsys.readouterr().out
    assert 'theme = "nord"' in shown
    assert "# The theme was chosen in the app" in shown
