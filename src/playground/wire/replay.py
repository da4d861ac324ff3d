"""A request beside the logged body that it replays: what is as it was, and what has changed."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import cast

from playground.core.params import Params
from playground.core.request import Api, LoggedBody, Request
from playground.wire.body import ParsedBody, parsed
from playground.wire.json_text import dumps
from playground.wire.pairing import as_logged, origins_of
from playground.wire.settings import SCHEMA, TOOL_CHOICE, remove_field
from playground.wire.source import OUTSIDE, MessageSource


@dataclass(frozen=True, slots=True)
class Replay:
    """A logged request on its way to a model that speaks its protocol."""

    request: Request
    api: Api
    body: ParsedBody
    sources: tuple[MessageSource | None, ...]
    """Each of the request's messages as the log spells it, or None where it must be written."""

    @classmethod
    def of(cls, request: Request, apis: Collection[Api]) -> "Replay | None":
        """Return the replay, or None if the request is not logged or has to be translated."""
        if request.logged is None:
            return None
        body = parsed(request.logged)
        api = next((api for api in Api if api in body.apis and api in apis), None)
        if api is None or request.mode is not body.mode:
            return None
        origins = origins_of(request.messages, body.messages)
        # A system prompt that has a field of its own cannot take that field with it as it moves.
        origins[1:] = [None if each and each.place == OUTSIDE else each for each in origins[1:]]
        return cls(request, api, body, tuple(map(as_logged, request.messages, origins)))

    def keeps(self, name: str) -> bool:
        """Return whether a parameter, `TOOL_CHOICE` or `SCHEMA` is as logged, set or unset."""
        request = self.request
        given = {**request.params, TOOL_CHOICE: request.tool_choice or None, SCHEMA: request.schema}
        return name != "top_n" and given.get(name) == self.body.value(name)

    @property
    def keeps_tools(self) -> bool:
        return self.request.tools == self.body.functions

    @property
    def keeps_prefill(self) -> bool:
        return self.request.prefill == (self.body.prefill.message.text if self.body.prefill else "")

    @property
    def changes(self) -> Request:
        """The request less all that goes out as logged. Only this much is fitted to a model."""
        request = self.request
        pairs = zip(request.messages, self.sources, strict=True)
        return replace(
            request,
            messages=tuple(message for message, source in pairs if source is None),
            params=cast(Params, {n: v for n, v in request.params.items() if not self.keeps(n)}),
            tools=request.tools if self._changes_tool_use else (),
            tool_choice=request.tool_choice if self._changes_tool_use else "",
            schema=None if self.keeps(SCHEMA) else request.schema,
        )

    def with_changes(self, changes: Request) -> Request:
        """Return the whole request, given its `changes` after they were fitted."""
        request, fitted = self.request, iter(changes.messages)
        tool_use = changes if self._changes_tool_use else request
        kept = {name: value for name, value in request.params.items() if self.keeps(name)}
        return replace(
            request,
            messages=tuple(source.message if source else next(fitted) for source in self.sources),
            params=cast(Params, {**kept, **changes.params}),
            tools=tool_use.tools,
            tool_choice=tool_use.tool_choice,
            schema=request.schema if self.keeps(SCHEMA) else changes.schema,
        )

    def releasing(self, name: str) -> LoggedBody:
        """Return the logged body without a parameter, which is then fitted as a flag would be."""
        logged = cast(LoggedBody, self.request.logged)
        fields = json.loads(logged.text)
        for path in self.body.settings[name].paths:
            remove_field(fields, path)
        return LoggedBody(logged.api, dumps(fields))

    @property
    def _changes_tool_use(self) -> bool:
        return not (self.keeps_tools and self.keeps(TOOL_CHOICE))
