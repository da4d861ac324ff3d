"""The part of a grammar that lets a model reason freely before it answers."""

from playground.core.markers import KNOWN_MARKERS, Markers
from playground.core.request import BaseRequest, Mode
from playground.providers.local.constraints.grammar import BLANK, Grammar, either
from playground.providers.local.constraints.schemas import WHITESPACE
from playground.providers.local.decoding.backend import Prompt
from playground.providers.tool_calls.patterns import TAG


def lead_in(
    grammar: Grammar, request: BaseRequest, prompt: Prompt, given: str, closing: str = ""
) -> str:
    """Match all that may come before an answer or a call.

    Args:
        given: The text that the reply starts with, from the prefill on.
        closing: What ends the reasoning, in place of its own closing markers.
    """
    blank = f"/{WHITESPACE}/?"
    if request.mode is not Mode.CHAT:
        return blank

    def thought(markers: Markers) -> str:
        closings = [closing] if closing else markers.closings
        return either(map(grammar.up_to, closings)) if markers.closings else ""

    every = (*prompt.reasoning.own, *KNOWN_MARKERS)
    before = prompt.text.removesuffix(request.prefill).rstrip()
    # A prefill can close what the template opened.
    opening = (each for each in every if each.closings and before.endswith(each.opening))
    if opened := prompt.reasoning.opened or next(opening, None):
        return f"{thought(opened)} {blank}"
    if any(before.endswith(each.closings or each.opening) for each in every):
        return blank
    usable = [
        each
        for each in every
        if (each in prompt.reasoning.own or _knows(grammar, each, prompt.text + given))
        and (each.closings or not closing)
    ]
    if not usable:
        # SentencePiece begins a text with a space, which is then dropped.
        return blank if given[:1].isspace() else '" "?'
    blocks = (f"{grammar.frame(each.opening)} {thought(each)} {BLANK}" for each in usable)
    return f"{BLANK} {either(blocks)}?"


def ends_of_reasoning(grammar: Grammar, prompt: Prompt) -> list[str]:
    """Return the frames of a lead-in that an answer can follow."""
    openings = {each.opening for each in (*prompt.reasoning.own, *KNOWN_MARKERS) if each.closings}
    return [frame for frame in grammar.frames if frame.strip() and frame not in openings]


def _knows(grammar: Grammar, markers: Markers, text: str) -> bool:
    """Return whether a model has tokens for the markers, or has been shown them.

    Any other would stumble into them only because its own words were ruled out.
    """
    opening = markers.opening
    return opening in text or (bool(TAG.match(opening)) and grammar.has_tokens_for(opening))
