"""The tokens around an answer: its reasoning, its end and its prompt. Banning and labelling."""

from tests.support.server import Answer, chat_answer, chat_chunk, chat_end


async def test_reasoning_is_tinted_inspected_and_branched(server, open_app):
    tokens = [("<think>", 1), ("Six", 0.05), (" sevens", 1), ("</think>", 1), ("42", 1)]
    chunks = [chat_chunk(text, p, [("Five", 0.5)] if p < 1 else ()) for text, p in tokens]
    server.script("m", Answer([*chunks, chat_end()]), chat_answer(" nines", "</think>", "45"))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.press("tab", "t")
        assert user.style_at("Six").bgcolor != user.style_at("sevens").bgcolor
        await user.click("Six")
        await user.see("5.0%")
        await user.press("b", *"Five", "down", "enter")
        await user.wait_for_replies()
        assert server.posts[1].body["messages"][-1]["content"] == "<think>Five"
        reply = user.panes[0].reply
        assert (reply.reasoning_text, reply.text) == ("Five nines", "45")


async def test_the_end_is_a_token_to_branch_from(open_app):
    async with open_app("demo:trigram", seed=1, max_tokens=3) as user:
        await user.ask("The keeper")
        await user.see("∎ max tokens (3)")
        user.workbench.params["max_tokens"] = 2000
        await user.press("ctrl+r")
        await user.wait_for_replies()
        await user.see("∎ end token")
        ended = user.panes[0].reply
        user.workbench.params["max_tokens"] = 2
        await user.press("tab", "left")
        assert user.body().cursor.token.logprob == ended.end_token.logprob
        await user.press("b", *"But", "enter")
        await user.wait_for_replies()
        assert user.panes[0].reply.text.startswith(ended.text + "But")


async def test_the_prompt_shows_as_tokens_and_then_with_probabilities(open_app):
    async with open_app("demo:trigram", "lab:m", seed=1, max_tokens=3) as user:
        await user.ask("The keeper")
        await user.press("tab", "P")
        await user.see("P adds")
        await user.hover("keeper<end>")
        await user.see("not asked for")
        await user.press("P")
        await user.see("hides them")
        await user.hover("keeper<end>")
        assert user.body().inspected.token.logprob < 0
        await user.press("P")
        await user.see("› The keeper")


async def test_a_banned_token_is_not_written_again_in_that_pane(open_app):
    async with open_app("demo:trigram", "demo:trigram", temperature=0, max_tokens=6) as user:
        await user.ask("The keeper")
        await user.press("tab", "home", "right")
        token = user.body().cursor.token
        await user.press("B")
        await user.wait_for_replies()
        own, other = (pane.reply for pane in user.panes)
        assert own.request.params["logit_bias"] == {token.id: -100}
        assert own.tokens[0].text == other.tokens[0].text
        assert token.text not in own.tokens.texts
        assert other.tokens[1].text == token.text


async def test_a_label_is_in_the_title_and_on_the_replies(open_app):
    async with open_app("demo:trigram", max_tokens=2) as user:
        await user.ask()
        await user.press("tab", "L", *"[b]terse", "enter")
        await user.see("1 [b]terse · demo:trigram")
        assert user.panes[0].reply.label == "[b]terse"
