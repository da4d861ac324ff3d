"""The fields of a reply: the leaves of its JSON answer, and of its tool calls' arguments."""

import json
import math
from typing import NamedTuple

from playground.analysis.confidence import format_percent
from playground.analysis.fields import Field, fields_of
from playground.core.reply import Reply
from playground.core.token_place import ANSWER, section_tokens


class ReplyField(NamedTuple):
    section: int
    """The answer's section, or that of a tool call."""
    field: Field


def reply_fields(reply: Reply) -> list[ReplyField]:
    """Return the answer's fields, then those of each tool call."""
    return [
        ReplyField(section, field)
        for section in range(ANSWER, len(reply.tool_calls) + 1)
        for field in fields_of(
            section_tokens(reply, section), reply.request.prefill if section == ANSWER else ""
        )
    ]


def least_sure_first(reply: Reply) -> list[ReplyField]:
    """Return a reply's fields by their probability. Those that have none come last."""
    return sorted(
        reply_fields(reply),
        key=lambda each: math.inf if each.field.logprob is None else each.field.logprob,
    )


def format_field(reply: Reply, found: ReplyField) -> tuple[str, str, str]:
    """Return a field's pointer, after its tool's name if it has one, its value and probability."""
    section, field = found
    names = [call.name for call in reply.tool_calls]
    tool = "" if section == ANSWER else names[section - 1]
    if section != ANSWER and names.count(tool) > 1:
        tool += f"#{names[:section].count(tool)}"
    chance = "unknown" if field.logprob is None else format_percent(math.exp(field.logprob))
    return tool + field.path, json.dumps(field.value, ensure_ascii=False), chance
