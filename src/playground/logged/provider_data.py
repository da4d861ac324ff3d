"""The keys of a part's provider data, which the protocols and the readers of their logs share."""

REASONING_FIELD = "chat_field"
"""Names the field of a chat message in which reasoning came, and goes back."""
EXTRA_CONTENT = "extra_content"
"""The field of a tool call in which Gemini keeps its thought signature."""
REASONING_ITEM = "responses_item"
"""Holds a whole reasoning item of the Responses API, with its encrypted content."""
SIGNATURE, REDACTED = "signature", "redacted_thinking"
