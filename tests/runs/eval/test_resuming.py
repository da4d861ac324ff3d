"""A resumed set never mixes the answers of two models."""

import pytest

import playground
from playground.config.credentials import Credentials
from playground.config.validation import Section
from playground.core.request import ModelRef
from playground.providers.identity import differences, identify
from playground.providers.registry import Registry
from playground.runs.eval.set_run import SetRun
from tests.support.server import Server, chat_answer, json_answer
from tests.support.sets import numbers

REFUSAL = json_answer({"error": {"message": "no"}}, 400)


@pytest.fixture
def other_server():
    other = Server()
    other.script("m", chat_answer("other"))
    yield other
    other.close()


@pytest.fixture
def half_done(python_client, server):
    server.script("/v1/models", json_answer({"data": [{"id": "small.gguf"}]}))
    server.script("m", chat_answer("a"), REFUSAL, chat_answer("a"))
    return python_client(history=True).eval("lab:m", numbers(3), jobs=1).id


@pytest.mark.parametrize("has_identities", [True, False])
def test_another_address_is_refused(half_done, python_client, lab, other_server, has_identities):
    if not has_identities:  # as in a run of an earlier release
        run = SetRun.open(half_done)
        run.change_outline(identities={})
        run.store.save([])
        run.close()
    moved = lab["lab"] | {"base_url": other_server.url}
    with pytest.raises(playground.UsageError, match=f"address of lab:m .* to {other_server.url}"):
        python_client(history=True, lab=moved).eval(resume=half_done)
    assert other_server.posts == []
    assert python_client(history=True).eval(resume=half_done).passed


@pytest.mark.parametrize(
    "change",
    [
        {"body": {"model": "big"}},
        {"headers": {"X-Route": "big"}},
        {"models": {"m*": {"body": {"provider": {"order": ["b"]}}}}},
    ],
)
def test_a_setting_that_decides_who_answers_is_refused(half_done, python_client, lab, change):
    with pytest.raises(playground.UsageError, match=r"config of lab:m has changed \((body|head)"):
        python_client(history=True, lab=lab["lab"] | change).eval(resume=half_done)


def test_a_setting_that_changes_no_answer_is_allowed(half_done, python_client, lab):
    change = {"retries": 9, "max_concurrency": 2, "models": {"else": {"body": {"a": 1}}}}
    assert python_client(history=True, lab=lab["lab"] | change).eval(resume=half_done).passed


def test_a_server_that_has_loaded_another_model_is_refused(half_done, python_client, server):
    server.script("/v1/models", json_answer({"data": [{"id": "big.gguf"}]}))
    with pytest.raises(playground.UsageError, match=r"from small\.gguf to big\.gguf"):
        python_client(history=True).eval(resume=half_done)


def test_an_address_that_gave_no_answer_may_be_mended(python_client, server, lab, other_server):
    server.script("m", REFUSAL)
    number = python_client(history=True).eval("lab:m", numbers(3)).id
    moved = lab["lab"] | {"base_url": other_server.url}
    assert python_client(history=True, lab=moved).eval(resume=number).passed


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("llama:m.gguf", "m.gguf"),
        ("llama:alias", "m.gguf"),
        ("transformers:tuned,dtype=float32", "tuned/model.safetensors"),
    ],
)
async def test_other_weights_under_the_same_name_are_told_apart(home, model, file):
    async def now():
        config = Section({"llama": {"models": {"alias": {"path": str(home / "m.gguf")}}}})
        return await identify(Registry(config, Credentials()), ModelRef.parse(model))

    (home / "tuned").mkdir()
    (home / file).write_bytes(b"one")
    then = await now()
    (home / file).write_bytes(b"one")
    assert differences(then, await now()) == []
    (home / file).write_bytes(b"two")
    assert differences(then, await now()) == ["weights"]
