"""Branching, scoring and the lens, by keyboard and by mouse."""

import pytest

from tests.support.bench import until
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end
from tests.tui.test_flows import CAPITAL

pytestmark = pytest.mark.slow


def row(user, text):
    return user.lines[user.find(text)[1]]


async def test_branch_by_click_and_by_typing_then_step_and_see_the_tree(server, open_app):
    server.script("m", CAPITAL, chat_answer(" indeed"))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.click("Sydney")
        await user.hover("·Canberra")
        await user.click("·Canberra")
        await user.see("It is Canberra indeed")
        assert user.style_at("Canberra indeed").underline
        await user.press("home", "right", "b", *"seems", "enter")
        await user.see("It seems indeed")
        await user.press("home", "right", "[")
        await user.see("It is Canberra")
        await user.press("h")
        await user.see("└ …Canberra indeed")
        await user.press(*"Sydney", "enter")
        await user.see("It is Sydney")


async def test_fork(server, open_app):
    server.script("a", CAPITAL, chat_answer(" here"))
    server.script("b", chat_answer("No"), chat_answer(" there"))
    async with open_app("lab:a", "lab:b") as user:
        await user.ask()
        await user.press("tab", "f")
        await user.see("Choose a token first")
        await user.press("left", "f")
        await user.see("It is here")
        await user.see("It is there")


async def test_the_lens_follows_the_sliders_with_no_request(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m", size=(80, 24)) as user:
        await user.ask()
        await user.press("tab", "left", "l")
        await user.see("an approximation")
        assert row(user, "unknown").count("14.7%") == 2
        await user.press("down", "down", "2", "enter")
        await user.see("54.1%")  # 41.2 of 41.2 + 35
        assert user.style_at("9.1%").strike
        assert not user.main.inspector.region.overlaps(user.main.sidebar.region)
        await user.press("escape", "l")
        await user.see("an approximation", absent=True)
        assert len(server.posts) == 1


async def test_a_local_lens_is_exact(open_app):
    async with open_app("demo:trigram", max_tokens=4, seed=1, top_k=30) as user:
        await user.ask()
        await user.press("tab", "right", "l")
        await user.see("sampler lens · exact")
        await user.press(*["down"] * 6, "1", "enter")
        await user.see("presence 1.00")
        assert "sampler lens · exact" in user.text


async def test_a_remote_lens_names_what_it_cannot_apply(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m", logit_bias={7: -100.0}) as user:
        await user.ask()
        await user.press("tab", "left", "l")
        await user.see("Not applied: logit bias.")


async def test_a_score_that_fails_leaves_the_reply_on_show(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m", "lab:absent") as user:
        await user.ask()
        await user.press("tab", "s")
        await user.see("not scored by lab:absent · failed")
        assert "It is Sydney" in user.text


async def test_score_cross_score_and_the_matrix(server, open_app):
    server.script("m", Answer([chat_chunk("The keeper of the boats."), chat_end()]))
    providers = {"openai": {"base_url": server.url}}
    async with open_app("openai:m", "demo:bigram", providers=providers, max_tokens=4) as user:
        await user.ask()
        plain = user.style_at("keeper of the boats").bgcolor
        await user.press("tab", "s")
        await user.see("scored by demo:bigram")
        await user.wait_for_replies()
        assert "╰ ◆ demo:bigram" in user.text
        assert user.style_at("keeper of the boats").bgcolor != plain
        await user.press("s", "M")
        await user.wait_for_replies()
        assert "scored by demo" not in user.text
        (score,) = user.panes[0].tree.current.scores.values()
        await user.click(f"{score.bits_per_byte:.3f}")
        await user.see("scored by demo:bigram")

        await user.press("escape", "enter", *"The sea", "f6")
        assert not user.main.drawer.display
        await user.see("✓ scored")
        await user.see("cannot score")
        assert user.panes[1].reply.text == user.main.prompt.text == "The sea"


async def test_first_disagreement(server, open_app):
    server.script("a", CAPITAL)
    server.script("b", chat_answer("It is", " Canberra"))
    async with open_app("lab:a", "lab:b") as user:
        await user.ask()
        await user.press("tab", "equals_sign")
        await user.see("at byte 7")
        assert row(user, "41.2%").split()[1:5] == ["1", "lab:a", "41.2%", "35.0%"]
        assert row(user, "outside its top 2").split()[-2] == "50.0%"
        await until(
            lambda: user.style_at("Sydney").bgcolor == user.app.state.styles.selected.bgcolor
        )
        await user.press("equals_sign")
        await user.see("▸ ·Sydney")


async def test_finding_the_doubt(server, open_app):
    chunks = [chat_chunk(t, p, [("x", 0.3)]) for t, p in (("a", 0.7), (" odd", 0.01), (" c", 0.7))]
    server.script("m", Answer([*chunks * 2, chat_end()]))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.press("tab", "n", "n")
        assert user.body().cursor.at == 4
        await user.press("escape", "u")
        await user.click("▇▁▁▇")
        assert user.body().cursor.at == 1
        await user.press("escape", "f8")
        await user.see("No entropy was reported in pane 1")
        await user.press("f8")
        assert "rank  ≤1" in user.text
        assert user.style_at("odd").bgcolor == user.app.state.styles.ramp[1].bgcolor


async def test_sweep(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m", size=(80, 24)) as user:
        await user.ask("one")
        await user.ask("two")
        await user.press("tab", "S", *"seed=1..3", "enter")
        await user.wait_for_replies()
        bodies = [post.body for post in server.posts[2:]]
        assert sorted((b["seed"], len(b["messages"])) for b in bodies) == [(1, 3), (2, 3), (3, 3)]
        assert all(f"seed {n}" in user.text for n in (1, 2, 3))
