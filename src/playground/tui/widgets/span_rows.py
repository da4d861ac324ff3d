"""Moved."""

from playground.tui.widgets.bar import SpanRows as SpanRows
