"""The ways to make a new turn: following up, trying again, editing, and adopting."""

from collections.abc import Iterable
from typing import cast

from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.limits import check_length
from playground.core.messages import Message
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.request import Mode, Request
from playground.session.pane import Pane
from playground.session.workbench import Workbench


def follow_up(workbench: Workbench, prompt: str) -> None:
    """Send `prompt` in every enabled pane. A completion has no history, so it is a first turn."""
    check_length(len(prompt))
    for pane in workbench.enabled:
        parent = pane.tree.current if workbench.mode is Mode.CHAT else None
        ask(workbench, pane, Message.of("user", prompt), parent)


def run_again(workbench: Workbench, panes: Iterable[Pane] | None = None) -> None:
    """Try each pane's last prompt again. A pane that has none is given another pane's."""
    fallback = last_prompt(workbench)
    if fallback is None:
        raise UsageError("There is no prompt to run again yet.")
    for pane in workbench.enabled if panes is None else panes:
        if turn := pane.tree.last_asked:
            retry(workbench, pane, turn)
        else:
            ask(workbench, pane, Message.of("user", fallback), None)


def retry(workbench: Workbench, pane: Pane, turn: Turn) -> None:
    if turn.origin is Origin.SCORED:
        raise UsageError("This text was scored, not asked for. There is nothing to run again.")
    ask(workbench, pane, turn.message, turn.parent)


def edit(workbench: Workbench, turn: Turn, prompt: str) -> int:
    """Reword `turn` in each enabled pane that has it at the same place. Return how many do."""
    check_length(len(prompt))
    depth, count = len(turn.lineage) - 1, 0
    for pane in workbench.enabled:
        for own in pane.tree.path[depth : depth + 1]:
            if own.prompt == turn.prompt:
                ask(workbench, pane, Message.of("user", prompt), own.parent)
                count += 1
    return count


def adopt(workbench: Workbench, source: Pane, turn: Turn) -> None:
    """Copy the conversation up to `turn` into every enabled pane. Their own stay as attempts."""
    if turn.reply.running:
        raise UsageError("This reply is still being written. Wait for it, or cancel it.")
    for pane in workbench.enabled:
        if pane is not source:
            pane.cancel()
        pane.tree.copy_path(turn)
        workbench.announce(pane)


def ask_alike(workbench: Workbench, panes: Iterable[Pane], turn: Turn) -> None:
    """Give each of `panes` the prompt of `turn`, after the same conversation."""
    for pane in panes:
        ask(workbench, pane, turn.message, pane.tree.copy_path(turn.parent))


def last_prompt(workbench: Workbench) -> str | None:
    turns = [turn for pane in workbench.panes if (turn := pane.tree.last_asked)]
    return max(turns, key=lambda turn: turn.reply.created).prompt if turns else None


def ask(workbench: Workbench, pane: Pane, prompt: Message, parent: Turn | None) -> Reply:
    """Send `prompt` as the turn after `parent`, or as a first turn."""
    pane.cancel()  # first, so that the history holds all that will ever come of the last reply
    return pane.run(Turn(new_reply(workbench, pane, prompt, parent), parent))


def new_reply(workbench: Workbench, pane: Pane, prompt: Message, parent: Turn | None) -> Reply:
    """Return an empty reply, whose request holds the conversation up to `parent`, then `prompt`."""
    messages, notices = [], []
    if system := workbench.system_for(pane):
        messages.append(Message.of("system", system))
    if workbench.mode is Mode.CHAT:
        earlier = parent.lineage if parent else []
        if first := next(iter(earlier or pane.tree.turns), None):
            messages += first.earlier_messages
        for number, turn in enumerate((t for t in earlier if t.origin is not Origin.SCORED), 1):
            if (answer := turn.reply.request.prefill + turn.reply.text).strip():
                messages += [turn.message, Message.of("assistant", answer)]
            else:  # templates and APIs refuse an empty message, and two of the user's in a row
                notices.append(f"Turn {number} has no reply, so it was left out.")
    params = cast(Params, workbench.params_for(pane))
    request = Request(
        pane.model.name, (*messages, prompt), workbench.mode, workbench.prefill, params
    )
    reply = Reply(pane.model, request)
    reply.notices += notices
    return reply
