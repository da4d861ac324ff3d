"""Going from a token to its layers, to a patch, and to steered panes."""

import pytest

from tests.history.test_migration import FORMATS
from tests.support.training import tiny_pair
from tests.tui.test_traces import SIZES, open_file


@SIZES
async def test_a_saved_result_shows_each_view(size, open_app):
    async with open_app("demo:bigram", size=size) as user:
        await open_file(user, FORMATS / "layers-1.json")
        await user.see("which restores 100%")
        await user.press("tab")
        await user.see("not the model's belief")
        await user.press("tab", "end")
        await user.see("(token 16) · next")


async def test_the_menu_says_that_the_layers_need_transformers(open_app):
    async with open_app("demo:bigram") as user:
        await user.press(*"The", "enter")
        await user.wait_for_replies()
        await user.press("tab", "home", "Y")
        await user.see("Only a causal transformers model")


@pytest.mark.slow
async def test_a_cell_goes_on_in_a_pane_with_the_figure_of_the_map(open_app, home):
    tiny_pair(home / "tiny")
    async with open_app("transformers:tiny", history=True) as user:
        user.app.state.workbench.params |= {"max_tokens": 3, "temperature": 0}
        await user.press(*"big", "enter")
        await user.wait_for_replies()
        await user.press("tab", "home", "H", "backspace", "t", "enter")
        await user.see("ctrl+s export")
        shown = user.app.screen
        shown.action_choose(1, 8)
        effect, target = shown.lens.patching.columns[8][1], shown.lens.target
        await user.press("enter")
        await user.see("Steered by patch at layer 1, token 8")
        await user.wait_for_replies()
        plain, patched = (dict(pane.reply.tokens[0].top[::-1]) for pane in user.panes)
        assert plain[target] == pytest.approx(shown.lens.patching.own, abs=1e-4)
        assert patched[target] == pytest.approx(effect, abs=1e-4)
        assert patched[target] != pytest.approx(plain[target], abs=1e-3)


@pytest.mark.slow
async def test_a_later_token_is_patched_from_a_prompt_with_its_own_reply(open_app, home):
    tiny_pair(home / "tiny")
    async with open_app("transformers:tiny") as user:
        only_letters = dict.fromkeys([*range(5), *range(99, 128)], -100)
        user.app.state.workbench.params |= {"max_tokens": 3, "logit_bias": only_letters}
        await user.press(*"big", "enter")
        await user.wait_for_replies()
        await user.press("tab", "home", "right", "H", "backspace", "t", "enter")
        await user.see("Its reply begins")
        await user.press("backspace", "Q", "enter")
        await user.see("ctrl+s export")
        assert "".join(user.app.screen.lens.patching.tokens).endswith("bit</s>\n<s>assistant\nQ")


@pytest.mark.slow
async def test_a_vector_is_made_and_swept_over_three_panes(open_app, home):
    tiny_pair(home / "tiny")
    async with open_app("transformers:tiny", size=(160, 40)) as user:
        user.app.state.workbench.params |= {"max_tokens": 3, "temperature": 0}
        await user.press(*"big", "enter")
        await user.wait_for_replies()
        await user.press("tab", "G")
        await user.see("Make the vector")
        await user.press("enter")
        await user.see("steered +2")
        await user.wait_for_replies()
        assert len({pane.reply.tokens[0].logprob for pane in user.panes}) == 3


@pytest.mark.slow
async def test_the_why_screen_leads_to_the_layers_of_its_selection(open_app, home):
    tiny_pair(home / "tiny")
    async with open_app("transformers:tiny") as user:
        only_a = {**dict.fromkeys(range(128), -100), 69: 100}  # so that only its place tells
        user.app.state.workbench.params |= {"max_tokens": 3, "logit_bias": only_a}
        await user.press(*"big", "enter")
        await user.wait_for_replies()
        await user.press("tab", "home", "question_mark")
        await user.see("1 token of the reply · ")
        await user.press("right", "right", "Y")
        await user.see("not the model's belief")
        await user.see("ctrl+s export")
        tokens, end = user.panes[0].reply.tokens, user.app.screen.lens.layers[-1]
        assert end.logprob == pytest.approx(tokens[2].logprob, abs=1e-4)
        assert end.logprob != pytest.approx(tokens[0].logprob, abs=1e-3)
        await user.press("escape", "V", "Q", "enter")
        await user.see("gap")
        await user.press("Y")
        await user.see("not the model's belief")
        assert user.app.screen.lens.versus == "Q"
        await user.press("escape", "a", "Y")
        await user.see("Select a token of the reply first")
