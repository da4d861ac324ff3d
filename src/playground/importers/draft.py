"""A whole conversation that is about to be sent, and can still be edited."""

from dataclasses import dataclass, field

from playground.core.errors import UsageError
from playground.core.limits import check_length
from playground.core.messages import ImagePart, Message, ToolCallPart
from playground.core.notices import Notice
from playground.core.request import LoggedBody
from playground.importers.request import LoggedRequest
from playground.wire.body import parsed
from playground.wire.messages import check_conversation
from playground.wire.replay import origins_of
from playground.wire.source import DEVELOPER_ROLE


@dataclass(eq=False)
class DraftMessage:
    message: Message
    muted: bool = False
    is_reply: bool = False
    """Whether this is the logged reply. It starts muted, so that the model writes a new one."""


@dataclass
class Draft:
    rows: list[DraftMessage] = field(default_factory=list)
    logged: LoggedBody | None = None
    notices: tuple[Notice, ...] = ()

    @classmethod
    def of_logged(cls, request: LoggedRequest) -> "Draft":
        rows = [DraftMessage(message) for message in request.messages]
        if request.reply:
            rows.append(DraftMessage(request.reply, muted=True, is_reply=True))
        return cls(rows, request.body, request.notices)

    @property
    def sent(self) -> list[Message]:
        return [row.message for row in self.rows if not row.muted]

    @property
    def reply(self) -> Message | None:
        return next((row.message for row in self.rows if row.is_reply and row.muted), None)

    @property
    def system(self) -> str:
        return self.sent[0].text if self.sent and self.sent[0].role == "system" else ""

    def unshown(self) -> list[tuple[str, ...]]:
        """Describe, for each row, any logged content that it cannot show, such as a document."""
        sources = parsed(self.logged).messages if self.logged else ()
        origins = origins_of([row.message for row in self.rows], sources)
        extras = (origin.extras if origin else () for origin in origins)
        return [tuple(dict.fromkeys(e for e in own if e != DEVELOPER_ROLE)) for own in extras]

    def set_system(self, text: str) -> None:
        if text != self.system:
            own = [DraftMessage(Message.of("system", text))] if text else []
            self.rows[: bool(self.system)] = own

    def add(self, message: Message) -> None:
        """Add a message after the logged reply. Images without text join the last user message."""
        asked = [row for row in self.rows if row.message.role == "user" and not row.muted]
        if asked and len(message.parts_of(ImagePart)) == len(message.parts):
            asked[-1].message = Message("user", (*asked[-1].message.parts, *message.parts))
            return
        for row in self.rows:
            if row.is_reply and (message.role == "tool" or not row.message.parts_of(ToolCallPart)):
                row.muted = False
        self.rows.append(DraftMessage(message))

    def check_has_prompt(self) -> None:
        """Raise `UsageError` if there is no prompt, as in the request of a text scored alone."""
        if not any(message.text or not message.is_plain for message in self.sent):
            cure = "Give some text, or a list of messages."
            if self.reply:
                cure = "This request's text stands alone, so it can only be scored."
            raise UsageError(f"There is no prompt. {cure}")

    def check(self) -> None:
        """Raise `UsageError` if no model could be sent this."""
        if all(message.role == "system" for message in self.sent):
            raise UsageError("There is nothing to answer. Add a message from the user.")
        if self.sent[-1].role == "assistant":
            raise UsageError(
                "The last message is the assistant's, so there is nothing to answer. Add one "
                "after it, or mute it. A reply's first words belong in the prefill."
            )
        if not (self.logged and parsed(self.logged).server_state):  # which holds the calls
            numbers = [number for number, row in enumerate(self.rows, 1) if not row.muted]
            check_conversation(self.sent, lambda index: f"Message {numbers[index]}")
        check_length(sum(len(part.text) for message in self.sent for part in message.parts))
