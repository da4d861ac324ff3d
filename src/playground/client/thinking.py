"""The splitter of reasoning, which lives in `providers.thinking`."""

from playground.providers.thinking import ThinkSplitter

__all__ = ["ThinkSplitter"]
