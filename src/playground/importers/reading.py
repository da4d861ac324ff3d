"""Reading the requests in a file or a paste: a body, a curl command or a log."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeAlias

from playground.core.errors import UsageError
from playground.core.limits import LARGEST_LOG, LARGEST_REQUEST, MOST_LOGGED
from playground.core.messages import ImagePart, Message, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.request import Api, LoggedBody
from playground.core.secrets import redact_all
from playground.core.text import excerpt, well_formed
from playground.importers.curl import curl_commands, is_curl, read_command
from playground.importers.formats.tracers import calls_in
from playground.importers.keys import KEY_DROPPED, drop_keys
from playground.importers.observed import Observed
from playground.importers.records import (
    Found,
    find_request,
    is_conversation,
    is_exchange,
    is_response,
    read_reply,
)
from playground.importers.request import LoggedRequest
from playground.wire import ollama
from playground.wire.body import ParsedBody, parse_body
from playground.wire.detection import api_of
from playground.wire.json_text import dumps, explain, loads, sendable, unwrapped, without
from playground.wire.messages import orphan_result
from playground.wire.settings import SCHEMA, TOOL_CHOICE
from playground.wire.source import (
    OUTSIDE,
    NoRequestError,
    UnreadableError,
    message_name,
    other_fields,
)

_NO_REQUEST = "it holds no request"
_AMBIGUOUS = "it is a response, and could be that of several requests before it"
_CURE = (
    "Give a list of messages, curl, a log, or a body of OpenAI, Anthropic, Ollama, Gemini, Bedrock "
    "or Cohere"
)
_NOT_CONTENT = ("role", "name", "id", "type", "status", "phase", "audio")
# What LiteLLM and Langfuse log in place of a text or an image.
_WITHHELD = re.compile(r"^redacted-by-litellm$|\(litellm_truncated |^@@@langfuseMedia:")
_LAST_IS_REPLY = Notice(
    Code.GUESSED, "The assistant's last message was taken as the logged reply, and is not sent."
)
_MOST_REPORTED = 3
_PREVIEW_LENGTH = 2**18
_Q = r"""[\\^]*["'\u201c\u201d]"""
_FIELD = rf"{_Q}(?:%s){_Q}\s*:\s*"
_CHAT = re.compile(_FIELD % "role" + rf"{_Q}(?:system|developer|user|assistant){_Q}")
_CONTENT, _MODEL = re.compile(_FIELD % "content"), re.compile(_FIELD % "model")
_PROMPT = re.compile(_FIELD % "messages|input|prompt")
_OTHER_FORMAT = re.compile(
    rf"{_Q}gen_ai\.input\.messages{_Q}|{_FIELD % 'contents'}\[\s*\{{[^\[]{{0,80}}{_FIELD % 'parts'}"
    rf"|{_FIELD % 'chat_history'}|{_FIELD % 'run_type'}{_Q}llm"
)

Record: TypeAlias = tuple[int, Any]
"""A line number, and the value that starts there or the `UnreadableError` that it gave."""

_LINE = re.compile(r"^[^\S\n]*+(?=.)([^\n]*)", re.MULTILINE)
# A value that is indented over many lines, as jq writes it.
_INDENTED = re.compile(r"[{\[][^\S\n]*\n(?:[^\S\n][^\n]*\n|\n)*+[}\]],?")
_BETWEEN = re.compile(r"[\s,]*")
_LIST_HOLDERS = ("data", "requests", "logs", "records", "entries", "results")


class _UnrelatedError(NoRequestError):
    """A record is nothing like a request, so any other problem of its file tells more."""


def read_requests(text: str, source: str) -> list[LoggedRequest]:
    """Return every request in a text. Each has a notice of any records that could not be read."""
    if len(text) > LARGEST_LOG:
        raise UsageError(f"{source} is larger than the limit of {LARGEST_LOG >> 20} MiB.")
    requests: list[LoggedRequest] = []
    problems: list[tuple[int, UnreadableError]] = []
    unreadable: dict[int, str] = {}
    try:
        for line, found in _in_order_of_time(_find_all(unwrapped(text))):
            if len(requests) + len(problems) == MOST_LOGGED:
                raise UnreadableError(f"it has over {MOST_LOGGED:,} records. Use fewer of them")
            number = len(requests) + len(unreadable) + 1
            try:
                if isinstance(found, UnreadableError):
                    raise found
                requests.append(_read_request(found, line, number))
            except UnreadableError as error:
                problems.append((line, error))
                if not isinstance(error, NoRequestError):
                    unreadable[number] = redact_all(f"Cannot read {source}, line {line}: {error}.")
    except UnreadableError as error:
        raise UsageError(f"Cannot read {source}: {error}.") from None
    if not requests:
        telling = (each for each in problems if not isinstance(each[1], _UnrelatedError))
        line, problem = next(telling, (0, f"{_NO_REQUEST}. {_CURE}"))
        where = f"{source}, line {line}" if line and len(problems) > 1 else source
        raise UsageError(f"Cannot read {where}: {problem}.")
    if not (skipped := _skipped(problems, source)):
        return requests
    return [
        replace(each, notices=each.notices + skipped, unreadable=unreadable) for each in requests
    ]


def looks_like_request(text: str) -> bool:
    """Return whether a paste is meant as a request, even a broken one, and not as a prompt."""
    head = unwrapped(text[:_PREVIEW_LENGTH]).strip()
    if not is_curl(head):
        if not re.match(r"""(\[\s*)*\{\s*["'\u201c\w]""", head):
            return False
        try:
            end = json.JSONDecoder().raw_decode(head)[1]
        except (ValueError, RecursionError):
            pass
        else:
            if not (rest := head[end:].lstrip()):
                return any(find_request(record) for _, record in split_records(head))
            if rest[0] not in '{}[],"':  # a question about it, say
                return False
    return bool(
        _OTHER_FORMAT.search(head)
        or (_CHAT.search(head) and _CONTENT.search(head))
        or (_MODEL.search(head) and _PROMPT.search(head) and "/embeddings" not in head)
    )


def _in_order_of_time(
    records: Iterator[tuple[int, Found | UnreadableError]],
) -> Iterator[tuple[int, Found | UnreadableError]]:
    """Sort a tracer's calls by their start. It lists them as they ended, or the latest first."""
    timed: list[tuple[float, tuple[int, Found | UnreadableError]]] = []
    for record in islice(records, MOST_LOGGED):
        if isinstance(found := record[1], UnreadableError):  # it stays after the one before it
            timed.append((timed[-1][0] if timed else 0, record))
        elif found.observed and found.observed.started:
            timed.append((found.observed.started, record))
        else:
            return chain((each for _, each in timed), [record], records)
    return chain((each for _, each in sorted(timed, key=lambda pair: pair[0])), records)


def _find_all(text: str) -> Iterator[tuple[int, Found | UnreadableError]]:
    if not text or text.isspace():
        raise UnreadableError("it is empty")
    if not is_curl(text):
        yield from _find_in_records(text)
        return
    line, counted = 1, 0
    for command in curl_commands(text):
        start = command.words[0].offset_of(0)
        line, counted = line + text.count("\n", counted, start), start
        try:
            yield line, read_command(command, text)
        except UnreadableError as error:
            yield line, error


def _find_in_records(text: str) -> Iterator[tuple[int, Found | UnreadableError]]:
    """Yield each request, paired with the next response if no other request was waiting for one."""
    held: tuple[int, Found] | None = None
    waiting = 0
    for line, record in split_records(text):
        found = record if isinstance(record, UnreadableError) else find_request(record)
        answers = found is None and is_response(record)
        if found is None and not answers:
            yield line, _UnrelatedError(_NO_REQUEST)
            continue
        if held:
            yield held[0], replace(held[1], response=record) if answers else held[1]
        elif answers and waiting > 1:
            yield line, NoRequestError(_AMBIGUOUS)
        held = None
        if answers:
            waiting = max(waiting - 1, 0)
        elif isinstance(found, Found) and found.response is None and (waiting := waiting + 1) == 1:
            held = line, found
        elif found:
            yield line, found
    if held:
        yield held


def _read_request(found: Found, line: int, number: int) -> LoggedRequest:
    if found.problem:
        raise UnreadableError(found.problem)
    fields, notices = found.body, list(found.notices)
    api = Api.CONVERTED if found.is_converted else api_of(fields, found.url)
    if api is Api.OLLAMA:
        fields = ollama.as_chat(fields)
    elif api is not Api.ANTHROPIC and not found.url and (chat := _as_chat_body(fields)):
        api, fields = Api.CONVERTED, chat
    if drop_keys(fields):
        notices.append(KEY_DROPPED)
    text = dumps(fields)
    if len(text) > LARGEST_REQUEST:
        raise UnreadableError(f"the request is over the limit of {LARGEST_REQUEST >> 20} MiB")
    if (mended := well_formed(text)) != text:
        fields, text = json.loads(mended), mended
        if "\ufffd" in mended:  # and not only pairs that a shell's escapes had left apart
            notices.append(
                Notice(
                    Code.MESSAGE_CHANGED,
                    "Half of a surrogate pair, which cannot be sent, became U+FFFD.",
                )
            )
    body, reply = parse_body(fields, api), read_reply(found.response)
    if found.response is None and (split := _split_reply(body, api, found)):
        body, reply = split
        text = dumps(body.fields)
        notices.append(_LAST_IS_REPLY)
    _check_content(body)
    _check_results(body)
    return LoggedRequest(
        messages=body.conversation,
        prefill=body.prefill_text,
        params=body.params,
        tools=body.functions,
        tool_choice=body.value(TOOL_CHOICE) or "",
        schema=body.value(SCHEMA),
        mode=body.mode,
        model=model if isinstance(model := fields.get("model"), str) else "",
        body=LoggedBody(api, text),
        reply=reply,
        notices=tuple(dict.fromkeys(notices)),
        line=line,
        number=number,
        observed=found.observed or Observed(),
    )


def _as_chat_body(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Return a chat body to translate if OpenAI would ignore some fields, such as `system`."""
    if "messages" in fields:
        return fields if fields.get("system") or "max_output_tokens" in fields else None
    key = "prompt" if isinstance(fields.get("prompt"), str) else "input"
    if not fields.get("system") or not isinstance(text := fields.get(key), str):
        return None
    return without(fields, key) | {"messages": [{"role": "user", "content": text}]}


def _split_reply(body: ParsedBody, api: Api, found: Found) -> tuple[ParsedBody, Message] | None:
    """Split off a final assistant message that is a training example's reply or a tool call."""
    last = body.prefill or body.messages[-1]
    is_example = not (
        found.is_bare_list or body.params or ("model" in body.fields and not found.is_row)
    )
    if last.message.role != "assistant" or not last.place:
        return None
    if not (is_example or last.message.parts_of(ToolCallPart)):
        return None
    items: list[Any] = body.fields[body.messages_field]
    return parse_body(body.fields | {body.messages_field: items[: last.place]}, api), last.message


def _check_content(body: ParsedBody) -> None:
    """Refuse a message whose words are in a field that we do not know, or that its log withheld."""
    for source in (*body.messages, *filter(None, [body.prefill])):
        name = message_name(body.messages_field, source.place)
        name = "the system prompt" if source.place == OUTSIDE else name
        message, item = source.message, source.items[0]
        texts = (part.url if isinstance(part, ImagePart) else part.text for part in message.parts)
        if any(map(_WITHHELD.search, texts)):
            raise UnreadableError(f"the log has only a stand-in for some of {name}. Log it whole")
        is_empty = message.is_plain and not message.text and isinstance(item, dict)
        if is_empty and "role" in item and not item.get("content"):
            others = other_fields(item, _NOT_CONTENT)
            if others := [key for key in others if isinstance(item[key], str | list | dict)]:
                raise UnreadableError(
                    f"{name} has no `content`, and its `{excerpt(others[0], 40)}` is of no format "
                    "that playground reads"
                )


def _check_results(body: ParsedBody) -> None:
    if body.server_state:
        return  # the server holds the calls
    if problem := orphan_result(
        body.conversation,
        lambda index: message_name(body.messages_field, body.messages[index].place),
    ):
        raise UnreadableError(problem)


def _skipped(problems: list[tuple[int, UnreadableError]], source: str) -> tuple[Notice, ...]:
    notices = [
        Notice(Code.RECORD_SKIPPED, f"Line {line} of {source} was skipped: {problem}.").redacted()
        for line, problem in problems[:_MOST_REPORTED]
    ]
    if more := len(problems[_MOST_REPORTED:]):
        notices.append(
            Notice(Code.RECORD_SKIPPED, f"{more:,} more of its records could not be read.")
        )
    return tuple(notices)


def split_records(text: str) -> Iterator[Record]:
    """Yield each record. A trace gives its calls of models, and none of its other steps."""
    for line, record in _values(text):
        yield from ((line, each) for each in _calls(record))


def _calls(record: Any) -> list[Any]:
    try:
        calls = calls_in(record)
    except UnreadableError as error:
        return [error]
    return [record] if calls is None else calls


def _values(text: str) -> Iterator[Record]:
    try:
        whole = loads(text)
    except json.JSONDecodeError as error:
        if not _is_log(text):
            raise UnreadableError(explain(error)) from None
        return _lines(text)
    except UnreadableError:
        if not _is_log(text):
            raise
        return _lines(text)
    line = 1 + text.count("\n", 0, len(text) - len(text.lstrip()))
    if isinstance(whole, list) and whole and not (is_conversation(whole) or is_exchange(whole)):
        return zip(_element_lines(text, len(whole)), whole, strict=True)
    if isinstance(whole, dict):
        holder = whole["log"] if isinstance(whole.get("log"), dict) else whole  # as in a HAR file
        for key in _LIST_HOLDERS:
            if isinstance(holder.get(key), list) and not find_request(whole):
                return ((line, record) for record in holder[key])
    return iter([(line, whole)])


def _is_log(text: str) -> bool:
    """Return whether a text that is not one JSON value has a request on a line of its own."""
    lines = enumerate(_lines(text))
    return any(
        (isinstance(record, dict) or is_exchange(record) or index == 0)
        and any(map(find_request, _calls(record)))
        for index, (_, record) in lines
    )


def _lines(text: str) -> Iterator[Record]:
    at, line = 0, 1
    while found := _LINE.search(text, at):
        line += text.count("\n", at, found.start())
        end = (_INDENTED.match(text, found.start()) or found).end()
        piece = text[found.start() : end]
        yield line, _read_line(piece, line)
        at, line = end, line + piece.count("\n")


def _read_line(piece: str, line: int) -> Any:
    try:
        return loads(piece.rstrip().removesuffix(","))
    except UnreadableError as error:
        return error
    except json.JSONDecodeError as error:
        prefix, brace, rest = piece.partition("{")
        if prefix.strip(" \t[") and not prefix.lstrip().startswith('"'):  # a time and a level, say
            with suppress(ValueError):
                return loads(brace + rest)
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return sendable(ast.literal_eval(brace + rest))  # as Python's logging prints it
        kind = UnreadableError if brace else NoRequestError
        return kind(explain(error, first_line=line))


def _element_lines(text: str, count: int) -> Iterator[int]:
    """Yield the line on which each element of a JSON list begins."""
    decoder, at, counted, line = json.JSONDecoder(), text.index("[") + 1, 0, 1
    for _ in range(count):
        at = next(_BETWEEN.finditer(text, at)).end()
        line, counted = line + text.count("\n", counted, at), at
        yield line
        with suppress(ValueError):  # as where only mending its quotes made it valid
            at = decoder.raw_decode(text, at)[1]
