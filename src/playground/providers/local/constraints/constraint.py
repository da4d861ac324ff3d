"""Builds a reply's constraint from its schema and tool choice, and masks the tokens it forbids."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TypeAlias

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Token
from playground.core.notices import Code, Notice
from playground.core.request import Request
from playground.core.tools import named_tool
from playground.providers.local.constraints.grammar import (
    Grammar,
    calls,
    check_tools,
    ends_of_reasoning,
    lead_in,
    literal,
    without_calls,
)
from playground.providers.local.constraints.schemas import check_schema
from playground.providers.local.constraints.uniqueness import UniqueItems, needs_uniqueness
from playground.providers.local.constraints.vocabulary import Vocabulary, vocabulary_of
from playground.providers.local.interface import Backend, PreparedPrompt, Prompt
from playground.sampling.sampler import Logits, Mask

_LIMITS = LLParserLimits(verbose_errors=False)


class Constraint:
    """Allows the tokens that any one of its grammars allows.

    Calls and answers have separate grammars. They can begin alike, and within one grammar
    llguidance's lexer would commit to one of them too early.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        grammars: Sequence[str],
        banned: Sequence[int],
        subject: str,
        unique: UniqueItems | None = None,
    ) -> None:
        """`banned` tokens are never allowed. `subject` names the constraint in errors."""
        self.subject = subject
        self._vocabulary, self._unique = vocabulary, unique
        self._banned = np.array(banned, np.intp)
        self._size = vocabulary.tokenizer.vocab_size
        self._matchers = [
            LLMatcher(vocabulary.tokenizer, grammar, log_level=0, limits=_LIMITS)
            for grammar in grammars
        ]
        self._check()

    def allowed(self, width: int) -> Mask:
        """Return which of `width` tokens may come next."""
        masks = [np.frombuffer(each.compute_bitmask(), np.uint8) for each in self._matchers]
        self._check()
        bits = np.unpackbits(np.bitwise_or.reduce(masks), count=width, bitorder="little")
        bits[self._banned[self._banned < width]] = 0
        allowed = bits.view(np.bool_)
        if self._unique:
            self._unique.restrict(allowed)
            if not allowed.any():
                raise ModelError(
                    ErrorKind.INVALID_REQUEST,
                    f"{self.subject} cannot be enforced: the next item could only repeat an "
                    "earlier one.",
                    'Allow more values, or leave out "uniqueItems".',
                )
        return allowed

    def count_allowed(self, tokens: Sequence[int]) -> int:
        """Return how many of `tokens` may come next, one after another."""
        known = next((at for at, token in enumerate(tokens) if token >= self._size), len(tokens))
        if self._unique:
            known = self._unique.count_allowed(tokens[:known])
        return max(
            each.deep_copy().try_consume_tokens([*tokens[:known]]) for each in self._matchers
        )

    def look_ahead(self, guesses: Sequence[int]) -> tuple[int, list[int]]:
        """Return how many guesses to keep, and the tokens that spell the text forced after them.

        Guesses are kept up to the first that is ruled out.
        """
        if len(self._matchers) > 1:
            return self.count_allowed(guesses), []
        (matcher,) = self._matchers
        count = matcher.validate_tokens([*takewhile(self._size.__gt__, guesses)])
        if count:
            (matcher := matcher.deep_copy()).consume_tokens([*guesses[:count]])
        forced = matcher.compute_ff_bytes()
        return count, self._vocabulary.tokenizer.tokenize_bytes(forced) if forced else []

    def accept(self, token: int) -> None:
        """Move past a token that is allowed."""
        if len(self._matchers) > 1:
            self._matchers = [each for each in self._matchers if each.validate_tokens([token])]
        for matcher in self._matchers:
            matcher.consume_token(token)
        if self._unique:
            self._unique.accept(token)
        self._check()

    def _check(self) -> None:
        for matcher in self._matchers:
            if matcher.is_error():
                reason = matcher.get_error().partition("\n")[0]
                if matcher.stop_reason() == "NoExtensionBias" or "NoExtension" in reason:
                    why = "no token of this model fits what must come next"
                    hint = "Check for bounds that leave few values, or a $ref with no end."
                else:
                    why, hint = f"llguidance gave up ({reason})", "Try a simpler schema."
                raise ModelError(
                    ErrorKind.INVALID_REQUEST, f"{self.subject} cannot be enforced: {why}.", hint
                )


def mark(token: Token, logits: Logits, allowed: Mask) -> Token:
    """Mark which of a token's alternatives were ruled out, and whether the likeliest was."""
    ruled_out = tuple(row for row, other in enumerate(token.top_ids) if not allowed[other])
    likeliest = token.top_ids[0] if token.top_ids else logits.argmax()
    return replace(token, forced=not allowed[likeliest], ruled_out=ruled_out)


Setup: TypeAlias = Generator[list[Event], object, Constraint | None]

_LAST_NEWLINE = r'"\n"?'  # some tokenizers join it to the closing brace
_QUOTED_BEFORE = 24
_NOT_STRICT = Notice(
    Code.SCHEMA_NOT_ENFORCED,
    "A local model enforces a strict tool's schema only if the call is forced. Its arguments "
    "are checked afterwards.",
)


def make_constraint(backend: Backend, request: Request, prepared: PreparedPrompt) -> Setup:
    """Return the reply's constraint, if it has one, moved past the prefill and the kept tokens."""
    forces, forbids = _forces_call(request), request.tool_choice == "none"
    if forces and not prepared.prompt.calls:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            "A tool call cannot be forced, since this model's chat template shows no form of call "
            "that can be read.",
            'Set the tool choice to "auto".',
        )
    if not (request.schema or forces or (forbids and prepared.prompt.calls)):
        if not forbids and any(tool.strict for tool in request.tools):
            yield [_NOT_STRICT]
        return None

    vocabulary = vocabulary_of(backend)
    yield from vocabulary.read()
    prefill = [piece.id for piece in backend.split(request.prefill, False)]
    begun = [*prefill, *prepared.kept]
    given = [*begun, *(piece.id for piece in prepared.forced)]
    constraint, notices = _build(vocabulary, request, prepared.prompt, _text_of(backend, given))
    yield [*notices]

    if (count := constraint.count_allowed(given)) < len(given):
        what, cure = "", "Choose another token, or run without it."
        if count < len(prefill):
            what, cure = " in the prefill", "Change the prefill, or leave it out."
        elif count < len(begun):
            what, cure = (
                " in the reply so far",
                "Branch from an earlier token, or start a new chat.",
            )
        raise _ruled_out(backend, constraint.subject, given[: count + 1], what, cure)
    for token in begun:
        constraint.accept(token)
    return constraint


def _forces_call(request: Request) -> bool:
    return bool(request.tools) and request.tool_choice not in ("", "auto", "none")


def _build(
    vocabulary: Vocabulary, request: Request, prompt: Prompt, given: str
) -> tuple[Constraint, list[Notice]]:
    form, forces = prompt.calls, _forces_call(request)
    if form and request.tool_choice == "none" and not request.schema:
        grammar = Grammar(vocabulary)
        text = grammar.text(without_calls(grammar, form))
        return Constraint(vocabulary, [text], [], 'The tool choice "none"'), []

    texts, frames, values, notices = [], [], [], []
    if request.schema and not forces:
        schema = {"type": "object"} if request.schema.schema is None else request.schema.schema
        notices += check_schema(schema, "The schema")
        grammar = Grammar(vocabulary)
        lead = lead_in(grammar, request, prompt, given)
        answer = grammar.json(schema, after=["", *ends_of_reasoning(grammar, prompt)])
        texts.append(grammar.text(f"{lead} {answer} {_LAST_NEWLINE}"))
        values += grammar.values
        frames += grammar.frames
    if form and request.tool_choice != "none":
        name = named_tool(request.tool_choice)
        tools = [tool for tool in request.tools if name in ("", tool.name)]
        notices += check_tools(form, tools)
        grammar = Grammar(vocabulary)
        made = calls(grammar, form, tools, several=not name)
        lead = lead_in(grammar, request, prompt, given, form.after_reasoning)
        texts.append(grammar.text(f"{lead} {made} {_LAST_NEWLINE}"))
        values += grammar.values
        frames += grammar.frames
    subject = f'The tool choice "{request.tool_choice}"' if forces else "The schema"
    values = [(frame, schema) for frame, schema in values if needs_uniqueness(schema)]
    unique = UniqueItems(vocabulary, values) if values else None
    banned = vocabulary.controls_outside(frames)
    return Constraint(vocabulary, texts, banned, subject, unique), notices


def _ruled_out(
    backend: Backend, subject: str, tokens: Sequence[int], what: str, cure: str
) -> ModelError:
    """Return the error for the last of `tokens`."""
    before, text = _text_of(backend, tokens[:-1]), _text_of(backend, tokens[-1:])
    shown = before if len(before) <= _QUOTED_BEFORE else f"…{before[-_QUOTED_BEFORE:]}"
    where = f"after {literal(shown)}" if before else "at the start"
    return ModelError(
        ErrorKind.INVALID_REQUEST, f"{subject} rules out {literal(text)} {where}{what}.", cure
    )


def _text_of(backend: Backend, tokens: Sequence[int]) -> str:
    return b"".join(backend.piece(token, False) for token in tokens).decode(errors="replace")
