"""Ordering the pieces by how likely each makes the failing reply, under a model that can score."""

import asyncio
import math
from collections.abc import Callable, Sequence

from playground.client.model_client import ModelClient
from playground.core.reply import Reply
from playground.core.request import Request
from playground.runs.shrink.pieces import Piece

_GROUPS, _REFINED = 12, 2


async def ranked(
    client: ModelClient,
    failing: Reply,
    pieces: Sequence[Piece],
    request_with: Callable[[Sequence[Piece]], Request],
) -> list[Piece] | None:
    """Return the pieces with the likeliest causes first, or None if the reply cannot be scored.

    Each group is read alone, so all of them together are about as long as the request.
    """

    def empty_scores(groups: list[Sequence[Piece]]) -> list[Reply]:
        requests = (request_with(group).scoring_reply(failing.message) for group in groups)
        return [Reply(failing.model, request) for request in requests]

    async def best_first(groups: list[Sequence[Piece]]) -> list[Sequence[Piece]] | None:
        scores = await asyncio.to_thread(empty_scores, groups)
        await client.score_batch(scores, lambda _: None, lambda _: None)
        if any(score.error for score in scores):
            return None
        return [groups[at] for at in sorted(range(len(groups)), key=lambda at: -_total(scores[at]))]

    if not (coarse := await best_first(_split(pieces))):
        return None
    fine = await best_first([each for group in coarse[:_REFINED] for each in _split(group)])
    return [piece for group in (*fine, *coarse[_REFINED:]) for piece in group] if fine else None


def _split(pieces: Sequence[Piece]) -> list[Sequence[Piece]]:
    size = math.ceil(len(pieces) / _GROUPS)
    return [pieces[at : at + size] for at in range(0, len(pieces), size)]


def _total(score: Reply) -> float:
    return sum(token.logprob or 0 for part in score.parts for token in part.tokens())
