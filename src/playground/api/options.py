"""From the keyword arguments of a call, which are named like the flags of `run`, to a request."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, cast

from playground.api.prompts import Prompt, read_prompt
from playground.config import files
from playground.config.presets import presets_of
from playground.config.settings import Config
from playground.core.errors import UsageError, suggest
from playground.core.limits import LONGEST_SCORED, check_length
from playground.core.messages import Message, TextPart
from playground.core.params import NO_BREAKERS, PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import AnyRequest, BaseRequest, Mode, ModelRef, ScoreRequest
from playground.core.text import well_formed
from playground.importers.draft import Draft, DraftMessage
from playground.importers.entries import as_request, choose_entry
from playground.importers.reading import looks_like_request, open_requests, read_requests
from playground.importers.request import LoggedRequest
from playground.wire.images import open_image
from playground.wire.tools import (
    open_schema,
    open_tools,
    read_schema,
    read_tool_choice,
    read_tools,
)

Json: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]
"""A value as JSON would give it, or the path of a file that holds it."""


class Options(TypedDict, total=False):
    """The keyword arguments of a call. One that is None, or not given, is not sent."""

    mode: Literal["chat", "completion"] | None
    system: str | None
    prefill: str | None
    truncate: bool | None
    preset: str | None
    label: str | None
    device: str | None
    dtype: str | None
    system_file: str | os.PathLike[str] | None
    request: Json | None
    entry: int | None
    tools: Json | None
    tool_choice: str | Mapping[str, Any] | None
    schema: Json | None
    image: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    typical_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    max_tokens: int | None
    top_n: int | None
    reasoning_effort: str | None
    seed: int | None
    stop: str | Sequence[str] | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    bias_text: Mapping[str, float] | None
    top_n_sigma: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: str | Sequence[str] | None


def to_generate(model: ModelRef, prompt: Prompt, options: Options, config: Config) -> Reply:
    """Return an empty reply that holds the request to generate."""
    request, notices = _base_request(model, prompt, options, config, _read_logged(options))
    return _empty_reply(model, request.continuing(None), notices, options)


def to_score(model: ModelRef, text: str, prompt: Prompt, options: Options, config: Config) -> Reply:
    """Return an empty reply that holds the request to score `text`, or else a log's reply."""
    text, logged = _read_text("text", text), _read_logged(options)
    check_length(len(text), LONGEST_SCORED)
    if not text and logged and logged.reply and not prompt:
        request, notices = _base_request(model, prompt, options, config, logged)
        return _empty_reply(model, request.scoring_reply(logged.reply), notices, options)
    if not text:
        raise UsageError("There is no text to score.")
    if prompt or logged:
        request, notices = _base_request(model, prompt, options, config, logged)
        return _empty_reply(model, request.scoring(text), notices, options)
    if options.get("system") or options.get("prefill") or options.get("mode") == "chat":
        raise UsageError('system, prefill and mode="chat" need a prompt.')
    if any(options.get(name) for name in ("system_file", "tools", "schema", "image")):
        raise UsageError("system_file, tools, schema and image need a prompt or a request.")
    read_mode(options, Mode.CHAT)
    alone = ScoreRequest.without_prompt(model.name, text, read_params(options, config))
    return _empty_reply(model, alone, [], options)


def check_names(options: Mapping[str, object], kind: type = Options) -> None:
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f'There is no option "{name}". {suggest(name, kind.__annotations__)}')


def _base_request(
    model: ModelRef, prompt: Prompt, options: Options, config: Config, logged: LoggedRequest | None
) -> tuple[BaseRequest, list[str]]:
    """Return the request that the options describe. They outrank a logged request's settings."""
    base = as_request(logged, model.name) if logged else BaseRequest(model.name, ())
    messages, notices = _read_messages(prompt, options, logged)
    mode = read_mode(options, base.mode)
    spoken = messages[1:] if messages[0].role == "system" else messages
    if not spoken:
        raise UsageError("The prompt is only a system message. Add one from the user.")
    if mode is Mode.COMPLETION and (len(spoken) > 1 or not spoken[0].is_plain):
        raise UsageError("Completion mode continues one text. For a conversation, use chat mode.")
    if mode is Mode.COMPLETION and read_system(options):
        raise UsageError(
            "Completion mode sends raw text, and has no place for a system prompt. Put it at the "
            'start of the prompt, or use mode="chat".'
        )
    check_length(sum(len(part.text) for message in messages for part in message.parts))
    params = read_params(options, config)
    if options.get("preset") is None:
        params = cast(Params, {**base.params, **params})
    may_be_cut = bool(options.get("truncate"))
    request = replace(
        base, messages=tuple(messages), mode=mode, params=params, may_be_cut=may_be_cut
    )
    if (prefill := options.get("prefill")) is not None:
        request = replace(request, prefill=_read_text("prefill", prefill))
    request, about_tools = with_tools(request, options)
    return request, [*(logged.notices if logged else ()), *notices, *about_tools]


def _read_messages(
    prompt: Prompt, options: Options, logged: LoggedRequest | None
) -> tuple[list[Message], list[str]]:
    messages, notices = ([], []) if logged and not prompt else read_prompt(prompt)
    draft = Draft.of_logged(logged) if logged else Draft()
    for message in messages:
        if logged:
            draft.add(message)
        elif len(messages) > 1 or message.parts != (TextPart(""),):
            draft.rows.append(DraftMessage(message))
    if image := options.get("image"):
        places = [image] if isinstance(image, str | os.PathLike) else image
        draft.add(Message("user", tuple(open_image(os.fspath(place)) for place in places)))
    messages = draft.sent
    if not any(message.text or not message.is_plain for message in messages):
        raise UsageError("There is no prompt. Give some text, or a list of messages.")
    if (system := read_system(options)) is None:
        return messages, notices
    if messages[0].role == "system" and logged:
        del messages[0]
    elif messages[0].role == "system" and system:
        raise UsageError("Give the system prompt as a message or as system=, not both.")
    return [Message.of("system", system), *messages] if system else messages, notices


def read_system(options: Options) -> str | None:
    system, path = options.get("system"), options.get("system_file")
    if path is None:
        return None if system is None else _read_text("system", system)
    if system is not None:
        raise UsageError("Give the system prompt as system= or system_file=, not both.")
    return files.read_prompt(Path(path))


def _read_logged(options: Options) -> LoggedRequest | None:
    if (request := options.get("request")) is None:
        if options.get("entry") is not None:
            raise UsageError("entry chooses from the log that request names. Add request.")
        return None
    if isinstance(request, os.PathLike) or (
        isinstance(request, str) and not looks_like_request(request)
    ):
        requests = open_requests(Path(request))
    else:
        text = request if isinstance(request, str) else json.dumps(request)
        requests = read_requests(text, "the request")
    return choose_entry(requests, options.get("entry"), "entry=N")


def with_tools(request: BaseRequest, options: Options) -> tuple[BaseRequest, list[str]]:
    notices: list[str] = []
    if (given := options.get("tools")) is not None:
        is_path = isinstance(given, str | os.PathLike)
        tools, notices = open_tools(Path(cast(str, given))) if is_path else read_tools(given)
        request = replace(request, tools=tools)
    if (choice := options.get("tool_choice")) is not None:
        request = replace(request, tool_choice=read_tool_choice(choice, request.tools))
    if (given := options.get("schema")) is not None:
        is_path = isinstance(given, str | os.PathLike)
        schema = open_schema(Path(cast(str, given))) if is_path else read_schema(given)
        request = replace(request, schema=schema)
    return request, notices


def read_params(options: Options, config: Config) -> Params:
    preset = options.get("preset")
    params = {} if preset is None else dict(presets_of(config).load(_read_text("preset", preset)))
    given: Mapping[str, object] = options
    for name, param in PARAMS.items():
        if given.get(name) is not None:
            params[name] = param.read(given[name])
    if params.get("dry_sequence_breakers") == ():  # unset, it would mean the usual ones
        params["dry_sequence_breakers"] = NO_BREAKERS
    return cast(Params, {name: value for name, value in params.items() if value not in ((), {})})


def read_mode(options: Options, default: Mode) -> Mode:
    mode = options.get("mode") or default
    if mode not in list(Mode):
        raise UsageError(f'mode cannot be "{mode}". {suggest(str(mode), Mode)}')
    return Mode(mode)


def _read_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}.")
    return well_formed(value)


def _empty_reply(
    model: ModelRef, request: AnyRequest, notices: list[str], options: Options
) -> Reply:
    reply = Reply(model, request)
    reply.label = _read_text("label", options.get("label") or "")
    reply.notices += notices
    return reply
