"""A file's text, a line at a time, so that a long file takes no more memory than a short one."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import count

import webencodings

from playground.core.errors import UsageError
from playground.core.limits import LARGEST_DATA, LARGEST_REQUEST
from playground.importers.data.columns import DataError

_UNDECODED = re.compile("[\0\udc80-\udcff]")


def read_lines(
    file: io.BufferedReader, encoding: str, longest: int = LARGEST_REQUEST
) -> Iterator[str]:
    """Yield lines that end in \\n."""
    found = encoding_of(file.peek(3), encoding)
    text = io.TextIOWrapper(file, found.codec_info.name, "surrogateescape")
    read, size = partial(text.readline, longest + 1), 0
    for number in count(1):
        try:
            line = read()
        except UnicodeError:  # UTF-16 has no way to mark the place
            line = "\0"
        if not line:
            return
        if bad := _UNDECODED.search(line):
            likely = "utf-16le" if bad[0] == "\0" else "windows-1252"
            raise DataError(
                f"this is not {found.name.upper()} text. Save the file as UTF-8, or name its "
                f"encoding, as in --encoding {likely}",
                number,
            )
        if len(line) > longest:
            raise DataError(f"this line is over the limit of {longest >> 20} MiB", number)
        if (size := size + len(line)) > LARGEST_DATA:
            raise DataError(f"it is over the limit of {LARGEST_DATA >> 20} MiB. Use less of it")
        yield line.removeprefix("\ufeff")  # on any line, since files get joined


def encoding_of(start: bytes, name: str) -> webencodings.Encoding:
    """Return a file's encoding. A byte order mark outranks `name`, which outranks UTF-8."""
    return webencodings.iter_decode([start[:3]], _named(name))[1]


def _named(name: str) -> webencodings.Encoding:
    try:
        "".encode(name or "utf-8")  # which refuses a codec that is not for text
    except (LookupError, ValueError):
        if found := webencodings.lookup(name):
            return found
        problem = f'There is no encoding "{name}". Try windows-1252, utf-16le or shift_jis.'
        raise UsageError(problem) from None
    return webencodings.lookup(name or "utf-8") or webencodings.Encoding(name, codecs.lookup(name))
