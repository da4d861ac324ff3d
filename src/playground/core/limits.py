"""Limits on input: far above real use, and low enough that nothing can use up the memory."""

from playground.core.errors import UsageError

DEFAULT_PORT = 8321
LONGEST_KEPT_S = 7 * 24 * 3600
MOST_PANES = 32
LONGEST_PROMPT = 16 * 2**20
"""The longest prompt, in characters, or in bytes for a file."""
LONGEST_SCORED = 4 * 2**20
LONGEST_REPLY = 16 * 2**20
"""The longest reply, in characters, with its reasoning and tool calls."""
MOST_TOKENS = 2_000_000
"""The most tokens in one reply."""
LARGEST_EVENT = 16 * 2**20
DEEPEST_NESTING = 100
"""The most levels of tables and lists in a TOML file, a request or a schema."""
LARGEST_IMPORT = 512 * 2**20
LARGEST_LOG = 256 * 2**20
MOST_LOGGED = 1_000_000
"""The most records in one log."""
LARGEST_REQUEST = 64 * 2**20
"""The longest body of a logged request, in characters, with its images."""
LARGEST_IMAGE = 20 * 2**20
MOST_PIXELS = 80_000_000
"""The most pixels in an image that is decoded here."""
LARGEST_DATA = 2**30
"""The largest file of rows, in bytes. A workbook counts as unpacked."""
MOST_ROWS = 1_000_000
MOST_CELLS = 10_000_000
"""The most rows × variants × repeats in a set's run."""
MOST_CHOICES = 1000
MOST_EXAMPLES = 1000
MOST_REPEATS = 1000
MOST_JOBS = 1024
MOST_SOURCES = 20_000
MOST_SAMPLES = 1000
MOST_EMBEDDED = 200_000
MOST_STEPS = 100_000
"""The most requests in a trace."""
MOST_QUEUED = 512
"""The most replies that a server has running or waiting."""


def check_length(length: int, most: int = LONGEST_PROMPT) -> None:
    if length > most:
        raise UsageError(
            f"This text has {length:,} characters, and the limit is {most:,}. Shorten it."
        )
