"""The grid of a set in which some replies have no verdict."""

from tests.support.server import chat_answer, chat_end
from tests.support.sets import last_words, numbers, parity, write_rows
from tests.tui.test_sets import choose_file, run_it


async def test_the_grid_shows_what_the_unjudged_rows_allow(open_app, server, home):
    def filtered(seen):
        is_last = int(last_words(seen).split()[-1]) >= 9
        end = chat_end("content_filter" if is_last else "stop")
        return chat_answer(parity(last_words(seen)), end=end)

    write_rows(home / "rows.jsonl", numbers(12))
    server.script("m", filtered)
    async with open_app("lab:m", size=(80, 24), history=True) as user:
        await choose_file(user)
        await run_it(user)
        await user.see("75–100%")
        await user.see("3 no verdict")
        await user.press("f")
        await user.see("content filter ended the reply")
        assert (user.text.count("? even"), user.text.count("? odd")) == (1, 2)
        assert "✓" not in user.text
