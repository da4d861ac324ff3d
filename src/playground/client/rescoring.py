"""Builds the request that scores a finished reply, as close as possible to how it was written."""

from dataclasses import replace
from itertools import pairwise
from typing import cast

from playground.core.markers import KNOWN_MARKERS
from playground.core.messages import Message, PartKind
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.request import Continuation, ModelRef, ScoreRequest
from playground.core.request_record import LocalPromptRecord, PromptCut
from playground.core.steering import STEERING
from playground.providers.chat_answer import begun_by, closes


def request_to_score(reply: Reply, model: ModelRef) -> ScoreRequest:
    """Return the request with which `model` scores a reply. The reply's author gets its own ids."""
    request = _request_to_score(reply, model)
    if model == reply.model:
        return request
    params = {name: value for name, value in request.params.items() if name not in STEERING}
    return replace(request, params=cast(Params, params))  # a vector is for one model


def _request_to_score(reply: Reply, model: ModelRef) -> ScoreRequest:
    if isinstance(reply.request, ScoreRequest):
        return reply.request
    message = Message("assistant", tuple(part.as_message_part() for part in reply.parts))
    request = reply.request.scoring_reply(message.without(PartKind.REFUSAL))
    if model == reply.model and (written := _as_written(reply)):
        return replace(request, prefill=reply.request.prefill, written=written)
    begun = begun_by(request.prefill, KNOWN_MARKERS)
    if begun and not closes(begun, request.prefill):  # the answer does not continue this prefill
        thought = request.prefill.partition(begun.opening)[2].lstrip()
        return replace(request, prefill="", reasoning=thought + request.reasoning)
    return request


def prompt_cut(reply: Reply) -> PromptCut | None:
    """Return what truncation removed from the start of a reply's prompt, if anything."""
    record = reply.request_record
    return record.cut if isinstance(record, LocalPromptRecord) else None


def _as_written(reply: Reply) -> Continuation | None:
    """Return a local reply's exact tokens, unless they are unknown or it continued given text."""
    start = reply.continuation
    if start and not (start.verbatim or start.kept_ids or (start.forced_ids and not start.kept)):
        return None
    kinds = [part.kind for part in reply.parts]
    if (PartKind.TOOL_CALL, PartKind.TEXT) in pairwise(kinds):
        return None  # a score looks for calls only after all of its text
    tokens = [token for part in reply.parts for token in part.tokens()]
    is_local = isinstance(reply.request_record, LocalPromptRecord)
    if not is_local or any(token.span is None or len(token.ids) != token.span for token in tokens):
        return None
    ids = tuple(each for token in tokens for each in token.ids)
    text = "".join(token.as_written for token in tokens)
    return Continuation(forced=text, forced_ids=ids, verbatim=True)
