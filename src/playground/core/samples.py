"""The distinct answers among many replies to one request."""

from dataclasses import dataclass, field

from playground.core.notices import Notice
from playground.core.reply import Reply


@dataclass
class Answer:
    reply: Reply
    """The first reply that gave it."""
    count: int = 1


@dataclass
class Samples:
    answers: list[Answer] = field(default_factory=list)
    failed: int = 0
    error: str = ""
    """The message of the last failure."""
    notices: list[Notice] = field(default_factory=list)

    @property
    def count(self) -> int:
        """How many replies finished. Each answer's share is a fraction of this."""
        return sum(answer.count for answer in self.answers)

    @property
    def ranked(self) -> list[Answer]:
        return sorted(self.answers, key=lambda answer: -answer.count)


def answer_text(reply: Reply) -> str:
    """Return a reply's text, and then a line for each of its tool calls."""
    calls = (f"{call.name}({call.text})" for call in reply.tool_calls)
    return "\n".join(filter(None, [reply.text or reply.refusal, *calls]))
