"""Splitting pasted shell commands into words. Nothing is run, read or expanded.

`shlex` knows neither $'…', heredocs nor cmd's carets, and cannot say where a character came from.
"""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field

# White space, comments, and the ways to continue a line: POSIX, cmd and PowerShell.
_GAP = re.compile(r"(?:[^\S\n]|[\\^`][^\S\n]*\n(?:> )?|\\(?=\s)|#[^\n]*)*+")
_OPERATOR = re.compile(r"\n|&&?|\|\|?|;")
_HEREDOC = re.compile(r"<<(?!<)-?[^\S\n]*(['\"\\]?)([\w-]+)['\"]?")
_BARE = re.compile(r"(?:[^\s'\"\\$^;&|<`]|\$(?!['(])|\^(?!\"|[^\S\n]*\n)|`(?![^\S\n]*\n)|<(?!<))++")
_SINGLE = re.compile(r"'([^']*)'")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*+\)?")
_DOUBLE = re.compile(r'"((?:[^"\\]|\\.)*+)"', re.DOTALL)
_ANSI = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_CARETS = re.compile(r'\^"((?:\^?\\\^?["\\]|\^[^"]|[^^])*+)\^"')
_CURLY = re.compile(r"\u2018(\{[^\u2018]*\}|[^\u2018\u2019]*)\u2019")  # from a word processor
_WINDOWS_SINGLE = re.compile(r"'((?:[^']|'')*+)'")
_WINDOWS_DOUBLE = re.compile(r'"((?:[^"\\`]|""|`"?|\\.)*+)"', re.DOTALL)
_DOUBLED_QUOTE = re.compile(r"'(')")
_WINDOWS_ESCAPE = re.compile(r"""(?<!\\)(\\*)\1\\(")|["`](")""")
_ESCAPED_JSON = re.compile(r'\s*\{\s*\\"')
_DOUBLE_ESCAPE = re.compile(r'\\([$`"\\])|\\\n')
_HEREDOC_ESCAPE = re.compile(r"\\([$`\\])|\\\n")
_CARET_ESCAPE = re.compile(r'\^?\\\^?(["\\])|\^\n(\n)?|\^(.)')
_ANSI_ESCAPE = re.compile(
    r"(?:\\x[0-9a-fA-F]{2})+|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\[0-7]{1,3}|\\."
)
_ANSI_LETTERS = dict(zip("abefnrtv\\'\"?", "\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
_VARIABLE = re.compile(r"(?<!\\)\$[A-Za-z_{(]\w*")


@dataclass
class Word:
    pieces: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])
    """Where each piece starts in the word."""
    offsets: list[int] = field(default_factory=list)
    """Where each piece starts in the command."""
    variables: list[str] = field(default_factory=list)
    """The start of each variable or substitution that a shell would expand in it."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def add(self, piece: str, offset: int) -> None:
        self.pieces.append(piece)
        self.starts.append(self.starts[-1] + len(piece))
        self.offsets.append(offset)

    def offset_of(self, index: int) -> int:
        """Return where a character of the word stands in the command."""
        piece = min(bisect_right(self.starts, index), len(self.pieces)) - 1
        return self.offsets[piece] + index - self.starts[piece]


@dataclass
class Command:
    words: list[Word] = field(default_factory=list)
    stdin: Word | None = None
    piped_from: "Command | None" = None
    unclosed_quote: int | None = None
    """The offset of a quote that is never closed."""


def split_commands(text: str, *, windows: bool) -> list[Command]:
    """Return the commands in a text, quoted as for PowerShell or cmd, or else for a POSIX shell."""
    return _Splitter(text, windows).commands()


class _Splitter:
    def __init__(self, text: str, windows: bool) -> None:
        self._text, self._at, self._windows = text, 0, windows
        self._commands = [Command()]
        self._heredocs: list[tuple[Command, re.Match[str]]] = []

    def commands(self) -> list[Command]:
        while self._take(_GAP) and self._at < len(self._text):
            command = self._commands[-1]
            if operator := self._take(_OPERATOR):
                self._commands.append(Command(piped_from=command if operator[0] == "|" else None))
                if operator[0] == "\n":
                    self._read_heredocs()
            elif heredoc := self._take(_HEREDOC):
                self._heredocs.append((command, heredoc))
            elif self._text.startswith("<<", self._at):
                self._at += 3
                self._take(_GAP)
                command.stdin = self._word()
            else:
                command.words.append(self._word())
        return [command for command in self._commands if command.words]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _word(self) -> Word:
        word = Word()
        word.add("", self._at)
        while self._extend(word):
            pass
        if self._text.startswith(("'", '"', "$'", '^"'), self._at):
            self._commands[-1].unclosed_quote, self._at = self._at, len(self._text)
        elif self._at == word.offsets[0]:
            self._at += 1
        return word

    def _extend(self, word: Word) -> bool:
        """Add the next run of a word, and return whether there was one."""
        if self._windows and self._extend_windows(word):
            return True
        if found := self._take(_SINGLE) or self._take(_CURLY):
            word.add(found[1], found.start(1))
        elif found := self._take(_ANSI):
            _unescape(word, found[1], found.start(1), _ANSI_ESCAPE, _ansi_character)
        elif found := self._take(_CARETS):
            _unescape(word, found[1], found.start(1), _CARET_ESCAPE)
        elif found := self._take(_DOUBLE):
            word.variables += _variables_in(found[1])
            _unescape(word, found[1], found.start(1), _DOUBLE_ESCAPE)
        elif found := self._take(_SUBSTITUTION) or self._take(_BARE):
            word.variables += _variables_in(found[0])
            word.add(found[0], found.start())
        elif re.fullmatch(r"\\\S", self._text[self._at : self._at + 2]):
            word.add(self._text[self._at + 1], self._at + 1)
            self._at += 2
        else:
            return False
        return True

    def _extend_windows(self, word: Word) -> bool:
        if found := self._take(_WINDOWS_SINGLE):
            if _ESCAPED_JSON.match(found[1]):  # as PowerShell needed before its version 7.3
                _unescape(word, found[1].replace("''", "'"), found.start(1), _WINDOWS_ESCAPE)
            else:
                _unescape(word, found[1], found.start(1), _DOUBLED_QUOTE)
        elif found := self._take(_WINDOWS_DOUBLE):
            word.variables += _variables_in(found[1])
            _unescape(word, found[1], found.start(1), _WINDOWS_ESCAPE)
        return bool(found)

    def _read_heredocs(self) -> None:
        for command, opening in self._heredocs:
            closing = re.compile(rf"^[^\S\n]*{opening[2]}[^\S\n]*$|\Z", re.MULTILINE)
            end = next(closing.finditer(self._text, self._at))
            content, command.stdin = self._text[self._at : end.start()], Word()
            if opening[1]:
                command.stdin.add(content, self._at)
            else:
                command.stdin.variables += _variables_in(content)
                _unescape(command.stdin, content, self._at, _HEREDOC_ESCAPE)
            self._at = end.end()
        self._heredocs.clear()


def _unescape(
    word: Word,
    text: str,
    offset: int,
    escape: re.Pattern[str],
    meaning: Callable[[re.Match[str]], str] = lambda found: "".join(found.groups("")),
) -> None:
    done = 0
    for found in escape.finditer(text):
        word.add(text[done : found.start()], offset + done)
        word.add(meaning(found), offset + found.start())
        done = found.end()
    word.add(text[done:], offset + done)


def _ansi_character(found: re.Match[str]) -> str:
    kind, digits = found[0][1], found[0][2:]
    if kind == "x" and digits:
        data = bytes.fromhex(digits.replace("\\x", ""))
        return data.decode("latin-1" if len(data) == 1 else "utf-8", "replace")
    if kind in "uU" and digits:
        return chr(min(int(digits, 16), 0x10FFFF))
    return chr(int(found[0][1:], 8)) if kind in "01234567" else _ANSI_LETTERS.get(kind, found[0])


def _variables_in(text: str) -> list[str]:
    return [found[0] for found in _VARIABLE.finditer(text)]
