"""A pane's additions and changes to each row's conversation, such as example turns.

History stores these as they are: add fields with defaults, and change none.
"""

from msgspec import Struct

from playground.core.messages import ImagePart, Message


class Replacement(Struct, frozen=True):
    """A message that every row has, and what is sent in its place: nothing, if it is muted."""

    old: Message
    new: tuple[Message, ...] = ()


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

    @property
    def added(self) -> tuple[Message, ...]:
        return (*self.before, *self.before_prompt, *self.after)

    def __bool__(self) -> bool:
        return bool(self.added or self.replaced or self.prompt or self.images)


NO_EDITS = ConversationEdits()
