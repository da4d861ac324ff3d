"""Far above real use, and low enough that nothing past them can use up the memory."""

MOST_PANES = 32
LONGEST_PROMPT = 16 * 2**20
"""In characters; in bytes for a file."""
LONGEST_SCORED = 4 * 2**20
LONGEST_REPLY = 16 * 2**20
"""In characters, with its reasoning and tool calls."""
MOST_TOKENS = 2_000_000
"""In one reply."""
LARGEST_EVENT = 16 * 2**20
DEEPEST_NESTING = 100
"""Of the tables and lists in a TOML file."""
LARGEST_IMPORT = 512 * 2**20
