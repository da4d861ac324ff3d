"""Planning a diff: checking the vocabularies, laying out windows, and aligning the tokens."""

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.core.diff import TokenizedText, Vocabulary, Window
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.text import one_line, shared_length, spell_out
from playground.providers.windows import WIDEST_WINDOW, windows, windows_notice
from playground.reports.quantities import format_count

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
        raise UsageError(f"The text has {format_count(length, 'token')}, and {needed}.")
    places = np.concatenate([np.arange(first, end) for _, first, end in bounds])
    opened = np.concatenate([np.full(end - first, start) for start, first, end in bounds])
    return Plan([window_of(text, *each) for each in bounds], bounds, places, opened, notices)


def window_of(text: TokenizedText, start: int, first: int, end: int) -> Window:
    # A model that has a start token (BOS) needs it at the start of every window.
    opening = text.ids[0 if text.first else start]
    return Window(array("i", [opening, *text.ids[start + 1 : end]]), first - start)


def too_long(length: int, context_length: int) -> ModelError:
    return ModelError(
        ErrorKind.CONTEXT_LENGTH,
        f"The prompt and the text have {length:,} tokens, and its context holds "
        f"{context_length:,}. Shorten them, or leave the prompt out to read the text in windows.",
    )


_QUOTED_BEFORE, _QUOTED_AFTER, _QUOTED_TOKENS = 20, 50, 4


class Reading(NamedTuple):
    """A model's own windows, laid out to give a row of logits for each of the reference's."""

    windows: list[Window]
    compared: NDArray[np.bool_]
    """For each of those, whether the model predicts a token at the same place in the text."""


class Reader(NamedTuple):
    vocabulary: Vocabulary
    text: TokenizedText

    def pieces(self, start: int, end: int) -> list[bytes]:
        special, plain = self.vocabulary.special, self.vocabulary.pieces
        return [special.get(token, plain[token]) for token in self.text.ids[start:end]]

    @property
    def prompt(self) -> str:
        """All that the model reads before the text, with the tokens that its tokenizer adds."""
        return b"".join(self.pieces(0, self.text.first)).decode(errors="replace")


def differences(reference: Reader, own: Reader) -> Iterator[str]:
    """Yield a sentence for each way in which a model is given other tokens than the reference."""
    theirs, ours = reference.text, own.text
    if list(theirs.ids[: theirs.first]) != list(ours.ids[: ours.first]):
        yield _prompt_difference(reference, own)
    expected, given = theirs.ids[theirs.first :], ours.ids[ours.first :]
    if list(expected) != list(given):
        at = shared_length(expected, given)
        start = len(b"".join(theirs.pieces[:at]).decode(errors="ignore"))
        found = _contrast(*(_spelt(each.pieces[at:]) for each in (ours, theirs)))
        yield (
            f"Its tokenizer splits the text differently, first at character {start:,}: {found}. "
            "Check how its tokenizer was converted."
        )


def plan_reading(reference: TokenizedText, own: Reader, plan: Plan) -> Reading:
    """Return how a model reads its own tokens, or raise `ModelError` if none can be compared."""
    text = own.text
    places, at_boundary = _own_places(reference, text)
    if len(text.ids) < 2:
        raise _nothing_shared()
    windows, compared = [], []
    for start, first, end in plan.bounds:
        wanted = places[first:end]
        own_end = max(2, int(wanted[-1]) + 1)
        # More tokens than the reference's may need a later start, to fit the context.
        least = max(0, own_end - own.vocabulary.context_length - 1)
        own_start = min(max(least, int(places[start]) if start else 0), own_end - 2)
        rows = np.maximum(wanted, own_start + 1)
        window = window_of(text, own_start, int(rows[0]), own_end)
        is_dense = np.array_equal(rows, np.arange(rows[0], own_end))
        windows.append(window if is_dense else window._replace(rows=array("i", rows - own_start)))
        compared.append(at_boundary[first:end] & (wanted > own_start))
    if not (joined := np.concatenate(compared)).any():
        raise _nothing_shared()
    return Reading(windows, joined)


def _nothing_shared() -> ModelError:
    problem = "It predicts no token at a place where the reference does."
    return ModelError(ErrorKind.INVALID_REQUEST, problem, "Give a longer text.")


def _own_places(
    reference: TokenizedText, own: TokenizedText
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return the model's token in which each of the reference's begins, and if it begins it too."""
    places = np.arange(len(reference.ids)) + own.first - reference.first
    at_boundary = np.ones(len(places), np.bool_)
    if list(reference.ids[reference.first :]) == list(own.ids[own.first :]):
        return places, at_boundary
    if b"".join(reference.pieces) != b"".join(own.pieces):
        problem = "Its tokenizer spells the text differently, so no KL divergence is defined."
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, USE_SCORE)
    theirs, ours = (np.cumsum([0, *map(len, each.pieces[:-1])]) for each in (reference, own))
    found = np.searchsorted(ours, theirs, "right") - 1
    places[reference.first :] = found + own.first
    at_boundary[reference.first :] = ours[found] == theirs
    return places, at_boundary


def _prompt_difference(reference: Reader, own: Reader) -> str:
    theirs, ours = reference.text, own.text
    sizes = f" (tokens: {ours.first:,} against {theirs.first:,})"
    opening = "Its prompt differs from the reference's" + sizes * (ours.first != theirs.first)
    if reference.prompt == own.prompt:
        at = shared_length(theirs.ids, ours.ids)
        found = _contrast(*(_spelt(each.pieces(at, each.text.first)) for each in (own, reference)))
        return f"{opening}: {found}. Check how its tokenizer was converted."
    at = shared_length(reference.prompt, own.prompt)
    found = _contrast(_quoted(own.prompt, at), _quoted(reference.prompt, at))
    if theirs.prompt == ours.prompt:
        return f"{opening}: {found}. Check which start token (BOS) its tokenizer adds."
    return f"{opening}: {found}. Check its chat template."


def _contrast(own: str, reference: str) -> str:
    return f"it reads {own} where the reference reads {reference}"


def _quoted(text: str, at: int) -> str:
    start, end = max(0, at - _QUOTED_BEFORE), at + _QUOTED_AFTER
    shown = " ".join(spell_out(word) if word else "" for word in text[start:end].split(" "))
    return f'"{"…" * bool(start)}{shown}{"…" * (end < len(text))}"' if text else "nothing"


def _spelt(pieces: Sequence[bytes]) -> str:
    texts = (piece.decode(errors="backslashreplace") for piece in pieces[:_QUOTED_TOKENS])
    return "".join(f"[{one_line(text)}]" for text in texts) or "nothing"
