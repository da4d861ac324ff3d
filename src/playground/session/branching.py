"""Going on from part of a reply: continuing it, branching from a token, forking into all panes."""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate
from typing import cast

from playground.analysis.confidence import listed_rows
from playground.client.fitting import why_no_resuming
from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.events import FinishReason, Status, Token
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.request import Continuation
from playground.session.pane import Pane
from playground.session.workbench import Workbench


def can_continue(reply: Reply) -> bool:
    cut_short = reply.finish_reason is FinishReason.LENGTH or reply.status is not Status.COMPLETED
    return (
        cut_short
        and not (reply.running or reply.is_score)
        and bool(reply.tokens or (reply.reasoning and reply.reasoning[0].ids))
    )


def check_can_resume(pane: Pane, turn: Turn) -> None:
    _check_asked(turn)
    if pane.capabilities and (why := why_no_resuming(turn.reply.request, pane.capabilities)):
        raise UsageError(why)


def continue_reply(workbench: Workbench, pane: Pane, turn: Turn) -> Turn:
    _check_asked(turn)
    reply = turn.reply
    if reply.running:
        raise UsageError("This reply is still being written.")
    if not can_continue(reply):
        why = "The model ended this reply itself" if reply.tokens else "This reply has no text"
        raise UsageError(f"{why}, so there is nothing to continue.")
    # The limit may have fallen inside a character, which is then written again, whole.
    at = len(reply.tokens) - "".join(reply.tokens.texts[-1:]).endswith("\ufffd")
    return _resume(workbench, pane, turn, at, Origin.CONTINUED, None)


def branch(workbench: Workbench, pane: Pane, turn: Turn, at: int, choice: int | str) -> Turn:
    """Go on with `choice` in place of token `at`: the row of an alternative, or any text."""
    token = turn.shown.tokens[at]
    if turn.shown is not turn.reply:  # the tokens on show are another model's
        before = "".join(turn.shown.tokens.texts[:at])
        ends = list(accumulate(map(len, turn.reply.tokens.texts), initial=0))
        at = bisect_right(ends, len(before)) - 1
        text = choice if isinstance(choice, str) else listed_rows(token)[choice].text
        forced = Token(before[ends[at] :] + text)
    elif isinstance(choice, str):
        forced = Token(choice)
    elif choice == len(token.top):  # the token itself, from outside its top N
        forced = token
    else:
        text, logprob = token.top[choice]
        own_id = token.top_ids[choice] if token.top_ids else None
        forced = Token(
            text, logprob, token.top, choice + 1, token.entropy, own_id, 1, top_ids=token.top_ids
        )
    return _resume(workbench, pane, turn, at, Origin.BRANCHED, forced)


def fork(workbench: Workbench, source: Pane, turn: Turn, at: int) -> None:
    """Have every enabled pane go on from the text before token `at`, in the same conversation."""
    _check_asked(turn)
    prefix = "".join(turn.shown.tokens.texts[:at])
    for pane in workbench.enabled:
        pane.cancel()
        if pane is source and turn.shown is turn.reply:
            pane.run(_resumed(workbench, pane, turn, at, Origin.FORKED, None))
            continue
        reply = _empty_reply(workbench, pane, turn, Continuation(forced=prefix))
        pane.run(Turn(reply, pane.tree.copy_path(turn.parent), Origin.FORKED))


def _resume(
    workbench: Workbench, pane: Pane, turn: Turn, at: int, origin: Origin, forced: Token | None
) -> Turn:
    check_can_resume(pane, turn)
    resumed = _resumed(workbench, pane, turn, at, origin, forced)
    pane.run(resumed)
    return resumed


def _resumed(
    workbench: Workbench, pane: Pane, turn: Turn, at: int, origin: Origin, forced: Token | None
) -> Turn:
    old, text = turn.reply, forced.text if forced else ""
    kept = "".join(old.tokens.texts[:at])
    if old.model != pane.model:  # its figures and its ids are another model's
        reply = _empty_reply(workbench, pane, turn, Continuation(forced=kept + text))
        return Turn(reply, turn.parent, origin)

    ids = old.tokens.ids_before(at)
    ids = [] if ids is None else old.reasoning_ids + ids
    continuation = Continuation(kept, tuple(ids), text, forced.ids if forced else ())
    reply = _empty_reply(workbench, pane, turn, continuation)
    reply.keep_reasoning(old)
    reply.probabilities = old.probabilities
    for index in range(at):
        reply.add_given_token(old.tokens[index])
    reply.forced_token = forced
    return Turn(reply, turn.parent, origin, turn, at)


def _empty_reply(workbench: Workbench, pane: Pane, turn: Turn, continuation: Continuation) -> Reply:
    """Return a reply to the conversation of `turn`, with the pane's model and parameters."""
    params = cast(Params, workbench.params_for(pane))
    request = replace(turn.reply.request, model=pane.model.name, params=params)
    return Reply(pane.model, request.continuing(continuation))


def _check_asked(turn: Turn) -> None:
    if turn.origin is Origin.SCORED:
        raise UsageError("A scored text is no reply. To go on from it, run it in completion mode.")
