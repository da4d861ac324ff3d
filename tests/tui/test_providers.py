"""What capabilities, keys and reasoning look like on the screen."""

import threading

import pytest

from tests.support.bench import SMOL, until
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer, sse

pytestmark = pytest.mark.slow


async def test_a_pane_offers_the_setting_that_brings_probabilities(server, open_app):
    server.script("gpt-5.5", chat_answer("Hi"))
    async with open_app("openai:gpt-5.5", providers={"openai": {"base_url": server.url}}) as user:
        assert "n/a" in user.lines[user.find("temperature")[1]]
        assert "No probabilities" in user.text
        await user.ask()
        await user.click(" o probabilities")
        await user.wait_for_replies()
        assert server.posts[1].body["reasoning_effort"] == "none"
        assert server.posts[1].body["logprobs"] is True
        assert "(1.00)" in user.lines[user.find("temperature")[1]]


async def test_a_mode_or_a_prefill_that_no_model_has_is_not_offered(server, open_app):
    async with open_app("openai:m", providers={"openai": {"base_url": server.url}}) as user:
        assert "completion" not in user.text
        await user.press("f2", *["up"] * 4)
        await user.see("No prefill for pane 1.")


async def test_the_reasoning_control_is_there_only_where_it_exists(open_app):
    async with open_app("demo:bigram") as user:
        assert "reasoning" not in user.text
    async with open_app("lab:m") as user:
        await user.press("f2", *["down"] * 10, "right")
        assert user.workbench.params == {"reasoning_effort": "none"}


async def test_a_refused_parameter_is_greyed_with_the_servers_words(server, open_app):
    server.script("m", json_answer({"error": "temperature: unsupported"}, 400), chat_answer("Hi"))
    async with open_app("lab:m", temperature=0.5) as user:
        await user.ask()
        await user.press("f2")
        assert any("temperature" in line and "n/a" in line for line in user.lines)
        await user.see("Not sent: the server refused it")


async def test_reasoning_folds_as_the_answer_begins_and_calls_are_shown(server, open_app):
    answer = threading.Event()
    thought = sse({"choices": [{"delta": {"reasoning": "Pondering"}}]})
    rest = {
        "refusal": "Not that.",
        "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}],
    }
    server.script(
        "m",
        Answer(
            [
                thought,
                answer,
                chat_chunk("Yes", 0.5),
                sse({"choices": [{"delta": rest}]}),
                chat_end(),
            ]
        ),
    )
    async with open_app("lab:m") as user:
        await user.press("a", "enter")
        await user.see("Pondering")
        answer.set()
        await user.see("Pondering", absent=True)
        await user.see("→ look")
        await user.see("Refused: Not that.")
        await user.click("▸ reasoning")
        await user.see("Pondering")
        await user.press("t")
        await user.see("Pondering", absent=True)


async def test_a_key_entered_in_the_app_is_used_at_once_and_never_shown(server, open_app):
    server.script("m", json_answer({"error": "who?"}, 401), chat_answer("Welcome"))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.click("k enter a key")
        await user.press(*"sk-typed")
        assert "sk-typed" not in user.text
        await user.press("enter")
        await user.see("The key is in")
        await until(lambda: user.app.screen is user.main)
        await user.press("r")
        await user.see("Welcome")
        assert server.posts[1].headers["authorization"] == "Bearer sk-typed"


async def test_the_picker_asks_a_provider_only_once_it_is_set_up_or_opened(
    server, open_app, monkeypatch
):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script("/v1/models", json_answer({"data": [{"id": "big-qwen"}]}))
    server.script("/api/tags", json_answer({"models": [{"name": "gemma3:4b"}, {"name": "other"}]}))
    async with open_app("demo:bigram", size=(120, 40)) as user:
        await user.press("ctrl+n")
        await user.see("lab:big-qwen")
        assert "/api/tags" not in [seen.path for seen in server.seen]
        await user.press(*"openai", "enter")
        await user.see("Key for openai")
        await user.press("escape", "ctrl+u", *"ollama", "enter")
        await user.see("ollama:gemma3:4b")
        assert "probabilities" in user.lines[user.find("ollama:gemma3:4b")[1]]
        await user.press(*"gem", "enter")
        await until(lambda: str(user.panes[-1].model) == "ollama:gemma3:4b")


@pytest.mark.models
async def test_one_model_under_two_providers_is_told_apart(open_app, fetch):
    fetch(SMOL)
    half = {"half": {"kind": "transformers", "dtype": "bfloat16"}}
    models = (f"transformers:{SMOL}", f"half:{SMOL}")
    async with open_app(*models, size=(160, 30), providers=half) as user:
        await user.see("1 transformers:SmolLM2-135M-Instruct")
        await user.see("2 half:SmolLM2-135M-Instruct")
        await user.press("tab", "w")
        await user.see("1 SmolLM2-135M-Instruct")
