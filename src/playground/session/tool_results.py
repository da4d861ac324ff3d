"""Answering tool calls with results that the user types. No tool is ever run."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from playground.core.conversation_tree import Origin
from playground.core.events import Status
from playground.core.limits import check_length
from playground.core.messages import Message, ToolCallPart, ToolResultPart
from playground.core.reply_part import ReplyPart
from playground.core.request import Mode
from playground.session.conversation import ask
from playground.session.pane import Pane
from playground.session.workbench import Workbench


class CallKey(NamedTuple):
    """Identifies equal tool calls across models, ignoring ids, spacing and the order of keys."""

    name: str
    arguments: str

    @classmethod
    def of(cls, call: ReplyPart | ToolCallPart) -> "CallKey":
        with suppress(ValueError, RecursionError):
            value = json.loads(call.text or "{}")
            return cls(call.name, json.dumps(value, sort_keys=True, ensure_ascii=False))
        return cls(call.name, call.text)


def open_calls(pane: Pane) -> list[ReplyPart]:
    """Return the calls with which a pane's conversation ends."""
    turn = pane.tree.current
    if turn is None or turn.origin is Origin.SCORED or turn.reply.status is not Status.COMPLETED:
        return []
    return turn.reply.tool_calls


def waiting_calls(workbench: Workbench) -> dict[CallKey, list[Pane]]:
    """Return each different call that waits for a result, with the enabled panes that made it."""
    waiting: dict[CallKey, list[Pane]] = {}
    for pane in (each for each in workbench.enabled if workbench.mode_for(each) is Mode.CHAT):
        for key in dict.fromkeys(map(CallKey.of, open_calls(pane))):
            waiting.setdefault(key, []).append(pane)
    return waiting


def earlier_result(workbench: Workbench, key: CallKey) -> str:
    """Return the latest result that this call was given in any pane, or nothing."""
    turns = (turn for pane in workbench.panes for turn in pane.tree.turns)
    for turn in sorted(turns, key=lambda turn: turn.reply.created, reverse=True):
        calls: dict[str, ToolCallPart] = {}
        for message in turn.reply.request.messages:
            calls |= {call.id: call for call in message.parts_of(ToolCallPart)}
            for result in message.parts_of(ToolResultPart):
                if result.call_id in calls and CallKey.of(calls[result.call_id]) == key:
                    return result.text
    return ""


def give_results(
    workbench: Workbench, results: Mapping[CallKey, str], panes: Iterable[Pane]
) -> None:
    """Send the results in each of `panes` whose calls all have one."""
    check_length(sum(map(len, results.values())))
    for pane in panes:
        calls = open_calls(pane)
        if calls and all(CallKey.of(call) in results for call in calls):
            parts = (ToolResultPart(results[CallKey.of(call)], call.id) for call in calls)
            ask(workbench, pane, [Message("tool", (part,)) for part in parts], pane.tree.current)
