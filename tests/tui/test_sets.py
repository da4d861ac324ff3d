"""A prompt set in the app: from the panes to the grid, from a cell to its tokens, and back."""

import asyncio
import json
import tomllib

import pytest

from playground.runs.eval.set_run import SetRun
from tests.cli.test_run import run
from tests.support.bench import until
from tests.support.comparisons import titles
from tests.support.server import HANG, Answer, chat_answer
from tests.support.sets import answering, judging, last_words, numbers, parity, sent_to, write_rows
from tests.tui.test_traces import SIZES

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def models(server, home):
    write_rows(home / "rows.jsonl", numbers(12))
    server.script("good", answering(parity))
    server.script("lazy", answering(lambda prompt: parity(prompt) if "Think" in prompt else "even"))


async def choose_file(user, name="rows.jsonl"):
    await user.press("f10", "enter")
    await user.type_ahead(*name, "enter")
    await user.see("▸ Run")


async def run_it(user):
    await user.press("enter")
    await user.see("enter open")
    await until(lambda: user.app.state.open_set.runner is None)
    await user.see("accuracy")


async def command(user, words):
    await user.press("ctrl+p")
    await user.type_ahead(*words, "enter")


def rows_on_show(user):
    return [int(line.split("Number ")[1].split()[0]) for line in user.lines if "✓" in line]


@SIZES
async def test_from_an_accuracy_to_a_token_and_on_to_a_better_run(open_app, server, size):
    async with open_app("lab:good", "lab:lazy", size=size, history=True) as user:
        await choose_file(user)
        await run_it(user)
        assert all(words in user.text for words in ("100% (76–100)", "50% (25–75)", "better"))
        await user.press("w")
        assert rows_on_show(user) == [1, 3, 5, 7, 9, 11]

        await user.press("down", "right", "enter")
        await user.see("✗ Expected: odd")
        await user.press("home")
        await user.see("25.0%")
        assert (user.main.grid.current.pane, len(server.posts)) == (user.panes[1], 24)
        await user.app.state.recorder.save()
        assert titles() == []

        await user.press("escape", "f9", "home")
        await user.type_ahead(*"Think. ", "enter")
        await user.wait_for_replies()
        await user.press("f10", "r")
        await user.see("Think. {{ prompt }}")
        await run_it(user)
        await user.see("6 fixed 0 broke")
        await user.press("c")
        assert rows_on_show(user) == [1, 3, 5, 7, 9, 11]
        await user.press("s")
        await user.see("Since set 1")


async def test_choices_open_as_attempts_that_can_be_branched_and_scored_again(open_app, home):
    (home / "words.csv").write_text("start,next\n" + "Of the,sea\nBy the,boats\nIn the,light\n" * 2)
    async with open_app("demo:trigram", max_tokens=4) as user:
        await choose_file(user, "words.csv")
        await user.press("down", "down", "down", "enter")
        await user.type_ahead(*"same choices", "enter")
        await user.see("sea, boats, light")
        await user.press("up", "up", "up")
        await run_it(user)
        await user.press("enter")
        await user.see("among the choices")
        tree = user.panes[0].tree
        assert [turn.reply.text for turn in tree.turns] == ["sea", "boats", "light"]

        await user.press("f9", "!", "enter")
        await user.wait_for_replies()
        assert [(t.reply.text, t.prompt[-1]) for t in tree.turns[3:]] == [
            (t.reply.text, "!") for t in tree.turns[:3]
        ]
        await user.press("home", "b", "enter")
        await user.wait_for_replies()
        assert (tree.current.origin, tree.current.reply.status) == ("branched", "completed")


async def test_a_run_fills_in_as_it_goes_and_can_stop_and_go_on(open_app, server):
    server.script("good", *[answering(parity)] * 3, Answer([HANG]))
    async with open_app("lab:good", history=True) as user:
        await choose_file(user)
        await user.press("enter")
        await user.see("3/12")
        await user.press("escape")
        await user.see("set 25%")
        await user.press("f10", "x")
        await user.see("stopped at 3/12")
        server.script("good", answering(parity))
        await user.press("g")
        await user.see("12 rows")
        await user.type_ahead("slash", *"number 7", "enter")
        await user.see("1 row")
        assert rows_on_show(user) == [7]


async def test_a_faulty_form_stays_open_and_sends_nothing(open_app, server, home):
    (home / "old.csv").write_bytes("prompt,expected\nÆ 1,odd\n".encode("cp1252"))
    async with open_app("lab:good") as user:
        await choose_file(user, "old.csv")
        await user.press("enter")
        await user.see("not UTF-8")
        await user.press("up", "enter")
        await user.type_ahead(*"cp1252", "enter")
        await user.see("{{ expected }}")
        await user.press("pageup")
        await run_it(user)
        assert [last_words(post) for post in server.posts] == ["Æ 1"]


async def test_votes_are_blind_shuffled_and_kept(open_app, server, home):
    write_rows(home / "rows.jsonl", [{"prompt": f"Number {n}"} for n in range(30)])
    server.script("good", chat_answer("Fine words"))
    async with open_app("lab:good", "lab:lazy", history=True) as user:
        await choose_file(user)
        await user.press("enter")
        await user.see("30 rows")
        await user.press("v", "t", "u", "t")
        sides = []
        for _ in range(29):
            assert not any(name in user.text for name in ("good", "lazy"))
            sides.append("1" if user.find("Fine words") < user.find("even") else "2")
            await user.press(sides[-1])
        assert set(sides) == {"1", "2"}
        await user.see("That was the last row")
        await user.press("u")
        await user.see("30 of 30")
        await user.press("1" if user.find("Fine words") < user.find("even") else "2", "escape")
        await user.see("29 of 29")
        assert "88.3–100.0" in user.text
    reopened = SetRun.open(1)
    reopened.close()
    assert list(reopened.votes.values()) == [None, *[0] * 29]


async def test_a_pane_that_was_added_stays_for_the_next_row(open_app):
    async with open_app("lab:good", "lab:lazy", history=True) as user:
        await choose_file(user)
        await run_it(user)
        await user.press("enter")
        await user.see("Expected")
        await user.press("d", "L", *"mine", "enter", "f10", "down", "enter")
        await user.see("Expected: odd")
        assert [pane.setup.label for pane in user.panes] == ["", "", "mine"]
        assert len({pane.tree.current.prompt for pane in user.panes}) == 1
        await user.press("L", *"first", "enter", "2", "w", "f10", "down", "enter")
        await user.see("Number 2")
        assert [pane.setup.label for pane in user.panes] == ["first", "", "mine"]
        await user.press("3", "r")
        await user.wait_for_replies()
        assert user.panes[2].reply.text == "even"


async def test_a_set_is_found_by_its_number(open_app):
    async with open_app("lab:good", history=True) as user:
        await choose_file(user)
        await run_it(user)
        await user.press("o", "1")
        await until(lambda: user.find("1  rows")[1] < user.find("Run a file")[1])


async def test_the_prompt_can_be_added_to_a_set(open_app, home):
    async with open_app("lab:good") as user:
        await user.ask("Number 99")
        await command(user, "add this prompt")
        await user.type_ahead(*"rows.jsonl", "enter")
        await user.press("down", "down", "enter")
        await user.type_ahead(*"odd", "enter", "pageup", "enter")
        await user.see("Added it")
    last = (home / "rows.jsonl").read_text().splitlines()[12:]
    assert [*map(json.loads, last)] == [{"prompt": "Number 99", "expected": "odd"}]


async def test_an_opened_row_lends_the_next_set_no_system_prompt(open_app, server, home):
    asked = {"role": "user", "content": "Number 1"}
    rows = [
        {"messages": [{"role": "system", "content": text}, asked], "expected": "odd"}
        for text in "AB"
    ]
    write_rows(home / "rows.jsonl", rows)
    async with open_app("lab:good", history=True) as user:
        await choose_file(user)
        await run_it(user)
        await user.press("enter")
        await user.see("Expected: odd")
        await user.press("f10", "o")
        await user.see("Run a file of prompts in these panes")
        await user.press("enter")
        await user.type_ahead(*"rows.jsonl", "enter")
        await user.see("▸ Run")
        await user.press("enter")
        await until(lambda: len(server.posts) == 4)
    assert {post.body["messages"][0]["content"] for post in server.posts[2:]} == {"A", "B"}


async def test_narrow_headings_keep_the_values_that_tell_variants_apart(open_app, lab_config):
    sweeps = ["--sweep", "temperature=0.2,0.7", "--sweep", 'system=["", "Think hard."]']
    run("eval", "-m", "lab:good", "--config", lab_config, "rows.jsonl", *sweeps)
    async with open_app("lab:good", size=(80, 24), history=True) as user:
        await user.press("f10")
        await user.see("rows.jsonl")
        await user.press("down", "enter")
        await user.see("3 temperat… 0.70")
        await user.press("right")
        await user.see('─ 2 lab:good · temperature 0.20 · system "Think hard."')


SUITE = """
data = "rows.jsonl"
checks = ["equals:{{ expected }}", "python:checks.py:is_brief", "judge:Is it odd?"]
judge = "lab:judge"
examples = { data = "rows.jsonl", count = 2 }
fail_under = 0.5
variants = ["lab:good", "lab:lazy"]
"""


@pytest.fixture
def suite(home, server):
    server.script("judge", judging("odd".__eq__, 0.7))
    code = "def is_brief(reply, row): return len(reply.text) < 4 or 'Long.'"
    (home / "checks.py").write_text(f"open('loads', 'a').write('x')\n{code}")
    (home / "suite.toml").write_text(SUITE)


@SIZES
async def test_a_suite_is_opened_measured_rerun_and_saved(open_app, server, home, suite, size):
    async with open_app("demo:bigram", size=size, history=True) as user:
        await choose_file(user, "suite.toml")
        assert not (home / "loads").exists()
        await run_it(user)
        await user.see("✗ python:checks.py:is_brief — Long.")
        assert all(text in user.text for text in ("✗bc~ even", "c judge:Is it", "not measured"))

        await user.press("m")
        await user.see("0 marked")
        assert "The judge says" not in user.text
        await user.press("y", "n", "u", "y", "s", "escape")
        await user.see("judge agrees")
        await user.press("escape", "j")
        await user.see("<conversation-")
        assert (user.panes[0].tree.current.reply.text, len(user.panes)) == ("No", 1)

        server.seen.clear()
        await user.press("f10", "r")
        await user.see("those of this run")
        await run_it(user)
        await user.see("24 reused")
        assert (server.posts, "not measured" in user.text) == ([], False)
        await user.type_ahead("S", *"saved", "enter")
        await user.see("Wrote saved.toml")
    assert tomllib.loads((home / "saved.toml").read_text()) == tomllib.loads(SUITE) | {
        "version": 1,
        "variants": [{"model": "lab:good"}, {"model": "lab:lazy"}],
    }


async def test_an_edited_prompt_rewords_the_examples_too(open_app, server, suite):
    async with open_app("demo:bigram") as user:
        await choose_file(user, "suite.toml")
        await run_it(user)
        await user.press("enter")
        await user.see("✓ equals")
        await user.press("f9", "home")
        await user.type_ahead(*"Think. ", "enter")
        await user.wait_for_replies()
        await user.press("f10", "r")
        await user.see("Think. {{ prompt }}")
        server.seen.clear()
        await run_it(user)
        sent = [[m["content"] for m in each.body["messages"]] for each in sent_to(server, "good")]
        assert ["Think. Number 1", "odd", "Think. Number 2", "even", "Think. Number 0"] in sent


async def test_a_saved_set_runs_its_code_only_once_the_user_keeps_it(
    open_app, python_client, home, suite, monkeypatch
):
    await asyncio.to_thread(python_client(history=True).eval, "suite.toml")
    (elsewhere := home / "elsewhere").mkdir()
    (elsewhere / "checks.py").write_text("raise SystemExit")
    monkeypatch.chdir(elsewhere)
    async with open_app("demo:bigram", history=True) as user:
        await user.press("f10", "down", "enter")
        await user.see("accuracy")
        await user.press("r")
        await user.see("▸ Run")
        await user.press("enter")
        await user.see("runs code")
        assert not (elsewhere / "loads").exists()
        await user.press(*["down"] * 4, "enter")
        await user.see("Python files are run from")
        await user.press("enter")
        await user.see("▸ Run")
        await user.press("pageup")
        await run_it(user)
        assert (elsewhere / "loads").read_text() == "x"


async def test_a_tall_grid_shows_the_whole_answer(open_app, server):
    server.script("good", chat_answer("word " * 200 + "finally"))
    async with open_app("lab:good", size=(120, 50)) as user:
        await choose_file(user)
        await run_it(user)
        await user.see("word finally")


async def test_a_form_warns_before_it_drops_changes(open_app):
    async with open_app("lab:good") as user:
        await choose_file(user)
        await user.press("end", "home", "down", "down", "enter", *" again", "enter", "escape")
        await user.see("Press esc again to drop these changes.")
        await user.press("escape")
        assert user.app.screen is user.main
