"""Branching, scoring, the lens and batches, with real models."""

import math

import numpy as np
import pytest
import pytest_asyncio
import torch
import transformers

from playground.core.conversation_tree import Turn
from playground.core.events import PartDelta, Token
from playground.core.messages import PartKind
from playground.core.request import Mode
from playground.core.token_place import ANSWER, TokenPlace
from playground.session import branching, scoring
from playground.session.conversation import follow_up
from playground.session.lens import distributions
from tests.support.bench import SMOL, ask, make_workbench, reply_of, start, until, workers

pytestmark = [pytest.mark.models, pytest.mark.asyncio(loop_scope="module")]

GPT2, T5 = "distilbert/distilgpt2", "google/flan-t5-small"
TEXT = "The café at 東京 sold 12 buns.\n\n  Nobody knew why 😀"
STORY = "Tell me a story about the sea."


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared():
    workbench = make_workbench(
        providers={"exact": {"kind": "transformers", "device": "cpu", "dtype": "float32"}}
    )
    yield workbench
    await workbench.aclose()


@pytest.fixture(params=["transformers", "llama"])
def model(request):
    return (
        f"exact:{SMOL}"
        if request.param == "transformers"
        else f"llama:{request.getfixturevalue('exact_gguf')}"
    )


@pytest.fixture
def using(shared, fetch):
    def configure(*models, mode=Mode.CHAT, **params):
        shared.panes.clear()
        for each in models:
            shared.add(shared.registry.resolve(each))
        shared.mode, shared.params = mode, {"temperature": 0, "max_tokens": 12} | params
        return shared

    return configure


def figures(reply):
    return [token.logprob for token in reply.tokens]


def teacher_forced(folder, text, last=None):
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    ids = ids[:, -last:] if last else ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].tolist()


async def scored(workbench, text):
    scoring.score_text(workbench, text)
    await workbench.wait()
    assert workbench.panes[0].reply.error is None
    return workbench.panes[0].reply


async def test_branching_on_the_chosen_token_gives_the_original_from_the_cache(model, using):
    workbench = using(model, repetition_penalty=1.0, presence_penalty=0.1)
    original, pane = await ask(workbench, STORY), workbench.panes[0]
    workbench.params["max_tokens"] = 7
    row = original.tokens[4].rank - 1
    again = branching.branch(workbench, pane, pane.tree.current, TokenPlace(ANSWER, 4), row).reply
    await workbench.wait()
    assert [token.id for token in again.tokens] == [token.id for token in original.tokens]
    assert figures(again) == pytest.approx(figures(original), abs=0.01)
    assert again.usage.cached_tokens == original.usage.prompt_tokens + 3


async def test_typed_text_is_rated_and_a_continuation_is_the_longer_reply(model, using):
    workbench = using(model)
    long, pane = await ask(workbench, STORY), workbench.panes[0]
    workbench.params["max_tokens"] = 6
    await ask(workbench, STORY)
    continued = branching.continue_reply(workbench, pane, pane.tree.current)
    await workbench.wait()
    assert (continued.reply.text, continued.reply.token_count) == (long.text, 12)
    typed = branching.branch(workbench, pane, continued, TokenPlace(ANSWER, 3), " purple 東").reply
    await workbench.wait()
    assert typed.text.startswith("".join(long.tokens.texts[:3]) + " purple 東")
    assert typed.tokens[3].logprob < -5


async def test_a_follow_up_reads_only_what_is_new(model, using):
    workbench = using(model, max_tokens=4)
    first = await ask(workbench, "Tell me about the sea. " * 30)
    follow_up(workbench, "More.")
    await workbench.wait()
    assert workbench.panes[0].reply.usage.cached_tokens >= first.usage.prompt_tokens


async def test_a_score_is_one_teacher_forced_pass(model, using, smol):
    text = TEXT * 13  # more than one chunk
    reply, expected = await scored(using(model), text), teacher_forced(smol, text)
    assert (reply.text, reply.tokens[0].logprob) == (text, None)
    allowed = 0.02 if model.startswith("exact") else 0.1  # llama.cpp's cache is in half precision
    assert sum(figures(reply)[1:]) == pytest.approx(sum(expected), abs=allowed)
    assert reply.perplexity == pytest.approx(math.exp(-np.mean(expected)), rel=1e-3)
    bits = -sum(expected) / math.log(2)
    assert reply.bits_per_byte == pytest.approx(bits / len(text[3:].encode()), rel=1e-3)


async def test_a_text_longer_than_the_context_goes_in_windows(using, fetch):
    text = " ".join(f"item {n}" for n in range(550))
    reply = await scored(using(f"exact:{GPT2}", top_n=1), text)
    assert (reply.text, figures(reply).count(None)) == (text, 1)
    assert "windows of 1024" in reply.notices[-1]
    past = len(reply.tokens) - 1025
    expected = teacher_forced(fetch(GPT2), text, last=past + 512)[-past:]
    assert figures(reply)[-past:] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", [SMOL, T5])
async def test_a_model_scores_its_own_reply_as_it_wrote_it(name, using):
    workbench = using(f"exact:{name}")
    reply, pane = (
        await ask(workbench, "Translate to German: The house is small."),
        workbench.panes[0],
    )
    score = scoring.cross_score(workbench, pane, pane.tree.current, pane)
    await workbench.wait()
    assert (score.text, figures(score)) == (reply.text, pytest.approx(figures(reply), abs=1e-3))


async def test_a_tokenizer_that_cannot_spell_the_text_says_so(using):
    assert "cannot spell" in (await scored(using(f"exact:{T5}"), TEXT)).notices[-1]


async def test_the_lens_gets_the_whole_distribution(model, using):
    workbench = using(model)
    reply = await ask(workbench, STORY)
    spreads = distributions(workbench, reply, reply.tokens[5], lambda: [*reply.tokens][:5])
    guessed, known = [spread async for spread in spreads]
    assert (guessed.exact, known.exact, len(known.logprobs)) == (False, True, 49152)
    entropy = -float(np.sum(np.exp(known.logprobs) * known.logprobs))
    assert entropy == pytest.approx(reply.tokens[5].entropy, abs=0.01)


@pytest.mark.parametrize("name", [SMOL, GPT2])
async def test_in_a_batch_each_pane_gets_what_it_would_alone(name, using):
    own = [{"seed": 1, "max_tokens": 5}, {"seed": 2, "top_k": 3}, {"temperature": 0}]
    systems = ["", "Be brief, and speak like a sailor would.", "Hi."]
    workbench = using(*[f"exact:{name}"] * 4, temperature=1, max_tokens=16, logit_bias={2: -100.0})
    *kept, cancelled = workbench.panes
    for pane, overrides, system in zip(kept, own, systems, strict=True):
        pane.overrides, pane.system = overrides, system
    ends = [0, 2] if name == SMOL else [50256]  # banned, or it may end before its cancel
    cancelled.overrides = {"max_tokens": 500, "seed": 3, "logit_bias": dict.fromkeys(ends, -100.0)}
    start(workbench, STORY)
    await until(lambda: len(cancelled.reply.tokens) > 7, timeout=120)
    cancelled.cancel()
    await workbench.wait()
    for pane, together in [(pane, pane.reply) for pane in kept]:
        workbench.panes[:] = [pane]
        alone = await ask(workbench, STORY)
        assert alone.text == together.text
        assert figures(alone) == pytest.approx(figures(together), abs=1e-3)


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("Qwen2", {}),
        ("Mistral", {"sliding_window": 8}),
        ("Gemma2", {"sliding_window": 8, "head_dim": 8}),
    ],
)
async def test_other_families_batch_and_branch_or_fall_back(family, more, using, smol, tmp_path):
    """Random weights, for biases, sliding windows and another kind of norm."""
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "vocab_size": 49152,
    }
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, **more}
    torch.manual_seed(0)
    made = getattr(transformers, f"{family}ForCausalLM")(
        getattr(transformers, f"{family}Config")(**sizes)
    )
    for weights in made.parameters():
        weights.data.normal_(0, 0.3)
    made.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(smol).save_pretrained(tmp_path)

    workbench = using(
        *[f"exact:{tmp_path}"] * 2, mode=Mode.COMPLETION, logit_bias={1: -99.0, 2: -99.0}
    )
    prompt, pane = "word " * 140 + "end", workbench.panes[0]
    await ask(workbench, prompt)
    reply = branching.branch(workbench, pane, pane.tree.current, TokenPlace(ANSWER, 3), 1).reply
    await workbench.wait()
    written = reply.tokens.ids_before(len(reply.tokens))
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(prompt).input_ids + written
    with torch.no_grad():
        rows = made.eval()(torch.tensor([ids])).logits[0, -len(written) - 1 : -1].log_softmax(-1)
    expected = sum(row[token].item() for row, token in zip(rows, written, strict=True))
    assert sum(figures(reply)) == pytest.approx(expected, abs=0.01)
    workbench.registry.release(pane.model)


async def test_a_worker_killed_while_it_loads_fails_its_pane_and_the_next_run_works(using):
    others = set(workers())
    workbench = using(f"transformers:{GPT2}", f"exact:{SMOL}", max_tokens=2)
    doomed, bystander = workbench.panes
    doomed.describe()
    await workbench.wait()
    (worker,) = set(workers()) - others
    start(workbench)
    await until(lambda: any("torch" in part.path for part in worker.memory_maps()))
    worker.kill()
    await workbench.wait()
    assert ("was killed" in doomed.reply.error.message, bystander.status) == (True, "completed")
    assert (await ask(workbench)).status == "completed"


@pytest.mark.parametrize("closed", [False, True])
async def test_a_thought_is_taken_up_only_if_it_was_left_open(closed, using, smol):
    workbench = using(f"exact:{SMOL}", max_tokens=3, logit_bias={2: -100.0})
    reply, pane = reply_of(model=f"exact:{SMOL}"), workbench.panes[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    for text, shown in (("<think>", ""), ("Let", "Let"), (" me", " me"), ("</think>" * closed, "")):
        for token_id in tokenizer(text).input_ids:
            token = Token(shown, id=token_id, span=1)
            reply.apply(PartDelta(PartKind.REASONING, token, span=1), now=0.0)
    reply.cancel()
    after = branching.continue_reply(workbench, pane, pane.tree.add(Turn(reply))).reply
    await workbench.wait()
    assert (bool(after.text), after.reasoning_text != "Let me") == (closed, not closed)
