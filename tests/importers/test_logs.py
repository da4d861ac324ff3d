"""Logs of many requests, in the shapes that batch files, proxies and loggers give them."""

import base64
import json

import anthropic.types
import openai.types.chat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import UsageError
from playground.core.messages import ReasoningPart, TextPart, ToolCallPart
from playground.importers.request import choose_entry
from playground.runs.compare.requests import find_requests
from tests.support.logged import ARGUMENTS, BODIES, CHAT, HELLO, RESPONSES, read, read_all

KEY = "sk-proj-0123456789abcdef"
SAID = {"role": "assistant", "content": "Hi"}
COMPLETION = {
    "id": "c",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [{"index": 0, "finish_reason": "stop", "message": SAID}],
}
HEADERS = {"Authorization": f"Bearer {KEY}"}
URL = "https://a.example/v1/chat/completions"


def lines(*records):
    return "\n".join(each if isinstance(each, str) else json.dumps(each) for each in records)


def asking(text):
    return HELLO | {"messages": [{"role": "user", "content": text}]}


RECORDS = {
    "pair": {"ts": 1, "request": HELLO, "response": COMPLETION},
    "http pair": {
        "request": {"url": URL, "headers": HEADERS, "body": json.dumps(HELLO)},
        "response": {"status": 200, "body": json.dumps(COMPLETION)},
    },
    "proxy row": {"request_body": HELLO, "response_body": COMPLETION, "latency": 3},
    "beside the body": HELLO | {"response": COMPLETION},
    "reply as text": {"request": HELLO, "completion": "Hi"},
    "callback": {"kwargs": HELLO | {"api_key": KEY}, "response_obj": COMPLETION},
    "spend log": {
        "model": "alias",
        "messages": {},
        "proxy_server_request": {"headers": HEADERS, "body": HELLO},
        "response": COMPLETION,
    },
    "traced run": {"name": "llm", "inputs": HELLO, "outputs": COMPLETION},
    "generation": {"model": "gpt-4.1", "input": HELLO["messages"], "output": SAID},
    "parallel processor": [HELLO, COMPLETION],
    "har": {
        "log": {
            "entries": [
                {
                    "request": {"url": URL, "postData": {"text": json.dumps(HELLO)}},
                    "response": {"content": {"text": json.dumps(COMPLETION)}},
                }
            ]
        }
    },
}


@pytest.mark.parametrize("shape", RECORDS)
def test_a_record_gives_its_request_and_its_reply(shape):
    request = read(RECORDS[shape])
    assert (request.model, request.messages[0].text) == ("gpt-4.1", "Hello")
    assert request.reply.parts == (TextPart("Hi"),)
    assert KEY not in repr(request)
    if shape != "generation":
        assert json.loads(request.body.text) == HELLO


@pytest.mark.parametrize("api", BODIES)
def test_a_batch_file_gives_its_bodies(api):
    body = BODIES[api]
    own = {"params": body} if api == "anthropic" else {"method": "POST", "body": body}
    requests = read_all(lines({"custom_id": "a", **own}, {"custom_id": "b", **own}))
    assert [(r.line, r.body.api, json.loads(r.body.text)) for r in requests] == [
        (1, api, body),
        (2, api, body),
    ]


def test_a_reply_on_the_next_line_belongs_to_the_request_before_it():
    first, second = read_all(lines(asking("a"), {"response": COMPLETION}, asking("b")))
    assert (first.reply.text, second.reply, first.notices) == ("Hi", None, ())


def test_replies_that_may_have_crossed_are_not_paired():
    requests = read_all(lines(asking("a"), asking("b"), COMPLETION, COMPLETION, asking("c")))
    assert [request.reply for request in requests] == [None] * 3


def test_the_url_settles_the_protocol():
    assert read({"url": "/v1/messages?beta=true", "body": HELLO}).body.api == "anthropic"


def test_a_logs_own_fields_are_not_sent():
    request = read(HELLO | {"ts": 1, "output": "Hi", "modelParameters": {"temperature": 0}})
    assert json.loads(request.body.text) == HELLO | {"temperature": 0}
    assert "not sent: ts." in request.notices[0]


def test_a_reply_of_each_protocol_keeps_its_calls():
    call = ToolCallPart(ARGUMENTS, "tide", "call_1")
    choice = {"index": 0, "finish_reason": "tool_calls", "message": CHAT["messages"][2]}
    chat = openai.types.chat.ChatCompletion.model_validate(COMPLETION | {"choices": [choice]})
    message = anthropic.types.Message.model_validate(
        {
            "id": "m",
            "type": "message",
            "model": "m",
            "usage": {"input_tokens": 1, "output_tokens": 1},
            **BODIES["anthropic"]["messages"][1],
        }
    )
    response = {"object": "response", "error": None, "output": RESPONSES["input"][1:4]}
    for logged in (chat.model_dump(), message.model_dump(), response):
        parts = read({"request": HELLO, "response": logged}).reply.parts
        assert [part for part in parts if not isinstance(part, ReasoningPart)] == [call]


@pytest.mark.parametrize(
    "response",
    [{"error": {"message": "overloaded"}}, 'data: {"choices": []}\n\n', {"status": 500}, None],
)
def test_a_failure_or_a_stream_is_no_reply(response):
    assert read({"request": HELLO, "response": response}).reply is None


def test_a_faulty_line_is_skipped_and_announced():
    text = lines(asking("a"), '{"messages": [}', "", "INFO started", asking("b"))
    first, second = read_all(text)
    assert (first.line, second.line) == (1, 5)
    assert "Line 2 of the log was skipped: the JSON breaks at line 2, column 15" in first.notices[0]
    assert first.notices[1].startswith("Line 4")
    assert read_all(lines(HELLO, *["x"] * 9))[0].notices[-1].startswith("6 more")


def test_a_line_may_start_with_a_time_and_a_level():
    text = lines(*(f"[2026-01-0{day} 10:00] INFO {json.dumps(HELLO)}" for day in (1, 2)))
    assert [request.model for request in read_all(text)] == ["gpt-4.1"] * 2


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=4),
    st.sampled_from([None, 2]),
    st.sampled_from(["\n", "\r\n", "\n\n", ",\n", "list"]),
)
def test_records_are_found_however_they_are_laid_out(texts, indent, between):
    records = [json.dumps(asking(text), indent=indent, ensure_ascii=False) for text in texts]
    log = "[" + ",\n".join(records) + "]" if between == "list" else between.join(records)
    requests = read_all(log)
    assert [request.messages[0].text for request in requests] == texts
    starts = [log.split("\n")[request.line - 1].lstrip("[")[0] for request in requests]
    assert starts == ["{"] * len(texts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_windows_saves_it(home, encoding):
    text = json.dumps(asking("Å"), ensure_ascii=False) + "\r\n"
    (home / "log.jsonl").write_bytes((text * 2).encode(encoding))
    assert [each.messages[0].text for each in find_requests("log.jsonl")] == ["Å", "Å"]


def test_an_entry_is_chosen_from_either_end():
    requests = read_all(lines(*map(asking, "abc")))
    assert [choose_entry(requests, n, "--entry").line for n in (1, 3, -1, -3)] == [1, 3, 3, 1]
    for entry in (None, 0, 4, -4):
        with pytest.raises(UsageError, match=r"are 3 requests. Choose one with --entry"):
            choose_entry(requests, entry, "--entry")


@pytest.mark.parametrize(
    "failure",
    [
        {"error": {"message": "Slow down"}},
        {"level": "warn", "status": 429},
        {"result": 500},
        {"response": {"status_code": 500}},
    ],
)
def test_a_failure_on_its_own_line_answers_its_request(failure):
    requests = read_all(lines(asking("a"), failure, asking("b"), COMPLETION))
    assert [each.reply and each.reply.text for each in requests] == [None, "Hi"]
    assert requests[0].notices == ()


def test_a_response_that_could_be_that_of_several_requests_is_skipped_aloud():
    requests = read_all(lines(asking("a"), asking("b"), COMPLETION))
    assert [each.reply for each in requests] == [None, None]
    assert "Line 3" in requests[0].notices[0]


@pytest.mark.parametrize(
    "rest",
    [
        {"response": {"status": 502, "body": "<html>Bad Gateway</html>"}},
        {"response": {"status_code": 429, "body": {"message": "Too many requests"}}},
        {"status": "failed", "response": "Timed out"},
        {"status": 500, "response": {"message": "Internal error"}},
        {"result": "error"},
        {"result": "ok"},
        {"response": ": PROCESSING\n\ndata: {}"},
    ],
)
def test_an_error_page_or_a_status_is_not_a_reply(rest):
    assert read({"request": HELLO, **rest}).reply is None


def test_a_har_files_base64_is_decoded():
    text = base64.b64encode(json.dumps(COMPLETION).encode()).decode()
    response = {"status": 200, "content": {"encoding": "base64", "text": text}}
    assert read({"request": HELLO, "response": response}).reply.text == "Hi"


def test_the_debug_line_of_openais_sdk_is_read():
    options = {"method": "post", "files": None, "json_data": asking("It's me") | {"stream": False}}
    (request,) = read_all(f"2026-03-01 10:00:00 DEBUG Request options: {options}\nSending it")
    assert request.messages[-1].text == "It's me"


def test_what_only_looks_like_a_failure_loses_no_reply():
    assert read({"request": HELLO, "result": "450"}).reply.text == "450"
    assert read({"request": HELLO, "response": "Hi", "error": "None"}).reply.text == "Hi"
    (request,) = read_all(lines(HELLO, {"level": "warn", "error": "cache miss"}, COMPLETION))
    assert request.reply.text == "Hi"
