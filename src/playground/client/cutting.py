"""Cutting a prompt that a server has refused as too long, when the user asked for that.

The server's tokenizer is out of reach, so the cut is by characters, and the request is sent again
until it fits. A refused request costs nothing.
"""

import re
from itertools import accumulate

from playground.core.messages import Message
from playground.core.request import BaseRequest
from playground.core.request_record import PromptCut

_SIZE = re.compile(r"\d[\d,]*\d")
_LEAST_SHARE, _USUAL_SHARE = 0.01, 0.5
_ROOM_FOR_THE_REPLY = 0.8


def deeper_cut(request: BaseRequest, cut: PromptCut | None, said: str) -> PromptCut | None:
    """Return a cut that may fit where `cut` did not, or None if nothing more can go.

    Whole turns go first, and then the start of the last. `said` is the server's refusal.
    """
    messages = request.messages
    budget = int(_length(request.without(cut)) * _share_that_fits(said))
    sizes = [0 if each.role == "system" else _size(each) for each in messages]
    from_here = [*accumulate(reversed(sizes))][::-1]
    # Templates want the conversation to open with the user.
    starts = [at for at, message in enumerate(messages) if message.role == "user"]
    if not (budget and starts):
        return None
    if (start := next((at for at in starts if from_here[at] <= budget), None)) is not None:
        return PromptCut(start)
    last = starts[-1]
    if last == len(messages) - 1 and messages[last].is_plain:
        return PromptCut(last, sizes[last] - budget)
    # An image or a tool's result cannot be cut, so all that is left to try is the last turn alone.
    return PromptCut(last) if from_here[last] < _length(request.without(cut)) else None


def cut_notice(request: BaseRequest, cut: PromptCut) -> str:
    whole = _length(request)
    return (
        f"The prompt does not fit this model's context, so the oldest "
        f"{whole - _length(request.without(cut)):,} of its {whole:,} characters were left out."
    )


def _length(request: BaseRequest) -> int:
    return sum(_size(message) for message in request.messages if message.role != "system")


def _size(message: Message) -> int:
    return sum(len(part.text) for part in message.parts)


def _share_that_fits(said: str) -> float:
    """Guess from a refusal, whose two largest numbers are usually the prompt and the context."""
    sizes = sorted({int(size.replace(",", "")) for size in _SIZE.findall(said) if len(size) < 12})
    if len(sizes) < 2:
        return _USUAL_SHARE
    return max(_LEAST_SHARE, _ROOM_FOR_THE_REPLY * sizes[-2] / sizes[-1])
