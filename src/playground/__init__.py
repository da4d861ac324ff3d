"""Compare language models side by side, token by token."""

__version__ = "0.1.0"
