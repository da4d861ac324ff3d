"""A request's body as a tree of pieces, in any protocol, and what each piece cannot do without."""

import json
import re
from collections.abc import Collection, Hashable
from copy import deepcopy
from functools import partial
from itertools import takewhile
from typing import Any

from playground.runs.shrink import conversation
from playground.runs.shrink.conversation import (
    ASSISTANT,
    ITEM,
    SIGNED,
    Conversations,
    is_call,
    is_result,
    objects_in,
    tool_name,
)
from playground.runs.shrink.pieces import (
    ABSENT,
    PLACEHOLDER,
    Array,
    Object,
    Piece,
    Selection,
    data,
    fixed,
    text,
)
from playground.wire.body import PREFILL_FIELDS, SERVER_STATE, ParsedBody
from playground.wire.json_text import Json, decoded, object_at, without
from playground.wire.source import FieldPath

MESSAGE, TOOL, CALL, RESULT, PARAMETER = "message", "tool", "call", "result", "parameter"
_OF_THE_TRANSPORT = (
    "model", "stream", "stream_options", "logprobs", "top_logprobs", "include", "store", "raw",
    "anthropic_version", *PREFILL_FIELDS, *SERVER_STATE,
)  # fmt: skip
_NAMING = ("role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "tool_name", "namespace")
_OF_A_REPLY = ("status", "annotations", "extra_content", "reasoning_details", "thinking_blocks")
_SCHEMAS = ("schema", "parameters", "input_schema", "inputSchema")
DEFINITIONS = ("$defs", "definitions")
_REFERENCE = re.compile(r'"\$ref": "([^"]*)"')
_PLAIN_REFERENCE = re.compile(r"#|#/(\$defs|definitions)/[\w.-]+")


class _Fields(Object):
    is_wrapping = True


class _Items(Array):
    is_wrapping = True


class Structure:
    """The pieces of a body, or of its differences from a body that works."""

    def __init__(
        self, body: ParsedBody, works: ParsedBody | None, kept: Collection[FieldPath]
    ) -> None:
        """`kept` has the parameters that are never cut."""
        self._body, self._kept = body, kept
        new, field = body.fields, body.messages_field
        old = _like(works.fields, new, field) if works else ABSENT
        lists = [objects_in(each.get(field)) for each in (new, old) if each is not ABSENT]
        self._conversations = Conversations(*lists)
        self.is_difference = works is not None
        self.root = _Fields(new, old, "request", self._field, self._finish).but(is_required=True)
        self.pieces = self.root.pieces
        self.tools = {p.label.removeprefix("tool "): p for p in self.pieces if p.noun == TOOL}
        if not works:
            self._link(lists[0])

    def body(self, kept: Collection[Piece]) -> Json:
        """Return the valid body that has these pieces, and as little else as it can."""
        selection = Selection(kept)
        selection.opened.add(self.root)
        fields: Json = self.root.value(selection)
        return fields

    @property
    def question(self) -> list[Piece]:
        """The pieces of the last thing that the user said."""
        field = self._body.messages_field
        said = [
            each
            for each in self.pieces
            if each.lineage[1].key == field
            and place_of(each) in ("user", field)
            and not any(inner.noun == RESULT for inner in each.lineage)
            and isinstance(each.new, str)
            and not each.key
        ]
        last = _line_of(said[-1]) if said else None
        return [each for each in said if _line_of(each) is last]

    def _field(self, key: str, new: Any, old: Any) -> Piece:
        body = self._body
        if key in _OF_THE_TRANSPORT:
            return Piece(new, new)
        if key == body.messages_field and isinstance(new, list):
            items = _Items(new, old, "conversation", self._item, _identity)
            return items.but(is_group=True, is_required=True)
        if key in (body.messages_field, body.system_field):
            label = "system" if key == body.system_field else key
            return _content(new, old).but(is_required=key == body.messages_field, label=label)
        if key == body.tools_field:
            return _Items(new, old, "field", _tool, tool_name).but(
                is_group=True, label=key * (not new)
            )
        if key == "options":
            return _Fields(new, old, PARAMETER, partial(self._parameter, key)).but(is_group=True)
        return self._parameter(key, None, new, old)

    def _parameter(self, holder: str, key: str | None, new: Any, old: Any) -> Piece:
        path = (holder, key) if key else (holder,)
        if path in self._kept:
            piece = fixed(new, old)
        elif holder in ("format", "json_schema", "guided_json") and not key:
            piece = _schema(new, old)
        else:
            piece = _format(new, old)
        return piece.but(noun=PARAMETER, label=path[-1])

    def _item(self, new: Any, old: Any) -> Piece:
        item = old if new is ABSENT else new
        prefill = self._body.prefill
        if prefill and any(new is each for each in prefill.items):
            return fixed(new, old).but(noun=MESSAGE, label="prefill")
        if is_result(item):
            return _result(new, old)
        if is_call(item):
            return _call(new, old)
        if "role" not in item or ("content" not in item and "tool_calls" not in item):
            return Piece(new, old, MESSAGE).but(label=str(item.get("role") or item.get("type")))
        message = _Fields(new, old, MESSAGE, _message_field, partial(_finish_message, item))
        return message.but(is_group=True, label=str(item["role"]))

    def _finish(self, fields: Json) -> Json:
        body = self._body
        if isinstance(items := fields.get(body.messages_field), list):
            fields[body.messages_field] = self._conversations.mended(items)
        if (tools := fields.get(body.tools_field, [])) is not body.fields.get(body.tools_field):
            named = {tool_name(tool): tool for tool in objects_in(tools)}
            choice = body.value("tool_choice")
            if not named and body.tools:
                fields = without(fields, body.tools_field, "parallel_tool_calls")
            elif named:
                fields[body.tools_field] = [*named.values()]
            if body.tools and (not named or (choice in self.tools and choice not in named)):
                fields = without(fields, "tool_choice", "function_call")
        return fields

    def _link(self, items: list[Json]) -> None:
        """Tie each call to its result and its tool, and reasoning to the items that it led to."""
        piece_of = {id(each.new): each for piece in self.pieces for each in piece.lineage}

        def tie(one: object, *others: Piece | None) -> None:
            if piece := piece_of.get(id(one)):
                piece.needs = [*piece.needs, *filter(None, others)]

        for call, result in conversation.exchanges(items):
            if call and result:
                tie(call, piece_of.get(id(result)), self.tools.get(tool_name(call)))
                tie(result, piece_of.get(id(call)))
        for at, item in enumerate(items):
            if item.get("type") == "reasoning":
                after = [*takewhile(_is_said_after_reasoning, items[at + 1 :])]
                tie(item, *(piece_of.get(id(each)) for each in after[:1]))
                for each in after:
                    tie(each, piece_of.get(id(item)))


def place_of(piece: Piece) -> str:
    """Return where a piece is, such as "system" or "tool lookup_order"."""
    return _line_of(piece).label


def _line_of(piece: Piece) -> Piece:
    return next((each for each in reversed(piece.lineage) if each.label), piece)


def _is_said_after_reasoning(item: Json) -> bool:
    return conversation.side_of(item) in (ASSISTANT, ITEM) and item.get("type") != "reasoning"


def _identity(item: Any) -> Hashable:
    """Return what two messages or blocks share if one is a version of the other."""
    if not isinstance(item, dict):
        return None
    calls = (item, *objects_in(item.get("tool_calls")), *objects_in(item.get("content")))
    ids = (conversation.call_id(e) for e in calls if "function" in e or is_call(e) or is_result(e))
    return json.dumps([item.get("role"), item.get("type"), *ids])


def _like(works: Json, fails: Json, field: str) -> Json:
    """Return the body that works, with the other's ids for its calls, so that they line up."""
    works = without(deepcopy(works), *_OF_THE_TRANSPORT)
    works |= {name: fails[name] for name in _OF_THE_TRANSPORT if name in fails}
    own, others = (
        [pair for pair in conversation.exchanges(objects_in(each.get(field))) if all(pair)]
        for each in (works, fails)
    )
    for sameness in (_call_with_id, _call_text, tool_name):
        for pair in [*own]:
            assert pair.call
            twins = (each for each in others if sameness(each.call or {}) == sameness(pair.call))
            if twin := next(twins, None):
                own, others = (
                    [p for p in own if p is not pair],
                    [p for p in others if p is not twin],
                )
                for mine, theirs in zip(pair, twin, strict=True):
                    assert mine
                    assert theirs
                    mine.update({k: theirs[k] for k in _NAMING[2:6] if k in mine and k in theirs})
    return works


def _call_with_id(call: Json) -> str:
    return f"{conversation.call_id(call)} {tool_name(call)}"


def _call_text(call: Json) -> str:
    inner = object_at(call, "function") or call
    given = inner.get("arguments", inner.get("input"))
    return json.dumps([tool_name(call), decoded(given) if isinstance(given, str) else given])


def _message_field(key: str, new: Any, old: Any) -> Piece:
    if key in (*_NAMING, *_OF_A_REPLY) or (key == "content" and new in (None, "")):
        return fixed(new, old)
    if key == "content":
        return _content(new, old)
    if key == "tool_calls":
        return _Items(new, old, "field", _call, _identity).but(is_group=True)
    if key == "function_call" and isinstance(new, dict):
        return _call(new, old)
    if key == "images":
        return _Items(new, old, "field", partial(Piece, noun="image")).but(is_group=True)
    return data(new, old) if isinstance(new, str) else Piece(new, old)


def _finish_message(original: Json, message: Json) -> Json:
    if message.get("tool_calls") or message.get("function_call"):
        return message if "content" in message else message | {"content": ""}
    content = message.get("content")
    if isinstance(content, list) and all(
        each.get("type") in SIGNED for each in objects_in(content)
    ):
        return message | {"content": [*content, _text_block(original)]}
    is_listed = isinstance(original.get("content"), list)
    empty = [_text_block(original)] if is_listed else PLACEHOLDER
    return message if content else message | {"content": empty}


def _text_block(message: Json) -> Json:
    """Return a placeholder of the type that a message's own blocks have."""
    kinds = [str(each.get("type")) for each in objects_in(message.get("content"))]
    if any(kind.startswith(("input_", "output_")) for kind in kinds if kind != "input_audio"):
        own = {"type": "output_text", "annotations": []} if message["role"] == ASSISTANT else {}
        return {"type": "input_text", "text": PLACEHOLDER} | own
    return {"type": "text", "text": PLACEHOLDER}


def _content(new: Any, old: Any) -> Piece:
    if not isinstance(new, list):
        return text(new, old)
    blocks = _Items(new, old, "field", _block, _identity).but(is_group=True)
    return blocks.but(is_required=any(each.get("type") in SIGNED for each in objects_in(new)))


def _block(new: Any, old: Any) -> Piece:
    block = old if new is ABSENT else new
    if not isinstance(block, dict):
        return text(new, old)
    if (kind := str(block.get("type"))) in SIGNED:  # its signature forbids any change
        return fixed(new, old)
    if is_call(block):
        return _call(new, old)
    if kind == "tool_result":
        return _result(new, old)
    if isinstance(block.get("text"), str):
        return _Fields(new, old, "field", _text_field).but(is_group=True)
    return Piece(new, old, "image" if "image" in kind else "block")


def _text_field(key: str, new: Any, old: Any) -> Piece:
    if key == "text":
        return text(new, old).but(is_required=True, is_group=True)
    return fixed(new, old) if key in (*_NAMING, *_OF_A_REPLY) else Piece(new, old)


def _call(new: Any, old: Any) -> Piece:
    return _Fields(new, old, CALL, _call_field).but(label=CALL)


def _call_field(key: str, new: Any, old: Any) -> Piece:
    if key in ("function", "custom"):
        return _Fields(new, old, "field", _call_field).but(is_group=True, is_required=True)
    if key in ("arguments", "input"):
        is_broken = key == "arguments" and isinstance(new, str) and decoded(new) is new
        piece = fixed(new, old) if is_broken else data(new, old)
        return piece.but(is_group=True, is_required=True)
    return Piece(new, old) if key == "cache_control" else fixed(new, old)


def _result(new: Any, old: Any) -> Piece:
    def finish(result: Json) -> Json:
        return {key: PLACEHOLDER if value == [] else value for key, value in result.items()}

    return _Fields(new, old, RESULT, _result_field, finish).but(label=RESULT)


def _result_field(key: str, new: Any, old: Any) -> Piece:
    if key in ("content", "output") and not isinstance(new, dict):
        return _content(new, old).but(is_group=True, is_required=True)
    return Piece(new, old) if key in ("cache_control", "is_error") else fixed(new, old)


def _tool(new: Any, old: Any) -> Piece:
    item = old if new is ABSENT else new
    is_function = "function" in item or item.keys() & {*_SCHEMAS, "description"}
    piece = _Fields(new, old, TOOL, _tool_field) if is_function else Piece(new, old, TOOL)
    return piece.but(label=f"tool {tool_name(item)}")


def _tool_field(key: str, new: Any, old: Any) -> Piece:
    if key == "function":
        return _Fields(new, old, "field", _tool_field).but(is_group=True, is_required=True)
    if key in _SCHEMAS:
        return _schema(new, old).but(is_group=True, is_required=True)
    if key == "description":
        return text(new, old)
    return fixed(new, old) if key in ("type", "name", "tools", "format") else Piece(new, old)


def _format(new: Any, old: Any) -> Piece:
    """Return the piece for a parameter, which is cut further only if it wraps a schema."""

    def field(key: str, value: Any, before: Any) -> Piece:
        if key in ("json_schema", "format"):
            return _format(value, before).but(is_group=True, is_required=True)
        return _tool_field(key, value, before)

    has_schema = isinstance(new, dict) and '"schema": {' in json.dumps(new)
    return Object(new, old, "field", field) if has_schema else Piece(new, old)


def _schema(new: Any, old: Any) -> Piece:
    references = _REFERENCE.findall(json.dumps(new)) if isinstance(new, dict) else []
    if not all(map(_PLAIN_REFERENCE.fullmatch, references)):  # a cut could leave one dangling
        return Piece(new, old)
    return _subschema(new, old, "schema")


def _subschema(new: Any, old: Any, noun: str) -> Piece:
    return Object(new, old, noun, _keyword, partial(_finish_schema, new, old))


def _keyword(key: str, new: Any, old: Any) -> Piece:
    def skeleton(value: Any, before: Any) -> Piece:
        return _subschema(value, before, "schema").but(is_group=True, is_required=True)

    if key in ("type", "$ref", "required", "additionalProperties"):
        return fixed(new, old)
    if key == "description":
        return text(new, old)
    if key == "properties":
        piece: Piece = Object(new, old, "field", lambda _, v, o: _subschema(v, o, "property"))
    elif key in DEFINITIONS:
        piece = Object(new, old, "field", lambda _, *values: skeleton(*values))
    elif key in ("anyOf", "oneOf", "allOf"):
        piece = Array(new, old, "field", skeleton)
    else:
        return skeleton(new, old) if key == "items" else Piece(new, old, "keyword")
    return piece.but(is_group=True, is_required=True)


def _finish_schema(new: Json, old: Any, schema: Json) -> Json:
    """Require only the properties that are left, and define just what is referred to."""
    originals = [new] if old is ABSENT else [old, new]
    if isinstance(required := schema.get("required"), list):
        had = [name for each in originals for name in object_at(each, "properties")]
        left = [*object_at(schema, "properties")]
        schema["required"] = [name for name in required if name in left or name not in had]
    for holder in DEFINITIONS:
        known = {n: v for each in (*originals, schema) for n, v in object_at(each, holder).items()}
        used, waiting = {}, [without(schema, holder)] if known else []
        for each in waiting:
            for name in (ref.rpartition("/")[2] for ref in _REFERENCE.findall(json.dumps(each))):
                if name in known and name not in used:
                    used[name] = known[name]
                    waiting.append(used[name])
        schema = schema | {holder: used} if used else without(schema, holder)
    return schema
