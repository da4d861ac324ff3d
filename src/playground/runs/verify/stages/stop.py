"""Whether a reply ends at the same tokens, and at no others."""

import re
from dataclasses import replace

from playground.core.events import FinishReason
from playground.core.inspection import Piece, Runtime
from playground.core.params import Params
from playground.core.reply import Reply
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import passage, quote, table
from playground.runs.verify.probes import Probe
from playground.runs.verify.record import Stage
from playground.runs.verify.stages.sampler import GREEDY
from playground.runs.verify.subject import CannotCheckError, Pair, completion

_MARKER = re.compile(r"[<\[#].*[\w>\]]|.*\w:")
_RECITALS, _CUE = 3, 10


async def check(pair: Pair) -> None:
    chat = await pair.prompt(probes.CHATS[Probe.TURNS])
    closing = await _closing_token(pair, chat)
    _compare_end_tokens(pair, closing)
    _compare_stops(pair, chat)
    ends = f"Replies end at {quote(closing.data)}" if closing else "Replies end at the same tokens"
    pair.result.summary = f"{ends}, and not before."
    if pair.result.findings or pair.model.runtime.is_local:
        return
    if pair.has_found(Stage.TOKENS, Stage.NUMBERS):
        raise CannotCheckError("Only its replies could tell, and an earlier fault changes them.")
    await _try_early_end(pair)
    if closing and not pair.result.findings:
        await _try_end(pair, closing)


async def _closing_token(pair: Pair, chat: str) -> Piece | None:
    """Return the token with which the reference closes the assistant's turn."""
    facts = pair.reference.facts
    if facts.has_template is False:
        return facts.eos
    between = chat.partition(probes.ANSWER)[2].partition(probes.FOLLOW_UP)[0]
    pieces = (await pair.reference.tokenize(between)).pieces if between.strip() else None
    first = next((each for each in pieces or () if each.data.strip()), None)
    return first if first and (first in facts.added or _is_marker(first.data)) else facts.eos


def _is_marker(data: bytes) -> bool:
    return data.startswith((b"<", b"[")) and data.endswith((b">", b"]"))


def _compare_end_tokens(pair: Pair, closing: Piece | None) -> None:
    reference, facts = pair.reference.facts, pair.model.facts
    expected = {each.id for each in reference.ends or filter(None, [closing])}
    own = None if facts.ends is None else {each.id for each in facts.ends}
    right = (
        closing if closing and closing.id in expected else next(iter(reference.ends or ()), None)
    )
    if right is None:
        return
    fix = cure(Fault.END_TOKEN, pair.model.runtime, value=right.id)
    listed = [
        (name, ", ".join(f"{quote(each.data)} ({each.id})" for each in ends) or "none")
        for name, ends in (("the reference", reference.ends), ("this model", facts.ends))
        if ends is not None
    ]
    evidence = [table("The end tokens", [("", "ends at"), *listed])] if listed else []
    allowed = {*expected, *(each.id for each in (closing, reference.eos) if each)}
    # llama.cpp also ends at any special token whose name is a usual one for an end.
    unusual = [each for each in facts.ends or () if each.id not in allowed]
    unusual = [each for each in unusual if _is_early(pair, each)]
    declared = facts.eos if facts.eos and facts.eos.id not in {*allowed, -1} else None
    if own == set() and pair.model.runtime is Runtime.LLAMA_SERVER:
        what = f"{pair.it} never writes the end token {quote(right.data)}, so replies run on."
        fix = "Start it without `--ignore-eos`."
    elif own is not None and right.id not in own:
        what = (
            f"{quote(right.data)} ends {pair.original}'s reply and not {pair.it}'s, which runs on."
        )
    elif wrong := next(iter(unusual), declared):
        what = (
            f"{pair.it} takes {quote(wrong.data)} ({wrong.id}) for an end token, and "
            f"{pair.original} does not, "
        )
        is_early = _is_early(pair, wrong)
        what += (
            "so its replies end early."
            if is_early
            else f"so a runtime may run past {quote(right.data)}."
        )
    elif closing and own and reference.ends and closing.id in own - expected:
        what = (
            f"{quote(closing.data)} ends {pair.it}'s reply and not {pair.original}'s, which runs "
            "on."
        )
        fix = f"Add {closing.id} to the reference's `eos_token_id`."
    else:
        return
    pair.find(f"{what} {fix}", *evidence, request=probes.CHATS[Probe.BARE])


def _is_early(pair: Pair, token: Piece) -> bool:
    """Return whether an end token is one that a reply may well have in its middle."""
    is_stated = pair.model.runtime is Runtime.CHECKPOINT
    return not _is_marker(token.data) or (is_stated and token not in pair.reference.facts.added)


def _compare_stops(pair: Pair, chat: str) -> None:
    reference = pair.reference.facts
    special = {each.data.decode(errors="replace") for each in reference.added}
    harmless = {*reference.stops, *(each for each in special if not re.search("think|tool", each))}
    wrong = [
        stop
        for stop in pair.model.facts.stops
        # The marker of a turn is harmless too, even where it is plain text.
        if stop not in harmless and not (_MARKER.fullmatch(stop.strip()) and stop.strip() in chat)
    ]
    # The special tokens of some other model can never be written.
    if wrong := [each for each in wrong if each in special or not _is_marker(each.encode())]:
        pair.find(
            f"{pair.it} ends a reply early, at the stop sequence {' or '.join(map(quote, wrong))}, "
            f"which {pair.original} does not have. {cure(Fault.STOP, pair.model.runtime)}",
            request=probes.conversation(probes.OPEN_QUESTION),
        )


async def _try_early_end(pair: Pair) -> None:
    """Have the server recite a text that it has just read, and see whether it gets to the end."""
    prompt = f"{probes.RECITED}\n\n" * _RECITALS + probes.RECITED[:_CUE]
    rest = probes.RECITED[_CUE:]
    params: Params = {**GREEDY, "max_tokens": len(rest) // 2 + _CUE}
    del params["stop"]
    reply = await pair.model.complete(prompt, params)
    is_cut = reply.finish_reason is FinishReason.STOP and rest.startswith(reply.text)
    if is_cut and len(reply.text) < len(rest) - 1:
        expected = await pair.reference.complete(prompt, params)
        if expected.text.startswith(rest) and not _chose_an_end(reply):
            pair.find(
                f"{pair.it} ends a reply early, before {quote(rest[len(reply.text) :][:_CUE])}, "
                "where "
                f"{pair.original} goes on. {cure(Fault.EARLY_END, pair.model.runtime)}",
                passage("All that it wrote", prompt, reply.text),
                request=completion(prompt),
            )


def _chose_an_end(reply: Reply) -> bool:
    return bool(reply.end_token and _is_marker(reply.end_token.text.encode()))


async def _try_end(pair: Pair, closing: Piece) -> None:
    """Send a reply that is plainly over, and see whether the server stops there."""
    if pair.reference.facts.has_template is False:
        raise CannotCheckError("Without a chat template, no prompt is sure to end the reply.")
    prompt = await pair.prompt(replace(probes.ENDING, prefill=probes.SHORT_ANSWER))
    reply = await pair.model.complete(prompt, {**GREEDY, "max_tokens": _CUE})
    if reply.finish_reason is FinishReason.STOP and not reply.text.strip():
        return
    name = closing.data.decode(errors="replace")
    first = next(iter(reply.tokens), None)
    is_likeliest = bool(first and first.top and first.top[0].text in ("", name))
    if not (is_likeliest or reply.text.startswith(name)):
        raise CannotCheckError("The model did not write its end token where that was expected.")
    pair.find(
        f"{quote(name)} ends {pair.original}'s reply and not {pair.it}'s, which runs on. "
        + cure(Fault.END_TOKEN, pair.model.runtime, value=closing.id),
        passage("What it wrote after the end", prompt, reply.text),
        request=completion(prompt),
    )
