"""What a recognised server's model reads before a text that it scores.

That is the generation prompt, after which it would have written the text. A template may write a
finished turn in another way.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Notice
from playground.core.markers import KNOWN_MARKERS
from playground.core.request import HOW_TO_TRUNCATE, Mode, ScoreRequest
from playground.providers.chat_format import ANSWER
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.protocols.known_server import KnownServer, Piece
from playground.providers.remote.protocols.openai_wire import tool_fields
from playground.providers.tokens import RESPELT
from playground.wire.chat_messages import chat_messages


def chat_fields(request: ScoreRequest, profile: ModelProfile) -> dict[str, Any]:
    """Return the fields of a chat's body that shape its prompt."""
    fields = profile.body_fields(request.params) | tool_fields(request)
    fields |= profile.prefill_body if request.prefill else {}
    return merge(fields, profile.body) | {"messages": chat_messages(request)}


async def prompt_before_answer(
    request: ScoreRequest, render: Callable[[ScoreRequest], Awaitable[str]]
) -> str:
    """Return the prompt with its prefill. `render` applies the server's template to a request."""
    try:
        answering, found, _ = (await render(replace(request, prefill=ANSWER))).rpartition(ANSWER)
    except ServerError:  # some builds take no prefill while the model may think
        answering = found = ""
    if request.prefill and found:  # a reply goes on from the server's own rendering of its prefill
        return answering + request.prefill
    asking = await render(replace(request, prefill=""))
    before = answering if answering.startswith(asking) else asking
    opened = (m for m in KNOWN_MARKERS if m.closings and before.rstrip().endswith(m.opening))
    return before + next((f"{m.closings[0]}\n\n" for m in opened), "") + request.prefill


async def scored_pieces(
    server: KnownServer, request: ScoreRequest, prompt: str, add_special: bool
) -> tuple[list[Piece], list[Piece], list[Notice]]:
    """Return the tokens of a prompt and those of the text after it, or raise if they do not fit."""
    text = request.text
    # A template may end in a space, which the model reads as part of the first word.
    is_templated = request.mode is Mode.CHAT and not request.prefill
    gap = " " if is_templated and prompt.endswith(" ") and not text[:1].isspace() else ""
    before = await server.tokenize(prompt.removesuffix(gap), add_special)
    pieces = await server.split(gap + text, opening=not prompt)
    spelt = b"".join(data for _, data in pieces).decode(errors="replace")
    if pieces and not text.startswith(" "):
        pieces[0] = pieces[0]._replace(data=pieces[0].data.removeprefix(b" "))
    length, most = len(before) + len(pieces), server.context_length
    if most and length >= most and not request.may_be_cut:  # it wants room to write a token
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            f"The prompt and the text have {length:,} tokens, and this server scores at most "
            f"{most - 1:,}. {HOW_TO_TRUNCATE}",
        )
    return before, pieces, [] if spelt.strip() == text.strip() else [Notice(RESPELT)]
