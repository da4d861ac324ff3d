"""The requests screen, closeness in meaning, and loaded models."""

import asyncio
import json

import httpx2
import pytest

from playground.history.entries import history_path
from tests.cli.test_run import run
from tests.support.bench import until, workers
from tests.support.requests import BODY, call_answer
from tests.support.server import HANG, chat_answer, json_answer
from tests.support.serving import HELLO, serving_models
from tests.tui.test_traces import SIZES

pytestmark = pytest.mark.slow


async def start_serving(user):
    user.app.state.startup.port = 0
    await user.press("f12", "s")
    await user.see("OPENAI_BASE_URL")
    return httpx2.AsyncClient(base_url=user.app.state.calls.server.url, trust_env=False)


@SIZES
@pytest.mark.parametrize("history", [True, False])
async def test_a_call_is_listed_live_opens_tinted_and_replays_on_another_model(
    history, size, open_app, server
):
    server.script("m", chat_answer("At", " noon", end=HANG))
    server.script("other", call_answer('{"port": "Hull"}'))
    async with open_app("lab:m", "lab:other", size=size, history=history) as user:
        async with await start_serving(user) as http:
            body = BODY | {"model": "m", "stream": True}
            async with http.stream("POST", "chat/completions", json=body):
                await user.see("● running")
            await user.see("■ cut off")
        await user.press("enter")
        await user.see("1 tool")
        assert user.style_at(" noon").bgcolor != user.style_at("When is").bgcolor

        await user.press("2", "r")
        await user.wait_for_replies()
        first, replayed = (post.body for post in server.posts)
        assert replayed == first | {"model": "other"}
    assert history_path().exists() == history


async def test_another_processs_calls_become_a_set_that_fails_in_ci(
    open_app, server, lab_config, home
):
    server.script("m", call_answer('{"port": "Hull"}'), chat_answer("Ahoy"), json_answer({}, 400))
    async with open_app("demo:bigram", size=(80, 24), history=True) as user:
        await user.press("f12")
        await user.see("playground serve")
        with serving_models("-m", "lab:m", "--config", lab_config) as served:
            for fields in (BODY | {"model": "m"}, {"messages": HELLO}, {"messages": 7}):
                await asyncio.to_thread(served.post, **fields | {"max_tokens": 30, "stop": "-"})
            await user.see("3 calls")
        await user.press("f")
        await user.see("1 call ")
        await user.press("enter")
        await user.see("has no tokens to open")
        await user.press("escape", "slash", *"ahoy hello", "enter")
        await user.see("2 calls")
        await user.press(
            "A", "a", "enter", "down", "enter", "f7", *"weather", "enter", "up", "enter"
        )
        await user.see("To check them in CI")
        assert {"--max-tokens=30", "--stop=-"} < {*[*user.app._notifications][-1].message.split()}

    rows = [json.loads(line) for line in (home / "calls.jsonl").read_text().splitlines()]
    assert rows == [
        {"messages": BODY["messages"], "tools": BODY["tools"], "expected": "weather"},
        {"messages": HELLO, "expected": "Ahoy"},
    ]
    server.script(
        "m", lambda seen: call_answer("{}") if "tools" in seen.body else chat_answer("Ahoy")
    )
    options = ["--expect", "{{ expected }}", "--fail-under", "1", "--config", lab_config]
    done = run("eval", "-m", "lab:m", "calls.jsonl", *options)
    assert (done.returncode, "50.0%" in done.stdout) == (3, True)


async def test_a_port_that_is_taken_is_said(open_app, server):
    async with open_app("demo:bigram") as user:
        user.app.state.startup.port = server.server_port
        await user.press("f12", "s")
        await user.see("Cannot listen")


async def test_closeness_is_the_cosine_of_the_replies_embeddings(open_app, server):
    rows = {"Hull": [3, 0], "Dover": [3, 4]}
    for name in rows:
        server.script(name, chat_answer(name))
    server.script(
        "/v1/embeddings",
        lambda seen: json_answer({"data": [{"embedding": rows[t]} for t in seen.body["input"]]}),
    )
    async with open_app("lab:Hull", "lab:Dover", size=(80, 24)) as user:
        await user.press("tab", "tilde", *"lab:e", "enter")
        await user.see("This needs two")
        await user.press("i")
        await user.ask()
        await user.see("0.600")


async def test_a_model_loads_before_it_is_asked_and_can_be_unloaded(open_app):
    async with open_app("demo:bigram") as user:
        (worker,) = workers()
        await user.press("ctrl+p", *"memory", "enter")
        assert f"{worker.memory_info().rss / 1e6:.0f} MB" in user.text
        await user.press("enter")
        await until(lambda: not workers())
        await user.press("H")
        await until(lambda: user.workbench.registry.memory())


async def test_a_call_that_a_set_could_not_run_is_not_added(open_app, server, lab_config, home):
    server.script("m", chat_answer("Ahoy"))
    async with open_app("demo:bigram", history=True) as user:
        await user.press("f12")
        with serving_models("-m", "lab:m", "--config", lab_config) as served:
            for messages in (HELLO, [{"role": "system", "content": "Be brief."}]):
                await asyncio.to_thread(served.post, messages=messages)
            await user.see("2 calls")
        await user.press("A", "a", "enter")
        await user.see("Add 1 row")
