"""The body that replays a logged request: the log's own JSON, with only the changes written in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeAlias, cast

from playground.core.capabilities import NAMED_TOOL
from playground.core.messages import Message
from playground.core.params import EFFORT, Params, plain_params
from playground.core.request import Api, Mode, Request
from playground.core.tools import Tool, named_tool
from playground.providers.remote.errors import ServerError
from playground.providers.remote.learned_limits import STREAM_OPTIONS, SUMMARY, LearnedLimits
from playground.providers.remote.profile import ModelProfile, merge, nested
from playground.providers.remote.tool_fitting import fit_schema, fit_tools, ignored_in_schema
from playground.wire.body import PREFILL_FIELDS
from playground.wire.replay import Replay
from playground.wire.settings import SCHEMA, TOOL_CHOICE, remove_field
from playground.wire.source import OUTSIDE, MessageSource

Body: TypeAlias = dict[str, Any]
BuildBody: TypeAlias = Callable[[Request, ModelProfile], Body]
"""A protocol's own way to write a request that is not logged."""
_Write: TypeAlias = Callable[[Request], Body]

_ANY_PROMPT = (Message.of("user", "-"),)
_ANY_TOOLS = (Tool("-"),)
_LOGPROBS = "message.output_text.logprobs"


def body_of(request: Request, api: Api, profile: ModelProfile, build: BuildBody) -> Body:
    """Return the body of any request: as logged if that is in `api`, or else as `build` has it."""
    if (replay := Replay.of(request, [api])) is None:
        return build(request, profile)
    plain = replace(profile, body={})

    def write(part: Request) -> Body:
        return build(part, plain)

    logged = dict(replay.body.fields)  # it is shared, so whatever is inside is copied to be changed
    changes = replace(replay.changes, messages=_ANY_PROMPT, tools=(), tool_choice="", prefill="")
    _override_settings(logged, replay, changes, write)
    _override_tools(logged, replay, write)
    if request.mode is Mode.CHAT:
        _override_messages(logged, replay, write)
    elif request.prefill or request.messages != (replay.body.messages[0].message,):
        logged["prompt"] = write(request)["prompt"]
    if not replay.keeps_prefill:
        logged = {key: value for key, value in logged.items() if key not in PREFILL_FIELDS}
        logged |= profile.prefill_body if request.prefill and request.mode is Mode.CHAT else {}
    return merge(profile.body, _watched(logged, api))


def fit_replay(
    replay: Replay, profile: ModelProfile, unique_ids: bool
) -> tuple[Request, list[str]]:
    """Return the request with what differs from the log fitted to the server, and what to say."""
    changes, notices = fit_tools(replay.changes, profile, unique_ids)
    changes, about_schema = fit_schema(changes, profile)
    request = replay.with_changes(changes)
    choice = NAMED_TOOL if named_tool(request.tool_choice) else request.tool_choice
    if choice not in ("", "auto", *profile.tool_choices):
        notices.append("The tool choice was sent as logged, but this model may not obey it.")
    if request.schema and not changes.schema:
        notices += ignored_in_schema(request.schema, profile)
    return request, notices + about_schema


def forget_logged_refusal(
    error: ServerError, replay: Replay, profile: ModelProfile, limits: LearnedLimits
) -> None:
    """Unlearn a refusal that is only of the log's own field, which we would not have sent."""
    name, settings = error.refused, replay.body.settings
    if name == SUMMARY:
        del limits.refusals[name]
        error.refused = ""
    elif name in settings and name != "top_n" and replay.api is not Api.RESPONSES:
        ours = profile.body_fields(cast(Params, {name: replay.body.value(name)}))
        if any(path[0] not in ours for path in settings[name].paths):
            limits.refusals.pop(name, None)


def _override_settings(body: Body, replay: Replay, changes: Request, write: _Write) -> None:
    """Write in each changed parameter and schema, with the model and what watching it needs."""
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
        others = [each for each in included if each != _LOGPROBS]
        wanted = written.pop("include", [])
        body["include"] = included if wanted and others != included else [*others, *wanted]
    body.update(merge(body, written))


def _override_tools(body: Body, replay: Replay, write: _Write) -> None:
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
    if not body.get("tools"):  # the APIs refuse these without tools
        for key in ("tools", TOOL_CHOICE, "parallel_tool_calls"):
            body.pop(key, None)


def _override_messages(body: Body, replay: Replay, write: _Write) -> None:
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


def _watched(body: Body, api: Api) -> Body:
    """Return a body whose reply the provider does not keep among the program's own."""
    if api is Api.RESPONSES and body.get("background"):
        del body["background"]
    if api is Api.CHAT and body.get("store") and not body.get("metadata"):  # which needs store
        body["store"] = False
    return body
