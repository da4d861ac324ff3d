"""Whether a tool call that the model writes gets through the server's parser unchanged."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from playground.core.inspection import Runtime
from playground.core.notices import Code
from playground.core.params import Params
from playground.providers.tool_calls.scanner import read_calls
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import passage, quote
from playground.runs.verify.record import Stage
from playground.runs.verify.stages.sampler import GREEDY
from playground.runs.verify.subject import CannotCheckError, Pair

_ROOM, _ROOM_TO_THINK = 80, 600


async def check(pair: Pair) -> None:
    if pair.model.runtime.is_local:
        raise CannotCheckError("A file has no parser of calls. Verify the server that serves it.")
    params: Params = {"temperature": 0, "max_tokens": _ROOM}
    if efforts := pair.reference.capabilities.params.get("reasoning_effort"):
        can_be_off = "none" in efforts.choices
        params |= {"reasoning_effort": "none"} if can_be_off else {"max_tokens": _ROOM_TO_THINK}
    request = replace(probes.CALLING, params=params)
    expected = await pair.reference.render(request)
    if any(notice.code in (Code.TOOLS_CHANGED, Code.TEMPLATE) for notice in expected.notices):
        raise CannotCheckError("The reference's template has no place for tools.")
    if not pair.model.capabilities.tools:
        raise CannotCheckError("The server's template has no place for tools.")
    reply = await pair.model.ask(request)
    calls = [(call.name, call.text) for call in reply.tool_calls]
    pair.result.summary = "A call came through its parser unchanged."
    if _is_wanted(calls):
        return
    if expected.calls is None or pair.has_found(Stage.TOKENS, Stage.STOP, Stage.NUMBERS):
        raise CannotCheckError("The call did not come back, and the parser may not be the cause.")
    prompt, written = (await pair.model.render(request)).text or expected.text or "", reply.text
    if is_in_text := _is_wanted(read_calls(expected.calls, written)[1]):
        what = "leaves a well-formed tool call in the reply's text, where no client will run it"
        if pair.model.runtime is Runtime.LLAMA_SERVER:  # the same flag also ends its prefills
            pair.demote(cure(Fault.PREFILL, pair.model.runtime))
    else:
        raw = await pair.model.complete(prompt, {**GREEDY, "max_tokens": params["max_tokens"]})
        written = raw.text
        if not _is_wanted(read_calls(expected.calls, written)[1]) or (reply.text and not calls):
            raise CannotCheckError("The model did not write the call that it was asked for.")
        got = f"{calls[0][0]}({calls[0][1]})" if calls else ""
        what = (
            f"changes a tool call into {quote(got)}" if calls else "loses a well-formed tool call"
        )
    title = "The reply's text" if is_in_text else "What the model writes, without the parser"
    pair.find(
        f"{pair.it} {what}. {cure(Fault.PARSER, pair.model.runtime)}",
        passage(title, prompt, written),
        request=request,
    )


def _is_wanted(calls: Iterable[tuple[str, str]]) -> bool:
    with suppress(ValueError, RecursionError):
        for name, arguments in calls:
            return name == probes.TOOL.name and json.loads(arguments) == probes.WANTED_CALL
    return False
