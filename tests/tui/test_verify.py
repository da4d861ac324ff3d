"""Asking why two panes differ, and going from the evidence back to the panes."""

import pytest

from tests.history.test_migration import FORMATS
from tests.runs.verify.test_verify import counting
from tests.support.server import HANG, Answer
from tests.tui.test_traces import SIZES, open_file


@SIZES
async def test_two_panes_are_verified_and_the_probe_opens_in_them(size, open_app, server):
    server.script("a", counting())
    server.script("b", counting(9))
    async with open_app("lab:a", "lab:b", size=size, history=True) as user:
        await user.press("tab", "X")
        await user.see("differs ·")
        await user.see("The lengths of the prompts")
        await user.press("enter")
        await user.see("When is the lamp lit?")
        await user.wait_for_replies()
        assert [str(pane.model) for pane in user.panes] == ["lab:a", "lab:b"]


async def test_a_stopped_verification_has_no_verdict(open_app, server):
    server.script("a", counting())
    server.script("b", Answer([HANG]))
    async with open_app("lab:a", "lab:b") as user:
        await user.press("tab", "X")
        await user.see("x stop")
        await user.press("x")
        await user.see("unknown ·")


@pytest.mark.parametrize(("key", "shown"), [("n", "· KL"), ("m", "default system prompt")])
async def test_a_saved_verification_shows_its_evidence(key, shown, open_app):
    async with open_app("demo:bigram") as user:
        await open_file(user, FORMATS / "verify-1.json")
        await user.see("RoPE base is 10,000")
        await user.press(key)
        await user.see(shown)
