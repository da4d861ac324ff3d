"""A comparison: how the panes were set up, and the conversation in each. History saves these."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.params import Value
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef, ScoreRequest
from playground.core.settings import Settings
from playground.core.text import excerpt
from playground.core.tools import OutputSchema, Tool

_TITLE_LENGTH = 80


@dataclass(frozen=True)
class PaneSetup(Settings):
    """A pane, or a variant of a set: its model, and its own layer over the shared settings."""

    model: ModelRef
    enabled: bool = True
    closed: bool = False
    """Whether the pane was closed. Its replies are kept all the same."""
    label: str = ""


@dataclass(frozen=True)
class Lineup:
    """The panes, and the settings that they share, in which nothing is left unset."""

    panes: Sequence[PaneSetup] = ()
    params: Mapping[str, Value] = field(default_factory=dict)
    mode: Mode = Mode.CHAT
    system: str = ""
    prefill: str = ""
    sequential: bool = False
    tools: tuple[Tool, ...] = ()
    tool_choice: str = ""
    schema: OutputSchema | None = None
    truncate: bool = False
    """Whether a prompt that is too long for its model is cut, and not refused."""

    @property
    def shared(self) -> Settings:
        return Settings(
            params=self.params,
            mode=self.mode,
            system=self.system,
            prefill=self.prefill,
            tools=self.tools,
            tool_choice=self.tool_choice,
            schema=self.schema,
            truncate=self.truncate,
        )

    def sharing(self, settings: Settings) -> "Lineup":
        """Return the same panes with these as their shared settings."""
        return Lineup(
            self.panes,
            settings.sent_params,
            settings.mode or Mode.CHAT,
            settings.system or "",
            settings.prefill or "",
            self.sequential,
            settings.tools or (),
            settings.tool_choice or "",
            settings.sent_schema,
            bool(settings.truncate),
        )

    def settings_for(self, pane: Settings) -> Settings:
        """Return all that a pane sends: its own settings over the shared ones."""
        return self.shared.merge(pane)


@dataclass(frozen=True)
class Comparison:
    lineup: Lineup
    trees: Sequence[ConversationTree]
    """The conversation of each of the line-up's panes."""
    name: str = ""
    """The name that the user gave it, if any."""
    created: float = field(default_factory=time.time)

    @property
    def title(self) -> str:
        first = min(self.replies(), key=lambda reply: reply.created, default=None)
        if self.name or first is None:
            return self.name
        asked = [message.text for message in first.request.messages if message.role == "user"]
        text = asked[-1] if asked else ""
        if not text and isinstance(first.request, ScoreRequest):
            text = first.request.text
        return excerpt(text or first.text, _TITLE_LENGTH)

    def open_panes(self) -> list[tuple[PaneSetup, ConversationTree]]:
        pairs = zip(self.lineup.panes, self.trees, strict=True)
        return [(pane, tree) for pane, tree in pairs if not pane.closed]

    def replies(self) -> Iterator[Reply]:
        """Yield every reply, score and sample. One that several panes share comes several times."""
        for tree in self.trees:
            for turn in tree.turns:
                yield turn.reply
                yield from turn.scores.values()
                yield from (
                    answer.reply for answer in (turn.samples.answers if turn.samples else ())
                )


def comparison_of(turns: Sequence[Turn]) -> Comparison:
    """Return one pane with these as its attempts, and with the settings of the last."""
    reply, request, tree = turns[-1].reply, turns[-1].reply.request, ConversationTree()
    for turn in turns:
        tree.add(turn)
    tree.show(turns[0])
    # A text that is scored alone may always be cut, into windows.
    truncate = request.may_be_cut and any(message.text for message in request.messages)
    settings = Settings.of_request(request).merge(Settings(truncate=truncate))
    lineup = Lineup([PaneSetup(reply.model, label=reply.label)]).sharing(settings)
    return Comparison(lineup, [tree], created=reply.created)
