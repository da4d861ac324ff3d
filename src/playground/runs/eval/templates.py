"""Templates over a row's columns, in Jinja's sandbox."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any

import jinja2
from jinja2 import meta, nodes

from playground.analysis.sandbox import BoundedEnvironment
from playground.core.errors import UsageError
from playground.core.limits import LONGEST_PROMPT
from playground.core.text import well_formed
from playground.importers.data.columns import DataError, find_column, no_column

_BEGINS_CODE = re.compile(r"""\{\{[-+]?[\s(\[]*+(?:[^\W\d]|['"][{}])|\{%[-+]?\s*+[a-z]""")
# The processor time that a template may take: once, for each row, and for each character.
_SPARE_S, _ROW_S, _CHARACTER_S = 10.0, 0.01, 1e-6
_OPENING = re.compile(r"\{[{%#]|\{\Z")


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
        """`cure` is a further sentence for the errors that mere text would cause."""
        self._name, self._source, self._cure = name, source, cure and f". {cure}"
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
        if not self._source:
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
        for _, kind, text in _ENVIRONMENT.lex(self._source):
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
