"""A prompt that does not fit is refused in its pane, where one key cuts it."""

LONG = "the boats " * 2500


async def test_the_key_cuts_a_refused_prompt_and_the_turns_after_it(open_app):
    async with open_app("demo:trigram", "demo:bigram", seed=1, max_tokens=3) as user:
        await user.paste(LONG)
        await user.press("enter")
        await user.wait_for_replies()
        await user.see("5,001 tokens")
        await user.see("Press C in this pane")
        await user.see("C truncate")
        assert user.find("5,001 tokens")[1] < user.find("Press C in this pane")[1]
        assert "--truncate" not in user.text
        await user.press("tab", "C")
        await user.wait_for_replies()
        cut, refused = (pane.reply for pane in user.panes)
        assert (cut.status, refused.error.kind) == ("completed", "context_length")
        assert "were left out" in cut.notices[0]
        await user.press("C")
        await user.see("Only a prompt that was refused")
        await user.press("enter")
        await user.ask("And then?")
        assert user.panes[0].reply.status == "completed"


async def test_the_key_cuts_the_prompt_of_a_score(open_app):
    from playground.session.scoring import score_text

    async with open_app("demo:trigram") as user:
        score_text(user.workbench, "The keeper", LONG)
        await user.wait_for_replies()
        await user.press("tab", "C")
        await user.wait_for_replies()
        assert (user.panes[0].reply.is_score, user.panes[0].reply.text) == (True, "The keeper")
