"""Writing a grammar in llguidance's dialect of Lark."""

import json
from collections.abc import Iterable
from itertools import groupby, takewhile

from playground.core.call_format import ID, NAME
from playground.providers.local.constraints.schemas import json_rule
from playground.providers.local.constraints.subschemas import Schema
from playground.providers.local.constraints.vocabulary import Vocabulary
from playground.providers.tool_calls.patterns import TAG, atoms

ANY_TEXT = "/(?s:.*)/"
BLANK = r"/[ \t\r\n]{1,4}/?"
_CALL_ID = "/[A-Za-z0-9_]{1,32}/"
# Otherwise, where only one text can follow, every way but one of cutting it into tokens would be
# ruled out, and we would report that the schema did so.
_HEADER = '%llguidance {"no_forcing": true}'


class Grammar:
    """Collects rules. Each method returns an expression for other rules to use."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._names: dict[tuple[str, str], str] = {}
        self.frames: list[str] = []
        """The fixed texts that it holds, whose control tokens a reply may use."""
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
        """Match a template's own text, up to any end token, with a tool's name in its slot.

        Its blank space may differ a little. A tag that is one token must be written as that token.
        """
        self.frames.append(text)
        token_of, ends = self._vocabulary.token_of, self._vocabulary.end_ids
        parts = []
        pieces = takewhile(lambda atom: token_of(atom) not in ends, atoms(text))
        for token, run in groupby(pieces, lambda a: token_of(a) if TAG.fullmatch(a) else None):
            if token is None:
                parts.append(self.terminal(_loosely(run, name)))
            else:
                parts += [f"<[{token}]>" for _ in run]
        return " ".join(parts) or '""'

    def up_to(self, closing: str) -> str:
        """Match any text, up to and including the first `closing`."""
        self.frames.append(closing)
        closing = closing.lstrip()
        head = tag[0] if (tag := TAG.match(closing)) else closing.rstrip()
        free = self.rule(f"{ANY_TEXT} {literal(head)}", "[lazy]")
        return f"{free} {self.frame(closing.removeprefix(head))}"

    def text_up_to(self, pattern: str, closing: str) -> str:
        """Match a text that is all of `pattern`, and then `closing`, whose tag it does not hold."""
        self.frames.append(closing)
        start = closing.lstrip()
        head = tag[0] if (tag := TAG.match(start)) else start.rstrip()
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


def _loosely(pieces: Iterable[str], name: str) -> str:
    parts = []
    for blank, run in groupby(pieces, str.isspace):
        slots = {NAME: literal(name), ID: _CALL_ID}
        parts += [BLANK] if blank else [slots.get(atom) or literal(atom) for atom in run]
    return " ".join(parts)
