"""A pane's additions and changes to each row's conversation, such as example turns.

History stores these as they are: add fields with defaults, and change none.
"""

from msgspec import Struct, structs

from playground.core.messages import ImagePart, Message


class Replacement(Struct, frozen=True):
    """A message that every row has, and what is sent in its place: nothing, if it is muted."""

    old: Message
    new: tuple[Message, ...] = ()


class Shot(Struct, frozen=True):
    """One worked example: what a row asks, and the right reply."""

    messages: tuple[Message, ...]
    reply: str
    """The whole reply, with any prefill. In completion mode, it follows the prompt as it is."""
    key: int
    """A hash of what it asks, by which a row that asks the same is known."""


class Examples(Struct, frozen=True, omit_defaults=True):
    """Few-shot examples from a file. Its fields are named like the keys of a suite."""

    data: str = ""
    count: int | None = None
    reply: str = ""
    """A template for each example's reply, or nothing for what its row expects."""
    seed: int | None = None
    """What they are drawn by. Without one, they are the file's first rows."""
    sheet: str = ""
    encoding: str = ""
    shots: tuple[Shot, ...] = ()
    """The examples, once they are read, and a spare for a row that is one of them."""

    def merge(self, other: "Examples") -> "Examples":
        """Return these settings under those that `other` gives, to be read afresh."""
        given = {n: v for n, v in structs.asdict(other).items() if v is not None and v != ""}
        return structs.replace(self, **given | {"shots": ()})


class ConversationEdits(Struct, frozen=True, omit_defaults=True):
    """The fields are in the order in which they are sent, after the system prompt."""

    before: tuple[Message, ...] = ()
    """The turns that come before all of the row's own."""
    replaced: tuple[Replacement, ...] = ()
    before_prompt: tuple[Message, ...] = ()
    """The turns between the row's earlier messages and its last."""
    prompt: str = ""
    """A template for the text of the row's last message, or nothing to keep that."""
    images: tuple[ImagePart, ...] = ()
    """The images that are attached to that message."""
    after: tuple[Message, ...] = ()
    examples: Examples | None = None
    """Unlike the other fields, these come first."""

    @property
    def added(self) -> tuple[Message, ...]:
        return (*self.before, *self.before_prompt, *self.after)

    def __bool__(self) -> bool:
        return bool(self.added or self.replaced or self.prompt or self.images or self.examples)


NO_EDITS = ConversationEdits()
