"""Requests for embeddings, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from playground.core.errors import ErrorKind, ModelError, UsageError, suggest
from playground.core.limits import MOST_EMBEDDED, check_length
from playground.core.notices import Notice

INPUT_TYPES = ("search_document", "search_query", "classification", "clustering")
Input: TypeAlias = str | Sequence[int]
"""A text, or the token ids that some of OpenAI's clients send in its place."""


@dataclass(frozen=True, slots=True)
class EmbeddingRequest:
    texts: Sequence[Input]
    dimensions: int | None = None
    input_type: str = ""
    truncate: bool = False
    """Whether a text that is too long loses its end. Otherwise it fails the request."""

    def only_texts(self) -> list[str]:
        """Return the texts for a provider that takes no token ids."""
        texts = [text for text in self.texts if isinstance(text, str)]
        if len(texts) < len(self.texts):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "This provider embeds text, and not token ids.",
                "Send the text.",
            )
        return texts

    def check(self) -> "EmbeddingRequest":
        if not 1 <= len(self.texts) <= MOST_EMBEDDED:
            raise UsageError(f"Give 1 to {MOST_EMBEDDED:,} texts, not {len(self.texts):,}.")
        for number, text in enumerate(self.texts, 1):
            check_length(len(text))
            if not text:
                raise UsageError(f"Text {number:,} is empty, and has no embedding. Leave it out.")
        if self.dimensions is not None and (
            type(self.dimensions) is not int or self.dimensions < 1
        ):
            raise UsageError("dimensions must be a whole number from 1.")
        if self.input_type not in ("", *INPUT_TYPES):
            cure = suggest(str(self.input_type), INPUT_TYPES)
            raise UsageError(f'There is no input type "{self.input_type}". {cure}')
        return self


@dataclass(slots=True)
class Embedded:
    rows: list[Sequence[float]] = field(default_factory=list)
    tokens: int | None = 0
    notices: list[Notice] = field(default_factory=list)

    def extend(self, more: "Embedded") -> None:
        self.rows += more.rows
        unknown = self.tokens is None or more.tokens is None
        self.tokens = None if unknown else (self.tokens or 0) + (more.tokens or 0)
        self.notices += [notice for notice in more.notices if notice not in self.notices]
