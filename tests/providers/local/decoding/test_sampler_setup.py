"""Bias by text, on the demo's vocabulary and on a real one through both backends."""

import pytest

from playground.providers.local.decoding.generate import settle_params
from playground.providers.local.demo.backend import DemoLoader
from playground.providers.local.gguf.loader import LlamaLoader
from tests.conftest import need_llama
from tests.support.bench import ask
from tests.support.plain_pass import loaded


@pytest.fixture(scope="module", params=["transformers", "llama"])
def backend(request, smol):
    if request.param == "llama":
        need_llama()
        yield LlamaLoader(str(request.getfixturevalue("smol_gguf")), {}, {}, []).load(print)
    else:
        with loaded(smol) as backend:
            yield backend


def settled(backend, by_text, **params):
    params, notices = settle_params({"bias_text": by_text, **params}, backend)
    biases = {backend.piece(t, False).decode(): bias for t, bias in params["logit_bias"].items()}
    return biases, " ".join(notice.text for notice in notices)


@pytest.mark.models
@pytest.mark.parametrize(
    ("by_text", "biases", "words"),
    [
        ({" Paris": -100}, {" Paris": -100}, ""),
        ({"<|im_end|>": 3, "<|im_start|>": -9}, {"<|im_end|>": 3, "<|im_start|>": -9}, ""),
        ({"The": -100}, {"The": -100, " The": -100}, 'also applies to " The"'),
        ({"The": -100, " The": 0}, {"The": -100, " The": 0}, ""),
        ({"The": 5}, {"The": 5}, 'does not apply to " The"'),
        ({" New York": -2}, {" New": -2}, 'its tokens: " New" " York"'),
    ],
)
def test_a_bias_applies_to_its_token_and_a_notice_names_any_other(by_text, biases, words, backend):
    found, notices = settled(backend, by_text)
    assert found == biases
    assert words in notices if words else not notices


def test_text_and_id_add_up_but_nothing_lifts_a_ban():
    demo = DemoLoader("bigram").load(print)
    [(the, _)] = demo.split(" the", False)
    assert settled(demo, {" the": 2}, logit_bias={the: 3, 0: 1})[0] == {" the": 5, "<end>": 1}
    assert settled(demo, {" the": -100}, logit_bias={the: 50})[0] == {" the": -100}


async def test_a_reply_obeys_and_says_what_was_left_out(bench):
    by_text = {"keeper": 100.0, "<end>": -100.0, "zebra": 5.0}
    reply = await ask(bench("demo:bigram", max_tokens=3, bias_text=by_text, dry_base=2.0))
    assert reply.text == "keeper keeper keeper"
    assert reply.notices == [
        "DRY base does nothing until DRY is set.",
        'The text bias on "keeper" applies to " keeper": this model has the word only with a '
        "leading space.",
        'The text bias on "zebra" was left out, since this model has no token that begins it.',
    ]
