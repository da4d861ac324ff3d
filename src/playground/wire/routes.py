"""The routes that playground serves under /v1, and the protocol of each."""

from playground.wire.anthropic_server import MESSAGES
from playground.wire.chat.replies import CHAT, COMPLETIONS
from playground.wire.responses_server import RESPONSES
from playground.wire.served import ServedProtocol

ROUTES = {
    "chat/completions": CHAT,
    "completions": COMPLETIONS,
    "responses": RESPONSES,
    "messages": MESSAGES,
}
"""The routes that generate text."""
EMBEDDINGS, COUNT_TOKENS = "embeddings", "messages/count_tokens"


def protocol_of(path: str) -> ServedProtocol:
    """Return the protocol of a route or of anything under it, or else OpenAI's chat."""
    route = path.removeprefix("/v1").removeprefix("/")
    return ROUTES.get(route) or ROUTES.get(route.partition("/")[0], CHAT)
