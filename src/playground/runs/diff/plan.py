"""What a diff checks and lays out before it reads any logits."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.core.diff import TokenizedText, Vocabulary, Window
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.providers.windows import WIDEST_WINDOW, windows, windows_notice

_NARROWEST_WINDOW = 4
# A fine-tune may give a few spare tokens a use.
_MOST_RENAMED = 0.01
USE_SCORE = "To compare them, use score, whose bits per byte do not depend on the tokenizer."


class Plan(NamedTuple):
    windows: list[Window]
    bounds: list[tuple[int, int, int]]
    """Where each window starts to read, starts to measure, and ends."""
    places: NDArray[np.intp]
    """The place in the text's ids of each token that is measured."""
    starts: NDArray[np.intp]
    """The place at which the window of each of those starts."""
    notices: list[str]


def check_window(window: int | None) -> None:
    if window is not None and (not isinstance(window, int) or window < _NARROWEST_WINDOW):
        raise UsageError(f"--window takes a number of tokens, from {_NARROWEST_WINDOW}.")


def no_logits(model: object) -> UsageError:
    return UsageError(
        f"{model} does not give its whole distribution, and a top N is not enough for a KL "
        f"divergence. Use a model on this machine. {USE_SCORE}"
    )


def check_vocabulary(
    name: str, reference: Vocabulary, own: Vocabulary, ids: Sequence[int]
) -> list[str]:
    """Raise `UsageError` unless a model's tokens are the reference's. Return any notices."""
    pairs = enumerate(zip(reference.pieces, own.pieces, strict=False))
    renamed = {token for token, (one, other) in pairs if one and other and one != other}
    lacking = sum(map(bool, reference.pieces[len(own.pieces) :]))
    differs = len(renamed) + lacking > _MOST_RENAMED * len(reference.pieces)
    if differs or not renamed.isdisjoint(ids) or max(ids) >= len(own.pieces):
        raise UsageError(
            f"{name} has another vocabulary than the reference, so no KL divergence is defined "
            f"between them. {USE_SCORE}"
        )
    notices = [f"It spells {len(renamed):,} of the tokens differently."] if renamed else []
    if (extra := len(reference.pieces) - len(own.pieces)) > 0:
        notices.append(f"It lacks the reference's last {extra:,} tokens, which the KL leaves out.")
    return notices


def plan_windows(
    text: TokenizedText, context_length: int, window: int | None, is_reply: bool
) -> Plan:
    """Lay the reference's text out. A reply is read whole, since a window would lose its prompt."""
    length, notices = len(text.ids), []
    if window is None:
        width = length if is_reply else min(context_length, WIDEST_WINDOW)
        bounds = list(windows(max(1, text.first), length, width))
        notices = [windows_notice(width).text] if len(bounds) > 1 else []
    elif window > context_length:
        raise UsageError(
            f"--window {window} is over a model's context of {context_length:,} tokens. Lower it."
        )
    else:  # as llama-perplexity does
        starts = range(0, length - window + 1, window)
        bounds = [(start, start + window // 2 + 1, start + window) for start in starts]
    if not bounds:
        needed = f"--window {window} needs that many" if window else "the first is not predicted"
        raise UsageError(f"The text has {length:,} token{'s' * (length != 1)}, and {needed}.")
    places = np.concatenate([np.arange(first, end) for _, first, end in bounds])
    opened = np.concatenate([np.full(end - first, start) for start, first, end in bounds])
    return Plan([window_of(text, *each) for each in bounds], bounds, places, opened, notices)


def window_of(text: TokenizedText, start: int, first: int, end: int) -> Window:
    # Models lean on the token that opens every text, where they have one.
    opening = text.ids[0 if text.first else start]
    return Window(array("i", [opening, *text.ids[start + 1 : end]]), first - start)


def too_long(length: int, context_length: int) -> ModelError:
    return ModelError(
        ErrorKind.CONTEXT_LENGTH,
        f"The prompt and the text have {length:,} tokens, and its context holds "
        f"{context_length:,}. Shorten them, or leave the prompt out to read the text in windows.",
    )
