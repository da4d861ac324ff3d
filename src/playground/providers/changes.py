"""Decides whether a request may be sent without a parameter that its model does not support."""

from collections.abc import Mapping
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.notices import Code, Notice
from playground.core.params import PARAMS, SWITCHES
from playground.core.request import BaseRequest
from playground.core.steering import STEER, STEERING, vectors_in

NO_TOOLS = "This model takes no tools.", "Leave them out, or choose another model."
"""The cause and the hint of an error."""

_OPTIONAL = ("top_n", "seed")
"""Dropping these does not change the distribution that a reply is drawn from."""


def left_out(request: BaseRequest, name: str, reason: str) -> list[Notice]:
    """Return the notice for dropping a parameter, or raise if the request must keep it."""
    if _is_off(name, request.params):
        return []
    check_may_change(request, name, reason)
    return [Notice(left_out_code(name), f"{PARAMS[name].label} was left out: {reason}.")]


def left_out_code(name: str) -> Code:
    return Code.NO_PROBABILITIES if name == "top_n" else Code.PARAMETER_LEFT_OUT


def check_may_change(request: BaseRequest, name: str, reason: str) -> None:
    """Raise if a parameter must be exact, as in a sweep, which labels results by its value."""
    params: Mapping[str, Any] = request.params
    is_needed = name in request.exact or name == STEER  # or else it would be another model
    is_exact = is_needed and name in params and name not in _OPTIONAL
    if is_exact and not _is_off(name, params):
        param = PARAMS[name]
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"{param.label} cannot be {param.format(params[name])}: {reason}.",
            f"Change it, or unset it for this model ({param.flag} unset).",
        )


def _is_off(name: str, params: Mapping[str, Any]) -> bool:
    """Return whether a parameter has the value at which it does nothing."""
    if name in STEERING:
        return not vectors_in(params) or name != STEER
    if name in SWITCHES:
        return params.get(SWITCHES[name]) == 0
    return PARAMS[name].off is not None and params[name] == PARAMS[name].off
