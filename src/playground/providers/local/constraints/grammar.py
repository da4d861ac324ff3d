"""Writes the grammar of a reply (its reasoning, JSON and tool calls) in llguidance's Lark."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any

from llguidance import regex_to_lark

from playground.core.call_format import ID, NAME, ArgumentTags, CallFormat
from playground.core.markers import KNOWN_MARKERS, Markers
from playground.core.notices import Code, Notice
from playground.core.request import BaseRequest, Mode
from playground.core.tools import Tool
from playground.providers.local.constraints.narrowing import (
    ANNOTATIONS,
    CHOICES,
    DEFINITIONS,
    Schema,
    applying,
    format_pattern,
    narrowed,
    with_definitions,
)
from playground.providers.local.constraints.schemas import (
    OPTIONS,
    WHITESPACE,
    check_schema,
    json_rule,
    listed,
)
from playground.providers.local.constraints.vocabulary import Vocabulary
from playground.providers.local.interface import Prompt
from playground.providers.tool_calls.patterns import TAG, atoms, openings
from playground.providers.tool_calls.scanner import target_of, types_of

ANY_TEXT = "/(?s:.*)/"
BLANK = r"/[ \t\r\n]{1,4}/?"
_CALL_ID = "/[A-Za-z0-9_]{1,32}/"
# Otherwise, where only one text can follow, every way but one of cutting it into tokens would be
# ruled out, and we would report that the schema did so.
_HEADER = '%llguidance {"no_forcing": true}'
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
_NEVER: Schema = {"not": {}}
_ENFORCED_AT_TOP = {"type", "properties", "required", "additionalProperties", OPTIONS, *DEFINITIONS}
_ENFORCED_IN_TEXT = {
    "type", "enum", "const", "pattern", "format", "minLength", "maxLength", "allOf", "$ref",
    *DEFINITIONS,
}  # fmt: skip


class Grammar:
    """Collects rules. Each method returns an expression for other rules to use."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._names: dict[tuple[str, str], str] = {}
        self.frames: list[str] = []
        """The fixed texts in the grammar. A reply may use only their control tokens."""
        self.values: list[tuple[str, Schema]] = []
        """The schema of each JSON value in it, with a text that the value can follow."""

    def text(self, start: str) -> str:
        rules = (f"{name}{options}: {body}" for (body, options), name in self._names.items())
        return "\n".join([_HEADER, f"start: {start}", *rules])

    def rule(self, body: str, options: str = "") -> str:
        return self._names.setdefault((body, options), f"rule_{len(self._names)}")

    def json(self, schema: Schema, after: Iterable[str]) -> str:
        """Match the JSON of a schema, which comes after any one of some frames."""
        self.values += ((frame, schema) for frame in after)
        return self.rule(json_rule(schema))

    def terminal(self, body: str) -> str:
        return self._names.setdefault((body, ""), f"TEXT_{len(self._names)}")

    def frame(self, text: str, name: str = "") -> str:
        """Match a template's fixed text, up to any end token, with a tool's name filled in.

        Whitespace may differ a little. A tag that is one token must be written as that token.
        """
        self.frames.append(text)
        token_of, ends = self._vocabulary.token_of, self._vocabulary.end_ids
        parts = []
        pieces = takewhile(lambda atom: token_of(atom) not in ends, atoms(text))
        for token, run in groupby(pieces, lambda a: token_of(a) if TAG.fullmatch(a) else None):
            if token is None:
                parts.append(self.terminal(_flexible_whitespace(run, name)))
            else:
                parts += [f"<[{token}]>" for _ in run]
        return " ".join(parts) or '""'

    def up_to(self, closing: str) -> str:
        """Match any text, up to and including the first `closing`."""
        self.frames.append(closing)
        head = _head_of(closing)
        free = self.rule(f"{ANY_TEXT} {literal(head)}", "[lazy]")
        return f"{free} {self.frame(closing.lstrip().removeprefix(head))}"

    def text_up_to(self, pattern: str, closing: str) -> str:
        """Match a text that is all of `pattern`, and then `closing`, whose tag it does not hold."""
        self.frames.append(closing)
        head = _head_of(closing)
        gap, _, rest = closing.partition(head)
        value = self.terminal(f"{pattern} & ~({ANY_TEXT} {literal(head)} {ANY_TEXT})")
        return f"{self.rule(f'{value} {literal(gap + head)}', '[lazy]')} {self.frame(rest)}"

    def has_tokens_for(self, text: str) -> bool:
        """Return whether each of the text's tags is one token."""
        return all(self._vocabulary.token_of(tag) is not None for tag in TAG.findall(text))


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def either(expressions: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(expressions))})"


def _head_of(closing: str) -> str:
    """Return the tag that a closing text begins with, or else all of it without its padding."""
    return tag[0] if (tag := TAG.match(closing.lstrip())) else closing.strip()


def _flexible_whitespace(pieces: Iterable[str], name: str) -> str:
    parts = []
    for blank, run in groupby(pieces, str.isspace):
        slots = {NAME: literal(name), ID: _CALL_ID}
        parts += [BLANK] if blank else [slots.get(atom) or literal(atom) for atom in run]
    return " ".join(parts)


def lead_in(
    grammar: Grammar, request: BaseRequest, prompt: Prompt, given: str, closing: str = ""
) -> str:
    """Match all that may come before an answer or a call.

    Args:
        given: The text that the reply starts with, from the prefill on.
        closing: What ends the reasoning, in place of its own closing markers.
    """
    blank = f"/{WHITESPACE}/?"
    if request.mode is not Mode.CHAT:
        return blank

    def thought(markers: Markers) -> str:
        closings = [closing] if closing else markers.closings
        return either(map(grammar.up_to, closings)) if markers.closings else ""

    every = (*prompt.reasoning.own, *KNOWN_MARKERS)
    before = prompt.text.removesuffix(request.prefill).rstrip()
    # A prefill can close what the template opened.
    opening = (each for each in every if each.closings and before.endswith(each.opening))
    if opened := prompt.reasoning.opened or next(opening, None):
        return f"{thought(opened)} {blank}"
    if any(before.endswith(each.closings or each.opening) for each in every):
        return blank
    usable = [
        each
        for each in every
        if (each in prompt.reasoning.own or _knows(grammar, each, prompt.text + given))
        and (each.closings or not closing)
    ]
    if not usable:
        # SentencePiece begins a text with a space, which is then dropped.
        return blank if given[:1].isspace() else '" "?'
    blocks = (f"{grammar.frame(each.opening)} {thought(each)} {BLANK}" for each in usable)
    return f"{BLANK} {either(blocks)}?"


def ends_of_reasoning(grammar: Grammar, prompt: Prompt) -> list[str]:
    """Return the fixed texts, such as </think>, after which an answer can begin."""
    openings = {each.opening for each in (*prompt.reasoning.own, *KNOWN_MARKERS) if each.closings}
    return [frame for frame in grammar.frames if frame.strip() and frame not in openings]


def _knows(grammar: Grammar, markers: Markers, text: str) -> bool:
    """Return whether a model has tokens for the markers, or has seen them in the prompt.

    Any other model would write them only because the grammar ruled out what it wanted to write.
    """
    opening = markers.opening
    return opening in text or (bool(TAG.match(opening)) and grammar.has_tokens_for(opening))


def check_tools(form: CallFormat, tools: Sequence[Tool]) -> Iterator[Notice]:
    """Raise if a tool's schema cannot be enforced. Yield notices about ignored keywords."""
    for tool in tools:
        subject = f'The schema of the tool "{tool.name}"'
        yield from check_schema(_parameters(tool), subject)
        if form.tags and (loose := [*_unenforced_keywords(_tagged_root(tool))]):
            yield (
                Notice(
                    Code.SCHEMA_NOT_ENFORCED,
                    f"{subject} is not enforced in full, since this model does not write arguments "
                    f"as JSON. These are only checked afterwards: {listed(loose)}.",
                )
            )


def calls(grammar: Grammar, form: CallFormat, tools: Sequence[Tool], several: bool) -> str:
    """Match a call to any of the tools, or one or more calls if `several` and the format allows."""

    def call(opening: str) -> str:
        # Of the forms that we can read, leave out those that need a tag which this model lacks.
        forms = [each for each in openings(opening) if grammar.has_tokens_for(_new(each, opening))]
        return either(
            f"{either(grammar.frame(each, tool.name) for each in forms)} "
            f"{_arguments(grammar, form.tags, tool, forms)} "
            f"{grammar.frame(form.closing, tool.name)}"
            for tool in tools
        )

    more = f"{call(form.next_opening)}*" if several and form.next_opening else ""
    return f"{call(form.opening)} {more} {grammar.frame(form.ending)}"


def without_calls(grammar: Grammar, form: CallFormat) -> str:
    """Match any text in which no call begins."""
    start = form.opening.partition(NAME)[0].strip()
    pieces = [literal(atom) for atom in atoms(start) if not atom.isspace()]
    trigger = pieces[0] if TAG.match(start) else f" {BLANK} ".join(pieces)
    # Without a tag, an opening could be any JSON, so it counts only where no text came before.
    before = ANY_TEXT if TAG.search(form.opening) else r"/\s*/"
    return grammar.terminal(f"{ANY_TEXT} & ~({before} {trigger} {ANY_TEXT})")


def _new(variant: str, opening: str) -> str:
    return "".join(tag for tag in TAG.findall(variant) if tag not in opening)


def _parameters(tool: Tool) -> Schema:
    parameters = {"type": "object", **tool.parameters}
    # As providers read it, an object that lists no properties is a tool that takes nothing.
    takes_any = any(value for key, value in parameters.items() if key not in {"type", *ANNOTATIONS})
    return parameters if takes_any else parameters | _NO_ARGUMENTS


def _arguments(grammar: Grammar, tags: ArgumentTags | None, tool: Tool, forms: list[str]) -> str:
    if tags is None:
        return grammar.json(_parameters(tool), (each.replace(NAME, tool.name) for each in forms))
    root = _tagged_root(tool)
    required = root.get("required", [])
    properties = root.get("properties", {})
    each = (
        f"({_tagged(grammar, tags, key, properties.get(key), root)})"
        + ("" if key in required else "?")
        for key in dict.fromkeys([*properties, *required])
        if properties.get(key) is not False and _resolved(properties.get(key), root) != _NEVER
    )
    return " ".join(each)


def _tagged_root(tool: Tool) -> Schema:
    """Return a tool's parameters with any top-level `$ref` resolved, as pydantic can write them."""
    root = with_definitions(_parameters(tool))
    if "properties" in root or not isinstance(to := target_of(root.get("$ref"), root), dict):
        return root
    return {key: rule for key, rule in root.items() if key != "$ref"} | to


def _tagged(grammar: Grammar, tags: ArgumentTags, key: str, schema: Any, root: Schema) -> str:
    """Match one argument between its tags, where a string has no quotes."""
    shared = {name: root[name] for name in (*DEFINITIONS, OPTIONS) if name in root}
    schema = _resolved(schema, root)
    texts, others = _texts_and_others(schema, root)
    patterns = [_text_pattern(shared | text) for text in texts]
    opening = tags.before_key + NAME + (tags.before_string if texts else tags.before_other)
    if not all(patterns):  # any text, which includes the other choices
        return f"{grammar.frame(opening, key)} {grammar.up_to(tags.after_value)}"
    ways = []
    if patterns:
        value = grammar.text_up_to(either(patterns), tags.after_value)
        ways.append(f"{_exactly(grammar, opening, key)} {value}")
    if others:
        opening = tags.before_key + NAME + tags.before_other
        value = grammar.json(shared | {"anyOf": others}, [opening.replace(NAME, key)])
        before = _exactly(grammar, opening, key) if patterns else grammar.frame(opening, key)
        ways.append(f"{before} {value} {grammar.frame(tags.after_value)}")
    return either(ways)


def _exactly(grammar: Grammar, opening: str, key: str) -> str:
    """Match an opening with exactly its own whitespace, since more would be part of the value."""
    padding = opening[len(opening.rstrip()) :]
    return f"{grammar.frame(opening.rstrip(), key)} {literal(padding) if padding else ''}"


def _texts_and_others(schema: Schema, root: Schema) -> tuple[list[Schema], list[Schema]]:
    """Return the choices of a value that are written as text, and those written as JSON."""
    choices, waiting = [], [schema]
    seen: list[Schema] = []
    while waiting:
        if (each := _resolved(waiting.pop(), root)) == _NEVER or each in seen:
            continue
        seen.append(each)
        if len(keywords := each.keys() & CHOICES) == 1 and each.keys() - ANNOTATIONS <= {
            *keywords,
            "type",
        }:
            own = {"type": each["type"]} if "type" in each else {}
            resolved = [_resolved(choice, root) for choice in each[keywords.pop()]]
            waiting += [own | choice for choice in resolved] if own else resolved
        else:
            choices.append(each)
    if not (texts := [each for each in choices if _is_text(each, root)]):
        return [], [schema]
    return texts, [each for each in choices if not _is_text(each, root)]


def _text_pattern(schema: Schema) -> str:
    """Return the terminal for a string that a schema limits, or nothing if it allows any."""
    if choices := _choices(schema):
        return either(map(literal, choices))
    root = narrowed(schema)
    parts = []
    for rule in applying([{k: v for k, v in root.items() if k not in CHOICES}], root):
        if False in rule.get("allOf", ()):
            return '("a" & "b")'  # no text at all
        if pattern := rule.get("pattern") or format_pattern(rule.get("format")):
            is_closed = pattern.endswith("$") and not pattern.endswith("\\$")
            whole = f"{'' if pattern[0] == '^' else '.*'}{pattern}{'' if is_closed else '.*'}"
            parts.append(f"/{regex_to_lark(whole)}/")
        if rule.keys() & {"minLength", "maxLength"}:
            parts.append(f"/(?s:.{{{rule.get('minLength', 0)},{rule.get('maxLength', '')}}})/")
    return " & ".join(parts)


def _resolved(schema: Any, root: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {}
    is_reference = schema.keys() - ANNOTATIONS == {"$ref"}
    return (
        to if is_reference and isinstance(to := target_of(schema["$ref"], root), dict) else schema
    )


def _is_text(schema: Schema, root: Schema) -> bool:
    types = types_of(schema, root)
    return not types or "string" in types


def _choices(schema: Schema) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [value for value in values if isinstance(value, str)]


def _unenforced_keywords(root: Schema) -> Iterator[str]:
    yield from (f'"{key}"' for key in root if key not in _ENFORCED_AT_TOP | ANNOTATIONS)
    for name, each in root.get("properties", {}).items():
        for text in _texts_and_others(_resolved(each, root), root)[0]:
            loose = (key for key in text if key not in _ENFORCED_IN_TEXT | ANNOTATIONS)
            yield from (f'"{key}" of {name}' for key in loose)
