"""Explains what a model cannot do with given settings."""

from collections.abc import Mapping
from typing import Any

from playground.core.capabilities import Capabilities, Support
from playground.core.params import EFFORT, PARAMS
from playground.core.request import BaseRequest, Mode

CANNOT_SCORE = (
    "This provider cannot score a given text. Local models can, and so can llama-server and "
    "servers that support echo or prompt_logprobs."
)


def why_not(name: str, params: Mapping[str, Any], capabilities: Capabilities) -> str:
    """Return why a model will not accept a parameter beside the others, or "" if it will."""
    if said := capabilities.refusals.get(name):
        return f'the server refused it ("{said}")'
    support = capabilities.params.get(name)
    if support is None:
        return "this model does not take it"
    if name in params and support.choices and params[name] not in support.choices:
        return f"this model has only {', '.join(support.choices)}"
    if support.refused_with in params:
        return f"this model does not take it with {PARAMS[support.refused_with].label}"
    if support.needs_effort and _effort_in_force(params, capabilities) != support.needs_effort:
        return f"this model takes it only with reasoning set to {support.needs_effort}"
    return ""


def effort_for_probabilities(params: Mapping[str, Any], capabilities: Capabilities) -> str:
    """Return the reasoning effort that this model needs to give logprobs, if that is unset."""
    support = capabilities.params.get("top_n")
    if support and EFFORT in capabilities.params and why_not("top_n", params, capabilities):
        return support.needs_effort
    return ""


def why_no_probabilities(params: Mapping[str, Any], capabilities: Capabilities) -> str:
    if params.get("top_n") == 0:
        return ""
    if effort := effort_for_probabilities(params, capabilities):
        return f"No probabilities: this model gives them only with reasoning effort {effort}."
    if said := capabilities.refusals.get("top_n"):
        return f'No probabilities: the server refused them ("{said}").'
    return "This model gives no probabilities." if why_not("top_n", params, capabilities) else ""


def is_greedy(params: Mapping[str, Any], capabilities: Capabilities) -> bool:
    default = capabilities.params.get("temperature", Support()).default
    chooses = params.get("temperature", default) == 0 or params.get("top_k") == 1
    return chooses and not params.get("xtc_probability")


def why_no_resuming(request: BaseRequest, capabilities: Capabilities) -> str:
    if request.mode is Mode.COMPLETION or capabilities.prefill:
        return ""
    cure = " It can in completion mode." if Mode.COMPLETION in capabilities.modes else ""
    return f"This model takes no prefill, so it cannot continue a given text.{cure}"


def _effort_in_force(params: Mapping[str, Any], capabilities: Capabilities) -> object:
    support = capabilities.params.get(EFFORT, Support())
    return params[EFFORT] if params.get(EFFORT) in support.choices else support.default
