"""Fitting a request's tools, tool choice and schema to what a model takes."""

from dataclasses import replace
from typing import TypeVar

from playground.core.capabilities import NAMED_TOOL, Capabilities
from playground.core.errors import ErrorKind, ModelError, suggest
from playground.core.request import BaseRequest, Mode, ScoreRequest
from playground.core.tools import named_tool
from playground.providers.changes import NO_TOOLS

SomeRequest = TypeVar("SomeRequest", bound=BaseRequest)


def fit_tools(request: SomeRequest, capabilities: Capabilities) -> tuple[SomeRequest, list[str]]:
    """Return the request that the model can take, with notices.

    Without its tools, its tool choice or its schema it would be another question, so then it fails.
    """
    if request.schema and not (capabilities.schemas or isinstance(request, ScoreRequest)):
        raise _refusal("This model takes no schema. Leave it out, or choose another model.")
    if not request.tools:
        if request.tool_choice in ("", "auto", "none") or request.logged:
            return request if request.logged else replace(request, tool_choice=""), []
        raise _refusal(f'The tool choice is "{request.tool_choice}", but there are no tools.')
    if request.mode is Mode.COMPLETION:
        if "tools" in request.exact:
            raise _refusal("Completion mode has no tools. Leave them out, or use chat mode.")
        notice = "The tools were left out: completion mode has none."
        return replace(request, tools=(), tool_choice=""), [notice]
    if not capabilities.tools:
        raise _refusal(NO_TOOLS)
    return _fit_choice(request, capabilities), []


def _fit_choice(request: SomeRequest, capabilities: Capabilities) -> SomeRequest:
    choice, names = request.tool_choice, [tool.name for tool in request.tools]
    if (name := named_tool(choice)) and name not in names:
        raise _refusal(f'The tool choice "{name}" is none of the tools. {suggest(name, names)}')
    taken = (NAMED_TOOL if name else choice) in capabilities.tool_choices
    if taken or not choice or isinstance(request, ScoreRequest):
        return request
    if choice == "auto":  # which is what any model does unasked
        return replace(request, tool_choice="")
    raise _refusal(
        f'This model does not take the tool choice "{choice}". Leave it unset, or choose another '
        "model."
    )


def _refusal(message: str) -> ModelError:
    return ModelError(ErrorKind.INVALID_REQUEST, message)
