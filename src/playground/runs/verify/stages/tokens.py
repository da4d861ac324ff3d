"""Whether both models make the same tokens of a text."""

import re
from collections.abc import Sequence
from itertools import islice

from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Piece, Rendering, Runtime
from playground.core.text import shared_length
from playground.reports.quantities import format_count
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import differing_tokens, quote, table, tokenizations
from playground.runs.verify.probes import Probe
from playground.runs.verify.record import Stage
from playground.runs.verify.subject import CannotCheckError, Pair, Subject, completion

_ADDED_AT_ONCE, _MOST_ADDED, _MOST_RESPELT = 64, 2048, 32
_MOST_NAMED = 3
_VOCABULARY = "the words of the vocabulary"
_TOKENIZE_FREELY = (Runtime.CHECKPOINT, Runtime.GGUF, Runtime.LLAMA_SERVER)


async def is_another_vocabulary(pair: Pair) -> bool:
    """Report it if the models share few ids, since nothing else can then be held equal."""
    old, new = [(await each.tokenize(probes.PLAIN)).pieces for each in (pair.reference, pair.model)]
    if not (old and new) or 4 * len({*old} & {*new}) >= len({*old}):
        return False
    pair.find(
        f"{pair.it} has another vocabulary than {pair.original}, so it is another model, or has "
        "another model's tokenizer. Check which model was exported.",
        tokenizations("The two tokenizations", old, new),
        request=completion(probes.PLAIN),
    )
    return True


async def check(pair: Pair) -> None:
    plain = [await each.tokenize(probes.PLAIN) for each in (pair.reference, pair.model)]
    texts = await _texts(pair)
    if any(each.pieces is None for each in plain):
        return await _compare_counts(pair, texts)
    await _compare_openings(pair)
    added, lost, others = {*pair.reference.facts.added}, dict[Piece, None](), {}
    for at, (name, text) in enumerate(texts.items()):
        pair.on_progress(at / len(texts))
        if (both := await _tokens(pair, text)) is None or _ids(both[0]) == _ids(both[1]):
            continue
        if name == _VOCABULARY:  # the first word that differs is evidence enough
            text = both[0][shared_length(_ids(both[0][:-1]), _ids(both[1]))].data.decode(
                errors="replace"
            )
            both = await _tokens(pair, text) or both
            if _ids(both[0]) == _ids(both[1]):
                pair.note(f"Near {quote(text)}, the words of the vocabulary get other ids.")
                continue
        if _ids(both[1]) == (await pair.reference.tokenize(text)).by_its_file:
            start, end, _ = differing_tokens(*both)
            spelt = quote(b"".join(each.data for each in both[0][start:end]))
            pair.note(
                f"In {name}, {pair.it} tokenizes {spelt} as the reference's tokenizer.json does, "
                "and this version of transformers does not."
            )
        elif missing := [
            each for each in both[0] if each in added and each.id not in _ids(both[1])
        ]:
            lost |= dict.fromkeys(missing)
        else:
            others[name] = text, both
    if lost:
        await _report_lost(pair, [*lost])
    # No pre-tokenizer cuts a plain word, so if one is in more pieces, that explains the rest.
    if (word := others.get(_VOCABULARY)) and len(word[1][1]) > len(word[1][0]):
        others = {_VOCABULARY: word}
    # Once a special token is in pieces, the texts around it are cut differently too.
    for name, (text, (old, new)) in islice(others.items(), 1):
        if name in (*probes.TEXTS, _VOCABULARY) or not lost:
            _report_other_ids(pair, name, text, old, new)
    pair.result.summary = f"{format_count(len(texts), 'text')} gave the same ids"
    pair.result.summary += f", with {format_count(len(added), 'special token')}." if added else "."
    return None


async def _texts(pair: Pair) -> dict[str, str]:
    texts, facts = dict(probes.TEXTS), pair.reference.facts
    texts["a chat"] = await pair.prompt(probes.CHATS[Probe.TURNS])
    added = [each.data.decode(errors="replace") for each in facts.added[:_MOST_ADDED]]
    for at in range(0, len(added), _ADDED_AT_ONCE):
        texts[f"the special tokens from {quote(added[at])} on"] = "".join(
            added[at:][:_ADDED_AT_ONCE]
        )
    pairs = zip(facts.vocabulary, pair.model.facts.vocabulary, strict=False)
    respelt = (old for old, new in pairs if old != new and old.isascii() and old.strip())
    if words := b"\n".join(islice(respelt, _MOST_RESPELT)).decode():
        texts["the words whose ids differ"] = words
    # Ollama has to run the model over a text to show its tokens.
    if all(each.runtime in _TOKENIZE_FREELY for each in (pair.reference, pair.model)):
        whole = (each for each in facts.vocabulary if re.fullmatch(rb" [A-Z]?[a-z]+", each))
        if every_word := b"".join(whole).decode():
            texts[_VOCABULARY] = every_word
    if pair.own:
        try:
            texts["your request"] = await pair.prompt(pair.own)
        except ModelError as error:
            pair.note(f"Your request's tokens were not compared: {error.cause}")
    return texts


async def _tokens(pair: Pair, text: str) -> tuple[Sequence[Piece], Sequence[Piece]] | None:
    try:
        old, new = [(await each.tokenize(text)).pieces for each in (pair.reference, pair.model)]
    except ModelError as error:
        if error.kind is not ErrorKind.CONTEXT_LENGTH:
            raise
        old = new = None
    if not (old and new):
        pair.note(f"The server did not show its tokens of {quote(text)}.")
    return (old, new) if old and new else None


def _ids(pieces: Sequence[Piece]) -> list[int]:
    return [each.id for each in pieces]


async def _compare_openings(pair: Pair) -> None:
    """Compare how many BOS tokens begin a chat, and how many the tokenizer adds to a text."""
    reference, model, chat = pair.reference, pair.model, probes.CHATS[Probe.BARE]
    bos = reference.bos or model.bos
    adds, own_adds = reference.facts.opening or 0, model.facts.opening or 0
    if adds and own_adds and reference.facts.bos and model.facts.bos and model.bos != bos:
        return pair.find(
            f"{pair.it} begins a text with {quote(model.bos)}, and {pair.original} with "
            f"{quote(bos)}. {cure(Fault.TOKENIZER, model.runtime)}"
        )
    old = new = 0
    if reference.facts.has_template is not False:
        old, new = [_leading(await each.render(chat), bos) for each in (reference, model)]
    # Another template begins in another way, which is no fault of the tokenizer's.
    is_templates_fault = adds == own_adds and pair.has_found(Stage.TEMPLATE)
    if (adds, old) == (own_adds, new) or is_templates_fault:
        return None
    rows = [("before any text", adds, own_adds), ("at the start of a chat", old, new)]
    evidence = table(
        f"How often {quote(bos)} is read", [("", "the reference", "this model"), *rows]
    )
    fix = cure(Fault.ADDS_BOS, model.runtime, value=str(bool(adds)).lower())
    if new > old > 0:
        who = "its template writes one, and its tokenizer adds another"
        if not own_adds or (adds == own_adds and model.runtime.is_local):
            who, fix = "its template writes it too often", cure(Fault.TEMPLATE, model.runtime)
        elif adds == own_adds:
            fix = f"Take {quote(bos)} out of its template."
        what = f"{pair.it} doubles the BOS, {quote(bos)}: {who}."
    elif adds == own_adds:
        how = "leaves out" if new < old else "adds"
        what = (
            f"{pair.it} {how} the BOS, {quote(bos)}, at the start of a chat, unlike "
            f"{pair.original}."
        )
        fix = cure(
            Fault.TEMPLATE if new < old or not own_adds else Fault.ADDS_BOS,
            model.runtime,
            value="false",
        )
    elif own_adds > adds:
        what = (
            f"{pair.it} puts a BOS, {quote(model.bos)}, before every text, and {pair.original} "
            "does not."
        )
        what += " The template writes one too, so it can be doubled." * bool(old)
    else:
        what = f"{pair.it} puts no BOS before a text, and {pair.original} puts {quote(bos)} there."
    return pair.find(f"{what} {fix}", evidence, request=chat)


def _leading(prompt: Rendering, bos: str) -> int:
    text, count = prompt.text or "", prompt.opening
    while bos and text.startswith(bos):
        text, count = text.removeprefix(bos), count + 1
    return count


async def _report_lost(pair: Pair, lost: Sequence[Piece]) -> None:
    first, fix = lost[0], cure(Fault.TOKENIZER, pair.model.runtime)
    text = first.data.decode(errors="replace")
    own = (await pair.model.tokenize(text)).pieces or []
    if len(own) == 1:
        what = f"{pair.it} gives {quote(text)} the id {own[0].id}, and {pair.original} {first.id}."
    elif (vocabulary := pair.model.facts.vocabulary) and first.data not in vocabulary:
        what = (
            f"{pair.it} has lost the added token {quote(text)}, and reads it as {len(own)} pieces."
        )
    else:
        what = f"{pair.it} splits the special token {quote(text)} into {len(own)} pieces of text."
    if more := [quote(each.data) for each in lost[1:]]:
        rest = f" and {len(more) - _MOST_NAMED:,} more" if len(more) > _MOST_NAMED else ""
        what += f" The same goes for {', '.join(more[:_MOST_NAMED])}{rest}."
    evidence = [tokenizations("The two tokenizations", [first], own)] if [first] != own else []
    pair.find(f"{what} {fix}", *evidence, request=completion(text))


def _report_other_ids(
    pair: Pair, name: str, text: str, old: Sequence[Piece], new: Sequence[Piece]
) -> None:
    start, old_end, new_end = differing_tokens(old, new)
    spelt, own = (
        b"".join(p.data for p in each) for each in (old[start:old_end], new[start:new_end])
    )
    what = f"{pair.it} tokenizes {name} differently: "
    if old_end - start == new_end - start:
        what += f"{quote(spelt)} gets other ids than in {pair.original}."
    else:
        count = format_count(new_end - start, "token")
        what += f"{quote(spelt or own)} is {count}, and {old_end - start} in {pair.original}."
    fix = cure(Fault.TOKENIZER, pair.model.runtime)
    if name == _VOCABULARY:
        what += " Its vocabulary or its merges differ."
    elif (pre := pair.model.facts.pre_tokenizer) and pre != pair.reference.facts.pre_tokenizer:
        fix = f"Its `tokenizer.ggml.pre` is {quote(pre)}: correct that, or convert it again."
    evidence = tokenizations(f"The two tokenizations of {name}", old, new)
    pair.find(f"{what} {fix}", evidence, request=completion(text))


async def _length(subject: Subject, text: str) -> int:
    """Return how many tokens a model reads of a text, with those that it puts before it."""
    tokens = await subject.tokenize(text)
    return tokens.length + (0 if tokens.pieces is None else subject.facts.opening or 0)


async def _compare_counts(pair: Pair, texts: dict[str, str]) -> None:
    both = (pair.reference, pair.model)
    counts = {name: [await _length(each, text) for each in both] for name, text in texts.items()}
    gaps = {name: own - expected for name, (expected, own) in counts.items()}
    if not any(gaps.values()):
        raise CannotCheckError(
            f"The server does not show its tokens, though its counts of {len(texts)} texts agree."
        )
    rows = [(name, *each) for name, each in counts.items()]
    evidence = table("How many tokens each reads", [("text", "the reference", "this model"), *rows])
    if len(set(gaps.values())) == 1:
        gap = next(iter(gaps.values()))
        more, fault = ("more", "adds") if gap > 0 else ("fewer", "leaves out")
        what = (
            f"{pair.it} {fault} a BOS: it reads {abs(gap)} {more} in every text than "
            f"{pair.original}."
        )
        name = next(iter(texts))
    else:
        name = next(name for name, gap in gaps.items() if gap)
        what = (
            f"{pair.it} tokenizes {name} differently: it reads {counts[name][1]} tokens where "
            f"{pair.original} reads {counts[name][0]}."
        )
    fix = cure(Fault.TOKENIZER, pair.model.runtime)
    pair.find(f"{what} {fix}", evidence, request=completion(texts[name]))
