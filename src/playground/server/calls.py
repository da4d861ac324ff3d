"""One call to the server, in the form in which history saves it."""

import time
from dataclasses import dataclass, field

from playground.client.model_client import ModelClient
from playground.core.events import Status, Usage
from playground.core.notices import Notice
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.core.secrets import mask_keys
from playground.core.text import excerpt
from playground.reports.summary import format_score
from playground.runs.calls.store import CallSummary
from playground.wire.served import ApiError

_ANSWER_LENGTH = 300
# A prompt is in memory as its body, as messages, and as what was sent.
_COPIES_OF_A_BODY, _BYTES_A_TOKEN, _BYTES_A_REPLY = 3, 400, 8000
_LONGEST_KEY = 2000


def masked_excerpt(text: str, length: int) -> str:
    """Return a text's start. Keys are masked first, since a cut one could not be recognised."""
    return excerpt(mask_keys(text.lstrip()[: 4 * length + _LONGEST_KEY]), length)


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
    notices: list[Notice] = field(default_factory=list)
    body_size: int = 0
    error: ApiError | None = None
    status: Status = Status.STREAMING
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    dollars: float | None = None
    created: float = field(default_factory=time.time)
    ended: float | None = None

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes."""
        tokens = sum(part.token_count for reply in self.replies for part in reply.parts)
        replies = (len(self.replies) or 1) * (_BYTES_A_REPLY + _COPIES_OF_A_BODY * self.body_size)
        return replies + tokens * _BYTES_A_TOKEN

    async def cost(self, client: ModelClient) -> float | None:
        """Return what it cost in dollars, or None if any part of that is unknown."""
        costs = [await client.cost(reply) for reply in self.replies]
        if self.model and not costs:
            costs = [await client.price(self.model, Usage(self.prompt_tokens, 0), self.created)]
        return sum(cost.dollars for cost in costs if cost) if costs and all(costs) else None

    def summary(self) -> CallSummary:
        written = next((reply for reply in self.replies if not reply.is_score), None)
        answer = answer_text(written) if written else self.answer
        if self.replies and not written:
            answer = f"scored: {format_score(self.replies[0]) or 'no figure'}"
        completed = 200 if self.status is Status.COMPLETED else None
        return CallSummary(
            self.route,
            self.name,
            self.status.value,
            self.error.status if self.error else completed,
            masked_excerpt(self.error.message if self.error else answer, _ANSWER_LENGTH),
            (self.ended or time.time()) - self.created,
            self.prompt_tokens,
            self.completion_tokens,
            self.dollars,
        )
