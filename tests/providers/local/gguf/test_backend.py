"""GGUF through llama-cpp-python, in the real worker."""

from dataclasses import replace

import httpx2
import pytest

from playground.client.directory import models_of
from playground.core.request import Mode
from tests.conftest import llama_server_program, need_llama, serving
from tests.providers.local.test_hub import serve
from tests.support.bench import ask, start, until
from tests.support.server import json_answer

pytestmark = pytest.mark.models

QUESTION = "What is the capital of France?"


@pytest.fixture
def gguf(request):
    need_llama()
    return request.getfixturevalue("smol_gguf")


@pytest.mark.parametrize(
    ("mode", "prompt"), [("chat", QUESTION), ("completion", "One, two, three,")]
)
async def test_logprobs_agree_with_llama_servers(mode, prompt, gguf, llama_server, bench):
    providers = {"llama-server": {"base_url": llama_server}}
    workbench = bench(
        f"llama:{gguf}", "llama-server:smol", providers=providers, temperature=0, max_tokens=7
    )
    workbench.mode = Mode(mode)
    ours, theirs = await ask(workbench, prompt), workbench.panes[1].reply
    assert (ours.text, replace(ours.usage, guessed_tokens=None)) == (theirs.text, theirs.usage)
    assert [t.logprob for t in ours.tokens] == pytest.approx(
        [t.logprob for t in theirs.tokens], abs=0.1
    )


async def test_a_long_reply_agrees_too_where_no_quantisation_adds_noise(exact_gguf, bench):
    with serving(llama_server_program(), exact_gguf) as url:
        providers = {"llama-server": {"base_url": url}}
        workbench = bench(
            f"llama:{exact_gguf}",
            "llama-server:m",
            providers=providers,
            temperature=0,
            max_tokens=40,
        )
        ours, theirs = await ask(workbench, "Why is the sky blue?"), workbench.panes[1].reply
    assert (ours.text, len(ours.tokens)) == (theirs.text, 40)
    assert (
        max(abs(a.logprob - b.logprob) for a, b in zip(ours.tokens, theirs.tokens, strict=True))
        < 0.1
    )


async def test_panes_share_the_weights_but_not_their_state(gguf, bench):
    workbench = bench(*[f"llama:{gguf}"] * 3, temperature=1.2, seed=3, max_tokens=12)
    workbench.panes[2].overrides["seed"] = 4
    first = await ask(workbench, "Tell me a story.")
    assert first.text == workbench.panes[1].reply.text != workbench.panes[2].reply.text
    start(workbench, "word " * 3000)
    await until(lambda: workbench.panes[0].reply.usage.prompt_tokens)
    assert (await ask(workbench, "Tell me a story.")).text == first.text


@pytest.mark.parametrize(
    "template", ["Q: {prompt}\nA:", "{% for m in messages %}Q: {{ m.content }}\nA:{% endfor %}"]
)
async def test_an_alias_with_its_own_template_and_settings(template, gguf, bench):
    alias = {"path": str(gguf), "template": template, "context": 64}
    providers = {"llama": {"threads": 1, "gpu_layers": 0, "models": {"tiny": alias}}}
    workbench = bench("llama:tiny", providers=providers, temperature=0, max_tokens=8)
    chat = await ask(workbench, QUESTION)
    workbench.mode = Mode.COMPLETION
    assert list(chat.tokens) == list((await ask(workbench, f"Q: {QUESTION}\nA:")).tokens)
    assert "context holds 64" in (await ask(workbench, " word" * 99)).error.message
    workbench.truncate = True
    assert "the context holds 64" in (await ask(workbench, " word" * 99)).notices[0]


async def test_the_context_is_the_models_own_unless_its_name_sets_another(gguf, bench):
    workbench = bench(f"llama:{gguf}", f"llama:{gguf},context=40", max_tokens=1)
    own = await ask(workbench, " word" * 40)
    short = workbench.panes[1]
    assert (own.status, own.context_use[1]) == ("completed", 8192)
    assert "context holds 40" in short.reply.error.message
    assert short.title.endswith(" · context 40")


async def test_a_template_with_a_switch_for_thinking(gguf, bench):
    template = "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    workbench = bench(f"llama:{gguf}", providers={"llama": {"template": template}}, temperature=0)
    for effort, thinks in (("on", True), ("none", False)):
        workbench.params |= {"reasoning_effort": effort, "max_tokens": 8}
        reply = await ask(workbench)
        assert (bool(reply.reasoning), bool(reply.text)) == (thinks, not thinks)


async def test_files_in_a_folder_are_listed_and_found_by_name(gguf, bench):
    workbench = bench(
        f"llama:{gguf.name}", providers={"llama": {"folders": [str(gguf.parent)]}}, max_tokens=1
    )
    assert str(gguf) in [m.name for m in (await models_of(workbench.registry, "llama")).models]
    assert (await ask(workbench)).status == "completed"


async def test_a_file_on_the_hub(gguf, server, bench, home, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "hub"))
    data = gguf.read_bytes()
    server.script(
        "/api/models/us/tiny/tree/main",
        json_answer([{"type": "file", "path": "q8.gguf", "size": len(data)}]),
    )
    serve(server, "q8.gguf", data, [data])
    workbench = bench("llama:us/tiny/q8.gguf", "llama:us/tiny:q9.gguf", max_tokens=1)
    assert (await ask(workbench)).status == "completed"
    assert 'Did you mean "q8.gguf"' in workbench.panes[1].reply.error.message


@pytest.mark.parametrize(
    ("size", "words"), [(None, "There is no file"), (9, "cannot load"), (10**7, "cannot load")]
)
async def test_a_missing_or_truncated_file(size, words, gguf, bench, home):
    if size:
        with gguf.open("rb") as whole:
            (home / "m.gguf").write_bytes(whole.read(size))
    assert words in (await ask(bench("llama:./m.gguf"))).error.message


async def test_a_greedy_reply_under_dry_and_xtc_is_llama_servers(exact_gguf, bench):
    prompt = "red fish, blue fish, " * 5 + "red"
    settings = [{}, {"dry_multiplier": 2.0}, {"xtc_probability": 1.0, "xtc_threshold": 0.01}]
    workbench = bench(*[f"llama:{exact_gguf}"] * 3, temperature=0, max_tokens=12)
    workbench.mode = Mode.COMPLETION
    for pane, overrides in zip(workbench.panes, settings, strict=True):
        pane.overrides = overrides
    await ask(workbench, prompt)
    ours = [pane.reply.text for pane in workbench.panes]
    body = {"prompt": prompt, "n_predict": 12, "temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0}
    with serving(llama_server_program(), exact_gguf) as url:
        async with httpx2.AsyncClient(base_url=url, timeout=60) as server:
            theirs = [await server.post("/completion", json=body | each) for each in settings]
    assert ours == [answer.json()["content"] for answer in theirs]
    assert len(set(ours)) == 3
