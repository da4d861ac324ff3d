"""Turns that come of a study: a prompt without some of its sources, and a sampled answer."""

from collections.abc import Sequence
from dataclasses import replace

from playground.analysis.sources import text_of, without
from playground.client.rescoring import prompt_cut
from playground.core.attribution import Source
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.messages import Message, PartKind
from playground.core.reply import Reply
from playground.core.text import excerpt
from playground.session.pane import Pane
from playground.session.workbench import Workbench

_LEFT_OUT = "An emptied message was left out, since servers refuse one. It was measured in place."


def rerun_without(workbench: Workbench, pane: Pane, turn: Turn, spans: Sequence[Source]) -> Pane:
    """Ask a turn's whole conversation again in a new pane, with these spans cut out of it."""
    cut = without(turn.reply.request, spans).without(prompt_cut(turn.reply))
    messages = tuple(filter(_has_content, cut.messages))
    if not messages or messages[-1].role in ("system", "assistant"):
        raise UsageError("Nothing would be left to answer. Cut less.")
    is_local = pane.capabilities and pane.capabilities.resumes
    request = (cut if is_local else replace(cut, messages=messages)).continuing(None)
    gone = " + ".join(excerpt(text_of(turn.reply.request, span), 60) for span in spans[:5])
    setup = replace(pane.setup, enabled=True, label=f"without {excerpt(gone, 24)}")
    if request.system != turn.reply.request.system:
        setup = replace(setup, system=request.system)
    twin = workbench.add(setup, after=pane)
    reply = workbench.empty_reply(twin, request)
    reply.notices.append(f"Asked without: {gone}")
    if len(request.messages) < len(cut.messages):
        reply.notices.append(_LEFT_OUT)
    twin.run(Turn(reply))
    return twin


def open_answer(workbench: Workbench, pane: Pane, turn: Turn, reply: Reply) -> None:
    """Show one of a turn's sampled replies as another attempt at it."""
    attempts = pane.tree.attempts(turn)
    if shown := next((each for each in attempts if each.reply is reply), None):
        pane.tree.show(shown)
    else:
        pane.tree.add(Turn(reply, turn.parent, muted=turn.muted))
    workbench.announce(pane)


def _has_content(message: Message) -> bool:
    return any(part.kind is not PartKind.TEXT or part.text.strip() for part in message.parts)
