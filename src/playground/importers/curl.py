"""The request in a pasted curl command. No error quotes the command, which may hold a key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from playground.importers.keys import KEY_DROPPED, without_key
from playground.importers.records import Found, find_request
from playground.importers.shell import Command, Word, split_commands
from playground.wire.json_text import explain, loads, position
from playground.wire.source import UnreadableError
from playground.wire.turns import without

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


@dataclass
class _Call:
    url: str = ""
    data: list[tuple[Word, int]] = field(default_factory=list)
    """Each word that holds the body, and where in it the body starts."""
    notices: list[str] = field(default_factory=list)


def is_curl(text: str) -> bool:
    return bool(_START.match(_without_prompts(text)))


def _without_prompts(text: str) -> str:
    """Return the text with spaces for its prompts, and for any `reply=$(…)` around it all."""
    if captured := _CAPTURED.fullmatch(text.rstrip()):
        text = re.sub(r"\S", " ", captured[1]) + captured[2]
    return _PROMPT.sub(lambda prompt: " " * len(prompt[0]), text)


def curl_commands(text: str) -> Iterator[Command]:
    for command in split_commands(_without_prompts(text), windows=bool(_WINDOWS.search(text))):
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
                f"The {beta[0].lower()} header was left out. Add it to the provider's headers in "
                "the config."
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
