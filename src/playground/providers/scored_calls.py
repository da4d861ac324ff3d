"""The tool calls of a reply that is to be scored, as a chat template would write them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from playground.core.call_format import COMMON_FORMAT, CallFormat
from playground.core.messages import Part, ReasoningPart, TextPart, ToolCallPart
from playground.core.request import ScoreRequest
from playground.providers.chat_answer import THOUGHT, Headers
from playground.providers.chat_renderer import ANSWER, Renderer
from playground.providers.tool_calls.learning import before_calls
from playground.providers.tool_calls.prompting import after_text, call_id, written_calls
from playground.providers.tool_calls.scanner import read_calls

_IMITATED = "The chat template cannot write this reply's tool calls, so their form was imitated."
_AFTER_TEXT = (
    "The chat template takes no text beside a tool call, so the calls follow on a new line."
)


class ScoredCalls(NamedTuple):
    text: str
    """What follows the reply's text."""
    form: CallFormat | None
    headers: Headers | None = None
    """What comes before calls that no text precedes, in place of an answer's headers."""
    notices: tuple[str, ...] = ()


def scored_calls(request: ScoreRequest, renderer: Renderer, form: CallFormat | None) -> ScoredCalls:
    """Return a request's calls as text. `form` is None if the template's own cannot be read."""
    said, calls = request.prefill + request.text, request.calls
    if form and form.in_content:
        return ScoredCalls(after_text(said, written_calls(calls, form)), form)
    if said and (text := _by_template(renderer, calls, form, [TextPart(ANSWER)], ANSWER)):
        return ScoredCalls(text, form)
    head = before_calls(renderer.write)
    notices: tuple[str, ...] = (_AFTER_TEXT,) if said else ()
    if not (text := _by_template(renderer, calls, form, [], head)):
        form = form if form and not form.tags else COMMON_FORMAT
        text, notices = written_calls(calls, form), (_IMITATED,)
    if said:
        return ScoredCalls(after_text(said, text), form, notices=notices)
    call = ToolCallPart("{}", calls[0].name, call_id(""))
    unkept, plain = renderer.replace_ending([call])
    unkept_with_thought, thinking = renderer.replace_ending([ReasoningPart(THOUGHT), call])
    before_call = thinking.removesuffix(plain.removeprefix(head))
    # A header fits only a generation prompt that the finished turn keeps whole.
    headers = Headers(
        "" if unkept else head,
        "" if unkept_with_thought or before_call == thinking else before_call,
    )
    return ScoredCalls(text, form, headers, notices)


def _by_template(
    renderer: Renderer,
    calls: Sequence[ToolCallPart],
    form: CallFormat | None,
    before: Sequence[Part],
    head: str,
) -> str:
    """Return what the template writes after `head`, or nothing unless that is all of the calls."""
    renamed = [replace(call, id=call_id(call.id)) for call in calls]
    for each in (calls, renamed):
        written = renderer.write([*before, *each])
        text = written.partition(head)[2] if head else written
        if form is None and all(call.name in text for call in calls):
            return text.rstrip()
        if form:
            answer, read = read_calls(form, text)
            if not answer and [name for name, _ in read] == [call.name for call in calls]:
                return text.removesuffix(form.turn_end).rstrip()
    return ""
