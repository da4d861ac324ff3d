"""The token that ended a reply on llama-server, whose chat stream leaves it out.

The model is asked once more for what follows the reply's very tokens, which its cache makes one
step. The answer lists the tokens that could have ended it, and one with no rival is named.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from playground.core.events import Alternative, EndCause, Finish, FinishReason, Token
from playground.core.params import Params
from playground.providers.remote.logprobs import entry, read_top, within_top
from playground.providers.remote.protocols.known_server import KnownServer

_DEPTH = 200
_NO_RIVAL = math.log(1000)
"""How much likelier than any other possible end a token must be."""


async def end_after(server: KnownServer, ids: list[int], params: Params) -> Finish | None:
    """Return the end that followed these tokens, or None if it could have been either of two."""
    fields = {"prompt": ids, "n_predict": 1, "n_probs": _DEPTH, "temperature": 0}
    fields |= {"post_sampling_probs": False, "response_fields": ["completion_probabilities"]}
    (step,) = (await server.post("/completion", fields))["completion_probabilities"]
    listed: list[Mapping[str, Any]] = step["top_logprobs"]
    stops = params.get("stop", ())
    # A special token has no text here. Of a stop sequence, only one token can have gone unseen.
    ends = [each for each in listed if not each["bytes"] or _has_stop(each, stops)]
    if not ends or any(each["id"] in params.get("logit_bias", ()) for each in ends):
        return None
    end, rival = ends[0], ends[1] if len(ends) > 1 else listed[-1]
    if end["logprob"] - rival["logprob"] < _NO_RIVAL:
        return None
    token = entry(bytes(end["bytes"]), end["logprob"], read_top(listed), end["id"]).token
    token = replace(token, top_ids=tuple(each["id"] for each in listed[: params["top_n"]]))
    token = await end_named(server, token, params["top_n"])
    if not end["bytes"]:
        return Finish(FinishReason.STOP, EndCause.END_TOKEN, token)
    return Finish(FinishReason.STOP, EndCause.STOP_SEQUENCE, token if token.text in stops else None)


async def end_named(server: KnownServer, token: Token, top_n: int) -> Token:
    """Return a token with the text that the server left out of it."""
    name = str((await server.post("/detokenize", {"tokens": token.ids}))["content"])
    top = tuple(
        Alternative(name, other.logprob) if other == ("", token.logprob) else other
        for other in token.top
    )
    rank = next((at for at, other in enumerate(top, 1) if other == (name, token.logprob)), None)
    return replace(within_top(replace(token, top=top), top_n), text=name, rank=rank)


def _has_stop(listed: Mapping[str, Any], stops: tuple[str, ...]) -> bool:
    return any(bytes(listed["bytes"]).startswith(stop.encode()) for stop in stops)
