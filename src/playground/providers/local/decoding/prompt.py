"""Tokenizes a prompt and the given start of its reply, and truncates them if the user asked."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event
from playground.core.inspection import Piece
from playground.core.messages import Message
from playground.core.notices import Code, Notice
from playground.core.params import Params
from playground.core.request import BaseRequest, Continuation, Mode, ScoreRequest
from playground.core.request_record import LocalPromptRecord, PromptCut
from playground.core.steering import vectors_in
from playground.core.text import shared_length
from playground.providers.chat_format import still_open
from playground.providers.control_vectors import load_steering
from playground.providers.local.interface import (
    Backend,
    PreparedPrompt,
    Prompt,
    Steerable,
    kept_with_the_model,
    never,
    spell,
)
from playground.providers.tokens import RESPELT

_MOST_NAMED = 4
# A shorter text can have more tokens than the longest.
_SPARE_TOKENS = 4
_QUESTION = Message.of("user", "What is the capital of France?")
Choice = TypeVar("Choice")


def prepare_prompt(
    backend: Backend, request: BaseRequest, continuation: Continuation, room: int
) -> PreparedPrompt:
    """Tokenize a prompt and its continuation, leaving up to `room` tokens for the reply."""
    if request.token_ids:
        prepared = _prepare_ids(backend, request)
    else:
        prepared = _prepare_text(backend, request, continuation, room)
    if (steering := load_steering(vectors_in(request.params))) is None:
        return prepared
    assert isinstance(backend, Steerable), "no other takes the parameter"
    backend.check_steering(steering)
    steering.check_prompt([*prepared.ids, *(piece.id for piece in prepared.forced)])
    return prepared._replace(prompt=replace(prepared.prompt, steering=steering))


def _prepare_text(
    backend: Backend, request: BaseRequest, continuation: Continuation, room: int
) -> PreparedPrompt:
    kept_exactly = _ids_end_with(backend, continuation.kept_ids, continuation.kept)
    forced_exactly = _ids_end_with(
        backend, continuation.forced_ids, continuation.forced, "backslashreplace"
    )
    # The model's own tokens follow the prompt that it had. Any other text is put where answers go.
    own_tokens = kept_exactly or (forced_exactly and not continuation.kept)
    answering = bool(continuation.kept or continuation.forced) and not own_tokens
    answering &= not continuation.verbatim  # it has the markers, and so starts where a reply does
    answering |= isinstance(request, ScoreRequest) and bool(request.calls)
    encode = partial(backend.encode, answering=answering)
    prompt, cut = fit_prompt(request, encode, backend.context_length, room)
    events: list[Event] = [*prompt.notices]
    events += _control_token_notices(backend, request, "" if own_tokens else continuation.forced)

    def split(text: str, first: bool) -> list[Piece]:
        gap = prompt.gap if first and not text.startswith(" ") else ""
        opening = prompt.opens_text and first and not prompt.gap
        pieces = backend.split(gap + text, opening) if text else []
        if pieces:
            pieces[0] = pieces[0]._replace(data=pieces[0].data.removeprefix(gap.encode()))
        if _text_of(pieces) != text:
            events.append(RESPELT)
        return pieces

    kept = (
        list(continuation.kept_ids)
        if kept_exactly
        else [p.id for p in split(continuation.kept, True)]
    )
    if forced_exactly:
        forced = spell(backend, continuation.forced_ids, prompt.opens_text and not kept)
    else:
        forced = split(continuation.forced + prompt.scored_calls, not kept)
    if prompt.scored_calls and forced and forced[-1].id in backend.end_ids:
        del forced[-1]  # a score leaves out the end token, after calls as after text
    if request.mode is Mode.CHAT:
        written = _text_of(spell(backend, kept, False)) if kept_exactly else ""
        events.append(still_open(prompt.reasoning, "" if continuation.verbatim else written))
    may_call = request.calls if isinstance(request, ScoreRequest) else request.tool_choice != "none"
    if prompt.calls and may_call:
        events.append(prompt.calls)
    text = prompt.text + prompt.gap + continuation.kept
    events.append(LocalPromptRecord(text, backend.placement, backend.context_length, cut))
    return PreparedPrompt(prompt, kept, forced, events)


def _prepare_ids(backend: Backend, request: BaseRequest) -> PreparedPrompt:
    """Take token ids as they are, with nothing put before them and no space dropped."""
    ids = request.token_ids
    if wrong := [token for token in ids if not 0 <= token < backend.size]:
        problem = (
            f"The prompt has token {wrong[0]}, but this model's ids end at {backend.size - 1}."
        )
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Use its own tokenizer.")
    if len(ids) > backend.context_length:
        raise too_long(len(ids), backend.context_length)
    pieces, scored = spell(backend, ids, False), isinstance(request, ScoreRequest)
    text = "" if scored else _text_of(pieces)
    record = LocalPromptRecord(text, backend.placement, backend.context_length)
    prompt = Prompt(() if scored else ids, scored, text=text)
    return PreparedPrompt(prompt, [], pieces if scored else [], [record])


def _control_token_notices(backend: Backend, request: BaseRequest, forced: str) -> list[Notice]:
    texts = [part.text for message in request.messages for part in message.parts]
    texts += [msgspec.json.encode(request.tools).decode(), request.prefill, forced]
    if found := backend.control_tokens("\n".join(texts)):
        tokens = ", ".join(sorted(found)[:_MOST_NAMED])
        return [
            Notice(
                Code.TOKENIZATION,
                f"The model reads {tokens} here as a control token, and not as text.",
            )
        ]
    return []


def _ids_end_with(backend: Backend, ids: Sequence[int], text: str, errors: str = "replace") -> bool:
    """Return whether `ids` end in `text`. Ids from history may belong to another model."""
    if not ids or not all(0 <= token < backend.size for token in ids):
        return False
    return _text_of(spell(backend, ids, False), errors).endswith(text)


def _text_of(pieces: Iterable[Piece], errors: str = "replace") -> str:
    return b"".join(piece.data for piece in pieces).decode(errors=errors)


def prepare_text(backend: Backend, request: ScoreRequest) -> PreparedPrompt:
    """Tokenize a prompt and a text to score, after the template's header if the model writes one.

    A template can put a header or an empty thought before a finished answer, although its model
    answers straight after the generation prompt. Only the model can tell, so it is asked once.
    """
    if written := request.written:  # after the very prompt that it was written after
        return prepare_prompt(backend, request.continuing(None), written, len(written.forced_ids))
    # A reply that had a prefill was written after the header in any case.
    if request.mode is Mode.CHAT and not request.prefill:
        effort = request.params.get("reasoning_effort")
        request = replace(request, after_header=_writes_header(backend, effort))
    room = len(request.text) + sum(len(call.name + call.text) for call in request.calls)
    if request.longest_rival and request.may_be_cut:
        room = len(backend.split(request.longest_rival, False)) + _SPARE_TOKENS
    return prepare_prompt(backend, request, Continuation(forced=request.text), room)


@kept_with_the_model
def _writes_header(backend: Backend, effort: str | None) -> bool:
    """Return whether the model's likeliest first token begins the header, if there is one."""
    params = Params(reasoning_effort=effort) if effort else Params()
    request = ScoreRequest("", (_QUESTION,), params=params, text="Paris")
    try:
        whole, bare = (
            backend.encode(replace(request, after_header=each), True) for each in (True, False)
        )
    except ModelError:  # the real request will report the error
        return True
    header = whole.text.removeprefix(bare.text).encode()
    if not header or not 0 < len(bare.ids) < backend.context_length:
        return True
    with closing(backend.open(bare)) as sequence:
        for start in range(0, len(bare.ids), backend.chunk_size):
            logits = sequence.feed(bare.ids[start : start + backend.chunk_size], never, False)
    piece = backend.piece(int(logits[-1].argmax()), False)
    # Blank space may come before a marker, and the splitter takes that for part of it.
    return header.startswith(piece) or piece.startswith(header) or piece.isspace()


def too_long(length: int, context_length: int, what: str = "The prompt has") -> ModelError:
    problem = f"{what} {length:,} tokens, and this model's context holds {context_length:,}"
    if length == context_length:
        problem += ", which leaves none for the reply"
    return ModelError(ErrorKind.CONTEXT_LENGTH, f"{problem}.", can_truncate=True)


def fit_prompt(
    request: BaseRequest,
    encode: Callable[[BaseRequest], Prompt],
    context_length: int,
    max_tokens: int,
) -> tuple[Prompt, PromptCut | None]:
    """Return the prompt, and what was cut from it. The system prompt always stays."""
    whole = encode(request)
    if whole.encoder_ids:
        limit = budget = context_length
    else:
        limit = context_length - 1
        budget = context_length - max(1, min(max_tokens, context_length // 4))
    if isinstance(request, ScoreRequest) and request.longest_rival and request.may_be_cut:
        limit = budget  # or only the longer texts would lose the prompt's start, to a window
    if whole.length <= limit:
        return whole, None
    if not request.may_be_cut:
        raise too_long(whole.length, context_length)

    cut = _find_cut(
        request, lambda cut: encode(request.without(cut)).length <= budget, context_length
    )
    prompt = encode(request.without(cut))
    notice = (
        f"The prompt has {whole.length:,} tokens and the context holds {context_length:,}, so its "
        f"oldest {whole.length - prompt.length:,} were left out."
    )
    if any(message.role == "system" for message in request.messages):
        notice += " The system prompt was kept."
    return replace(prompt, notices=(*prompt.notices, Notice(Code.PROMPT_TRUNCATED, notice))), cut


def _find_cut(
    request: BaseRequest, fits: Callable[[PromptCut], bool], context_length: int
) -> PromptCut:
    """Return the smallest cut that fits. Whole turns go first, then the start of the last."""
    messages = request.messages
    # Templates want the conversation to open with the user.
    starts = [at for at, message in enumerate(messages) if message.role == "user"]
    if (start := _last_true(lambda at: fits(PromptCut(at)), starts[::-1])) is not None:
        return PromptCut(start)
    last = max((at for at, each in enumerate(messages) if each.role != "system"), default=0)
    if messages[last].role != "user":  # the end of a tool's result means nothing without its call
        problem = f"The last turn does not fit this model's context of {context_length:,} tokens."
        raise ModelError(ErrorKind.CONTEXT_LENGTH, problem, "Shorten it.")
    counts = range(len(messages[last].text) - 1, 0, -1)
    if (count := _last_true(lambda count: fits(PromptCut(last, count)), counts)) is None:
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            "The system prompt, tools and prefill leave no room in this model's context of "
            f"{context_length:,} tokens.",
            "Shorten them.",
        )
    return PromptCut(last, count)


def _last_true(holds: Callable[[Choice], bool], choices: Sequence[Choice]) -> Choice | None:
    """Return the last choice of the leading run that holds, by exponential search.

    Each try tokenizes what it keeps, so the work grows with the context and not with the prompt.
    """
    low, high = 0, 1
    while high <= len(choices) and holds(choices[high - 1]):
        low, high = high, 2 * high
    end = bisect_left(
        choices, True, low, min(high - 1, len(choices)), key=lambda choice: not holds(choice)
    )
    return choices[end - 1] if end else None


def common_start(backend: Backend, request: BaseRequest, prompt: Prompt) -> Sequence[int]:
    """Return the tokens with which a prompt begins as many others do."""
    with suppress(ModelError):
        if request.alike:
            other = backend.encode(replace(request, messages=request.alike), answering=True)
            return prompt.ids[: shared_length(prompt.ids, other.ids)]
    return ()
