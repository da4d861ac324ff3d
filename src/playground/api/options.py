"""From the keyword arguments of a call, which are named like the flags of `run`, to a request."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, cast

from playground.api.prompts import Prompt, read_prompt
from playground.config.presets import presets_of
from playground.config.settings import Config
from playground.core.errors import UsageError, suggest
from playground.core.limits import LONGEST_SCORED, check_length
from playground.core.messages import Message
from playground.core.params import PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import AnyRequest, BaseRequest, Mode, ModelRef, ScoreRequest
from playground.core.text import well_formed


class Options(TypedDict, total=False):
    """The keyword arguments of a call. One that is None, or not given, is not sent."""

    mode: Literal["chat", "completion"] | None
    system: str | None
    prefill: str | None
    preset: str | None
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
    request, notices = _base_request(model, prompt, options, _read_params(options, config))
    return _empty_reply(model, request.continuing(None), notices)


def to_score(model: ModelRef, text: str, prompt: Prompt, options: Options, config: Config) -> Reply:
    """Return an empty reply that holds the request to score `text`."""
    params, text = _read_params(options, config), _read_text("text", text)
    if not text:
        raise UsageError("There is no text to score.")
    check_length(len(text), LONGEST_SCORED)
    if prompt:
        request, notices = _base_request(model, prompt, options, params)
        return _empty_reply(model, request.scoring(text), notices)
    if options.get("system") or options.get("prefill") or options.get("mode") == "chat":
        raise UsageError('system, prefill and mode="chat" need a prompt.')
    _read_mode(options)
    return Reply(model, ScoreRequest.without_prompt(model.name, text, params))


def _base_request(
    model: ModelRef, prompt: Prompt, options: Options, params: Params
) -> tuple[BaseRequest, list[str]]:
    (messages, notices), mode = read_prompt(prompt), _read_mode(options)
    if not any(message.text or not message.is_plain for message in messages):
        raise UsageError("There is no prompt. Give some text, or a list of messages.")
    if system := _read_text("system", options.get("system") or ""):
        if messages[0].role == "system":
            raise UsageError("Give the system prompt as a message or as system=, not both.")
        messages.insert(0, Message.of("system", system))
    spoken = messages[1:] if messages[0].role == "system" else messages
    if not spoken:
        raise UsageError("The prompt is only a system message. Add one from the user.")
    if mode is Mode.COMPLETION and (len(spoken) > 1 or not spoken[0].is_plain):
        raise UsageError("Completion mode continues one text. For a conversation, use chat mode.")
    check_length(sum(len(part.text) for message in messages for part in message.parts))
    prefill = _read_text("prefill", options.get("prefill") or "")
    return BaseRequest(model.name, tuple(messages), mode, prefill, params), notices


def _read_params(options: Options, config: Config) -> Params:
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(
                f'There is no option "{name}". {suggest(name, Options.__annotations__)}'
            )
    preset = options.get("preset")
    params = {} if preset is None else dict(presets_of(config).load(_read_text("preset", preset)))
    given: Mapping[str, object] = options
    for name, param in PARAMS.items():
        if given.get(name) is not None:
            params[name] = param.read(given[name])
    return cast(Params, {name: value for name, value in params.items() if value not in ((), {})})


def _read_mode(options: Options) -> Mode:
    mode = options.get("mode") or Mode.CHAT
    if mode not in list(Mode):
        raise UsageError(f'mode cannot be "{mode}". {suggest(str(mode), Mode)}')
    return Mode(mode)


def _read_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}.")
    return well_formed(value)


def _empty_reply(model: ModelRef, request: AnyRequest, notices: list[str]) -> Reply:
    reply = Reply(model, request)
    reply.notices += notices
    return reply
