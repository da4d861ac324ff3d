"""Splits a text into tokens, words, sentences, lines or paragraphs."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import sentencex

from playground.core.attribution import Unit

_FENCED = re.compile(
    r"^[ \t]*(`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t]*\1[`~]*[ \t\r]*$\n?|\Z)", re.M | re.S
)
_LINE = re.compile(r"[^\n]+\n?")
# Chinese and Japanese put no space between words, so each of their characters counts as one.
_WORD = re.compile(r"(?:[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+)[^\S\n]*")
_PARAGRAPH = re.compile(r"(?:^[^\S\n]*+\S[^\n]*+\n?)++", re.M)
_LIST_MARK = re.compile(r"\s*(?:[-*+•>#]+|\(?(?:\d{1,3}(?:\.\d{1,3})*|[a-zA-Z]|[ivx]{1,4})[.)])\s")
_LABEL = re.compile(r"\s*\w[\w ]{0,20}:\s")
_CODE = re.compile(r"[{};]\s*\Z|\A(?:\t| {4})(?=.*[(=])|\A\s*[\w.\[\]]+ [-+*/:]?= ")
_ENDED = re.compile(r"""[.!?:。！？][)\]"'”’」』）]*\s*\Z""")  # noqa: RUF001
_CLOSERS = re.compile(r"""(?:[)\]"'”’»」』）]|\[\d+\])*+,?\s*""")  # noqa: RUF001
_EMPHASIS = re.compile(r"(\*{1,3}+|_{1,3}+)([^*_\s][^*_\n]*+)\1")
_NEXT_RECORD = re.compile(r"(?<=\}),\s*(?=\{)")
_NEXT_FIELD = re.compile(r""",\s*(?="[^"]{1,80}"\s*:)""")
# A sentence ends before the line has any call, assignment or block.
_PROSE = re.compile(r"(?:(?!\w\(|[={]).)*?(?:[^\W\d]\)?[.!?]\s+[A-Z]|[。！？])")  # noqa: RUF001
# A line of a log or of a table begins with a time or a level, or has cells.
_RECORD = re.compile(
    r"\s*+(?:[\[{<]|\d+[-/:,]\S|TRACE|DEBUG|INFO\b|NOTICE\b|WARN|ERROR|FATAL|CRITICAL)"
    r"|(?:[^,;\t]*+[,;\t](?=\S)){2}"
)
_KEPT_WHOLE = re.compile(r"""`[^`\n]+`|(?<=\w)['’](?=\w)|[)\]"'”’](?=[.!?])""")  # noqa: RUF001
_BRACKETS = dict.fromkeys(map(ord, """\n\r()[]{}"'“”‘’«»「」『』（）"""), " ")  # noqa: RUF001
_QUOTATIVE = re.compile("と(?![てこにき])|って")
_WINDOW = 4000
# A line at least so long that stops in mid-sentence is taken to be wrapped.
_WRAPPED, _WRAPPED_BEFORE_LOWER_CASE = 60, 30


def segments(text: str, unit: Unit) -> list[tuple[int, int]]:
    """Return the start and the end of each segment. Together they cover all but the whitespace."""
    if unit is Unit.MESSAGE:
        spans = [(0, len(text))]
    elif unit in (Unit.LINE, Unit.WORD):
        spans = [each.span() for each in (_LINE if unit is Unit.LINE else _WORD).finditer(text)]
    else:
        spans, at = [], 0
        for start, end in [*(code.span() for code in _FENCED.finditer(text)), (len(text),) * 2]:
            prose = text[at:start]
            found = _sentences(prose) if unit is Unit.SENTENCE else _paragraphs(prose)
            spans += [*((at + first, at + last) for first, last in found), (start, end)]
            at = end
    return [(start, end) for start, end in spans if text[start:end].strip()]


class TokenFinder:
    """Finds a prompt's texts among its tokens, one after another."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._text, self._at = "".join(tokens), 0
        self._ends = [*accumulate(map(len, tokens))]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return where a text's tokens are in it, or its words if the template rewrites it."""
        start = self._text.find(bare := text.strip(), self._at)
        if start < 0 or not bare:
            return segments(text, Unit.WORD)
        self._at, shift = start + len(bare), text.index(bare) - start
        inner = self._ends[bisect_right(self._ends, start) : bisect_left(self._ends, self._at)]
        spans = pairwise(edge + shift for edge in (start, *inner, self._at))
        return [(first, last) for first, last in spans if text[first:last].strip()]


def _paragraphs(text: str) -> Iterator[tuple[int, int]]:
    return (paragraph.span() for paragraph in _PARAGRAPH.finditer(text))


def _sentences(text: str) -> Iterator[tuple[int, int]]:
    for start, end in _unwrapped_lines(text):
        line = text[start:end]
        if not (breaks := _breaks(line)):
            yield start, end
            continue
        # The line break stays, or cutting the last sentence would join two lines.
        for first, last in pairwise([0, *breaks, len(line.rstrip("\r\n"))]):
            yield start + first, start + last


def _unwrapped_lines(text: str) -> list[tuple[int, int]]:
    lines: list[tuple[int, int]] = []
    before = ""
    for line in _LINE.finditer(text):
        if lines and lines[-1][1] == line.start() and _is_wrapped(before, line[0]):
            lines[-1] = lines[-1][0], line.end()
        else:
            lines.append(line.span())
        before = line[0]
    return lines


def _is_wrapped(line: str, following: str) -> bool:
    if not following.strip() or _LIST_MARK.match(following) or _LABEL.match(following):
        return False
    if _ENDED.search(line) or _CODE.search(line) or _CODE.search(following) or "|" in line:
        return False
    if _RECORD.match(line) and _RECORD.match(following):
        return False
    is_lower = following.lstrip()[0].islower()
    return len(line) >= (_WRAPPED_BEFORE_LOWER_CASE if is_lower else _WRAPPED)


def _breaks(line: str) -> list[int]:
    """Return the offset of each sentence in a line, except the first."""
    records = [found.end() for found in _NEXT_RECORD.finditer(line)]
    if line.lstrip().startswith(("{", "[")):
        records = records or [found.end() for found in _NEXT_FIELD.finditer(line)]
    elif _CODE.search(line) and not _begins_as_prose(line):
        return records
    # The marks that end an emphasis belong to its last sentence, as a closing bracket would.
    line = _EMPHASIS.sub(lambda found: found[1] + found[2] + ")" * len(found[1]), line)
    # sentencex keeps a quotation whole, and a prompt often has a whole document in one.
    masked = _KEPT_WHOLE.sub(lambda found: "x" * len(found[0]), line).translate(_BRACKETS)
    mark = _LIST_MARK.match(line)
    start = mark.end() if mark else len(line) - len(line.lstrip())
    breaks = set(records)
    sentences = [*_by_sentencex(masked[start:])]
    for sentence, end in zip(sentences, accumulate(map(len, sentences)), strict=True):
        stop = start + end - len(sentence) + len(sentence.rstrip())
        closers = _CLOSERS.match(line, stop)
        assert closers
        following = line[closers.end() : closers.end() + 1]
        is_speech = closers[0].strip() and (
            following.islower() or _QUOTATIVE.match(line, closers.end())
        )
        if not is_speech and not sentence.strip(" .").isdecimal():
            breaks.add(closers.end())
    last = len(masked.rstrip())
    return sorted(at for at in breaks if start < at < last)


def _by_sentencex(text: str) -> Iterator[str]:
    """Yield the sentences. sentencex takes quadratic time, so it is given a window at a time."""
    at, size = 0, _WINDOW
    while at + size < len(text):
        whole = sentencex.segment("en", text[at : at + size])[:-2]
        yield from whole
        at, size = at + sum(map(len, whole)), _WINDOW if whole else 2 * size
    yield from sentencex.segment("en", text[at:])


def _begins_as_prose(line: str) -> bool:
    """Return whether a sentence ends before any code begins, and outside a string."""
    first = _PROSE.match(line)
    return bool(first and not first[0].count('"') % 2)
