"""The diff screen, where a model reads other tokens than the reference."""

import pytest

from tests.runs.diff.test_inputs import TEXT, folders  # noqa: F401

pytestmark = pytest.mark.models


async def test_a_difference_in_the_prompt_comes_first_and_each_pane_gets_its_own(
    folders,  # noqa: F811
    open_app,
):
    models = [f"transformers:{folders[name]}" for name in ("good", "template")]
    async with open_app(*models, max_tokens=3, seed=1, logit_bias={40: 100.0}) as user:
        await user.ask("Hi")
        await user.press("tab", "D", "enter")
        await user.see("worst first")
        assert user.text.index("Its prompt differs") < user.text.index("mean KL")
        await user.press("enter")
        await user.see("A:")
        await user.wait_for_replies()
        read = [pane.reply.request_record.prompt for pane in user.panes]
        assert read[0].startswith("[user]\nHi\n[assistant]\n")
        assert read[1].startswith("[user]\nHi\nA:\n")


async def test_a_token_that_was_not_compared_has_no_figure(folders, open_app):  # noqa: F811
    async with open_app(*(f"transformers:{folders[name]}" for name in ("good", "merges"))) as user:
        await user.paste(TEXT)
        await user.press("tab", "D", "enter")
        await user.see("of 37, worst first")
        await user.press(*["left"] * len(TEXT), "right")
        await user.see("predicts no token that begins here")
        await user.press("n")
        await user.see("37 of 37")
