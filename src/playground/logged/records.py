"""Finding the request and the reply in a log's record."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeGuard

from playground.core.messages import Message
from playground.logged import anthropic, chat, responses
from playground.logged.detection import (
    ANTHROPIC_FIELDS,
    CHAT_FIELDS,
    are_chat_messages,
    are_responses_items,
)
from playground.logged.json_text import sendable
from playground.logged.settings import SETTING_FIELDS
from playground.logged.source import MessageSource

_REQUEST_HOLDERS = (
    "proxy_server_request", "request", "request_body", "requestBody", "req", "body", "json_data",
    "json", "params", "payload", "kwargs", "postData", "text", "input", "inputs", "data",
)  # fmt: skip
_REPLY_HOLDERS = (
    "response", "response_body", "responseBody", "response_obj", "res", "output", "outputs",
    "completion", "reply", "result",
)  # fmt: skip
_INSIDE_REPLY = (*_REPLY_HOLDERS, "body", "json", "data", "message", "content", "text")
_PARAMETER_HOLDERS = ("model_parameters", "modelParameters", "optional_params")
_REQUEST_FIELDS = (CHAT_FIELDS | ANTHROPIC_FIELDS | SETTING_FIELDS) - {"user"} | {
    "model", "messages", "input", "prompt", "instructions", "tools", "previous_response_id",
}  # fmt: skip
_CLIENT_OPTIONS = ("timeout", "max_retries", "num_retries", "api_base", "base_url", "api_version")
_STATUSES = ("status", "status_code", "statusCode", "http_status")
_FAILURES = ("error", "failed", "failure", "timeout")
_FAILED = re.compile("|".join([r"[45]\d\d", *_FAILURES]))
_EVENT_STREAM = re.compile(r"\s*+(:[^\n]*+\s*+)*+(data|event):")
_DEEPEST_HOLDER = 4


@dataclass(frozen=True, slots=True)
class Found:
    body: dict[str, Any]
    url: str = ""
    response: Any = None
    is_bare_list: bool = False
    notices: tuple[str, ...] = ()


def is_conversation(value: object) -> bool:
    """Return whether a value is a list of messages, or of the Responses API's items."""
    return isinstance(value, list) and any(map(_is_message, value))


def is_exchange(value: object) -> TypeGuard[list[Any]]:
    """Return whether a value is a list of a request and its response, and perhaps a note."""
    return (
        isinstance(value, list)
        and len(value) in (2, 3)
        and all(isinstance(each, dict) for each in value[:2])
        and _is_body(value[0])
        and "choices" in value[1]
    )


def is_response(record: object) -> bool:
    """Return whether a record is a response or a failure, which some logs give its own line."""
    marks = {"choices", "stop_reason", *_REPLY_HOLDERS}
    if not isinstance(record, dict):
        return False
    if str(record.get("level")).lower().startswith("warn"):  # whose error may be about anything
        record = record | {"error": None}
    holders = (record, *(record.get(key) for key in _REPLY_HOLDERS))
    failed = any(isinstance(each, dict) and _is_failure(each) for each in holders)
    return failed or bool(record.keys() & marks and read_reply(record))


def find_request(record: object, depth: int = 0) -> Found | None:
    """Return the request that a record is or holds."""
    record = _decoded(record)
    if isinstance(record, list) and is_conversation(record):
        field = "input" if are_responses_items(record) else "messages"
        return Found({field: record}, is_bare_list=True)
    if is_exchange(record):
        return find_request({"request": record[0], "response": record[1]}, depth + 1)
    if not isinstance(record, dict) or depth > _DEEPEST_HOLDER:
        return None
    response = next((record[key] for key in _REPLY_HOLDERS if _may_hold_reply(record, key)), None)
    if _is_failure(record):
        response = {"error": True}
    if _is_body(record) and not isinstance(record.get("proxy_server_request"), dict):
        return _as_body(record, response)
    url = next(
        (record[k] for k in ("url", "path", "endpoint") if isinstance(record.get(k), str)), ""
    )
    others = (key for key in record if key not in _REQUEST_HOLDERS and key not in _REPLY_HOLDERS)
    for key in (*(key for key in _REQUEST_HOLDERS if key in record), *others):
        found = find_request(record[key], depth + 1)
        if found and (key in _REQUEST_HOLDERS or not found.is_bare_list):
            reply = found.response or response
            return Found(found.body, found.url or url, reply, found.is_bare_list, found.notices)
    return _as_body(record, response) if _is_body(record) else None


def read_reply(response: object) -> Message | None:
    """Return the reply in a logged response of any protocol, if it has one that can be read."""
    with suppress(ValueError):
        sources = list(_reply_sources(sendable(response), 0))
        parts = tuple(p for s in sources if s.message.role == "assistant" for p in s.message.parts)
        return Message("assistant", parts) if parts else None
    return None


def _is_failure(record: dict[str, Any]) -> bool:
    """Return whether a record or a response says that the call failed, so that it has no reply."""
    statuses = (str(record[k]).lower() for k in _STATUSES if isinstance(record.get(k), int | str))
    result = record.get("result")  # which as a text may be the reply
    has_failed = result in _FAILURES or (type(result) is int and 400 <= result < 600)
    has_error = record.get("error") and record["error"] not in ("None", "null", "false")
    return bool(has_error or has_failed or any(map(_FAILED.fullmatch, statuses)))


def _may_hold_reply(record: dict[str, Any], key: str) -> bool:
    is_status = key == "result" and record.get(key) in ("ok", "OK", "success")
    return bool(record.get(key)) and not is_status


def _is_message(item: object) -> bool:
    roles = ("system", "developer", "user", "assistant", "tool", "function")
    return isinstance(item, dict) and (
        (item.get("role") in roles and bool(item.keys() & {"content", "tool_calls"}))
        or item.get("type") in ("function_call", "function_call_output")
    )


def _is_body(record: dict[str, Any]) -> bool:
    named = isinstance(record.get("model"), str)
    if "messages" in record:
        return named or is_conversation(record["messages"])
    if "embed" in str(record.get("model")) or "encoding_format" in record:
        return False
    if is_conversation(record.get("input")):
        return True
    if isinstance(record.get("input"), str):
        return named or bool(record.keys() & {"instructions", "max_output_tokens"})
    return isinstance(record.get("prompt"), str | list) and (named or "max_tokens" in record)


def _as_body(record: dict[str, Any], response: object) -> Found:
    """Return a body, without the log's own fields if the two share one object."""
    body = dict(record)
    if are_chat_messages(body.get("input")):
        body["messages"] = body.pop("input")
    if isinstance(body.get("extra_body"), dict):  # as the SDKs' arguments are logged
        body |= body.pop("extra_body")
    if not body.keys() & {*_REPLY_HOLDERS, *_PARAMETER_HOLDERS}:
        options = [key for key in body if key in _CLIENT_OPTIONS]
        notice = f"Taken to be the client's own options, and not sent: {', '.join(options)}."
        body = {key: value for key, value in body.items() if key not in options}
        return Found(body, notices=(notice,) if options else ())
    own = (*_REQUEST_FIELDS, *_REPLY_HOLDERS, *_PARAMETER_HOLDERS)
    passed_over = [key for key in body if key not in own]
    body = {key: value for key, value in body.items() if key in _REQUEST_FIELDS}
    for key in _PARAMETER_HOLDERS:
        if isinstance(record.get(key), dict):
            body = _as_body(record[key], None).body | body
    names = ", ".join(passed_over[:8]) + (", …" if passed_over[8:] else "")
    notices = (f"Taken to be the log's own fields, and not sent: {names}.",) if names else ()
    return Found(body, response=response, notices=notices)


def _decoded(value: object) -> object:
    """Return the JSON that a text holds, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _reply_sources(value: Any, depth: int) -> Iterator[MessageSource]:
    if isinstance(value, str):
        inner = _decoded(value)
        if isinstance(inner, dict) and inner.keys() & {"choices", "usage", "role", "error"}:
            yield from _reply_sources(sendable(inner), depth + 1)
        elif value and not _EVENT_STREAM.match(value):  # which is not put together
            yield MessageSource(Message.of("assistant", value), (), 0)
    elif isinstance(value, list) and any(isinstance(i, dict) and "type" in i for i in value):
        yield from responses.read_items(value)
    elif isinstance(value, list) and value:
        yield from _reply_sources(value[-1], depth + 1)
    elif isinstance(value, dict) and depth <= _DEEPEST_HOLDER:
        yield from _reply_in_object(value, depth)


def _reply_in_object(value: dict[str, Any], depth: int) -> Iterator[MessageSource]:
    if isinstance(choices := value.get("choices"), list) and choices:
        return _reply_sources(choices[0], depth)
    if _is_failure(value):
        return iter(())
    if value.get("encoding") == "base64":  # as in a HAR file
        return _reply_sources(base64.b64decode(str(value.get("text"))).decode(), depth + 1)
    if isinstance(value.get("content"), list) and not value.get("tool_calls"):
        return anthropic.read_messages([{"role": "assistant", "content": value["content"]}])
    if "role" in value or "tool_calls" in value:
        return chat.read_messages([{"role": "assistant", **value}])
    return _reply_sources(next((value[k] for k in _INSIDE_REPLY if value.get(k)), None), depth + 1)
