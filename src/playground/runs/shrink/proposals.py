"""The checks to propose for a shrink, from what the user is looking at."""

import re

from playground.checks import Check, Match
from playground.checks.table import CALLS, ERROR
from playground.core.reply import Reply

_LONGEST_QUOTED = 60


def checks_for_reply(reply: Reply, section: int | None = None, selected: str = "") -> list[str]:
    """Return a check for the error, the selected text or the call. A call's section is from 1."""
    if reply.error:
        return [ERROR]
    calls, words = reply.tool_calls, " ".join(selected.split())
    if section and 0 < section <= len(calls):
        return [f"{CALLS}:{calls[section - 1].name}"]
    if words and words in (said := " ".join(reply.text.split())):
        is_whole = re.search(rf"(?<!\w){re.escape(words)}(?!\w)", said)
        return [f"{Match.CONTAINS}:{words}" if is_whole else f"{Match.REGEX}:{re.escape(words)}"]
    if calls:
        return [f"{CALLS}:{calls[-1].name}"]
    said = " ".join(reply.text.split())
    return [f"{Match.EQUALS}:{said}"] if 0 < len(said) <= _LONGEST_QUOTED else []


def opposite_of(check: Check) -> list[str]:
    """Return the checks that all hold of a reply which fails this one."""
    sign = "" if check.negated else "not:"
    written = [f"{sign}{check.kind}:{text}" for text in check.texts] or [f"{sign}{check.kind}"]
    return written[:1] if check.negated else written
