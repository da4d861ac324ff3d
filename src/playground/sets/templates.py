"""Templates over a row's columns, in Jinja's sandbox."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from playground.core.errors import UsageError
from playground.core.limits import LONGEST_PROMPT
from playground.core.text import well_formed
from playground.sets.files.columns import DataError, find_column, no_column


def cell_text(value: object) -> str:
    """Return a cell as text: nothing for null, and JSON for any other value that is not text."""
    if value is None or isinstance(value, str | jinja2.Undefined):
        return "" if value is None else str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=cell_text
)


class RowTemplate:
    def __init__(self, flag: str, source: str) -> None:
        self._flag = flag
        try:
            tree = _with_columns_first(_ENVIRONMENT.parse(source))
            self.columns = sorted(meta.find_undeclared_variables(tree))
            self._template = _ENVIRONMENT.from_string(tree)
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            raise UsageError(
                f"{flag} is not a valid template: {str(error).rstrip('.')}. Write a column as "
                "{{ name }}, with _ for each space in it."
            ) from None

    def render(self, cells: Mapping[str, Any]) -> str:
        """Fill the template in. What a cell holds is never a template itself."""
        found = {name: find_column(name, cells) for name in self.columns}
        try:
            text = self._template.render({n: cells[c] for n, c in found.items() if c is not None})
        except Exception as error:  # a template is a program, and may raise anything
            absent = [name for name, column in found.items() if column is None]
            if absent and isinstance(error, jinja2.UndefinedError):
                raise DataError(no_column(absent[0], cells)) from None
            raise DataError(f"{self._flag} fails on this row: {error or repr(error)}") from None
        if len(text) > LONGEST_PROMPT:
            raise DataError(f"{self._flag} gives over {LONGEST_PROMPT:,} characters")
        return well_formed(text)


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
