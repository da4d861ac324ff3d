"""A model that the user's program holds is used as it is, and left as it was."""

import gc
import random
import re
import weakref
from pathlib import Path

import pytest

import playground
from tests.support.training import chat, labelled, plain_loss, tiny_pair

pytestmark = pytest.mark.slow

ROWS = [chat("Hi", "Ahoy"), chat("Ho", "Calm sea")]
TEXT = "The sea is calm"


@pytest.fixture
def pair(home):
    return tiny_pair(home / "tiny", attention_dropout=0.5)


@pytest.fixture
def client(python_client):
    return python_client()


def adapted(model):
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_dropout=0.5)
    return peft.get_peft_model(model, config)


def plain_logprobs(model, tokenizer, written=()):
    import torch

    ids, was_training = torch.tensor([[*tokenizer(TEXT)["input_ids"], *written]]), model.training
    with torch.no_grad():
        rows = model.eval()(input_ids=ids).logits[0, :-1].log_softmax(-1)
    model.train(was_training)
    return pytest.approx(rows.gather(1, ids[0, 1:, None])[:, 0].tolist(), abs=1e-3)


def scored(client, model):
    return [token.logprob for token in client.score(model, TEXT).tokens[1:]]


def state_of(model):
    import numpy as np
    import torch

    modules = [
        (m.training, type(m), [*vars(m)], [*m._forward_hooks], [*m._forward_pre_hooks])
        for m in model.modules()
    ]
    weights = [
        (w.data_ptr(), w._version, w.requires_grad, w.grad is not None and w.grad.sum().item())
        for w in model.parameters()
    ]
    chance = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    settings = torch.is_grad_enabled(), torch.get_num_threads(), model.config.to_dict()
    return modules, weights, chance, settings


def step(model, tokenizer):
    import torch

    inputs = {name: torch.tensor([ids]) for name, ids in labelled(tokenizer, ROWS[0]).items()}
    model(**inputs).loss.backward()
    torch.optim.SGD([w for w in model.parameters() if w.requires_grad], 0.1).step()


@pytest.mark.parametrize("wrap", [lambda model: model, adapted])
def test_each_training_step_is_seen_and_the_model_is_left_as_it_was(wrap, pair, client):
    model, tokenizer = pair = wrap(pair[0]).train(), pair[1]
    model.get_input_embeddings().eval().register_forward_hook(lambda *_: None)
    seen = []
    for _ in range(2):
        step(model, tokenizer)
        before = state_of(model)
        seen.append(scored(client, pair))
        reply = client.generate(pair, TEXT, mode="completion", temperature=0, max_tokens=4)
        client.why(pair, "Hi. Ho.", reply="Ahoy")
        loss = client.loss(pair, ROWS)
        assert state_of(model) == before
        written = [token.id for token in reply.tokens]
        assert [*seen[-1], *(t.logprob for t in reply.tokens)] == plain_logprobs(*pair, written)
        assert loss.rows[0].loss == pytest.approx(
            plain_loss(model.eval(), *pair[1:], ROWS[0]), 1e-3
        )
        model.train()
    assert seen[0] != pytest.approx(seen[1], abs=1e-3)


def test_an_error_in_a_pass_leaves_the_model_as_it_was(pair, client):
    model = adapted(pair[0]).train()

    def fail(*_):
        raise RuntimeError("a hook of the user's")

    hook, before = model.get_output_embeddings().register_forward_hook(fail), state_of(model)
    with pytest.raises(playground.ModelError, match="a hook of the user's"):
        client.generate(playground.without_adapter(model, pair[1]), "Hi")
    assert state_of(model) == before
    hook.remove()
    assert scored(client, (model, pair[1])) == plain_logprobs(model, pair[1])


def test_an_adapter_is_compared_with_its_own_base(pair, client):
    expected = plain_logprobs(*pair)
    model, tokenizer = adapted(pair[0]).train(), pair[1]
    base, before = playground.without_adapter(model, tokenizer), state_of(model)
    assert scored(client, base) == expected
    diff = client.diff(base, [(model, tokenizer), base], TEXT)
    assert [each.kl.mean > 1e-3 for each in diff.results] == [True, False]
    assert state_of(model) == before


@pytest.mark.parametrize("start", ["pissa", "olora"])
def test_an_adapter_that_took_from_its_base_has_none(start, pair, client):
    import peft

    model = peft.get_peft_model(pair[0], peft.LoraConfig(r=2, init_lora_weights=start))
    with pytest.raises(playground.UsageError, match="the base is gone"):
        client.score(playground.without_adapter(model, pair[1]), TEXT)


def test_the_client_does_not_keep_the_model_alive(home, client):
    pair = tiny_pair(home / "tiny")
    client.generate(pair, "Hi", max_tokens=2)
    model = weakref.ref(pair[0])
    del pair
    while model() is not None:
        gc.collect()
    assert model() is None


@pytest.mark.parametrize("swap", [lambda m, t: (t, m), lambda m, t: (m.model, t)])
def test_a_wrong_pair_is_refused(swap, pair, client):
    with pytest.raises(playground.UsageError):
        client.generate(swap(*pair), "Hi")


def test_every_result_gives_records_and_tinted_text(pair, client, home):
    import pandas as pd

    other = tiny_pair(home / "other", 1)
    results = [
        client.generate(pair, "Hi", max_tokens=4, seed=1),
        client.score(pair, "<b>calm</b>"),
        client.why(pair, "Hi. <b>Ho</b>.", reply="Ahoy"),
        client.diff(pair, other, "<b>calm</b>"),
        client.loss(pair, [chat("<b>Hi</b>", "Ahoy")]),
    ]
    for result in results:
        frame, page = pd.DataFrame(result.records()), result._repr_html_()
        assert len(frame) >= 2
        assert not frame.map(lambda cell: isinstance(cell, dict)).any(axis=None)
        assert ("background" in page, "<b>calm" in page, "<b>H" in page) == (True, False, False)


def test_the_callback_in_the_docs_runs_a_suite_in_a_real_training_loop(pair, home):
    import transformers

    page = (Path(__file__).parents[2] / "docs/in-memory.md").read_text()
    (code,) = (each for each in re.findall(r"(?s)```py\n(.*?)```", page) if "class " in each)
    (home / "rows.csv").write_text("prompt,answer\nHi,Ahoy\n")
    (home / "suite.toml").write_text(
        'version = 1\ndata = "rows.csv"\nexpect = "{{ answer }}"\ntemperature = 0\nmax_tokens = 6\n'
    )
    model, tokenizer = pair
    rows = [labelled(tokenizer, ROWS[0])]

    def trainer_of(model):
        settings = {"max_steps": 40, "eval_steps": 20, "learning_rate": 0.01, "use_cpu": True}
        arguments = transformers.TrainingArguments(
            "out", eval_strategy="steps", eval_on_start=True, save_strategy="no", **settings
        )
        return transformers.Trainer(model, arguments, None, rows, rows, tokenizer)

    names = {"trainer": trainer_of(model), "tokenizer": tokenizer}
    exec(code, names)
    history = names["trainer"].state.log_history
    passed = [each["suite"] for each in history if "suite" in each]
    assert (len(passed), passed[0], passed[-1]) == (3, 0, 1)
    (plain := trainer_of(tiny_pair(home / "again", attention_dropout=0.5)[0])).train()
    assert plain.state.log_history[-1]["train_loss"] == history[-1]["train_loss"]
