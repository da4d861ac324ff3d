"""Chat through the official client, which checks every answer against its types."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.cli.test_run import run
from tests.support.requests import PORT, TIDE, call_answer
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end, json_answer, sse
from tests.support.serving import HELLO

pytestmark = pytest.mark.slow

USAGE = sse({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})


def test_a_local_replys_figures_are_those_of_run_whole_and_streamed(serve):
    served, fields = serve("-m", "demo:trigram"), {"seed": 3, "max_tokens": 9, "temperature": 1.1}
    flags = ["--seed", "3", "--max-tokens", "9", "--temperature", "1.1", "--format", "json"]
    (expected,) = json.loads(run("run", "-m", "demo:trigram", *flags, "Hello").stdout)["results"]
    fields |= {"logprobs": True, "top_logprobs": 3}
    whole = served.chat("trigram", **fields)
    chunks = [
        *served.chat("demo:trigram", stream=True, stream_options={"include_usage": True}, **fields)
    ]
    streamed = [
        e for c in chunks[:-1] if c.choices[0].logprobs for e in c.choices[0].logprobs.content
    ]

    assert streamed == whole.choices[0].logprobs.content
    assert [(e.token, e.logprob, bytes(e.bytes)) for e in streamed] == [
        (token["text"], token["logprob"], token["text"].encode()) for token in expected["tokens"]
    ]
    assert [{"text": e.token, "logprob": e.logprob} for e in streamed[0].top_logprobs] == expected[
        "tokens"
    ][0]["top"][:3]
    assert whole.choices[0].message.content == expected["text"]
    assert chunks[-1].usage.completion_tokens == whole.usage.completion_tokens == len(streamed)
    assert chunks[-2].choices[0].finish_reason == expected["finish_reason"]


def test_each_of_n_has_a_seed_of_its_own_and_the_prompt_counts_once(serve):
    served = serve("-m", "demo:trigram", "--label", "m")
    together = served.chat(n=3, seed=5, max_tokens=6)
    alone = [served.chat(seed=seed, max_tokens=6) for seed in (5, 6, 7)]
    assert [c.message.content for c in together.choices] == [
        a.choices[0].message.content for a in alone
    ]
    assert together.usage.prompt_tokens == alone[0].usage.prompt_tokens
    texts = ["", "", ""]
    for chunk in served.chat(n=3, seed=5, max_tokens=6, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert texts == [choice.message.content for choice in together.choices]


def test_the_upstream_is_asked_for_probabilities_and_the_client_gets_only_its_own(serve, server):
    server.script(
        "m", Answer([chat_chunk("Hi", 0.5, [("Ho", 0.25)]), chat_chunk("!"), USAGE, chat_end()])
    )
    served = serve()
    plain = served.chat(temperature=0.3, extra_body={"novel": 1})
    sent = server.posts[0]
    assert (plain.choices[0].logprobs, plain.usage.total_tokens, plain.model_extra) == (None, 9, {})
    assert (sent.body["top_logprobs"], sent.body["temperature"], sent.body["novel"]) == (10, 0.3, 1)
    assert "sk-" not in json.dumps([sent.body, sent.headers])

    (entry,) = served.chat(logprobs=True).choices[0].logprobs.content  # "!" has none, and is not 0
    assert (entry.token, entry.logprob, entry.top_logprobs) == ("Hi", math.log(0.5), [])


def test_where_the_model_gives_no_logprobs_or_usage_there_are_none(serve, server):
    server.script("m", Answer([chat_chunk("Hi"), chat_end()]))
    served = serve()
    asked, plain = served.chat(logprobs=True), served.chat()
    assert (asked.choices[0].logprobs, asked.usage) == (None, None)
    assert "no probabilities" in asked.notices[0]
    assert plain.model_extra == {}


def test_tool_calls_reasoning_and_a_schema_go_both_ways(serve, server):
    calling = call_answer('{"port": "Hull"}', "")
    calling.body.insert(0, sse({"choices": [{"delta": {"reasoning_content": "Hm."}}]}))
    server.script("m", calling, calling, chat_answer("Noon"))
    served, tools = serve(), [{"type": "function", "function": TIDE["function"] | {"strict": True}}]
    whole = served.chat(tools=tools).choices[0]
    with served.openai.chat.completions.stream(model="m", messages=HELLO, tools=tools) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        calls = [(c.id, c.function.name, c.function.arguments) for c in choice.message.tool_calls]
        assert calls == [("c0", "tide", '{"port": "Hull"}'), ("c1", "tide", "{}")]
        assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", "Hm.")

    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": "12:04"} for n in range(2)]
    form = {"type": "json_schema", "json_schema": {"name": "port", "schema": PORT}}
    answer = served.chat(
        messages=[*HELLO, whole.message, *results], tools=tools, response_format=form
    )
    sent = server.posts[-1].body
    assert (sent["messages"][2:], sent["tools"], sent["response_format"]) == (results, tools, form)
    assert "does not follow the schema" in answer.notices[0]


def test_a_parameter_that_a_model_lacks_is_reported(serve):
    served = serve("-m", "demo:bigram", "--label", "m")
    fields = {"max_tokens": 2, "reasoning_effort": "high", "extra_body": {"mirostat": 2}}
    for answer in (served.chat(**fields), [*served.chat(stream=True, **fields)][-1]):
        assert ["mirostat" in answer.notices[0], "reasoning" in answer.notices[1]] == [True] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_an_upstreams_failure_keeps_its_status(stream, serve, server):
    served = serve()
    for status, kind in [
        (429, openai.RateLimitError),
        (400, openai.BadRequestError),
        (401, openai.AuthenticationError),
        (402, openai.APIStatusError),
        (404, openai.NotFoundError),
    ]:
        server.script("m", json_answer({"error": {"message": "No"}}, status, {"Retry-After": "7"}))
        with pytest.raises(kind, match=f"HTTP {status}: No") as raised:
            served.chat(stream=stream)
        assert raised.value.status_code == status
        assert raised.value.response.headers.get("retry-after") == ("7" if status == 429 else None)
    assert len(server.posts) == 5


def test_a_stream_that_breaks_off_ends_in_an_error(serve, server):
    server.script("m", Answer([chat_chunk("Hi"), go := threading.Event()]))
    chunks = serve().chat(stream=True)
    assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "Hi"]
    go.set()
    with pytest.raises(openai.APIError, match="ended before"):
        next(chunks)


def test_a_client_that_hangs_up_cancels_its_generation(serve, server):
    server.script("m", chat_answer("Hi", end=HANG))
    served = serve()
    served.chat(stream=True).close()
    with pytest.raises(openai.APITimeoutError):
        served.chat(timeout=2)
    assert [post.closed.wait(30) for post in server.posts] == [True, True]


def test_64_streams_run_at_once_and_lose_and_mix_nothing(serve, server):
    all_there = threading.Barrier(64)

    def answer(seen):
        all_there.wait(60)
        return chat_answer(*(f"{seen.body['seed']}.{n} " for n in range(40)))

    def read(seed):
        return "".join(
            c.choices[0].delta.content or "" for c in served.chat(seed=seed, stream=True)
        )

    server.script("m", answer)
    served = serve()
    with ThreadPoolExecutor(64) as pool:
        texts = list(pool.map(read, range(64)))
    assert texts == ["".join(f"{seed}.{n} " for n in range(40)) for seed in range(64)]


def test_a_custom_tools_call_and_an_upstreams_code_reach_the_client(serve, server):
    call = {"id": "c1", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    answer = Answer([sse({"choices": [{"delta": {"tool_calls": [call]}}]}), chat_end("tool_calls")])
    spent = json_answer({"error": {"message": "Spent", "code": "insufficient_quota"}}, 429)
    server.script("m", answer, spent)
    served = serve()
    (choice,) = served.chat(tools=[{"type": "custom", "custom": {"name": "sql"}}]).choices
    assert choice.message.tool_calls[0].model_dump() == call
    assert served.post().json()["error"]["code"] == "insufficient_quota"


def test_gaps_in_logprobs_and_a_guessed_finish_reason_are_announced(serve, server):
    server.script("m", Answer([chat_chunk("A", 0.5), chat_chunk("日"), sse("[DONE]")]))
    notices = " ".join(serve().post(logprobs=True).json()["notices"])
    assert "Some tokens have no logprob" in notices
    assert "no finish reason" in notices
