"""The position of a token in a reply, whichever part it is in."""

from typing import NamedTuple

from playground.core.events import Token
from playground.core.reply import Reply
from playground.core.token_list import TokenList

REASONING, ANSWER = -1, 0
"""The sections before a reply's tool calls, which are numbered from 1."""


class TokenPlace(NamedTuple):
    """A section of a reply, and an index in it. Places sort in the order of writing."""

    section: int
    at: int


def section_tokens(reply: Reply, section: int) -> TokenList:
    if section > ANSWER:
        return reply.tool_calls[section - 1].token_list
    return reply.tokens if section == ANSWER else reply.reasoning


def end_place(reply: Reply) -> TokenPlace:
    """Return the place of the end token, which is just past the last token of the last section."""
    section = len(reply.tool_calls)
    return TokenPlace(section, len(section_tokens(reply, section)))


def token_at(reply: Reply, place: TokenPlace) -> Token:
    if reply.end_token and place == end_place(reply):
        return reply.end_token
    return section_tokens(reply, place.section)[place.at]


def written_before(reply: Reply, place: TokenPlace) -> list[Token]:
    """Return every token that the model wrote before a place, in order, markers included."""
    own, left = section_tokens(reply, place.section), place.at
    at_end = place == end_place(reply)
    written: list[Token] = []
    for part in reply.parts:
        if part.token_list is own and not at_end:
            if left < part.token_count:
                return written + list(part.tokens())[:left]
            left -= part.token_count
        written += part.tokens()
    return written
