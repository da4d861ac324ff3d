"""The ways to make a new turn: following up, trying again, editing, adopting and rerunning."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from playground.analysis.sources import text_of, without
from playground.client.rescoring import prompt_cut
from playground.core.attribution import Source
from playground.core.conversation_tree import MutedMessage, Origin, Turn
from playground.core.errors import ErrorKind, UsageError
from playground.core.limits import check_length
from playground.core.messages import Message, PartKind, TextPart
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode, ScoreRequest
from playground.core.text import excerpt
from playground.session.pane import Pane
from playground.session.workbench import Workbench

_CHOICE_RELAXED = Notice(
    Code.TOOLS_CHANGED,
    "The tool choice is auto now that the call has its result, so the model can answer.",
)
_LEFT_OUT = Notice(
    Code.MESSAGE_LEFT_OUT,
    "An emptied message was left out, since servers refuse one. It was measured in place.",
)


def follow_up(workbench: Workbench, prompt: str) -> None:
    """Send `prompt` in every enabled pane. A completion has no history, so it is a first turn."""
    message = take_prompt(workbench, prompt)
    for pane in workbench.enabled:
        parent = pane.tree.current if workbench.mode_for(pane) is Mode.CHAT else None
        ask(workbench, pane, [message], parent)


def take_prompt(workbench: Workbench, prompt: str) -> Message:
    """Return `prompt` as the user's message, and move the attached images into it."""
    check_length(len(prompt))
    if workbench.images and _any_completes(workbench):
        raise UsageError("Completion mode takes no images. Use chat mode, or leave them out.")
    images, workbench.images = workbench.images, []
    return Message("user", (*([TextPart(prompt)] if prompt or not images else []), *images))


def run_again(workbench: Workbench, panes: Iterable[Pane] | None = None) -> None:
    """Try each pane's last prompt again. A pane that has none is given another pane's."""
    if (latest := latest_turn(workbench)) is None:
        raise UsageError("There is no prompt to run again yet.")
    for pane in workbench.enabled if panes is None else panes:
        if turn := pane.tree.last_asked:
            retry(workbench, pane, turn)
        elif latest.parent and latest.message.role == "user":
            ask(workbench, pane, latest.messages, None)
        else:  # a tool's result means nothing without the turns before it
            ask_alike(workbench, [pane], latest)


def check_can_retry(turn: Turn) -> None:
    if turn.origin is Origin.SCORED:
        raise UsageError("This text was scored, not asked for. There is nothing to run again.")


def retry(workbench: Workbench, pane: Pane, turn: Turn) -> None:
    check_can_retry(turn)
    ask(workbench, pane, turn.messages, turn.parent, turn.reply.request, turn.muted)


def can_truncate(reply: Reply) -> bool:
    """Return whether a reply failed for want of context, and cutting its prompt is yet to try."""
    too_long = reply.error is not None and reply.error.kind is ErrorKind.CONTEXT_LENGTH
    goes_on = reply.continuation is not None and bool(reply.continuation.kept)
    return too_long and not (reply.request.may_be_cut or goes_on)


def retry_truncated(workbench: Workbench, pane: Pane, turn: Turn) -> None:
    """Try a refused prompt again without its start. The turns that follow it may be cut too."""
    if not can_truncate(turn.reply):
        raise UsageError("Only a prompt that was refused as too long can be truncated.")
    request = replace(turn.reply.request, may_be_cut=True)
    if turn.origin is Origin.ASKED:
        ask(workbench, pane, turn.messages, turn.parent, request, turn.muted)
    else:
        reply = workbench.empty_reply(pane, request)
        pane.run(Turn(reply, turn.parent, turn.origin, muted=turn.muted))


def edit(workbench: Workbench, turn: Turn, prompt: str) -> int:
    """Reword `turn` in each enabled pane that has it at the same place. Return how many do."""
    check_length(len(prompt))
    depth, count = len(turn.lineage) - 1, 0
    for pane in workbench.enabled:
        for own in pane.tree.path[depth : depth + 1]:
            if own.prompt == turn.prompt:
                messages = (*own.earlier_messages, own.message.reworded(prompt))
                if own.origin is Origin.SCORED:
                    _score_again(workbench, pane, own, messages)
                else:
                    ask(workbench, pane, messages, own.parent, own.reply.request, own.muted)
                count += 1
    return count


def _score_again(workbench: Workbench, pane: Pane, turn: Turn, messages: Sequence[Message]) -> None:
    """Score a turn's text after other messages, and the texts beside it too, such as choices."""
    check_mode(workbench, messages, pane)
    pane.cancel()
    asked = new_reply(workbench, pane, messages, turn.parent, turn.reply.request)
    beside = [each for each in pane.tree.attempts(turn) if each.messages == turn.messages]
    scored = {
        (old.text, old.calls): old
        for each in (*beside, turn)
        if isinstance(old := each.reply.request, ScoreRequest)
    }
    for old in scored.values():
        request = replace(
            asked.request.scoring(old.text),
            of_a_reply=old.of_a_reply,
            calls=old.calls,
            reasoning=old.reasoning,
        )
        score = workbench.empty_reply(pane, request)
        score.notices += asked.notices
        pane.tree.add(
            Turn(score, turn.parent, Origin.SCORED, muted=turn.muted), old is turn.reply.request
        )
        pane.fill(score)


def check_finished(turn: Turn) -> None:
    if turn.reply.running:
        raise UsageError("This reply is still being written. Wait for it, or cancel it.")


def adopt(workbench: Workbench, source: Pane, turn: Turn) -> None:
    """Copy the conversation up to `turn` into every enabled pane. Their own stay as attempts."""
    check_finished(turn)
    for pane in workbench.enabled:
        if pane is not source:
            pane.cancel()
        pane.tree.copy_path(turn)
        workbench.announce(pane)


def ask_alike(workbench: Workbench, panes: Iterable[Pane], turn: Turn) -> None:
    """Give each of `panes` the prompt of `turn`, after the same conversation."""
    for pane in panes:
        parent = pane.tree.copy_path(turn.parent)
        ask(workbench, pane, turn.messages, parent, turn.reply.request, turn.muted)


def latest_turn(workbench: Workbench) -> Turn | None:
    turns = [turn for pane in workbench.panes if (turn := pane.tree.last_asked)]
    return max(turns, key=lambda turn: turn.reply.created, default=None)


def ask(
    workbench: Workbench,
    pane: Pane,
    messages: Sequence[Message],
    parent: Turn | None,
    basis: BaseRequest | None = None,
    muted: tuple[MutedMessage, ...] = (),
) -> Reply:
    """Send `messages` as the turn after `parent`, or as a first turn."""
    check_mode(workbench, messages, pane)
    pane.cancel()  # first, so that the history holds all that will ever come of the last reply
    reply = new_reply(workbench, pane, messages, parent, basis)
    return pane.run(Turn(reply, parent, muted=muted))


def check_mode(workbench: Workbench, messages: Sequence[Message], pane: Pane | None = None) -> None:
    if len(messages) > 1 and _any_completes(workbench, pane):
        raise UsageError("Completion mode continues one text. For a conversation, use chat mode.")


def _any_completes(workbench: Workbench, pane: Pane | None = None) -> bool:
    """Return whether this pane, or else any enabled one, is in completion mode."""
    return Mode.COMPLETION in map(workbench.mode_for, [pane] if pane else workbench.enabled)


def new_reply(
    workbench: Workbench,
    pane: Pane,
    messages: Sequence[Message],
    parent: Turn | None,
    basis: BaseRequest | None = None,
) -> Reply:
    """Return an empty reply, whose request holds the conversation up to `parent`, then `messages`.

    `basis` is the request that this one varies or follows. If that was logged, so is this one.
    """
    asked = [
        turn for turn in (parent.lineage if parent else ()) if turn.origin is not Origin.SCORED
    ]
    basis = basis or (asked[-1].reply.request if asked else None)
    if workbench.mode_for(pane) is Mode.CHAT:
        sent, notices = conversation_of(asked, messages)
    else:
        sent, notices = list(messages), []
    own, settings = pane.setup, workbench.settings_for(pane)
    system = settings.system or ""
    if basis and basis.messages[0].role == "system" and basis.system == system:
        # It may be in several parts, or be empty so that a template adds none of its own.
        sent.insert(0, basis.messages[0])
    elif system:
        sent.insert(0, Message.of("system", system))
    tool_choice = settings.tool_choice or ""
    if parent and messages[-1].role == "tool" and tool_choice not in ("", "auto", "none"):
        tool_choice = "auto"
        notices.append(_CHOICE_RELAXED)
    request = replace(
        settings.request(pane.model.name, tuple(sent)).continuing(None),
        tool_choice=tool_choice,
        logged=basis.logged if basis else None,
        may_be_cut=bool(basis and basis.may_be_cut),
        exact=frozenset([*own.params, *(n for n in ("system", "tools") if getattr(own, n))]),
    )
    reply = workbench.empty_reply(pane, request)
    reply.notices += notices
    return reply


def conversation_of(
    turns: Sequence[Turn], then: Sequence[Message]
) -> tuple[list[Message], list[Notice]]:
    """Return the messages of `turns` and their replies, followed by `then`, and any notices."""
    messages: list[Message] = []
    notices = []
    following = [*(turn.messages for turn in turns), then][1:]
    for number, (turn, after) in enumerate(zip(turns, following, strict=True), 1):
        answer = turn.reply.message
        if after[0].role != "tool":
            # Providers want reasoning back only with a call, and refuse a call with no result.
            answer = answer.without(PartKind.REASONING, PartKind.TOOL_CALL)
            if turn.reply.tool_calls:
                notices.append(
                    Notice(
                        Code.MESSAGE_LEFT_OUT,
                        f"The tool call of turn {number} has no result, so it was left out.",
                    )
                )
        if answer.text.strip() or after[0].role == "tool":
            messages += [*turn.messages, answer]
        elif turn.message.role == "user":
            # Templates and APIs refuse an empty message, and two of the user's in a row.
            messages += turn.earlier_messages
            notices.append(
                Notice(Code.MESSAGE_LEFT_OUT, f"Turn {number} has no reply, so it was left out.")
            )
        else:
            messages += turn.messages
    return [*messages, *then], notices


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
    reply.notices.append(Notice(Code.MESSAGE_LEFT_OUT, f"Asked without: {gone}"))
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
