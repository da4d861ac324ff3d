"""Fitting a request to what a model takes, and saying what that changed."""

from dataclasses import replace
from typing import Any, cast

from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.params import DEFAULT_TOP_N, PARAMS, Params
from playground.core.request import Mode, Request


def fit_request(request: Request, capabilities: Capabilities) -> tuple[Request, list[str]]:
    if request.mode not in capabilities.modes:
        other = Mode.CHAT if request.mode is Mode.COMPLETION else Mode.COMPLETION
        raise ModelError(
            ErrorKind.INVALID_REQUEST, f"This model has no {request.mode} mode. Use {other} mode."
        )
    notices = []
    if request.mode is Mode.COMPLETION and request.messages[0].role == "system":
        request = replace(request, messages=request.messages[1:])
        notices.append("Completion mode has no system prompt, so it was left out.")
    if request.prefill and request.mode is Mode.CHAT and not capabilities.prefill:
        request = replace(request, prefill="")
        notices.append("This model takes no prefill, so it was left out.")

    params: dict[str, Any] = {}
    asked: dict[str, Any] = {"top_n": DEFAULT_TOP_N, **request.params}
    for name, value in asked.items():
        param, support = PARAMS[name], capabilities.params.get(name)
        if support is None:
            if name != "top_n":
                notices.append(f"This model takes no {param.label}, so it was left out.")
            continue
        params[name] = value
        if isinstance(value, int | float) and not support.low <= value <= support.high:
            params[name] = type(value)(min(max(value, support.low), support.high))
            notices.append(
                f"{param.label} was {'lowered' if params[name] < value else 'raised'} from "
                f"{param.format(value)} to {param.format(params[name])}, this model's limit."
            )
    return replace(request, params=cast(Params, params)), notices
