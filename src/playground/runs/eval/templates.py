"""Templates over a row's columns: rendering them in Jinja's sandbox, and reading edits back.

A variant's system prompt, prefill and added turns may be templates too, and `Filler` renders those.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import jinja2
from jinja2 import meta, nodes
from msgspec.structs import replace

from playground.analysis.sandbox import BoundedEnvironment
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.limits import LONGEST_PROMPT
from playground.core.messages import Message
from playground.core.text import excerpt, shared_length, well_formed
from playground.importers.data.columns import DataError, find_column, no_column, variable_name
from playground.importers.data.samples import prompt_column
from playground.runs.eval.record import Case, Task

_BEGINS_CODE = re.compile(r"""\{\{[-+]?[\s(\[]*+(?:[^\W\d]|['"][{}])|\{%[-+]?\s*+[a-z]""")
# The processor time that a template may take: once, for each row, and for each character.
_SPARE_S, _ROW_S, _CHARACTER_S = 10.0, 0.01, 1e-6
_OPENING = re.compile(r"\{[{%#]|\{\Z")
Kind: TypeAlias = Literal["system prompt", "prefill", "added turn", "prompt"]

ROWS_SYSTEM, NO_SYSTEM = "{{ system }}", "{{ none }}"
_AS_TEXT = "To send braces as they are, put them between {% raw %} and {% endraw %}"
_IN_SINGLE_BRACES = re.compile(r"(?<![\w{}\\$^])\{(\w+)\}(?!\})")


def cell_text(value: object) -> str:
    """Return a cell as text: nothing for null, and JSON for any other value that is not text."""
    if value is None or isinstance(value, str | jinja2.Undefined):
        return "" if value is None else str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


_ENVIRONMENT = BoundedEnvironment(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=cell_text
)


class RowTemplate:
    def __init__(self, name: str, source: str, cure: str = "") -> None:
        """`cure` is advice to add to an error, for text that was not meant as a template."""
        self._name, self.source, self._cure = name, source, cure and f". {cure}"
        self._spare_s = _SPARE_S
        try:
            tree = _with_columns_first(_ENVIRONMENT.parse(source))
            self.columns = sorted(meta.find_undeclared_variables(tree))
            self._template = _ENVIRONMENT.from_string(tree)
        except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError, ValueError) as error:
            raise UsageError(
                f"{name[:1].upper()}{name[1:]} is not a valid template: {str(error).rstrip('.')}. "
                f"Write a column as {{{{ name }}}}, with _ for each space in it{self._cure}."
            ) from None

    def render(self, cells: Mapping[str, Any]) -> str:
        """Fill the template in. What a cell holds is never a template itself."""
        if not self.source:
            return ""
        found = {name: find_column(name, cells) for name in self.columns}
        values = {name: cells[column] for name, column in found.items() if column is not None}
        began = time.thread_time()
        try:
            text = self._template.render(values)
        except Exception as error:  # a template is a program, and may raise anything
            absent = [name for name, column in found.items() if column is None]
            if absent and isinstance(error, jinja2.UndefinedError):
                where = f"{self._name} has {{{{ {absent[0]} }}}}, but " if self._cure else ""
                raise DataError(where + no_column(absent[0], cells) + self._cure) from None
            raise DataError(f"{self._name} fails on this row: {error or repr(error)}") from None
        size = len(text) + sum(len(each) for each in values.values() if isinstance(each, str))
        self._spare_s += _ROW_S + size * _CHARACTER_S - (time.thread_time() - began)
        if self._spare_s < 0:
            raise DataError(f"{self._name} takes too long on every row. Give it less to do")
        if len(text) > LONGEST_PROMPT:
            raise DataError(f"{self._name} gives over {LONGEST_PROMPT:,} characters")
        return well_formed(text)

    def pieces(self, cells: Mapping[str, Any]) -> list[tuple[str, str]] | None:
        """Return each piece of the text, with the {{ }} that gave it if any. None after a {% %}."""
        pieces, code = [], ""
        for _, kind, text in _ENVIRONMENT.lex(self.source):
            if kind == "block_begin":
                return None
            if kind == "data":
                pieces.append((text, ""))
            elif kind == "variable_end":
                pieces.append((RowTemplate("", code + "}}").render(cells), code + "}}"))
                code = ""
            elif kind == "variable_begin" or code:
                code += text if code else "{{"
        return pieces


def is_template(text: str) -> bool:
    """Return whether a setting's text is meant as a template. Braces in JSON are only text."""
    if _BEGINS_CODE.search(text):
        return True
    try:
        return "{{" in text and bool(RowTemplate("", text).columns)
    except UsageError:
        return False


def escaped(text: str) -> str:
    """Return a template that gives this very text."""
    return _OPENING.sub(lambda found: f"{{{{ '{found[0]}' }}}}", text)


def _with_columns_first(tree: nodes.Template) -> nodes.Template:
    """Have `range` and Jinja's other names mean columns, whose case is free, unless called."""
    called = {id(call.node) for call in tree.find_all(nodes.Call)}
    called |= {id(each.node) for each in tree.find_all(nodes.Getattr) if each.attr == "fromkeys"}
    names = [*tree.find_all(nodes.Name)]
    columns = {*_ENVIRONMENT.globals, "self"} - {each.name for each in names if each.ctx != "load"}
    for name in names:
        if name.name in columns and id(name) not in called:
            name.name = name.name.title()
    return tree


def edited_template(
    source: str, cells: Mapping[str, Any], edited: str, may_drop: bool = False
) -> str | None:
    """Return a template that gives `edited` for this row, or None if the edit changed a cell.

    If it `may_drop`, a cell that has gone altogether is left out of the template.
    """
    template = RowTemplate("", source)
    text = template.render(cells)
    if text and edited.count(text) == 1:
        before, _, after = edited.partition(text)
        return escaped(before) + source + escaped(after)
    if (pieces := template.pieces(cells)) is None:
        return None
    start = shared_length(text, edited)
    end = len(text) - shared_length(text[start:][::-1], edited[start:][::-1])
    shift, at = len(edited) - len(text), 0
    spans: list[tuple[int, int, str]] = []
    touched: dict[str, list[str]] = {}
    for value, code in pieces:
        if code and (at + len(value) <= start or at >= end):
            moved = at if at + len(value) <= start else at + shift
            spans.append((moved, moved + len(value), code))
        elif code:
            touched.setdefault(value, []).append(code)
        at += len(value)
    for value in sorted(touched, key=len, reverse=True):
        codes, found = touched[value], _free_places(value, edited, spans)
        is_dropped = may_drop and not found and _has_gone(value, edited)
        if not (is_dropped or len(found) == len(codes)):
            return None
        spans += ((at, at + len(value), code) for at, code in zip(found, codes, strict=False))
    result, at = "", 0
    for first, last, code in sorted(spans):
        result, at = result + escaped(edited[at:first]) + code, last
    return result + escaped(edited[at:])


def _free_places(value: str, text: str, taken: list[tuple[int, int, str]]) -> list[int]:
    """Return where a cell occurs outside any other: as whole words, if it does so anywhere."""
    places = [
        found.span()
        for found in re.finditer(re.escape(value), text)
        if value
        and not any(first < found.end() and found.start() < last for first, last, _ in taken)
    ]
    whole = [a for a, b in places if not (text[a - 1 : a].isalnum() or text[b : b + 1].isalnum())]
    return whole or [at for at, _ in places]


def _has_gone(value: str, text: str) -> bool:
    words = set(value.split())
    return bool(words) and 2 * len(words & set(text.split())) < len(words)


@lru_cache(256)
def key_of(kind: Kind, source: str) -> str:
    return hashlib.sha256(f"{kind}\0{source}".encode()).hexdigest()[:16]


def filled(case: Case, kind: Kind, source: str) -> str:
    """Return a variant's template as rendered for a row. Plain text is returned unchanged."""
    return case.filled.get(key_of(kind, source), source)


def texts_of(lineup: Lineup) -> Iterator[tuple[Kind, str]]:
    """Yield each text of a line-up that may be a template."""
    for pane in map(lineup.settings_for, lineup.panes):
        yield "system prompt", pane.system or ""
        yield "prefill", pane.prefill or ""
        yield "prompt", pane.edits.prompt
        new = (message for each in pane.edits.replaced for message in each.new)
        yield from (("added turn", message.text) for message in (*pane.edits.added, *new))


def own_system(case: Case) -> tuple[Message, ...]:
    """Return the message that is a row's own system prompt, if it has one."""
    return case.messages[: case.messages[0].role == "system"]


def variables_of(case: Case, task: Task) -> Mapping[str, Any]:
    """Return a row's cells, with its `system` and its `prompt` where no column gives them."""
    cells = dict(case.cells)
    is_another_format = not task.prompt and prompt_column(cells) != "prompt"
    is_conversation = own_system(case) or is_another_format or find_column("messages", cells)
    if is_conversation and find_column("system", cells) is None:
        cells["system"] = "".join(message.text for message in own_system(case))
    if not task.prompt:
        cells[find_column("prompt", cells) or "prompt"] = case.prompt
    return cells


class Filler:
    """Renders the variants' templates for each row. An invalid row raises `DataError`."""

    def __init__(
        self, texts: Iterable[tuple[Kind, str]], task: Task, edited: Sequence[Message] = ()
    ) -> None:
        """`edited` are the messages that a variant changes, which every row must have."""
        self._task, self._edited = task, edited
        texts = [*dict.fromkeys(texts)]
        self._templates = {
            key_of(kind, text): RowTemplate(f"the {kind}", text, _AS_TEXT)
            for kind, text in texts
            if is_template(text) or (kind == "prompt" and text)
        }
        # "Reply as {answer}" shows a format where that column is what the task expects.
        named = (task.prompt, task.expect, task.expect_index, task.target, *task.checks)
        used = variable_name(" ".join(named))
        self._single_braced = {
            name: kind
            for kind, text in texts
            if not is_template(text)
            for name in _IN_SINGLE_BRACES.findall(text)
            if f"_{variable_name(name)}_" not in f"_{used}_"
        }

    @classmethod
    def of(cls, lineup: Lineup, task: Task) -> "Filler":
        edited = [each.old for pane in lineup.panes for each in pane.edits.replaced]
        return cls(texts_of(lineup), task, edited)

    def fill(self, case: Case) -> Case:
        for name, kind in self._single_braced.items():
            if find_column(name, case.cells) is not None:
                raise DataError(
                    f"the {kind} has {{{name}}}, which is not filled in. Write that column as "
                    f"{{{{ {name} }}}}. {_AS_TEXT}"
                )
        if absent := next((old for old in self._edited if old not in case.messages[:-1]), None):
            raise DataError(
                f'a pane changes the message "{excerpt(absent.text, 40)}", which this row lacks. '
                "Undo that change in the pane, or make it in the file"
            )
        variables = variables_of(case, self._task) if self._templates else {}
        texts = {key: template.render(variables) for key, template in self._templates.items()}
        return replace(case, filled=texts) if texts else case
