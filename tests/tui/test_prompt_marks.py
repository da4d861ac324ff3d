"""`P` shows what cannot be seen in a prompt."""

import pytest

from playground.core.conversation_tree import Turn
from playground.core.events import Token
from playground.core.prompt_tokens import PromptTokens
from playground.tui.transcript.blocks import TokenBlocks
from tests.support.bench import SMOL, reply_of

PIECES = [
    "The",
    "\n\n",
    "sea",
    "\t",
    "is",
    "  calm",
    " \r\n",
    "and\xa0",
    "wi\u200b",
    "de\ufe0f",
    " ",
]


@pytest.mark.parametrize("width", [4, 9, 80])
def test_every_invisible_character_has_a_mark_and_is_copied_as_it_is(width):
    prompt = PromptTokens([Token(piece) for piece in PIECES], frozenset(), None)
    block = TokenBlocks(Turn(reply_of())).prompt(prompt, width)
    block.catch_up()
    shown = "".join("".join(block.glyphs(row).shown) for row in range(block.height))
    assert shown.replace(" ", "") == "The↵↵sea⇥is··calm·␍↵and\\xa0wi\\u200bde\\ufe0f·"
    assert block.text_between(0, len(block.wrapped)) == "".join(PIECES)
    assert block.text_between(1, 7) == "he\n\nse"


@pytest.mark.models
async def test_all_of_a_templates_newlines_are_marked_with_and_without_probabilities(
    smol, open_app
):
    async with open_app(f"transformers:{SMOL}", max_tokens=1) as user:
        await user.paste("One\n\nTwo")
        await user.ask("")
        await user.press("tab")
        for step in ("P adds", "hides them"):
            await user.press("P")
            await user.see(step)
            await user.see("<|im_start|>assistant↵")
            assert user.text.partition("<|im_start|>assistant↵")[0].count("↵") == 6
