"""Commands that we print for the user to run."""

import re
import shlex
import sys
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    """Join the words of a command, quoted for this platform's shell."""
    return " ".join(map(_windows_word if sys.platform == "win32" else shlex.quote, words))


def _windows_word(word: str) -> str:
    """Quote a word with double quotes, the one form that both cmd and PowerShell read."""
    if re.fullmatch(r"[\w\\/:.+~=-]+", word):
        return word
    # Backslashes are literal except before a quote, where they count in pairs.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
