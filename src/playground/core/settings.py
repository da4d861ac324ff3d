"""Settings: all that a variant sends, or that shapes what it sends, as layers that merge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, cast

from msgspec import structs

from playground.core.conversation_edits import NO_EDITS, ConversationEdits
from playground.core.messages import Message
from playground.core.params import Params, Value
from playground.core.request import BaseRequest, Mode
from playground.core.tools import OutputSchema, Tool

NO_SCHEMA = OutputSchema(name="")
"""The value with which a layer removes the schema of the layers under it."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One layer of settings. A field that is None leaves the value of the layers under it.

    From the bottom, the layers are a line-up, a logged request, a preset, the flags or keywords,
    and a pane's own settings. The sidebar changes the shared result, or a pane's own layer.
    """

    params: Mapping[str, Value | None] = field(default_factory=dict)
    """These merge by name. A value of None unsets a parameter that a lower layer sets."""
    mode: Mode | None = None
    system: str | None = None
    prefill: str | None = None
    tools: tuple[Tool, ...] | None = None
    tool_choice: str | None = None
    schema: OutputSchema | None = None
    truncate: bool | None = None
    edits: ConversationEdits = NO_EDITS
    """A set's prompt template, and the turns that are added to each row. These merge by field."""

    @property
    def names(self) -> set[str]:
        """The settings that this layer sets, named like the flags and keywords."""
        return {*self.params, *self._values(), *(["prompt"] if self.edits.prompt else [])}

    @property
    def sent_params(self) -> dict[str, Value]:
        return {name: value for name, value in self.params.items() if value is not None}

    @property
    def sent_schema(self) -> OutputSchema | None:
        return None if self.schema == NO_SCHEMA else self.schema

    def merge(self, *layers: "Settings") -> Self:
        """Return these settings with each layer put over them in turn, so that the last wins."""
        merged = self
        for layer in layers:
            edits = {name: value for name, value in structs.asdict(layer.edits).items() if value}
            merged = replace(
                merged,
                params={**merged.params, **layer.params},
                edits=structs.replace(merged.edits, **edits),
                **layer._values(),
            )
        return merged

    def without(self, names: Collection[str]) -> Self:
        """Return this layer with the named settings left to the layers under it."""
        unset: dict[str, Any] = {name: None for name in _WHOLE_VALUES if name in names}
        params = {name: value for name, value in self.params.items() if name not in names}
        edits = structs.replace(self.edits, prompt="") if "prompt" in names else self.edits
        return replace(self, params=params, edits=edits, **unset)

    def request(self, model: str, messages: tuple[Message, ...] = ()) -> BaseRequest:
        """Return a request with these settings. The caller puts the system prompt in `messages`."""
        return BaseRequest(
            model,
            messages,
            self.mode or Mode.CHAT,
            self.prefill or "",
            cast(Params, self.sent_params),
            tools=self.tools or (),
            tool_choice=self.tool_choice or "",
            schema=self.sent_schema,
            may_be_cut=bool(self.truncate),
        )

    @staticmethod
    def of_request(request: BaseRequest) -> "Settings":
        """Return a layer that sets all that a request has, and clears what it lacks."""
        return Settings(
            params=cast(Mapping[str, Value], dict(request.params)),
            mode=request.mode,
            system=request.system,
            prefill=request.prefill,
            tools=request.tools,
            tool_choice=request.tool_choice,
            schema=request.schema or NO_SCHEMA,
        )

    def _values(self) -> dict[str, Any]:
        return {name: value for name in _WHOLE_VALUES if (value := getattr(self, name)) is not None}


_WHOLE_VALUES = [each.name for each in fields(Settings) if each.name not in ("params", "edits")]
