"""Faults planted in real files and real servers each get one finding. Healthy pairs get none."""

import os
import shutil

import pytest

import playground
from tests.conftest import llama_server_program, need, need_llama
from tests.support.faults import CASES, HEALTHY, pair_of, workshop
from tests.support.hidden_servers import as_vllm, disguised, unnamed

pytestmark = pytest.mark.models

# A server's pair takes up to a minute, and other cases cover the stages of these.
ONLY_IN_THE_BENCHMARK = {
    "llama-server", "llama-server against its file", "--chat-template", "--no-prefill-assistant",
    "--override-kv", "--rope-scale", "--cache-type-k", "--repeat-penalty", "a doubled BOS",
    "PARAMETER stop", "no repeat_penalty", "no SYSTEM",
}  # fmt: skip


@pytest.fixture
def shop(smol, home):
    need_llama()
    ollama = need(
        os.environ.get("OLLAMA") or shutil.which("ollama"),
        "ollama is not on PATH, and OLLAMA does not name it (see docs/development.md)",
    )
    with workshop(smol, home / "shop", llama_server_program(), ollama) as made:
        yield made


def verify(shop, reference, model, *prompt, **options):
    with playground.Client(shop.config) as client:
        return client.verify(reference, model, *prompt, **options).results[0]


@pytest.mark.parametrize("name", [name for name in CASES if name not in ONLY_IN_THE_BENCHMARK])
def test_a_fault_is_one_finding_and_a_healthy_pair_has_none(name, shop):
    case = CASES[name]
    result = verify(shop, *pair_of(case, shop))
    if name in HEALTHY:
        assert (result.verdict, result.findings) == ("same", []), result.summary
    else:
        assert [each.stage for each in result.findings] == [case.stage], result.findings
        assert case.words in result.findings[0].message


def test_another_model_is_named_as_one(shop, fetch):
    result = verify(
        shop, f"transformers:{shop.original}", f"transformers:{fetch('distilbert/distilgpt2')}"
    )
    assert [each.stage for each in result.findings] == ["tokens"]
    assert "another model" in result.summary


def test_a_request_of_the_users_is_compared_and_its_parameters_are_no_defaults(shop):
    reference = shop.checkpoint(generation_config={"do_sample": True, "temperature": 0.2})
    result = verify(shop, reference, shop.gguf(), "Count:\n\n1. one", temperature=0)
    assert result.verdict == "same", result.summary
    assert any("On your request" in note for note in result.notes)
    assert any("tokenizer.json" in note for note in result.notes)


@pytest.mark.parametrize(
    ("disguise", "flags", "kind", "verdict", "words"),
    [
        (
            unnamed,
            ["--chat-template", "chatml", "-c", "512"],
            "Q8_0",
            "differs",
            "default system prompt",
        ),
        (as_vllm, [], "Q8_0", "same", "Nothing differs but rounding"),
        (as_vllm, [], "Q4_0", "unknown", "so can other weights"),
    ],
)
def test_a_server_that_hides_things_gets_no_all_clear_for_them(
    disguise, flags, kind, verdict, words, shop
):
    # The stand-in for vLLM needs a request for each token, so its text is kept short.
    reference = f"transformers:{shop.original}" + ",context=160" * (disguise is as_vllm)
    server = shop.llama_server("--threads", "1", *flags, file=shop.gguf(kind=kind))
    with disguised(shop, server, disguise) as model:
        result = verify(shop, reference, model)
    assert (result.verdict, words in result.summary) == (verdict, True), result.summary
    stages = [each.stage for each in result.findings]
    assert stages == ["template", "context"] * bool(flags), [f.message for f in result.findings]
    assert "sampler" in [each.stage for each in result.unchecked]
