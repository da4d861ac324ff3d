"""Replaying a logged request in its own protocol, with only the user's changes written in."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypeAlias, cast

from playground.core.messages import Message, PartKind
from playground.core.params import EFFORT, Params, plain_params
from playground.core.request import Api, LoggedBody, Mode, Request
from playground.core.tools import Tool
from playground.wire.body import PREFILL_FIELDS, ParsedBody, parsed
from playground.wire.carried import without_own
from playground.wire.json_text import Json, dumps, merge, nested, without
from playground.wire.responses import INCLUDE_LOGPROBS
from playground.wire.responses_tools import adds_tools
from playground.wire.settings import SCHEMA, STREAM_OPTIONS, TOOL_CHOICE, remove_field, settings_of
from playground.wire.source import OUTSIDE, MessageSource

_Write: TypeAlias = Callable[[Request], Json]

_ANY_PROMPT = (Message.of("user", "-"),)
_ANY_TOOLS = (Tool("-"),)

_TEXT_KINDS = (PartKind.TEXT, PartKind.TOOL_RESULT)


@dataclass(frozen=True, slots=True)
class Replay:
    """A logged request that is about to be sent to a model that speaks its protocol."""

    request: Request
    api: Api
    body: ParsedBody
    sources: tuple[MessageSource | None, ...]
    """Each of the request's messages as the log spells it, or None where it must be written."""

    @classmethod
    def of(cls, request: Request, apis: Collection[Api]) -> "Replay | None":
        """Return the replay, or None if the request is not logged or has to be translated."""
        if request.logged is None:
            return None
        body = parsed(request.logged)
        api = next((api for api in Api if api in body.apis and api in apis), None)
        if api is None or request.mode is not body.mode:
            return None
        origins = origins_of(request.messages, body.messages)
        # A system prompt that has a field of its own cannot take that field with it as it moves.
        origins[1:] = [None if each and each.place == OUTSIDE else each for each in origins[1:]]
        return cls(request, api, body, tuple(map(as_logged, request.messages, origins)))

    def keeps(self, name: str) -> bool:
        """Return whether a parameter, `TOOL_CHOICE` or `SCHEMA` is as logged, set or unset."""
        return name != "top_n" and settings_of(self.request).get(name) == self.body.value(name)

    @property
    def headers(self) -> dict[str, str]:
        return dict(self.request.logged.headers if self.request.logged else ())

    @property
    def keeps_tools(self) -> bool:
        return self.request.tools == self.body.functions

    @property
    def keeps_prefill(self) -> bool:
        return self.request.prefill == self.body.prefill_text

    @property
    def changes(self) -> Request:
        """The parts of the request that differ from the log. Only these are fitted to a model."""
        request = self.request
        pairs = zip(request.messages, self.sources, strict=True)
        return replace(
            request,
            messages=tuple(message for message, source in pairs if source is None),
            params=cast(Params, {n: v for n, v in request.params.items() if not self.keeps(n)}),
            tools=request.tools if self._changes_tool_use else (),
            tool_choice=request.tool_choice if self._changes_tool_use else "",
            schema=None if self.keeps(SCHEMA) else request.schema,
        )

    def with_changes(self, changes: Request) -> Request:
        """Return the whole request, given its `changes` after they were fitted."""
        request, fitted = self.request, iter(changes.messages)
        tool_use = changes if self._changes_tool_use else request
        kept = {name: value for name, value in request.params.items() if self.keeps(name)}
        return replace(
            request,
            messages=tuple(source.message if source else next(fitted) for source in self.sources),
            params=cast(Params, {**kept, **changes.params}),
            tools=tool_use.tools,
            tool_choice=tool_use.tool_choice,
            schema=request.schema if self.keeps(SCHEMA) else changes.schema,
        )

    def releasing(self, name: str) -> LoggedBody:
        """Return the logged body without a parameter, which is then fitted as a flag would be."""
        logged = cast(LoggedBody, self.request.logged)
        fields = json.loads(logged.text)
        for path in self.body.settings[name].paths:
            remove_field(fields, path)
        return LoggedBody(logged.api, dumps(fields), logged.headers)

    @property
    def _changes_tool_use(self) -> bool:
        return not (self.keeps_tools and self.keeps(TOOL_CHOICE))


def write_replay(replay: Replay, write: _Write, prefill_body: Mapping[str, Any]) -> Json:
    """Return the log's own JSON with the changes written in. `write` is the protocol's writer."""
    request = replay.request
    logged = dict(replay.body.fields)  # it is shared, so whatever is inside is copied to be changed
    changes = replace(replay.changes, messages=_ANY_PROMPT, tools=(), tool_choice="", prefill="")
    _override_settings(logged, replay, changes, write)
    _override_tools(logged, replay, write)
    if request.mode is Mode.CHAT:
        _override_messages(logged, replay, write)
    elif request.prefill or request.messages != (replay.body.messages[0].message,):
        logged["prompt"] = write(request)["prompt"]
    if not replay.keeps_prefill:
        logged = without(logged, *PREFILL_FIELDS)
        logged |= prefill_body if request.prefill and request.mode is Mode.CHAT else {}
    if request.relay:  # its program may name this response later, so `store` is as it came
        own = {"store": replay.body.fields.get("store"), **request.relay.fields}
        logged = without(logged | own, *(name for name in own if own[name] is None))
    if isinstance(items := logged.get(replay.body.messages_field), list):
        kept = items if replay.keeps_tools else [each for each in items if not adds_tools(each)]
        logged[replay.body.messages_field] = without_own(kept, replay.api)
    return _unstored(logged, replay.api)


def _override_settings(body: Json, replay: Replay, changes: Request, write: _Write) -> None:
    """Write in each changed parameter and schema, the model, and streaming and logprobs."""
    params, settings = dict(changes.params), replay.body.settings
    for name, setting in settings.items():
        if name == TOOL_CHOICE or replay.keeps(name):
            continue
        for path in setting.paths:
            remove_field(body, path)
        if name in params and name not in (EFFORT, "top_n", SCHEMA):  # under the log's name for it
            body.update(merge(body, nested(setting.paths[0], plain_params(params)[name])))
            del params[name]
    written = write(replace(changes, params=cast(Params, params)))
    del written[replay.body.messages_field]
    remove_field(written, ("reasoning", "summary"))
    if STREAM_OPTIONS not in written and replay.api is Api.CHAT:  # the server has refused it
        body.pop(STREAM_OPTIONS, None)
    if isinstance(included := body.get("include"), list):
        others = [each for each in included if each != INCLUDE_LOGPROBS]
        wanted = written.pop("include", [])
        body["include"] = included if wanted and others != included else [*others, *wanted]
    body.update(merge(body, written))


def _override_tools(body: Json, replay: Replay, write: _Write) -> None:
    request, logged = replay.request, replay.body
    if replay.keeps_tools and replay.keeps(TOOL_CHOICE):
        return
    tools = request.tools or _ANY_TOOLS  # a choice may be among a provider's own tools alone
    written = write(replace(request, messages=_ANY_PROMPT, params={}, tools=tools, schema=None))
    is_legacy = logged.tools_field == "functions"
    if is_legacy or not replay.keeps_tools:
        items = {each.tool.name: each for each in logged.tools if each.tool and not is_legacy}
        body.pop(logged.tools_field, None)
        body["tools"] = [
            source.item if (source := items.get(tool.name)) and source.tool == tool else item
            for tool, item in zip(request.tools, written["tools"], strict=False)
        ]
    if is_legacy or not replay.keeps(TOOL_CHOICE) or not body.get("tools"):
        for key in (TOOL_CHOICE, "function_call"):
            body.pop(key, None)
        if TOOL_CHOICE in written:
            body[TOOL_CHOICE] = written[TOOL_CHOICE]
    if not (body.get("tools") or request.tools):  # the APIs refuse these without tools
        for key in ("tools", TOOL_CHOICE, "parallel_tool_calls"):
            body.pop(key, None)


def _override_messages(body: Json, replay: Replay, write: _Write) -> None:
    request, logged = replay.request, replay.body
    pairs = list(zip(request.messages, replay.sources, strict=True))
    first = logged.messages[0]
    if first.message.role == "system" and not first.message.text and pairs[0][0].role != "system":
        pairs.insert(0, (first.message, first))  # to a pane, an empty system prompt is none
    if first.place == OUTSIDE:
        del body[logged.system_field]
    message, source = pairs[0]
    if source and source.place == OUTSIDE:
        body[logged.system_field], pairs = source.items[0], pairs[1:]
    elif not source and message.role == "system" and replay.api is Api.ANTHROPIC:
        body[logged.system_field], pairs = message.text, pairs[1:]
    if replay.keeps_prefill and logged.prefill:
        pairs.append((logged.prefill.message, logged.prefill))
    elif request.prefill:
        pairs.append((Message.of("assistant", request.prefill), None))
    listed = [each for each in (*logged.messages, logged.prefill) if each and each.place != OUTSIDE]
    if [source for _, source in pairs] != listed:
        body[logged.messages_field] = list(_items(pairs, replay, write))


def _items(
    pairs: Sequence[tuple[Message, MessageSource | None]], replay: Replay, write: _Write
) -> Iterator[Any]:
    bare = Request(replay.request.model, ())
    for place, run in groupby(pairs, lambda pair: pair[1].place if pair[1] else None):
        messages, sources = zip(*run, strict=True)
        if place is None:  # after a prompt, so that a system message stays in its place
            written = write(replace(bare, messages=(*_ANY_PROMPT, *messages)))
            yield from written[replay.body.messages_field][1:]
        elif len(sources) == 1:
            yield from sources[0].items
        else:  # Anthropic's tool results, which were one message
            items = [source.items[0] for source in sources]
            yield items[0] | {"content": [block for item in items for block in item["content"]]}


def _unstored(body: Json, api: Api) -> Json:
    """Turn off storage, so that a replay does not appear among the original program's calls."""
    if api is Api.RESPONSES and body.get("background"):
        del body["background"]
    if api is Api.CHAT and body.get("store") and not body.get("metadata"):  # which needs store
        body["store"] = False
    return body


def origins_of(
    messages: Sequence[Message], sources: Sequence[MessageSource]
) -> list[MessageSource | None]:
    """Return the logged message that each message is or is an edit of, or None for a new one.

    An edit is a message that stands where a logged one of its role is missing.
    """
    unused: defaultdict[Message, list[int]] = defaultdict(list)
    for index, source in enumerate(sources):
        unused[source.message].append(index)
    places: list[int | None] = []
    last = -1
    for message in messages:
        if equal := unused.get(message):
            last = next((index for index in equal if index > last), equal[0])
            places.append(equal.pop(equal.index(last)))
        else:
            places.append(None)
    missing = {index for indexes in unused.values() for index in indexes}
    following = 0
    for at, (message, place) in enumerate(zip(messages, places, strict=True)):
        while place is None and following in missing:
            if sources[following].message.role == message.role:
                place = places[at] = following
                missing.remove(place)
            elif message.role == "system":  # added before the rest, of which one may be edited
                break
            following += 1
        if place is not None:
            following = place + 1
    return [None if place is None else sources[place] for place in places]


def as_logged(message: Message, origin: MessageSource | None) -> MessageSource | None:
    """Return a message with its logged JSON, or None if more than its text was edited."""
    if origin is None or origin.message == message:
        return origin
    before = origin.message
    if not (before.text and message.text) or _without_text(before) != _without_text(message):
        return None
    if origin.place == OUTSIDE:
        return replace(origin, message=message, items=(_with_text(origin.items[0], message),))
    holders = [item for item in origin.items if "role" in item or "call_id" in item]
    holders = [item for item in holders if item.keys() & {"content", "output"}]
    if len(holders) != 1 or any(part.kind is PartKind.REFUSAL for part in before.parts):
        return None
    items = (_reworded(item, message) if item is holders[0] else item for item in origin.items)
    return replace(origin, message=message, items=tuple(items))


def _without_text(message: Message) -> tuple[Message, list[str]]:
    """Return a message's parts other than its text, and the ids of the calls that it answers."""
    return message.without(*_TEXT_KINDS), [
        p.call_id for p in message.parts if hasattr(p, "call_id")
    ]


def _reworded(item: dict[str, Any], message: Message) -> dict[str, Any]:
    key = "content" if "content" in item else "output"
    return item | {key: _with_text(item[key], message)}


def _with_text(content: Any, message: Message) -> Any:
    """Return content with a message's text in place of its own. Blocks of any other kind stay."""
    blocks = content if isinstance(content, list) else []
    if not blocks or not all(isinstance(block, dict) for block in blocks):
        return message.text
    if blocks[0].get("type") == "tool_result":
        return [_reworded(blocks[0], message)]
    if not (pieces := [str(block["text"]) for block in blocks if "text" in block]):
        return message.text
    texts = iter(message.spread(pieces, message.text))
    written = (block | {"text": next(texts)} if "text" in block else block for block in blocks)
    return [block for block in written if block.get("text") != ""]
