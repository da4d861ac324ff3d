"""A served call in a few words, the same in the app and on the command line."""

from playground.core.events import Status
from playground.reports.details import format_dollars


def format_call_status(status: str, http_status: int | None) -> str:
    marks = {
        Status.STREAMING: "● running",
        Status.COMPLETED: "✓ 200",
        Status.CANCELLED: "■ cut off",
    }
    return marks.get(Status(status), f"✗ {http_status}")


def format_token_counts(prompt_tokens: int | None, completion_tokens: int | None) -> str:
    counts = (count for count in (prompt_tokens, completion_tokens) if count is not None)
    return "+".join(f"{count:,}" for count in counts)


def format_call_cost(dollars: float | None) -> str:
    return "" if dollars is None else format_dollars(dollars)
