"""Going on from part of a reply: continuing it, branching from a token, forking into all panes."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

from playground.analysis.confidence import listed_rows
from playground.client.abilities import why_no_resuming
from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.events import FinishReason, Status, Token
from playground.core.messages import PartKind
from playground.core.params import PARAMS
from playground.core.reply import Reply
from playground.core.request import Continuation
from playground.core.token_place import (
    ANSWER,
    REASONING,
    TokenPlace,
    end_place,
    section_tokens,
    token_at,
    written_before,
)
from playground.session.conversation import retry
from playground.session.pane import Pane
from playground.session.workbench import Workbench

_BAN = -100.0
_MARKERS_HIDDEN = (
    "This server does not show how the model marks out its reasoning and its tool calls, so "
    "there is no going on from inside them. A local model can."
)


def can_continue(reply: Reply) -> bool:
    cut_short = reply.finish_reason is FinishReason.LENGTH or reply.status is not Status.COMPLETED
    unanswered = [reply.reasoning, *(call.token_list for call in reply.tool_calls)]
    return (
        cut_short
        and not (reply.running or reply.is_score)
        and bool(reply.tokens or any(tokens and tokens[0].ids for tokens in unanswered))
    )


def check_can_resume(pane: Pane, turn: Turn, place: TokenPlace) -> None:
    if not turn.prompt or place.section != ANSWER:  # a score that follows a prompt can go on
        _check_asked(turn)
    model = pane.capabilities
    if model and (why := why_no_resuming(turn.reply.request, model)):
        raise UsageError(why)
    if place.section == ANSWER:
        return
    if turn.reply.model != pane.model:
        raise UsageError("Another model wrote this, in its own form. Run this pane again first.")
    if not model or model.resumes or _shows_markers(turn.reply, place):
        return
    if not (place.section == REASONING and model.continues_reasoning):
        raise UsageError(_MARKERS_HIDDEN)


def check_can_continue(pane: Pane, turn: Turn) -> TokenPlace:
    """Return the place from which a reply would continue, or raise to say why it cannot."""
    _check_asked(turn)
    reply = turn.reply
    if reply.running:
        raise UsageError("This reply is still being written. Wait for it to stop.")
    if not can_continue(reply):
        why = "The model ended this reply itself" if reply.parts else "This reply has no text"
        raise UsageError(f"{why}, so there is nothing to continue.")
    section, end = end_place(reply)
    if _cut_off_thinking(reply, pane):
        section, end = REASONING, len(reply.reasoning)
    # The limit may have fallen inside a character, which is then written again, whole.
    end -= "".join(section_tokens(reply, section).texts[-1:]).endswith("\ufffd")
    check_can_resume(pane, turn, place := TokenPlace(section, end))
    return place


def continue_reply(workbench: Workbench, pane: Pane, turn: Turn) -> Turn:
    return _resume(workbench, pane, turn, check_can_continue(pane, turn), Origin.CONTINUED, None)


def branch(
    workbench: Workbench, pane: Pane, turn: Turn, place: TokenPlace, choice: int | str
) -> Turn:
    """Branch from a token, replacing it with `choice`: an alternative's index, or any text."""
    rescored = turn.shown is not turn.reply and place.section >= ANSWER
    token = token_at(turn.shown if rescored else turn.reply, place)
    if choice in token.ruled_out and not rescored:
        raise UsageError(
            "The schema or the tool choice rules this token out. To see where it leads, remove "
            "that, run again, and branch there."
        )
    if rescored:
        place, begun = _own_place(turn, place)
        forced = Token(
            begun + (choice if isinstance(choice, str) else listed_rows(token)[choice].text)
        )
    elif isinstance(choice, str):
        forced = Token(choice)
    elif choice == len(token.top):  # the token itself, from outside its top N
        forced = token.restored()
    else:
        text, logprob = token.top[choice]
        own_id = token.top_ids[choice] if token.top_ids else None
        forced = Token(
            text, logprob, token.top, choice + 1, token.entropy, own_id, 1, top_ids=token.top_ids
        )
    return _resume(workbench, pane, turn, place, Origin.BRANCHED, forced)


def check_can_ban(pane: Pane, turn: Turn, place: TokenPlace) -> tuple[str, int | str]:
    """Return the parameter that would ban a token, and the token's key in it, or raise."""
    _check_asked(turn)
    if turn.shown is not turn.reply or turn.reply.model != pane.model:
        raise UsageError("This token is another model's. Ban one that this pane's model wrote.")
    token = token_at(turn.reply, place)
    taken = pane.capabilities.params if pane.capabilities else PARAMS
    if token.id is not None and "logit_bias" in taken:
        return "logit_bias", token.id
    if "bias_text" in taken and token.as_written:
        return "bias_text", token.as_written
    if "logit_bias" in taken:
        raise UsageError("This provider bans a token by its id, and did not send this one's id.")
    raise UsageError("This model takes no logit bias, so it cannot ban a token. A local one can.")


def ban(workbench: Workbench, pane: Pane, turn: Turn, place: TokenPlace) -> None:
    """Ban a token in this pane and continue from just before it, or regenerate if that fails."""
    name, key = check_can_ban(pane, turn, place)
    biases = cast(Mapping[Any, float], workbench.params_for(pane).get(name, {}))
    pane.overrides[name] = {**biases, key: _BAN}
    try:
        _resume(workbench, pane, turn, place, Origin.BRANCHED, None)
    except UsageError:
        retry(workbench, pane, turn)


def check_can_fork(turn: Turn, place: TokenPlace) -> None:
    _check_asked(turn)
    if place.section != ANSWER:
        raise UsageError(
            "Each model writes reasoning and tool calls in its own form, so a fork starts in the "
            "answer. You can branch here."
        )


def fork(workbench: Workbench, source: Pane, turn: Turn, place: TokenPlace) -> None:
    """Have every enabled pane continue from the text before a token, in the same conversation."""
    check_can_fork(turn, place)
    prefix = "".join(turn.shown.tokens.texts[: place.at])
    for pane in workbench.enabled:
        pane.cancel()
        if pane is source and turn.shown is turn.reply:
            pane.run(_resumed(workbench, pane, turn, place.at, Origin.FORKED, None))
            continue
        reply = _empty_reply(workbench, pane, turn, Continuation(forced=prefix))
        pane.run(Turn(reply, pane.tree.copy_path(turn.parent), Origin.FORKED, muted=turn.muted))


def _own_place(turn: Turn, place: TokenPlace) -> tuple[TokenPlace, str]:
    """Return the reply's token in which a token of its score begins, and that one's text so far."""
    if place.section != ANSWER:
        raise UsageError("These tokens are another model's. Give the reply its own colours first.")
    before = "".join(turn.shown.tokens.texts[: place.at])
    ends = list(accumulate(map(len, turn.reply.tokens.texts), initial=0))
    at = bisect_right(ends, len(before)) - 1
    return TokenPlace(ANSWER, at), before[ends[at] :]


def _shows_markers(reply: Reply, place: TokenPlace) -> bool:
    """Return whether a server sent the reasoning inline, and playground split it off."""
    marked = place.section == REASONING and reply.reasoning.raw(0) is not None
    return marked and not _server_split(reply)


def _cut_off_thinking(reply: Reply, pane: Pane) -> bool:
    """Return whether a server's reply ends inside reasoning, from which it can go on."""
    goes_on = (
        reply.model == pane.model and pane.capabilities and pane.capabilities.continues_reasoning
    )
    return bool(goes_on and _server_split(reply) and not (reply.tokens or reply.tool_calls))


def _server_split(reply: Reply) -> bool:
    return any(part.provider_data for part in reply.parts if part.kind is PartKind.REASONING)


def _resume(
    workbench: Workbench,
    pane: Pane,
    turn: Turn,
    place: TokenPlace,
    origin: Origin,
    forced: Token | None,
) -> Turn:
    check_can_resume(pane, turn, place)
    if place.section == ANSWER and not _needs_splitting(turn.reply, pane):
        resumed = _resumed(workbench, pane, turn, place.at, origin, forced)
    else:
        resumed = _resumed_verbatim(workbench, pane, turn, place, origin, forced)
    pane.run(resumed)
    return resumed


def _needs_splitting(reply: Reply, pane: Pane) -> bool:
    """Return whether a local model's answer can have calls around it, or has not begun."""
    own = reply.model == pane.model and pane.capabilities and pane.capabilities.resumes
    return bool(own and (reply.request.tools or (reply.reasoning and not reply.tokens)))


def _resumed(
    workbench: Workbench, pane: Pane, turn: Turn, at: int, origin: Origin, forced: Token | None
) -> Turn:
    old, text = turn.reply, forced.text if forced else ""
    kept = "".join(old.tokens.texts[:at])
    if old.model != pane.model:  # its figures and its ids are another model's
        reply = _empty_reply(workbench, pane, turn, Continuation(forced=kept + text))
        return Turn(reply, turn.parent, origin, muted=turn.muted)
    ids = old.tokens.ids_before(at)
    ids = [] if ids is None else old.reasoning_ids + ids
    continuation = Continuation(kept, tuple(ids), text, forced.ids if forced else ())
    reply = _empty_reply(workbench, pane, turn, continuation)
    reply.keep_reasoning(old)
    reply.probabilities = old.probabilities
    for index in range(at):
        reply.add_given_token(old.tokens[index])
    reply.forced_token = forced
    return Turn(reply, turn.parent, origin, turn, at, muted=turn.muted)


def _resumed_verbatim(
    workbench: Workbench,
    pane: Pane,
    turn: Turn,
    place: TokenPlace,
    origin: Origin,
    forced: Token | None,
) -> Turn:
    continuation, kept = verbatim_before(turn.reply, place)
    if _server_split(turn.reply):
        kept = list(turn.reply.reasoning.between(0, place.at))
        continuation = Continuation("".join(t.text for t in kept), verbatim=True, in_reasoning=True)
    if forced:
        continuation = replace(continuation, forced=forced.text, forced_ids=forced.ids)
    reply = _empty_reply(workbench, pane, turn, continuation)
    reply.kept_tokens, reply.forced_token = kept, forced
    return Turn(reply, turn.parent, origin, turn, place.at, section=place.section, muted=turn.muted)


def verbatim_before(reply: Reply, place: TokenPlace) -> tuple[Continuation, list[Token]]:
    """Return all that was written before a place: as a continuation, and as unsplit tokens."""
    written = map(Token.restored, written_before(reply, place))
    kept = [token for token in written if token.text or token.ids]
    known = all(len(token.ids) == token.span for token in kept)
    ids = tuple(each for token in kept for each in token.ids) if known else ()
    return Continuation("".join(token.text for token in kept), ids, verbatim=True), kept


def _empty_reply(workbench: Workbench, pane: Pane, turn: Turn, continuation: Continuation) -> Reply:
    return workbench.empty_reply(pane, turn.reply.request.continuing(continuation))


def _check_asked(turn: Turn) -> None:
    if turn.origin is Origin.SCORED:
        raise UsageError("A scored text is no reply. To go on from it, run it in completion mode.")
