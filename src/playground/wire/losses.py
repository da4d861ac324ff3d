"""Translating a logged request for another protocol, and reporting what is lost."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from playground.core.errors import ModelError
from playground.core.notices import Code, Notice
from playground.core.request import Api, BaseRequest, SomeRequest
from playground.core.text import excerpt
from playground.wire.body import PREFILL_FIELDS, SERVER_STATE, ParsedBody, parsed
from playground.wire.carried import has_own_reasoning
from playground.wire.json_text import without
from playground.wire.messages import refusal
from playground.wire.replay import Replay, origins_of
from playground.wire.responses_tools import as_function_calls
from playground.wire.settings import MODEL_INPUTS, SCHEMA, TOOL_CHOICE, remove_field, settings_of
from playground.wire.source import DEVELOPER_ROLE, Unseen, is_set

_HANDLED_HERE = (
    "model",
    "stream",
    "stream_options",
    "store",
    "include",
    "anthropic_version",
    "keep_alive",
    "raw",
)
_DEFAULTS = {"n": 1, "parallel_tool_calls": True, "background": False, "echo": False}
_MOST_NAMED, _LONGEST_NAME = 30, 80


def translate(request: SomeRequest) -> tuple[SomeRequest, list[Notice]]:
    """Return a request for a model that cannot be sent its logged body, and what that loses."""
    if request.logged is None:
        return request, []
    body = parsed(request.logged)
    origins = origins_of(request.messages, body.messages)
    sources = [*filter(None, origins), *filter(None, [body.prefill])]
    lost = [extra for source in sources for extra in source.extras]
    _check_whole(request, body)
    notices = []
    if DEVELOPER_ROLE in lost:
        notices.append(
            Notice(Code.MESSAGE_CHANGED, "A developer message was sent as a system message.")
        )
    lost = [*_lost_settings(request, body), *_lost_tools(request, body), *lost]
    messages = tuple(message for message in request.messages if message.parts)
    if body.messages_field == "input":
        messages = tuple(map(as_function_calls, messages))
    if len(messages) < len(request.messages):  # which APIs refuse
        lost.append("a message with nothing else in it")
    notices += _left_out("of the request, which was translated for this model", lost)
    if all(message.role == "system" for message in messages):
        raise _refusal("The logged messages hold nothing that this model can be sent.")
    return replace(request, messages=messages), notices


def replay_notices(replay: Replay) -> list[Notice]:
    """Return the notices for a logged request that is sent in its own protocol."""
    request, body, notices = replay.request, replay.body, []
    if type(count := body.fields.get("n")) is int and count > 1:
        notices.append(
            Notice(
                Code.SENT_AS_LOGGED,
                f"The request asks for {count} replies. The first is shown, and the usage is of "
                f"all.",
            )
        )
    if replay.api is Api.RESPONSES and body.fields.get("background"):
        notices.append(
            Notice(Code.FIELD_LEFT_OUT, "background was left out: it needs the reply to be stored.")
        )
    if replay.api is Api.RESPONSES and body.fields.get("conversation"):
        notices.append(
            Notice(
                Code.SENT_AS_LOGGED,
                "The request names a conversation, to which the server may add this turn.",
            )
        )
    if isinstance(items := body.fields.get(body.messages_field), list) and has_own_reasoning(
        items, replay.api
    ):
        notices.append(
            Notice(Code.REASONING_LEFT_OUT, "Another provider's earlier reasoning was left out.")
        )
    pairs = zip(origins_of(request.messages, body.messages), replay.sources, strict=True)
    lost = [extra for origin, source in pairs if origin and not source for extra in origin.extras]
    notices += _left_out("of an edited message", lost)
    if not replay.keeps_tools:
        built_in = (extra for source in body.tools if not source.tool for extra in source.extras)
        notices += _left_out("with the logged tools, which were replaced", built_in)
    return notices


def _check_whole(request: BaseRequest, body: ParsedBody) -> None:
    """Refuse a request if the model would answer it without a part of the prompt."""
    if field := body.server_state:
        raise _refusal(
            f"The earlier turns that {field} names are on their provider's server, so this model "
            "would not see them.",
            "put them in the request",
        )
    # An edited message is not checked, because the user has seen it and chosen what to keep.
    sent = set(request.messages)
    kept = (source for source in body.messages if source.message in sent)
    if unseen := [each for source in kept for each in source.extras if isinstance(each, Unseen)]:
        raise _refusal(f"This model would not see {_named(unseen)}, which the request holds.")
    read = {path[0] for each in body.settings.values() if each.value for path in each.paths}
    fields = [name for name in body.fields if name in MODEL_INPUTS - read and body.fields[name]]
    if body.messages_field == "input" and body.fields.get("prompt"):  # one that OpenAI stores
        fields.append("prompt")
    if (schema := body.settings.get(SCHEMA)) and schema.extras and not request.schema:
        fields += schema.extras
    if (choice := body.settings.get(TOOL_CHOICE)) and request.tools and not request.tool_choice:
        fields += choice.extras if choice.value is None else ()
    if fields:
        raise _refusal(f"This model would not get the request's {_named(fields)}.", "take that out")


def _lost_settings(request: BaseRequest, body: ParsedBody) -> Iterator[str]:
    given = settings_of(request)
    read = (*_HANDLED_HERE, *PREFILL_FIELDS, *SERVER_STATE, *body.content_fields)
    others = without(body.fields, *read)
    holders = {"text"} if isinstance(others.get("text"), dict) else set[str]()
    for name, setting in body.settings.items():
        if given.get(name) == setting.value:  # or else a flag has replaced it
            yield from setting.extras
        for path in setting.paths:
            remove_field(others, path)
            holders.update(path[:-1])
    for key, value in others.items():
        if key in holders:
            yield from (f"{key}.{inner}" for inner in value if is_set(value[inner]))
        elif is_set(value) and value != _DEFAULTS.get(key):
            yield key


def _lost_tools(request: BaseRequest, body: ParsedBody) -> Iterator[str]:
    for source in body.tools:
        if source.tool is None or source.tool in request.tools:
            yield from source.extras


def _left_out(where: str, lost: Iterable[str]) -> list[Notice]:
    names = _named(name for name in lost if name != DEVELOPER_ROLE)
    return [Notice(Code.FIELD_LEFT_OUT, f"Left out {where}: {names}.")] if names else []


def _named(things: Iterable[str]) -> str:
    names = [excerpt(name, _LONGEST_NAME) for name in dict.fromkeys(things)]
    if more := len(names[_MOST_NAMED:]):
        names[_MOST_NAMED:] = [f"and {more:,} more"]
    return ", ".join(names)


def _refusal(problem: str, cure: str = "edit the conversation") -> ModelError:
    return refusal(problem, f"Choose a model that speaks the request's protocol, or {cure}.")
