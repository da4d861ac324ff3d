"""A conversation's messages, each a list of typed parts.

History and the JSON export store parts as they are: add fields with defaults, and change none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Struct, field, structs

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


class PartKind(StrEnum):
    TEXT = "text"
    REASONING = "reasoning"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    IMAGE = "image"
    REFUSAL = "refusal"


class _Part(Struct, frozen=True, tag_field="kind", omit_defaults=True, kw_only=True):
    provider_data: dict[str, Any] = field(default_factory=dict)
    """What the provider that wrote this part wants back with it, such as a signature."""

    @property
    def kind(self) -> PartKind:
        return PartKind(str(self.__struct_config__.tag))


class TextPart(_Part, frozen=True, tag="text"):
    text: str


class ReasoningPart(_Part, frozen=True, tag="reasoning"):
    text: str


class RefusalPart(_Part, frozen=True, tag="refusal"):
    text: str


class ToolCallPart(_Part, frozen=True, tag="tool_call"):
    text: str
    """The arguments, as the model wrote them. They need not be valid JSON."""
    name: str
    id: str = ""


class ToolResultPart(_Part, frozen=True, tag="tool_result"):
    text: str
    call_id: str = ""


class ImagePart(_Part, frozen=True, tag="image"):
    url: str
    """A web address, or a data URL that holds the image."""
    detail: str = ""

    @property
    def text(self) -> str:
        return ""


Part: TypeAlias = TextPart | ReasoningPart | RefusalPart | ToolCallPart | ToolResultPart | ImagePart
SomePart = TypeVar("SomePart", bound=_Part)
_SAID = (TextPart, RefusalPart, ToolResultPart)


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        """Make a message that is only text."""
        return cls(role, (TextPart(text),))

    @property
    def text(self) -> str:
        """What the message says, without its reasoning, tool calls and images."""
        return self._gap.join(part.text for part in self.parts if isinstance(part, _SAID))

    @property
    def _gap(self) -> str:
        # A model's text is cut wherever a tool call came. Anyone else's parts are separate texts.
        return "" if self.role == "assistant" else "\n"

    @property
    def is_plain(self) -> bool:
        return all(isinstance(part, TextPart) for part in self.parts)

    def after(self, text: str) -> "Message":
        """Return this message with `text` at the start of what it says."""
        first = next(iter(self.parts_of(TextPart)), None)
        if not text:
            return self
        if first is None:
            return Message(self.role, (TextPart(text), *self.parts))
        longer = structs.replace(first, text=text + first.text)
        return Message(self.role, tuple(longer if part is first else part for part in self.parts))

    def reworded(self, text: str) -> "Message":
        """Return this message with `text` as its text. Its other parts keep their places."""
        if text == self.text:
            return self
        said = [at for at, part in enumerate(self.parts) if isinstance(part, _SAID)]
        if not said:
            thought = len(self.parts_of(ReasoningPart))
            return Message(
                self.role, (*self.parts[:thought], TextPart(text), *self.parts[thought:])
            )
        texts = dict(
            zip(said, self.spread([self.parts[at].text for at in said], text), strict=True)
        )
        parts: list[Part] = []
        for at, part in enumerate(self.parts):
            if (new := texts.get(at, part.text)) == part.text:
                parts.append(part)
            elif isinstance(part, ToolResultPart):
                parts.append(structs.replace(part, text=new))
            elif new:
                parts.append(TextPart(new))
        return Message(self.role, tuple(parts))

    def spread(self, pieces: Sequence[str], text: str) -> list[str]:
        """Distribute an edited text over its original pieces. A piece that was deleted is empty."""
        gap, first, last = self._gap, 0, len(pieces) - 1
        while first < last and (text + gap).startswith(pieces[first] + gap):
            text, first = text[len(pieces[first] + gap) :], first + 1
        while first < last and (gap + text).endswith(gap + pieces[last]):
            text, last = text[: max(0, len(text) - len(gap + pieces[last]))], last - 1
        lengths = [piece.count("\n") + 1 for piece in pieces[first : last + 1]]
        if gap and sum(lengths) == text.count("\n") + 1:  # each line stays in its piece
            lines = iter(text.split("\n"))
            changed = ("\n".join(islice(lines, length)) for length in lengths)
            return [*pieces[:first], *changed, *pieces[last + 1 :]]
        # Of several that changed, the last is kept, since it may mark the end of what is cached.
        return [*pieces[:first], *[""] * (last - first), text, *pieces[last + 1 :]]

    def without(self, *kinds: PartKind) -> "Message":
        return Message(self.role, tuple(part for part in self.parts if part.kind not in kinds))

    def parts_of(self, kind: type[SomePart]) -> list[SomePart]:
        return [part for part in self.parts if isinstance(part, kind)]

    def __hash__(self) -> int:
        return hash((self.role, self.text))  # a part's provider data is a dict, and has no hash
