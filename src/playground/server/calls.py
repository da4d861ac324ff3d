"""One call to the server, as history will have it."""

import time
from dataclasses import dataclass, field

from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.core.text import excerpt
from playground.formatting.summary import score_words
from playground.server.errors import ApiError
from playground.storage.call_store import CallSummary

_ANSWER_LENGTH = 300


@dataclass(eq=False)
class ServedCall:
    route: str
    name: str = ""
    """The name that the client gave for the model."""
    title: str = ""
    model: ModelRef | None = None
    replies: list[Reply] = field(default_factory=list)
    answer: str = ""
    """What to list as its answer, if it has no replies."""
    notices: list[str] = field(default_factory=list)
    error: ApiError | None = None
    status: Status = Status.STREAMING
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    dollars: float | None = None
    created: float = field(default_factory=time.time)
    ended: float | None = None

    def summary(self) -> CallSummary:
        written = next((reply for reply in self.replies if not reply.is_score), None)
        answer = answer_text(written) if written else self.answer
        if self.replies and not written:
            answer = f"scored: {score_words(self.replies[0]) or 'no figure'}"
        completed = 200 if self.status is Status.COMPLETED else None
        return CallSummary(
            self.route,
            self.name,
            self.status.value,
            self.error.status if self.error else completed,
            excerpt(self.error.message if self.error else answer, _ANSWER_LENGTH),
            (self.ended or time.time()) - self.created,
            self.prompt_tokens,
            self.completion_tokens,
            self.dollars,
        )
