"""The Python API, as scripts and notebooks use it."""

import asyncio
import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import playground
from playground.api.options import Options
from playground.core.params import PARAMS
from playground.session import conversation
from tests.cli.test_run import run
from tests.support.bench import SMOL, until, workers
from tests.support.comparisons import load, titles
from tests.support.server import HANG, Answer, chat_answer, chat_chunk

ENDLESS = {"logit_bias": {0: -100}, "max_tokens": 4000}


@pytest.fixture
def client(python_client):
    return python_client()


def timeless(result):
    assert result["timing"]["ttft_s"] > 0
    return {**result, "timing": None}


def from_command(*arguments):
    (result,) = json.loads(run(*arguments, "--format", "json").stdout)["results"]
    return timeless(result)


def test_a_reply_is_exactly_what_run_prints(client):
    flags = ["--seed", "1", "--max-tokens", "8", "--stop", "zz", "--logit-bias", "0=-9"]
    flags += ["--system", "Be brief.", "--prefill", "One", "--temperature", "1"]
    printed = from_command("run", "-m", "demo:trigram", "The keeper", *flags)
    options = {"seed": 1, "max_tokens": 8, "stop": "zz", "logit_bias": {0: -9}, "temperature": 1}
    options |= {"system": "Be brief.", "prefill": "One"}
    reply = client.generate("demo:trigram", "The keeper", **options)
    assert repr(timeless(reply.to_dict())) == repr(printed)  # the types too

    stream = client.stream("demo:trigram", "The keeper", **options)
    assert list(stream) == reply.tokens
    assert timeless(stream.reply.to_dict()) == printed
    assert [name for name in printed if not hasattr(reply, name)] == []
    assert reply.tokens[0].top[0]._asdict() == printed["tokens"][0]["top"][0]


@pytest.mark.parametrize("options", [{}, {"prompt": "The keeper", "mode": "completion"}])
def test_a_score_is_exactly_what_score_prints(options, client):
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    printed = from_command("score", "-m", "demo:trigram", " of the boats", *flags)
    assert timeless(client.score("demo:trigram", " of the boats", **options).to_dict()) == printed


@pytest.mark.models
@pytest.mark.parametrize("backend", ["transformers", "llama"])
def test_a_real_model_generates_streams_and_scores_its_own_reply(backend, client, smol, request):
    if backend == "llama":
        pytest.importorskip("llama_cpp")
    model = f"llama:{request.getfixturevalue('smol_gguf')}" if backend == "llama" else None
    model = model or f"transformers:{SMOL}"
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    reply = client.generate(model, messages, temperature=0, max_tokens=7)
    assert reply.text == "The capital of France is Paris."
    (worker,) = workers()
    streamed = client.stream(model, messages, temperature=0, max_tokens=7)
    assert [token.text for token in streamed] == [token.text for token in reply.tokens]
    score = client.score(model, reply.text, messages)
    assert score.perplexity == pytest.approx(reply.perplexity, abs=0.05)
    assert workers() == [worker]


def test_every_parameter_is_an_option_and_a_preset_gives_way_to_them(home):
    assert PARAMS.keys() <= Options.__annotations__.keys()
    (home / "c.toml").write_text("[presets.short]\nmax_tokens = 2\nseed = 5")
    with playground.Client(config="c.toml") as client:
        reply = client.generate("demo:bigram", "Hi", preset="short", seed=6, top_p=None)
    assert reply.params == {"max_tokens": 2, "seed": 6, "top_n": 10}


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ("Hi", {"temprature": 1}, TypeError, 'Did you mean "temperature"'),
        ("Hi", {"temperature": 9}, ValueError, "from 0 to 5"),
        ("Hi", {"mode": "compleshun"}, playground.UsageError, 'Did you mean "completion"'),
        ("Hi", {"system": 3}, TypeError, "must be text"),
        ("", {}, playground.UsageError, "no prompt"),
        ([], {}, playground.UsageError, "no prompt"),
        ({"role": "user", "content": "Hi"}, {}, TypeError, "list of messages"),
        (["Hi"], {}, playground.UsageError, "Message 0 is not"),
        ([{"role": "robot", "content": "Hi"}], {}, playground.UsageError, "robot"),
        ([{"role": "user"}], {}, playground.UsageError, "no `content`"),
        ([{"role": "user", "content": [{"type": "audio"}]}], {}, playground.UsageError, "audio"),
        ([{"role": "system", "content": "Hi"}], {}, playground.UsageError, "only a system"),
        ([{"role": "system", "content": "Hi"}], {"system": "S"}, playground.UsageError, "not both"),
        ([{"role": "tool", "content": "x", "tool_call_id": "c"}], {}, ValueError, "no earlier"),
        ([{"role": "user", "content": "Hi"}] * 2, {"mode": "completion"}, ValueError, "one text"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_sent(
    prompt, options, error, words, client, server
):
    with pytest.raises(error, match=words):
        client.stream("lab:m", prompt, **options)
    assert server.seen == []


def test_what_a_message_loses_is_announced(client, server):
    server.script("m", chat_answer("Hi"))
    messages = [
        {"role": "developer", "content": "S"},
        {"role": "user", "content": "P", "name": "ada", "audio": None},
    ]
    assert client.generate("lab:m", messages).notices == [
        "A developer message was sent as a system message.",
        'The "name" of a message was left out.',
    ]


def test_a_failure_raises_with_what_had_come(client, server):
    server.script("m", Answer([chat_chunk("Half", 0.5)]))
    with pytest.raises(playground.ModelError, match="ended before") as raised:
        client.generate("lab:m", "Hi")
    reply = raised.value.reply
    assert (raised.value.kind, reply.status, reply.text) == ("protocol", "failed", "Half")
    seen = []
    with pytest.raises(playground.ModelError):
        seen += (token.text for token in client.stream("lab:m", "Hi"))
    assert seen == ["Half"]


def test_a_failure_can_be_sent_to_another_process(client):
    with pytest.raises(playground.ModelError) as raised:
        client.generate("lab:absent", "Hi")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.message, copy.reply.to_dict()) == (str(raised.value), raised.value.reply.to_dict())


def test_text_out_of_numpy_is_text(python_client):
    client, (text,) = python_client(history=True), np.array(["The keeper"])
    client.generate("demo:bigram", [{"role": "user", "content": text}], system=text, stop=text)
    assert titles() == ["The keeper"]


def test_leaving_a_stream_or_dropping_it_closes_the_connection(client, server):
    server.script("m", chat_answer("Part", end=HANG))
    stream = client.stream("lab:m", "Hi")
    for _ in stream:
        break
    assert (stream.reply.status, stream.reply.text) == ("cancelled", "Part")
    assert next(client.stream("lab:m", "Hi")).text == "Part"
    assert [seen.closed.wait(30) for seen in server.posts] == [True, True]


async def test_the_plain_client_works_inside_a_running_loop(client):
    assert client.generate("demo:bigram", "Hi", max_tokens=2).status == "completed"


def test_threads_may_share_a_client_and_its_one_worker(client):
    def text(seed):
        return client.generate("demo:bigram", "Hi", seed=seed, max_tokens=9).text

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(text, range(40))) == list(map(text, range(40)))
    assert len(workers()) == 1


def test_closing_ends_the_workers_and_tells_a_stream_that_was_cut_off(client):
    stream = client.stream("demo:bigram", "Hi", **ENDLESS)
    next(stream)
    client.close()
    assert workers() == []
    with pytest.raises(playground.UsageError, match="closed"):
        list(stream)
    with pytest.raises(playground.UsageError, match="closed"):
        client.generate("demo:bigram", "Hi")


def test_a_client_that_is_dropped_ends_its_workers():
    assert (
        len(list(playground.Client().stream("demo:bigram", "Hi", **ENDLESS | {"max_tokens": 3})))
        == 3
    )
    gc.collect()
    assert workers() == []


async def test_the_async_client_gives_the_same(client):
    options = {"seed": 3, "max_tokens": 8}
    expected = client.generate("demo:trigram", "The keeper", **options)
    async with playground.AsyncClient() as other:
        reply, score = await asyncio.gather(
            other.generate("demo:trigram", "The keeper", **options),
            other.score("demo:trigram", expected.text, "The keeper"),
        )
        stream = other.stream("demo:trigram", "The keeper", **options)
        assert [token async for token in stream] == reply.tokens == expected.tokens
        assert stream.reply.status == "completed"
    assert score.perplexity == pytest.approx(expected.perplexity)
    assert len(workers()) == 1


async def test_cancelling_a_task_or_leaving_its_stream_closes_the_connection(server, lab_config):
    server.script("m", chat_answer("Part", end=HANG))
    async with playground.AsyncClient(lab_config) as client:
        stream = await client.stream("lab:m", "Hi")
        async for _ in stream:
            break
        assert (stream.reply.status, stream.reply.text) == ("cancelled", "Part")
        task = asyncio.create_task(client.generate("lab:m", "Hi"))
        await until(lambda: len(server.posts) == 2)
        task.cancel()
        await until(lambda: all(seen.closed.is_set() for seen in server.posts))
        assert task.cancelled()


def test_an_async_client_keeps_its_model_from_one_event_loop_to_the_next():
    client = playground.AsyncClient()
    asyncio.run(client.generate("demo:bigram", "Hi", max_tokens=1))
    (worker,) = workers()
    asyncio.run(client.generate("demo:bigram", "Hi", max_tokens=1))
    assert workers() == [worker]
    asyncio.run(client.aclose())
    assert workers() == []


def test_nothing_is_saved_unless_asked(client, home):
    client.generate("demo:bigram", "Hi", max_tokens=1)
    assert not (home / ".data").exists()


async def test_a_saved_call_opens_in_the_panes_with_its_whole_conversation(
    python_client, server, bench
):
    server.script("m", chat_answer("Four"))
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": f"{role} {n}"} for n, role in enumerate(roles)]
    reply = python_client(history=True).generate("lab:m", messages, seed=4)
    assert titles("assistant four") == ["user 3"]
    (workbench := bench()).open(load(1))
    assert list(workbench.panes[0].reply.tokens) == reply.tokens
    conversation.run_again(workbench)
    await workbench.wait()
    assert server.posts[1].body == server.posts[0].body
    conversation.follow_up(workbench, "More")
    await workbench.wait()
    assert server.posts[2].body["messages"][:-2] == messages


def test_history_that_cannot_be_written_warns_and_the_reply_is_returned(python_client, home):
    (home / ".data").write_text("a file, where a folder should be")
    with pytest.warns(RuntimeWarning, match="not saved to history") as caught:
        reply = python_client(history=True).generate("demo:bigram", "Hi", max_tokens=1)
    assert (reply.status, caught[0].filename) == ("completed", __file__)
