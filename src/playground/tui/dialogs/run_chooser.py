"""Moved."""

from playground.tui.dialogs.history_browser import HistoryBrowser as RunChooser

__all__ = ["RunChooser"]
