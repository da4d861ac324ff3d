"""The part of a reply that is explained, and the text that it is weighed against."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from msgspec import structs

from playground.core.attribution import ScoredToken
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.request import Continuation, ScoreRequest
from playground.core.text import excerpt
from playground.core.token_place import ANSWER, REASONING, TokenPlace, end_place, section_tokens


class Excerpt(NamedTuple):
    """Some of a reply as a model wrote it, which another may have tokenized differently."""

    section: int
    offset: int
    text: str

    @classmethod
    def of(cls, section: int, texts: Sequence[str], span: range) -> "Excerpt":
        return cls(
            section, sum(map(len, texts[: span.start])), "".join(texts[span.start : span.stop])
        )

    def among(self, tokens: Sequence[ScoredToken]) -> range | None:
        """Return the tokens that spell it, at the nearest place where they do."""
        places = [at for at, token in enumerate(tokens) if token.section == self.section]
        texts = [tokens[at].text for at in places]
        whole, ends = "".join(texts), list(accumulate(map(len, texts)))
        for sought in filter(None, (self.text, self.text.strip())):
            near = (
                whole.find(sought, self.offset),
                whole.rfind(sought, 0, self.offset + len(sought)),
            )
            if found := [at for at in near if at >= 0]:
                start = min(found, key=lambda at: abs(at - self.offset))
                first, last = bisect_right(ends, start), bisect_left(ends, start + len(sought))
                return range(places[first], places[last] + 1)
        return None

    def start_in(self, reply: Reply) -> TokenPlace | None:
        """Return the place of the reply's own token in which it starts."""
        own = [*section_tokens(reply, self.section)]
        if reply.end_token and end_place(reply).section == self.section:
            own.append(reply.end_token)
        span = self.among([ScoredToken(token.as_written, None, self.section) for token in own])
        return TokenPlace(self.section, span.start) if span else None


def find_text(text: str, tokens: Sequence[ScoredToken]) -> range:
    """Return the first tokens that spell a text: in the answer, in a call, or else in reasoning."""
    for section in sorted({t.section for t in tokens}, key=lambda each: (each == REASONING, each)):
        whole = "".join(token.text for token in tokens if token.section == section)
        # As a word if it is one anywhere, so that "no" is not found in "know".
        word = re.search(rf"(?<!\w){re.escape(text.strip())}(?!\w)", whole)
        if span := Excerpt(section, word.start() if word else 0, word[0] if word else text).among(
            tokens
        ):
            return span
    said = excerpt("".join(token.text for token in tokens), 200)
    raise UsageError(f'The reply has no "{excerpt(text, 60)}" to select. It is: {said}')


def tool_name_in(reply: Reply, tokens: Sequence[ScoredToken]) -> range | None:
    """Return the tokens of the tool's name that the model was least sure of, if it called any."""
    names = (Excerpt(n, 0, call.name).among(tokens) for n, call in enumerate(reply.tool_calls, 1))
    spans = filter(None, names)
    return min(spans, key=lambda span: sum(tokens[at].logprob or 0 for at in span), default=None)


def rival_request(
    request: ScoreRequest, tokens: Sequence[ScoredToken], start: int, rival: str
) -> ScoreRequest:
    """Return the request that scores `rival` in place of the tokens from `start` on."""
    section = tokens[start].section
    before = "".join(token.text for token in tokens[:start] if token.section == section)
    if request.written:
        forced = "".join(token.text for token in tokens[:start]) + rival
        return replace(request, written=Continuation(forced=forced, verbatim=True))
    if section == ANSWER:
        return replace(request, text=before + rival, calls=())
    call = request.calls[section - 1]
    whole = "".join(token.text for token in tokens if token.section == section)
    if not 0 <= (kept := len(before) - whole.find(call.name)) < len(call.name):
        raise UsageError(
            "Only the local model that wrote a call can weigh other arguments for it. Choose the "
            "tool's name, or a word of the answer."
        )
    renamed = structs.replace(call, name=call.name[:kept] + rival)
    return replace(request, calls=(*request.calls[: section - 1], renamed))


def rival_logprobs(
    scored: Sequence[ScoredToken], tokens: Sequence[ScoredToken], start: int, rival: str
) -> list[float]:
    """Return the rival's logprobs, or none unless it has tokens of its own after the same ones."""
    if [token.text for token in scored[:start]] != [token.text for token in tokens[:start]]:
        return []
    logprobs, text = [], ""
    for token in scored[start:]:
        if token.logprob is None:
            break
        logprobs.append(token.logprob)
        if (text := text + token.text) == rival:
            return logprobs
    return []
