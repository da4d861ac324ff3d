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


def can_go_on(reply: Reply) -> bool:
    cut_short = reply.finish_reason is FinishReason.LENGTH or reply.status is not Status.COMPLETED
    return (
        cut_short
        and not (reply.running or reply.is_score)
        and bool(reply.tokens or reply.reasoning_ids)
    )


def check_can_resume(pane: Pane, turn: Turn) -> None:
    _check_asked(turn)
    if pane.capabilities and (why := why_no_resuming(turn.reply.request, pane.capabilities)):
        raise UsageError(why)


def go_on(workbench: Workbench, pane: Pane, turn: Turn) -> Turn:
    _check_asked(turn)
    reply = turn.reply
    if reply.running:
        raise UsageError("This reply is still being written.")
    if not can_go_on(reply):
        why = "The model ended this reply itself" if reply.tokens else "This reply has no text"
        raise UsageError(f"{why}, so there is nothing to continue.")
    # The limit may have fallen inside a character, which is then written again, whole.
    at = len(reply.tokens) - "".join(reply.tokens.texts[-1:]).endswith("\ufffd")
    return _resume(workbench, pane, turn, at, Origin.CONTINUED, None)


def branch(workbench: Workbench, pane: Pane, turn: Turn, at: int, choice: int | str) -> Turn:
    """In place of token `at`, one of its alternatives by its row, or the user's own text."""
    token = turn.shown.tokens[at]
    if turn.shown is not turn.reply:  # the tokens on show are another model's
        before = "".join(turn.shown.tokens.texts[:at])
        ends = list(accumulate(map(len, turn.reply.tokens.texts), initial=0))
        at = bisect_right(ends, len(before)) - 1
        text = choice if isinstance(choice, str) else listed_rows(token)[choice].text
        given = Token(before[ends[at] :] + text)
    elif isinstance(choice, str):
        given = Token(choice)
    elif choice == len(token.top):  # the token itself, from outside its top N
        given = token
    else:
        text, logprob = token.top[choice]
        own_id = token.top_ids[choice] if token.top_ids else None
        given = Token(
            text, logprob, token.top, choice + 1, token.entropy, own_id, 1, top_ids=token.top_ids
        )
    return _resume(workbench, pane, turn, at, Origin.BRANCHED, given)


def fork(workbench: Workbench, source: Pane, turn: Turn, at: int) -> None:
    """Every enabled pane goes on from the words before token `at`, in the same conversation."""
    _check_asked(turn)
    prefix = "".join(turn.shown.tokens.texts[:at])
    for pane in workbench.enabled:
        pane.cancel()
        if pane is source and turn.shown is turn.reply:
            pane.run(_resumed(workbench, pane, turn, at, Origin.FORKED, None))
            continue
        reply = _blank(workbench, pane, turn, Continuation(given=prefix))
        pane.run(Turn(reply, pane.tree.take_up(turn.parent), Origin.FORKED))


def _resume(
    workbench: Workbench, pane: Pane, turn: Turn, at: int, origin: Origin, given: Token | None
) -> Turn:
    check_can_resume(pane, turn)
    resumed = _resumed(workbench, pane, turn, at, origin, given)
    pane.run(resumed)
    return resumed


def _resumed(
    workbench: Workbench, pane: Pane, turn: Turn, at: int, origin: Origin, given: Token | None
) -> Turn:
    old, text = turn.reply, given.text if given else ""
    kept = "".join(old.tokens.texts[:at])
    if old.model != pane.model:  # its figures and its ids are another model's
        reply = _blank(workbench, pane, turn, Continuation(given=kept + text))
        return Turn(reply, turn.parent, origin)

    ids = old.tokens.ids_before(at)
    ids = [] if ids is None else old.reasoning_ids + ids
    start = Continuation(kept, tuple(ids), text, given.ids if given else ())
    reply = _blank(workbench, pane, turn, start)
    reply.reasoning, reply.reasoning_ids = list(old.reasoning), list(old.reasoning_ids)
    reply.probabilities = old.probabilities
    for index in range(at):
        reply.give(old.tokens[index])
    reply.expected = given
    return Turn(reply, turn.parent, origin, turn, at)


def _blank(workbench: Workbench, pane: Pane, turn: Turn, start: Continuation) -> Reply:
    """The conversation as `turn` had it, with the pane's model and its parameters of now."""
    params = cast(Params, workbench.params_for(pane))
    request = replace(turn.reply.request, model=pane.model.name, params=params, start=start)
    return Reply(pane.model, request)


def _check_asked(turn: Turn) -> None:
    if turn.origin is Origin.SCORED:
        raise UsageError("A scored text is no reply. To go on from it, run it in completion mode.")
