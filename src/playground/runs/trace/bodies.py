"""The bodies of a trace's requests, in which each message is held and read only once.

Every step repeats the conversation so far, so a thousand steps would otherwise hold half a million
messages. On disk, a body is written as its difference from an earlier one.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import msgspec

from playground.core.messages import ImagePart, Message, Part
from playground.core.request import Api, LoggedBody, Request
from playground.core.secrets import mask_keys
from playground.core.text import shared_length
from playground.wire.anthropic import read_system, without_cache_marks
from playground.wire.body import ParsedBody, parse_body, read_conversation
from playground.wire.json_text import Json
from playground.wire.responses_tools import ADDITIONAL_TOOLS, adds_tools
from playground.wire.routes import EMBEDDINGS
from playground.wire.served import read_as_logged, request_of
from playground.wire.source import MessageSource, UnreadableError, Unseen

SAME, ITEMS = "$same", "$items"
_LISTS = ("messages", "input")
_WORTH_A_RANGE = 200
_NOTHING = (Message.of("user", ""),)


class Entry(NamedTuple):
    """A message, with a hash of all that the model reads of it."""

    message: Message
    key: int

    @classmethod
    def of(cls, message: Message, unseen: str = "") -> "Entry":
        """`unseen` stands for any content that a `Message` cannot hold, such as a document."""
        return cls(message, hash((message.role, unseen, *map(_as_read, message.parts))))


def _as_read(part: Part) -> tuple[str, ...]:
    names = (getattr(part, name, "") for name in ("name", "id", "call_id"))
    return part.kind, part.url if isinstance(part, ImagePart) else part.text, *names


class Item:
    """A message of a body, or one of its other fields. Equal items are the same object."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.adds_tools = f'"{ADDITIONAL_TOOLS}"' in text and adds_tools(self.value)
        self._entries: dict[tuple[str, Api], tuple[Entry, ...]] = {}

    @property
    def value(self) -> Any:
        return json.loads(self.text)

    def entries(self, field: str, api: Api, is_listed: bool = True) -> tuple[Entry, ...]:
        """Return the messages that it holds. One that cannot be read stands as its JSON."""
        if (known := self._entries.get((field, api))) is None:
            try:
                known = tuple(map(_entry_of, self._sources(field, api, is_listed)))
            except UnreadableError:
                known = (Entry.of(Message.of("user", self.text)),)
            self._entries[field, api] = known
        return known

    def _sources(self, field: str, api: Api, is_listed: bool) -> Iterator[MessageSource]:
        value = self.value
        if field in ("system", "instructions"):
            return iter([read_system(value, field)] if value else [])
        return read_conversation([value] if is_listed else value, field, api)


def _entry_of(source: MessageSource) -> Entry:
    is_whole = source.message.parts and not any(isinstance(e, Unseen) for e in source.extras)
    return Entry.of(
        source.message, "" if is_whole else json.dumps(without_cache_marks(source.items))
    )


Field: TypeAlias = Item | tuple[Item, ...]


@dataclass(eq=False)
class Body:
    route: str
    api: Api
    fields: dict[str, Field]
    headers: tuple[tuple[str, str], ...]
    _settings: "dict[object, ParsedBody | None]"
    """What all of a trace's bodies have read of their other fields."""

    @property
    def text(self) -> str:
        def spelt(field: Field) -> str:
            return (
                f"[{','.join(i.text for i in field)}]" if isinstance(field, tuple) else field.text
            )

        return f"{{{','.join(f'{json.dumps(n)}:{spelt(f)}' for n, f in self.fields.items())}}}"

    @property
    def model(self) -> str:
        name = self.value("model")
        return name if isinstance(name, str) else ""

    @cached_property
    def entries(self) -> Sequence[Entry]:
        """The conversation, with a system prompt first wherever the protocol keeps it."""
        entries: list[Entry] = []
        system = "instructions" if self.api is Api.RESPONSES else "system"
        for name in (system, self._messages_field) if self.route != EMBEDDINGS else ():
            field, api = self.fields.get(name, ()), self.api
            if isinstance(field, Item):
                entries += field.entries(name, api, is_listed=False)
            else:
                entries += [entry for item in field for entry in item.entries(name, api)]
        return entries

    @cached_property
    def settings(self) -> ParsedBody | None:
        """The body as it reads without its conversation, or None if that cannot be read."""
        skipped = (*_LISTS, "prompt", "system", "instructions")
        others = {n: f for n, f in self.fields.items() if n not in skipped and isinstance(f, Item)}
        field = self._messages_field
        items = self.fields.get("input") if self.api is Api.RESPONSES else ()
        tools = [item for item in items if item.adds_tools] if isinstance(items, tuple) else []
        if (key := (self.api, field, *others.items(), *tools)) not in self._settings:
            turns = [*(item.value for item in tools), {"role": "user", "content": "-"}]
            prompt = "-" if field == "prompt" else turns
            fields = {name: item.value for name, item in others.items()} | {field: prompt}
            try:
                self._settings[key] = parse_body(fields, self.api)
            except UnreadableError:
                self._settings[key] = None
        return self._settings[key]

    def value(self, name: str) -> Any:
        return field.value if isinstance(field := self.fields.get(name), Item) else None

    def is_same_as(self, other: "Body") -> bool:
        return (self.route, self.fields) == (other.route, other.fields)

    def short_request(self, model: str) -> Request:
        """Return the request with only its system prompt and its last message, which is cheap."""
        entries = self.entries
        said = (at for at in reversed(range(len(entries))) if entries[at].message.parts)
        first = next(([at] for at, entry in enumerate(entries) if entry.message.parts), [])
        messages = [entries[at].message for at in sorted({*first, *islice(said, 2)})]
        is_prefilled = messages[1:] and messages[-1].role == "assistant" and messages[-1].is_plain
        prefill = messages.pop().text if is_prefilled else ""
        system = [each for each in messages[:-1][:1] if each.role == "system"]
        kept = (*system, *messages[-1:]) or _NOTHING
        request = request_of(self.settings, model) if self.settings else Request(model, kept)
        return replace(request, messages=kept, prefill=prefill)

    def whole_request(self, model: str) -> Request:
        """Return the request as a logged one, or raise `ApiError` if it cannot be read."""
        request, _ = read_as_logged(json.loads(self.text), self.api, model)
        assert request.logged
        return replace(request, logged=LoggedBody(self.api, request.logged.text, self.headers))

    def delta(self, base: "Body | None") -> Json:
        """Return the body's JSON, in which what it shares with `base` is only named."""
        earlier = base.fields if base else {}
        return {name: _delta(field, earlier.get(name)) for name, field in self.fields.items()}

    @property
    def _messages_field(self) -> str:
        if self.api is Api.RESPONSES:
            return "input"
        return "messages" if "messages" in self.fields else "prompt"


def _delta(field: Field, base: Field | None) -> object:
    if isinstance(field, Item):
        is_shared = field is base and len(field.text) > _WORTH_A_RANGE // 4
        return {SAME: True} if is_shared else msgspec.Raw(field.text)
    earlier = base if isinstance(base, tuple) else ()
    places = {item: at for at, item in reversed([*enumerate(earlier)])}
    written: list[object] = []
    at = 0
    while at < len(field):
        start = places.get(field[at], len(earlier))
        length = shared_length(field[at:], earlier[start:]) if start < len(earlier) else 0
        if length > 1 or (length and (not at or len(field[at].text) > _WORTH_A_RANGE)):
            written.append({ITEMS: [start, start + length]})
        else:
            written.append(msgspec.Raw(field[at].text))
        at += length or 1
    return written


class Bodies:
    """Makes bodies that share their items. Any key in an item is masked."""

    def __init__(self) -> None:
        self._items: dict[str, Item] = {}
        self._settings: dict[object, ParsedBody | None] = {}

    def read(
        self, route: str, api: Api, fields: Json, headers: Sequence[tuple[str, str]] = ()
    ) -> Body:
        read: dict[str, Field] = {
            name: tuple(map(self._item, value))
            if name in _LISTS and isinstance(value, list)
            else self._item(value)
            for name, value in fields.items()
        }
        return Body(route, api, read, tuple(headers), self._settings)

    def read_delta(
        self,
        route: str,
        api: Api,
        delta: Mapping[str, Any],
        base: Body | None,
        headers: Sequence[tuple[str, str]] = (),
    ) -> Body:
        """Return the body that `Body.delta` wrote, or raise `ValueError` if it does not fit."""
        read: dict[str, Field] = {}
        for name, value in delta.items():
            earlier = base.fields.get(name) if base else None
            if value == {SAME: True}:
                if earlier is None:
                    raise ValueError(f'"{name}" is to be the same as in a step that lacks it')
                read[name] = earlier
            elif name in _LISTS and isinstance(value, list):
                read[name] = tuple(item for each in value for item in self._range(each, earlier))
            else:
                read[name] = self._item(value)
        return Body(route, api, read, tuple(headers), self._settings)

    def _range(self, value: object, earlier: Field | None) -> tuple[Item, ...]:
        if not (isinstance(value, dict) and ITEMS in value):
            return (self._item(value),)
        match value[ITEMS]:
            case [int(start), int(end)] if isinstance(earlier, tuple):
                if 0 <= start < end <= len(earlier):
                    return earlier[start:end]
        raise ValueError(f"its {ITEMS} names messages that the step which it extends lacks")

    def _item(self, value: object) -> Item:
        text = msgspec.json.encode(value).decode()
        if (item := self._items.get(text)) is None:
            masked = mask_keys(text)
            item = self._items[text] = self._items.setdefault(masked, Item(masked))
        return item
