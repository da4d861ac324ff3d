"""Completions, and scoring by `echo`."""

import json
import signal

import pytest

from playground.core.extras import is_installed
from tests.cli.test_run import run
from tests.conftest import need
from tests.support.bench import workers
from tests.support.requests import PORT

pytestmark = pytest.mark.slow

TEXT = "The keeper of the boats"


@pytest.mark.filterwarnings("ignore:deprecated")
def test_echo_scores_each_prompt_as_score_does(serve):
    complete = serve("-m", "demo:trigram").openai.completions.create
    answer = complete(
        model="trigram", prompt=[TEXT, "The sea"], echo=True, max_tokens=0, logprobs=2
    )
    (scored,) = json.loads(run("score", "-m", "demo:trigram", "--format", "json", TEXT).stdout)[
        "results"
    ]
    first, second = answer.choices
    assert (first.text, second.text, second.index) == (TEXT, "The sea", 1)
    assert first.logprobs.token_logprobs == [token["logprob"] for token in scored["tokens"]]
    assert first.logprobs.text_offset == [0, 3, 10, 13, 17]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (9, 0)


def test_a_stream_has_what_the_whole_answer_has(serve):
    served = serve("-m", "demo:trigram", "--label", "m")
    fields = {"prompt": TEXT, "echo": True, "logprobs": 1, "max_tokens": 4, "seed": 1, "stop": "zz"}
    (whole,) = served.post("completions", **fields).json()["choices"]
    *events, last = served.post("completions", stream=True, **fields).text.split("\n\n")[:-1]
    deltas = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
    assert (last, "".join(delta["text"] for delta in deltas)) == ("data: [DONE]", whole["text"])
    for name, values in whole["logprobs"].items():
        assert [v for d in deltas if d["logprobs"] for v in d["logprobs"][name]] == values
    assert [d["finish_reason"] for d in deltas] == [None] * 5 + ["length"]


def test_a_token_that_a_stop_cuts_is_listed_whole(serve):
    served = serve("-m", "demo:trigram", "--label", "m")
    fields = {"prompt": "The", "temperature": 0, "max_tokens": 1, "logprobs": 1}
    (whole,) = served.post("completions", **fields).json()["choices"]
    (cut,) = served.post("completions", stop=whole["text"][-1], **fields).json()["choices"]
    assert len(whole["text"]) > len(cut["text"]) > 0
    assert cut["logprobs"] == whole["logprobs"]


def test_the_end_token_is_the_last_entry_after_an_echo(serve):
    fields = {"prompt": TEXT, "echo": True, "logprobs": 1, "max_tokens": 1, "logit_bias": {0: 100}}
    (choice,) = (
        serve("-m", "demo:trigram", "--label", "m").post("completions", **fields).json()["choices"]
    )
    assert (choice["text"], choice["logprobs"]["tokens"][-2:]) == (TEXT, [" boats", "<end>"])


def test_a_dead_worker_fails_only_its_own_request(serve):
    served = serve("-m", "demo:trigram", "--label", "m", "-m", "demo:bigram")
    (worker, _) = sorted(
        workers(served.process.pid), key=lambda each: (each.create_time(), each.pid)
    )
    body = {
        "model": "m",
        "prompt": "The",
        "stream": True,
        "n": 100,
        "max_tokens": 4000,
        "logit_bias": {0: -100},
    }
    with served.http.stream("POST", "completions", json=body) as response:
        worker.send_signal(signal.SIGKILL)
        assert "was killed" in [*filter(None, response.iter_lines())][-1]
    assert [served.post(model=name, max_tokens=1).status_code for name in ("m", "bigram")] == [
        200
    ] * 2


def test_the_tokens_of_echoed_ids_spell_the_text_though_the_first_has_a_space(serve):
    fields = {"echo": True, "logprobs": 0, "max_tokens": 1, "temperature": 0}
    answer = serve("-m", "demo:trigram", "--label", "m").post(
        "completions", prompt=[3, 102], **fields
    )
    (choice,) = answer.json()["choices"]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert (tokens[:2], offsets) == ([" He", " lamp"], [0, 3, 8])
    assert "".join(tokens) == choice["text"]


@pytest.mark.models
@pytest.mark.parametrize("backend", ["transformers", "llama"])
def test_token_ids_get_an_entry_each_with_a_plain_passs_logprob(backend, smol, serve, request):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    need(is_installed(backend), "llama-cpp-python is not installed (make llama)")
    model = smol if backend == "transformers" else request.getfixturevalue("exact_gguf")
    served, tokenizer = (
        serve("-m", f"{backend}:{model}", "--label", "m"),
        AutoTokenizer.from_pretrained(smol),
    )
    # Not as the tokenizer would spell it, and with characters that take several tokens.
    ids = [*tokenizer.encode("The ke"), *tokenizer.encode("e"), *tokenizer.encode("per 🦀 語 said")]
    with torch.no_grad():
        plain = AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)(torch.tensor([ids]))
    rows = plain.logits[0].log_softmax(-1)
    expected = [
        *(rows[at, token].item() for at, token in enumerate(ids[1:])),
        rows[-1].max().item(),
    ]

    fields = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    for choice in served.post("completions", prompt=[ids, ids], **fields).json()["choices"]:
        first, *logprobs = choice["logprobs"]["token_logprobs"]
        assert (first, logprobs) == (None, pytest.approx(expected, abs=0.03))
        assert choice["text"].startswith("The keeper 🦀 語 said")
        assert "bytes:\\xa6" in choice["logprobs"]["tokens"]

    form = {"type": "json_schema", "json_schema": {"name": "p", "schema": PORT}}
    answer = served.chat(response_format=form, temperature=0, max_tokens=60).choices[0]
    assert list(json.loads(answer.message.content)) == ["port"]
    for wrong, code in (
        ({"prompt": [10**6]}, None),
        ({"prompt": "word " * 9000}, "context_length_exceeded"),
    ):
        for more in ({}, fields):
            refused = served.post("completions", **wrong, **more)
            assert (refused.status_code, refused.json()["error"]["code"]) == (400, code)
