"""Reading the request in a pasted curl command. Nothing is run, opened or expanded.

No error quotes the command, which may hold a key. The command is split here because `shlex` knows
neither $'…', heredocs nor cmd's carets, and cannot say where a character came from.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from playground.core.notices import Code, Notice
from playground.importers.keys import KEY_DROPPED, without_key
from playground.importers.records import Found, find_request
from playground.wire.json_text import explain, loads, position, without
from playground.wire.source import UnreadableError

_PROGRAM = re.compile(r"(?i)(\S*[/\\])?curl(\.exe)?")
_BEFORE_PROGRAM = re.compile(r"[$%>!]|sudo|time|\w+=.*", re.DOTALL)
_PROMPT = re.compile(
    r"(?m)^(?:\([\w.-]+\) )?(?:(?:PS|[A-Z]:\\)[^>\n]*>|\[?[\w.-]+@[^$#%\n]*[$#%]|[$%])(?= ?curl)"
)
# A program's name, a prompt, the end of a line or doubled quotes that only Windows has.
_WINDOWS = re.compile(r'''(?m)^\s?curl\.exe |^(?:PS|[A-Z]:\\)|[ \t][`^][ \t]*$|\s"\{\s*""''')
_START = re.compile(
    r"(?i)\s*+(?:(?:#|(?:\$ )?(?:export |set )?\w+=)[^\n]*+\n\s*+)*+"
    r"(?:[$%>!] ?)?(?:sudo |time |\w+=\S++ )*+"
    r"(?:(?:\S*/)?curl(?:\.exe)?\s|(?:echo|cat) (?s:.*?)\|\s*curl\s)"
)
_CAPTURED = re.compile(r'(\s*+\w+="?\$\()(\s*+curl\s.*)\)"?', re.DOTALL)
_DATA = ("-d", "--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_CREDENTIALS = ("-u", "--user", "--oauth2-bearer", "-b", "--cookie")
_HEADER = ("-H", "--header")
_JOINED = re.compile(r"(--[a-z0-9-]+)=|-[sSNLkvifg]*([dHub])")
_SECRET_HEADER = re.compile(r"(?i)[\w-]*(auth|key|token|secret|cookie)[\w-]*\s*:")
_BETA_HEADER = re.compile(r"(?i)(anthropic|openai)-beta(?=\s*:)")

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


@dataclass
class _Call:
    url: str = ""
    data: list[tuple[Word, int]] = field(default_factory=list)
    """Each word that holds the body, and where in it the body starts."""
    notices: list[Notice] = field(default_factory=list)


def is_curl(text: str) -> bool:
    return bool(_START.match(_without_prompts(text)))


def _without_prompts(text: str) -> str:
    """Return the text with spaces for its prompts, and for any `reply=$(…)` around it all."""
    if captured := _CAPTURED.fullmatch(text.rstrip()):
        text = re.sub(r"\S", " ", captured[1]) + captured[2]
    return _PROMPT.sub(lambda prompt: " " * len(prompt[0]), text)


def curl_commands(text: str) -> Iterator[Command]:
    for command in _Splitter(_without_prompts(text), bool(_WINDOWS.search(text))).commands():
        words = command.words
        start = next((i for i, w in enumerate(words) if not _BEFORE_PROGRAM.fullmatch(w.text)), 0)
        if _PROGRAM.fullmatch(words[start].text):
            yield replace(command, words=words[start:])


def read_command(command: Command, text: str) -> Found:
    """Return the request of one of the commands in `text`."""
    if command.unclosed_quote is not None:
        raise UnreadableError(
            f"the quote at {position(text, command.unclosed_quote)} is never closed. "
            "Inside single quotes, write an apostrophe as '\\''"
        )
    call = _read_options(command.words[1:])
    word, start = _body(call, command)
    try:
        found = find_request(loads(word.text[start:]), url=call.url)
    except json.JSONDecodeError as error:
        problem = explain(error, position(text, word.offset_of(start + error.pos)))
        cure = ". Variables are not expanded, so write their values" if word.variables else ""
        raise UnreadableError(problem + cure) from None
    if found is None:
        raise UnreadableError("the curl command's body has no `messages`, `input` or `prompt`")
    sent = json.dumps(without(found.body, "model"))
    if any(variable in sent for variable in word.variables):
        raise UnreadableError(
            "its body has a shell variable, which is not expanded. Write its value"
        )
    return replace(found, url=call.url, notices=(*call.notices, *found.notices))


def _read_options(words: list[Word]) -> _Call:
    call, remaining = _Call(), iter(words)
    for word in remaining:
        option, start = word.text, 0
        if joined := _JOINED.match(option):
            start = joined.end() if joined.end() < len(option) else 0
            option = joined[1] or f"-{joined[2]}"
        if option in (*_DATA, *_CREDENTIALS, *_HEADER) and not start:
            word = next(remaining, word)
        value = word.text[start:]
        if option in _DATA:
            call.data.append((word, start))
        elif option in _CREDENTIALS or (option in _HEADER and _SECRET_HEADER.match(value)):
            call.notices.append(KEY_DROPPED)
        elif option in _HEADER and (beta := _BETA_HEADER.match(value)):
            call.notices.append(
                Notice(
                    Code.FIELD_LEFT_OUT,
                    f"The {beta[0].lower()} header was left out. Add it to the provider's headers "
                    f"in the config.",
                )
            )
        elif option not in _HEADER and "/" in value and "://" not in call.url:
            call.url = value
    if without_key(call.url) != call.url:
        call.notices.append(KEY_DROPPED)
    return call


def _body(call: _Call, command: Command) -> tuple[Word, int]:
    if not call.data:
        raise UnreadableError(
            "the curl command has no body. Give it with -d, and end each line but the last with \\"
        )
    if len(call.data) > 1:
        raise UnreadableError("the curl command has several bodies. Keep one")
    word, start = call.data[0]
    value = word.text[start:]
    if value in ("@-", "@/dev/stdin") and (stdin := _standard_input(command)):
        return stdin, 0
    if value.startswith(("@", "$")):
        raise UnreadableError(
            "the curl command takes its body from a file or a variable, which is never read. "
            "Open the body itself"
        )
    return word, start


def _standard_input(command: Command) -> Word | None:
    if before := command.piped_from:
        echoes = any(word.text == "echo" for word in before.words[:2])
        return command.stdin or (before.words[-1] if echoes else before.stdin)
    return command.stdin


class _Splitter:
    """Finds the commands in a text, quoted as for PowerShell or cmd, or else for a POSIX shell."""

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
