"""Turns the rows of a training file into tokens and masks, as TRL's `SFTTrainer` does."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from typing import Any, Protocol, runtime_checkable

import msgspec

from playground.core.errors import ErrorKind, ModelError
from playground.core.text import excerpt, shared_length
from playground.core.training import Example, MaskedRow, Problem, Recipe, TrainOn
from playground.providers.assistant_spans import (
    Chat,
    NoMaskError,
    Span,
    TurnFinder,
    marked_spans,
    text_of,
)
from playground.providers.chat_renderer import has_generation_marks, make_template
from playground.providers.local.decoding.inspection import Inspectable
from playground.providers.local.interface import Backend, kept_with_the_model

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_MAY_BE_IN_A_REPLY = re.compile(r"think|tool|call|function|response", re.IGNORECASE)
_template = cache(make_template)


@runtime_checkable
class Trainable(Inspectable, Protocol):
    def chat_template(self, has_tools: bool) -> str:
        """Return the template's source, or nothing if there is none."""

    def special_tokens(self) -> Mapping[str, str]:
        """Return the variables that a template gets, such as `eos_token` and `pad_token`."""


@runtime_checkable
class GivesOffsets(Protocol):
    def offsets(self, text: str) -> Sequence[Span] | None:
        """Return the characters that each token of a text stands for."""


@kept_with_the_model
def masker_of(backend: Backend, recipe: Recipe) -> "Masker":
    if not isinstance(backend, Trainable):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            "This model has no tokenizer that a trainer could use.",
            "Name a checkpoint, an adapter or a GGUF.",
        )
    return Masker(backend, recipe)


class Masker:
    def __init__(self, backend: Trainable, recipe: Recipe) -> None:
        self._backend, self._recipe = backend, recipe
        facts, self._variables = backend.facts(), backend.special_tokens()
        self._bos = facts.bos
        ends = {*(facts.ends or ()), *filter(None, [facts.eos])}
        self._ends = {each.id: each.data.decode(errors="replace") for each in ends}
        special = (each for each in facts.added if backend.is_special(each.id))
        self._special = {each.data.decode(errors="replace") for each in special}
        stray = sorted(
            each for each in self._special if each.strip() and not _MAY_BE_IN_A_REPLY.search(each)
        )
        self._stray = re.compile("|".join(map(re.escape, stray)) or "(?!)")
        self._finders: dict[bytes, TurnFinder] = {}

    def mask(self, example: Example) -> MaskedRow:
        problems: dict[Problem, str] = {}
        try:
            read = self._read_chat if example.messages else self._read_text
            ids, runs = read(example, problems)
        except NoMaskError as error:
            return MaskedRow((), (), {Problem.NO_MASK: str(error)})
        if self._bos and ids[:2] == [self._bos.id] * 2:
            problems[Problem.DOUBLED_BOS] = ""
        if self._recipe.train_on is TrainOn.LAST:
            runs = runs[-1:]
        self._check_ends(ids, runs, problems)
        places = sorted({place for run in runs for place in run})
        if self._recipe.train_on is TrainOn.ALL:
            places = [*range(len(ids))]
        most = self._recipe.max_length or len(ids)
        trained = [place for place in places if 0 < place < most]  # nothing predicts the first
        if places and places[-1] >= most:
            problems[Problem.CUT_OFF] = f"it has {len(ids):,} tokens"
        if not trained:
            problems.setdefault(Problem.NOTHING_TO_TRAIN, "")
        if (length := min(most, len(ids))) > self._backend.context_length:
            problems[Problem.TOO_LONG], trained = f"it has {length:,} tokens", []
        return MaskedRow(ids[: min(most, self._backend.context_length)], trained, problems)

    def _read_text(
        self, example: Example, problems: dict[Problem, str]
    ) -> tuple[list[int], list[range]]:
        eos, start = self._variables.get("eos_token", ""), example.prompt_length or 0
        if not example.text[start:].strip():
            problems[Problem.NOTHING_TO_TRAIN] = (
                "it is empty" if not start else "its answer is empty"
            )
        text = example.text if example.text[start:].endswith(eos) else example.text + eos
        ids = self._backend.tokenize(text, special=True)
        if example.prompt_length is None:
            return ids, [range(len(ids))]
        prompt = self._backend.tokenize(text[:start], special=True)
        return ids, [range(shared_length(prompt, ids), len(ids))]

    def _read_chat(
        self, example: Example, problems: dict[Problem, str]
    ) -> tuple[list[int], list[range]]:
        source = self._recipe.template or self._backend.chat_template(bool(example.tools))
        if not source:
            raise NoMaskError("the model has no chat template. Give one with --template")
        chat, render = example.messages, partial(self._render, source, example, False)
        text = render(chat, False)
        ids = self._backend.tokenize(text)
        problems |= self._chat_problems(source, example, text)
        if example.prompt_length is not None:
            prompt = self._backend.tokenize(render(chat[: example.prompt_length], True))
            return ids, [range(shared_length(prompt, ids), len(ids))]
        try:
            if has_generation_marks(source):
                spans = marked_spans(self._render(source, example, True, chat, False), text)
            else:
                key = msgspec.json.encode([example.tools, example.variables])
                if key not in self._finders:
                    self._finders = {key: TurnFinder(render, self._ends.values(), self._special)}
                spans = self._finders[key].spans(chat, text)
            return ids, [*self._token_runs(text, ids, spans)]
        except NoMaskError:
            if self._recipe.train_on is not TrainOn.ALL:
                raise
            return ids, []

    def _render(
        self, source: str, example: Example, marks: bool, chat: Chat, is_asking: bool
    ) -> str:
        variables: dict[str, Any] = {**self._variables, "documents": None, **example.variables}
        variables |= {"tools": example.tools or None, "add_generation_prompt": is_asking}
        try:
            return _template(source, marks=marks)(chat, **variables)
        except Exception as error:  # a template is a program, and may raise anything
            raise NoMaskError(f"the template fails on it: {str(error).rstrip('.')}") from None

    def _chat_problems(self, source: str, example: Example, text: str) -> dict[Problem, str]:
        chat, problems, squeezed = example.messages, {}, "".join(text.split())
        render = partial(self._render, source, example, False)
        answers = [at for at, each in enumerate(chat) if each["role"] == "assistant"]
        for at, message in enumerate(chat):
            own = text_of(message)
            if stray := self._stray.search(own):
                problems[Problem.SPECIAL_TOKEN] = f"message {at + 1} has {stray[0]}"
            if at in answers and not (own.strip() or message.get("tool_calls")):
                problems[Problem.NOTHING_TO_TRAIN] = f"the answer in message {at + 1} is empty"
            said = own.rpartition("</think>")[2]
            if message["role"] in ("user", "assistant") and "".join(said.split()) not in squeezed:
                lost = f'it drops or changes message {at + 1}, "{excerpt(said, 30)}"'
                problems.setdefault(Problem.TEMPLATE_REWRITES, lost)
        for what, changed in _without_each_extra(example):
            with suppress(NoMaskError):  # a template that needs it does not drop it
                if self._render(source, changed, False, changed.messages, False) == text:
                    problems.setdefault(Problem.TEMPLATE_REWRITES, f"it drops {what}")
        first = answers[0] if len(answers) > 1 else 0
        if first and not text.startswith(render(chat[:first], True)):
            moved = f"message {first + 1} follows another prompt than the model would get"
            problems.setdefault(Problem.TEMPLATE_REWRITES, moved)
        return problems

    def _token_runs(self, text: str, ids: Sequence[int], spans: Sequence[Span]) -> Iterator[range]:
        """Yield the tokens of each span. One that is only partly in it counts, as in TRL."""
        pieces = [self._backend.piece(token, False) for token in ids]
        if b"".join(pieces) == text.encode():
            ends = [*accumulate(map(len, pieces))]
            spans = [(len(text[:start].encode()), len(text[:end].encode())) for start, end in spans]
        elif isinstance(self._backend, GivesOffsets) and (offsets := self._backend.offsets(text)):
            ends = [*accumulate((end for _, end in offsets), max)]
        else:
            ends = _ends_in(text.encode(), pieces)
            spans = [(len(text[:start].encode()), len(text[:end].encode())) for start, end in spans]
        for start, end in spans:
            if start < end:
                last = bisect_right(ends, ends[min(bisect_left(ends, end), len(ends) - 1)])
                yield range(bisect_right(ends, start), last)

    def _check_ends(
        self, ids: Sequence[int], runs: Sequence[range], problems: dict[Problem, str]
    ) -> None:
        trained = {ids[place] for run in runs for place in run}
        if runs and runs[-1]:
            end = None if self._recipe.train_on is TrainOn.ALL else runs[-1].stop
            if self._ends.keys().isdisjoint(ids[runs[-1].start : end]):
                problems[Problem.END_NOT_TRAINED] = ""
        pad = self._variables.get("pad_token")
        if any(token in trained and text == pad for token, text in self._ends.items()):
            problems[Problem.END_IS_PADDING] = str(pad)


def _without_each_extra(example: Example) -> Iterator[tuple[str, Example]]:
    """Yield each part that a template may have no place for, and the row with that part changed."""
    chat = example.messages
    for at, message in enumerate(chat):
        changes: list[tuple[str, dict[str, Any]]] = []
        thought, closed, answer = text_of(message).rpartition("</think>")
        if thought.replace("<think>", "").strip() and isinstance(message["content"], str):
            changes.append(("the reasoning", {"content": f"{thought}?{closed}{answer}"}))
        if fields := [key for key in _REASONING_FIELDS if str(message.get(key, "")).strip()]:
            changes.append(("the reasoning", dict.fromkeys(fields, "Qx7Thought")))
        if message.get("tool_calls"):
            changes.append(("the tool call", {"tool_calls": []}))
        if message["role"] in ("tool", "system") and text_of(message).strip():
            changes.append(("the text", {"content": "Qx7Text"}))
        for what, change in changes:
            messages = [*chat[:at], message | change, *chat[at + 1 :]]
            yield f"{what} of message {at + 1}", msgspec.structs.replace(example, messages=messages)
    if example.tools:
        yield "the tools", msgspec.structs.replace(example, tools=[])


def _ends_in(data: bytes, pieces: Sequence[bytes]) -> list[int]:
    """Return where each piece ends, under a tokenizer that adds or drops spaces, as some do."""
    ends, at = [], 0
    for piece in pieces:
        if not data.startswith(piece, at):
            piece = piece.lstrip()
            at += len(data[at : at + 1024]) - len(data[at : at + 1024].lstrip()) if piece else 0
            if not data.startswith(piece, at):
                raise NoMaskError("the tokenizer does not keep its text as it is")
        ends.append(at := at + len(piece))
    return ends
