"""Recording and replaying from Python, with the official clients in this process."""

import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path

import anthropic
import openai
import pytest

import playground
from playground.history.entries import History, history_path
from playground.runs import open_export
from playground.runs.trace.matching import Matcher
from playground.runs.trace.store import load_trace
from tests.history.test_erasing import KEY, stored_values
from tests.server.test_agent_protocols import FUNCTION, TOOL
from tests.support import agents, native
from tests.support.server import Answer, chat_chunk, chat_end, json_answer, sse
from tests.support.serving import HELLO


@pytest.fixture
def live(native_config, server):
    server.script(
        "m", lambda seen: agents.saying(seen, f"Re: {seen.body['messages'][-1]['content']}")
    )
    return partial(playground.trace, config=native_config)


def client(kind=openai.OpenAI, **options):
    made = kind(_strict_response_validation=True, **options)
    assert made.base_url.host == "127.0.0.1"
    return made


def ask(text, *earlier, **fields):
    messages = [*earlier, {"role": "user", "content": text}]
    with client() as made:
        return (
            made.chat.completions.create(model="x", messages=messages, **fields)
            .choices[0]
            .message.content
        )


def test_a_replay_needs_no_model_and_leaves_the_environment_as_it_was(live, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    before = dict(os.environ)
    with live("lab:m", record="run.json"):
        ask("Hello")
    with playground.trace(replay="run.json") as trace:
        assert KEY not in os.environ.values()
        assert ask("Hello") == "Re: Hello"
    assert (len(server.posts), dict(os.environ)) == (1, before)
    (step,) = trace.steps
    assert (step.origin, step.reply.text, step.reply.perplexity) == ("replayed", "Re: Hello", None)
    assert not history_path().exists()


def test_the_same_run_gives_the_same_file_with_no_key_in_it(live):
    for name in ("one.json", "two.json"):
        with live("lab:m", record=name) as trace:
            ask(f"My keys are {KEY} and {trace.api_key}", extra_body={"metadata": {"api_key": KEY}})
    assert Path("one.json").read_text() == Path("two.json").read_text()
    assert "sk-" not in Path("one.json").read_text()
    with playground.trace(replay="one.json") as trace:
        ask(f"My keys are {KEY} and {trace.api_key}")


def test_parallel_calls_are_matched_by_their_requests(live):
    texts = [f"on 2027-01-{day:02}" for day in range(1, 13)]
    with live("lab:m", record="run.json", ignore="dates"), ThreadPoolExecutor(4) as pool:
        answers = [*pool.map(ask, texts)]
    with playground.trace(replay="run.json"), ThreadPoolExecutor(4) as pool:
        assert [*pool.map(ask, texts[::-1])] == answers[::-1]


def test_a_miss_fails_the_block_with_a_diff_even_if_the_program_caught_it(live):
    with live("lab:m", record="run.json"):
        ask("Something else")
        ask("It is Monday, 4 January 2027.", temperature=0)
    with (
        pytest.raises(playground.NotRecordedError) as missed,
        playground.trace(replay="run.json"),
        suppress(openai.BadRequestError),
    ):
        ask("It is Tuesday, 5 January 2027.", temperature=0)
    assert str(missed.value).splitlines()[:4] == [
        "The request of step 1 was not recorded. It differs from recorded step 2:",
        "  messages[0].content",
        '  - "It is Monday, 4 January 2027."',
        '  + "It is Tuesday, 5 January 2027."',
    ]
    with pytest.warns(UserWarning, match="never asked for 1 recorded step"):  # noqa: SIM117
        with playground.trace(replay="run.json", ignore="dates"):
            assert "Monday" in ask("It is Tuesday, 5 January 2027.", temperature=0)
    with pytest.raises(playground.NotRecordedError, match="temperature"):  # noqa: SIM117
        with playground.trace(replay="run.json", ignore="dates"):
            ask("It is Tuesday, 5 January 2027.", temperature=1)


def test_a_request_is_answered_only_as_often_as_it_was_recorded(live):
    with live("lab:m", record="run.json"):
        ask("Hello")
    with pytest.raises(playground.NotRecordedError, match="only once"), live(replay="run.json"):
        [ask("Hello") for _ in range(2)]


def test_a_block_that_makes_no_call_fails(live):
    with pytest.raises(playground.UsageError, match="inside the with block"), live("lab:m"):
        pass


@pytest.mark.parametrize(
    "moment",
    ["2027-01-04", "2027-01-04T09:30:00.123+01:00", "04/01/2027", "Mon Jan  4 09:30:00 2027",
     "January 4th, 2027 at 9:30 PM", "Monday, 4 Jan 2027 09:30:00 GMT", "09:30"],
)  # fmt: skip
def test_dates_are_ignored_in_their_usual_spellings_and_other_numbers_are_not(moment):
    hide = Matcher(["dates"])._without_ignored
    assert hide(f"Now: {moment}. Pay 49.99 for 2027 of order 1234-56-78, 1:10.") == (
        "Now: [ignored]. Pay 49.99 for 2027 of order 1234-56-78, 1:10."
    )


def test_a_fix_goes_live_without_paying_for_the_start(live, server):
    def run(second):
        first = ask("One")
        return ask(
            second, {"role": "user", "content": "One"}, {"role": "assistant", "content": first}
        )

    with live("lab:m", record="run.json"):
        run("Two")
    with live("lab:m", replay="run.json", live_from=2) as trace:
        assert run("Too") == "Re: Too"
    assert len(server.posts) == 3
    trace.write("new.json")
    assert json.loads(Path("new.json").read_text())["parting"] == {
        "step": 2,
        "old_step": 2,
        "description": 'the request has "Too" at messages[2].content, and had "Two"',
    }
    with pytest.raises(playground.NotRecordedError, match="go live from step 1"):  # noqa: SIM117
        with live("lab:m", replay="run.json", live_from=2):
            ask("Won")
    assert len(server.posts) == 3


def test_a_mended_system_prompt_goes_live_at_its_step_and_nowhere_else(live, server):
    def run(system):
        told = {"role": "system", "content": system}
        before = (
            {"role": "user", "content": "One"},
            {"role": "assistant", "content": ask("One", told)},
        )
        return ask("Two", told, *before)

    with live("lab:m", record="run.json"):
        run("Be brief.")
    with (
        pytest.warns(UserWarning, match="1 step kept the reply to the old ones"),
        live("lab:m", replay="run.json", live_from=2, record="new.json"),
    ):
        run("Be kind.")
    assert [post.body["messages"][0]["content"] for post in server.posts[2:]] == ["Be kind."]
    with live(replay="new.json"):
        assert run("Be kind.") == "Re: Two"
    with pytest.raises(playground.NotRecordedError), live(replay="run.json"):
        run("Be kind.")


def test_errors_and_retries_are_replayed_as_they_came(live, server):
    def run():
        assert ask("Hello") == "Hi"
        with pytest.raises(openai.BadRequestError, match="no such luck"):
            ask("Again")

    busy = json_answer({"error": {"message": "slow down"}}, 429, {"Retry-After": "0"})
    refused = json_answer({"error": {"message": "no such luck"}}, 400)
    server.script("m", busy, lambda seen: agents.saying(seen, "Hi"), refused)
    with live("lab:m", record="run.json"):
        run()
    with playground.trace(replay="run.json") as trace:
        run()
    assert [step.reply.status for step in trace.steps] == ["failed", "completed", "failed"]


def test_a_stream_that_its_program_stopped_reading_is_replayed_that_far(live, server):
    def run():
        with client().chat.completions.create(model="x", messages=HELLO, stream=True) as chunks:
            return next(text for chunk in chunks if (text := chunk.choices[0].delta.content))

    server.script(
        "m",
        Answer([chat_chunk("Hi", 0.5), 60.0, sse("[DONE]")]),
        lambda seen: agents.saying(seen, "."),
    )
    with live("lab:m", record="run.json"):
        assert (run(), ask("End")) == ("Hi", ".")
    with playground.trace(replay="run.json"):
        assert (run(), ask("End")) == ("Hi", ".")


def test_every_route_is_replayed_with_what_only_its_provider_sends(live, server):
    def run():
        with client(anthropic.Anthropic) as claude, client() as gpt:
            fields = {"model": "c", "messages": HELLO, "tools": [TOOL]}
            with claude.messages.stream(**fields, max_tokens=9) as events:
                message = events.get_final_message()
            *_, last = gpt.responses.create(model="g", input="Hello", tools=[FUNCTION], stream=True)
            result = {"type": "function_call_output", "call_id": "call_1", "output": "noon"}
            return (
                message.model_dump(exclude_none=True),
                last.response.output,
                gpt.responses.create(
                    model="g", input=[result], previous_response_id="resp_1"
                ).output,
                claude.messages.count_tokens(**fields).input_tokens,
                gpt.embeddings.create(model="m", input="a", encoding_format="float").data,
                gpt.completions.create(model="trigram", prompt="The", max_tokens=3, n=2).choices,
            )

    server.script("/v1/messages", native.stream_of(native.claude_events(searches=True)))
    server.script("/v1/responses", native.stream_of(native.gpt_events(native.gpt_response())))
    server.script("/v1/messages/count_tokens", json_answer({"input_tokens": 12}))
    server.script("/v1/embeddings", json_answer({"data": [{"embedding": [0.5, 0.25]}]}))
    with live(
        ["claude:c", "gpt:g", "lab:m", "demo:trigram"], record="run.json", history=True
    ) as trace:
        first = run()
    apis = ["messages", "responses", "responses", "embeddings", "completions"]
    assert [step.api for step in trace.steps] == apis
    trace.write("export.json")
    for source in ("run.json", "export.json", trace.id):
        with playground.trace(replay=source):
            assert run() == first
    assert len(server.posts) == 5


def test_history_holds_each_message_once_and_erases_it(live):
    earlier = []
    with live("lab:m", history=True) as trace:
        for number in range(20):
            text = f"{KEY} message number {number} is long enough to be worth quoting"
            earlier += [{"role": "user", "content": text}, {"role": "assistant", "content": "."}]
            ask("Go on", *earlier)
    with closing(sqlite3.connect(history_path())) as db:
        dump = "\n".join(
            map(
                str,
                db.execute("SELECT record FROM steps UNION ALL SELECT content FROM message_parts"),
            )
        )
    assert dump.count("message number 3 is") == 1
    assert KEY not in str(stored_values())
    with closing((history := History(history_path())).database):
        last = load_trace(history.database, trace.id).steps[-1]
        assert len(last.whole_reply().request.messages) == 41
        history.delete(trace.id)
    assert b"message number" not in history_path().read_bytes()


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda file: file.update(version=2), "a newer version wrote it"),
        (lambda file: file["steps"][0].pop("response"), "neither a response nor an error"),
        (lambda file: file["steps"][0]["response"].pop("choices"), "no whole response"),
        (lambda file: file["steps"].pop(0), "messages that the step which it extends lacks"),
        (lambda file: file["steps"][1].update(step=1), "its number is taken"),
    ],
)
def test_a_damaged_recording_says_what_is_wrong(damage, problem, live):
    with live("lab:m", record="run.json"):
        ask("More", *HELLO, {"role": "assistant", "content": ask("Hello")})
    damage(file := json.loads(Path("run.json").read_text()))
    Path("run.json").write_text(json.dumps(file))
    with pytest.raises(playground.UsageError, match=problem):
        open_export(Path("run.json"))


def schema_with(*names):
    schema = {"type": "object", "properties": {name: {} for name in names}}
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    }


@pytest.mark.parametrize(
    ("old", "new", "matches"),
    [
        ({"temperature": 1}, {"temperature": 1.0}, True),
        (
            {"extra_body": {"model": "g-2024-05-13"}},
            {"extra_body": {"model": "g-2024-11-20"}},
            False,
        ),
        (schema_with("why", "answer"), schema_with("answer", "why"), False),
    ],
)
def test_a_request_matches_if_a_model_would_read_the_same(old, new, matches, live):
    with live("lab:m", record="run.json", ignore="dates"):
        ask("Hello", **old)
    outcome = nullcontext() if matches else pytest.raises(playground.NotRecordedError)
    with outcome, live(replay="run.json"):
        assert ask("Hello", **new) == "Re: Hello"


def test_a_run_that_fails_leaves_the_old_recording(live):
    with live("lab:m", record="run.json"):
        [ask(text) for text in ("One", "Two")]
    before = Path("run.json").read_bytes()
    with suppress(KeyError), live("lab:m", record="run.json"):
        raise KeyError(ask("One"))
    with pytest.warns(UserWarning, match="recorded step|stopped short"):  # noqa: SIM117
        with live(replay="run.json", record="run.json"):
            ask("One")
    assert Path("run.json").read_bytes() == before


def test_a_key_is_not_left_in_the_logprobs_and_its_masking_is_said(live, server):
    halves = [KEY[:9], KEY[9:]]
    server.script("m", Answer([*(chat_chunk(half, 0.5) for half in halves), chat_end()]))
    with pytest.warns(UserWarning, match="has a key"), live("lab:m", record="r.json", history=True):
        assert ask("Hello", logprobs=True) == KEY
    assert KEY[9:] not in Path("r.json").read_text() + "".join(stored_values())
