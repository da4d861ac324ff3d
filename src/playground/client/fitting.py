"""Adapts a request to what a model supports, or refuses it if that would change its meaning."""

import re
from dataclasses import replace
from typing import Any, cast

from playground.client.abilities import CANNOT_SCORE, why_no_probabilities, why_no_resuming, why_not
from playground.core.capabilities import NAMED_TOOL, Capabilities, Support
from playground.core.errors import suggest
from playground.core.messages import Message, Part, PartKind
from playground.core.notices import Code, Notice
from playground.core.params import DEFAULT_TOP_N, EFFORT, MODEL_PARAMS, PARAMS, Params
from playground.core.request import BaseRequest, Mode, Request, ScoreRequest, SomeRequest
from playground.core.steering import STEER, STRENGTH, steering_notices, vectors_in
from playground.core.tools import named_tool
from playground.providers.changes import NO_TOOLS, check_may_change, left_out
from playground.wire.losses import replay_notices, translate
from playground.wire.messages import refusal
from playground.wire.replay import Replay


def fit_tools(request: SomeRequest, capabilities: Capabilities) -> tuple[SomeRequest, list[Notice]]:
    """Adapt a request's tools, tool choice and schema to the model, and return any notices.

    If the model lacks one of them, this raises, since dropping it would change the question.
    """
    if request.schema and not (capabilities.schemas or isinstance(request, ScoreRequest)):
        raise refusal("This model takes no schema.", "Leave it out, or choose another model.")
    if not request.tools:
        if request.tool_choice in ("", "auto", "none") or request.logged:
            return request if request.logged else replace(request, tool_choice=""), []
        raise refusal(f'The tool choice is "{request.tool_choice}", but there are no tools.')
    if request.mode is Mode.COMPLETION:
        if "tools" in request.exact:
            raise refusal("Completion mode has no tools.", "Leave them out, or use chat mode.")
        notice = Notice(Code.TOOLS_CHANGED, "The tools were left out: completion mode has none.")
        return replace(request, tools=(), tool_choice=""), [notice]
    if not capabilities.tools:
        raise refusal(*NO_TOOLS)
    return _fit_choice(request, capabilities), []


def _fit_choice(request: SomeRequest, capabilities: Capabilities) -> SomeRequest:
    choice, names = request.tool_choice, [tool.name for tool in request.tools]
    if (name := named_tool(choice)) and name not in names:
        raise refusal(f'The tool choice "{name}" is none of the tools.', suggest(name, names))
    taken = (NAMED_TOOL if name else choice) in capabilities.tool_choices
    if taken or not choice or isinstance(request, ScoreRequest):
        return request
    if choice == "auto":  # every model does this by default
        return replace(request, tool_choice="")
    raise refusal(
        f'This model does not take the tool choice "{choice}".',
        "Leave it unset, or choose another model.",
    )


_REASONING_LEFT_OUT = Notice(
    Code.REASONING_LEFT_OUT,
    "The reasoning of earlier replies was left out: this model does not take it.",
)
_NO_SYSTEM = Notice(
    Code.MESSAGE_LEFT_OUT, "The system prompt was left out: completion mode has none."
)
_PREFILL_AS_LOGGED = Notice(
    Code.SENT_AS_LOGGED,
    "The assistant's last message was sent as logged, but this model takes no prefill, and may "
    "start a reply of its own.",
)
_NOT_TAKEN = "This model takes no {0}, so it may never see the {0} that the request was sent with."
_TRAILING_SPACE = (
    "The {} ends in a space. Most tokens include their leading space, so after a lone space "
    "the model is unlikely to write an ordinary word. Remove it, unless that is the test."
)
_CONTROL_TOKEN = re.compile(r"<[|\uff5c][^\s<>]{1,40}[|\uff5c]>|<(?:start|end)_of_turn>|\[/?INST\]")
_NOUNS = {
    PartKind.IMAGE: "images",
    PartKind.TOOL_CALL: "tool calls",
    PartKind.TOOL_RESULT: "tool results",
}


def fit_request(request: Request, capabilities: Capabilities) -> tuple[Request, list[Notice]]:
    """Return the request as the model supports it, with a notice for each change."""
    _check_mode(request, capabilities)
    if replay := Replay.of(request, capabilities.apis):
        request, notices = _fit_replay(replay, capabilities)
    else:
        request, lost = translate(request)
        request, notices = _fit_content(request, capabilities)
        notices = lost + notices
    keeps_prefill = bool(replay and replay.keeps_prefill)
    request, about_prompt = _fit_prompt(request, capabilities, keeps_prefill)
    notices += about_prompt
    asked: dict[str, Any] = dict(request.params)
    if "top_n" not in asked:
        cap = capabilities.params.get("top_n", Support()).high
        asked["top_n"] = int(min(DEFAULT_TOP_N, cap))
    params: dict[str, Any] = {}
    for name, value in asked.items():
        if replay and replay.keeps(name) and name not in capabilities.refusals:
            params[name] = value
        elif not (reason := why_not(name, asked, capabilities)):
            params[name], about_limit = _clamp(request, name, value, capabilities.params[name])
            notices += about_limit
        elif name == "top_n":
            if why := why_no_probabilities(asked, capabilities):
                notices.append(Notice(Code.NO_PROBABILITIES, why))
        elif not (name == EFFORT and value == "none" and _never_reasons(capabilities)):
            notices += left_out(request, name, reason)
    return replace(request, params=cast(Params, params)), notices + steering_notices(params)


def fit_scoring(
    request: ScoreRequest, capabilities: Capabilities
) -> tuple[ScoreRequest, list[Notice]]:
    """Fit a request to score. Nothing is sampled, so only the number of alternatives matters."""
    if not capabilities.scores:
        raise refusal(CANNOT_SCORE)
    request, lost = translate(request)
    request, notices = _fit_content(request, capabilities)
    notices = lost + notices
    # Scoring each text by itself is several times slower, so only a seed asks for it.
    request = replace(request, repeatable=request.repeatable and "seed" in request.params)
    if not request.of_a_reply:
        notices += _unused_in_scoring(request)
        request, moved = _move_trailing_space(request, capabilities)
        notices += moved
    if request.mode is Mode.COMPLETION and request.system:
        notices += _without_system(request)
        request = replace(request, messages=request.messages[1:])
    support = capabilities.params.get("top_n", Support())
    asked = request.params.get("top_n") or int(min(DEFAULT_TOP_N, support.high))
    top_n, about_limit = _clamp(request, "top_n", asked, support)
    params = Params(top_n=top_n)
    if effort := request.params.get("reasoning_effort"):
        if not (reason := why_not(EFFORT, request.params, capabilities)):
            params["reasoning_effort"] = effort  # it shapes the template
        elif not (effort == "none" and _never_reasons(capabilities)):
            check_may_change(request, EFFORT, reason)
    if vectors := vectors_in(request.params):
        if reason := why_not(STEER, request.params, capabilities):
            check_may_change(request, STEER, reason)
        params["steer"] = vectors
    return replace(request, params=params), notices + about_limit + steering_notices(params)


def _never_reasons(capabilities: Capabilities) -> bool:
    return EFFORT not in capabilities.params and EFFORT not in capabilities.refusals


def _without_system(request: BaseRequest) -> list[Notice]:
    if request.system and "system" in request.exact:
        raise refusal(
            "Completion mode has no system prompt.",
            "Put its words into the prompt, or use chat mode.",
        )
    return [_NO_SYSTEM] if request.system else []


def _check_mode(request: Request, capabilities: Capabilities) -> None:
    if request.mode not in capabilities.modes:
        other = Mode.CHAT if request.mode is Mode.COMPLETION else Mode.COMPLETION
        raise refusal(f"This model has no {request.mode} mode.", f"Use {other} mode.")
    if request.continuation and (why := why_no_resuming(request, capabilities)):
        raise refusal(why)


def _fit_replay(replay: Replay, capabilities: Capabilities) -> tuple[Request, list[Notice]]:
    """Fit only what the user changed in a logged request. The rest is sent exactly as logged."""
    changes, notices = _fit_content(replay.changes, capabilities)
    request = replace(replay.with_changes(changes), params=replay.request.params)
    kept = {
        "tools": request.tools and not (changes.tools or capabilities.tools),
        "schema": request.schema and not (changes.schema or capabilities.schemas),
    }
    notices += (
        Notice(Code.SENT_AS_LOGGED, _NOT_TAKEN.format(what))
        for what, is_untaken in kept.items()
        if is_untaken
    )
    return request, replay_notices(replay) + notices


def _fit_content(
    request: SomeRequest, capabilities: Capabilities
) -> tuple[SomeRequest, list[Notice]]:
    messages, notices = _fit_parts(request, capabilities)
    request, about_tools = fit_tools(replace(request, messages=messages), capabilities)
    return request, notices + about_tools


def _fit_prompt(
    request: Request, capabilities: Capabilities, keeps_prefill: bool
) -> tuple[Request, list[Notice]]:
    notices = []
    if request.mode is Mode.COMPLETION and request.messages[0].role == "system":
        notices += _without_system(request)
        request = replace(request, messages=request.messages[1:])
    if request.prefill and request.mode is Mode.CHAT and not capabilities.prefill:
        if not keeps_prefill:
            raise refusal("This model takes no prefill.", "Leave it out, or choose another model.")
        notices.append(_PREFILL_AS_LOGGED)
    if not request.continuation and (part := _ending_in_space(request, capabilities)):
        notices.append(Notice(Code.TOKENIZATION, _TRAILING_SPACE.format(part)))
    if capabilities.hidden_template and request.mode is Mode.CHAT:
        typed = (_CONTROL_TOKEN.search(message.text) for message in request.messages)
        if found := next(filter(None, typed), None):
            notices.append(
                Notice(
                    Code.TOKENIZATION,
                    f"The server may read {found[0]} as a control token, and not as text.",
                )
            )
    return request, notices


def _ending_in_space(request: BaseRequest, capabilities: Capabilities) -> str:
    """Return "prefill" or "prompt" if the model continues that text and it ends in a space."""
    if request.prefill:
        return "prefill" if request.prefill.endswith(" ") else ""
    continued = request.mode is Mode.COMPLETION and capabilities.continues_prompt
    return "prompt" if continued and request.messages[-1].text.endswith(" ") else ""


def _move_trailing_space(
    request: ScoreRequest, capabilities: Capabilities
) -> tuple[ScoreRequest, list[Notice]]:
    """Move a prompt's last spaces to the scored text, since a word's token includes its space."""
    if not (part := _ending_in_space(request, capabilities)):
        return request, []
    before = request.prefill or request.messages[-1].text
    kept = before.rstrip()  # a line break and the indent after it are often one token
    request = replace(request, text=before[len(kept) :] + request.text)
    if request.prefill:
        request = replace(request, prefill=kept)
    else:
        request = replace(request, messages=(*request.messages[:-1], Message.of("user", kept)))
    return request, [
        Notice(
            Code.TOKENIZATION,
            f"The space that ends the {part} was moved to the start of the scored text.",
        )
    ]


def _unused_in_scoring(request: ScoreRequest) -> list[Notice]:
    notices, params = [], request.params
    used = ("top_n", *MODEL_PARAMS, *["seed"] * request.repeatable)
    used = tuple(name for name in used if name != STRENGTH or STEER in params)
    if unused := [PARAMS[name].label for name in params if name not in used]:
        notices.append(
            Notice(
                Code.PARAMETER_LEFT_OUT,
                f"A score is of raw probabilities, so it ignores {', '.join(unused)}.",
            )
        )
    if params.get("top_n") == 0:
        notices.append(
            Notice(
                Code.PARAMETER_CHANGED,
                "top-N 0 would ask for no probabilities, so the default was used.",
            )
        )
    return notices


def _fit_parts(
    request: BaseRequest, capabilities: Capabilities
) -> tuple[tuple[Message, ...], list[Notice]]:
    """Drop earlier reasoning that the model does not accept. Raise for other unsupported parts."""
    messages = request.messages
    kinds = {part.kind for message in messages for part in message.parts}
    if PartKind.IMAGE in kinds and capabilities.why_no_images:
        raise refusal(capabilities.why_no_images)
    for kind, noun in _NOUNS.items():
        if kind in kinds and kind not in capabilities.parts:
            raise refusal(
                f"This model takes no {noun}.", "Leave them out, or choose another model."
            )

    def is_accepted(part: Part) -> bool:
        if part.kind is not PartKind.REASONING:
            return True
        keys = capabilities.reasoning_keys
        recognised = not keys or any(key in part.provider_data for key in keys)
        return part.kind in capabilities.parts and recognised

    dropped = [part for message in messages for part in message.parts if not is_accepted(part)]
    if not dropped:
        return messages, []
    fitted = tuple(Message(each.role, tuple(filter(is_accepted, each.parts))) for each in messages)
    is_a_loss = request.logged or any(part.text for part in dropped)
    return fitted, [_REASONING_LEFT_OUT] if is_a_loss else []


def _clamp(
    request: BaseRequest, name: str, value: Any, support: Support
) -> tuple[Any, list[Notice]]:
    if not isinstance(value, int | float) or support.low <= value <= support.high:
        return value, []
    param, fitted = PARAMS[name], type(value)(min(max(value, support.low), support.high))
    if name != "max_tokens":  # lowering it to the limit cannot change the reply
        check_may_change(request, name, f"this model's limit is {param.format(fitted)}")
    code = Code.FEWER_ALTERNATIVES if name == "top_n" else Code.PARAMETER_CHANGED
    return fitted, [
        Notice(
            code,
            f"{param.label} was {'lowered' if fitted < value else 'raised'} from "
            f"{param.format(value)} to {param.format(fitted)}, this model's limit.",
        )
    ]
