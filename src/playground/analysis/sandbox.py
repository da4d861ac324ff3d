"""Jinja's sandbox, with limits on the time and the memory that a template may use.

Jinja's own keeps a template from reaching Python, but not from `9**(9**9)` or an endless loop.
"""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, wraps
from string import Formatter
from types import MethodType
from typing import Any, TypeVar

import jinja2
from jinja2 import TemplateError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer
from markupsafe import soft_str

from playground.core.limits import LARGEST_REQUEST

Value = TypeVar("Value")

LONGEST_S = 3
LARGEST_VALUE = LARGEST_REQUEST
"""The most characters that a string may have, or that a list may have when it is printed."""
_MOST_PRINTED = 2 * LARGEST_VALUE
_MOST_BYTES = 256 * 2**20
_MOST_BITS = 2**14
_UNTIMED_S = 0.05
_SHORT = 64
_BYTES_IN_AN_ENTRY = 200
_CONTAINERS: tuple[type[Any], ...] = (
    list,
    tuple,
    dict,
    set,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_ITEM = 16
"""What one item of a new list counts for, in characters."""
_SLOWNESS = 256
"""What a character counts for in a filter whose time grows faster than its text."""
_PERCENT_FIELD = re.compile(r"%(?:\([^)]{0,99}\))?([-+ #*.\d]*+)")


class TemplateLimitError(TemplateError):
    """A template exceeded a limit. The message is a clause such as "it calls itself too deeply"."""


class Budget:
    """The time and the memory that one rendering of a template has used."""

    def __init__(self) -> None:
        self._next_check = time.monotonic() + _UNTIMED_S
        self._deadline: float | None = None
        self._printed = 0
        self._bytes = 0
        self._held: dict[int, tuple[object, int]] = {}
        """The lists and long strings seen so far, by their `id`, each with its printed length."""

    def tick(self) -> None:
        """Raise if the time is up. This is CPU time, so other programs do not matter."""
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check = now + _UNTIMED_S
        self._deadline = self._deadline or time.thread_time() + LONGEST_S
        if time.thread_time() > self._deadline:
            raise TemplateLimitError(f"it runs for over {LONGEST_S} seconds. Give it less to do")

    def allow(self, size: int) -> int:
        if size > LARGEST_VALUE:
            raise TemplateLimitError(
                f"it builds over {LARGEST_VALUE:,} characters, or works through too many. Give "
                "it less to do"
            )
        return size

    def allow_bits(self, bits: int) -> None:
        if bits > _MOST_BITS:
            raise TemplateLimitError(f"it builds a number of over {_MOST_BITS:,} bits")

    def count_printed(self, text: str) -> None:
        self._printed += len(text) + 8  # an empty text still takes its place in a list
        if self._printed > _MOST_PRINTED:
            self.allow(self._printed)

    def hold(self, value: Value) -> Value:
        """Count a value that the template has made, and return it."""
        self.weigh(value)
        return value

    def counted(self, items: Iterator[Value]) -> Iterator[Value]:
        """Yield a lazy filter's items, and count them, since the caller may keep them all."""
        size = 0
        for item in items:
            size = self.allow(size + self.weigh(item) + 16)
            yield item

    def weigh(self, value: Any) -> int:
        """Estimate a value's printed length. An item that occurs twice counts twice."""
        self.tick()
        if isinstance(value, str | bytes):
            if len(value) < _SHORT:
                return len(value) + 2
        elif isinstance(value, int):
            self.allow_bits(value.bit_length())
            return value.bit_length() // 3 + 1
        elif isinstance(value, MethodType):
            return self.weigh(value.__self__)
        elif not isinstance(value, _CONTAINERS):
            return _SHORT
        if known := self._held.get(id(value)):
            return known[1]
        size = len(value) if isinstance(value, str | bytes) else self._weigh_items(value)
        self._held[id(value)] = value, self.allow(size)
        self._bytes += sys.getsizeof(value) + _BYTES_IN_AN_ENTRY
        if self._bytes > _MOST_BYTES:
            self._drop_unused()
        return size

    def _weigh_items(self, items: Any) -> int:
        size = 2
        for item in [*items, *items.values()] if isinstance(items, Mapping) else items:
            size = self.allow(size + self.weigh(item) + 2)
        return size

    def _drop_unused(self) -> None:
        """Stop counting values that the template has dropped, such as a string's old copies."""
        for key in reversed([*self._held]):  # a list is entered after its items, and holds them
            if sys.getrefcount(self._held[key][0]) <= 2:  # the entry's, and the argument
                del self._held[key]
        sizes = (sys.getsizeof(value) + _BYTES_IN_AN_ENTRY for value, _ in self._held.values())
        self._bytes = sum(sizes)
        if self._bytes > _MOST_BYTES:
            raise TemplateLimitError(f"it uses over {_MOST_BYTES >> 20} MiB. Give it less to do")


def expected_size(name: str, subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate the size of a filter's or a method's result before it runs, as for `center(10**9)`.

    `weight` is the printed length of the arguments.
    """
    estimate = _ESTIMATES.get(name)
    return estimate(subject, arguments, weight) if estimate else 0


def _length(value: object) -> int:
    return len(value) if isinstance(value, Sized) else 1


def _width(arguments: Sequence[Any]) -> int:
    """Return the padding that arguments ask for, as a count of spaces or as a text."""
    return sum(abs(each) if isinstance(each, int) else _length(each) for each in arguments)


def _text(value: object) -> Any:
    return value if isinstance(value, str | bytes) else str(value)


def _padded(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _width(arguments)


def _padded_at(marks: str) -> Callable[[Any, Sequence[Any], int], int]:
    def estimate(subject: Any, arguments: Sequence[Any], weight: int) -> int:
        return (sum(map(str(subject).count, marks)) + 1) * _width(arguments)

    return estimate


def _indented_json(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    if not any(arguments):
        return 0
    return _padded_at(",[{")(subject, arguments, weight) + str(subject).count(",") * weight


def _replaced(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    text, old = _text(subject), _text(arguments[0]) if arguments else ""
    return int(text.count(old)) * max((len(_text(new)) for new in arguments[1:]), default=0)


def _joined(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate `items|join(gap)` as well as `gap.join(items)`."""
    return _length(subject) * max(map(_length, arguments), default=0) + _listed(subject, (), 0)


def _formatted(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate `%` and `format`, whose fields may have any width."""
    form = str(subject)
    specs = _PERCENT_FIELD.findall(form)
    with suppress(ValueError):  # braces are only text to `%`
        specs += (spec for _, _, spec, _ in Formatter().parse(form) if spec is not None)
    written = " ".join(specs)
    if "*" in written or "{" in written:  # the width is an argument, as in "%*d" and "{:{}}"
        written += str(arguments)
    return len(specs) * (weight + max(map(int, re.findall(r"\d{1,18}", written)), default=0))


def _split(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _length(subject) * 4  # each piece is an object of its own


def _translated(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    table = arguments[0] if arguments else ()
    texts = table.values() if isinstance(table, Mapping) else table or ()
    return _length(subject) * max(map(_length, texts), default=1)


def _listed(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _length(subject) * _ITEM if isinstance(subject, Sized) else 0


def _summed(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate the copying in a sum of lists, which makes each partial sum anew."""
    lists = any(isinstance(each, list | tuple) for each in arguments)
    return _length(subject) * len(str(subject)) // _SLOWNESS if lists else 0


def _stripped(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _length(subject) * weight // _SLOWNESS


def _slow(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return len(_text(subject)) * (_SLOWNESS + weight)


def _rounded(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _width(arguments) ** 2


_ESTIMATES = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "batch", "to_bytes"), _padded),
    **dict.fromkeys(("list", "sort", "slice", "groupby", "fromkeys"), _listed),
    **dict.fromkeys(("wordwrap", "urlize", "striptags", "pprint", "encode", "decode"), _slow),
    **dict.fromkeys(("strip", "lstrip", "rstrip", "trim"), _stripped),
    **dict.fromkeys(("format", "format_map", "%"), _formatted),
    **dict.fromkeys(("split", "rsplit", "splitlines", "title", "wordcount"), _split),
    "indent": _padded_at("\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"),
    "expandtabs": _padded_at("\t"),
    "tojson": _indented_json,
    "replace": _replaced,
    "join": _joined,
    "translate": _translated,
    "sum": _summed,
    "round": _rounded,
}


_BUDGET = ContextVar[Budget]("budget")
_CHEAP_FILTERS = {"length", "count", "first", "last", "default", "d"}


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
        return "<Namespace>"  # its contents can change, so the budget has not counted them


class _Metering(NodeTransformer):
    """Rewrites loops, concatenations and literals so that they count against the budget."""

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
        @jinja2.pass_context  # this stops Jinja from evaluating constants while it compiles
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
        if name in _CHEAP_FILTERS:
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
