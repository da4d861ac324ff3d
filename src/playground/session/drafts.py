"""Sending a whole conversation to the panes: one from a log, or a pane's own, edited."""

from playground.core.conversation_tree import MutedMessage, Origin, Turn
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import BaseRequest
from playground.core.settings import Settings
from playground.importers.draft import Draft, DraftMessage
from playground.importers.request import LoggedRequest, as_request
from playground.session import conversation
from playground.session.pane import Pane
from playground.session.workbench import Workbench


def draft_of(workbench: Workbench, pane: Pane) -> Draft:
    """Return a draft of a pane's conversation, as it would be sent again."""
    turn = pane.tree.last_asked or pane.tree.current
    if turn is None or (not turn.prompt.strip() and turn.origin is Origin.SCORED):
        system = workbench.system_for(pane)
        return Draft([DraftMessage(Message.of("system", system))] if system else [])
    again = conversation.new_reply(workbench, pane, turn.messages, turn.parent, turn.reply.request)
    rows = [DraftMessage(message) for message in again.request.messages]
    for place, message in reversed(turn.lineage[0].muted):
        at = 0 if place < 0 else place + bool(again.request.system)
        rows.insert(at, DraftMessage(message, muted=True))
    if turn.reply.parts and not turn.reply.running:
        rows.append(DraftMessage(turn.reply.message, muted=True, is_reply=True))
    return Draft(rows, again.request.logged)


def use_settings(workbench: Workbench, request: LoggedRequest) -> None:
    """Keep the shared `top_n`, and take every other shared setting from a logged request."""
    kept = {name: value for name, value in workbench.params.items() if name == "top_n"}
    workbench.params = {}
    logged = Settings.of_request(as_request(request, ""))
    system = Draft.of_logged(request).system
    workbench.change(None, logged.merge(Settings(params=kept, system=system)))


def add_prompt(workbench: Workbench, draft: Draft, prompt: str) -> None:
    """Add a prompt and the attached images to a draft, if there are any."""
    if prompt or workbench.images:
        draft.add(conversation.take_prompt(workbench, prompt))


def send(workbench: Workbench, draft: Draft) -> None:
    """Send a draft as a first turn in every enabled pane, each with its own system prompt."""
    draft.check()
    draft.check_has_prompt()
    messages, basis = _split(draft)
    for pane in workbench.enabled:
        reply = conversation.ask(workbench, pane, messages, None, basis, _muted(draft))
        reply.notices += draft.notices


def unsent(workbench: Workbench, draft: Draft | None, prompt: str) -> list[Reply]:
    """Return an empty reply for each enabled pane, with the request that it would send."""
    draft = draft or Draft()
    add_prompt(workbench, draft, prompt)
    draft.check()
    draft.check_has_prompt()
    messages, basis = _split(draft)
    conversation.check_mode(workbench, messages)
    return [conversation.new_reply(workbench, p, messages, None, basis) for p in workbench.enabled]


def score(workbench: Workbench, draft: Draft, reply: Message) -> None:
    """Score `reply` as the answer to a draft, in every enabled pane."""
    draft.check()
    messages, basis = _split(draft)
    conversation.check_mode(workbench, messages)
    for pane in workbench.enabled:
        asked = conversation.new_reply(workbench, pane, messages, None, basis)
        score = workbench.empty_reply(pane, asked.request.scoring_reply(reply))
        score.notices += (*asked.notices, *draft.notices)
        pane.run(Turn(score, None, Origin.SCORED, muted=_muted(draft)))


def _split(draft: Draft) -> tuple[list[Message], BaseRequest]:
    """Return the messages after the system prompt, and a request that has them all."""
    sent = draft.sent
    return sent[sent[0].role == "system" :], BaseRequest("", tuple(sent), logged=draft.logged)


def _muted(draft: Draft) -> tuple[MutedMessage, ...]:
    muted, sent = [], 0
    for row in draft.rows:
        if not row.muted:
            sent += 1
        elif not row.is_reply:
            muted.append(MutedMessage(sent - bool(draft.system) if sent else -1, row.message))
    return tuple(muted)
