"""A conversation's messages, each a list of typed parts.

History and the JSON export store parts as they are: add fields with defaults, and change none.
"""

from dataclasses import dataclass
from enum import StrEnum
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
        said = (TextPart, RefusalPart, ToolResultPart)
        # A model's text is cut wherever a tool call came. Anyone else's parts are separate texts.
        gap = "" if self.role == "assistant" else "\n"
        return gap.join(part.text for part in self.parts if isinstance(part, said))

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
        """Return this message saying `text`. Its reasoning, tool calls and images stay."""
        if text == self.text:
            return self
        if results := self.parts_of(ToolResultPart):
            said: tuple[Part, ...] = (structs.replace(results[0], text=text),)
        else:
            said = (TextPart(text),) if text else ()
        rest = self.without(PartKind.TEXT, PartKind.REFUSAL, PartKind.TOOL_RESULT)
        thought = tuple(self.parts_of(ReasoningPart))
        return Message(self.role, (*thought, *said, *rest.without(PartKind.REASONING).parts))

    def without(self, *kinds: PartKind) -> "Message":
        return Message(self.role, tuple(part for part in self.parts if part.kind not in kinds))

    def parts_of(self, kind: type[SomePart]) -> list[SomePart]:
        return [part for part in self.parts if isinstance(part, kind)]

    def __hash__(self) -> int:
        return hash((self.role, self.text))  # a part's provider data is a dict, and has no hash
