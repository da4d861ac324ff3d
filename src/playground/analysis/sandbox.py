"""Jinja's sandbox, with limits on the time and the memory that a template may use.

Jinja's own keeps a template from reaching Python, but not from `9**(9**9)` or an endless loop.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer
from markupsafe import soft_str

from playground.analysis.template_budget import Budget, TemplateLimitError
from playground.analysis.template_costs import expected_size

__all__ = ["BoundedEnvironment", "TemplateLimitError"]

_BUDGET = ContextVar[Budget]("budget")
_LOOKS_AT_LITTLE = {"length", "count", "first", "last", "default", "d"}


class _Template(jinja2.Template):
    def render(self, *args: Any, **kwargs: Any) -> str:
        token = _BUDGET.set(Budget())
        try:
            return super().render(*args, **kwargs)
        except RecursionError:
            raise TemplateLimitError("it calls itself too deeply") from None
        finally:
            _BUDGET.reset(token)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # its contents can change, and so have not been weighed


class _Metering(NodeTransformer):
    """Routes through the budget all that Jinja compiles to plain Python."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = self.generic_visit(node)
        match node:
            case nodes.For(iter=nodes.Expr() as items):
                node.iter = _through("_each", items)
            case nodes.Concat():
                return _through("_concat", nodes.List(node.nodes))
            case nodes.TemplateData():  # which would not pass through `finalize`
                return nodes.MarkSafeIfAutoescape(nodes.Const(node.data))
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _through("_hold", node)
            case nodes.Getitem(arg=nodes.Slice()):
                return _through("_hold", node)
        return node


class _CodeGenerator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:  # noqa: N802
        _Metering().visit(node)
        node.set_environment(self.environment)
        super().visit_Template(node, frame)


class _Filters(dict[str, Callable[..., Any]]):
    """Filters that are bounded as they are looked up, so that one added later is bounded too."""

    def __getitem__(self, name: str) -> Callable[..., Any]:
        function = super().__getitem__(name)
        return function if name.startswith("_") else _bounded(name, function)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if super().get(name) else default


class BoundedEnvironment(ImmutableSandboxedEnvironment):
    """An environment whose templates' `render` raises `TemplateLimitError` past a limit."""

    template_class = _Template
    code_generator_class = _CodeGenerator
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, finalize: Callable[[Any], object] = soft_str, **options: Any) -> None:
        @jinja2.pass_context  # which keeps Jinja from working anything out as it compiles
        def printed(context: Context, value: object) -> str:
            text = soft_str(finalize(value))
            _BUDGET.get().count_printed(text)
            return text

        super().__init__(finalize=printed, optimized=False, **options)
        self.filters = _Filters(self.filters, _each=_each, _concat=_concat, _hold=_hold)
        tests: dict[str, Any] = self.tests
        self.tests = {name: _timed(test) for name, test in tests.items()}
        self.globals["namespace"] = _Namespace
        del self.globals["lipsum"]

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget = _BUDGET.get()
        match operator, left, right:
            case "**", int(), int() if abs(left) > 1:
                budget.allow_bits((left.bit_length() - 1) * right)
            case "*", str() | bytes() | list() | tuple(), int():
                budget.allow(_cost_of_a_copy(left) * right)
            case "*", int(), str() | bytes() | list() | tuple():
                budget.allow(_cost_of_a_copy(right) * left)
            case "%", str() | bytes(), _:
                _check("%", left, [right])
        return budget.hold(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `format`
        subject = getattr(method, "__self__", None)
        if isinstance(subject, str | bytes | int):
            args = tuple(map(_unrolled, args))
            given = [value for name, value in kwargs.items() if not name.endswith("_vars")]
            _check(method.__name__, subject, [*args, *given])
        _BUDGET.get().tick()
        return _hold(super().call(context, function, *args, **kwargs))


def _through(name: str, value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)


def _each(items: Iterable[object]) -> Iterator[object]:
    budget = _BUDGET.get()
    for item in items:
        budget.tick()
        yield item


def _concat(pieces: Sequence[object]) -> str:
    budget = _BUDGET.get()
    budget.allow(sum(map(budget.weigh, pieces)))
    return budget.hold("".join(map(str, pieces)))


def _hold(value: object) -> object:
    return _BUDGET.get().hold(value)


def _cost_of_a_copy(value: str | bytes | Sequence[object]) -> int:
    is_text = isinstance(value, str | bytes)
    return len(value) if is_text else _BUDGET.get().weigh(value) + 8 * len(value)


def _unrolled(value: object) -> object:
    return [*_BUDGET.get().counted(value)] if isinstance(value, Iterator) else value


def _check(name: str, subject: object, arguments: Sequence[object]) -> None:
    budget = _BUDGET.get()
    weight = budget.allow(sum(map(budget.weigh, arguments)))
    budget.allow(expected_size(name, subject, arguments, weight))


@lru_cache(256)
def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    at = int(hasattr(function, "jinja_pass_arg"))  # then Jinja passes a context first

    @wraps(function)
    def bounded(*args: Any, **kwargs: Any) -> object:
        budget = _BUDGET.get()
        if name in _LOOKS_AT_LITTLE:
            budget.tick()
            return function(*args, **kwargs)
        subject, others = _unrolled(args[at]), args[at + 1 :]
        _check(name, subject, [*others, *_in_order(kwargs)])
        result = function(*args[:at], subject, *others, **kwargs)
        return budget.counted(result) if isinstance(result, Iterator) else budget.hold(result)

    return bounded


def _in_order(keywords: Mapping[str, object]) -> list[object]:
    return [keywords[name] for name in sorted(keywords, key=lambda name: name != "old")]


def _timed(test: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(test)
    def timed(*args: Any, **kwargs: Any) -> object:
        _BUDGET.get().tick()
        return test(*args, **kwargs)

    return timed
