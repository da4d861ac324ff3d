"""Which tokens a server's schema or tool grammar forced, where its figures prove it.

A server does not say what it ruled out. But one that always takes the likeliest token that is
allowed has ruled out every token that was likelier than the one it took.
"""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from playground.core.capabilities import Probabilities
from playground.core.events import Event, Finish, PartDelta, Token
from playground.core.request import Request
from playground.providers.remote.profile import ModelProfile

# What could make a greedy sampler pass over the likeliest token, and the value at which it cannot.
_NEUTRAL = {
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "typical_p": 1,
    "dry_multiplier": 0,
    "xtc_probability": 0,
}


def shows_forcing(request: Request, profile: ModelProfile) -> bool:
    """Return whether only a schema or a tool can keep this reply from the likeliest token."""
    settings: Mapping[str, Any] = {**profile.defaults, **request.params}
    return (
        bool(request.schema or request.tools)
        and profile.probabilities is Probabilities.RAW
        and (settings.get("temperature") == 0 or settings.get("top_k") == 1)
        and all(settings.get(n) == off for n, off in _NEUTRAL.items() if n in profile.params)
        and not (settings.get("logit_bias") or settings.get("bias_text") or profile.body)
    )


async def marked_forced(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    async with aclosing(events):
        async for event in events:
            if isinstance(event, PartDelta | Finish) and event.token:
                yield replace(event, token=_marked(event.token))
            else:
                yield _marked(event) if isinstance(event, Token) else event


def _marked(token: Token) -> Token:
    if token.logprob is None or token.span != 1:
        return token
    likelier = tuple(at for at, other in enumerate(token.top) if other.logprob > token.logprob)
    return replace(token, forced=True, ruled_out=likelier) if likelier else token
