"""Runs of every kind open straight onto their own screens, from history and from files."""

import pytest

from tests.history.test_migration import FORMATS, install
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("2", "strongest first"),
        ("3", "50%"),
        ("4", "worst first"),
        (FORMATS / "why-1.json", "source 1 of 4"),
        (FORMATS / "set-1-replies.json", "1 broke"),
        (FORMATS / "diff-1.json", "character 24 of a text"),
    ],
    ids=range(6),
)
def test_open_needs_no_key(source, words):
    install("history-5.db")
    with Terminal("--open", str(source)) as terminal:
        terminal.wait_for(words)
        assert terminal.process.poll() is None


@pytest.mark.parametrize(
    ("query", "words"),
    [("gulls", "strongest first"), ("3", "50%"), (str(FORMATS / "diff-1-record.json"), "worst")],
    ids=range(3),
)
async def test_enter_in_the_browser_goes_to_what_the_entry_is(query, words, open_app):
    install("history-5.db")
    async with open_app("demo:bigram", history=True) as user:
        await user.press("ctrl+o")
        await user.see("accuracy 50.0%")
        user.app.screen.search_for(query)
        await user.press("enter")
        await user.see(words)
        assert type(user.app.screen).__name__.endswith("Screen")


async def test_the_browser_folds_calls_into_a_line_that_lists_them(open_app):
    install("history-4.db")
    async with open_app("demo:bigram", history=True) as user:
        await user.press("ctrl+o")
        await user.see("4 served calls")
        await user.press("enter")
        await user.see("✗ 404")


async def test_a_row_of_an_earlier_export_opens_with_unknown_probabilities(open_app):
    async with open_app("demo:bigram") as user:
        await user.press("ctrl+o")
        user.app.screen.search_for(str(FORMATS / "set-1-choices.json"))
        await user.press("enter")
        await user.see("67%")
        await user.press("enter")
        await user.see("did not hold")


async def test_a_saved_call_opens_as_a_request_by_its_id(open_app):
    install("history-4.db")
    async with open_app("demo:bigram", history=True) as user:
        await user.main.action_command("requests:open_request")
        await user.see("Open a request")
        await user.press("1")
        await user.see("Entry 1")
        await user.press("enter")
        await user.see("OpenAI chat request")
