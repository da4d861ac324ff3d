"""A server's model reads the prompt that was meant, when it writes and when it scores."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2
import psutil
import pytest

from playground import ModelError
from tests.conftest import llama_server_program, serving
from tests.support.server import chat_answer, json_answer

# Its generation prompt has an empty thought, which its finished turns lack.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
)


def rendered(body):
    text = "".join(f"<{each['role']}>{each['content']}" for each in body["messages"])
    return text if body.get("continue_final_message") else f"{text}<assistant><think></think>"


def words(text):
    return re.findall(r"<[^<>]+>| ?[^<\s]+|\s", text)


def test_vllm_scores_after_the_generation_prompt(server, python_client):
    vocabulary = []

    def tokenize(seen):
        spelt = words(seen.body["prompt"] if "prompt" in seen.body else rendered(seen.body))
        vocabulary.extend(spelt)
        names = [word.replace(" ", "Ġ") for word in spelt]
        return json_answer({"tokens": [*map(vocabulary.index, spelt)], "token_strs": names})

    def rate(seen):
        places = [{str(n): {"logprob": -len(vocabulary[n])}} for n in seen.body["prompt"][1:]]
        return json_answer({"choices": [{"prompt_logprobs": [None, *places]}]})

    server.script("/v1/models", json_answer({"data": [{"id": "m", "owned_by": "vllm"}]}))
    server.script("/tokenize", tokenize)
    server.script("/v1/completions", rate)
    score = python_client().score("lab:m", "Yes indeed", "Well?", reasoning_effort="low")
    read = "".join(vocabulary[n] for n in server.posts[-1].body["prompt"])
    assert read == "<user>Well?<assistant><think></think>Yes indeed"
    assert [(token.text, token.logprob) for token in score.tokens] == [("Yes", -3), (" indeed", -7)]
    assert server.posts[0].body["reasoning_effort"] == "low"


def test_another_server_with_such_a_template_gives_no_score(server, python_client):
    def rate(seen):
        places = [{"1": {"logprob": -1, "decoded_token": w}} for w in words(rendered(seen.body))]
        return json_answer({"prompt_logprobs": places})

    server.script("m", rate)
    with pytest.raises(ModelError, match="formats a finished turn differently"):
        python_client().score("lab:m", "Yes", "Well?")


def test_a_prompt_is_not_lost_to_a_later_window(server, python_client):
    server.script("m", json_answer({"error": {"message": "maximum context length is 99"}}, 400))
    with pytest.raises(ModelError, match="context length"):
        python_client().score("lab:m", " word" * 999, "Count:", mode="completion")
    assert len(server.posts) == 1


def test_parts_of_characters_in_latin_1_are_rated(server, python_client):
    pieces = [b"I", b" love", b" \xf0\x9f", b"\xa6", b"\x99", b" caf", b"\xc3\xa9", b" \xe9\xbe"]
    pieces += [b"\x98", b" too", b"!"]
    whole = [piece.decode(errors="ignore").encode() == piece for piece in pieces]
    tokens = [p.decode("utf-8" if ok else "latin-1") for p, ok in zip(pieces, whole, strict=True)]
    logprobs = {"tokens": tokens, "token_logprobs": [None] + [-1] * 10}
    logprobs["top_logprobs"] = [None, *({token: -1} for token in tokens[1:])]
    choice = {"text": b"".join(pieces).decode(), "logprobs": logprobs}
    server.script("m", json_answer({"choices": [choice]}))
    score = python_client().score("lab:m", "I love 🦙 café 龘 too")
    assert [(token.text, token.logprob) for token in score.tokens[1:]] == [
        (" love", -1), (" 🦙", -3), (" caf", -1), ("é", -1), (" 龘", -2), (" too", -1),
    ]  # fmt: skip
    assert score.tokens[2].top[0].text == " \\xf0\\x9f"


def test_drys_whole_context_is_sent_to_llama_server_as_a_number(server, python_client):
    server.script("/v1/models", json_answer({"data": [{"id": "m", "owned_by": "llamacpp"}]}))
    settings = {"params": {}, "n_ctx": 512}
    server.script("/props", json_answer({"default_generation_settings": settings}))
    server.script("/v1/chat/completions", chat_answer("Hi"))
    python_client().generate("lab:m", "Hi", dry_multiplier=1, dry_penalty_last_n=-1)
    assert server.posts[0].body["dry_penalty_last_n"] == 512


@contextmanager
def routing(folder):
    """llama-server as a router, which starts a server of its own for each model."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--models-dir", folder, "--host", "127.0.0.1", "--port", str(port), "-c", "512"]
    router = psutil.Popen([llama_server_program(), *options], stderr=subprocess.DEVNULL)
    try:
        while router.poll() is None:
            with suppress(httpx2.ConnectError):
                httpx2.get(f"http://127.0.0.1:{port}/health")
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        for process in (*router.children(), router):
            process.kill()
        router.wait()


@pytest.fixture
def real(python_client):
    def client(url):
        return python_client(real={"kind": "openai-compatible", "base_url": url})

    return client


@pytest.mark.models
def test_llama_server_scores_a_reply_after_its_generation_prompt(exact_gguf, real):
    with serving(llama_server_program(), exact_gguf, "--chat-template", TEMPLATE) as url:
        client, prompt = real(url), "What is the capital of France?"
        reply = client.generate("real:m", prompt, temperature=0, max_tokens=4)
        score = client.score("real:m", reply.text, prompt)
    assert score.usage.prompt_tokens == reply.usage.prompt_tokens
    written = pytest.approx([token.logprob for token in reply.tokens], abs=0.03)
    assert [token.logprob for token in score.tokens] == written


@pytest.mark.models
def test_a_reply_that_shifted_llama_servers_context_fails(exact_gguf, real):
    with serving(llama_server_program(), exact_gguf, "-c", "256", "--context-shift") as url:
        asked = {"mode": "completion", "max_tokens": 12, "logit_bias": {2: -100}}
        with pytest.raises(ModelError, match="262 tokens, and the context holds 256"):
            real(url).generate("real:m", " word" * 250, **asked)


@pytest.mark.models
def test_a_model_behind_llama_servers_router_has_its_own_context(exact_gguf, real, tmp_path):
    (folder := tmp_path / "models").mkdir()
    (folder / "smol.gguf").symlink_to(exact_gguf)
    with routing(folder) as url:
        client = real(url)
        client.generate("real:smol", "Hi", max_tokens=1)
        reply = client.generate("real:smol", "Hi", max_tokens=999, stop=" ")
    assert "lowered from 999 to 512" in reply.notices[0]
