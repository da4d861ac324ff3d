"""Finding the request and the reply in a log's record."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from playground.config.files import decode_text
from playground.core.messages import Message
from playground.core.notices import Code, Notice
from playground.importers.formats import bedrock, otel, tracers
from playground.importers.formats.conversion import (
    chat_messages,
    converted,
    is_foreign_body,
    is_foreign_message,
)
from playground.importers.observed import Observed
from playground.wire import anthropic, responses
from playground.wire import chat_messages as chat
from playground.wire.detection import (
    ANTHROPIC_FIELDS,
    CHAT_FIELDS,
    OLLAMA_FIELDS,
    are_chat_messages,
    are_responses_items,
)
from playground.wire.json_text import Json, decoded, object_at, sendable, snake_case, without
from playground.wire.settings import MODEL_INPUTS, SETTING_FIELDS
from playground.wire.source import MessageSource, UnreadableError

_REQUEST_HOLDERS = (
    "proxy_server_request", "request", "request_body", "requestBody", "req", "body", "json_data",
    "json", "params", "payload", "kwargs", "postData", "text", "input", "inputs", "data",
)  # fmt: skip
_REPLY_HOLDERS = (
    "response", "response_body", "responseBody", "response_obj", "res", "output", "outputs",
    "completion", "reply", "result",
)  # fmt: skip
_INSIDE_REPLY = (
    *_REPLY_HOLDERS, "outputBodyJson", "body", "json", "data", "message", "content", "text",
)  # fmt: skip
_ALTERNATIVES = ("choices", "candidates", "generations")
_INPUTS = ("input", "inputs")
_LIKE_JSON = re.compile(r"""\s*(\[\s*)*\{\s*\\?["']|\s*\[\w*Message\(""")
_ROLE = re.compile(r"""["']role\\?["']\s*:""")
_STATUSES = ("status", "status_code", "statusCode", "http_status")
_FAILURES = ("error", "failed", "failure", "timeout")
_FAILED = re.compile("|".join([r"[45]\d\d", *_FAILURES]))
_EVENT_STREAM = re.compile(r"\s*+(:[^\n]*+\s*+)*+(data|event):")
_DEEPEST_HOLDER = 4

PARAMETER_HOLDERS = (
    "model_parameters", "modelParameters", "optional_params", "invocation_params", "parameters",
)  # fmt: skip
_OTHER_FIELDS = frozenset({
    "model", "messages", "input", "prompt", "instructions", "tools", "previous_response_id",
    "images", "continue_final_message", "add_generation_prompt",
    # Those of llama-server, vLLM and OpenRouter that change a reply.
    "n_predict", "n_keep", "mirostat", "mirostat_tau", "mirostat_eta", "repeat_last_n", "samplers",
    "dynatemp_range", "dynatemp_exponent", "lora", "ignore_eos", "min_tokens", "stop_token_ids",
    "bad_words", "length_penalty", "use_beam_search", "skip_special_tokens", "top_a", "provider",
})  # fmt: skip
_REQUEST_FIELDS = _OTHER_FIELDS.union(
    CHAT_FIELDS, ANTHROPIC_FIELDS, OLLAMA_FIELDS, SETTING_FIELDS, MODEL_INPUTS
)
_UNSENT_FIELDS = frozenset({"user", "stream", "metadata"})
"""Valid request fields that are dropped from a log's record, where they may be the log's own."""
_CLIENT_OPTIONS = (
    "timeout",
    "max_retries",
    "num_retries",
    "api_base",
    "base_url",
    "api_version",
    "self",
)
_OWN_NAME = re.compile(
    r"(?i)(?!previous_response_id|cache_id|slot_id)(\w*_)?(id|uuid|idx|index|time|timestamp|at|date)"
    r"|ts|(sub)?category|source|dataset|split|subset|task|domain|topic|lang|language|difficulty"
    r"|labels?|scores?|rating|answer|ideal|expected|reference|target|chosen|rejected|level|url"
    r"|(trace|span)Id|latency|cost|status"
)
# A data set may have a column of text under one of these names. In a body each is something else.
_NEVER_TEXT = ("text", "reasoning", "thinking", "prediction", "audio", "options", "seed", "n")
_MOST_NAMED = 8


@dataclass(frozen=True, slots=True)
class Found:
    body: dict[str, Any]
    url: str = ""
    response: Any = None
    is_bare_list: bool = False
    notices: tuple[Notice, ...] = ()
    is_converted: bool = False
    """Whether it was in another format, and the body is our own chat body for it."""
    is_row: bool = False
    """Whether it is a data set's row, in which `model` may be only a column."""
    problem: str = ""
    """Why it cannot be read, though it is a request."""
    observed: Observed | None = None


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
    marks = {"choices", "candidates", "stop_reason", "done", *_REPLY_HOLDERS}
    if not isinstance(record, dict):
        return False
    if str(record.get("level")).lower().startswith("warn"):  # whose error may be about anything
        record = record | {"error": None}
    holders = (record, *(record.get(key) for key in _REPLY_HOLDERS))
    failed = any(isinstance(each, dict) and _is_failure(each) for each in holders)
    return failed or bool(record.keys() & marks and read_reply(record))


def find_request(record: object, depth: int = 0, url: str = "") -> Found | None:
    """Return the request that a record is or holds. `url` is where it was sent, if known."""
    try:
        found = _find_request(record := decoded(record), depth, url)
    except UnreadableError as error:
        found = Found({}, problem=str(error))
    except RecursionError:
        return Found({}, problem="it is nested too deeply. Flatten it")
    if found and isinstance(record, dict) and (observed := tracers.observed(record)):
        return replace(found, observed=observed)
    return found


def _find_request(record: object, depth: int, url: str) -> Found | None:
    if isinstance(record, list) and is_conversation(record):
        field = "input" if are_responses_items(record) else "messages"
        return replace(_as_body({field: record}, None, url), is_bare_list=True)
    if is_exchange(record):
        return find_request({"request": record[0], "response": record[1]}, depth + 1)
    if not isinstance(record, dict) or depth > _DEEPEST_HOLDER:
        return None
    if otel.is_span(record):
        return _find_in_object(otel.read_span(record), depth, url)
    if call := otel.openinference_call(record):
        return _find_in_object(call, depth, url)
    if not tracers.is_call(record):
        return _find_in_object(record, depth, url)
    if found := _find_in_object(tracers.read_call(record), depth, url):
        return replace(found, is_row=False)
    raise UnreadableError("its input is neither a text nor a list of messages")


def _find_in_object(record: dict[str, Any], depth: int, url: str) -> Found | None:
    response = next((record[key] for key in _REPLY_HOLDERS if _may_hold_reply(record, key)), None)
    if _is_failure(record):
        response = {"error": True}
    record = record if url else _with_input_decoded(record)
    if _is_body(record) and not isinstance(decoded(record.get("proxy_server_request")), dict):
        return _as_body(record, response, url)
    places = (record[k] for k in ("url", "path", "endpoint") if isinstance(record.get(k), str))
    inner_url = next(places, url)
    others = (key for key in record if key not in _REQUEST_HOLDERS and key not in _REPLY_HOLDERS)
    for key in (*(key for key in _REQUEST_HOLDERS if key in record), *others):
        found = find_request(record[key], depth + 1, inner_url)
        if not found or (found.is_bare_list and key not in _REQUEST_HOLDERS):
            continue
        if found.is_bare_list or (key in _INPUTS and not found.problem):
            # This is only what the model read. The model and its parameters stand beside it.
            beside, notices = _request_fields(without(record, key))
            found = replace(found, body=beside | found.body, notices=found.notices + notices)
        return replace(found, response=found.response or response)
    return _as_body(record, response, url) if _is_body(record) else None


def _with_input_decoded(record: dict[str, Any]) -> dict[str, Any]:
    """Return a record whose request is JSON, where its log keeps that as a text."""
    key = next((key for key in ("messages", "input", "prompt") if key in record), "")
    if not isinstance(text := record.get(key), str) or not _LIKE_JSON.match(text):
        return record
    value = decoded(text)
    if is_conversation(value) or (isinstance(value, dict) and _is_body(value)):
        # With instructions, it is a transcript for the model to read.
        if "instructions" in record and not _is_record(record):
            return record
        return without(record, key) | {key if isinstance(value, list) else "input": value}
    is_transcript = key == "input" and "instructions" not in record and _ROLE.search(text[:200])
    if _is_body(record) and (is_transcript or _is_record(record)):
        raise UnreadableError(
            f"its `{key}` is JSON that is cut short, or is not a list of messages. If the model "
            "was to read that text, give it as the content of a message"
        )
    return record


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
        or (is_foreign_message(item) and bool(item.keys() & {"role", "type"}))
        or item.get("type") in ("function_call", "function_call_output")
    )


def _is_body(record: dict[str, Any]) -> bool:
    named = isinstance(record.get("model"), str)
    if "messages" in record:
        return named or any(map(is_conversation, _batches(record["messages"])))
    if is_foreign_body(record):
        return True
    if "embed" in str(record.get("model")) or "encoding_format" in record:
        return False
    if is_conversation(record.get("input")) or is_conversation(record.get("prompt")):
        return True
    if isinstance(record.get("input"), str):
        return named or bool(record.keys() & {"instructions", "max_output_tokens"})
    return isinstance(record.get("prompt"), str | list) and (named or "max_tokens" in record)


def _batches(messages: Any) -> list[Any]:
    """Return the conversations in a list of messages. LangChain logs a list of such lists."""
    is_nested = isinstance(messages, list) and messages and isinstance(messages[0], list)
    return messages if is_nested else [messages]


def _as_body(record: dict[str, Any], response: object, url: str) -> Found:
    """Return a body, without the log's own fields if the two share one object."""
    body = _from_arguments(record)
    is_logged = _is_record(body)
    if "messages" not in body:
        items = body.get("input")
        is_chat = is_conversation(items) and not are_responses_items(body["input"])
        is_chat = is_chat and ((is_logged and "instructions" not in body) or _has_foreign(items))
        if is_chat or are_chat_messages(items):
            body["messages"] = body.pop("input")
        elif is_conversation(body.get("prompt")):
            body["messages"] = body.pop("prompt")
        elif is_logged and body.get("instruction"):
            raise UnreadableError("its prompt is in several columns. Give it as `messages`")
    if "messages" in body:
        body["messages"], *more = _batches(body["messages"])
        if more:
            raise UnreadableError("it has several conversations. Give one at a time")
    rewritten = converted(body, bool(url) or not is_logged)
    if rewritten is not None:
        body = rewritten
    # A body that was captured with its URL has no fields of the log's own.
    is_logged = _is_record(body) and not (url and response is None)
    body, notices = _request_fields(body) if is_logged else _without_client_options(body)
    return Found(
        body,
        url,
        response if is_logged else None,
        notices=notices,
        is_converted=rewritten is not None,
        is_row=is_logged and bool(notices),
    )


def _has_foreign(items: Any) -> bool:
    return any(map(is_foreign_message, items))


def _reply_sources(value: Any, depth: int) -> Iterator[MessageSource]:
    if isinstance(value, str):
        inner = decoded(value)
        marks = {*_ALTERNATIVES, "usage", "role", "error", "done"}
        if is_conversation(inner) or (isinstance(inner, dict) and inner.keys() & marks):
            yield from _reply_sources(sendable(inner), depth + 1)
        elif value and not _EVENT_STREAM.match(value):  # which is not put together
            yield MessageSource(Message.of("assistant", value), (), 0)
    elif isinstance(value, list) and any(map(_is_responses_item, value)):
        yield from responses.read_items(value)
    elif isinstance(value, list) and value:
        yield from _reply_sources(value[-1], depth + 1)
    elif isinstance(value, dict) and depth <= _DEEPEST_HOLDER:
        yield from _reply_in_object(value, depth)


def _is_responses_item(item: object) -> bool:
    return isinstance(item, dict) and "type" in item and not is_foreign_message(item)


def _reply_in_object(value: dict[str, Any], depth: int) -> Iterator[MessageSource]:
    for key in _ALTERNATIVES:
        if isinstance(choices := value.get(key), list) and choices:
            return _reply_sources(_batches(choices)[0][0] if choices[0] else None, depth)
    if _is_failure(value):
        return iter(())
    if value.get("encoding") == "base64":  # as in a HAR file
        text = decode_text(base64.b64decode(str(value.get("text"))), "the response")
        return _reply_sources(text, depth + 1)
    if is_foreign_message(value):
        return chat.read_messages(chat_messages([value]))
    if isinstance(value.get("content"), list) and not value.get("tool_calls"):
        return anthropic.read_reply(value)
    if "role" in value or "tool_calls" in value:
        return chat.read_reply(value)
    return _reply_sources(next((value[k] for k in _INSIDE_REPLY if value.get(k)), None), depth + 1)


def _is_record(given: Json) -> bool:
    """Return whether an object has a log's or a data set's fields, beside those of a request."""
    others = given.keys() - _REQUEST_FIELDS - _UNSENT_FIELDS - {*_CLIENT_OPTIONS}
    return bool(
        others & {*_REPLY_HOLDERS, *PARAMETER_HOLDERS}
        or any(map(_OWN_NAME.fullmatch, others))
        or ("messages" in given and given.keys() & {"prompt", "input"})
        or ("model" not in given and (others or _columns_named_as_fields(given)))
    )


def _request_fields(record: Json) -> tuple[Json, tuple[Notice, ...]]:
    """Return a record's fields that belong to the request, and a notice of the others."""
    metadata = object_at(record, "metadata")
    given = _parameters(metadata) if "model" in metadata else {}  # as Braintrust keeps them
    given = {
        key: value for key, value in given.items() if key in (*SETTING_FIELDS, "model", "tools")
    }
    for holder in PARAMETER_HOLDERS:
        given |= _parameters(object_at(record, holder))
    given |= {key: value for key, value in record.items() if value is not None}
    columns = _columns_named_as_fields(given)
    body = {
        k: v for k, v in given.items() if k in _REQUEST_FIELDS - _UNSENT_FIELDS and k not in columns
    }
    quiet = (*body, *_REPLY_HOLDERS, *PARAMETER_HOLDERS, *_UNSENT_FIELDS, "error")
    others = [key for key in given if key not in quiet]
    names = ", ".join(others[:_MOST_NAMED]) + (", …" if others[_MOST_NAMED:] else "")
    return body, (
        Notice(Code.FIELD_LEFT_OUT, f"Taken to be the log's own fields, and not sent: {names}."),
    ) if names else ()


def _from_arguments(given: Json) -> Json:
    """Turn the arguments of an SDK call into a request body. A plain body is unchanged."""
    body = given | object_at(given, "extra_body")
    body.pop("extra_body", None)
    if isinstance(body.get("tools"), str):  # as data sets keep them
        body["tools"] = decoded(body["tools"])
    return {_as_sent(key): value for key, value in body.items()}


def _without_client_options(body: Json) -> tuple[Json, tuple[Notice, ...]]:
    options = [key for key in body if key in _CLIENT_OPTIONS]
    notice = Notice(
        Code.FIELD_LEFT_OUT,
        f"Taken to be the client's own options, and not sent: {', '.join(options)}.",
    )
    return without(body, *options), (notice,) if options else ()


def _as_sent(name: str) -> str:
    """Return max_tokens for maxTokens, as the SDKs for JavaScript spell it."""
    if snake_case(name) in ("system_prompt", "system_message"):
        return "system"
    is_setting = snake_case(name) in SETTING_FIELDS and name not in bedrock.FIELDS
    return snake_case(name) if is_setting else name


def _columns_named_as_fields(given: Json) -> set[str]:
    columns = {key for key in _NEVER_TEXT if isinstance(given.get(key), str | list)}
    if isinstance(given.get("provider"), str):
        columns.add("provider")
    if given.get("format") != "json" and not object_at(given, "format"):
        columns |= given.keys() & {"format"}
    if "messages" in given:
        columns |= given.keys() & {"prompt", "input", "instructions", "suffix", "raw", "images"}
    return columns


def _parameters(given: Json) -> Json:
    """Return parameters as they were sent. Langfuse logs some as text, and no limit as "inf"."""
    read = {key: _value(key, value) for key, value in _from_arguments(given).items()}
    return {k: v for k, v in read.items() if v not in (None, "inf") and k not in _CLIENT_OPTIONS}


def _value(name: str, value: Any) -> Any:
    if (
        isinstance(value, str)
        and name not in ("stop", "model")
        and re.fullmatch(r"-?[\d.]+", value)
    ):
        with suppress(ValueError):
            return json.loads(value)
    return decoded(value)
