"""The keyword arguments of each call, which are named like its flags, and their requests."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Union

from playground.api.models import Model
from playground.api.prompts import Prompt, read_prompt
from playground.config.loading import Config
from playground.core.embedding import EmbeddingRequest
from playground.core.errors import UsageError, suggest
from playground.core.limits import LONGEST_SCORED, check_length
from playground.core.messages import Message, TextPart
from playground.core.notices import Notice
from playground.core.params import ParamKeywords
from playground.core.reply import Reply
from playground.core.request import AnyRequest, BaseRequest, Mode, ModelRef, ScoreRequest
from playground.core.settings import Settings
from playground.core.text import well_formed
from playground.importers.draft import Draft, DraftMessage
from playground.importers.reading import looks_like_request, read_requests
from playground.importers.request import LoggedRequest, as_request, choose_entry
from playground.reports import public_reply as public
from playground.runs.options import OptionReader, read_text
from playground.wire.images import open_image

if TYPE_CHECKING:
    from PIL.Image import Image

    from playground.api.evaluation import Evaluation

Json: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]
"""A value as JSON would give it, or the path of a file that holds it."""
Data: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str]
"""The path of a file of rows, the rows themselves, or a data frame."""
Check: TypeAlias = str | Callable[[public.Reply, dict[str, Any]], object]
"""A check as `--check` takes it, or a function of the reply and the row."""
Earlier: TypeAlias = Union[int, str, os.PathLike[str], "Evaluation"]
"""A set that has been run: its ID, the path of its JSON report, or what `eval` returned."""
Picture: TypeAlias = Union[str, os.PathLike[str], "Image"]
Pairs: TypeAlias = str | os.PathLike[str] | Iterable[Sequence[str]]
"""Texts to steer towards, each with its opposite, or a file of them."""
Unit: TypeAlias = Literal["sentence", "line", "paragraph", "message", "word", "token", "region"]


class Options(ParamKeywords, total=False):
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
    name: str | None
    request: Json | int | None
    entry: int | None
    tools: Json | None
    tool_choice: str | Mapping[str, Any] | None
    schema: Json | None
    image: Picture | Sequence[Picture] | None


class EvalOptions(Options, total=False):
    prompt: str | None
    expect: str | None
    expect_index: str | None
    check: Check | Sequence[Check] | None
    judge: Model | None
    image_column: str | None
    skip_media: str | Sequence[str] | None
    judge_labels: str | Sequence[str] | None
    labelled_reply: str | None
    suite: str | os.PathLike[str] | None
    examples: str | os.PathLike[str] | None
    example_count: int | None
    example_reply: str | None
    example_seed: int | None
    exact: bool | None
    choice: Sequence[str] | None
    choices: str | None
    target: str | None
    repeat: int | None
    limit: int | None
    data_format: str | None
    encoding: str | None
    sheet: str | None
    jobs: int | None
    resume: int | None
    reuse: Earlier | None
    baseline: Earlier | None
    fail_on_regression: bool | None
    fail_under: float | None
    lineup: str | None
    sweep: str | Sequence[str] | Mapping[str, Sequence[object]] | None


class ShrinkOptions(Options, total=False):
    budget: int | None
    keep: str | Sequence[str] | None
    keep_question: bool | None
    works: Json | int | None
    reuse: int | str | os.PathLike[str] | None
    by: Literal["sentence", "word"] | None
    judge: Model | None
    exact: bool | None


class DiffOptions(TypedDict, total=False):
    file: str | os.PathLike[str] | None
    window: int | None
    prompt: str | None
    system: str | None
    name: str | None


class LayersOptions(Options, total=False):
    target: str | None
    versus: str | None
    patch_from: str | None
    patch_prefill: str | None
    patch_from_first: bool | None
    map: bool | None


class LossOptions(TypedDict, total=False):
    train_on: Literal["assistant", "last", "all"] | None
    max_length: int | None
    template: str | os.PathLike[str] | None
    system: str | None
    prompt: str | None
    expect: str | None
    write: str | os.PathLike[str] | None
    where: str | Sequence[str] | None
    limit: int | None
    data_format: str | None
    encoding: str | None
    sheet: str | None
    device: str | None
    dtype: str | None
    name: str | None


class EmbedOptions(TypedDict, total=False):
    dimensions: int | None
    input_type: str | None
    truncate: bool
    device: str | None
    dtype: str | None


def to_embed(texts: str | Iterable[str], options: EmbedOptions) -> EmbeddingRequest:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not all(isinstance(text, str) for text in listed):
        raise TypeError("texts must be a text, or a list of them.")
    return EmbeddingRequest(
        [*map(well_formed, listed)],
        options.get("dimensions"),
        options.get("input_type") or "",
        bool(options.get("truncate")),
    ).check()


def to_explain(
    model: ModelRef,
    reply: str | public.Reply | None,
    prompt: Prompt,
    options: Options,
    config: Config,
) -> Reply:
    """Return a reply that has ended, or an empty one that is to be written or scored."""
    if reply is None:
        return to_generate(model, prompt, options, config)
    if not isinstance(reply, public.Reply):
        return to_score(model, reply, prompt, options, config)
    if prompt or options.keys() - {"device", "dtype", "name"}:
        raise UsageError(
            "A Reply brings its own prompt and settings. Leave them out, or give its text."
        )
    if (ended := public.as_core(reply)).running:
        raise UsageError("This reply is still being written. Wait for it, or cancel it.")
    return ended


def to_generate(model: ModelRef, prompt: Prompt, options: Options, config: Config) -> Reply:
    """Return an empty reply that holds the request to generate."""
    request, notices = _base_request(model, prompt, options, config, _read_logged(options))
    return _empty_reply(model, request.continuing(None), notices, options)


def to_score(model: ModelRef, text: str, prompt: Prompt, options: Options, config: Config) -> Reply:
    """Return an empty reply that holds the request to score `text`, or else a log's reply."""
    text, logged = read_text("text", text), _read_logged(options)
    check_length(len(text), LONGEST_SCORED)
    if not text and logged and logged.reply and not prompt:
        request, notices = _base_request(model, None, options, config, logged)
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
    params = OptionReader(config, options).shared.request(model.name).params
    alone = ScoreRequest.without_prompt(model.name, text, params)
    return _empty_reply(model, alone, [], options)


def check_names(options: Mapping[str, object], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise TypeError(f'There is no option "{name}". {suggest(name, known)}')


def _base_request(
    model: ModelRef,
    prompt: Prompt | None,
    options: Options,
    config: Config,
    logged: LoggedRequest | None,
) -> tuple[BaseRequest, list[Notice]]:
    """Return the request that the options describe. They outrank a logged request's settings."""
    reader = OptionReader(config, options)
    messages, notices = _read_messages(prompt, options, logged, reader.shared.system)
    base = Settings.of_request(as_request(logged, model.name)) if logged else Settings()
    request = reader.over(base).request(model.name, tuple(messages))
    spoken = messages[1:] if messages[0].role == "system" else messages
    if not spoken:
        raise UsageError("The prompt is only a system message. Add one from the user.")
    if request.mode is Mode.COMPLETION and (len(spoken) > 1 or not spoken[0].is_plain):
        raise UsageError("Completion mode continues one text. For a conversation, use chat mode.")
    check_length(sum(len(part.text) for message in messages for part in message.parts))
    request = replace(request, logged=logged.body if logged else None)
    return request, [*(logged.notices if logged else ()), *notices, *reader.notices]


def _read_messages(
    prompt: Prompt | None, options: Options, logged: LoggedRequest | None, system: str | None
) -> tuple[list[Message], list[Notice]]:
    """`prompt` is None to score a log's own reply, which needs no prompt before it."""
    messages, notices = ([], []) if logged and not prompt else read_prompt(prompt or "")
    draft = Draft.of_logged(logged) if logged else Draft()
    for message in messages:
        if logged:
            draft.add(message)
        elif len(messages) > 1 or message.parts != (TextPart(""),):
            draft.rows.append(DraftMessage(message))
    if image := options.get("image"):
        from playground.importers.data.images import as_urls

        places = as_urls(
            [*image] if isinstance(image, Iterable) and not isinstance(image, str) else [image]
        )
        draft.add(Message("user", tuple(open_image(os.fspath(place)) for place in places)))
    messages = draft.sent
    if prompt is not None:
        draft.check_has_prompt()
    if system is None:
        return messages, notices
    if messages[0].role == "system" and logged:
        del messages[0]
    elif messages[0].role == "system" and system:
        raise UsageError("Give the system prompt as a message or as system=, not both.")
    return [Message.of("system", system), *messages] if system else messages, notices


def _read_logged(options: Options) -> LoggedRequest | None:
    if (request := options.get("request")) is None:
        if options.get("entry") is not None:
            raise UsageError("entry chooses from the log that request names. Add request.")
        return None
    if isinstance(request, int | os.PathLike) or (
        isinstance(request, str) and not looks_like_request(request)
    ):
        from playground.runs.compare.requests import find_requests

        source = request if isinstance(request, int | str) else Path(request)
        requests = find_requests(source, options.get("entry"), "entry=N")
        if options.get("entry") is not None:
            return requests[0]
    else:
        text = request if isinstance(request, str) else json.dumps(request)
        requests = read_requests(text, "the request")
    return choose_entry(requests, options.get("entry"), "entry=N")


def _empty_reply(
    model: ModelRef, request: AnyRequest, notices: list[Notice], options: Options
) -> Reply:
    reply = Reply(model, request)
    reply.label = read_text("label", options.get("label") or "")
    reply.notices += notices
    return reply
