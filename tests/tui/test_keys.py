"""The help screen, its search, the legend, and selecting all of a prompt."""

import pytest

from playground.tui.actions import ACTIONS, Task
from playground.tui.dialogs.help import search_actions
from playground.tui.keymap import Keymap
from tests.support.bench import config_of

pytestmark = pytest.mark.slow


def found(query, **keys):
    return [action.id for action in search_actions(Keymap(config_of(keys=keys).keys), query)]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        *((key, ["run_again"]) for key in ("ctrl+r", "Ctrl-R", "ctrl r", "^r", "control + r")),
        (
            "x",
            [
                "cancel",
                "verify",
                "stop_set",
                "stop_why",
                "stop_diff",
                "stop_shrink",
                "stop_verify",
                "stop_loss",
                "stop_layers",
            ],
        ),
        ("[", ["earlier_attempt"]),
        ("F7", ["select_all"]),
        ("shift+left", ["select_left", "decrease_more", "why_more_left"]),
        ("pgdn", ["page_down"]),
        ("insert_file", ["insert_file"]),
        ("zoom", ["maximise"]),
        ("how do I exit?", ["quit"]),
        ("themes", ["theme"]),
        ("zzz", []),
        ("\x1b", []),
    ],
)
def test_a_search_by_key_name_or_word(query, names):
    assert found(query) == names


def test_a_search_that_finds_several():
    assert {"history", "unset"} <= set(found("delete"))
    assert {"run_again", "new_line", "copy"} <= set(found("ctrl+"))
    models = {f"{screen}_model" for screen in ("change", "why", "diff", "verify", "loss", "layers")}
    assert models | {"matrix", "mark"} == set(found("m"))
    assert found("arrange") == [name for name, a in ACTIONS.items() if a.task is Task.PANES]


def test_every_action_is_found_by_its_name_its_description_and_each_key():
    for name, action in ACTIONS.items():
        for query in (name, action.description, *action.keys.split(",")):
            assert name in found(query), query


def test_a_search_goes_by_the_keys_in_force():
    assert (found("alt+z", maximise="alt+z"), found("f7", select_all="alt+a")) == (["maximise"], [])


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
async def test_paging_through_help_shows_every_task_and_action(size, open_app):
    async with open_app("demo:bigram", size=size) as user:
        await user.press("f1")
        pages = [user.text]
        while len(pages) < 2 or pages[-1] != pages[-2]:
            await user.press("pagedown")
            pages.append(user.text)
        wanted = [*Task, "1 … 9"]
        wanted += [a.description[:30] for a in ACTIONS.values() if not a.id[-1].isdigit()]
        assert [text for text in wanted if text not in "".join(pages)] == []


async def test_help_narrows_as_one_types(open_app):
    async with open_app("demo:bigram", size=(80, 24)) as user:
        await user.press("f1", "end", *"zoom")
        assert "Maximise or restore" in user.text
        assert [task for task in Task if task in user.text] == [Task.PANES]
        await user.press("z")
        assert "No key matches" in user.text
        await user.press("ctrl+u")
        assert "A token's tint" in user.text
        await user.press("f1")
        assert user.app.screen is user.main


async def test_help_shows_a_rebound_pane_number_and_a_key_that_was_given_up(open_app):
    config = {"keys": {"pane_2": "alt+2", "help": "f7"}}
    async with open_app("demo:bigram", config=config) as user:
        await user.press("f7", *"jump")
        assert user.find("alt+2")[1] == user.find("Go to pane 2")[1]
        await user.press("ctrl+u", *"select all")
        assert user.find("(palette)")[1] == user.find("Select all of")[1]


@pytest.mark.parametrize(
    ("keys", "works", "dead"), [({}, "f7", "f11"), ({"select_all": "f12"}, "f12", "f7")]
)
async def test_select_all_follows_the_config_in_the_prompt_and_the_editor(
    keys, works, dead, open_app
):
    async with open_app("demo:bigram", config={"keys": keys}, max_tokens=1) as user:
        await user.ask("one")
        for opening in ([*"two"], ["f9"]):
            await user.press(*opening, dead)
            assert user.app.focused.selected_text == ""
            await user.type_ahead(works, "z")
            assert user.app.focused.text == "z"


async def test_select_all_from_the_palette_goes_to_the_prompt(open_app):
    async with open_app("demo:bigram") as user:
        await user.press(*"one", "tab", "ctrl+p", *"select all", "enter", "z")
        assert user.main.prompt.text == "z"


@pytest.mark.parametrize("how", ["NO_COLOR", "theme"])
async def test_without_tints_the_legend_has_three_steps(how, open_app, monkeypatch):
    if how == "NO_COLOR":
        monkeypatch.setenv("NO_COLOR", "1")
    config = {"theme": "ansi-dark"} if how == "theme" else {}
    async with open_app("demo:bigram", config=config) as user:
        styles = [user.style_at(label) for label in ("≥60%", "≥10%", "<10%")]
        marks = [(bool(style.underline), bool(style.bold)) for style in styles]
        assert marks == [(False, False), (True, False), (True, True)]
        for legend in ("probability ≥60% ≥10% <10%", "entropy ≤1 ≤3 >3", "rank ≤2 ≤5 >5"):
            assert f"{legend} F1" in " ".join(user.lines[0].split())
            await user.press("f8")


async def test_a_search_box_has_a_cursor_without_colour(open_app, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with open_app("demo:bigram") as user:
        await user.press("f1")
        assert user.style_at("Search for").reverse
