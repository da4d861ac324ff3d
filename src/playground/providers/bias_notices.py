"""Saying which tokens a bias by text falls on."""

import json
from collections.abc import Callable, Iterator, Mapping

from playground.providers.tokens import piece_text
from playground.sampling.bias import BiasTarget, Spell, bias_target

_MOST_NAMED = 6


def bias_notices(
    biases: Mapping[str, float], spell: Spell, piece: Callable[[int], bytes]
) -> Iterator[str]:
    for text in biases:
        yield from _about(text, bias_target(text, biases, spell), piece)


def _about(text: str, target: BiasTarget, piece: Callable[[int], bytes]) -> Iterator[str]:
    bias, spaced = f"The text bias on {_quoted(text)}", _quoted(f" {text}")
    if not target.ids:
        yield f"{bias} was left out, since this model has no token that begins it."
    if len(target.spelling) > 1:
        names = [_quoted(piece_text(piece(t))) for t in target.spelling]
        listed = " ".join(names[:_MOST_NAMED]) + (" …" if len(names) > _MOST_NAMED else "")
        yield f"{bias} falls on {names[0]}, wherever that comes: it is the first of {listed}."
    if target.takes_spaced and target.spelling:
        yield f"{bias} falls on {spaced} too, the word after a space. {spaced}=0 would spare that."
    elif target.takes_spaced:
        yield f"{bias} falls on {spaced}, since this model has the word only after a space."
    elif target.spaced is not None:
        yield f"{bias} does not fall on {spaced}, the word after a space, which is another token."


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
